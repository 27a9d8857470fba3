"""One self-contained page about a model, its results and, optionally, its build."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from patchwire import __version__
from patchwire.cli.output import escape_controls
from patchwire.model.evaluation import Evaluation
from patchwire.model.model import Model
from patchwire.outputs import write_atomically

from . import figures, hardware

if TYPE_CHECKING:
    from patchwire.boards.build_directory import Build

_SIGNATURE = b'<meta name="generator" content="patchwire'
_MAX_MISTAKES, _MAX_SCORES, _MAX_TABLE_CLASSES = 24, 10, 26
_MAX_CONFUSIONS = 8


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _SIGNATURE in file.read(256)


def write_report(
    path: str | Path,
    model: Model,
    evaluation: Evaluation,
    title: str = "patchwire report",
    build: Build | None = None,
) -> None:
    """Write the page, replacing only an earlier report."""
    if build:
        hardware.check_build_matches_model(build, model)
    test, predicted = evaluation.test, evaluation.predicted
    example_index = int(np.argmax(predicted == test.labels))
    confusion = evaluation.confusion()

    def create_card(index: int) -> dict[str, Any]:
        return {
            "image_uri": figures.encode_data_uri(test.images[index]),
            "name": Path(test.files[index]).name if test.files else f"image {index}",
            "true_label": model.classes[test.labels[index]],
            "label": model.classes[predicted[index]],
        }

    mistakes = evaluation.mistakes()
    fits_table = len(model.classes) <= _MAX_TABLE_CLASSES
    page = _load_template().render(
        title=title,
        version=__version__,
        model=model,
        settings={key: json.dumps(value) for key, value in model.recipe.items()},
        evaluation=evaluation,
        filter_figures=list(figures.create_filter_figures(model.pipeline)),
        example=create_card(example_index),
        stage_figures=list(
            figures.create_stage_figures(model.pipeline, test.images[example_index])
        ),
        scores=_list_top_scores(evaluation.scores[example_index], model.classes),
        confusion=confusion.tolist() if fits_table else None,
        confusion_uri=figures.encode_data_uri(figures.render_counts(confusion)),
        confusions=_list_top_confusions(confusion, model.classes),
        mistake_count=len(mistakes),
        mistakes=[create_card(index) for index in mistakes[:_MAX_MISTAKES]],
        build=build,
        utilisation=hardware.list_utilisation(build) if build else None,
    )
    with write_atomically(Path(path), is_report) as temporary_path:
        temporary_path.write_text(page, "utf-8")


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_controls(value) if type(value) is str else value,
    )
    environment.filters["number"] = "{:,.0f}".format
    environment.filters["percent"] = lambda fraction: (
        "unknown" if fraction is None else f"{fraction:.2%}"
    )
    return environment.get_template("page.html")


def _list_top_scores(scores: np.ndarray, classes: tuple[str, ...]) -> list[tuple[str, int, float]]:
    """Return the top classes, each with its score and a bar length from 0 to 1."""
    top_indices = np.argsort(-scores, kind="stable")[:_MAX_SCORES]
    lengths = (scores - scores.min()) / max(np.ptp(scores), 1)
    return [(classes[index], int(scores[index]), float(lengths[index])) for index in top_indices]


def _list_top_confusions(
    confusion: np.ndarray, classes: tuple[str, ...]
) -> list[tuple[str, str, int]]:
    cells = [(row, column) for row, column in np.argwhere(confusion) if row != column]
    cells.sort(key=lambda cell: -confusion[cell])
    return [
        (classes[row], classes[column], confusion[row, column])
        for row, column in cells[:_MAX_CONFUSIONS]
    ]
