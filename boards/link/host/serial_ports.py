"""The serial port transport: discovery by USB IDs, opening, and diagnosis of open errors."""

import errno
import sys
import time
from collections import defaultdict

import serial
from serial.tools import list_ports

from patchwire.boards.board import Board
from patchwire.errors import HardwareError

if sys.platform == "win32":
    TerminalError = ()  # catches nothing
else:
    # Not an OSError. pyserial propagates it if the device disconnects while it is being opened.
    from termios import error as TerminalError

AUTOMATIC = "auto"
# Loading re-enumerates the USB device, and its node appears before its permissions are set.
OPEN_TIMEOUT_S = 4.0


class SerialTransport(serial.Serial):
    """A serial port with the wall clock."""

    reply_timeout_s = 0.25  # covers the latency of the USB adapter and the operating system

    def get_time(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def find_ports(board: Board) -> list[str]:
    """Return the name of the UART of each USB device that has ``board``'s IDs."""
    devices = defaultdict(list)
    for port in sorted(list_ports.comports()):
        if (port.vid, port.pid) in board.usb_ids:
            devices[port.serial_number, (port.location or "").partition(":")[0]].append(port.device)
    # A loader may have detached the serial driver from the interfaces before the UART's.
    return [names[: (board.usb_interface or 0) + 1][-1] for names in devices.values()]


def open_port(name: str, board: Board) -> SerialTransport:
    """Open ``name``, or for ``"auto"`` the board's port, retrying for ``OPEN_TIMEOUT_S``."""
    deadline = time.monotonic() + OPEN_TIMEOUT_S
    while True:
        try:
            return _open_serial_port(
                _find_unique_port(board) if name == AUTOMATIC else name, board.baud
            )
        except HardwareError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _find_unique_port(board: Board) -> str:
    port_names = find_ports(board)
    if not port_names:
        raise HardwareError(
            f"No {board.name} is on USB. Plug it in with a cable that carries data, or name its "
            "port with --port. With --port virtual you need no board."
        )
    if len(port_names) > 1:
        raise HardwareError(
            f"Any of {', '.join(port_names)} may be the board. Choose one with --port."
        )
    return port_names[0]


def _open_serial_port(name: str, baud: int) -> SerialTransport:
    try:
        return SerialTransport(name, baud, timeout=0.02, write_timeout=3, exclusive=True)
    except TerminalError as error:
        raise HardwareError(f"{name} vanished while it was being opened ({error}).") from None
    except (OSError, ValueError) as error:
        code = getattr(error, "errno", None)
        if code in (errno.ENOENT, errno.ENODEV, errno.ENXIO):
            reason = "is not there. Check the name, and that the board is plugged in"
        elif code in (errno.EACCES, errno.EPERM):
            reason = (
                "is forbidden to you. Join its group, usually with `sudo usermod -aG dialout "
                "$USER`, and log in again; `patchwire doctor` gives the exact command"
            )
        elif code in (errno.EBUSY, errno.EAGAIN):
            reason = (
                "is busy. Close the program that uses it: another patchwire, a terminal such as "
                "screen or minicom, or ModemManager"
            )
        else:
            reason = f"is not a serial port that runs at {baud:,} baud ({error})"
        raise HardwareError(f"{name} {reason}.") from None
