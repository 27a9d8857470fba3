from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from patchwire.errors import HardwareError, InputError
from patchwire.outputs import check_replaceable_file

from .hardware import Scales, Stride, parse_scales
from .options import Json
from .output import format_table, print_messages, print_result

if TYPE_CHECKING:
    from patchwire.model.model import Model
    from patchwire.model.scanning import Detection

_MIN_OUTPUT_SIDE = 640  # smaller images are enlarged, so that the labels are legible


def command(
    model_name: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A detector's file or build directory, or mnist-detector."
        ),
    ],
    image_path: Annotated[Path, typer.Argument(metavar="IMAGE", help="An image file.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="PICTURE", help="Save it with labelled boxes."),
    ] = None,
    scales: Scales = None,
    stride: Stride = None,
    threshold: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=-(2**53),
            max=2**53,
            help="Report only scores above this. Default: the model's own.",
        ),
    ] = None,
    port: Annotated[
        str | None,
        typer.Option(
            "--port",
            metavar="PORT",
            help="Scan on the board: a serial port, auto, virtual or bitstream.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Find objects in a larger image."""
    from patchwire.model import montage
    from patchwire.model.model_file import load_model
    from patchwire.model.scanning.detection import get_threshold, scan
    from patchwire.model.scanning.drawing import draw_detections
    from patchwire.model.scanning.frames import open_image

    if output:
        if output.suffix.lower() != ".png":
            raise InputError(f"The output is a PNG file, so its name must end in .png: {output}")
        check_replaceable_file(output, montage.is_patchwire_png)
    if Path(model_name).is_dir():
        if scales or stride:
            raise InputError(
                "A build's scales and stride are fixed. Give them to `patchwire build`."
            )
        model, detections, statistics = _scan_with_build(model_name, image_path, port, threshold)
    elif port:
        raise InputError(f"--port needs a build directory. Make one: patchwire build {model_name}")
    else:
        model, statistics = load_model(model_name), {}
        get_threshold(model)
        detections = scan(model, image_path, parse_scales(scales), stride, threshold)

    if output:
        image = open_image(image_path, replace(model.preparation, shape=(1, 1, 3)))
        zoom = max(_MIN_OUTPUT_SIDE // max(image.size), 1)
        montage.save_png(draw_detections(image, detections, model.classes, zoom), output)
    threshold = get_threshold(model) if threshold is None else threshold
    rows = [(item.label, item.score, *item.box) for item in detections]
    print_result(
        as_json,
        {"detections": list(map(asdict, detections)), "threshold": threshold, **statistics},
        format_table(("Label", "Score", "x", "y", "Width", "Height"), rows) if rows else "",
        f"{len(detections):,} found with a score above {threshold:,}.",
        "The board equals the golden model. Its scanner takes {frames_per_s:,.1f} frames a second, "
        "and its link {link_frames_per_s:,.1f}.".format(**statistics)
        if port
        else "",
    )


def _scan_with_build(
    build_directory: str, image_path: Path, port: str | None, threshold: int | None
) -> tuple[Model, list[Detection], dict[str, Any]]:
    from patchwire.boards.build import Build
    from patchwire.boards.device import ScannerDevice
    from patchwire.hw.scanner.reference import find_frame_mismatch
    from patchwire.model.scanning.detection import create_detections, get_threshold, score_frame
    from patchwire.model.scanning.frames import letterbox_frame, open_image
    from patchwire.sim.connect import connect

    build = Build.open(build_directory)
    model, search = build.model, build.get_device(ScannerDevice).search
    threshold = get_threshold(model) if threshold is None else threshold
    if port and threshold < get_threshold(model):
        raise InputError(f"This board sends only the windows that score above {model.threshold:,}.")
    image = open_image(image_path, model.preparation)
    frame, zoom = letterbox_frame(model, image, search.frame)
    if zoom > 1:
        rows, columns = search.frame
        print_messages(
            f"{image_path} is shrunk {zoom:.3g} times to fit the build's frame of {columns}×{rows}."
        )
    statistics = {}
    if port is None:
        hits = score_frame(model, frame, search)
    else:
        with connect(build, port, ScannerDevice) as board:
            start_time = board.transport.get_time()
            result = board.scan(frame)
            rate = 1 / (board.transport.get_time() - start_time)
            if mismatch := find_frame_mismatch(board.plan, frame, result):
                raise HardwareError(f"The board differs from the golden model: {mismatch}.")
        hits = result.hits
        statistics = {
            "mismatches": 0,
            "frames_per_s": build.images_per_s,
            "link_frames_per_s": rate,
        }
    return model, create_detections(model, hits, search, threshold, image.size, zoom), statistics
