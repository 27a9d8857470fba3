from pathlib import Path
from typing import Annotated

import typer

from patchwire.errors import InputError

from .options import Json
from .output import print_result


def command(
    build_directory: Annotated[
        Path, typer.Argument(metavar="BUILD", help="A directory that `build` wrote.")
    ],
    flash: Annotated[
        bool, typer.Option("--flash", help="Write the board's flash, to persist after power-off.")
    ] = False,
    usb_device: Annotated[
        str | None,
        typer.Option(
            metavar="BUS:ADDRESS",
            help="The USB device to program. Default: the one that identifies as the board.",
        ),
    ] = None,
    flash_offset: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help="Where to write the flash. Default: past any bootloader."
        ),
    ] = None,
    unprotect_flash: Annotated[
        bool, typer.Option("--unprotect-flash", help="Write even to write-protected flash.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Program the board."""
    from patchwire.boards.build_directory import Build
    from patchwire.boards.loader import load

    build = Build.open(build_directory)
    offset = load(
        build,
        flash,
        usb_device=usb_device,
        flash_offset=None if flash_offset is None else _parse_offset(flash_offset),
        unprotect_flash=unprotect_flash,
    )
    name, bitstream, in_flash = build.board.name, build.bitstream, offset is not None
    print_result(
        as_json,
        {"board": name, "bitstream": bitstream, "flash": in_flash, "flash_offset": offset},
        f"Wrote {bitstream} to the flash of {name}{f', at {offset:#x}' if offset else ''}."
        if in_flash
        else f"Loaded {bitstream} into {name}, until power-off. --flash makes it persistent.",
    )


def _parse_offset(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise InputError(f"--flash-offset takes an address like 0x200000, not {text!r}.") from None
