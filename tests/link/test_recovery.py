"""No result is wrong, lost or duplicated after line errors, resets or a killed host process."""

import itertools

import numpy as np
import pytest

from patchwire.boards.link.host.benchmark import run_benchmark
from patchwire.boards.link.protocol import Command, Request, encode_frame
from patchwire.errors import HardwareError
from patchwire.sim.virtual_board import VirtualBoard
from support.noisy_line import NoisyLine


def assert_results_match(board, images, on_result=lambda result_count: None):
    """Run ``images``, calling ``on_result`` after each result."""
    counter = itertools.count(1)
    results = board.run_images(images, lambda _: on_result(next(counter)))
    assert next(counter) == len(images) + 1
    np.testing.assert_array_equal(
        board._decode_results(results)[1], board.plan.pipeline.compute(images)
    )


@pytest.mark.parametrize(
    ("name", "error_rate", "count"),
    [("folded", 2e-3, 100), ("parallel", 1e-2, 700), ("features", 3e-4, 1)],
)
def test_results_match_with_dropped_changed_and_inserted_bytes(
    get_testbench, name, error_rate, count
):
    testbench = get_testbench(name)
    line = NoisyLine(testbench.open_board(latency_s=0.002), error_rate)
    with testbench.connect(line) as board:
        assert_results_match(board, testbench.create_images(count))
        result = run_benchmark(board, 0.0005)
    assert min(line.rx_error_count, line.tx_error_count, board.traffic.retransmission_count) > 5
    assert result.checksum == result.expected_checksum
    assert line.error


def test_compute_raises_hardware_error_at_5_percent_byte_error_rate(get_testbench):
    testbench = get_testbench("folded")
    line = NoisyLine(testbench.open_board(), 0)
    with testbench.connect(line) as board, pytest.raises(HardwareError, match="answered at first"):
        line.error_rate = 0.05
        board.compute(testbench.create_images(10))


@pytest.mark.parametrize("name", ["folded", "features"])
def test_connect_recovers_from_host_killed_mid_frame_and_mid_benchmark(get_testbench, name):
    testbench = get_testbench(name)
    transport = testbench.open_board()
    transport.write(
        encode_frame(Request(Command.RUN).encode_message(7))
        + encode_frame(Request(Command.LOOP).encode_message(8))
    )
    transport.write(encode_frame(Request(Command.STORE, 0, b"x" * 200).encode_message(9))[:150])
    with testbench.connect(transport) as board:
        assert_results_match(board, testbench.create_images(2))
    assert not transport.error


def test_each_reset_is_followed_by_a_self_test(get_testbench):
    testbench = get_testbench("folded")
    transport = testbench.open_board(latency_s=0.002)
    with testbench.connect(transport) as board:
        assert_results_match(
            board,
            testbench.create_images(120),
            lambda result_count: result_count % 20 or transport.pulse_reset(),
        )
    assert board.recoveries == 5


def test_weights_are_resent_after_power_loss(get_testbench):
    testbench = get_testbench("folded")
    with testbench.connect() as board:
        sent_word_count = board.weights_sent

        def disconnect_after_10_results(result_count):
            if result_count == 10:
                board.transport.read = raise_os_error

        def raise_os_error(size):
            raise OSError("unplugged")

        assert_results_match(board, testbench.create_images(50), disconnect_after_10_results)
    assert (board.recoveries, board.weights_sent) == (1, 2 * sent_word_count) and sent_word_count


def test_repeated_resets_raise_hardware_error(get_testbench):
    testbench = get_testbench("folded")
    transport = testbench.open_board()
    read = transport.read

    def read_and_reset(size):
        if b"\0" in (data := read(size)):
            transport.pulse_reset()
        return data

    transport.read = read_and_reset
    with pytest.raises(HardwareError, match="keeps resetting"), testbench.connect(transport):
        pass


def test_overrun_increases_the_request_spacing(get_testbench):
    testbench = get_testbench("folded")
    board = testbench.connect(
        VirtualBoard(testbench.program, 12e6, 1e6, testbench.board.baud, 0.004)
    )
    with board:
        assert_results_match(board, testbench.create_images(60))
    assert board.traffic.overrun_count
