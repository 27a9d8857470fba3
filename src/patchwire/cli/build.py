from pathlib import Path
from typing import Annotated

import typer

from .hardware import (
    Features,
    Frame,
    Scales,
    Stride,
    WindowClassifier,
    format_build_rows,
    parse_device_spec,
)
from .options import Board, Json, Lanes, ModelName, parse_lanes
from .output import format_table, print_result


def command(
    model_name: ModelName,
    board: Board,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="BUILD", help="The build directory to write.")
    ],
    lanes: Lanes = "1",
    features: Features = False,
    clock: Annotated[
        float | None,
        typer.Option(
            metavar="MHZ", help="The core's clock. Default: the fastest that meets timing."
        ),
    ] = None,
    seeds: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=1000, help="Placements to try, for a faster clock."),
    ] = 1,
    quick: Annotated[
        bool, typer.Option("--quick", help="Finish sooner, with a clock up to a third slower.")
    ] = False,
    frame: Frame = None,
    scales: Scales = None,
    stride: Stride = None,
    window_classifier: WindowClassifier = False,
    as_json: Json = False,
) -> None:
    """Make a verified bitstream that meets timing. A detector becomes a scanner of frames."""
    from patchwire.boards.build import build
    from patchwire.model.model_file import load_model

    model = load_model(model_name)
    spec = parse_device_spec(model, features, window_classifier, frame, scales, stride)
    result = build(
        model, board, output, parse_lanes(lanes), clock, seeds=seeds, quick=quick, spec=spec
    )
    print_result(as_json, result.get_summary(), format_table((), format_build_rows(result)))
