"""Folding over classes: a few accumulators process the classes in groups, with the sums in RAM."""

from collections.abc import Sequence
from dataclasses import replace

from amaranth import Cat, Mux, Shape, Signal, Value

from patchwire.hw.logic.adders import estimate_adder_resources, estimate_register_resources
from patchwire.hw.logic.circuit import (
    Beat,
    Circuit,
    Counter,
    build_pulse_train,
    get_mux_tree_latency,
    split_word,
    to_value_array,
)
from patchwire.hw.logic.memory import BankedMemory
from patchwire.hw.logic.primitives import RamKind
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat, ceil_div
from patchwire.model.stages import Linear

from .base import UnsupportedError

MIN_PERIOD_CYCLES = 7  # cycles from reading a group's sums until their update can be read
_READOUT_INTERVAL = 2  # cycles for each score, which the argmax needs for a comparison
_MAX_LUT_RAM_DEPTH = 16


class ClassFold:
    """Accumulates ``lane_count`` classes a cycle, for inputs at least ``period`` cycles apart.

    An image's totals move to a second RAM, which is read out one score a beat while the next
    image accumulates.
    """

    def __init__(self, fabric: Fabric, linear: Linear, period: int, image_cycles: int) -> None:
        if period < MIN_PERIOD_CYCLES:
            raise UnsupportedError(
                f"folding over classes needs {MIN_PERIOD_CYCLES} cycles for each input"
            )
        self._fabric, self._linear = fabric, linear
        self.lane_count = ceil_div(linear.class_count, period)
        self.group_count = ceil_div(linear.class_count, self.lane_count)
        self.period = max(self.group_count, MIN_PERIOD_CYCLES)
        self._sum_shape = Shape.cast(range(-linear.largest_sum, linear.largest_sum + 1))
        is_shallow = fabric.lut_ram and self.group_count <= _MAX_LUT_RAM_DEPTH
        kind = RamKind.LUT if is_shallow else RamKind.BLOCK
        self._ram = BankedMemory(
            fabric, self.lane_count * self._sum_shape.width, self.group_count, kind
        )
        readout_cycles = _READOUT_INTERVAL * linear.class_count
        if self.group_count + readout_cycles + 2 > image_cycles:
            raise UnsupportedError(
                f"an image has too few cycles to read out {linear.class_count} scores"
            )
        spec = replace(linear.output, columns=linear.class_count, depth=1)
        self.output_format = StreamFormat(
            spec,
            initiation_interval=_READOUT_INTERVAL,
            min_row_cycles=image_cycles,
            max_row_cycles=image_cycles,
        )
        self._read_latency = self._ram.latency + get_mux_tree_latency(self.lane_count)
        self.latency = (
            self.group_count + readout_cycles + self._ram.latency + self._read_latency + 6
        )

    def estimate_resources(self, table_count: int, address_bits: int) -> Resources:
        """Include the address registers of ``table_count`` weight tables."""
        fabric, width = self._fabric, self._ram.width
        total = self._ram.estimate_resources(writable=True, address_count=2) * 2
        total += (
            estimate_adder_resources(fabric, self._sum_shape.width)
            + estimate_register_resources(fabric, 1)
        ) * self.lane_count
        total += Resources(width, 2 * width)
        # The readout's multiplexer.
        total += Resources(0.8, 1 / 3) * (width - self._sum_shape.width)
        total += Resources(2 * address_bits, address_bits) * table_count
        if self._linear.bias is not None:
            total += estimate_adder_resources(fabric, self._sum_shape.width + 1) + Resources(
                ffs=self._sum_shape.width
            )
        counter_bits = self._linear.class_count.bit_length()
        return total + Resources(40 + 10 * counter_bits, 30 + 8 * counter_bits)

    def build_group_address(self, c: Circuit, address: Value, load: Value, depth: int) -> Value:
        """From the cycle after ``load``, return ``address + group × depth`` for each group."""
        current = c.create_register(range(depth * self.group_count), "group_address")
        c.m.d.sync += current.eq(Mux(load, address, current + depth))
        return current

    def build_scores(
        self,
        c: Circuit,
        sums: Sequence[Value],
        valid: Value,
        last: Value,
        lead: int,
        bias_port: tuple[Signal, Value, int] | None,
    ) -> Beat:
        """Accumulate an input's ``sums``, one group a cycle from ``lead`` cycles after ``valid``.

        ``last`` marks an image's last input. ``bias_port`` is an address, its word and its latency.
        """
        ram, last = self._ram, c.register_value(last, "last", enable=valid)
        valid, _ = build_pulse_train(c, valid, self.group_count, 1, "group")
        delay_cycles = lead - ram.latency - 2
        valid, last = c.delay_control(valid, delay_cycles), c.delay_data(last, delay_cycles)
        group = Counter(c, self.group_count, valid, "group")
        first = Signal(init=1)  # An image's first input overwrites whatever the RAM holds.
        with c.m.If(group.wraps):
            c.m.d.sync += first.eq(last)

        write_delay, totals = ram.latency + 2, c.create_register(ram.width, "totals")
        write_address = c.delay_data(group.value, write_delay)
        stored = ram.build(
            c, group.value, write=(c.delay_control(valid, write_delay), write_address, totals)
        )
        stored = c.register_value(Mux(c.delay_data(first, ram.latency), 0, stored), "stored")
        c.m.d.sync += totals.eq(
            Cat(
                (previous + c.delay_data(value, -delay_cycles))[: self._sum_shape.width]
                for previous, value in zip(split_word(stored, self._sum_shape), sums, strict=True)
            )
        )

        start = c.delay_control(group.wraps & last, write_delay)
        pulse, class_index = build_pulse_train(
            c, start, self._linear.class_count, _READOUT_INTERVAL, "class"
        )
        lane, read_group = self._build_readout_counters(c, pulse, class_index.last)
        word = ram.build(
            c, read_group, write=(c.delay_control(valid & last, write_delay), write_address, totals)
        )
        score = c.build_mux_tree(
            split_word(word, self._sum_shape), c.delay_data(lane, ram.latency), "score"
        )
        latency = self._read_latency
        if bias_port:
            address, bias, bias_latency = bias_port
            c.m.d.comb += address.eq(class_index.value)
            bias = c.delay_data(bias, latency - bias_latency).as_signed()
            score = c.delay_data(score, bias_latency - latency)
            score = c.register_value(score + bias, "score", self.output_format.value_shape)
            latency = max(latency, bias_latency) + 1
        return Beat(pulse, to_value_array([score], self.output_format.beat_shape), latency)

    def _build_readout_counters(
        self, c: Circuit, pulse: Value, is_last_class: Value
    ) -> tuple[Value, Value]:
        """Return the lane and the group of each class. The last group may be incomplete."""
        lane = Signal(range(self.lane_count), name="lane")
        group = Signal(range(self.group_count), name="read_group")
        with c.m.If(pulse):
            with c.m.If(is_last_class):
                c.m.d.sync += [lane.eq(0), group.eq(0)]
            with c.m.Elif(lane == self.lane_count - 1):
                c.m.d.sync += [lane.eq(0), group.eq(group + 1)]
            with c.m.Else():
                c.m.d.sync += lane.eq(lane + 1)
        return lane, group
