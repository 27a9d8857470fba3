"""A fused filter bank and sign hash, which needs only the signs of the responses."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import override

from amaranth import Cat, Const, Value

from patchwire.hw.logic.adders import build_adder_graph, estimate_register_resources
from patchwire.hw.logic.bit_heap import SignNetwork
from patchwire.hw.logic.circuit import Beat, Circuit, resize_value
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat
from patchwire.model.stages import FilterBank, SignHash, Stage

from .base import Architecture, Unit, UnitOptions, UnsupportedError, format_count, get_cached_unit
from .filter_bank import ConstantBankUnit, InputIndices, get_response_matrix, solve_adder_graph

_MAX_VECTOR_BITS = 32


class SignBankUnit(ConstantBankUnit):
    name = "filter bank and hash"

    def __init__(
        self,
        input_format: StreamFormat,
        fabric: Fabric,
        bank: FilterBank,
        sign_hash: SignHash,
        max_luts: float,
    ) -> None:
        super().__init__(input_format, fabric, bank, max_luts)
        if self._filter_group_count > 1 or self.output_format.depth % sign_hash.bits:
            raise UnsupportedError("a pass would split a code's bits")
        self.stages, self._bits = (bank, sign_hash), sign_hash.bits
        self.output_format = replace(self.output_format, spec=sign_hash.output)
        self._latencies = self._solve_maps(bank)
        self.latency = max(self._latencies)

    @classmethod
    @override
    def from_stages(cls, input_format: StreamFormat, options: UnitOptions, *stages: Stage) -> Unit:
        return get_cached_unit(
            _create_smallest_unit, input_format, options.fabric, *stages, options.max_luts
        )

    @abstractmethod
    def _solve_maps(self, bank: FilterBank) -> list[int]:
        """Optimise each map's logic, and return the latencies."""

    @abstractmethod
    def _build_signs(self, c: Circuit, index: int, inputs: list[Value]) -> list[Value]:
        """Return whether each response of map ``index`` is positive."""

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        def build_aligned_signs(index: int, inputs: list[Value]) -> list[Value]:
            delay_cycles = self.latency - self._latencies[index]
            return [
                c.delay_data(sign, delay_cycles) for sign in self._build_signs(c, index, inputs)
            ]

        signs = self._build_each_map(beat, build_aligned_signs).reshape(-1, self._bits)
        return beat.derive_beat(
            self.latency, (Cat(*bits[::-1]) for bits in signs), self.output_format
        )


class SignGraphUnit(SignBankUnit):
    """An adder graph of the negated taps, so that a hash bit is just a sum's sign bit."""

    @override
    def _solve_maps(self, bank: FilterBank) -> list[int]:
        self._graphs = [
            solve_adder_graph(bank, inputs, self.fabric, -1) for inputs in self._input_indices
        ]
        return [graph.latency for graph, _ in self._graphs]

    @property
    @override
    def parallelism(self) -> str:
        return format_count(sum(graph.adder_count for graph, _ in self._graphs), "adder")

    @override
    def estimate_resources(self) -> Resources:
        total = Resources()
        for graph, resources in self._graphs:
            sums = [graph.nodes[term.node] for term in graph.outputs if term]
            # Only the sign bit of each final sum is registered and delayed.
            delay_bits = sum((node.bits - 1) * (graph.latency - node.level) for node in sums)
            total += resources + Resources(ffs=-sum(node.bits - 1 for node in sums))
            total += estimate_register_resources(self.fabric, -delay_bits)
        return total

    @override
    def _build_signs(self, c: Circuit, index: int, inputs: list[Value]) -> list[Value]:
        sums = build_adder_graph(c, self._graphs[index][0], inputs)
        return [total[-1] if total.shape().signed else Const(0, 1) for total in sums]


@lru_cache(maxsize=32)
def _solve_network(bank: FilterBank, inputs: InputIndices) -> SignNetwork:
    return SignNetwork(
        get_response_matrix(bank, inputs), bank.input_spec.bits, bank.input_spec.low < 0
    )


class SignNetworkUnit(SignBankUnit):
    """Full adders on single bits, with one LUT4 between registers and no carry chain."""

    architecture = Architecture.FULL_ADDERS

    @override
    def _solve_maps(self, bank: FilterBank) -> list[int]:
        self._networks = [_solve_network(bank, inputs) for inputs in self._input_indices]
        return [network.latency for network in self._networks]

    @property
    def _cell_count(self) -> int:
        return sum(len(network.cells) - network.input_count for network in self._networks)

    @property
    @override
    def parallelism(self) -> str:
        return format_count(self._cell_count, "cell")

    @override
    def estimate_resources(self) -> Resources:
        delay_bits = sum(sum(network.get_hold_cycles()) for network in self._networks)
        return Resources(self._cell_count, self._cell_count) + estimate_register_resources(
            self.fabric, delay_bits
        )

    @override
    def _build_signs(self, c: Circuit, index: int, inputs: list[Value]) -> list[Value]:
        network = self._networks[index]
        cells, hold_cycles = network.cells, network.get_hold_cycles()
        outputs = dict(
            enumerate(
                bit
                for value in inputs
                for bit in resize_value(value, self.input_format.value_shape)
            )
        )
        for level in range(1, network.latency + 1):
            by_table: dict[tuple[int, ...], list[tuple[int, tuple[int, ...]]]] = defaultdict(list)
            for cell_index, cell in enumerate(cells):
                if cell.level == level:
                    by_table[cell.table].append((cell_index, cell.operands))
                elif cell.level < level <= cell.level + hold_cycles[cell_index]:
                    by_table[0, 1].append((cell_index, (cell_index,)))
            previous_outputs, outputs = outputs, {}
            # Yosys's time and memory grow with the operator count, so cells with equal truth tables
            # share vector operators.
            for table, group in by_table.items():
                for start in range(0, len(group), _MAX_VECTOR_BITS):
                    indices, operands = zip(*group[start : start + _MAX_VECTOR_BITS], strict=True)
                    words = [
                        Cat(previous_outputs[cell_index] for cell_index in column)
                        for column in zip(*operands, strict=True)
                    ]
                    register = c.register_value(
                        _apply_truth_table(table, words, len(indices)), "bits"
                    )
                    outputs |= zip(indices, register, strict=True)
        return [outputs[output] for output in network.outputs]


def _apply_truth_table(table: tuple[int, ...], words: Sequence[Value], width: int) -> Value:
    """Apply ``table`` to each bit position of ``words``."""
    if len(set(table)) == 1:
        return Const(-table[0] % (1 << width), width)
    low, high = table[: len(table) // 2], table[len(table) // 2 :]
    difference = tuple(a ^ b for a, b in zip(low, high, strict=True))
    if not any(difference):
        return _apply_truth_table(low, words[:-1], width)
    toggled = (
        words[-1]
        if all(difference)
        else words[-1] & _apply_truth_table(difference, words[:-1], width)
    )
    return toggled ^ _apply_truth_table(low, words[:-1], width) if any(low) else toggled


def _create_smallest_unit(
    input_format: StreamFormat,
    fabric: Fabric,
    bank: FilterBank,
    sign_hash: SignHash,
    max_luts: float,
) -> Unit:
    """Return the smaller of a network and a graph. Only one is tried if the width decides."""
    bits = input_format.spec.bits
    unit_types = [SignNetworkUnit] * (bits <= 4) + [SignGraphUnit] * (bits > 2)
    units = (unit_type(input_format, fabric, bank, sign_hash, max_luts) for unit_type in unit_types)
    return min(
        units, key=lambda unit: unit.estimate_resources().luts + unit.estimate_resources().ffs
    )
