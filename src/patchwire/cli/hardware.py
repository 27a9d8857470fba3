"""What the hardware commands share: the options that select a device, and a build's summary."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from patchwire.errors import InputError

if TYPE_CHECKING:
    from patchwire.boards.build import Build
    from patchwire.boards.device import DeviceSpec
    from patchwire.model.model import Model

Features = Annotated[
    bool,
    typer.Option("--features", help="Output the histograms or extrema, instead of the scores."),
]
WindowClassifier = Annotated[
    bool,
    typer.Option(
        "--window-classifier",
        help="For a detector: the core that scores one window, instead of the scanner.",
    ),
]
Frame = Annotated[
    str | None, typer.Option(metavar="WIDTHxHEIGHT", help="A detector's frame. Default: 320x240.")
]
Scales = Annotated[
    str | None,
    typer.Option(
        metavar="N|LIST",
        help="How many sizes of object to look for (5 run from 1 to 3 windows), or a list such "
        "as 1,1.5,2. Default: all that the frame holds.",
    ),
]
Stride = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Pixels between windows. Default: 4 for 28×28 windows."),
]


def parse_device_spec(
    model: Model,
    features: bool,
    window_classifier: bool,
    frame: str | None,
    scales: str | None,
    stride: int | None,
) -> DeviceSpec:
    from patchwire.boards.device import CoreSpec, ScannerSpec
    from patchwire.model.task import Task

    has_scanner_options = (frame, scales, stride) != (None, None, None)
    if window_classifier and has_scanner_options:
        raise InputError("--window-classifier takes no --frame, --scales or --stride.")
    if window_classifier or not (has_scanner_options or model.task is Task.DETECTION):
        return CoreSpec(features)
    spec = ScannerSpec.from_model(model, parse_frame(frame), parse_scales(scales), stride)
    if features:
        raise InputError("A scanner outputs hits, so --features needs --window-classifier.")
    return spec


def parse_frame(text: str | None) -> tuple[int, int]:
    """Return (rows, columns)."""
    if text is None:
        from patchwire.boards.device import DEFAULT_FRAME

        return DEFAULT_FRAME
    if not (size := re.fullmatch(r"(\d{1,9})[xX×](\d{1,9})", text)):
        raise InputError(f"--frame takes a width and a height, such as 320x240, not {text!r}.")
    return int(size[2]), int(size[1])


def parse_scales(text: str | None) -> int | list[float] | None:
    if text is None:
        return None
    try:
        return int(text) if text.isdecimal() else [float(x) for x in text.rstrip(",").split(",")]
    except ValueError:
        raise InputError(
            f"--scales takes a count, such as 5, or a list, such as 1,1.5,2; not {text!r}."
        ) from None


def format_build_rows(build: Build) -> list[tuple[str, str]]:
    from patchwire.hw.resources import RESOURCE_NAMES

    available = build.board.budget.available.counts()
    return [
        (
            "Bitstream",
            f"{build.bitstream}, for {build.board.name}" + "; verified" * build.is_verified,
        ),
        *(
            (
                RESOURCE_NAMES[name][0].upper() + RESOURCE_NAMES[name][1:],
                format_utilisation(used, available[name]),
            )
            for name, used in build.resources.counts().items()
            if used
        ),
        ("Clock", f"{build.clock_mhz:.2f} MHz; timing is met up to {build.fmax_mhz:.2f}"),
        (
            "Core's rate",
            f"{build.images_per_s:,.0f} {build.device.input_name}s a second, "
            f"at {build.cycles_per_image:,} cycles each",
        ),
    ]


def format_utilisation(used: int, available: int) -> str:
    return f"{used:,} of {available:,} ({used / available:.0%})"
