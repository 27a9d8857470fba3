"""cocotbext-uart drives the top level's pins, for the host's own driver."""

from pathlib import Path

import cocotb
import numpy as np
import pytest
from amaranth import ClockSignal, Const
from cocotb.clock import Clock
from cocotb.task import bridge, resume
from cocotb.triggers import Timer
from cocotb.utils import get_sim_time
from cocotbext.uart import UartSink, UartSource

from patchwire.boards.link.host.connection import Connection
from patchwire.boards.link.protocol import Command, Request, encode_frame
from patchwire.boards.toolchain.clocks import select_initial_clock
from patchwire.boards.top import TOP, generate_top_verilog
from patchwire.errors import HardwareError
from patchwire.hw.plan import Plan
from patchwire.sim.harness import load_bench_case, run_bench


class PinTransport:
    """A transport to the simulated pins."""

    name, reply_timeout_s = "the pins", 2e-4

    def __init__(self, dut, baudrate, baud_error=0):
        # cocotbext-uart truncates the bit time to whole nanoseconds.
        bit_ns = (np.floor if baud_error > 0 else np.ceil)(1e9 / baudrate / (1 + baud_error))
        self.baudrate, true_baud = baudrate, 1e9 / (bit_ns + 0.01)
        self.source, self.sink = UartSource(dut.rx, true_baud), UartSink(dut.tx, true_baud)
        self.source.log.setLevel("WARNING")
        self.sink.log.setLevel("WARNING")
        self.time, self.in_waiting = get_sim_time("sec"), 0

    def get_time(self):
        return self.time

    @resume
    async def write(self, data):
        self.source.write_nowait(data)

    @resume
    async def read(self, size):
        await Timer(40, "us")
        self.time = get_sim_time("sec")
        return bytes(self.sink.read_nowait())

    @resume
    async def sleep(self, seconds):
        await Timer(seconds, "sec", round_mode="ceil")
        self.time = get_sim_time("sec")

    def close(self):
        pass


async def start_clock(dut, link_hz):
    dut.rx.value = 1
    Clock(dut.oscillator, 2 * round(5e11 / link_hz), "ps", impl="gpi").start()
    await Timer(60, "us")


async def run_images(dut, baud_error):
    """Return the board's scores, the golden model's, and the retransmission count."""
    (pipeline, fabric, parameters), images, link_hz, baud = load_bench_case()
    await start_clock(dut, link_hz)
    transport = PinTransport(dut, baud, baud_error)

    def run_session():
        plan = Plan.from_pipeline(pipeline, fabric, parameters)
        with Connection(transport, plan, link_hz, link_hz) as board:
            actual = board.compute(images)
        return actual, pipeline.compute(images), board.traffic.retransmission_count

    return await bridge(run_session)()


# It runs first, since it expects the state after power-up.
@cocotb.test()
async def check_leds(dut):
    _, _, link_hz, baud = load_bench_case()
    await start_clock(dut, link_hz)
    transport = PinTransport(dut, baud)

    async def sample_leds(count):
        dut.device.blink_counter.value = count  # a blink takes too many cycles to wait for
        await Timer(200, "us")
        return [int(led.value) for led in (dut.led0, dut.led1, dut.led2)]

    assert await sample_leds(0) == [0, 0, 0]
    assert await sample_leds(2**23 - 100) == [1, 0, 0]
    transport.source.write_nowait(
        encode_frame(Request(Command.HELLO).encode_message(0)) + b"noise\0"
    )
    assert await sample_leds(0) == [0, 1, 1]
    assert await sample_leds(2**19) == [0, 0, 1]


@cocotb.test()
@cocotb.parametrize(baud_error=[-0.02, 0.02])
async def check_results_at_2_percent_baud_error(dut, baud_error):
    actual, expected, retransmission_count = await run_images(dut, baud_error)
    np.testing.assert_array_equal(actual, expected)
    assert retransmission_count == 0


@cocotb.test()
async def check_failure_at_12_percent_baud_error(dut):
    with pytest.raises(HardwareError):
        await run_images(dut, 0.12)


# The iCEBreaker has only 4 clocks per bit and two LEDs. The ULX3S has a fractional clock count.
@pytest.mark.parametrize(
    ("name", "test_filter"),
    [("ice40", "check_(results|failure)"), ("free-running", "check_(leds|results)")],
)
def test_uart_baud_tolerance_and_leds(get_testbench, name, test_filter, monkeypatch):
    def add_pll_bypass(self, m, pad, pin, mhz, setting, raw):
        m.d.comb += [raw.eq(pad), ClockSignal("core").eq(pad)]
        return Const(1)

    testbench = get_testbench(name)
    board, plan = testbench.board, testbench.plan
    monkeypatch.setattr(type(board.chip), "add_pll", add_pll_bypass)
    sources = [
        testbench.verilog,
        generate_top_verilog(board, select_initial_clock(board)),
        *board.simulation_models,
    ]
    design = plan.pipeline, plan.fabric, plan.parameters
    case = design, testbench.create_images(2), board.link_hz, board.baud
    run_bench(sources, TOP, Path(__file__), case, test_filter=test_filter, test_count=3)
