from typing import Any

from amaranth import Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from patchwire.hw.logic.circuit import Circuit, Counter

from .chain import get_packet_layout


class Framer(wiring.Component):
    """Zero-pads or truncates every image to ``beat_count`` beats.

    No latency; ``i.ready`` depends combinationally on ``o.ready``.

    Members
    -------
    i, o : streams of beats; ``last`` ends an image
    wrong_length : with the last beat of ``o``, whether the image was padded or truncated
    is_trigger_beat : whether the index of the current beat of ``o`` is ``trigger_beat_index``
    """

    def __init__(self, bits: int, beat_count: int, trigger_beat_index: int) -> None:
        self._beat_count, self._trigger_beat_index = beat_count, trigger_beat_index
        super().__init__({
            "i": In(stream.Signature(get_packet_layout(bits))),
            "o": Out(stream.Signature(get_packet_layout(bits))),
            "wrong_length": Out(1),
            "is_trigger_beat": Out(1),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        c = Circuit(Const(1))
        m, i, o = c.m, self.i, self.o
        is_transfer = o.valid & o.ready
        beat = Counter(c, self._beat_count, is_transfer, "beat")
        padding, dropping = Signal(), Signal()
        m.d.comb += [
            o.valid.eq(padding | i.valid & ~dropping),
            o.payload.data.eq(
                Mux(padding, 0, i.payload.data) if self._beat_count > 1 else i.payload.data
            ),
            o.payload.last.eq(beat.last),
            i.ready.eq(dropping | o.ready & ~padding),
            self.is_trigger_beat.eq(beat.decode_count(self._trigger_beat_index)),
            self.wrong_length.eq(padding | ~i.payload.last),
        ]
        with m.If(is_transfer):
            m.d.sync += [
                padding.eq(~beat.last & (padding | i.payload.last)),
                dropping.eq(beat.last & ~padding & ~i.payload.last),
            ]
        with m.Elif(i.valid & i.payload.last):
            m.d.sync += dropping.eq(0)
        return m
