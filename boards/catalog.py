"""The built-in boards, and custom boards from Python files."""

import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path

from amaranth_boards import icebreaker, tang_nano_9k, ulx3s

from patchwire.errors import InputError, PatchwireError

from .board import Board

_FT231X, _FT2232 = (0x0403, 0x6015), (0x0403, 0x6010)


@cache
def get_known_boards() -> dict[str, Board]:
    boards = [
        Board.from_platform(
            getattr(ulx3s, f"ULX3S_{size}F_Platform")(),
            f"ulx3s-{size}f",
            baud=3_000_000,
            # A low gpio0 lets the ESP32's firmware reconfigure the FPGA. From v3.1.6 these two pins
            # are gpio22 and gpio0 instead, so a weak pull-up is all that is safe on every revision.
            pulled_high=["esp32.gpio0", "esp32.en"],
            usb_ids=(_FT231X,),
            loader="ulx3s",
            usb_description="ULX3S",
        )
        for size in (85, 45, 25, 12)
    ]
    boards.append(
        Board.from_platform(
            icebreaker.ICEBreakerPlatform(),
            "icebreaker",
            baud=3_000_000,
            usb_ids=(_FT2232,),
            usb_interface=1,
            loader="ice40_generic",
            usb_description="iCEBreaker",
            flash_only=True,
        )
    )
    tang_nano = Board.from_platform(
        tang_nano_9k.TangNano9kPlatform(),
        "tang-nano-9k",
        baud=3_000_000,
        usb_ids=(_FT2232,),
        usb_interface=1,
        loader="tangnano9k",
        usb_description="SIPEED",
    )
    # The LEDs' bank runs at 1.8 V, not at the 3.3 V that amaranth-boards specifies.
    leds = tuple(replace(led, attrs={"IO_TYPE": "LVCMOS18"}) for led in tang_nano.leds)
    boards.append(replace(tang_nano, leds=leds))
    return {board.name: board for board in boards}


def find_board(name: str | Path | Board) -> Board:
    """Return a built-in board by name, or run a Python file that sets ``board``."""
    if isinstance(name, Board):
        return name
    if Path(name).suffix == ".py":
        return _load_board_file(Path(name))
    if (board := get_known_boards().get(str(name).lower())) is None:
        raise InputError(
            f"There is no board called {str(name)!r}. Choose from {', '.join(get_known_boards())}, "
            "or give a .py file that describes a custom board."
        )
    return board


def _load_board_file(path: Path) -> Board:
    if not path.is_file():
        raise InputError(f"The board file {path} does not exist.")
    try:
        board = runpy.run_path(str(path)).get("board")
    except PatchwireError:
        raise
    except Exception as error:
        raise InputError(f"The board file {path} failed: {error!r}") from error
    if not isinstance(board, Board):
        raise InputError(f"The board file {path} must set board = Board.from_platform(...).")
    return board
