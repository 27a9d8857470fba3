from pathlib import Path
from typing import Annotated

import typer

from patchwire.outputs import check_replaceable_file

from .options import Data, Json, Limit, ModelName
from .output import print_messages, print_result


def command(
    model_name: ModelName,
    data: Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.html", help="The page to write.")
    ],
    build_directory: Annotated[
        Path | None,
        typer.Option("--build", metavar="BUILD", help="Add the hardware of this model's build."),
    ] = None,
    limit: Limit = None,
    as_json: Json = False,
) -> None:
    """Write one HTML page with figures of the model and its results."""
    from patchwire.model.data import load_data
    from patchwire.model.evaluation import evaluate
    from patchwire.model.model_file import load_model

    from .reporting import check_build_matches_model, is_report, write_report

    check_replaceable_file(output, is_report)
    model = load_model(model_name)
    build = None
    if build_directory is not None:
        from patchwire.boards.build_directory import Build

        build = Build.open(build_directory)
        check_build_matches_model(build, model)
    test = load_data(data).scoring(model, limit)
    print_messages(*test.notes)
    evaluation = evaluate(model, test)
    title = f"{Path(model_name).name} on {Path(data).resolve().name}"
    write_report(output, model, evaluation, title, build)
    print_result(
        as_json,
        {"report": output, "images": len(test), "accuracy": evaluation.accuracy},
        f"Wrote {output}: {evaluation.accuracy:.2%} of {len(test):,} images are correct.",
    )
