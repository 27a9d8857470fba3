"""Unbounded proofs: no item is lost, duplicated or reordered, and no stream deadlocks."""

import inspect

import numpy as np
import pytest
from amaranth import Array, Cat, Const, DomainRenamer, Mux, Signal, Value
from amaranth.lib import stream

from patchwire.boards.link.gateware.framing import (
    CobsDecoder,
    CobsEncoder,
    CrcChecker,
    FrameBuffer,
    Receiver,
)
from patchwire.boards.link.gateware.replay_buffer import ImageReplayBuffer, SkidBuffer
from patchwire.boards.link.gateware.reply_writer import ReplyWriter
from patchwire.boards.link.parameters import LinkParameters
from patchwire.hw.core import Core
from patchwire.hw.framer import Framer
from patchwire.hw.plan import Plan, PlanParameters
from patchwire.hw.ports import WRONG_LENGTH
from patchwire.hw.resources import Fabric
from patchwire.model.stages import Linear, Window
from support import factories
from support.formal import Proof


def build_saturating_counter(proof, limit, step, restart=0):
    """Count the cycles with ``step`` high, up to ``limit``."""
    count = Signal(range(limit + 1))
    proof.m.d.sync += count.eq(Mux(restart, 0, count + (step & (count != limit))))
    return count


def inject_fault(proof, o, fault):
    """Return the stream ``o`` with ``fault`` injected at nondeterministic times."""
    if fault is None:
        return o
    observed, trigger = stream.Signature(o.payload.shape()).create(), proof.create_free_input()
    valid, ready = o.valid, observed.ready
    if fault == "drop":
        hidden = trigger & ~proof.delay_value(observed.valid & ~observed.ready)
        valid, ready = valid & ~hidden, ready | hidden
    elif fault == "duplicate":
        ready &= ~trigger
    elif fault == "hang":
        is_running = (
            build_saturating_counter(proof, 1, trigger & observed.valid & observed.ready) == 0
        )
        valid, ready = valid & is_running, ready & is_running
    proof.m.d.comb += [observed.valid.eq(valid), o.ready.eq(ready), observed.payload.eq(o.payload)]
    return observed


def build_skid_buffer_bench(proof, fault):
    proof.m.submodules.dut = dut = SkidBuffer(2)
    o = inject_fault(proof, dut.o, fault)
    input_transfer, output_transfer = proof.drive_stream(dut.i), proof.consume_stream(o)
    in_flight = proof.assert_in_order(
        input_transfer, dut.i.payload, output_transfer, o.payload, max_in_flight=2
    )
    proof.assert_progress_within(2, o.ready & (dut.i.valid | (in_flight != 0)), output_transfer)


def build_framer_bench(proof, fault, beats=3):
    proof.m.submodules.dut = dut = Framer(2, beats, beats - 1)
    i, o = dut.i, inject_fault(proof, dut.o, fault)
    input_transfer, output_transfer = proof.drive_stream(i), proof.consume_stream(o)
    ended_in, ended_out = input_transfer & i.payload.last, output_transfer & o.payload.last
    input_count = build_saturating_counter(proof, beats, input_transfer, ended_in)
    output_count = build_saturating_counter(proof, beats, output_transfer, ended_out)
    # Images that have ended at the input but not at the output.
    pending_images = Signal(range(-2, 3))
    proof.m.d.sync += pending_images.eq(pending_images + ended_in - ended_out)
    proof.assert_never(
        "lost", (pending_images > 1) | input_transfer & (pending_images == 0) & ~output_transfer
    )
    proof.assert_never(
        "duplicated",
        output_transfer
        & (
            (pending_images < 0)
            | (pending_images == 0) & (~input_transfer | (input_count != output_count))
        ),
    )
    proof.assert_never(
        "wrong", output_transfer & (o.payload.data != Mux(pending_images == 1, 0, i.payload.data))
    )
    proof.assert_never(
        "wrong length", output_transfer & (o.payload.last != (output_count == beats - 1))
    )
    proof.assert_never(
        "wrong flag", ended_out & (dut.wrong_length == (ended_in & (pending_images == 0)))
    )
    proof.assert_progress_within(
        1, o.ready & (i.valid | (pending_images == 1)), input_transfer | output_transfer
    )


def build_core_bench(proof, fault, weights=None, initiation_interval=4):
    """Images have two pixels of one bit, or a wrong length. The golden model is a table here."""
    beats, pipeline = 2, factories.create_pixel_pipeline((1, 2, 1), 1)
    if weights is None:
        pipeline = pipeline.append_stage(Window(pipeline.output, (1, 2), (1, 1), (0, 0), 1))
    else:
        pipeline = pipeline.append_stage(Linear(pipeline.output, np.array(weights), 2, None))
    plan = Plan.from_pipeline(
        pipeline, Fabric(), PlanParameters(initiation_interval=initiation_interval)
    )
    all_images = np.array([[0, 0], [255, 0], [0, 255], [255, 255]], np.uint8).reshape(4, 1, 2)
    expected_results = Array(
        Cat(
            Const(int(row.argmax()) if weights else 0, 16),
            *(Const(int(value), plan.ports.score_bits) for value in row),
        )
        for row in pipeline.compute(all_images)
    )

    proof.m.submodules.dut = dut = Core(plan)
    i, o = dut.i, inject_fault(proof, dut.o, fault)
    input_transfer, output_transfer = proof.drive_stream(i), proof.consume_stream(o)
    count = build_saturating_counter(proof, beats, input_transfer, input_transfer & i.payload.last)
    previous_pixel = Signal()
    image = Cat(previous_pixel, i.payload.data[7])
    with proof.m.If(input_transfer):
        proof.m.d.sync += previous_pixel.eq(image[1])
    # An image that is too long gets a result without waiting for its end.
    result_due = input_transfer & (count < beats) & (i.payload.last | (count == beats - 1))
    has_valid_length = i.payload.last & (count == beats - 1)
    expected = Mux(has_valid_length, expected_results[image], WRONG_LENGTH)
    result = o.payload.data[: len(expected)]
    result = Mux(result[:16] == WRONG_LENGTH, WRONG_LENGTH, result)
    in_flight = proof.assert_in_order(
        result_due, expected, output_transfer, result, max_in_flight=plan.max_images_in_flight + 1
    )
    proof.assert_never("unmarked", output_transfer & ~o.payload.last)
    proof.assert_progress_within(plan.latency, o.ready & (in_flight != 0), output_transfer)
    proof.assert_progress_within(plan.latency, i.valid & (in_flight == 0), input_transfer)


def build_frame_buffer_bench(proof, fault, buffer_class=FrameBuffer, size=8):
    """Tracks one nondeterministically selected byte of one frame."""
    proof.m.submodules.dut = dut = buffer_class(size, min_bytes=2, trailer_bytes=2)
    token, o, m = dut.i.payload, inject_fault(proof, dut.o, fault), proof.m
    m.d.comb += [
        dut.i.valid.eq(proof.create_free_input()),
        token.eq(proof.create_free_input(10) & 0b11_0000_0011),
    ]
    output_transfer, ends = proof.consume_stream(o), dut.i.valid & token.end
    length = build_saturating_counter(proof, size, dut.i.valid, ends)
    read_index = build_saturating_counter(
        proof, size, output_transfer, output_transfer & o.payload.last
    )
    tracked_index, byte, due = Signal(range(size)), Signal(8), Signal(range(size))
    expected_index, expected_byte = Signal.like(tracked_index), Signal.like(byte)
    with m.If(dut.i.valid & ~token.end & ((length == 0) | proof.create_free_input())):
        m.d.sync += [tracked_index.eq(length), byte.eq(token.data)]
    is_valid = token.ok & (length >= 4)
    is_accepted = ends & is_valid & (length < size) & (due == 0)
    m.d.sync += due.eq(due - output_transfer)
    with m.If(is_accepted):
        m.d.sync += [due.eq(length - 2), expected_index.eq(tracked_index), expected_byte.eq(byte)]
    proof.assert_never("duplicated", o.valid & (due == 0))
    proof.assert_never("wrong length", output_transfer & (o.payload.last != (due == 1)))
    proof.assert_never(
        "wrong",
        output_transfer & (read_index == expected_index) & (o.payload.data != expected_byte),
    )
    proof.assert_never("dropped without a flag", dut.corrupt != (ends & ~is_valid))
    proof.assert_never("dropped without a flag", dut.overrun != (ends & is_valid & ~is_accepted))
    proof.assert_progress_within(2, ~o.valid & (due != 0), output_transfer)


def build_cobs_decoder_bench(proof, fault):
    """Every byte sequence is a series of COBS groups, truncated at each zero."""
    proof.m.submodules.dut = dut = CobsDecoder()
    byte, o, m = dut.i.payload, inject_fault(proof, dut.o, fault), proof.m
    input_transfer, output_transfer = proof.drive_stream(dut.i), proof.consume_stream(o)
    in_frame, in_group, full_group = Signal(), Signal(8, init=1), Signal()
    is_code, ends = in_group == 1, byte == 0
    with m.If(input_transfer):
        m.d.sync += [
            in_frame.eq(~ends),
            in_group.eq(Mux(ends, 1, Mux(is_code, byte, in_group - 1))),
        ]
        with m.If(is_code):
            m.d.sync += full_group.eq(byte == 255)
    due = input_transfer & in_frame & (ends | ~(is_code & full_group))
    proof.assert_never("lost", due & ~output_transfer)
    proof.assert_never("duplicated", output_transfer & ~due)
    proof.assert_never("wrong", output_transfer & (o.payload.end != ends))
    proof.assert_never("wrong", output_transfer & ends & (o.payload.ok != is_code))
    proof.assert_never("wrong", output_transfer & ~ends & (o.payload.data != Mux(is_code, 0, byte)))
    proof.assert_progress_within(1, dut.i.valid & o.ready, input_transfer)


def build_crc_checker_bench(proof, fault):
    proof.m.submodules.dut = dut = CrcChecker()
    input_transfer = proof.drive_stream(dut.i)
    input_token = dut.i.payload
    output_token = dut.o.payload
    proof.assert_never("lost or duplicated", input_transfer != dut.o.valid)
    proof.assert_never(
        "wrong",
        input_transfer
        & (Cat(input_token.data, input_token.end) != Cat(output_token.data, output_token.end)),
    )
    proof.assert_never("marked valid", input_transfer & output_token.ok & ~input_token.ok)
    proof.assert_progress_within(8, dut.i.valid, input_transfer)


def build_receiver_bench(proof, fault):
    """Its parts have proofs of their own. Together they never stall the input."""
    proof.m.submodules.dut = dut = Receiver(16)
    proof.assert_progress_within(8, dut.i.valid, proof.drive_stream(dut.i))


def build_cobs_encoder_bench(proof, fault):
    proof.m.submodules.dut = dut = CobsEncoder()
    token, o = dut.i.payload, inject_fault(proof, dut.o, fault)
    input_transfer, output_transfer = proof.drive_stream(dut.i), proof.consume_stream(o)
    is_second_byte = build_saturating_counter(proof, 1, output_transfer, input_transfer)
    proof.assert_never("lost", input_transfer & (~output_transfer | (is_second_byte != token.end)))
    proof.assert_never(
        "duplicated", output_transfer & ~input_transfer & (is_second_byte | ~token.end)
    )
    proof.assert_never(
        "wrong", output_transfer & ~token.end & (token.data != 0) & (o.payload != token.data)
    )
    proof.assert_never("wrong", output_transfer & is_second_byte & (o.payload != 0))
    proof.assert_progress_within(1, dut.i.valid & o.ready, output_transfer)


def build_reply_writer_bench(proof, fault):
    proof.m.submodules.dut = dut = ReplyWriter(300)
    proof.m.d.comb += Cat(dut.tag.bit, dut.session, dut.overrun).eq(proof.create_free_input(3))
    input_transfer, output_transfer = proof.drive_stream(dut.i), proof.consume_stream(dut.o)
    proof.assert_progress_within(12, dut.i.valid & dut.o.ready, input_transfer | output_transfer)


def build_replay_buffer_bench(proof, fault):
    """Two images of two beats, replayed once or repeatedly."""
    pixels = factories.create_pixel_pipeline((1, 2, 1), 2).pixels
    dut = ImageReplayBuffer(LinkParameters(Fabric(), pixels, 1, 8, 1, 2, 2))
    proof.m.submodules.dut = DomainRenamer({"link": "sync"})(dut)
    o, m, rows = inject_fault(proof, dut.o, fault), proof.m, Array(Signal(2) for _ in range(4))
    output_transfer, time = proof.consume_stream(o), build_saturating_counter(proof, 5, Const(1))
    m.d.comb += [
        dut.write_en.eq(time < 4),
        dut.write_address.eq(time),
        dut.write_data.eq(proof.create_free_input(2)),
        dut.start.eq(time == 4),
        dut.all_images.eq(1),
        dut.repeat.eq(proof.create_free_input()),
    ]
    with m.If(dut.write_en):
        m.d.sync += rows[time[:2]].eq(dut.write_data)
    row = Signal(2)
    m.d.sync += row.eq(row + output_transfer)
    proof.assert_never(
        "wrong or out of order", output_transfer & (Value.cast(o.payload) != Cat(rows[row], row[0]))
    )
    proof.assert_progress_within(5, o.ready & (dut.playing | (row != 0)), output_transfer)


def find_violation(bench, fault=None, **options):
    bench(proof := Proof(), fault, **options)
    return proof.find_violation()


BENCHES_WITH_STALLS = [
    build_skid_buffer_bench,
    build_framer_bench,
    build_core_bench,
    build_frame_buffer_bench,
    build_cobs_decoder_bench,
    build_cobs_encoder_bench,
    build_replay_buffer_bench,
]


@pytest.mark.parametrize(
    "bench",
    [*BENCHES_WITH_STALLS, build_crc_checker_bench, build_receiver_bench, build_reply_writer_bench],
)
def test_assertions_are_proved(bench):
    assert find_violation(bench) is None


def test_classifier_is_proved_equal_to_its_golden_model(request):
    if not request.config.getoption("--slow"):
        pytest.skip("takes half a minute: run with --slow")
    assert (
        find_violation(build_core_bench, weights=[[1, 0], [-1, 1]], initiation_interval=12) is None
    )


@pytest.mark.parametrize("fault", ["drop", "duplicate", "hang"])
@pytest.mark.parametrize("bench", [build_framer_bench, build_core_bench, build_frame_buffer_bench])
def test_injected_output_fault_is_detected(bench, fault):
    violation = find_violation(bench, fault)
    assert violation and (violation == "deadlock" or fault != "hang")


@pytest.mark.parametrize(
    "bench",
    [
        build_skid_buffer_bench,
        build_cobs_decoder_bench,
        build_cobs_encoder_bench,
        build_replay_buffer_bench,
    ],
)
def test_injected_duplication_is_detected(bench):
    assert find_violation(bench, "duplicate")


def test_injected_frame_overwrite_is_detected():
    """A frame that arrives too early overwrites the one being read."""
    source, names = inspect.getsource(FrameBuffer), vars(inspect.getmodule(FrameBuffer)).copy()
    exec(source.replace("overflowed | frame_pending", "overflowed"), names)
    assert find_violation(build_frame_buffer_bench, buffer_class=names["FrameBuffer"])
