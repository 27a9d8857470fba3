from dataclasses import replace
from typing import override

import numpy as np
from amaranth import Const, Mux, Value

from patchwire.hw.logic.adders import estimate_adder_resources, estimate_register_resources
from patchwire.hw.logic.circuit import (
    Beat,
    Circuit,
    Counter,
    build_pulse_train,
    get_mux_tree_latency,
    resize_value,
    to_value_array,
)
from patchwire.hw.logic.comparators import compare_values
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat
from patchwire.model.stages import Values

from .base import Architecture, Unit, format_count


class RunningArgmaxUnit(Unit):
    """Takes one score per beat, and prepends the index of the image's maximum score so far."""

    architecture = Architecture.COMPARATORS
    name = "argmax"
    latency = 2

    def __init__(self, input_format: StreamFormat, fabric: Fabric) -> None:
        super().__init__(input_format, fabric)
        assert input_format.values_per_beat == 1 and input_format.min_beat_cycles >= self.latency
        spec = input_format.spec
        output_spec = replace(spec, depth=2, high=max(spec.high, spec.size - 1))
        self.output_format = replace(input_format, spec=output_spec)

    @override
    def compute(self, values: Values) -> Values:
        scores = values.reshape(len(values), -1)
        best = np.maximum.accumulate(scores, axis=1)
        is_new_best = np.diff(best, axis=1, prepend=best[:, :1]) > 0
        labels = np.maximum.accumulate(is_new_best * np.arange(scores.shape[1]), axis=1)
        return np.stack([labels, scores], axis=-1)[:, None]

    @property
    @override
    def parallelism(self) -> str:
        return format_count(1, "comparator")

    @override
    def estimate_resources(self) -> Resources:
        bits, label_bits = self.input_format.spec.bits, self.input_format.beats.bit_length()
        registers = estimate_register_resources(self.fabric, 3 * bits + 2 * label_bits)
        return (
            estimate_adder_resources(self.fabric, bits)
            + registers
            + Resources(bits + 2 * label_bits + 8)
        )

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        score = beat.values.flat[0]
        candidate, is_comparing = (
            c.delay_data(score, 1),
            c.delay_control(beat.valid, beat.lead + 1, "is_comparing"),
        )
        index = Counter(c, self.input_format.beats, is_comparing, "index")
        best = c.create_register(score.shape(), "best")
        update_best = is_comparing & (
            index.decode_count(0) | c.register_value(compare_values(score, best), "is_greater")
        )
        c.m.d.sync += best.eq(Mux(update_best, candidate, best))
        label = c.register_value(index.value, "label", enable=update_best)
        return beat.derive_beat(
            self.latency, [label, c.delay_data(candidate, 1)], self.output_format
        )


class ArgmaxUnit(Unit):
    """Prepends the index of the maximum score to the scores. Ties go to the lowest index.

    If beats are far enough apart, one comparator iterates over the scores while the classifier
    holds them, and the result stays valid until the next (``holds_result``). Otherwise the scores
    pass through a comparator tree.
    """

    architecture = Architecture.COMPARATORS
    name = "argmax"

    def __init__(self, input_format: StreamFormat, fabric: Fabric) -> None:
        super().__init__(input_format, fabric)
        spec = input_format.spec
        self._class_count, self._level_count = spec.depth, (spec.depth - 1).bit_length()
        sequential_latency = 2 * spec.depth + get_mux_tree_latency(spec.depth) + 1
        self.holds_result = input_format.min_beat_cycles >= sequential_latency + 4
        self.step_count = 2 * spec.depth if self.holds_result else 1
        self.latency = sequential_latency if self.holds_result else 2 * self._level_count
        output_spec = replace(spec, depth=spec.depth + 1, high=max(spec.high, spec.depth - 1))
        self.output_format = replace(input_format, spec=output_spec)

    @override
    def compute(self, values: Values) -> Values:
        return np.concatenate([values.argmax(axis=-1, keepdims=True), values], axis=-1)

    @property
    @override
    def parallelism(self) -> str:
        return format_count(1 if self.holds_result else self._class_count - 1, "comparator")

    @override
    def estimate_resources(self) -> Resources:
        bits, class_count = self.input_format.spec.bits, self._class_count
        comparator = estimate_adder_resources(self.fabric, bits) + Resources(bits, bits)
        if self.holds_result:
            return comparator + Resources(
                0.8 * bits * (class_count - 1) + 30, bits * class_count / 3 + 25
            )
        return comparator * (class_count - 1) + estimate_register_resources(
            self.fabric, bits * class_count * (self.latency + 1)
        )

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        scores = list(beat.values.flat)
        if self.holds_result:
            done, label = self._build_sequential_search(c, beat.with_lead(c, 0).valid, scores)
            values = (
                resize_value(value, self.output_format.value_shape) for value in (label, *scores)
            )
            return Beat(done, to_value_array(values, self.output_format.beat_shape))
        delayed_values = [
            self._build_comparator_tree(c, scores),
            *(c.delay_data(score, self.latency) for score in scores),
        ]
        return beat.derive_beat(
            self.latency,
            (resize_value(value, self.output_format.value_shape) for value in delayed_values),
            self.output_format,
        )

    def _build_sequential_search(
        self, c: Circuit, valid: Value, scores: list[Value]
    ) -> tuple[Value, Value]:
        pulse, read_index = build_pulse_train(c, valid, self._class_count, 2, "read_index")
        candidate = c.build_mux_tree(scores, read_index.value, "candidate")
        is_comparing = c.delay_control(
            pulse, get_mux_tree_latency(self._class_count) + 1, "is_comparing"
        )
        compared_index = Counter(c, self._class_count, is_comparing, "compared_index")
        best = c.create_register(candidate.shape(), "best")
        update_best = is_comparing & (
            compared_index.decode_count(0)
            | c.register_value(compare_values(candidate, best), "is_greater")
        )
        c.m.d.sync += best.eq(Mux(update_best, candidate, best))
        return c.delay_control(compared_index.wraps), c.register_value(
            compared_index.value, "label", enable=update_best
        )

    def _build_comparator_tree(self, c: Circuit, scores: list[Value]) -> Value:
        candidates: list[tuple[Value, Value]] = [
            (Const(index), score) for index, score in enumerate(scores)
        ]
        while len(candidates) > 1:
            next_level: list[tuple[Value, Value]] = []
            for left, right in zip(candidates[::2], candidates[1::2], strict=False):
                is_greater = c.register_value(compare_values(right[1], left[1]), "is_greater")
                label, score = (
                    c.register_value(
                        Mux(is_greater, c.delay_data(right_field, 1), c.delay_data(left_field, 1)),
                        "selected",
                    )
                    for left_field, right_field in zip(left, right, strict=True)
                )
                next_level.append((label, score))
            if len(candidates) % 2:
                next_level.append(
                    (c.delay_data(candidates[-1][0], 2), c.delay_data(candidates[-1][1], 2))
                )
            candidates = next_level
        return candidates[0][0]
