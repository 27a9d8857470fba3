"""A UART: 8 data bits, no parity, one stop bit."""

from fractions import Fraction
from itertools import count
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out


def compute_bits_per_clock(clock_hz: float, baud: int) -> Fraction:
    """Return a fraction with a small denominator, within 0.05% of ``baud / clock_hz``."""
    exact = Fraction(baud) / Fraction(clock_hz)
    candidates = (exact.limit_denominator(2**bits) for bits in count(2))
    return next(ratio for ratio in candidates if abs(ratio / exact - 1) < 0.0005)


class Uart(wiring.Component):
    """Sends at exactly ``baud`` on average, and receives from a sender that is up to 2% off.

    A bit must last at least 4 clocks.

    Members
    -------
    rx, tx : the pins; ``rx`` may be asynchronous
    i : bytes to send, back to back
    o : bytes received. There is no back-pressure: the next byte overwrites an unread one.
    """

    def __init__(self, clock_hz: float, baud: int) -> None:
        self._ratio = compute_bits_per_clock(clock_hz, baud)
        super().__init__({
            "rx": In(1, init=1),
            "tx": Out(1, init=1),
            "i": In(stream.Signature(8)),
            "o": Out(stream.Signature(8)),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._build_receiver(m)
        self._build_transmitter(m)
        return m

    def _build_bit_strobe(self, m: Module, running: Value, start: int, name: str) -> Value:
        """Return one pulse per bit time. While not ``running``, the phase is held at ``start``."""
        step, period = self._ratio.as_integer_ratio()
        phase = Signal(range(period), init=start, name=name)
        strobe = phase >= period - step
        m.d.sync += phase.eq(Mux(running, phase + Mux(strobe, step - period, step), start))
        return running & strobe

    def _build_receiver(self, m: Module) -> None:
        line, previous_line, running = Signal(init=1), Signal(init=1), Signal()
        m.submodules.rx = FFSynchronizer(self.rx, line, init=1)
        m.d.sync += previous_line.eq(line)
        # An edge is seen half a clock late on average, and a strobe is rounded up to a clock. With
        # 4 clocks a bit, samples fall 0.25 to 0.5 of the way through their bits.
        step, period = self._ratio.as_integer_ratio()
        sample = self._build_bit_strobe(m, running, period // 2 + step, "rx_phase")

        # The start bit shifts ahead of the data, and signals a complete byte.
        shifter = Signal(9, init=0x1FF)
        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(0)
        with m.If(~running):
            m.d.sync += [running.eq(previous_line & ~line), shifter.eq(shifter.init)]
        with m.Elif(sample):
            m.d.sync += shifter.eq(Cat(shifter[1:], line))
            with m.If(~shifter[0]):
                m.d.sync += [running.eq(0), self.o.payload.eq(shifter[1:]), self.o.valid.eq(line)]
            with m.Elif(shifter.all() & line):  # a glitch, not a start bit
                m.d.sync += running.eq(0)

    def _build_transmitter(self, m: Module) -> None:
        strobe = self._build_bit_strobe(m, Value.cast(1), 0, "tx_phase")
        shifter = Signal(9)  # the data and the stop bit; zeros are shifted in
        with m.If(strobe):
            with m.If(shifter.any()):
                m.d.sync += [self.tx.eq(shifter[0]), shifter.eq(shifter[1:])]
            with m.Else():
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += [self.tx.eq(0), shifter.eq(Cat(self.i.payload, 1))]
