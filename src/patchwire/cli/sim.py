from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from patchwire.errors import HardwareError

from .hardware import Features, Frame, Scales, Stride, WindowClassifier, parse_device_spec
from .options import Data, Json, Lanes, ModelName, OptionalBoard, parse_lanes
from .output import format_table, print_messages, print_result

if TYPE_CHECKING:
    from patchwire.sim.core import SimulationResult

_DEFAULT_FRAME_COUNT = 4


def command(
    model_name: ModelName,
    data: Data,
    board_name: OptionalBoard = None,
    lanes: Lanes = "1",
    features: Features = False,
    netlist: Annotated[
        bool, typer.Option("--netlist", help="Simulate the synthesised netlist. Needs --board.")
    ] = False,
    waveform: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a VCD of the first mismatch, or of two images."),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="Use only N images, from every class. For a scanner, the number of frames "
            f"(default: {_DEFAULT_FRAME_COUNT}).",
        ),
    ] = None,
    frame: Frame = None,
    scales: Scales = None,
    stride: Stride = None,
    window_classifier: WindowClassifier = False,
    as_json: Json = False,
) -> None:
    """Simulate the core, or a detector's scanner, and compare every output with the golden model's.

    A scanner runs on frames that are composed of DATA's images.
    """
    import numpy as np

    from patchwire.boards.catalog import find_board
    from patchwire.boards.device import ScannerDevice
    from patchwire.model.data import load_data
    from patchwire.model.model_file import load_model
    from patchwire.sim.core import simulate
    from patchwire.sim.frames import compose_frames, compute_recall

    model, board = load_model(model_name), None if board_name is None else find_board(board_name)
    spec = parse_device_spec(model, features, window_classifier, frame, scales, stride)
    device = spec.plan_device(model, board, parse_lanes(lanes))
    search = device.search if isinstance(device, ScannerDevice) else None
    test = load_data(data).scoring(model, None if search else limit)
    print_messages(*test.notes)
    frames = compose_frames(model, search, test, limit or _DEFAULT_FRAME_COUNT) if search else []
    images = np.stack([item.frame for item in frames]) if search else test.images
    result = simulate(device.plan, images, board, netlist, waveform, model.pipeline.classifier)
    if search:
        metric_name, metric = "recall", compute_recall(model, search, frames, result.hits)
    else:
        assert result.labels is not None
        metric_name, metric = "accuracy", test.compute_accuracy(result.labels)
    rows = [
        (f"{device.input_name.capitalize()}s", f"{result.image_count:,}"),
        (metric_name.capitalize(), f"{metric:.2%}"),
        ("Mismatches", f"{result.mismatches:,} (every {device.output_name} is compared)"),
        ("Rate", f"{result.cycles_per_image:,} cycles per {device.input_name}"),
    ]
    print_result(
        as_json,
        {
            "images": result.image_count,
            "accuracy": metric,
            metric_name: metric,
            "mismatches": result.mismatches,
            "cycles_per_image": result.cycles_per_image,
            "first_mismatch": result.first_mismatch and asdict(result.first_mismatch),
        },
        format_table((), rows + [("Waveform", str(waveform))] * bool(waveform)),
    )
    check_simulation(result, device.input_name)


def check_simulation(result: SimulationResult, input_name: str = "image") -> None:
    if result.mismatches:
        raise HardwareError(
            f"The hardware differs from the golden model on {result.mismatches:,} of "
            f"{result.image_count:,} {input_name}s. The first difference is in "
            f"{result.first_mismatch}."
        )
