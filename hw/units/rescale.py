from dataclasses import replace
from typing import override

import numpy as np
from amaranth import Const, Mux, Value

from patchwire.hw.logic.adders import estimate_adder_resources, estimate_register_resources
from patchwire.hw.logic.circuit import (
    Beat,
    Circuit,
    PositionCounter,
    build_lookup_table,
    resize_value,
)
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat
from patchwire.model.stages import Rescale

from .base import Architecture, Unit


def _compare_with_constant(value: Value, limit: int) -> Value:
    """Return ``value > limit`` in LUT logic, which for a constant is smaller than a carry chain."""
    signed = value.shape().signed
    limit += signed << len(value) - 1
    if not 0 <= limit < 1 << len(value):
        return Const(limit < 0)
    is_above: Value = Const(0)
    for index in range(len(value)):
        bit = ~value[index] if signed and index == len(value) - 1 else value[index]
        is_above = bit & is_above if limit >> index & 1 else bit | is_above
    return is_above


class RescaleUnit(Unit):
    """Shifts, rounds and saturates, with a pipeline stage for each operation that needs logic."""

    architecture = Architecture.LOGIC

    def __init__(self, input_format: StreamFormat, fabric: Fabric, rescale: Rescale) -> None:
        super().__init__(input_format, fabric, rescale)
        self._rescale = rescale
        self._shifts = np.array(rescale.shifts).reshape(-1, input_format.depth)  # for each pass
        self._shift_varies = bool((self._shifts != self._shifts[0]).any())
        self.output_format = replace(input_format, spec=rescale.output, aliases=None)
        self.latency = 1 + 2 * self._shift_varies + rescale.nearest

    def _check_saturation(self, shift: int) -> tuple[bool, bool]:
        """Return whether a shifted value can be below the output range, and above it."""
        rescale, spec = self._rescale, self.input_format.spec
        half = (rescale.nearest << shift) // 2
        return spec.low >> shift < rescale.low, spec.high + half >> shift > rescale.high

    @override
    def estimate_resources(self) -> Resources:
        rescale, spec = self._rescale, self.input_format.spec
        bits, output_bits = (
            max(spec.bits - int(self._shifts.mean()), 1),
            self.output_format.spec.bits,
        )
        saturates = any(self._check_saturation(int(self._shifts.min())))
        per_value = (
            Resources(output_bits + 2, output_bits)
            if saturates
            else estimate_register_resources(self.fabric, output_bits)
        )
        if rescale.nearest:
            per_value += estimate_adder_resources(self.fabric, bits) + Resources(ffs=bits)
        if self._shift_varies:
            per_value += Resources(2 * bits + 25, 2 * spec.bits + 12)
        return per_value * self.input_format.values_per_beat

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        rescale, shape = self._rescale, self.output_format.value_shape
        pass_index = None
        if self._shift_varies:
            pass_index = c.delay_data(
                PositionCounter(c, self.input_format, beat.valid).pass_index.value, beat.lead
            )

        def rescale_value(value: Value, shifts: np.ndarray) -> Value:
            # Rounding needs the first bit that the shift drops.
            value = value.shift_left(int(rescale.nearest)).shift_right(int(shifts.min()))
            if pass_index is not None:
                amount = c.register_value(
                    build_lookup_table(shifts - shifts.min(), pass_index), "amount"
                )
                value = c.register_value(c.delay_data(value, 1) >> amount, "shifted")
            if rescale.nearest:
                value = c.register_value((value + 1).shift_right(1), "rounded")
            value = value if len(value) else Const(0, 1)
            saturated = resize_value(value, shape)
            can_underflow, can_overflow = self._check_saturation(int(shifts.min()))
            if can_overflow:
                saturated = Mux(
                    _compare_with_constant(value, rescale.high),
                    Const(rescale.high, shape),
                    saturated,
                )
            if can_underflow:
                saturated = Mux(
                    _compare_with_constant(value, rescale.low - 1),
                    saturated,
                    Const(rescale.low, shape),
                )
            return c.register_value(saturated, "rescaled", shape)

        values = (
            rescale_value(value, self._shifts[:, index % self.input_format.depth])
            for index, value in enumerate(beat.values.flat)
        )
        return beat.derive_beat(self.latency, values, self.output_format)
