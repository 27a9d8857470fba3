"""The bit-serial state machine that executes requests, one at a time."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from patchwire.boards.link.parameters import LinkParameters
from patchwire.boards.link.protocol import (
    COMMAND_BITS,
    REQUEST_HEADER_BYTES,
    TAG_BITS,
    Command,
    encode_hello_reply,
)

from .core_side import create_crossing_signature, synchronise_signal
from .framing import MESSAGE_BYTE
from .reply_writer import REPLY_BIT, TAG
from .serial_logic import build_counter_input, detect_count, serialise_halves


class Controller(wiring.Component):
    """Replies to every request, even an invalid one. Each must have a complete header.

    Members
    -------
    i : requests
    o, tag, session : for the :class:`ReplyWriter`
    hello_received, fail_received : pulse for ``HELLO`` and ``FAIL``
    idle : no request is in progress, and the core is not running
    """

    def __init__(self, parameters: LinkParameters) -> None:
        self._parameters = parameters
        super().__init__({
            "i": In(stream.Signature(MESSAGE_BYTE)),
            "o": Out(stream.Signature(REPLY_BIT)),
            "core": Out(create_crossing_signature(parameters)),
            "tag": Out(TAG),
            "session": Out(1),
            "hello_received": Out(1),
            "fail_received": Out(1),
            "idle": Out(1),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        parameters, core = self._parameters, self.core
        running = core.start != synchronise_signal(m, core.finished)
        result_pending = core.result_ack != synchronise_signal(m, core.result_req)
        access_ack = synchronise_signal(m, core.access_ack)

        # The request as a stream of bits.
        bit_index, bit_ready, has_more_bits = Signal(3), Signal(), Signal()
        bit, bit_accepted = self.i.payload.data.bit_select(bit_index, 1), bit_ready & self.i.valid
        m.d.comb += self.i.ready.eq(bit_ready & bit_index.all())
        with m.If(bit_accepted):
            m.d.sync += [
                bit_index.eq(bit_index + 1),
                has_more_bits.eq(~(bit_index.all() & self.i.payload.last)),
            ]

        in_header, next_word = Signal(), Signal()
        command = self._build_header_register(m, bit, in_header, core.store | next_word)

        word_bits = 8 * parameters.word_bytes
        shifter = Signal(max(parameters.row_bits, word_bits), reset_less=True)
        word, shifted = shifter[len(shifter) - word_bits :], Cat(shifter[1:], bit)
        m.d.comb += [
            core.beat.eq(shifter[len(shifter) - parameters.row_bits :]),
            core.word.eq(word),
            core.write.eq(command == Command.WRITE),
        ]

        hello_reply = Const(int.from_bytes(encode_hello_reply(parameters.design_id), "little"), 64)
        readout = Cat(core.readout, Const(0, -len(core.readout) % 8))
        position = Signal(range(max(len(shifter), len(hello_reply), parameters.bits_out // 2)))
        step, is_last_bit = Signal(), Signal()
        with m.If(step):
            m.d.sync += position.eq(Mux(is_last_bit, 0, position + 1))
        done = step & is_last_bit
        half_loaded, upper_half = Signal(), Signal()

        def receive_bits(bit_count: int) -> None:
            m.d.comb += [
                bit_ready.eq(1),
                step.eq(bit_accepted),
                is_last_bit.eq(detect_count(position, bit_count - 1)),
            ]

        def send_bits(value: Value, bit_count: int) -> None:
            m.d.comb += [
                self.o.valid.eq(1),
                self.o.payload.data.eq(value),
                step.eq(self.o.ready),
                is_last_bit.eq(detect_count(position, bit_count - 1)),
            ]

        def send_halves(value: Value) -> Value:
            with m.If(half_loaded):
                send_bits(serial_bit := Signal(), len(value) // 2)
            m.d.comb += serial_bit.eq(
                serialise_halves(m, value, step | ~half_loaded, half_loaded, upper_half)
            )
            m.d.sync += [half_loaded.eq(~done), upper_half.eq(upper_half ^ done)]
            return done & upper_half

        m.d.sync += core.store.eq(0)
        with m.FSM():
            with m.State("header"):
                receive_bits(8 * REQUEST_HEADER_BYTES)
                m.d.comb += [in_header.eq(1), self.idle.eq(~running)]
                with m.If(done):
                    m.d.sync += core.repeat.eq(0)
                    m.next = "dispatch"

            with m.State("dispatch"), m.If(~running):
                with m.If(~has_more_bits):
                    m.next = "execute"
                with m.Elif(command.matches(Command.STORE, Command.RUN)):
                    m.next = "store"
                if word_bits:
                    with m.Elif(core.write):
                        m.next = "receive word"
                with m.Else():
                    m.d.comb += bit_ready.eq(1)
                    if word_bits:
                        with m.If(bit_accepted & bit_index.all() & (command == Command.READ)):
                            m.next = "access"

            with m.State("store"):
                receive_bits(parameters.row_bits)
                m.d.sync += core.store.eq(done)
                with m.If(bit_accepted):
                    m.d.sync += shifter.eq(shifted)
                with m.If(~has_more_bits):
                    m.d.comb += bit_ready.eq(0)
                    m.next = "execute"

            if word_bits:
                with m.State("receive word"):
                    receive_bits(word_bits)
                    with m.If(bit_accepted):
                        m.d.sync += shifter.eq(shifted)
                    with m.If(done):
                        m.next = "access"
                    with m.If(~has_more_bits):
                        m.d.comb += bit_ready.eq(0)
                        m.next = "execute"
                with m.State("access"):
                    m.d.sync += core.access_req.eq(~access_ack)
                    with m.If(~core.write):
                        m.d.sync += word.eq(core.read_word)
                    with m.If(access_ack):
                        m.next = "release"
                with m.State("release"), m.If(~access_ack):
                    m.d.comb += next_word.eq(1)
                    m.next = "send word"
                    with m.If(core.write):
                        m.next = "dispatch"
                with m.State("send word"):
                    send_bits(word[0], word_bits)
                    with m.If(self.o.ready):
                        m.d.sync += shifter.eq(shifted)
                    with m.If(done):
                        m.next = "dispatch"

            with m.State("execute"):
                m.d.comb += self.hello_received.eq(command == Command.HELLO)
                m.d.comb += self.fail_received.eq(command == Command.FAIL)
                m.d.sync += [
                    self.session.eq(self.hello_received | self.session & ~self.fail_received),
                    core.measure.eq(command != Command.RUN),
                    core.repeat.eq(command == Command.LOOP),
                    position.eq(0),
                ]
                m.next = "end"
                with m.If(self.hello_received):
                    m.next = "hello"
                with m.If(command == Command.REPORT):
                    m.next = "report"
                with m.If(command.matches(Command.RUN, Command.ROUND, Command.LOOP)):
                    m.next = "start"

            with m.State("hello"):
                send_bits(hello_reply.bit_select(position[:6], 1), len(hello_reply))
                with m.If(done):
                    m.next = "end"

            with m.State("report"), m.If(send_halves(readout)):
                m.next = "end"

            with m.State("start"):
                m.d.sync += core.start.eq(~core.start)
                m.next = "result"

            with m.State("result"):
                with m.If(result_pending):
                    beat_sent = send_halves(core.result)
                    m.d.sync += core.result_ack.eq(core.result_ack ^ beat_sent)
                with m.Elif(core.measure | ~running):
                    m.next = "end"

            with m.State("end"):
                m.d.comb += [self.o.valid.eq(1), self.o.payload.end.eq(1)]
                with m.If(self.o.ready):
                    m.next = "header"
        return m

    def _build_header_register(
        self, m: Module, bit: Value, in_header: Value, advance: Value
    ) -> Value:
        """Build one shift register for the tag, command and address. Return the command."""
        tag, command = Signal(TAG_BITS, reset_less=True), Signal(COMMAND_BITS, reset_less=True)
        address, shift_header = self.core.address, in_header & self.i.valid
        m.d.comb += self.tag.bit.eq(tag[0])
        with m.If(shift_header | self.tag.rotate):
            m.d.sync += tag.eq(Cat(tag[1:], Mux(in_header, bit, tag[0])))
        with m.If(shift_header):
            m.d.sync += command.eq(Cat(command[1:], tag[0]))
        with m.If(shift_header | advance):
            m.d.sync += address.eq(
                build_counter_input(address, in_header, Cat(command[0], address), 1)
            )
        return command
