"""Checks of the host's tools and USB permissions, each with the command that fixes a failure."""

import getpass
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from serial.tools import list_ports

from patchwire.boards.loader.tool import INSTALL_LOADER, LOADER, check_loader_version
from patchwire.cache import get_cache_directory
from patchwire.errors import PatchwireError
from patchwire.hw.tools.runner import Tool

from .board import Board

_RELOAD_UDEV = "sudo udevadm control -R && sudo udevadm trigger"
_USB_NODES = Path("/dev/bus/usb")


@dataclass(frozen=True)
class Check:
    """The field names are keys of ``doctor --json``."""

    name: str
    ok: bool
    found: str  # the detected version or state
    fix: str = ""  # a command line
    required: bool = False  # even with no board


def check_build_tools() -> Iterator[Check]:
    for package in dict.fromkeys(tool.package for tool in Tool):
        try:
            yield Check(package, True, metadata.version(package), required=True)
        except metadata.PackageNotFoundError:
            fix = shlex.join([sys.executable, "-m", "pip", "install", package])
            yield Check(package, False, "missing", fix, required=True)


def check_cache() -> Check:
    try:
        directory = get_cache_directory()
    except OSError as error:
        directory = Path(error.filename)
    if directory.is_dir() and os.access(directory, os.W_OK):
        free_gb = shutil.disk_usage(directory).free / 1e9
        return Check("Cache", True, f"{directory.parent}, {free_gb:.0f} GB free", required=True)
    fix = 'export PATCHWIRE_CACHE="$HOME/patchwire-cache"'
    return Check("Cache", False, f"cannot write {directory}", fix, required=True)


def check_loader() -> Check:
    if shutil.which(LOADER) is None:
        return Check(LOADER, False, "missing; only `load` needs it", INSTALL_LOADER)
    try:
        return Check(LOADER, True, check_loader_version())
    except (OSError, PatchwireError) as error:
        return Check(LOADER, False, str(error), INSTALL_LOADER)


def check_boards(boards: Sequence[Board]) -> Iterator[Check]:
    """Check the serial port and USB node of each connected device with these boards' IDs."""
    has_board = False
    for port in sorted(list_ports.comports()):
        if names := [board.name for board in boards if (port.vid, port.pid) in board.usb_ids]:
            has_board = True
            yield _check_port(port.device, " or ".join(names))
            if sysfs := getattr(port, "usb_device_path", None):  # Linux
                yield _check_usb(Path(sysfs), port.vid or 0, port.pid or 0)
    if not has_board:
        yield Check("Board", True, "none on USB; --port virtual needs none")


def _check_port(device: str, board_names: str) -> Check:
    if os.name == "nt" or os.access(device, os.R_OK | os.W_OK):
        return Check(device, True, f"may be {board_names}")
    fix = shlex.join(["sudo", "usermod", "-aG", Path(device).group(), getpass.getuser()])
    return Check(device, False, "permission denied", f"{fix}  # then log out and in")


def _check_usb(sysfs: Path, vendor: int, product: int) -> Check:
    bus, device = (int((sysfs / name).read_text()) for name in ("busnum", "devnum"))
    node = _USB_NODES / f"{bus:03}" / f"{device:03}"
    if os.access(node, os.R_OK | os.W_OK):
        return Check(str(node), True, "accessible to `load`")
    ids = f'ATTRS{{idVendor}}=="{vendor:04x}", ATTRS{{idProduct}}=="{product:04x}"'
    rule = f'{ids}, GROUP="plugdev", MODE="0660", TAG+="uaccess"'
    # uaccess only works from a rule that sorts before 73.
    rule_path = f"/etc/udev/rules.d/70-patchwire-{vendor:04x}-{product:04x}.rules"
    fix = f"echo '{rule}' | sudo tee {rule_path} && {_RELOAD_UDEV}"
    return Check(str(node), False, "permission denied for `load`", fix)
