"""The Pareto front as a table, a plot and recipes."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from patchwire.model.recipe_file import parse_recipe

from .trial_log import TrialLog
from .trials import Point, find_pareto_front, list_points

TABLE_FILE, PLOT_FILE, RECIPE_DIRECTORY = "front.csv", "front.png", "recipes"


def get_table_row(point: Point) -> dict[str, Any]:
    recipe = f"{RECIPE_DIRECTORY}/{point.trial.name}.toml"
    return {"recipe": recipe, "accuracy": point.trial.accuracy, **asdict(point.design)}


def write_results(log: TrialLog, board: str) -> None:
    front = find_pareto_front(log.trials)
    rows = list(map(get_table_row, front))
    for point, row in zip(front, rows, strict=True):
        if not (log.directory / row["recipe"]).exists():  # keep the user's edits
            comment = f"# Found by `patchwire explore`: {row['accuracy']:.2%} in validation.\n"
            text = comment + parse_recipe(point.trial.settings).format_toml()
            log.write_file(row["recipe"], text.encode())
    writer = csv.DictWriter(table := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    log.write_file(TABLE_FILE, table.getvalue().encode())
    log.write_file(PLOT_FILE, _render_plot(list_points(log.trials), front, board))


def _render_plot(points: Sequence[Point], front: Sequence[Point], board: str) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    figure.suptitle(f"Estimates for {board}; numbers are rows of {TABLE_FILE}", parse_math=False)
    panels = figure.subplots(1, 2, sharey=True)
    costs = {"luts": "LUT4s", "cycles_per_image": "Cycles per image"}
    for axes, (cost, title) in zip(panels, costs.items(), strict=True):
        all_positions, front_positions = (
            [(getattr(point.design, cost), 100 * point.trial.accuracy) for point in subset]
            for subset in (points, front)
        )
        axes.scatter(*zip(*all_positions, strict=True), s=14, color="silver", label="Tried")
        axes.scatter(
            *zip(*front_positions, strict=True), s=28, color="tab:blue", label="Pareto front"
        )
        for row_number, position in enumerate(front_positions, 1):
            axes.annotate(
                row_number, position, xytext=(4, 3), textcoords="offset points", fontsize=8
            )
        axes.set(xscale="log", xlabel=title)
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("Validation accuracy, %")
    panels[0].legend()
    figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()
