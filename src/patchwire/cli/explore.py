from pathlib import Path
from typing import Annotated

import typer

from . import completion
from .options import Board, Data, Json, Limit, parse_lanes
from .output import format_table, print_messages, print_result

_COLUMN_HEADINGS = ("", "Recipe", "Accuracy", "Lanes", "Cycles", "LUT4s", "FFs", "RAMs", "DSPs")


def command(
    data: Data,
    board: Board,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The directory for the results.")
    ] = Path("build/explore"),
    trials: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many recipes to train, in all.")
    ] = 24,
    recipes: Annotated[
        list[str] | None,
        typer.Option(
            "--recipe",
            metavar="RECIPE",
            help="Start from this recipe; may be repeated. Default: four of both methods.",
            autocompletion=completion.list_recipes,
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Fix a setting in every trial."),
    ] = None,
    lanes: Annotated[
        str,
        typer.Option(metavar="N|max", help="Pixels per clock; max plans one lane and the widest."),
    ] = "max",
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="For search and training.")
    ] = 0,
    jobs: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=1024, help="Parallel trials. Default: half the cores."
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the trials on this Dask cluster.")
    ] = None,
    limit: Limit = None,
    as_json: Json = False,
) -> None:
    """Search the trade-off between accuracy, size and speed on a board.

    Run it again to resume, or with more --trials to search further.
    """
    from patchwire.boards.catalog import find_board
    from patchwire.boards.explore import explore
    from patchwire.boards.explore.results import PLOT_FILE, TABLE_FILE, get_table_row
    from patchwire.model.data import load_data

    lane_count = parse_lanes(lanes)
    find_board(board)
    images = load_data(data).training(limit)
    print_messages(*images.notes)
    exploration = explore(
        images,
        board,
        output,
        trials,
        recipes or (),
        settings or (),
        lane_count,
        seed,
        jobs,
        scheduler,
    )
    front = [
        row | {"recipe": output / row["recipe"]} for row in map(get_table_row, exploration.front)
    ]
    rows = [
        (row_number, recipe, f"{accuracy:.2%}", *sizes)
        for row_number, (recipe, accuracy, *sizes) in enumerate(map(dict.values, front), 1)
    ]
    failed_count = sum(not trial.designs for trial in exploration.trials)
    result = {
        "trials": len(exploration.trials),
        "resumed": exploration.resumed_count,
        "failed": failed_count,
        "front": front,
        "table": output / TABLE_FILE,
        "plot": output / PLOT_FILE,
    }
    print_result(
        as_json,
        result,
        format_table(_COLUMN_HEADINGS, rows),
        f"The best of {len(exploration.trials)} trial(s): {exploration.resumed_count} from "
        f"earlier runs, {failed_count} with no design. Accuracy is on validation images; "
        "sizes are estimates for the core.\n"
        f"Table: {result['table']}\nPlot: {result['plot']}",
    )
