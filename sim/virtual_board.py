"""A transport to a build's Verilog, simulated with Verilator."""

import select
import struct
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import override

from patchwire.boards.link.gateware.device import MODULE
from patchwire.boards.link.host.transport import SimulatedTransport
from patchwire.errors import HardwareError

from .verilator import Source, compile_program
from .verilog_sanitiser import sanitise_verilog

_REQUEST, _RESPONSE = struct.Struct("=dII"), struct.Struct("=dII")  # as in virtual_board.cpp
_MIN_STEP_S = 1e-6
_STEP_TIMEOUT_S = 300  # wall-clock time for one step

# Verilator evaluates all logic that depends on an input at every edge of every clock. The core's
# reset is registered so that the cost of the link's edges is independent of the core's size.
_TOP = f"""
module virtual_board(
    input link_clk, clk, reset, rx_valid, tx_ready, input [7:0] rx_payload,
    output rx_ready, tx_valid, busy, error, link_working, core_working, output [7:0] tx_payload);
  reg rst = 1;
  always @(posedge clk) rst <= reset;
  {MODULE} device(
      .i__valid(rx_valid), .i__ready(rx_ready), .i__payload(rx_payload),
      .o__valid(tx_valid), .o__ready(tx_ready), .o__payload(tx_payload),
      .link_rst(reset), .alive(), .*);
endmodule
"""


def compile_board(verilog: str, models: Sequence[Source] = (), optimise: int = 1) -> Path:
    """Compile a :class:`VirtualBoard`'s program. ``verilog`` is untrusted, unlike ``models``."""
    main_source = Path(__file__).with_suffix(".cpp")
    sources = [sanitise_verilog(verilog, "The build's device.v"), _TOP]
    return compile_program(sources, "virtual_board", main_source, models, optimise=optimise)


class VirtualBoard(SimulatedTransport):
    """Bytes reach the design at the baud rate with no flow control, as behind a real UART.

    ``latency_s`` is the USB round-trip time.
    """

    def __init__(
        self, program: Path, link_hz: float, core_hz: float, baudrate: int, latency_s: float = 0
    ) -> None:
        super().__init__("virtual", baudrate, latency_s)
        self.busy = self.error = False  # the LEDs
        self._unsent_bytes = bytearray()
        command = [str(word) for word in (program, link_hz, core_hz, baudrate, latency_s / 2)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    @override
    def write(self, data: bytes) -> None:
        self._unsent_bytes += data

    @override
    def close(self) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.__exit__(None, None, None)

    def pulse_reset(self) -> None:
        self._run_step(0, reset=True)

    @override
    def _advance_time(self, deadline_s: float) -> None:
        self._run_step(min(max(deadline_s - self._time_s, _MIN_STEP_S), self.READ_TIMEOUT_S))

    def _run_step(self, duration_s: float, reset: bool = False) -> None:
        """Simulate for ``duration_s``, or until the end of a frame reaches the host."""
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        header = b""
        with suppress(BrokenPipeError):
            stdin.write(_REQUEST.pack(duration_s, len(self._unsent_bytes), reset))
            stdin.write(self._unsent_bytes)
            stdin.flush()
            if select.select([stdout], [], [], _STEP_TIMEOUT_S)[0]:
                header = stdout.read(_RESPONSE.size)
        if len(header) < _RESPONSE.size or header.startswith((b"%Error", b"%Warning")):
            raise HardwareError(
                "The virtual board's simulator exited or timed out. Build it again."
            )
        self._time_s, byte_count, leds = _RESPONSE.unpack(header)
        self.busy, self.error = bool(leds & 1), bool(leds & 2)
        self._unsent_bytes.clear()
        self._received_bytes += stdout.read(byte_count)
