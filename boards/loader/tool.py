"""Runs openFPGALoader, and explains its failures."""

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from patchwire.errors import HardwareError, ToolError

LOADER = "openFPGALoader"
MIN_LOADER_VERSION = (0, 10)  # the first with --scan-usb and --busdev-num
INSTALL_LOADER = {
    "darwin": "brew install openfpgaloader",
    "win32": "pacman -S mingw-w64-ucrt-x86_64-openFPGALoader  # in MSYS2",
}.get(sys.platform, "sudo apt install openfpgaloader")

NO_DEVICE_MESSAGE = (
    "No {board} is on USB. Plug it in with a cable that carries data. "
    "Without a board, try `patchwire compare` with --port virtual."
)
PERMISSION_MESSAGE = (
    "No permission for the USB device of the {board}. `patchwire doctor` gives the command "
    "that allows it."
)

# The slowest operation is writing a ULX3S's flash, as its USB chip bit-bangs the JTAG pins.
_TIMEOUT_S = 900
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# For an iCE40 or a Gowin chip it reports these, yet exits with status 0.
_FAILURE = re.compile(r"\bFAIL\b|\bFail$|^Error\b|^timeout$|Verification failed|aborting", re.M)
_HINTS = {
    r"device not found|No \w+ devices? found": NO_DEVICE_MESSAGE,
    r"usb_open\(\) failed|LIBUSB_ERROR_ACCESS|[Pp]ermission denied": PERMISSION_MESSAGE,
    r"unable to claim|LIBUSB_ERROR_BUSY": (
        "The {board} is busy. Close the program that uses it: another loader, or a serial terminal."
    ),
    r"mismatch between target's idcode": (
        "The board on USB has another chip than a {board}. Build again with its own --board."
    ),
    r"cannot find board": (
        f"This {LOADER} does not support the {{board}}. Upgrade it, or choose the board's loader "
        f"from `{LOADER} --list-boards`."
    ),
    r"no device found|TDO is stuck": (
        "A USB cable was found, but no chip responds on it. Check that the {board} has power."
    ),
    r"block protection is set": (
        "The flash of the {board} is write-protected, and was not changed. "
        "--unprotect-flash disables the protection for this write."
    ),
}


@dataclass(frozen=True)
class LoaderResult:
    status: int
    output: str

    def check_success(self, board_name: str) -> None:
        if self.status or _FAILURE.search(self.output):
            raise self.create_error(board_name)

    def create_error(self, board_name: str) -> HardwareError:
        hint = next(
            (text for pattern, text in _HINTS.items() if re.search(pattern, self.output)),
            "Loading failed. Unplug the {board}, plug it in and load again.",
        )
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        # A dump of the status register can follow the line that names the failure.
        summary = dict.fromkeys([*filter(_FAILURE.search, lines[:-3]), *lines[-3:]])
        return HardwareError(
            f"{hint.format(board=board_name)}\n{LOADER} output: {'; '.join(summary)}"
        )


def run_loader(
    arguments: Sequence[str], directory: Path | None = None, timeout_s: float = _TIMEOUT_S
) -> LoaderResult:
    """Give file names relative to ``directory``: any path with ".svf" in it is run as SVF."""
    if (program := shutil.which(LOADER)) is None:
        raise ToolError(f"{LOADER} is not on PATH. Install it with: {INSTALL_LOADER}")
    try:
        process = subprocess.run(
            [Path(program).absolute(), *arguments],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise HardwareError(
            f"{LOADER} did not finish in {timeout_s} s. Unplug the board, plug it in and try again."
        ) from None
    return LoaderResult(process.returncode, _COLOUR.sub("", process.stdout))


def check_loader_version() -> str:
    """Return the installed version, or raise ``ToolError`` if it cannot select a USB device."""
    version = re.search(r"v(\d+)\.(\d+)\S*", run_loader(["-V"], timeout_s=10).output)
    if version is None:
        raise ToolError(f"{LOADER} does not run. Install it with: {INSTALL_LOADER}")
    if (int(version[1]), int(version[2])) < MIN_LOADER_VERSION:
        raise ToolError(
            f"{LOADER} {version[0]} cannot select a USB device. "
            f"Upgrade it to v{'.'.join(map(str, MIN_LOADER_VERSION))} or later."
        )
    return version[0].removeprefix("v")
