"""Reduces a netlist to the logic that can affect a pad, and numbers its nets."""

from collections.abc import Collection
from dataclasses import dataclass

from patchwire.boards.toolchain.truth_tables import CONSTANT_COUNT, reduce_table
from patchwire.errors import VerificationError

from .netlist import (
    BUFFER_TABLE,
    ONE,
    ZERO,
    Cell,
    Lut,
    Net,
    Netlist,
    Pad,
    get_inputs,
    get_outputs,
)

_CONSTANTS = {ZERO: 0, ONE: 1}  # and their indices


@dataclass(frozen=True, slots=True)
class Gate:
    """A LUT whose inputs are distinct, are not constant, and all affect its output."""

    name: str
    inputs: tuple[int, ...]
    table: int


class Graph:
    """A netlist without constants, buffers and unread cells.

    Attributes
    ----------
    gates : by output net, each after the gates that it reads
    cells : the pads, and every other cell that can affect an output pad
    net_indices : the index of each net that one of ``cells`` reads or drives
    """

    def __init__(self, netlist: Netlist) -> None:
        self.gates: dict[int, Gate] = {}
        self.cells: list[Cell] = []
        self.net_indices: dict[Net, int] = dict(_CONSTANTS)
        self.net_count = CONSTANT_COUNT
        self._luts = netlist.luts
        self._drivers: dict[int, Cell] = {}
        for cell in netlist.cells:
            for net in get_outputs(cell):
                if net in self.net_indices or net in self._luts:
                    raise VerificationError(f"{cell.name} drives a net that has another driver")
                self.net_indices[net] = self.net_count
                self._drivers[self.net_count] = cell
                self.net_count += 1
        self._collect_live_logic([cell for cell in netlist.cells if isinstance(cell, Pad)])

    def get_indices(self, nets: tuple[Net, ...]) -> list[int]:
        return [self.net_indices[net] for net in nets]

    def find_trivial_sources(self, names: Collection[str]) -> list[str]:
        """Name the buffers and constants that feed the named LUTs, the earliest first."""
        luts = [lut for lut in self._luts.values() if lut.name in names]
        for lut in luts:  # grows during the loop
            for net in filter(self.net_indices.__contains__, lut.inputs):
                source, gate = self._luts.get(net), self.gates.get(self.net_indices[net])
                if source is None or source in luts or (gate and gate.name == source.name):
                    continue
                if {*source.inputs} - {ZERO, ONE}:
                    luts.append(source)
        return [lut.name for lut in reversed(luts) if lut.name not in names]

    def _collect_live_logic(self, pads: list[Cell]) -> None:
        self.cells += pads
        visited_cells, live_nets = set(map(id, pads)), {0, 1}
        for cell in self.cells:  # grows during the loop
            pending_nets = [self._resolve_net(net, cell.name) for net in get_inputs(cell)]
            while pending_nets:
                if (index := pending_nets.pop()) in live_nets:
                    continue
                live_nets.add(index)
                if gate := self.gates.get(index):
                    pending_nets += gate.inputs
                elif id(driver := self._drivers[index]) not in visited_cells:
                    visited_cells.add(id(driver))
                    self.cells.append(driver)
        self.gates = {index: gate for index, gate in self.gates.items() if index in live_nets}

    def _resolve_net(self, root: Net, reader_name: str) -> int:
        """Return the index of ``root``. It iterates, as a carry chain can be thousands deep."""
        indices, stack, open_nets = self.net_indices, [(root, reader_name)], set()
        while stack:
            net, reader_name = stack[-1]
            if net in indices:
                stack.pop()
                continue
            if (lut := self._luts.get(net)) is None:
                raise VerificationError(f"{reader_name} reads {net}, which has no driver")
            inputs, table = self._drop_unused_inputs(lut)
            if not (missing := [(other, lut.name) for other in inputs if other not in indices]):
                indices[net] = self._add_gate(lut.name, [indices[net] for net in inputs], table)
            elif net in open_nets:
                raise VerificationError(f"{lut.name} is in a combinational loop")
            else:
                open_nets.add(net)
                stack += missing
        return indices[root]

    @staticmethod
    def _drop_unused_inputs(lut: Lut) -> tuple[list[Net], int]:
        """An input that the table ignores may have no driver."""
        numbered = enumerate(lut.inputs, CONSTANT_COUNT)
        variables = tuple(_CONSTANTS.get(net, variable) for variable, net in numbered)
        support, table = reduce_table(lut.table, variables)
        return [lut.inputs[variable - CONSTANT_COUNT] for variable in support], table

    def _add_gate(self, name: str, inputs: list[int], table: int) -> int:
        nets = list(dict.fromkeys((0, 1, *inputs)))
        support, table = reduce_table(table, tuple(map(nets.index, inputs)))
        if not support:
            return table
        if len(support) == 1 and table == BUFFER_TABLE:
            return nets[support[0]]
        self.gates[self.net_count] = Gate(name, tuple(nets[index] for index in support), table)
        self.net_count += 1
        return self.net_count - 1
