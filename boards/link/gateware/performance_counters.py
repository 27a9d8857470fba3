"""The on-chip benchmark's counters. They run on the core's clock, so their logic is shallow."""

from functools import reduce
from operator import xor
from typing import Any

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from patchwire.boards.link.parameters import LinkParameters
from patchwire.boards.link.protocol import CHECKSUM_BITS, CHECKSUM_POLYNOMIAL, CYCLE_BITS
from patchwire.hw.chain import get_packet_layout
from patchwire.hw.logic.circuit import Circuit

_CARRY_CHAIN_BITS = 10


def get_fold_widths(bits: int) -> list[int]:
    """Return the output width of each XOR stage that folds ``bits`` to the checksum's width."""
    widths: list[int] = []
    while bits > 3 * CHECKSUM_BITS or not widths:
        bits = max(-(-bits // 4), CHECKSUM_BITS)
        widths.append(bits)
    return [*widths, CHECKSUM_BITS]


class PerformanceCounters(wiring.Component):
    """Counts cycles and results, and checksums the results.

    The checksum is the remainder of the folded beats, as one polynomial, which a host can predict
    for any length of run. It also makes every output of the core a timed path.

    Members
    -------
    finished : pulses in the cycle after a result's last beat
    readout : the checksum, cycle count and image count; valid ``latency`` cycles after a beat
    """

    def __init__(self, parameters: LinkParameters) -> None:
        self._widths = get_fold_widths(parameters.bits_out)
        self.latency = len(self._widths)
        super().__init__({
            "clear": In(1),
            "running": In(1),
            "beat_valid": In(1),
            "beat": In(get_packet_layout(parameters.bits_out)),
            "finished": Out(1),
            "readout": Out(parameters.readout_bits),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        c = Circuit(Const(1, 1))
        m, (*registered_widths, last_width) = c.m, self._widths
        m.d.sync += self.finished.eq(self.beat_valid & self.beat.last)

        bits = self.beat.data
        for width in registered_widths:
            bits = c.register_value(_xor_fold(bits, width), "folded")
        checksum = c.create_register(CHECKSUM_BITS, "checksum")
        folded_valid = c.delay_control(self.beat_valid, len(registered_widths), "folded_valid")
        with m.If(self.clear):
            m.d.sync += checksum.eq(0)
        with m.Elif(folded_valid):
            feedback = Mux(checksum[-1], CHECKSUM_POLYNOMIAL, 0)
            m.d.sync += checksum.eq(checksum << 1 ^ feedback ^ _xor_fold(bits, last_width))

        cycles = self._build_counter(c, CYCLE_BITS, self.running)
        images = self._build_counter(
            c, len(self.readout) - CHECKSUM_BITS - CYCLE_BITS, self.finished
        )
        m.d.comb += self.readout.eq(Cat(checksum, cycles, images))
        return m

    def _build_counter(self, c: Circuit, bits: int, carry: Value) -> Value:
        """Build a counter whose carry is registered after every ``_CARRY_CHAIN_BITS`` bits."""
        parts = []
        for offset in range(0, bits, _CARRY_CHAIN_BITS):
            part = c.create_register(min(bits - offset, _CARRY_CHAIN_BITS), "count")
            carry_in = carry
            carry = c.create_register(1, "carry")
            c.m.d.sync += Cat(part, carry).eq(Mux(self.clear, 0, part + carry_in))
            parts.append(part)
        return Cat(parts)


def _xor_fold(bits: Value, width: int) -> Value:
    return reduce(xor, (bits[offset : offset + width] for offset in range(0, len(bits), width)))
