"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from patchwire.errors import InputError

from . import completion

ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A model file, or a shipped model such as mnist-pcanet.",
        autocompletion=completion.list_models,
    ),
]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A directory of labelled images, IDX files, CIFAR batches or arrays; a .npz, CSV or "
        "Parquet file; or mnist, fashion-mnist, cifar10 or mnist-5k.",
        autocompletion=completion.list_data_sets,
    ),
]
BuildDirectory = Annotated[
    Path, typer.Argument(metavar="BUILD", help="A directory that `build` wrote.")
]
Port = Annotated[
    str,
    typer.Option(
        "--port",
        metavar="PORT",
        help="A serial port, or auto to find it. With no board: virtual simulates the Verilog, "
        "and bitstream the bitstream file.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Limit = Annotated[
    int | None,
    typer.Option("--limit", metavar="N", min=1, help="Use only N images, from every class."),
]
Lanes = Annotated[
    str,
    typer.Option(
        "--lanes", metavar="N|max", help="Pixels per clock; max is the widest design that fits."
    ),
]
_BOARD_OPTION = typer.Option(
    "--board",
    metavar="BOARD",
    help="ulx3s-85f, ulx3s-45f, ulx3s-25f, ulx3s-12f, icebreaker or tang-nano-9k.",
    autocompletion=completion.list_boards,
)
Board = Annotated[str, _BOARD_OPTION]
OptionalBoard = Annotated[str | None, _BOARD_OPTION]


def parse_lanes(text: str) -> int | Literal["max"]:
    if text.lower() == "max":
        return "max"
    if not text.isdecimal() or len(text) > 9 or int(text) < 1:
        raise InputError(f"--lanes takes a positive integer, or max, not {text!r}.")
    return int(text)
