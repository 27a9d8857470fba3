"""Training and planning one recipe, and the Pareto front of many."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import le
from typing import Any

from patchwire import progress
from patchwire.boards.build import plan_for
from patchwire.boards.sizing import fits_board
from patchwire.errors import HardwareError, InputError
from patchwire.hw.planner import Lanes
from patchwire.model.labelled.images import Labelled
from patchwire.model.recipe import Recipe
from patchwire.model.recipe_file import parse_recipe


@dataclass(frozen=True)
class DesignEstimate:
    """The planner's estimate for a core, without the link."""

    lanes: int
    cycles_per_image: int
    luts: int
    ffs: int
    brams: int
    dsps: int


@dataclass(frozen=True)
class Trial:
    name: str  # the stem of its recipe file
    requested_settings: dict[str, Any]
    settings: dict[str, Any]  # as trained, after adaptation to the data and the board
    accuracy: float = 0  # on validation images
    designs: tuple[DesignEstimate, ...] = ()
    error_message: str = ""  # why there are no designs


@dataclass(frozen=True)
class Point:
    trial: Trial
    design: DesignEstimate

    @property
    def costs(self) -> tuple[float, int, int]:
        return -self.trial.accuracy, self.design.luts, self.design.cycles_per_image


def get_trial_name(settings: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    return f"{settings['method']}-{digest.hexdigest()[:8]}"


def run_trial(recipe: Recipe, data: Labelled, board: str, lanes: Lanes, seed: int) -> Trial:
    """With "max" lanes there are two designs: the smallest at full rate, and the widest."""
    from patchwire.model import train  # slow, and a finished search does not need it

    requested_settings = recipe.get_settings()
    name = get_trial_name(requested_settings)
    try:
        with progress.track_task(f"Trying {name}"):
            model = train(data, replace(recipe, refit=False), seed, fits_board(board, lanes))
            lane_counts: list[Lanes] = [1, "max"] if lanes == "max" else [lanes]
            plans = [plan_for(model.pipeline, board, lane_count) for lane_count in lane_counts]
    except (InputError, HardwareError) as error:
        return Trial(name, requested_settings, requested_settings, error_message=str(error))
    designs = {}
    for plan in plans:
        resource_counts = plan.resources.counts()
        counts = (resource_counts[resource] for resource in ("luts", "ffs", "brams", "dsps"))
        designs[plan.parameters.lanes] = DesignEstimate(
            plan.parameters.lanes, plan.cycles_per_image, *counts
        )
    if model.accuracy is None:
        raise InputError("A search needs validation images, but no class has two unrelated images.")
    settings = replace(parse_recipe(model.recipe), refit=recipe.refit).get_settings()
    return Trial(name, requested_settings, settings, model.accuracy, tuple(designs.values()))


def list_points(trials: Sequence[Trial]) -> list[Point]:
    return [Point(trial, design) for trial in trials for design in trial.designs]


def find_pareto_front(trials: Sequence[Trial]) -> list[Point]:
    """Return the non-dominated points in accuracy, LUTs and cycles, the most accurate first."""
    front: list[Point] = []
    for point in sorted(list_points(trials), key=lambda point: (point.costs, point.trial.name)):
        if not any(all(map(le, other.costs, point.costs, strict=True)) for other in front):
            front.append(point)
    return front
