"""Compares a chain of units' output beats with the expected values.

The case is plain integers, because importing NumPy, SciPy and Amaranth into the simulator takes
longer than simulating a unit.
"""

from typing import Any, NamedTuple

import cocotb

from patchwire.sim.harness import load_bench_case
from patchwire.sim.streams import receive_beats, reset_dut, send_beats


class UnitCase(NamedTuple):
    input_payloads: list[int]
    expected_beats: list[list[int | None]]  # None for a padding lane, whose value is undefined
    value_bits: int
    is_signed: bool


def _decode_value(case: UnitCase, payload: int, index: int) -> int:
    value = payload >> index * case.value_bits & 2**case.value_bits - 1
    is_negative = case.is_signed and value >> case.value_bits - 1
    return value - 2**case.value_bits if is_negative else value


@cocotb.test(timeout_time=2, timeout_unit="ms")
@cocotb.parametrize((("idle_rate", "stall_rate"), [(0.0, 0.0), (0.4, 0.5)]))
async def outputs_match_model(dut: Any, idle_rate: float, stall_rate: float) -> None:
    case = UnitCase(**load_bench_case())
    await reset_dut(dut, "i", sinks=["o"])
    cocotb.start_soon(send_beats(dut, "i", case.input_payloads, idle_rate))
    payloads = await receive_beats(dut, "o", len(case.expected_beats), stall_rate)

    for beat_index, expected in enumerate(case.expected_beats):
        actual = [
            None if value is None else _decode_value(case, payloads[beat_index], index)
            for index, value in enumerate(expected)
        ]
        assert actual == expected, f"beat {beat_index} is {actual}, expected {expected}"
