"""Splits a reply of any length into frames."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from patchwire.boards.link.protocol import MAX_REPLY_DATA_BYTES, PART_BITS

from .framing import TOKEN
from .serial_logic import build_serial_crc, detect_count

# A bit of the reply or, with ``end``, a marker after its last byte.
REPLY_BIT = data.StructLayout({"data": 1, "end": 1})
# The request's tag, bit-serial. It rotates, so the first bit follows the last.
TAG = wiring.Signature({"bit": Out(1), "rotate": In(1)})


class ReplyWriter(wiring.Component):
    """Appends each frame's trailer and CRC, one bit per cycle. Replies have up to ``max_bytes``.

    Members
    -------
    i : the end marker is accepted only when the reply's last frame is written
    tag, session : go into the trailer
    overrun : a pulse here is reported in a later trailer
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_part_count = max_bytes // MAX_REPLY_DATA_BYTES + 1
        super().__init__({
            "i": In(stream.Signature(REPLY_BIT)),
            "tag": In(TAG),
            "session": In(1),
            "overrun": In(1),
            "o": Out(stream.Signature(TOKEN)),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        part = Signal(range(self._max_part_count))
        bit_count = Signal(range(8 * MAX_REPLY_DATA_BYTES))
        is_final_part, overrun, frame_done, restart = Signal(), Signal(), Signal(), Signal()
        status = Cat(part, Const(0, PART_BITS - len(part)), is_final_part, self.session, overrun)
        crc = build_serial_crc(m, restart=frame_done)
        token, bit, step = self.o.payload, Signal(), Signal()
        output_ready = ~self.o.valid | self.o.ready

        m.d.comb += [crc.valid.eq(step), crc.data.eq(bit)]
        with m.If(output_ready):
            m.d.sync += [
                self.o.valid.eq(frame_done | step & bit_count[:3].all()),
                token.end.eq(frame_done),
            ]
        with m.If(step):
            m.d.sync += [bit_count.eq(bit_count + 1), token.data.eq(Cat(token.data[1:], bit))]
        with m.If(restart):
            m.d.sync += bit_count.eq(0)

        with m.FSM():
            with m.State("data"):
                reply_ends = self.i.valid & self.i.payload.end
                m.d.sync += is_final_part.eq(reply_ends)
                m.d.comb += [
                    bit.eq(self.i.payload.data),
                    self.i.ready.eq(output_ready & ~self.i.payload.end),
                    step.eq(self.i.valid & self.i.ready),
                    restart.eq(
                        reply_ends | step & detect_count(bit_count, 8 * MAX_REPLY_DATA_BYTES - 1)
                    ),
                ]
                with m.If(restart):
                    m.next = "trailer"
            with m.State("trailer"):  # 16 bits of tag, 16 of status and 32 of CRC
                m.d.comb += step.eq(output_ready)
                with m.If(bit_count[5]):
                    # Feeding back its own top bit makes the CRC register shift it out.
                    m.d.comb += [bit.eq(crc.crc[0]), crc.data.eq(~crc.crc[0])]
                with m.Elif(bit_count[4]):
                    m.d.comb += bit.eq(status.bit_select(bit_count[:4], 1))
                    with m.If(output_ready & bit_count[:4].all()):
                        m.d.sync += overrun.eq(0)
                with m.Else():
                    m.d.comb += [bit.eq(self.tag.bit), self.tag.rotate.eq(output_ready)]
                with m.If(output_ready & bit_count[:6].all()):
                    m.next = "end"
            with m.State("end"), m.If(output_ready):
                m.d.comb += [frame_done.eq(1), restart.eq(1), self.i.ready.eq(is_final_part)]
                m.d.sync += part.eq(Mux(is_final_part, 0, part + 1))
                m.next = "data"
        with m.If(self.overrun):
            m.d.sync += overrun.eq(1)
        return m
