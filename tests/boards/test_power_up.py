"""The whole top level in four states, from power-up, with the host's driver on its pins."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from patchwire.boards.build import plan_for
from patchwire.boards.catalog import find_board
from patchwire.boards.device import CoreDevice
from patchwire.boards.link.host.connection import Connection
from patchwire.boards.toolchain.clocks import select_requested_clock
from patchwire.boards.toolchain.netlist import synthesise_simulation_sources
from patchwire.boards.top import TOP, generate_top_verilog
from patchwire.errors import HardwareError
from patchwire.sim.icarus import compile_icarus

TEST_DIRECTORY = Path(__file__).parent
BOARDS = ["ulx3s-85f", "icebreaker", "tang-nano-9k"]
STEP_NS = 25_000


class PinLevelPort:
    """A serial port whose other end is power_up.v."""

    name, reply_timeout_s = "the pins", 2e-4

    def __init__(self, board, sources, directory):
        other_pins = [pin for pin in board.pins if pin.startswith(("led", "high"))]
        macros = {
            "OTHER_PINS": ", ".join(f".{pin}(others[{n}])" for n, pin in enumerate(other_pins)),
            "OTHER_MASK": f"4'd{2 ** len(other_pins) - 1}",
            "OSCILLATOR_MHZ": board.oscillator_mhz,
            "BAUD": board.baud,
            "STEP_NS": STEP_NS,
        }
        header = "".join(f"`define {name} {value}\n" for name, value in macros.items())
        *models, design = sources
        design = re.sub(r"\b(EHXPLLL|SB_PLL40_2_PAD|rPLL) #", r"test_\1 #", design)
        sources = [
            header,
            *models,
            design,
            TEST_DIRECTORY / "plls.v",
            TEST_DIRECTORY / "power_up.v",
        ]
        command = compile_icarus(sources, "bench", directory)
        self.process = subprocess.Popen(
            command, cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.baudrate, self.step_count, self.core_mhz = board.baud, 0, None
        self.transmit_buffer, self.receive_buffer = b"", b""
        self.sleep(1e-4)  # until the design has left reset

    @property
    def in_waiting(self):
        return len(self.receive_buffer)

    def get_time(self):
        return self.step_count * STEP_NS / 1e9

    def write(self, data):
        self.transmit_buffer += data

    def read(self, size):
        if size and not self.receive_buffer:
            self.sleep(1e-9)
        data, self.receive_buffer = self.receive_buffer[:size], self.receive_buffer[size:]
        return data

    def sleep(self, seconds):
        end = self.get_time() + seconds
        while self.get_time() < end:
            print(
                len(self.transmit_buffer),
                *self.transmit_buffer,
                file=self.process.stdin,
                flush=True,
            )
            self.transmit_buffer, self.step_count = b"", self.step_count + 1
            while (words := self.process.stdout.readline().split())[0] == "byte":
                self.receive_buffer += bytes([int(words[1])])
            assert words[0] == "mhz", " ".join(words)
            self.core_mhz = float(words[1])

    def close(self):
        self.process.kill()
        self.process.communicate()


def run_self_test(model, board, directory, synthesised=False, edit_verilog=lambda verilog: verilog):
    """Connecting reads every weight back, and compares four images with the golden model."""
    plan, clock = plan_for(model.pipeline, board), select_requested_clock(board, 17)
    verilog = edit_verilog(
        CoreDevice(plan).generate_bridge_verilog(board.primitives)
        + generate_top_verilog(board, clock)
    )
    sources = (
        synthesise_simulation_sources(verilog, TOP, board)
        if synthesised
        else [*board.simulation_models, verilog]
    )
    port = PinLevelPort(board, sources, directory)
    with Connection(lambda: port, plan, board.link_hz, clock.mhz * 1e6) as connection:
        assert port.core_mhz == pytest.approx(clock.mhz, rel=1e-3)
        assert connection.traffic.retransmission_count == 0
        return connection.weights_sent


@pytest.mark.parametrize("name", BOARDS)
def test_source_starts_with_its_weights_and_no_x(name, tiny_model, tmp_path):
    assert run_self_test(tiny_model(), find_board(name), tmp_path) == 0


@pytest.mark.parametrize("name", BOARDS)
def test_netlist_starts_with_its_weights_and_no_x(name, tiny_model, tmp_path, request):
    if name != "icebreaker":
        request.getfixturevalue("slow_only")
    assert run_self_test(tiny_model(), find_board(name), tmp_path, synthesised=True) == 0


def test_fast_oscillator_is_divided_for_the_link(tiny_model, tmp_path):
    board = replace(find_board("ulx3s-85f"), link_hz=12_500_000, divider=4)
    assert run_self_test(tiny_model(), board, tmp_path) == 0


def test_uninitialised_registers_are_detected(tiny_model, tmp_path):
    def remove_initial_values(verilog):
        return re.sub(r"(?m)^(  reg .*) = .*;", r"\1;", verilog)

    with pytest.raises((AssertionError, HardwareError), match="X "):
        run_self_test(
            tiny_model(), find_board("icebreaker"), tmp_path, edit_verilog=remove_initial_values
        )
