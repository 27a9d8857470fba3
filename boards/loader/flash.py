"""Reads a board's flash to find an offset at which a bitstream overwrites no bootloader."""

import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from patchwire.boards.board import Board
from patchwire.errors import HardwareError
from patchwire.progress import track_task

from .tool import run_loader

_HEADER_BYTES = 1024
_USER_IMAGE_OFFSET = 0x200000  # from the ULX3S manual

_ECP5_PREAMBLE = b"\xff\xff\xbd\xb3"
# VERIFY_ID with the IDCODE; the compression dictionary, which Diamond puts here; and
# LSC_PROG_CNTRL0 with the value of control register 0.
_ECP5_CONTROL_REGISTER = re.compile(rb"\xe2\0\0\0.{4}(?:\x02\0\0\0.{8})?\x22\0\0\0(.{4})", re.S)
_ECP5_MULTIBOOT_FLAG = 1 << 20
_ECPMULTI_PADDING = b"\xff" * 256
# An entry of icemulti's table: the preamble, the boot mode, and the command that sets an address.
_ICE40_MULTIBOOT_HEADER = re.compile(rb"\x7e\xaa\x99\x7e\x92\0.\x44\x03", re.S)


def find_flash_offset(board: Board, target_options: Sequence[str]) -> int:
    """Return where to write, or raise ``HardwareError`` if the flash's layout is unknown."""

    def read_header(offset: int) -> bytes:
        return _read_flash(board, target_options, offset)

    if board.chip.family == "ecp5":
        return _find_ecp5_offset(board, read_header)
    if board.chip.family == "ice40" and _ICE40_MULTIBOOT_HEADER.match(read_header(0)):
        raise _create_layout_error(board, "a multiboot table")
    return 0


def _find_ecp5_offset(board: Board, read_header: Callable[[int], bytes]) -> int:
    header = read_header(0)
    if set(header) == {0xFF}:
        return 0
    register = _ECP5_CONTROL_REGISTER.search(header.partition(_ECP5_PREAMBLE)[2])
    if register is None:
        raise _create_layout_error(board, "unrecognised data")
    if not int.from_bytes(register[1]) & _ECP5_MULTIBOOT_FLAG:
        return 0
    # Only the DFU bootloader's layout is known to be safe. LiteX's ordinary bitstreams have the
    # flag too, and Diamond's images can keep a backup bootloader just past the user's offset.
    if header.startswith(_ECPMULTI_PADDING) and _ECP5_PREAMBLE in read_header(_USER_IMAGE_OFFSET):
        return _USER_IMAGE_OFFSET
    raise _create_layout_error(board, "a multiboot bitstream")


def _read_flash(board: Board, target_options: Sequence[str], offset: int) -> bytes:
    options = ["--dump-flash", "--offset", str(offset), "--file-size", str(_HEADER_BYTES)]
    with tempfile.TemporaryDirectory(prefix="patchwire-") as directory:
        path = Path(directory, "flash.bin")
        with track_task(f"Checking the flash of {board.name} for a bootloader"):
            result = run_loader([*target_options, *options, path.name], path.parent)
        # Only the file shows success: the loader reboots the chip afterwards, and prints a failure
        # if the flash is blank, while a failed read does not change its exit status.
        if not path.exists() or len(header := path.read_bytes()) != _HEADER_BYTES:
            raise result.create_error(board.name)
    return header


def _create_layout_error(board: Board, contents: str) -> HardwareError:
    return HardwareError(
        f"The flash of the {board.name} starts with {contents}, which may be a bootloader. Nothing "
        "was written. Give --flash-offset 0 to overwrite it, or the address of the bootloader's "
        f"user image ({_USER_IMAGE_OFFSET:#x} on a ULX3S)."
    )
