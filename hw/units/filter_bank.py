"""Filter banks: an adder graph for constant taps, or a time-multiplexed MAC array."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import override

import numpy as np
from amaranth import Value, signed

from patchwire.hw.logic.adder_graph import AdderGraph, count_signed_digits
from patchwire.hw.logic.adders import (
    build_accumulators,
    build_adder_graph,
    estimate_accumulator_resources,
    estimate_graph_resources,
)
from patchwire.hw.logic.circuit import (
    Beat,
    Circuit,
    Counter,
    PositionCounter,
    build_pulse_train,
    get_mux_tree_latency,
    resize_value,
    split_word,
    to_value_array,
)
from patchwire.hw.logic.mac_array import (
    MIN_DSP_BITS,
    DotProduct,
    build_serialiser,
    estimate_serialiser_resources,
    pack_weights,
    split_into_steps,
)
from patchwire.hw.logic.memory import BankedMemory
from patchwire.hw.logic.primitives import RamKind
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat, ceil_div
from patchwire.model.stages import FilterBank, Stage, TensorSpec

from .base import (
    Architecture,
    TooLargeError,
    Unit,
    UnitOptions,
    UnsupportedError,
    format_count,
    get_cached_unit,
)

MAX_GRAPH_TERMS = 150_000
type InputIndices = tuple[int, ...]  # which input each tap of each lane reads, or -1 for none


class FilterBankUnit(Unit):
    """In a design with several passes, the first bank computes one group of filters per pass."""

    def __init__(self, input_format: StreamFormat, fabric: Fabric, bank: FilterBank) -> None:
        super().__init__(input_format, fabric, bank)
        self._weights = bank.weights
        self._filter_count, self._tap_count = bank.weights.shape
        self._filter_group_count = 1 if input_format.is_sliced else input_format.pass_count
        splits_several_maps = self._filter_group_count > 1 and input_format.depth != self._tap_count
        if (
            input_format.depth % self._tap_count
            or self._filter_count % self._filter_group_count
            or splits_several_maps
        ):
            raise UnsupportedError(
                f"the filters do not split into {input_format.pass_count} passes"
            )
        self.output_format = replace(input_format, spec=bank.output, is_sliced=True, aliases=None)

    @classmethod
    @override
    def from_stages(cls, input_format: StreamFormat, options: UnitOptions, *stages: Stage) -> Unit:
        arguments = input_format, options.fabric, *stages
        if options.use_mac_array:
            return get_cached_unit(MacBankUnit, *arguments, options.dsps, options.min_dsp_bits)
        return get_cached_unit(AdderGraphUnit, *arguments, options.max_luts)


def get_response_matrix(bank: FilterBank, inputs: InputIndices) -> np.ndarray:
    """Return the matrix from one map's distinct inputs to its responses, by lane and filter."""
    windows = np.array(inputs).reshape(-1, bank.weights.shape[1])
    matrix = np.zeros((len(windows), len(bank.weights), windows.max() + 2), np.int32)
    for lane, window in zip(matrix, windows, strict=True):
        np.add.at(lane.T, window, bank.weights.T)
    return matrix.reshape(-1, matrix.shape[2])[:, :-1]


@lru_cache(maxsize=32)
def solve_adder_graph(
    bank: FilterBank, inputs: InputIndices, fabric: Fabric, sign: int = 1
) -> tuple[AdderGraph, Resources]:
    graph = AdderGraph.from_matrix(sign * get_response_matrix(bank, inputs), bank.input_spec.values)
    return graph, estimate_graph_resources(fabric, graph)


class ConstantBankUnit(FilterBankUnit):
    """Logic for each map, in which filters share partial sums, and so do neighbouring lanes."""

    architecture = Architecture.ADDER_GRAPH

    def __init__(
        self, input_format: StreamFormat, fabric: Fabric, bank: FilterBank, max_luts: float
    ) -> None:
        super().__init__(input_format, fabric, bank)
        # Subexpression search is slow, so fail early if a lower bound exceeds the budget.
        term_count = (
            int(count_signed_digits(bank.weights).sum())
            * input_format.values_per_beat
            // self._tap_count
        )
        if (
            term_count * min(input_format.spec.bits, 4) * 0.8 > max_luts
            or term_count > MAX_GRAPH_TERMS
        ):
            raise TooLargeError(f"{term_count:,} additions in each cycle take too many LUT4s")
        aliases = (
            np.arange(input_format.values_per_beat)
            if input_format.aliases is None
            else np.array(input_format.aliases)
        )
        map_count = input_format.depth // self._tap_count
        by_map = (
            np.arange(input_format.values_per_beat)
            .reshape(-1, map_count, self._tap_count)
            .swapaxes(0, 1)
        )
        self.parallel_product_count = self._tap_count
        self._value_indices: list[np.ndarray] = []  # of each map's distinct inputs in a beat
        self._input_indices: list[InputIndices] = []
        for value_indices in by_map.reshape(map_count, -1):
            # The appended -1 sorts first, so inputs that are constant zero get the index -1.
            _, first, inputs = np.unique(
                np.append(aliases[value_indices], -1), return_index=True, return_inverse=True
            )
            self._value_indices.append(value_indices[first[1:]])
            self._input_indices.append(tuple((inputs[:-1] - 1).tolist()))

    @property
    @override
    def cluster_count(self) -> float:
        """The number of disjoint windows in a beat. Only overlapping ones share partial sums."""
        return sum(
            max(len(value_indices) / self._tap_count, 1) for value_indices in self._value_indices
        )

    def _build_each_map(
        self, beat: Beat, build_map: Callable[[int, list[Value]], list[Value]]
    ) -> np.ndarray:
        """Return ``build_map(index, inputs)`` of every map, as (lanes, maps, filters)."""
        maps = [
            to_value_array(
                build_map(index, list(beat.values.ravel()[value_indices])), (-1, self._filter_count)
            )
            for index, value_indices in enumerate(self._value_indices)
        ]
        return np.stack(maps, axis=1)


class AdderGraphUnit(ConstantBankUnit):
    def __init__(
        self, input_format: StreamFormat, fabric: Fabric, bank: FilterBank, max_luts: float
    ) -> None:
        super().__init__(input_format, fabric, bank, max_luts)
        self._graphs = [solve_adder_graph(bank, inputs, fabric) for inputs in self._input_indices]
        self._graph_latency = max(graph.latency for graph, _ in self._graphs)
        self.latency = self._graph_latency + get_mux_tree_latency(self._filter_group_count)

    @property
    @override
    def parallelism(self) -> str:
        return format_count(sum(graph.adder_count for graph, _ in self._graphs), "adder")

    @override
    def estimate_resources(self) -> Resources:
        multiplexer = Resources(0.8, 0.35) * (
            self.output_format.spec.bits * (self._filter_group_count - 1)
        )
        return sum(
            (resources for _, resources in self._graphs),
            multiplexer * self.output_format.values_per_beat,
        )

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        def build_sums(index: int, inputs: list[Value]) -> list[Value]:
            graph, _ = self._graphs[index]
            return [
                c.delay_data(
                    resize_value(total, self.output_format.value_shape),
                    self._graph_latency - graph.latency,
                )
                for total in build_adder_graph(c, graph, inputs)
            ]

        responses = self._build_each_map(beat, build_sums)
        if self._filter_group_count == 1:
            return beat.derive_beat(self.latency, responses.flat, self.output_format)
        pass_index = PositionCounter(
            c, self.input_format, c.delay_control(beat.valid, beat.lead + self._graph_latency)
        ).pass_index.value
        by_group = responses.reshape(len(responses), self._filter_group_count, -1).swapaxes(1, 2)
        selected = (
            c.build_mux_tree(list(candidates), pass_index, "response")
            for candidates in by_group.reshape(-1, self._filter_group_count)
        )
        return beat.derive_beat(self.latency, selected, self.output_format)


class MacBankUnit(FilterBankUnit):
    """Multiplies by taps from a memory, which is addressed by the pass and the step."""

    architecture = Architecture.MAC_ARRAY

    def __init__(
        self,
        input_format: StreamFormat,
        fabric: Fabric,
        bank: FilterBank,
        dsps: float,
        min_dsp_bits: int = MIN_DSP_BITS,
    ) -> None:
        super().__init__(input_format, fabric, bank)
        self._lane_count = self.parallel_product_count = ceil_div(
            self._tap_count, input_format.initiation_interval
        )
        self.step_count = ceil_div(self._tap_count, self._lane_count)
        depth = self._filter_group_count * self.step_count
        if depth == 1:
            raise UnsupportedError("taps that never change are smaller as an adder graph")
        self._bits = TensorSpec(
            1, 1, 1, min(int(bank.weights.min()), -2), int(bank.weights.max())
        ).bits
        width = self._filter_count // self._filter_group_count * self._lane_count * self._bits
        self._tap_memory = BankedMemory(
            fabric, width, depth, RamKind.LUT if depth <= 64 else RamKind.BLOCK
        )
        dsp_lane_count = (
            int(dsps) // self.output_format.values_per_beat * fabric.multipliers_per_dsp
        )
        self._dot_product = DotProduct(
            fabric, input_format.spec, self._lane_count, self._bits, dsp_lane_count, min_dsp_bits
        )
        self.latency = self._tap_memory.latency + self._dot_product.latency + self.step_count + 2

    @property
    @override
    def parallelism(self) -> str:
        return format_count(self._lane_count * self.output_format.values_per_beat, "multiplier")

    @override
    def estimate_resources(self) -> Resources:
        per_response = self._dot_product.estimate_resources()
        if self.step_count > 1:
            per_response += estimate_accumulator_resources(
                self.fabric, self.output_format.spec.bits
            )
        input_logic = estimate_serialiser_resources(
            self.fabric,
            self.input_format.values_per_beat,
            self.input_format.spec.bits,
            self.step_count,
        )
        if self._filter_group_count > 1:
            pass_counter = Resources(2, 1) * self.input_format.beats.bit_length()
            input_logic += pass_counter
        return (
            per_response * self.output_format.values_per_beat
            + input_logic
            + self._tap_memory.estimate_resources(writable=False)
        )

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        tap_memory, group_count = self._tap_memory, self._filter_group_count
        beat = beat.with_lead(c, min(max(beat.lead, 1), tap_memory.latency))
        step_valid, step = build_pulse_train(c, beat.valid, self.step_count, 1, "step")
        beat_counter = Counter(
            c, self.input_format.beats // self.input_format.pass_count, step.wraps, "beat"
        )
        filter_group = Counter(c, group_count, beat_counter.wraps, "filter_group")
        by_group = self._weights.reshape(group_count, -1, self._tap_count)
        taps = (
            split_into_steps(by_group, self.step_count, 0)
            .swapaxes(1, 2)
            .reshape(tap_memory.depth, -1)
        )
        address = (filter_group.value * self.step_count + step.value)[
            : (tap_memory.depth - 1).bit_length()
        ]
        word = tap_memory.build(c, address, pack_weights(taps, self._bits))
        weights = split_word(word, signed(self._bits))

        sums: list[Value] = []
        for window in beat.values.reshape(-1, self._tap_count):
            values = build_serialiser(
                c, replace(beat, values=window), self.step_count, tap_memory.latency + 1
            )
            for index in range(0, len(weights), self._lane_count):
                sums.append(
                    self._dot_product.build(c, values, weights[index : index + self._lane_count])
                )
        delay_cycles = tap_memory.latency + self._dot_product.latency
        if self.step_count == 1:
            responses = (resize_value(total, self.output_format.value_shape) for total in sums)
            return Beat(
                step_valid, to_value_array(responses, self.output_format.beat_shape), delay_cycles
            )
        valid, last = (
            c.delay_control(step_valid, delay_cycles - 1),
            c.delay_data(step.last, delay_cycles - 1),
        )
        done, totals = build_accumulators(c, sums, valid, last, self.output_format.value_shape)
        return Beat(done, to_value_array(totals, self.output_format.beat_shape))
