"""Pipeline registers, counters and other small circuits that the units share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
from amaranth import Array, Cat, Const, Module, Mux, Shape, Signal, Value

from patchwire.hw.stream_format import StreamFormat

# The approximate number of flip-flops that one control register can drive at full clock rate.
MAX_FANOUT = 128


def to_value_array(values: Iterable[Any], shape: tuple[int, ...] = (-1,)) -> np.ndarray:
    """Return Amaranth values as an object array, so that NumPy indexing can permute them."""
    return np.fromiter(values, dtype=object).reshape(shape)


@dataclass(frozen=True)
class Beat:
    """A beat of a stream. ``valid`` is asserted ``lead`` cycles before ``values`` are valid.

    Units compute their control signals during the lead, which saves delaying the wide values.
    """

    valid: Value
    values: np.ndarray
    lead: int = 0

    def with_lead(self, c: Circuit, lead: int) -> Beat:
        """Return this beat with ``valid`` or ``values`` delayed so that its lead is ``lead``."""
        delayed_values = to_value_array(
            (c.delay_data(value, lead - self.lead) for value in self.values.flat), self.values.shape
        )
        return Beat(c.delay_control(self.valid, self.lead - lead), delayed_values, lead)

    def derive_beat(
        self, cycles: int, values: Iterable[Value], stream_format: StreamFormat
    ) -> Beat:
        """Return the beat whose ``values`` are computed from this one in ``cycles`` cycles."""
        return Beat(
            self.valid, to_value_array(values, stream_format.beat_shape), self.lead + cycles
        )


def build_lookup_table(table: Sequence[int] | np.ndarray, index: Value) -> Value:
    """Return ``table[index]`` as combinational logic, for a short table of unsigned constants."""
    entries = [int(entry) for entry in table]
    if len(set(entries)) == 1:
        return Const(entries[0])
    bit_planes = (
        Const(
            sum((entry >> bit & 1) << offset for offset, entry in enumerate(entries)), len(entries)
        )
        for bit in range(max(entries).bit_length())
    )
    return Cat(bit_plane.bit_select(index, 1) for bit_plane in bit_planes)


def resize_value(value: Value, shape: Shape) -> Value:
    """Truncate or extend ``value`` to ``shape``."""
    extension_bits = max(shape.width - len(value), 0)
    fill = value[-1] if value.shape().signed else Const(0, 1)
    bits = Cat(value, fill.replicate(extension_bits))[: shape.width]
    return bits.as_signed() if shape.signed else bits


def split_word(word: Value, shape: Shape) -> list[Value]:
    """Split ``word`` into values of ``shape``, least significant first."""
    width = shape.width
    return [
        resize_value(word[offset : offset + width], shape) for offset in range(0, len(word), width)
    ]


def increment_value(value: Value) -> Value:
    """Return ``value + 1`` in LUT logic: a short carry chain is larger, and placed further away."""
    return value ^ Cat(1, *(value[:bit].all() for bit in range(1, len(value))))


def subtract_bits(up: Value, down: Value) -> Value:
    """Return ``up - down`` for two single bits, without a subtractor."""
    return Cat(up ^ down, down & ~up).as_signed()


def get_mux_tree_latency(input_count: int) -> int:
    return ((input_count - 1).bit_length() + 1) // 2


class Circuit:
    """A module under construction.

    Only control registers have a reset: data is ignored while its valid flag is low, and a reset
    with a fan-out of every register would limit the clock rate.
    """

    def __init__(self, en: Value, weight_ports: tuple[Any, Any] | None = None) -> None:
        self.m = Module()
        self.en = en  # for vendor primitives, which EnableInserter cannot stall
        self.weight_ports = weight_ports  # the request and reply streams, if loadable

    def create_register(self, shape: Any, name: str) -> Signal:
        """Return a data register without a reset, for the caller to drive."""
        return Signal(shape, name=name, reset_less=True)

    def register_value(
        self, value: Value, name: str, shape: Any = None, enable: Value | None = None
    ) -> Signal:
        register = self.create_register(value.shape() if shape is None else shape, name)
        self.m.d.sync += register.eq(value if enable is None else Mux(enable, value, register))
        return register

    def delay_data(self, value: Value, cycles: int, name: str = "delayed") -> Value:
        if not isinstance(value, Const):
            for _ in range(cycles):
                value = self.register_value(value, name)
        return value

    def delay_control(
        self, value: Value, cycles: int = 1, name: str = "valid", init: int = 0
    ) -> Value:
        """Delay a control bit by ``cycles`` registers that reset to ``init``."""
        for _ in range(cycles):
            delayed = Signal(name=name, init=init)
            self.m.d.sync += delayed.eq(value)
            value = delayed
        return value

    def duplicate_register(self, value: Value, name: str) -> Value:
        """Register ``value`` in a duplicate that synthesis does not merge, to limit fan-out."""
        if isinstance(value, Const):
            return value
        register = Signal(value.shape(), name=name, reset_less=True, attrs={"keep": 1})
        self.m.d.sync += register.eq(value)
        return register

    def build_fanout_registers(
        self, value: Value, name: str, sink_count: int, sink_load: int
    ) -> list[Value]:
        """Return ``value`` one cycle later for each sink, which drives ``sink_load`` flip-flops."""
        sinks_per_register = max(MAX_FANOUT // max(sink_load, 1), 1)
        registers = [
            self.duplicate_register(value, name) for _ in range(0, sink_count, sinks_per_register)
        ]
        return [registers[sink // sinks_per_register] for sink in range(sink_count)]

    def build_mux_tree(self, inputs: Sequence[Value], index: Value, name: str) -> Value:
        """Return ``inputs[index]`` through a pipelined tree of 4:1 multiplexers."""
        while len(inputs) > 1:
            groups = batched(inputs, 4, strict=False)
            inputs = [
                self.register_value(
                    Value.cast(Array([*group, *[group[-1]] * 3][:4])[index[:2]]), name
                )
                for group in groups
            ]
            index = self.register_value(index[2:], f"{name}_index")
        return inputs[0]


class Counter:
    """A modulo-``count`` counter that increments in each cycle in which ``advance`` is high."""

    def __init__(self, c: Circuit, count: int, advance: Value, name: str) -> None:
        self._c, self._count, self._advance, self._name = c, count, advance, name
        self.value: Value = Const(0, 0) if count == 1 else Signal(range(count), name=name)
        self.last = self.decode_count(count - 1)
        self.wraps = advance & self.last
        if count > 1:
            with c.m.If(advance):
                c.m.d.sync += self.value.eq(Mux(self.last, 0, increment_value(self.value)))

    def decode_count(self, count: int) -> Value:
        """Return a registered flag that is high while the value equals ``count``."""
        if self._count == 1:
            return Const(1, 1)
        is_at_count = Signal(init=count == 0, name=f"{self._name}_at_{count}")
        with self._c.m.If(self._advance):
            self._c.m.d.sync += is_at_count.eq(self.value == (count - 1) % self._count)
        return is_at_count


class PositionCounter:
    """The column, row and pass of a stream's current beat."""

    def __init__(self, c: Circuit, stream_format: StreamFormat, valid: Value) -> None:
        self.column = Counter(c, stream_format.tile_counts[1], valid, "column")
        self.row = Counter(c, stream_format.tile_counts[0], self.column.wraps, "row")
        self.pass_index = Counter(c, stream_format.pass_count, self.row.wraps, "pass_index")


def build_pulse_train(
    c: Circuit, start: Value, count: int, interval: int, name: str
) -> tuple[Value, Counter]:
    """Return ``count`` pulses ``interval`` cycles apart, and a counter of their index.

    The first pulse is in the cycle after ``start``. Starts must be at least ``count × interval``
    cycles apart.
    """
    running, pulse = Signal(name=f"{name}_running"), Signal(name=f"{name}_pulse")
    phase = Counter(c, interval, running, f"{name}_phase")
    index = Counter(c, count, phase.wraps, name)
    c.m.d.sync += [
        running.eq(start | running & ~index.wraps),
        pulse.eq(start | phase.wraps & ~index.last),
    ]
    return pulse, index
