"""The on-chip benchmark: the board replays stored images at the core's full rate."""

from dataclasses import dataclass

import numpy as np

from patchwire import progress
from patchwire.boards.link.gateware.performance_counters import get_fold_widths
from patchwire.boards.link.protocol import (
    CHECKSUM_BITS,
    CHECKSUM_POLYNOMIAL,
    CYCLE_BITS,
    Command,
    CounterReadout,
    Request,
)
from patchwire.errors import HardwareError, InputError

from .driver import Driver


@dataclass(frozen=True)
class BenchmarkResult:
    images: int
    cycles: int
    cycles_per_image: float  # without the time to fill and drain the pipeline
    checksum: int
    expected_checksum: int
    seconds: float | None  # by the host's clock, or None if a retransmission invalidated it


def compute_checksum(results: bytes, beat_bytes: int, round_count: int) -> int:
    """Return the board's checksum after ``round_count`` repetitions of ``results``."""
    beats = np.frombuffer(results, np.uint8).reshape(-1, beat_bytes)
    bits = np.unpackbits(beats, axis=1, bitorder="little")
    for width in get_fold_widths(8 * beat_bytes):
        slices = np.pad(bits, ((0, 0), (0, -bits.shape[1] % width))).reshape(len(bits), -1, width)
        bits = np.bitwise_xor.reduce(slices, axis=1)

    # A sequence of beats maps the checksum to checksum * factor + term; square and multiply.
    factor, term = 1, 0
    for word in (bits @ (1 << np.arange(CHECKSUM_BITS))).tolist():
        factor, term = _multiply_polynomials(factor, 2), _multiply_polynomials(term, 2) ^ word
    total = 0
    for exponent in range(round_count.bit_length()):
        if round_count >> exponent & 1:
            total = _multiply_polynomials(total, factor) ^ term
        term ^= _multiply_polynomials(term, factor)
        factor = _multiply_polynomials(factor, factor)
    return total


def _multiply_polynomials(a: int, b: int) -> int:
    product = 0
    while b:
        product ^= a * (b & 1)
        a, b = a << 1 ^ CHECKSUM_POLYNOMIAL * (a >> CHECKSUM_BITS - 1), b >> 1
    return product


def run_benchmark(board: Driver, seconds: float) -> BenchmarkResult:
    """Replay as many of the self-test's images as the buffer holds, for about ``seconds``.

    The expected checksum comes from running each image alone, which the self-test has checked
    against the golden model.
    """
    parameters = board.parameters
    max_duration_s = 0.8 * 2**CYCLE_BITS / board.core_hz
    if not 0 < seconds <= max_duration_s:
        raise InputError(
            f"The benchmark's duration must be over 0 and at most {max_duration_s:.1f} s, "
            f"not {seconds}."
        )
    images = np.resize(
        board.get_test_vectors(), (parameters.slot_count, *parameters.pixels.input_spec.shape)
    )
    if parameters.beats_in == 1:
        images[1] = 0
    round_results = b"".join(board.run_images(images))

    def read_counters() -> tuple[CounterReadout, CounterReadout, float | None]:
        board.store_images(images)
        round_readout = board.session.send_request(Request(Command.ROUND), Request(Command.REPORT))
        board.session.send_request(Request(Command.LOOP))
        start_s = board.transport.get_time()
        retransmission_count = board.traffic.retransmission_count
        board.transport.sleep(
            max(seconds, 2 * parameters.slot_count * parameters.latency / board.core_hz)
        )
        loop_readout = board.session.send_request(Request(Command.REPORT))
        elapsed_s = (
            board.transport.get_time() - start_s
            if board.traffic.retransmission_count == retransmission_count
            else None
        )
        return (
            CounterReadout.from_bytes(round_readout),
            CounterReadout.from_bytes(loop_readout),
            elapsed_s,
        )

    with progress.track_task("Replaying images on the chip"):
        round_readout, loop_readout, elapsed_s = board.run_with_recovery(read_counters)
    if loop_readout.images <= round_readout.images:
        raise HardwareError("The core stopped during the benchmark. Build it with a lower --clock.")
    return BenchmarkResult(
        loop_readout.images,
        loop_readout.cycles,
        (loop_readout.cycles - round_readout.cycles) / (loop_readout.images - round_readout.images),
        loop_readout.checksum,
        compute_checksum(
            round_results, parameters.bits_out // 8, loop_readout.images // parameters.slot_count
        ),
        elapsed_s,
    )
