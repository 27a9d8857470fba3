"""Programs a board with a build's bitstream, with openFPGALoader."""

from patchwire.boards.board import Board
from patchwire.boards.build_directory import Build
from patchwire.boards.verification.precondition import require_verified
from patchwire.errors import InputError
from patchwire.progress import track_task

from .flash import find_flash_offset
from .tool import LOADER, check_loader_version, run_loader
from .usb import DFU_CABLE, find_cable, select_usb_device

_ERASE_BLOCK_BYTES = 0x10000
_MAX_FLASH_BYTES = 2**24  # 3-byte addresses wrap around to 0 here


def load(
    build: Build,
    flash: bool = False,
    *,
    usb_device: str | None = None,
    flash_offset: int | None = None,
    unprotect_flash: bool = False,
) -> int | None:
    """Configure the chip until power-off or, with ``flash``, for every power-up from now on.

    ``usb_device`` is a ``"BUS:ADDRESS"``, by default that of the only device that identifies itself
    as the board. ``flash_offset`` is by default past any bootloader. Return the offset written, or
    ``None`` if the flash was not written.
    """
    board, bitstream = build.board, build.bitstream.absolute()
    require_verified(build)
    if board.loader is None:
        raise InputError(
            f"{board.name} names no loader. Load {bitstream} with the board's own tool, or set "
            f"loader= to its name in `{LOADER} --list-boards` and build again."
        )
    flash = flash or board.flash_only
    if not flash and (flash_offset is not None or unprotect_flash):
        raise InputError("--flash-offset and --unprotect-flash need --flash.")
    check_loader_version()
    cable = find_cable(board)
    if flash_offset:
        _validate_flash_offset(flash_offset, board, cable.name, bitstream.stat().st_size)
    options = ["-b", board.loader]
    if device := select_usb_device(board, cable, usb_device):
        options += ["--busdev-num", device.location]
    if flash:
        if flash_offset is None:
            # Over DFU the bootloader itself does the writing, at an address of its own.
            flash_offset = 0 if cable.name == DFU_CABLE else find_flash_offset(board, options)
        options += ["-f", "--verify", "--offset", str(flash_offset)]
        options += ["--unprotect-flash"] * unprotect_flash
    with track_task(f"{'Writing the flash of' if flash else 'Loading'} {board.name}"):
        run_loader([*options, bitstream.name], bitstream.parent).check_success(board.name)
    return flash_offset


def _validate_flash_offset(offset: int, board: Board, cable_name: str, byte_count: int) -> None:
    # openFPGALoader ignores an offset over DFU, and for the flash inside a GW1N.
    if cable_name == DFU_CABLE or board.chip.part.startswith("GW1N"):
        raise InputError(f"--flash-offset must be 0 for {board.name}, not {offset:#x}.")
    if offset % _ERASE_BLOCK_BYTES or not 0 <= offset <= _MAX_FLASH_BYTES - byte_count:
        raise InputError(
            f"--flash-offset must be a multiple of {_ERASE_BLOCK_BYTES:#x} from 0 to "
            f"{_MAX_FLASH_BYTES - byte_count:#x}, not {offset:#x}."
        )
