"""The folded multiply-accumulate array that filter banks and classifiers share."""

from collections.abc import Sequence

import numpy as np
from amaranth import Const, Mux, Shape, Signal, Value

from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import ceil_div
from patchwire.model.stages import TensorSpec
from patchwire.model.stages.linear import get_weight_range

from .adder_graph import AdderGraph, Term
from .adders import build_adder_graph, estimate_graph_resources, estimate_register_resources
from .circuit import MAX_FANOUT, Beat, Circuit, resize_value
from .primitives import Multipliers

# DSP blocks limit the clock, so by default narrower weights are multiplied in logic.
MIN_DSP_BITS = 3


def pack_weights(weights: np.ndarray, bits: int) -> list[int]:
    """Pack each row into a word, first weight lowest. A 1-bit weight is 1 for +1 and 0 for −1."""
    fields = weights > 0 if bits == 1 else weights
    planes = fields[..., None].astype(np.int16) >> np.arange(bits, dtype=np.int16) & 1
    packed_bytes = np.packbits(planes.reshape(len(weights), -1), axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in packed_bytes]


def split_into_steps(items: np.ndarray, step_count: int, fill_value: object) -> np.ndarray:
    """Reshape the last axis to (steps, lanes), in the output order of ``build_serialiser``."""
    *outer_shape, count = items.shape
    lanes = ceil_div(count, step_count)
    padded = np.full((*outer_shape, lanes * step_count), fill_value, items.dtype)
    padded[..., :count] = items
    return padded.reshape(*outer_shape, lanes, step_count).swapaxes(-1, -2)


def build_serialiser(
    c: Circuit, beat: Beat, step_count: int, latency: int, advance: Value | None = None
) -> list[Value]:
    """Output the beat's values over ``step_count`` cycles, from ``latency`` after ``valid``.

    With ``advance``, a step lasts from one of its pulses to the next. The first follows ``valid``.
    """
    values = beat.values
    if step_count == 1 and advance is None:
        return [c.delay_data(value, latency - beat.lead) for value in values]
    enable = None if advance is None else c.delay_control(advance, beat.lead - 1, "advance")
    loads = iter(
        c.build_fanout_registers(
            c.delay_control(beat.valid, beat.lead - 1), "load", len(values), len(values[0])
        )
    )
    outputs = []
    for shift_register in split_into_steps(values, step_count, None).T:
        next_value: Value = Const(0)
        for value in shift_register[::-1]:
            if value is not None:
                next_value = c.register_value(
                    Mux(next(loads), value, next_value), "shift_register", value.shape(), enable
                )
        outputs.append(c.delay_data(next_value, latency - beat.lead - 1))
    return outputs


def estimate_serialiser_resources(
    fabric: Fabric, value_count: int, bits: int, step_count: int
) -> Resources:
    shift_registers = Resources(1, 1) * (value_count * bits if step_count > 1 else 0)
    load_duplicate_count = shift_registers.ffs / MAX_FANOUT
    shift_registers += estimate_register_resources(fabric, load_duplicate_count)
    counter = Resources(2 * step_count.bit_length() + 4, step_count.bit_length() + 4)
    return (
        shift_registers
        + counter
        + estimate_register_resources(fabric, 3 * ceil_div(value_count, step_count) * bits)
    )


class DotProduct:
    """The dot product of ``lanes`` values with weights that change every cycle.

    On DSP blocks, a product takes one multiplier. In logic, it is a row of AND gates for each
    weight bit, and all partial-product rows feed one adder tree.
    """

    def __init__(
        self,
        fabric: Fabric,
        input_spec: TensorSpec,
        lanes: int,
        bits: int,
        dsp_lane_count: int,
        min_dsp_bits: int = MIN_DSP_BITS,
    ) -> None:
        self._fabric, self._bits = fabric, bits
        self._operand_bits = input_spec.bits + (input_spec.low >= 0)
        use_dsps = bits >= min_dsp_bits and max(bits, self._operand_bits) <= fabric.multiplier_bits
        self.dsp_lane_count = min(dsp_lane_count, lanes) if use_dsps else 0

        weights = get_weight_range(bits)
        corner_products = [
            value * weight
            for value in (input_spec.low, input_spec.high)
            for weight in (weights[0], weights[-1])
        ]
        product_range = range(min(corner_products), max(corner_products) + 1)
        row_range = (
            product_range
            if bits == 1
            else range(min(input_spec.low, 0), max(input_spec.high, 0) + 1)
        )
        self._row_shape, row_count = Shape.cast(row_range), (lanes - self.dsp_lane_count) * bits
        self._graph = AdderGraph(
            [product_range] * self.dsp_lane_count + [row_range] * row_count,
            [Multipliers.latency] * self.dsp_lane_count + [1] * row_count,
        )
        terms = [Term(False, 0, index) for index in range(self.dsp_lane_count)]
        for index in range(row_count):
            bit = index % bits
            terms.append(Term(0 < bit == bits - 1, bit, self.dsp_lane_count + index))
        self._graph.add_output(terms)
        self.latency = self._graph.latency

    def estimate_resources(self) -> Resources:
        gate_count = sum(
            node.bits for node in self._graph.nodes[self.dsp_lane_count : self._graph.input_count]
        )
        dsps = ceil_div(self.dsp_lane_count, self._fabric.multipliers_per_dsp)
        return estimate_graph_resources(self._fabric, self._graph) + Resources(
            gate_count, gate_count, dsps=dsps
        )

    def build(self, c: Circuit, values: Sequence[Value], weights: Sequence[Value]) -> Value:
        terms: list[Value] = []
        if self.dsp_lane_count:
            multipliers = Multipliers(self.dsp_lane_count, self._operand_bits, self._bits)
            c.m.submodules += multipliers
            c.m.d.comb += multipliers.en.eq(c.en)
            for index in range(self.dsp_lane_count):
                product = Signal(Shape.cast(self._graph.nodes[index].values))
                c.m.d.comb += [
                    multipliers.a[index].eq(values[index]),
                    multipliers.b[index].eq(weights[index]),
                    product.eq(multipliers.product[index]),
                ]
                terms.append(product)
        for value, weight in zip(
            values[self.dsp_lane_count :], weights[self.dsp_lane_count :], strict=True
        ):
            if self._bits == 1:
                rows = [Mux(weight, value, -value)]
            else:
                rows = [
                    resize_value(value & bit.replicate(len(value)), value.shape()) for bit in weight
                ]
            terms += [c.register_value(row, "row", self._row_shape) for row in rows]
        return build_adder_graph(c, self._graph, terms)[0]
