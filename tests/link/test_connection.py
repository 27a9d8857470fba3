"""The host's driver against the board's own logic, on an error-free line."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from patchwire.boards.link.host.benchmark import compute_checksum, run_benchmark
from patchwire.boards.link.parameters import LinkParameters
from patchwire.boards.link.protocol import BITS_PER_BYTE, Command, Request, count_reply_line_bytes
from patchwire.errors import HardwareError, InputError
from patchwire.hw.plan import Plan
from patchwire.model.pipeline import Pipeline
from support import factories

DESIGNS = ["folded", "folded classes", "free-running", "row-parallel", "parallel", "features"]


def get_design_id(plan):
    return LinkParameters.from_plan(plan).design_id


def reverse_classifier_weights(plan):
    linear = plan.pipeline.classifier
    other = replace(linear, weights=linear.weights[::-1])
    return Plan.from_pipeline(
        plan.pipeline.features.append_stage(other), plan.fabric, plan.parameters
    )


@pytest.mark.parametrize("name", DESIGNS)
def test_board_matches_golden_model_per_image_and_in_benchmark(get_testbench, name):
    testbench = get_testbench(name)
    images = testbench.create_images(2 if name == "features" else 40)
    with testbench.connect() as board:
        np.testing.assert_array_equal(
            board.compute(images), testbench.plan.pipeline.compute(images)
        )
        assert board.compute(images[:0]).shape == (0, testbench.plan.pipeline.output.size)
        result = run_benchmark(board, 0.002)
    assert (board.traffic.retransmission_count, board.traffic.overrun_count) == (0, 0)
    # A run starts at any phase of the core's counter of cycles for each beat.
    phase_error = (result.cycles_per_image - testbench.plan.cycles_per_image) * result.images
    assert abs(phase_error) < testbench.plan.parameters.initiation_interval
    assert result.checksum == result.expected_checksum
    assert result.cycles / testbench.core_hz == pytest.approx(result.seconds, rel=0.1)


@pytest.mark.parametrize("core_hz", [4e6, 12.1e6, 400e6])
@pytest.mark.parametrize("name", ["folded", "parallel"])
def test_clocks_may_be_asynchronous(get_testbench, name, core_hz):
    other = replace(get_testbench(name), core_hz=core_hz)
    other.program = get_testbench(name).program
    with other.connect() as board:
        assert board.compare(other.create_images(10)).mismatches == 0
        result = run_benchmark(board, 0.0002)
    assert result.checksum == result.expected_checksum
    assert board.traffic.retransmission_count == 0


def test_every_single_bit_error_changes_the_checksum():
    results = np.random.default_rng(0).bytes(2 * 27)
    for bit in range(8 * len(results)):
        corrupted = (int.from_bytes(results) ^ 1 << bit).to_bytes(len(results))
        assert compute_checksum(corrupted, 27, 1000) != compute_checksum(results, 27, 1000)
    assert compute_checksum(results, 27, 13) == compute_checksum(results * 13, 27, 1)


@pytest.mark.parametrize(("name", "count"), [("folded", 300), ("free-running", 6000)])
def test_throughput_is_independent_of_usb_latency(get_testbench, name, count):
    testbench = get_testbench(name)
    with testbench.connect(testbench.open_board(latency_s=0.016)) as board:
        before = board.traffic.sent_bytes
        result = board.compare(testbench.create_images(count))
    bytes_per_s = (board.traffic.sent_bytes - before) / count * result.images_per_s
    assert (result.mismatches, result.resent) == (0, 0)
    assert bytes_per_s > 0.9 * testbench.board.baud / BITS_PER_BYTE


def test_long_reply_throughput_is_independent_of_usb_latency(get_testbench):
    testbench = get_testbench("features")
    with testbench.connect(testbench.open_board(latency_s=0.016)) as board:
        result = board.compare(testbench.create_images(6))
    # With one image in its buffer, the board receives and sends in turn.
    parameters = board.parameters
    round_trip_bytes = parameters.beats_in * parameters.beat_bits / 8 + count_reply_line_bytes(
        parameters.result_bytes
    )
    assert round_trip_bytes * result.images_per_s > 0.9 * testbench.board.baud / BITS_PER_BYTE


def test_only_stale_weights_are_sent(get_testbench):
    testbench = get_testbench("free-running")
    transport = testbench.open_board()
    images = testbench.create_images(20)
    other = reverse_classifier_weights(testbench.plan)
    transport.close, close = lambda: None, transport.close
    for plan, is_new in (
        (testbench.plan, False),
        (other, True),
        (other, False),
        (testbench.plan, True),
    ):
        with testbench.connect(transport, plan) as board:
            np.testing.assert_array_equal(board.compute(images), plan.pipeline.compute(images))
        assert bool(board.weights_sent) == is_new
    close()
    assert (other.pipeline.compute(images) != testbench.plan.pipeline.compute(images)).any()


def test_design_id_excludes_only_loadable_weights(get_testbench):
    plan, constant_plan = get_testbench("free-running").plan, get_testbench("parallel").plan
    assert get_design_id(reverse_classifier_weights(plan)) == get_design_id(plan)
    assert get_design_id(reverse_classifier_weights(constant_plan)) != get_design_id(constant_plan)
    stages = list(plan.pipeline.stages)
    stages[2] = replace(stages[2], weights=stages[2].weights[::-1])
    swapped = Plan.from_pipeline(Pipeline(tuple(stages)), plan.fabric, plan.parameters)
    assert get_design_id(swapped) != get_design_id(plan)


def test_self_test_failure_raises_and_sets_the_error_led(get_testbench):
    testbench = get_testbench("parallel")
    transport = testbench.open_board()
    board = testbench.connect(transport, reverse_classifier_weights(testbench.plan))
    # The expected ID, from a board that computes other scores.
    board.parameters = LinkParameters.from_plan(testbench.plan)
    with pytest.raises(HardwareError, match=r"self-test: in image \d, the score of class"), board:
        pass
    assert transport.error


def test_weight_read_back_mismatch_fails_the_self_test(get_testbench):
    board = get_testbench("folded").connect()
    address, data = board._weight_chunks[0]
    # Two values for one address, as if two addresses were aliased.
    board._weight_chunks.append((address, bytes(byte ^ 1 for byte in data)))
    with pytest.raises(HardwareError, match="read back wrong"), board:
        pass


def test_compare_counts_and_describes_mismatches(get_testbench):
    testbench = get_testbench("free-running")
    with testbench.connect() as board:
        address, data = board._weight_chunks[0]
        board.session.send_request(Request(Command.WRITE, address, bytes(len(data))))
        result = board.compare(testbench.create_images(20))
    assert result.mismatches > 10
    assert result.first_mismatch.startswith("in image 0, the score of class")


@pytest.mark.parametrize("name", ["folded", "parallel"])
def test_random_requests_do_not_deadlock_the_board(get_testbench, name):
    testbench, rng = get_testbench(name), np.random.default_rng(0)
    commands = [command for command in range(16) if command != Command.FAIL]
    with testbench.connect() as board:
        for command in rng.choice(commands, 200).tolist():
            board.session.send_request(
                Request(command, int(rng.integers(2**28)), rng.bytes(rng.integers(9)))
            )
        board._run_self_test()


def test_oversized_result_raises_input_error(get_testbench):
    plan = get_testbench("features").plan
    large_pipeline = factories.append_filters(
        factories.create_pixel_pipeline((900, 900, 1), 8), np.random.default_rng(), 1, (1, 1)
    )
    with pytest.raises(InputError, match="fewer features"):
        LinkParameters.from_plan(Plan.from_pipeline(large_pipeline, plan.fabric, plan.parameters))


def test_verilog_is_independent_of_the_hash_seed():
    """Otherwise a build would miss the cache."""
    program = """
from amaranth.back import rtlil
from patchwire.boards.device import CoreDevice
from patchwire.hw.planner import plan
from support.factories import create_pixel_pipeline
bridge = CoreDevice(plan(create_pixel_pipeline((2, 2, 1), 4))).create_bridge()
print(rtlil.convert(bridge, emit_src=False))
"""
    seeds = {}  # one for each order in which a set gives the two domains
    for seed in map(str, range(20)):
        seeds[run_python("print(list({'sync', 'link'}))", seed)] = seed
        if len(seeds) == 2:
            break
    first, second = (run_python(program, seed) for seed in seeds.values())
    assert first == second


def run_python(program, hash_seed):
    env = os.environ | {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.check_output([sys.executable, "-c", program], env=env)
