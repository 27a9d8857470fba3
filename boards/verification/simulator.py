"""Converts a netlist to the arrays that the simulator's kernel runs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from patchwire.errors import VerificationError

from . import simulator_kernel as kernel
from .graph import Gate, Graph
from .netlist import (
    BUFFER_TABLE,
    MAX_LUT_INPUTS,
    LutRam,
    Memory,
    MemoryPort,
    Multiplier,
    Net,
    Pad,
    Pll,
    Register,
    get_inputs,
)


@dataclass
class _Node:
    """A gate or a register. Nets are the graph's indices."""

    output: int
    inputs: Sequence[int]
    table: int


@dataclass
class _Port:
    kind: int
    inputs: dict[int, int]  # by bit position in the slot's word
    outputs: Sequence[int] = ()
    width: int = 0
    base: int = 0
    memory_port: MemoryPort | None = None
    siblings: list[_Port] = field(default_factory=list)
    slot: int = 0

    @property
    def order(self) -> int:
        is_transparent = self.memory_port is not None and self.memory_port.transparent
        return 2 if is_transparent else int(self.kind != kernel.READ)


class _ClockedCells:
    """A graph's cells, grouped by the net that clocks them."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.gates = graph, dict(graph.gates)
        self.registers: dict[int, list[_Node]] = defaultdict(list)
        self.ports: dict[int, list[_Port]] = defaultdict(list)
        self.memory_bits: list[np.ndarray] = [np.zeros(0, np.uint8)]
        self.high_nets = [1]
        self._reader_counts = Counter(net for gate in self.gates.values() for net in gate.inputs)
        for cell in graph.cells:
            self._reader_counts.update(graph.get_indices(get_inputs(cell)))
        for cell in graph.cells:
            match cell:
                case Register():
                    self._add_register(cell)
                case LutRam():
                    self._add_lut_ram(cell)
                case Memory():
                    self._add_memory(cell)
                case Multiplier():
                    self._add_multiplier(cell)

    def _add_register(self, register: Register) -> None:
        """Absorb the gates that only this register reads, which halves the number of events."""
        output, clock, next_state = self.graph.get_indices(
            (register.output, register.clock, register.next_state)
        )
        inputs, table, candidates = [next_state], BUFFER_TABLE, [next_state]
        for net in candidates:  # grows during the loop
            if self._reader_counts[net] == 1 and (gate := self.graph.gates.get(net)):
                merged = list(dict.fromkeys([*inputs, *gate.inputs]))
                merged.remove(net)
                if len(merged) <= MAX_LUT_INPUTS:
                    outer = tuple(-1 if other == net else merged.index(other) for other in inputs)
                    inner = tuple(map(merged.index, gate.inputs))
                    inputs, table = merged, _compose_tables(table, outer, gate.table, inner)
                    candidates += self.gates.pop(net).inputs
        self.registers[clock].append(_Node(output, inputs, table))
        self.high_nets += [output] * register.initial_value

    def _map_inputs(self, *fields: tuple[int, Sequence[Net]]) -> dict[int, int]:
        """Each field is a first bit position and the nets from there up."""
        return {
            position: self.graph.net_indices[net]
            for start, nets in fields
            for position, net in enumerate(nets, start)
        }

    def _add_lut_ram(self, ram: LutRam) -> None:
        output, clock = self.graph.get_indices((ram.output, ram.clock))
        read_address = tuple(self.graph.get_indices(ram.read_address))
        self.gates[output] = Gate(ram.name, read_address, ram.initial_table)
        inputs = self._map_inputs(
            (kernel.ENABLE_BIT, [ram.write_enable]),
            (kernel.ADDRESS_BIT, ram.write_address),
            (kernel.DATA_BIT, [ram.write_data]),
        )
        self.ports[clock].append(_Port(kernel.WRITE_TABLE, inputs, base=output))

    def _add_memory(self, memory: Memory) -> None:
        base = sum(map(len, self.memory_bits))
        siblings: list[_Port] = []
        self.memory_bits.append(memory.contents.astype(np.uint8))
        for kind, ports in (kernel.READ, memory.read_ports), (kernel.WRITE, memory.write_ports):
            for port in ports:
                if sum(port.address_strides) + max(port.data_offsets) >= len(memory.contents):
                    raise VerificationError(f"{memory.name} has a port that exceeds its size")
                data = self.graph.get_indices(port.data)
                is_read = kind == kernel.READ
                is_unread = is_read and not any(self._reader_counts[net] for net in data)
                if is_unread or self.graph.net_indices[port.enable] == 0:
                    continue
                inputs = self._map_inputs(
                    (kernel.ENABLE_BIT, [port.enable]),
                    (kernel.RESET_BIT, [port.reset]),
                    (kernel.ADDRESS_BIT, port.address),
                    (kernel.DATA_BIT, () if is_read else port.data),
                )
                siblings.append(
                    _Port(kind, inputs, data * is_read, len(data), base, port, siblings)
                )
                self.ports[self.graph.net_indices[port.clock]].append(siblings[-1])

    def _add_multiplier(self, multiplier: Multiplier) -> None:
        left, right = (
            (*nets, *nets[-1:] * (kernel.OPERAND_WIDTH - len(nets)))
            for nets in (multiplier.left, multiplier.right)
        )
        inputs = self._map_inputs(
            (kernel.ENABLE_BIT, [multiplier.enable]),
            (kernel.RESET_BIT, [multiplier.reset]),
            (kernel.ADDRESS_BIT, left),
            (kernel.DATA_BIT, right),
        )
        product = self.graph.get_indices(multiplier.product)
        port = _Port(kernel.MULTIPLY, inputs, product, len(product))
        self.ports[self.graph.net_indices[multiplier.clock]].append(port)

    def sort_gates(self) -> list[_Node]:
        """The graph's order does not cover the read ports of LUT RAM, which are gates here."""
        ordered: dict[int, _Node] = {}
        open_nets, stack = set(), list(reversed(self.gates))
        while stack:
            gate = self.gates[net := stack[-1]]
            missing = [
                other for other in gate.inputs if other in self.gates and other not in ordered
            ]
            if not missing:
                ordered.setdefault(stack.pop(), _Node(net, gate.inputs, gate.table))
            elif net in open_nets:
                raise VerificationError(f"{gate.name} is in a combinational loop")
            else:
                open_nets.add(net)
                stack += missing
        return list(ordered.values())


@cache
def _compose_tables(
    outer_table: int, outer_inputs: tuple[int, ...], inner_table: int, inner_inputs: tuple[int, ...]
) -> int:
    """Inputs are positions in the result's address. The outer input -1 is the inner output."""
    table = 0
    for row in range(1 << MAX_LUT_INPUTS):
        bits = [row >> position & 1 for position in range(MAX_LUT_INPUTS)]
        bits.append(inner_table >> sum(bits[p] << n for n, p in enumerate(inner_inputs)) & 1)
        table |= (outer_table >> sum(bits[p] << n for n, p in enumerate(outer_inputs)) & 1) << row
    return table


class Simulator:
    """Runs ``graph`` from power-up, with every input pad low and every PLL unlocked.

    ``oscillator_site`` is the pad that a clock of ``oscillator_hz`` drives.
    """

    def __init__(self, graph: Graph, oscillator_site: str, oscillator_hz: float) -> None:
        pads = {cell.site: cell.net for cell in graph.cells if isinstance(cell, Pad)}
        plls = [cell for cell in graph.cells if isinstance(cell, Pll)]
        frequencies_hz = {graph.net_indices[pads[oscillator_site]]: oscillator_hz}
        for pll in plls:
            reference_hz = frequencies_hz.get(graph.net_indices[pll.reference], 0)
            for net, ratio in zip(graph.get_indices(pll.outputs), pll.ratios, strict=True):
                frequencies_hz[net] = float(reference_hz * ratio)
        self.state, nets = _create_state(_ClockedCells(graph), frequencies_hz)
        self.pad_nets = {site: int(nets[graph.net_indices[net]]) for site, net in pads.items()}
        self.lock_nets = [int(nets[graph.net_indices[pll.lock]]) for pll in plls]
        self.clock_frequencies_hz = [1 / s for s in self.state.domains["period_s"].tolist() if s]


def _create_state(
    cells: _ClockedCells, frequencies_hz: Mapping[int, float]
) -> tuple[kernel.State, np.ndarray]:
    """Return the kernel's state, and the kernel's index for each of the graph's nets."""
    clocks = sorted(cells.registers.keys() | cells.ports.keys())
    gates = cells.sort_gates()
    registers = [cells.registers[clock] for clock in clocks]
    ports = [sorted(cells.ports[clock], key=lambda port: port.order) for clock in clocks]
    groups: list[Sequence[object]] = [gates, *registers, *ports]
    bounds = np.cumsum([0, *(-(-len(group) // kernel.GROUP_ALIGNMENT) for group in groups)])
    starts = (bounds * kernel.GROUP_ALIGNMENT).tolist()
    slot_count, first_port_slot = starts[-1], starts[1 + len(clocks)]
    nodes = {
        slot: node
        for start, group in zip(starts, [gates, *registers], strict=False)
        for slot, node in enumerate(group, start)
    }
    for start, group in zip(starts[1 + len(clocks) :], ports, strict=False):
        for slot, port in enumerate(group, start):
            port.slot = slot
    all_ports = [port for group in ports for port in group]

    # Nets that no node drives follow the slots in the graph's order, so a port's stay consecutive.
    nets = np.arange(cells.graph.net_count) + first_port_slot
    nets[[node.output for node in nodes.values()]] = list(nodes)
    levels = np.zeros(first_port_slot + len(nets), np.uint8)
    levels[nets[cells.high_nets]] = 1
    connections = [
        (net, slot << 6 | bit)
        for slot, node in nodes.items()
        for bit, net in enumerate(node.inputs)
    ]
    connections += [
        (net, port.slot << 6 | bit) for port in all_ports for bit, net in port.inputs.items()
    ]
    sources, fanouts = np.array(connections, np.int64).reshape(-1, 2).T
    sources = nets[sources]

    slots = np.zeros((slot_count, 2), np.int64)
    np.bitwise_or.at(slots[:, 0], fanouts >> 6, levels[sources].astype(np.int64) << (fanouts & 63))
    node_slots = np.array(list(nodes), np.int64)
    slots[node_slots, 1] = np.array([node.table for node in nodes.values()], np.uint64).view(
        np.int64
    )
    pending = np.zeros(slot_count, np.uint8)
    pending[node_slots] = slots[node_slots, 1] >> slots[node_slots, 0] & 1 != levels[node_slots]
    pending[[port.slot for port in all_ports]] = 1
    pending_words = np.packbits(pending, bitorder="little").view(np.int64)
    port_indices = np.zeros(slot_count - first_port_slot, np.int64)
    port_indices[[port.slot - first_port_slot for port in all_ports]] = range(len(all_ports))

    domains = np.zeros(len(clocks), kernel.DOMAIN)
    for index, (domain, clock) in enumerate(zip(domains, clocks, strict=True)):
        domain["registers"] = bounds[1 + index :][:2]
        domain["ports"] = bounds[1 + len(clocks) + index :][:2]
        domain["clock"], domain["clock_level"] = nets[clock], levels[nets[clock]]
        if frequency_hz := frequencies_hz.get(clock):
            domain["period_s"] = domain["next_edge_s"] = 1 / frequency_hz
    state = kernel.State(
        slots,
        levels,
        pending_words,
        np.packbits(pending_words != 0, bitorder="little").view(np.int64),
        np.cumsum([0, *np.bincount(sources, minlength=len(levels))]).astype(np.uint32),
        fanouts[np.argsort(sources, kind="stable")].astype(np.uint32),
        int(bounds[1]),
        first_port_slot,
        port_indices,
        _create_port_records(all_ports, nets),
        np.concatenate(cells.memory_bits),
        domains,
        np.zeros(len(levels), np.int64),
    )
    return state, nets


def _create_port_records(ports: Sequence[_Port], nets: np.ndarray) -> np.ndarray:
    records = np.zeros(len(ports), kernel.PORT)
    for record, port in zip(records, ports, strict=True):
        record["kind"], record["width"] = port.kind, port.width
        record["base"] = nets[port.base] if port.kind == kernel.WRITE_TABLE else port.base
        record["first_output"] = nets[port.outputs[0]] if port.outputs else 0
        record["siblings"][: len(port.siblings)] = [sibling.slot for sibling in port.siblings]
        if memory_port := port.memory_port:
            record["strides"][: len(memory_port.address)] = memory_port.address_strides
            record["offsets"][: port.width] = memory_port.data_offsets
    return records
