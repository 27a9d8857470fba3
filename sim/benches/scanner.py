"""A scanner against its golden model, with gaps in the pixels and stalls at the output."""

from typing import Any

import cocotb
from cocotb.simtime import get_sim_time
from cocotb.triggers import with_timeout

from patchwire.hw.scanner.results import describe_mismatch
from patchwire.sim.harness import load_bench_case
from patchwire.sim.streams import PERIOD_NS, receive_beats, reset_dut, send_beats


@cocotb.test()
@cocotb.parametrize((("idle_rate", "stall_rate"), [(0, 0), (0.3, 0.95)]))
async def results_match_model(dut: Any, idle_rate: float, stall_rate: float) -> None:
    """The case is (frame beats, expected results, threshold, result format, latency, interval)."""
    frames, expected_results, threshold, result_format, latency, interval = load_bench_case()
    dut.threshold.value = threshold
    await reset_dut(dut, "i", sinks=["o"])
    cocotb.start_soon(send_beats(dut, "i", [beat for frame in frames for beat in frame], idle_rate))
    max_cycles, start_ns = latency + 4, get_sim_time("ns")
    for index, expected in enumerate(expected_results):
        beat_count, drain_cycles = (
            len(expected.hits) + 1,
            200 * (index == len(expected_results) - 1),
        )
        timeout_ns = (3 * latency + 100 * beat_count + drain_cycles) * PERIOD_NS
        beats = await with_timeout(
            receive_beats(dut, "o", beat_count, stall_rate, drain_cycles), timeout_ns, "ns"
        )
        assert [beat >> result_format.bits for beat in beats] == [0] * (beat_count - 1) + [1]
        beat_bytes, mask = result_format.bits // 8, (1 << result_format.bits) - 1
        actual = result_format.decode(
            b"".join((beat & mask).to_bytes(beat_bytes, "little") for beat in beats)
        )
        assert describe_mismatch(actual, expected) is None, (
            f"frame {index}: {describe_mismatch(actual, expected)}"
        )
        cycles, start_ns = (
            (get_sim_time("ns") - start_ns) / PERIOD_NS - drain_cycles,
            get_sim_time("ns"),
        )
        if not stall_rate and not expected.wrong_length:
            assert 0.75 * max_cycles <= cycles <= max_cycles, (
                f"frame {index}: {cycles} of {max_cycles}"
            )
        max_cycles = interval
