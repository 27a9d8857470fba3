"""The board's side of the framing: COBS, and a bit-serial CRC-32."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from patchwire.boards.link.protocol import CRC_BYTES, REQUEST_HEADER_BYTES
from patchwire.hw.logic.primitives import NO_COLLISION_LOGIC

from .serial_logic import build_counter_input, build_serial_crc, detect_count

# A byte of a frame or, with ``end``, its delimiter, in which ``ok`` is set if the frame is valid.
TOKEN = data.StructLayout({"data": 8, "end": 1, "ok": 1})
MESSAGE_BYTE = data.StructLayout({"data": 8, "last": 1})


class CobsDecoder(wiring.Component):
    """Decodes bytes to tokens, with zero latency. A zero byte resynchronises it from any state.

    Zeros between frames are dropped.
    """

    def __init__(self) -> None:
        super().__init__({"i": In(stream.Signature(8)), "o": Out(stream.Signature(TOKEN))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        byte, token = self.i.payload, self.o.payload
        group_remaining, zero_pending, in_frame = Signal(8, init=1), Signal(), Signal()
        is_code = group_remaining == 1
        m.d.comb += [
            token.end.eq(byte == 0),
            token.ok.eq(is_code),
            token.data.eq(Mux(is_code, 0, byte)),
            self.o.valid.eq(self.i.valid & Mux(token.end, in_frame, zero_pending | ~is_code)),
            self.i.ready.eq(self.o.ready | ~self.o.valid),
        ]
        with m.If(self.i.valid & self.i.ready):
            m.d.sync += [
                in_frame.eq(~token.end),
                group_remaining.eq(build_counter_input(group_remaining, is_code, byte, -1)),
            ]
            with m.If(token.end):
                m.d.sync += [group_remaining.eq(1), zero_pending.eq(0)]
            with m.Elif(is_code):
                m.d.sync += zero_pending.eq(byte != 0xFF)
        return m


class CrcChecker(wiring.Component):
    """Forwards tokens at 8 cycles per byte, and clears ``ok`` on a CRC mismatch."""

    def __init__(self) -> None:
        super().__init__({
            "i": In(stream.Signature(TOKEN)),
            "o": Out(stream.Signature(TOKEN, always_ready=True)),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        token, bit_index = self.i.payload, Signal(3)
        crc = build_serial_crc(m, restart=self.i.valid & token.end)
        m.d.comb += [
            crc.valid.eq(self.i.valid),
            crc.data.eq(token.data.bit_select(bit_index, 1)),
            self.i.ready.eq(token.end | bit_index.all()),
            self.o.valid.eq(self.i.valid & self.i.ready),
            self.o.payload.eq(token),
            self.o.payload.ok.eq(token.ok & crc.match_detected),
        ]
        with m.If(self.i.valid):
            m.d.sync += bit_index.eq(Mux(token.end, 0, bit_index + 1))
        return m


class FrameBuffer(wiring.Component):
    """A store-and-forward buffer for valid frames, which strips their last ``trailer_bytes``.

    A frame is forwarded whole or dropped. One may be written while the previous one is read. It
    has fewer than ``size`` bytes, a power of 2, and at least ``min_bytes`` before its trailer.

    Members
    -------
    corrupt : pulses for a frame that is invalid or too short
    overrun : pulses for a valid frame that did not fit, or ended before the previous one was read
    """

    def __init__(
        self, size: int, min_bytes: int = REQUEST_HEADER_BYTES, trailer_bytes: int = CRC_BYTES
    ) -> None:
        self._size, self._min_bytes, self._trailer_bytes = size, min_bytes, trailer_bytes
        super().__init__({
            "i": In(stream.Signature(TOKEN, always_ready=True)),
            "o": Out(stream.Signature(MESSAGE_BYTE)),
            "corrupt": Out(1),
            "overrun": Out(1),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        ping_pong: Any = Memory(shape=8, depth=2 * self._size, init=(), attrs=NO_COLLISION_LOGIC)
        m.submodules.ping_pong = ping_pong
        write, read = ping_pong.write_port(), ping_pong.read_port()
        token = self.i.payload
        write_half = Signal()
        frame_pending = Signal()
        has_min_length = Signal()
        write_count = Signal(range(2 * self._size))
        read_index = Signal(range(self._size))
        last_index = Signal(range(self._size), reset_less=True)
        overflowed, transfer = write_count[-1], self.o.valid & self.o.ready
        m.d.comb += [
            write.addr.eq(Cat(write_count[:-1], write_half)),
            write.data.eq(token.data),
            write.en.eq(self.i.valid),
            read.addr.eq(Cat(read_index, ~write_half)),
            self.o.payload.data.eq(read.data),
            self.o.payload.last.eq(read_index == last_index),
        ]
        m.d.sync += self.o.valid.eq(frame_pending & ~transfer)
        with m.If(transfer):
            m.d.sync += [read_index.eq(read_index + 1), frame_pending.eq(~self.o.payload.last)]
        with m.If(~frame_pending):
            m.d.sync += [read_index.eq(0), last_index.eq(write_count - (self._trailer_bytes + 1))]

        with m.If(self.i.valid & token.end):
            m.d.sync += [write_count.eq(0), has_min_length.eq(0)]
            with m.If(~token.ok | ~has_min_length):
                m.d.comb += self.corrupt.eq(1)
            with m.Elif(overflowed | frame_pending):
                m.d.comb += self.overrun.eq(1)
            with m.Else():
                m.d.sync += [frame_pending.eq(1), write_half.eq(~write_half)]
        with m.Elif(self.i.valid & ~overflowed):
            reached_min_length = detect_count(
                write_count, self._min_bytes + self._trailer_bytes - 1
            )
            m.d.sync += [
                write_count.eq(write_count + 1),
                has_min_length.eq(has_min_length | reached_min_length),
            ]
        return m


class Receiver(wiring.Component):
    """Decodes the line's bytes, each accepted within 8 cycles, to the messages of valid frames.

    ``corrupt`` and ``overrun`` are those of :class:`FrameBuffer`.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        super().__init__({
            "i": In(stream.Signature(8)),
            "o": Out(stream.Signature(MESSAGE_BYTE)),
            "corrupt": Out(1),
            "overrun": Out(1),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.decoder = decoder = CobsDecoder()
        m.submodules.checker = checker = CrcChecker()
        m.submodules.buffer = buffer = FrameBuffer(self._size)
        wiring.connect(m, wiring.flipped(self.i), decoder.i)
        wiring.connect(m, decoder.o, checker.i)
        wiring.connect(m, checker.o, buffer.i)
        wiring.connect(m, buffer.o, wiring.flipped(self.o))
        m.d.comb += [
            self.corrupt.eq(buffer.corrupt),
            self.overrun.eq(buffer.overrun),
        ]
        return m


class CobsEncoder(wiring.Component):
    """Encodes tokens to bytes, with zero latency. Unlike in COBS, each code follows its group.

    A frame has fewer than 254 bytes.
    """

    def __init__(self) -> None:
        super().__init__({"i": In(stream.Signature(TOKEN)), "o": Out(stream.Signature(8))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        token, code, delimiting = self.i.payload, Signal(8, init=1), Signal()
        ends_group = token.end | (token.data == 0)
        m.d.comb += [
            self.o.valid.eq(self.i.valid),
            self.o.payload.eq(Mux(delimiting, 0, Mux(ends_group, code, token.data))),
            self.i.ready.eq(self.o.ready & (delimiting | ~token.end)),
        ]
        with m.If(self.o.valid & self.o.ready):
            m.d.sync += [
                code.eq(Mux(ends_group, 1, code + 1)),
                delimiting.eq(token.end & ~delimiting),
            ]
        return m
