"""The downscaler's arithmetic: weighted sums along each row, then along each column."""

from dataclasses import dataclass

from amaranth import Cat, Mux, Signal, Value, unsigned

from patchwire.hw.logic.circuit import Circuit, split_word
from patchwire.hw.logic.memory import BankedMemory
from patchwire.model.scanning.downscale import RATIO_BITS, WEIGHT_BITS

_MULTIPLY_CYCLES = 2


@dataclass(frozen=True)
class PixelWeights:
    """The weights of one input pixel in the current output pixel and in the next."""

    first: Value  # whether it is the first pixel after a restart
    completes: Value  # whether it is the last of the current output pixel
    current_weight: Value  # in sixteenths
    next_weight: Value

    latency = 2

    @classmethod
    def from_ratio(cls, c: Circuit, ratio: Value, restart: Value, advance: Value) -> PixelWeights:
        """Return the weights of the pixel at each ``advance``. They stay valid until the next."""
        phase, is_restarted = (
            c.create_register(RATIO_BITS + 1, "phase"),
            c.create_register(1, "is_restarted"),
        )
        with c.m.If(restart):
            c.m.d.sync += [phase.eq(0), is_restarted.eq(1)]
        with c.m.Elif(advance):
            c.m.d.sync += [phase.eq(phase[:-1] + ratio), is_restarted.eq(0)]
        edge, completes = phase[RATIO_BITS - WEIGHT_BITS : -1], phase[-1]
        previous_edge = c.register_value(edge, "previous_edge", enable=advance)
        return cls(
            c.delay_data(c.register_value(is_restarted, "first", enable=advance), 1),
            c.register_value(completes, "completes"),
            c.register_value(
                Mux(completes, 1 << WEIGHT_BITS, edge) - previous_edge,
                "current_weight",
                WEIGHT_BITS + 1,
            ),
            c.register_value(edge, "next_weight"),
        )


def _multiply_by_weight(c: Circuit, value: Value, weight: Value) -> Value:
    """Return ``value`` times a ``weight`` of 0 to 16, ``_MULTIPLY_CYCLES`` cycles later."""
    terms = [Mux(bit, value, 0) for bit in Cat(weight, 0)]
    low = c.register_value(terms[0] + terms[1].shift_left(1), "low")
    high = c.register_value(terms[2] + (terms[3].shift_left(1) | terms[4].shift_left(2)), "high")
    return c.register_value(low + high.shift_left(2), "product", len(value) + WEIGHT_BITS)


def build_horizontal_sums(
    c: Circuit, valid: Value, samples: list[Value], weights: PixelWeights
) -> tuple[Value, list[Value]]:
    """Return a valid flag and each output pixel's row sums. ``weights`` align with ``samples``."""
    valid = c.delay_control(valid, _MULTIPLY_CYCLES)
    first, completes = (
        c.delay_data(flag, _MULTIPLY_CYCLES) for flag in (weights.first, weights.completes)
    )
    sums: list[Value] = []
    for sample in samples:
        current_product, next_product = (
            _multiply_by_weight(c, sample, weights.current_weight),
            _multiply_by_weight(c, sample, weights.next_weight),
        )
        accumulator = c.create_register(current_product.shape(), "accumulator")
        total = Mux(first, 0, accumulator) + current_product
        c.m.d.sync += accumulator.eq(Mux(completes, next_product, total))
        sums.append(c.register_value(total, "line_sum", current_product.shape()))
    return c.delay_control(valid & completes), sums


def build_vertical_sums(
    c: Circuit,
    valid: Value,
    sums: list[Value],
    weights: PixelWeights,
    restart: Value,
    memory: BankedMemory,
) -> tuple[Value, list[Value]]:
    """Return a valid flag and the output pixels.

    ``weights`` are constant during a line, and ``restart`` is pulsed before it.
    """
    shape = unsigned(len(sums[0]) + WEIGHT_BITS)
    column = c.create_register(range(memory.depth), "column")
    with c.m.If(restart):
        c.m.d.sync += column.eq(0)
    with c.m.Elif(valid):
        c.m.d.sync += column.eq(column + 1)
    sum_valid, write_data = c.delay_control(valid, memory.latency + 2), Signal(memory.width)
    word = memory.build(
        c, column, write=(sum_valid, c.delay_data(column, memory.latency + 2), write_data)
    )

    half, next_sums, pixels = 1 << 2 * WEIGHT_BITS - 1, [], []
    for line_sum, partial_sum in zip(sums, split_word(word, shape), strict=True):
        line_sum = c.delay_data(line_sum, memory.latency + 1 - _MULTIPLY_CYCLES)
        # Each sum starts at one half, so that truncating the low bits rounds it.
        partial_sum = c.register_value(Mux(weights.first, half, partial_sum), "partial_sum", shape)
        total = c.register_value(
            partial_sum + _multiply_by_weight(c, line_sum, weights.current_weight), "total", shape
        )
        start = c.register_value(
            _multiply_by_weight(c, line_sum, weights.next_weight) + half, "start", shape
        )
        next_sums.append(Mux(weights.completes, start, total))
        pixels.append(total[2 * WEIGHT_BITS :])
    c.m.d.comb += write_data.eq(Cat(next_sums))
    return sum_valid & weights.completes, pixels
