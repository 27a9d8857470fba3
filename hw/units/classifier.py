"""The linear classifier: table look-ups on a histogram's codes, or a MAC array on any features."""

from dataclasses import replace
from itertools import product
from typing import Any, override

import numpy as np
from amaranth import Cat, Const, Mux, Shape, Signal, Value, signed

from patchwire.hw.logic.adder_graph import AdderGraph, Term
from patchwire.hw.logic.adders import (
    build_accumulators,
    build_adder_graph,
    estimate_accumulator_resources,
    estimate_adder_resources,
    estimate_graph_resources,
    estimate_register_resources,
)
from patchwire.hw.logic.circuit import (
    Beat,
    Circuit,
    Counter,
    PositionCounter,
    build_lookup_table,
    build_pulse_train,
    split_word,
    to_value_array,
)
from patchwire.hw.logic.mac_array import (
    DotProduct,
    build_serialiser,
    estimate_serialiser_resources,
    split_into_steps,
)
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat, ceil_div
from patchwire.model.stages import BlockHistogram, Linear, Stage
from patchwire.model.stages.linear import get_weight_range

from .base import Architecture, TooLargeError, Unit, UnitOptions, UnsupportedError, format_count
from .class_fold import MIN_PERIOD_CYCLES, ClassFold
from .weight_store import Storage, WeightStore

MAX_WORD_BITS = 144
_MAX_TABLES = 4096


class ClassifierUnit(Unit):
    """Outputs one beat of scores per image, which stay valid until the next.

    Folded over classes, it outputs one beat per score instead.
    """

    weight_store: WeightStore
    _fold: ClassFold | None = None

    def __init__(
        self, input_format: StreamFormat, fabric: Fabric, *stages: Stage, linear: Linear
    ) -> None:
        super().__init__(input_format, fabric, *stages, linear)
        self._linear = linear
        self._sum_shape = Shape.cast(range(-linear.largest_sum, linear.largest_sum + 1))

    @property
    def class_lanes(self) -> int:
        """The number of classes that it processes per cycle."""
        return self._fold.lane_count if self._fold else self._linear.class_count

    @property
    def _group_count(self) -> int:
        return self._fold.group_count if self._fold else 1

    @property
    def _fold_latency(self) -> int:
        return self._fold.latency + self.weight_store.latency if self._fold else 0

    def _get_score_format(self, image_cycles: int) -> StreamFormat:
        if self._fold:
            return self._fold.output_format
        return StreamFormat(
            self._linear.output, min_row_cycles=image_cycles, max_row_cycles=image_cycles
        )

    def _estimate_scoring_resources(self) -> Resources:
        if fold := self._fold:
            store = self.weight_store
            return (
                fold.estimate_resources(store.table_count, store.address_bits)
                + store.estimate_resources()
            )
        per_class = estimate_accumulator_resources(self.fabric, self._sum_shape.width)
        if self._linear.bias is not None:
            per_class += estimate_adder_resources(
                self.fabric, self._sum_shape.width + 1
            ) + Resources(ffs=self._sum_shape.width)
        return per_class * self._linear.class_count + self.weight_store.estimate_resources()

    def _read_weights(self, c: Circuit, addresses: list[Value]) -> tuple[list[Value], list[Value]]:
        """Return each table's word and the biases; if folded, the bias of ``_bias_address``."""
        self._bias_address = Signal(range(self._linear.class_count), name="bias_address")
        return self.weight_store.build(c, addresses, self._bias_address)

    def _get_bias_port(self, biases: list[Value]) -> tuple[Signal, Value, int] | None:
        return (self._bias_address, biases[0], self.weight_store.latency) if biases else None

    def _build_scores(
        self, c: Circuit, sums: list[Value], valid: Value, last: Value, biases: list[Value]
    ) -> Beat:
        done, totals = build_accumulators(c, sums, valid, last, self._sum_shape)
        if biases:
            totals = [
                c.register_value(total + bias, "score", self.output_format.value_shape)
                for total, bias in zip(totals, biases, strict=True)
            ]
        return Beat(
            done, to_value_array(totals, self.output_format.beat_shape), lead=int(bool(biases))
        )


class _LaneBlocks:
    """The blocks that one lane intersects along one axis, from a set of non-overlapping blocks."""

    def __init__(self, blocks: np.ndarray) -> None:
        self.active = blocks >= 0  # for each tile
        self.blocks = np.unique(blocks[self.active])
        self.slots = np.searchsorted(self.blocks, blocks)


class LookupUnit(ClassifierUnit):
    """A fused histogram and classifier: each code adds its weights directly to the scores.

    There is a table for each lane and map, and for each of the blocks that overlap at a pixel.
    """

    architecture = Architecture.TABLES

    def __init__(
        self,
        input_format: StreamFormat,
        fabric: Fabric,
        histogram: BlockHistogram,
        linear: Linear,
        storage: Storage,
        fold_classes: bool = False,
    ) -> None:
        if not input_format.is_sliced and input_format.pass_count > 1:
            raise UnsupportedError("there are no filters to split into passes")
        super().__init__(input_format, fabric, histogram, linear=linear)
        self._histogram = histogram
        self._lookups = list(product(self._find_lane_blocks(0), self._find_lane_blocks(1)))
        table_count = len(self._lookups) * input_format.depth
        if table_count > _MAX_TABLES:
            raise TooLargeError(f"{table_count:,} look-ups in each cycle take too many block RAMs")
        sizes = [
            (
                input_format.pass_count * len(rows.blocks) * len(columns.blocks)
                << input_format.spec.bits,
                1,
            )
            for (_, rows), (_, columns) in self._lookups
            for _ in range(input_format.depth)
        ]
        image_cycles = input_format.pass_count * input_format.min_pass_cycles
        if fold_classes:
            self._fold = ClassFold(fabric, linear, input_format.min_beat_cycles, image_cycles)
            self.step_count, self.parallel_product_count = self._group_count, self.class_lanes
        self.weight_store = WeightStore(
            fabric, linear, storage, sizes, self._get_feature_indices, self._group_count
        )
        weight_range = get_weight_range(linear.bits)
        self._tree = AdderGraph([range(weight_range[0], weight_range[-1] + 1)] * table_count)
        self._tree.add_output([Term(False, 0, index) for index in range(table_count)])
        self.output_format = self._get_score_format(image_cycles)
        self.latency = self.weight_store.latency + self._tree.latency + 6 + self._fold_latency

    @classmethod
    @override
    def from_stages(cls, input_format: StreamFormat, options: UnitOptions, *stages: Any) -> Unit:
        histogram, linear = stages
        return cls(
            input_format, options.fabric, histogram, linear, options.storage, options.fold_classes
        )

    def _find_lane_blocks(self, axis: int) -> list[tuple[int, _LaneBlocks]]:
        histogram, lanes = self._histogram, self.input_format.lanes[axis]
        size, starts = histogram.block[axis], histogram.get_block_starts(axis)
        overlap = ceil_div(size, histogram.stride[axis])
        block_indices = np.full((overlap, self.input_format.tile_counts[axis] * lanes), -1)
        for block, start in enumerate(starts):
            block_indices[block % overlap, start : start + size] = block
        lane_blocks = [
            (lane, _LaneBlocks(row[lane::lanes])) for lane in range(lanes) for row in block_indices
        ]
        return [(lane, blocks) for lane, blocks in lane_blocks if len(blocks.blocks)]

    def _get_feature_indices(self) -> list[np.ndarray]:
        input_format, output = self.input_format, self._histogram.output
        features = np.full((1 << input_format.spec.bits, output.depth), -1)
        features[: output.columns] = np.arange(output.size).reshape(-1, output.depth)
        block_row_count = len(self._histogram.get_block_starts(0))
        features = features.reshape(
            len(features), input_format.pass_count, input_format.depth, -1, block_row_count
        )
        features = features.transpose(2, 1, 4, 3, 0)  # map, pass, block row, block column, code
        return [
            by_map[:, rows.blocks[:, None], columns.blocks].reshape(-1, 1)
            for (_, rows), (_, columns) in self._lookups
            for by_map in features
        ]

    @property
    @override
    def parallelism(self) -> str:
        tables = format_count(self._tree.input_count, "table")
        return f"{tables}, {self.class_lanes}-class words" if self._fold else tables

    @override
    def estimate_resources(self) -> Resources:
        linear = self._linear
        words = estimate_register_resources(
            self.fabric, self._tree.input_count * self.class_lanes * linear.bits
        )
        position_bits = self.input_format.beats.bit_length()
        addressing = Resources(3 * position_bits, position_bits) + Resources(8, 12) * len(
            self._lookups
        )
        trees = estimate_graph_resources(self.fabric, self._tree) * self.class_lanes
        return self._estimate_scoring_resources() + words + addressing + trees

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        beat, bits = beat.with_lead(c, 2), self._linear.bits
        position = PositionCounter(c, self.input_format, beat.valid)
        addresses, masks, fold = [], [], self._fold
        load = c.delay_control(beat.valid, 2 if fold else 0, "load")
        for (lane_row, rows), (lane_column, columns) in self._lookups:
            block_column_count, blocks = len(columns.blocks), len(rows.blocks) * len(columns.blocks)
            parts = [
                c.delay_data(build_lookup_table(table, counter.value), 1, "block")
                for table, counter in (
                    (np.arange(self.input_format.pass_count) * blocks, position.pass_index),
                    (rows.slots * block_column_count, position.row),
                    (columns.slots, position.column),
                )
            ]
            block = c.register_value(
                parts[0] + parts[1] + parts[2],
                "block",
                range(self.input_format.pass_count * blocks),
            )
            mask = build_lookup_table(~rows.active, position.row.value) | build_lookup_table(
                ~columns.active, position.column.value
            )
            if fold:
                mask = c.register_value(mask, "mask", enable=beat.valid)
            mask = c.delay_data(mask, 1 + self.weight_store.latency, "mask")
            for code in beat.values[lane_row, lane_column]:
                address: Value = Cat(code, block)
                if fold:
                    depth = self.input_format.pass_count * blocks << len(code)
                    address = fold.build_group_address(c, address, load, depth)
                addresses.append(address)
                is_always_active = rows.active.all() and columns.active.all()
                masks.append(Const(0) if is_always_active else c.duplicate_register(mask, "mask"))
        words, biases = self._read_weights(c, addresses)

        def decode_weights(word: Value, mask: Value) -> list[Value]:
            values = split_word(word, signed(bits))
            if bits == 1:
                values = [Cat(1, ~value).as_signed() for value in values]
            return [
                c.register_value(Mux(mask, 0, value), "weight", value.shape()) for value in values
            ]

        by_class = zip(*map(decode_weights, words, masks, strict=False), strict=True)
        sums = [build_adder_graph(c, self._tree, terms)[0] for terms in by_class]
        delay_cycles = 2 + self.weight_store.latency + self._tree.latency
        last = position.column.last & position.row.last & position.pass_index.last
        if fold:
            return fold.build_scores(
                c, sums, beat.valid, last, delay_cycles + 2, self._get_bias_port(biases)
            )
        last = c.delay_data(last, delay_cycles)
        return self._build_scores(c, sums, c.delay_control(beat.valid, delay_cycles), last, biases)


class MacClassifierUnit(ClassifierUnit):
    """Multiplies and accumulates each beat of features before the next beat can arrive."""

    architecture = Architecture.MAC_ARRAY

    def __init__(
        self,
        input_format: StreamFormat,
        fabric: Fabric,
        linear: Linear,
        storage: Storage,
        dsps: float,
        fold_classes: bool = False,
    ) -> None:
        if not input_format.is_sliced and input_format.pass_count > 1:
            raise UnsupportedError("there are no filters to split into passes")
        super().__init__(input_format, fabric, linear=linear)
        if fold_classes:
            period = min(
                max(
                    input_format.min_beat_cycles // input_format.values_per_beat, MIN_PERIOD_CYCLES
                ),
                input_format.min_beat_cycles,
            )
            self._fold = ClassFold(
                fabric, linear, period, input_format.pass_count * input_format.min_pass_cycles
            )
        self._period = self._fold.period if self._fold else 1  # cycles for each feature
        self._lane_count = ceil_div(
            input_format.values_per_beat, input_format.min_beat_cycles // self._period
        )
        self.parallel_product_count = self._lane_count * (self.class_lanes if self._fold else 1)
        self._feature_step_count = ceil_div(input_format.values_per_beat, self._lane_count)
        self.step_count = self._feature_step_count * self._period
        lanes_per_table = max(MAX_WORD_BITS // (self.class_lanes * linear.bits), 1)
        self._split_indices = range(lanes_per_table, self._lane_count, lanes_per_table)
        parts = np.split(np.arange(self._lane_count), self._split_indices)
        self._depth = input_format.beats * self._feature_step_count
        sizes = [(self._depth, len(part)) for part in parts]
        self.weight_store = WeightStore(
            fabric, linear, storage, sizes, self._get_feature_indices, self._group_count
        )
        dsp_lane_count = int(dsps) // self.class_lanes * fabric.multipliers_per_dsp
        self._dot_product = DotProduct(
            fabric, input_format.spec, self._lane_count, linear.bits, dsp_lane_count
        )
        self.output_format = self._get_score_format(self.busy_cycles)
        self.latency = (
            self.weight_store.latency
            + self._dot_product.latency
            + self.step_count
            + 4
            + self._fold_latency
        )

    @classmethod
    @override
    def from_stages(cls, input_format: StreamFormat, options: UnitOptions, *stages: Any) -> Unit:
        (linear,) = stages
        return cls(
            input_format,
            options.fabric,
            linear,
            options.storage,
            options.dsps,
            options.fold_classes,
        )

    def _get_feature_indices(self) -> list[np.ndarray]:
        features = split_into_steps(
            self.input_format.get_flat_indices(), self._feature_step_count, -1
        )
        return np.split(features.reshape(-1, self._lane_count), self._split_indices, axis=1)

    @property
    @override
    def busy_cycles(self) -> int:
        return self.input_format.beats * self.step_count

    @property
    @override
    def parallelism(self) -> str:
        return format_count(self._lane_count * self.class_lanes, "multiplier")

    @override
    def estimate_resources(self) -> Resources:
        input_format, address_bits = self.input_format, self._depth.bit_length()
        input_logic = estimate_serialiser_resources(
            self.fabric,
            input_format.values_per_beat,
            input_format.spec.bits,
            self._feature_step_count,
        )
        input_logic += Resources(2 * address_bits, address_bits)
        return (
            self._estimate_scoring_resources()
            + input_logic
            + self._dot_product.estimate_resources() * self.class_lanes
        )

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        store, class_lanes, fold = self.weight_store, self.class_lanes, self._fold
        # Padding lanes need a weight of zero, which a 1-bit weight cannot represent.
        is_padding = self.input_format.get_flat_indices() < 0
        if self._linear.bits == 1 and is_padding.any():
            beat = beat.with_lead(c, 1)
            index = Counter(c, self.input_format.beats, beat.valid, "beat").value
            masks = (c.delay_data(build_lookup_table(lane, index), 1) for lane in is_padding.T)
            values = (
                c.register_value(Mux(mask, 0, value), "feature", value.shape())
                for mask, value in zip(masks, beat.values.flat, strict=True)
            )
            beat = beat.derive_beat(1, values, self.input_format)
        beat = beat.with_lead(c, min(max(beat.lead, 1), store.latency))
        step_valid, _ = build_pulse_train(
            c, beat.valid, self._feature_step_count, self._period, "step"
        )
        step = Counter(c, self._depth, step_valid, "address")
        address = (
            fold.build_group_address(c, step.value, step_valid, self._depth) if fold else step.value
        )
        words, biases = self._read_weights(c, [address] * (len(self._split_indices) + 1))
        # A register after the RAM and the serialiser gives both a whole cycle to reach the array.
        weights = split_word(c.register_value(Cat(words), "weights"), signed(self._linear.bits))
        flat_beat = replace(beat, values=beat.values.ravel())
        feature_latency = store.latency + 2 + bool(fold)
        features = build_serialiser(
            c, flat_beat, self._feature_step_count, feature_latency, step_valid if fold else None
        )
        sums = [
            self._dot_product.build(c, features, weights[index::class_lanes])
            for index in range(class_lanes)
        ]
        delay_cycles = store.latency + self._dot_product.latency
        if fold:
            return fold.build_scores(
                c, sums, step_valid, step.last, delay_cycles + 2, self._get_bias_port(biases)
            )
        return self._build_scores(
            c,
            sums,
            c.delay_control(step_valid, delay_cycles),
            c.delay_data(step.last, delay_cycles),
            biases,
        )
