import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from patchwire.errors import InputError
from patchwire.model.task import Task
from patchwire.outputs import check_replaceable_file

from . import completion
from .hardware import Frame, parse_frame
from .options import Data, Json, Lanes, Limit, OptionalBoard, parse_lanes
from .output import format_table, print_messages, print_result

if TYPE_CHECKING:
    from patchwire.model.model import Model
    from patchwire.model.training.adaptation import RateEstimator


def command(
    data: Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    recipe: Annotated[
        str | None,
        typer.Option(
            "--recipe",
            metavar="RECIPE",
            help="A built-in recipe or a TOML file. Default: pcanet.",
            autocompletion=completion.list_recipes,
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change one of the recipe's settings."),
    ] = None,
    seed: Annotated[
        int,
        typer.Option(metavar="N", min=0, max=2**32 - 1, help="The same seed gives the same model."),
    ] = 0,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="ROWSxCOLUMNS", help="Resize the images. Default: chosen from the data."
        ),
    ] = None,
    grey: Annotated[bool, typer.Option("--grey", help="Drop the images' colour.")] = False,
    colour: Annotated[
        bool, typer.Option("--colour", help="Keep three channels, even if the images look grey.")
    ] = False,
    intensity_range: Annotated[
        str | None,
        typer.Option(
            metavar="LOW,HIGH",
            help="The sample values that become black and white. Default: learned from the data.",
        ),
    ] = None,
    normalise: Annotated[
        bool | None,
        typer.Option(
            "--normalise/--no-normalise",
            help="Segment, scale and centre handwritten symbols. Default: if no class worsens.",
        ),
    ] = None,
    board: OptionalBoard = None,
    lanes: Lanes = "1",
    retrain: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="Keep this model's filters, and train only its classifier."
        ),
    ] = None,
    teacher_name: Annotated[
        str | None,
        typer.Option(
            "--teacher", metavar="MODEL", help="Also learn the scores of this better model."
        ),
    ] = None,
    backgrounds: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="For a detector: images that contain no object."),
    ] = None,
    frame: Frame = None,
    limit: Limit = None,
    as_json: Json = False,
) -> None:
    """Learn filters and a classifier, and save them in integers.

    With --board, the recipe shrinks until the model fits that board.
    """
    from patchwire.model.data import load_data
    from patchwire.model.messages import format_names
    from patchwire.model.model_file import is_model_file, load_model, save_model
    from patchwire.model.preprocessing.image_io import list_images
    from patchwire.model.recipe_file import load_recipe

    check_replaceable_file(output, is_model_file)
    background_images = list_images([backgrounds]) if backgrounds else []
    if frame and not board:
        raise InputError("--frame sizes a detector for a board, so it needs --board.")
    teacher = None if teacher_name is None else load_model(teacher_name)
    if grey and colour:
        raise InputError("Choose either --grey or --colour.")
    if retrain is not None:
        changes_input = size or grey or colour or intensity_range or normalise is not None
        if recipe or settings or changes_input or board or backgrounds:
            raise InputError(
                "--retrain keeps the model's recipe and input, so it takes no --recipe, --set, "
                "--size, --grey, --colour, --intensity-range, --normalise, --board or "
                "--backgrounds."
            )
        base_model = load_model(retrain)
        images = load_data(data).retraining(base_model, limit)
    else:
        base_recipe = load_recipe("pcanet" if recipe is None else recipe, settings or ())
        rate_estimator = _create_rate_estimator(
            board, lanes, parse_frame(frame) if base_recipe.task is Task.DETECTION else None
        )
        channel_count = 1 if grey else 3 if colour else None
        images = load_data(data).training(
            limit, _parse_size(size), channel_count, _parse_range(intensity_range), normalise
        )
    print_messages(*images.notes)

    # These are slow to import, so bad input is rejected first.
    from patchwire.model import retrain_classifier, train
    from patchwire.model.training import teacher_notes
    from patchwire.model.training.adaptation import describe_recipe_changes

    model = (
        retrain_classifier(base_model, images, seed, teacher)
        if retrain
        else train(images, base_recipe, seed, rate_estimator, background_images, teacher)
    )
    save_model(model, output)
    if retrain is None:
        print_messages(*describe_recipe_changes(images, base_recipe, model))
    print_messages(*model.training_notes)
    if teacher:
        print_messages(*teacher_notes(images, teacher, model))
    rows, columns, channels = shape = model.pipeline.input_spec.shape
    feature_count = model.pipeline.features.output.size
    colour_mode = {1: "grey", 3: "colour"}.get(channels, f"{channels} channels")
    summary = [
        ("Model", output),
        ("Images", f"{len(images):,} of {rows}×{columns}, {colour_mode}"),
        ("Classes", f"{len(model.classes):,}: {format_names(model.classes, 10)}"),
        ("Features", feature_count),
        *_describe_settings(model),
        *_describe_accuracy(model),
    ]
    counts = model.validation
    result = {
        "model": output,
        "images": len(images),
        "shape": shape,
        "classes": model.classes,
        "features": feature_count,
        "accuracy": model.accuracy,
        "float_accuracy": model.float_accuracy,
        "balanced_accuracy": counts and counts.balanced_accuracy,
        "worst_class": counts and counts.get_worst_class(model.classes).label,
        "validation_images": sum(counts.images) if counts else 0,
        "intensity_range": (model.intensity.low, model.intensity.high),
        "normalises_foreground": model.ink is not None,
        "recipe": model.recipe,
    }
    print_result(as_json, result, format_table((), summary))


def _describe_settings(model: Model) -> list[tuple[str, str]]:
    settings = model.recipe
    augmentations = [
        name if settings[name] is True else f"{name} {settings[name]:g}"
        for name in ("shift", "rotation", "zoom", "elastic", "flip")
        if settings.get(name)
    ]
    return [
        ("Intensity range", str(model.intensity)),
        ("Foreground", "normalised, as handwriting" if model.ink else "as in the images"),
        ("Augmentation", ", ".join(augmentations) or "none"),
    ]


def _describe_accuracy(model: Model) -> list[tuple[str, str]]:
    metric = model.task.metric_name.capitalize()
    if model.accuracy is None:
        return [(metric, "not measured: no class has two unrelated images")]
    if (counts := model.validation) is None:
        return [(metric, f"{model.accuracy:.2%} on validation images")]
    worst, class_count = counts.get_worst_class(model.classes), sum(map(bool, counts.images))
    coverage = f", over {class_count:,} of the classes" * (class_count < len(model.classes))
    return [
        ("Accuracy", f"{model.accuracy:.2%} on {sum(counts.images):,} validation images"),
        ("Float classifier", f"{model.float_accuracy:.2%}, on the same integer features"),
        ("Balanced accuracy", f"{counts.balanced_accuracy:.2%}{coverage}"),
        ("Worst class", f"{worst.label}, at {worst.accuracy:.2%} of {worst.images:,} images"),
    ]


def _parse_range(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise InputError(
            f"--intensity-range takes LOW,HIGH, such as 0,4095, not {text!r}."
        ) from None
    return low, high


def _parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,9})(?:[xX×,](\d{1,9}))?", text)):
        raise InputError(f"--size takes rows and columns, such as 24x32, not {text!r}.")
    return int(match[1]), int(match[2] or match[1])


def _create_rate_estimator(
    board_name: str | None, lanes: str, frame: tuple[int, int] | None
) -> RateEstimator | None:
    lane_count = parse_lanes(lanes)
    if board_name is None:
        if lane_count != 1:
            raise InputError("--lanes sizes a model for a board, so it needs --board.")
        return None
    from patchwire.boards.sizing import fits_board

    return fits_board(board_name, lane_count, frame)
