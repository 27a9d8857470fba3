"""Both ends' frame decoders on arbitrary bytes, each against the other end's own encoder."""

import sys
import zlib
from itertools import pairwise

from amaranth import Module
from amaranth.lib import wiring
from amaranth.sim import Simulator
from cobs import cobs
from hypothesis import example, given, settings
from hypothesis import strategies as st

from patchwire.boards.link.gateware.framing import CobsEncoder, Receiver
from patchwire.boards.link.gateware.reply_writer import ReplyWriter
from patchwire.boards.link.protocol import (
    MAX_REPLY_DATA_BYTES,
    Deframer,
    Reply,
    Status,
    append_crc,
    count_reply_line_bytes,
    encode_frame,
)

BUFFER_BYTES = 512
BYTE = st.sampled_from([0, 1, 2, 255]) | st.integers(0, 255)
BYTES = st.lists(BYTE, max_size=24).map(bytes)


def create_settings(max_examples):
    """``--slow`` triples the example count."""
    max_examples *= 3 if "--slow" in sys.argv else 1
    return settings(max_examples=max_examples, derandomize=True, deadline=None, database=None)


def encode_reply_frame(message):
    return cobs.encode(append_crc(message)[::-1])[::-1] + b"\0"


def generate_lines(encode):
    """Return a strategy for noise, valid frames, and frames with a part replaced, in any order."""

    def corrupt_frame(message, offset, deleted_count, inserted):
        return encode(message)[:offset] + inserted + encode(message)[offset + deleted_count :]

    corrupt = st.builds(
        corrupt_frame, BYTES, st.integers(0, 30), st.integers(0, 2), BYTES.map(lambda b: b[:2])
    )
    valid = BYTES.map(lambda message: b"\0" + encode(message))
    return st.lists(BYTES | valid | corrupt, max_size=6).map(b"".join)


def decode_valid_requests(line):
    """The reference decoder, built on the cobs and zlib libraries."""
    for encoded in line.split(b"\0")[:-1]:
        try:
            decoded = cobs.decode(encoded)
        except cobs.DecodeError:
            continue
        if (
            10 <= len(decoded) < BUFFER_BYTES
            and zlib.crc32(decoded[:-4]).to_bytes(4, "little") == decoded[-4:]
        ):
            yield decoded[:-4]


def simulate(design, testbench):
    simulator = Simulator(design)
    simulator.add_clock(1e-6)
    simulator.add_testbench(testbench)
    simulator.run()


def run_receiver(line):
    dut, messages = Receiver(BUFFER_BYTES), [b""]

    async def run_testbench(ctx):
        ctx.set(dut.o.ready, 1)
        for byte in line:
            ctx.set(dut.i.valid, 1)
            ctx.set(dut.i.payload, byte)
            await ctx.tick().until(dut.i.ready)
            ctx.set(dut.i.valid, 0)
            idle_cycles = 0
            while not byte and idle_cycles < 3:
                *_, valid, out = await ctx.tick().sample(dut.o.valid, dut.o.payload)
                idle_cycles = 0 if valid else idle_cycles + 1
                if valid:
                    messages[-1] += bytes([out.data])
                    messages.extend([b""] * out.last)

    simulate(dut, run_testbench)
    assert messages.pop() == b""
    return messages


@create_settings(20)
@given(generate_lines(encode_frame))
@example(
    b"".join(encode_frame(b"\7" * size + b"\0" * zeros) for size in (253, 254) for zeros in (0, 1))
)
@example(
    encode_frame(bytes(BUFFER_BYTES - 4))
    + encode_frame(bytes(BUFFER_BYTES - 5))
    + encode_frame(bytes(BUFFER_BYTES + 100))
)
@example(encode_frame(b"") + encode_frame(b"short") + encode_frame(b"enough"))
def test_receiver_accepts_exactly_the_valid_requests(line):
    assert run_receiver(line + b"\0" + encode_frame(b"the last")) == [
        *decode_valid_requests(line + b"\0"),
        b"the last",
    ]


@create_settings(150)
@given(generate_lines(encode_reply_frame), BYTES.filter(bool), st.lists(st.integers(0, 200)))
@example(b"\1" * 100_000, b"after long noise", [50_000, 100_000])
def test_deframer_accepts_only_valid_replies_for_any_chunking(line, last, cuts):
    line += b"\0" + encode_reply_frame(last)
    deframer, offsets = Deframer(), [0, *sorted(cuts), None]
    messages = [m for a, b in pairwise(offsets) for m in deframer.decode_messages(line[a:b])]
    assert messages == list(Deframer().decode_messages(line))
    assert messages[-1] == last
    frames = [part + b"\0" for part in line.split(b"\0") if part]
    assert all(encode_reply_frame(message) in frames for message in messages)
    assert len(messages) + deframer.corrupt_frame_count == len(frames)


@create_settings(10)
@given(BYTES, st.integers(0, 2**16 - 1))
@example(b"\xff" * MAX_REPLY_DATA_BYTES, 0xFFFF)
@example(bytes(range(256)) * 2, 0)
def test_reply_writer_output_round_trips_through_deframer(data, tag):
    m, line = Module(), bytearray()
    m.submodules.writer = writer = ReplyWriter(600)
    m.submodules.encoder = encoder = CobsEncoder()
    wiring.connect(m, writer.o, encoder.i)

    async def run_testbench(ctx):
        bits = [byte >> offset & 1 for byte in data for offset in range(8)] + [2]
        rotation_count = 0
        ctx.set(encoder.o.ready, 1)
        while bits or line[-1:] != b"\0":
            ctx.set(writer.i.valid, bool(bits))
            ctx.set(writer.i.payload.as_value(), bits[0] if bits else 0)
            ctx.set(writer.tag.bit, tag >> rotation_count % 16 & 1)
            *_, accepted, rotate, valid, byte = await ctx.tick().sample(
                writer.i.ready, writer.tag.rotate, encoder.o.valid, encoder.o.payload
            )
            del bits[:accepted]
            rotation_count += rotate
            line.extend([byte] * valid)

    simulate(m, run_testbench)
    replies = [Reply.from_message(message) for message in Deframer().decode_messages(bytes(line))]
    assert b"".join(reply.data for reply in replies) == data
    assert [(r.tag, r.part, r.status) for r in replies] == [
        (tag, part, Status.END * (part == len(replies) - 1)) for part in range(len(replies))
    ]
    assert len(line) == count_reply_line_bytes(len(data))
