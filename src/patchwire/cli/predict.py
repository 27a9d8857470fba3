import csv
import io
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from patchwire.errors import InputError
from patchwire.outputs import check_replaceable_file

from . import completion
from .options import Json
from .output import escape_controls, format_table, print_result

if TYPE_CHECKING:
    from patchwire.boards.build_directory import Build

_BLANK_LABEL = "(blank image)"


def command(
    model_name: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A model file, a shipped model or a build directory.",
            autocompletion=completion.list_models,
        ),
    ],
    image_paths: Annotated[
        list[Path], typer.Argument(metavar="IMAGE", help="Image files, or directories of them.")
    ],
    montage_path: Annotated[
        Path | None,
        typer.Option("--show", metavar="FILE.png", help="Save the preprocessed images."),
    ] = None,
    port: Annotated[
        str | None,
        typer.Option(
            "--port",
            metavar="PORT",
            help="Use the board loaded with the build: a serial port, auto, virtual or bitstream.",
        ),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a CSV table of the scores.")] = False,
    as_json: Json = False,
) -> None:
    """Label image files, with the golden model or on a board."""
    from patchwire.model import montage
    from patchwire.model.model_file import load_model
    from patchwire.model.preprocessing.image_io import list_images

    if as_csv and as_json:
        raise InputError("Choose either --csv or --json.")
    if montage_path:
        if montage_path.suffix.lower() != ".png":
            raise InputError(
                f"--show writes a PNG file, so its name must end in .png: {montage_path}"
            )
        check_replaceable_file(montage_path, montage.is_patchwire_png)
    build = _open_build(model_name, port)
    model = build.model if build else load_model(model_name)
    files = list_images(image_paths)
    images = model.preparation.of_all(files)
    if build and port is not None:
        from patchwire.boards.device import CoreDevice
        from patchwire.sim.connect import connect

        with connect(build, port, CoreDevice) as board:
            scores = board.compute(images)
    else:
        scores = model.pipeline.compute(images)
    if montage_path:
        column_count = max(math.isqrt(len(images)), 10)
        montage.save_png(
            montage.convert_to_pil_image(montage.make_montage(images, column_count)), montage_path
        )

    top_classes = (-scores).argsort(axis=1, kind="stable")[:, :2]
    blank_mask = model.find_blank_images(images).tolist()
    results = list(zip(files, top_classes, scores.tolist(), blank_mask, strict=True))
    predictions = [
        {"file": str(file), "label": model.classes[best], "blank": is_blank, "scores": row}
        for file, (best, _), row, is_blank in results
    ]
    rows = [
        (file, _BLANK_LABEL, "", "")
        if is_blank
        else (file, model.classes[best], model.classes[second], row[best] - row[second])
        for file, (best, second), row, is_blank in results
    ]
    print_result(
        as_json,
        {"classes": model.classes, "predictions": predictions},
        _format_csv(model.classes, predictions)
        if as_csv
        else format_table(("File", "Label", "Runner-up", "Margin"), rows),
    )


def _open_build(name: str, port: str | None) -> Build | None:
    """Return the build that MODEL names, or None if it names a model."""
    from patchwire.model.model_file import list_shipped_models

    if port is None and (not Path(name).is_dir() or name in list_shipped_models()):
        return None
    if Path(name).is_file() or (name in list_shipped_models() and not Path(name).is_dir()):
        raise InputError(
            f"--port needs the build that is loaded on the board, but {name} is a model. "
            "Give the directory that `patchwire build` wrote."
        )
    from patchwire.boards.build_directory import Build

    build = Build.open(name)
    if port is not None and build.plan.pipeline.classifier is None:
        raise InputError(f"{name} was built to send features, so its board gives no labels.")
    return build


def _format_csv(classes: tuple[str, ...], predictions: list[dict[str, Any]]) -> str:
    def escape_cell(text: str) -> str:
        """An apostrophe stops a spreadsheet from evaluating a name as a formula."""
        return re.sub(r"(^|;)(?=[\s\"]*[=+@-])", r"\1'", escape_controls(text))

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["file", "label", *(escape_cell(f"score {name}") for name in classes)])
    writer.writerows(
        [
            escape_cell(row["file"]),
            _BLANK_LABEL if row["blank"] else escape_cell(row["label"]),
            *row["scores"],
        ]
        for row in predictions
    )
    return text.getvalue().rstrip("\n")
