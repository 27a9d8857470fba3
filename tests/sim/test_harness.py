"""The harness must be able to fail, under both simulators."""

from pathlib import Path

import cocotb
import pytest

from patchwire.sim.harness import load_bench_case, run_bench
from patchwire.sim.streams import receive_beats, reset_dut, send_beats

REGISTER = """
module stage(input clk, input rst, input [7:0] i__payload, input i__valid, output i__ready,
             output reg [7:0] o__payload, output reg o__valid, input o__ready);
  assign i__ready = !o__valid || o__ready;
  always @(posedge clk) begin
    if (i__ready) o__payload <= i__payload;
    if (i__ready) o__valid <= i__valid;
    if (rst) o__valid <= 0;
  end
endmodule
"""
DATA = list(range(100))


@cocotb.test(timeout_time=100, timeout_unit="us")
@cocotb.parametrize(pause_rate=[0.0, 0.5])
async def forwards_all_data(dut, pause_rate):
    await reset_dut(dut, "i", sinks=["o"])
    cocotb.start_soon(send_beats(dut, "i", DATA, pause_rate))
    assert await receive_beats(dut, "o", len(load_bench_case()), pause_rate) == load_bench_case()


def run_register_bench(verilog=REGISTER, expected=DATA, simulator="icarus", **options):
    return run_bench(verilog, "stage", Path(__file__), expected, simulator=simulator, **options)


@pytest.mark.parametrize("simulator", ["verilator", "icarus"])
def test_bench_passes_only_with_expected_data(simulator):
    assert run_register_bench(simulator=simulator) == 2
    with pytest.raises(AssertionError, match="did not pass"):
        run_register_bench(expected=DATA[::-1], simulator=simulator)


@pytest.mark.parametrize(
    ("arguments", "error_pattern"),
    [
        ({"expected": DATA[:-1]}, "more than 99"),
        ({"verilog": REGISTER.replace("if (i__ready) o__payload", "o__payload")}, "stalled"),
        ({"verilog": REGISTER.replace("if (rst) o__valid <= 0;", "")}, "did not pass"),
        ({"test_filter": "no_such_test"}, "tests ran|did not finish"),
    ],
    ids=["extra beat", "unstable payload", "undefined output", "no tests"],
)
def test_injected_fault_fails_the_bench(arguments, error_pattern):
    with pytest.raises(AssertionError, match=error_pattern):
        run_register_bench(**arguments)
