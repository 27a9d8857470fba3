"""Proves that two netlists are the same circuit, with no use of names or placement.

Cells that hold state are partitioned into classes, which are split until every member of a class
has the same mode, contents and input functions, over the classes of the cells that it reads. By
induction over clock edges, the members of such a class always hold the same value.

Functions are compared by evaluating each truth table's multilinear polynomial at random points of
a prime field. That ignores how a router permutes a LUT's inputs, yet differs for any one row.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numba
import numpy as np

from patchwire.errors import VerificationError

from .graph import Graph
from .netlist import (
    MAX_LUT_INPUTS,
    Cell,
    LutRam,
    Memory,
    Multiplier,
    Pad,
    Pll,
    Register,
    get_inputs,
    get_outputs,
)

_PRIME = (1 << 61) - 1
_MAX_NAMED_CELLS = 3


def _get_mode(cell: Cell) -> dict[str, Hashable]:
    """Return everything but its connections that two equivalent cells share."""
    match cell:
        case Register():
            return {"initial value": cell.initial_value}
        case LutRam():
            return {"bit in its contents": cell.initial_table}
        case Memory():
            shapes = [
                tuple((port.address_strides, port.data_offsets, port.transparent) for port in ports)
                for ports in (cell.write_ports, cell.read_ports)
            ]
            contents = hashlib.sha256(cell.contents.astype(np.uint8).tobytes()).digest()
            return {"mode": (*shapes, cell.settings), "bit in its contents": contents}
        case Multiplier():
            return {"mode": (len(cell.left), len(cell.right), len(cell.product), cell.settings)}
        case Pll():
            return {"divider": cell.ratios, "mode": (len(cell.control_inputs), cell.settings)}
        case Pad():
            return {"direction": (cell.site, cell.is_output)}


@numba.njit(cache=True, inline="always")
def _multiply_modulo(left: int, right: int) -> int:
    """Multiply modulo ``_PRIME``, in halves of 31 bits so that no term overflows."""
    left_high, left_low, right_high, right_low = (
        left >> 31,
        left & 0x7FFFFFFF,
        right >> 31,
        right & 0x7FFFFFFF,
    )
    middle, low = left_high * right_low + left_low * right_high, left_low * right_low
    total = 2 * left_high * right_high + (middle >> 30) + ((middle & 0x3FFFFFFF) << 31)
    total += (low >> 61) + (low & _PRIME)
    total = (total >> 61) + (total & _PRIME)
    return total - _PRIME if total >= _PRIME else total


@numba.njit(cache=True)
def _evaluate_gates(
    values: np.ndarray, outputs: np.ndarray, inputs: np.ndarray, tables: np.ndarray
) -> None:
    terms = np.empty(1 << MAX_LUT_INPUTS, np.int64)
    for gate in range(len(outputs)):
        size = 1 << np.count_nonzero(inputs[gate])
        for row in range(size):
            terms[row] = tables[gate] >> row & 1
        for net in inputs[gate]:
            size >>= 1
            for row in range(size):
                low, high = terms[2 * row], terms[2 * row + 1]
                if low != high:
                    low += _multiply_modulo(high - low + _PRIME * (high < low), values[net])
                terms[row] = low - _PRIME if low >= _PRIME else low
        values[outputs[gate]] = terms[0]


@numba.njit(cache=True)
def _hash_inputs(
    values: np.ndarray, seeds: np.ndarray, starts: np.ndarray, inputs: np.ndarray, point: int
) -> np.ndarray:
    """Return for each cell the polynomial of its seed and its inputs' values, at ``point``."""
    hashes = seeds.copy()
    for cell in range(len(seeds)):
        for net in inputs[starts[cell] : starts[cell + 1]]:
            hashes[cell] = (_multiply_modulo(hashes[cell], point) + values[net]) % _PRIME
    return hashes


class _Evaluator:
    """One graph as arrays."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.values = np.zeros(graph.net_count, np.int64)
        self.values[1] = 1
        gates, padding = graph.gates.values(), (0,) * MAX_LUT_INPUTS
        gate_inputs = [(*gate.inputs, *padding)[:MAX_LUT_INPUTS] for gate in gates]
        self._gates = (
            np.array(list(graph.gates), np.int64),
            np.array(gate_inputs, np.int64).reshape(-1, MAX_LUT_INPUTS),
            np.array([gate.table for gate in gates], np.uint64).view(np.int64),
        )
        inputs = [graph.get_indices(get_inputs(cell)) for cell in graph.cells]
        self._input_starts = np.cumsum([0, *map(len, inputs)])
        self._inputs = np.array([net for nets in inputs for net in nets], np.int64)
        outputs = [
            (net, cell_index, position)
            for cell_index, cell in enumerate(graph.cells)
            for position, net in enumerate(graph.get_indices(get_outputs(cell)))
        ]
        self._outputs, self._drivers, self._positions = np.array(outputs, int).reshape(-1, 3).T

    def hash_cells(
        self, classes: np.ndarray, seeds: np.ndarray, points: np.ndarray, starts: np.ndarray
    ) -> np.ndarray:
        """Output ``n`` of a cell of class ``c`` takes the value ``points[starts[c] + n]``."""
        self.values[self._outputs] = points[starts[classes[self._drivers]] + self._positions]
        _evaluate_gates(self.values, *self._gates)
        return _hash_inputs(self.values, seeds, self._input_starts, self._inputs, points[-1])


@dataclass(frozen=True)
class _Partition:
    classes: np.ndarray  # for each cell of the design, then of the bitstream
    unmatched: np.ndarray  # whether a cell's hash is more frequent on one side than on the other


def _refine_partition(design: _Evaluator, bitstream: _Evaluator) -> _Partition:
    """Split off only subclasses that both sides have equally often.

    The cells that a fault affects directly then stay together in one class, and the cells that
    read them still match, so that the fault can be located.
    """
    rng, cells = np.random.default_rng(0), design.graph.cells + bitstream.graph.cells
    split = len(design.graph.cells)
    sides = np.where(np.arange(len(cells)) < split, 1, -1)
    mode_indices: dict[tuple[object, ...], int] = {}
    modes = np.array([
        mode_indices.setdefault((type(cell), *_get_mode(cell).values()), len(mode_indices))
        for cell in cells
    ])  # fmt: skip
    mode_seeds = rng.integers(_PRIME >> 1, size=len(mode_indices))[modes]
    output_counts = np.array([len(get_outputs(cell)) for cell in cells])
    kinds = [type(cell).__name__ for cell in cells]
    names, classes = np.unique(kinds, return_inverse=True)
    class_count = len(names)
    while True:
        widths = np.zeros(class_count, int)
        np.maximum.at(widths, classes, output_counts)
        points, starts = rng.integers(_PRIME, size=widths.sum() + 1), np.cumsum(widths) - widths
        seeds = mode_seeds + rng.integers(_PRIME >> 1, size=class_count)[classes]
        hashes = np.concatenate([
            design.hash_cells(classes[:split], seeds[:split], points, starts),
            bitstream.hash_cells(classes[split:], seeds[split:], points, starts),
        ])  # fmt: skip
        subclasses = np.unique(hashes, return_inverse=True)[1]
        unmatched = (np.bincount(subclasses, sides) != 0)[subclasses]
        keys, refined = np.unique(np.where(unmatched, ~classes, subclasses), return_inverse=True)
        if len(keys) == class_count:
            return _Partition(classes, unmatched)
        classes, class_count = refined, len(keys)


def check_equivalence(design: Graph, bitstream: Graph) -> None:
    """Raise ``VerificationError``, naming the cells that differ, unless the circuits are equal."""
    evaluators = _Evaluator(design), _Evaluator(bitstream)
    partition = _refine_partition(*evaluators)
    if partition.unmatched.any():
        raise VerificationError(_describe_difference(*evaluators, partition))


def _describe_difference(design: _Evaluator, bitstream: _Evaluator, partition: _Partition) -> str:
    split = len(design.graph.cells)
    expected, actual = (
        [evaluator.graph.cells[index] for index in np.flatnonzero(unmatched)]
        for evaluator, unmatched in zip(
            (design, bitstream), np.split(partition.unmatched, [split]), strict=True
        )
    )
    if blocks := _find_wrong_modes(expected, actual):
        cause = f"{_list_names(list(blocks))} has a wrong {next(iter(blocks.values()))}"
    elif names := _find_wrong_gates(design, bitstream, actual) or [cell.name for cell in actual]:
        cause = f"{_list_names(names)} has a wrong function or input"
        if bypassed_names := bitstream.graph.find_trivial_sources(set(names)):
            cause += f", or {_list_names(bypassed_names)} before it has lost an input"
    else:
        cause = "a cell is missing"
    if not expected:
        return f"{cause}, and is not in the design"
    return f"{cause}. In the design, this affects {_list_names([cell.name for cell in expected])}"


def _find_wrong_modes(expected: list[Cell], actual: list[Cell]) -> dict[str, str]:
    """Return the name of each actual cell whose mode no expected cell has, and what differs."""
    modes: dict[type, set[frozenset[tuple[str, Hashable]]]] = defaultdict(set)
    for cell in expected:
        modes[type(cell)].add(frozenset(_get_mode(cell).items()))
    wrong_modes = {}
    # A block's wrong mode can add or remove registers, so those come last.
    for cell in sorted(actual, key=lambda cell: isinstance(cell, Register)):
        mode = _get_mode(cell).items()
        if difference := min((mode - other for other in modes[type(cell)]), key=len, default=()):
            wrong_modes[cell.name] = " and ".join(sorted(name for name, _ in difference))
    return wrong_modes


def _find_wrong_gates(design: _Evaluator, bitstream: _Evaluator, actual: list[Cell]) -> list[str]:
    """Name the first gates before ``actual`` whose values the bitstream has too many of."""
    graph, gates = bitstream.graph, bitstream.graph.gates
    surplus = Counter(bitstream.values[list(gates)].tolist())
    surplus -= Counter(design.values[list(design.graph.gates)].tolist())
    cone = {net for cell in actual for net in graph.get_indices(get_inputs(cell))}
    for net, gate in reversed(gates.items()):
        cone.update(gate.inputs if net in cone else ())
    wrong_nets = {net for net in cone if net in gates and int(bitstream.values[net]) in surplus}
    candidates = [
        gates[net] for net in sorted(wrong_nets) if wrong_nets.isdisjoint(gates[net].inputs)
    ]
    # A gate that reads another unmatched cell is more likely an effect than the cause.
    drivers = {net: cell.name for cell in actual for net in graph.get_indices(get_outputs(cell))}
    candidates.sort(
        key=lambda gate: sum(drivers.get(net, gate.name) != gate.name for net in gate.inputs)
    )
    return [gate.name for gate in candidates]


def _list_names(names: list[str]) -> str:
    first, *others = dict.fromkeys(names)
    if not others:
        return first
    listed = ", ".join(others[: _MAX_NAMED_CELLS - 1])
    remainder = len(others) - (_MAX_NAMED_CELLS - 1)
    return f"{first} (also {listed}{f' and {remainder:,} more' * (remainder > 0)})"
