"""The search: run the start recipes, then batches of neighbours of the Pareto front."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from patchwire import progress
from patchwire.boards.catalog import find_board
from patchwire.errors import HardwareError, InputError
from patchwire.hw.planner import Lanes
from patchwire.model.labelled.images import Labelled
from patchwire.model.recipe import Recipe
from patchwire.model.recipe_file import load_recipe, parse_recipe
from patchwire.model.task import Task

from .neighbours import propose_recipes
from .results import write_results
from .trial_log import SearchParameters, open_trial_log
from .trials import Point, Trial, find_pareto_front, run_trial
from .workers import open_cluster_pool, open_local_pool

DEFAULT_START_RECIPES = ("pcanet", "pcanet-small", "pcanet-unrolled", "sparse")

_MIN_BATCH_SIZE = 4


@dataclass(frozen=True)
class Exploration:
    directory: Path
    trials: list[Trial]
    resumed_count: int  # how many of the trials were already in the directory

    @property
    def front(self) -> list[Point]:
        return find_pareto_front(self.trials)


def explore(
    data: Labelled,
    board: str,
    output_directory: str | Path,
    trials: int = 24,
    recipes: Sequence[str] = (),
    settings: Sequence[str] = (),
    lanes: Lanes = "max",
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Exploration:
    """Train and plan recipes until ``output_directory`` has ``trials``; write their Pareto front.

    The search starts from ``recipes``. Each ``KEY=VALUE`` of ``settings`` is fixed in every trial.
    Trials run in ``jobs`` processes, or on the Dask cluster at the address ``scheduler``.
    """
    board_name = find_board(board).name
    if trials < 1:
        raise InputError(f"A search needs at least one trial, not {trials}.")
    start_recipes = _load_start_recipes(recipes, settings)
    fixed_keys = sorted({setting.partition("=")[0].strip() for setting in settings})
    parameters = SearchParameters(
        _hash_images(data), board_name, lanes, seed, start_recipes, fixed_keys
    )
    with open_trial_log(Path(output_directory), parameters) as log:
        resumed_count = len(log.trials) + len(log.stale_trials)
        job = partial(run_trial, board=board, lanes=lanes, seed=seed)
        with (
            open_cluster_pool(job, data, scheduler)
            if scheduler
            else open_local_pool(job, data, jobs) as pool,
            progress.track_task("Exploring", max(trials - len(log.trials), 1)) as advance,
        ):
            for stale_trial in log.stale_trials:
                (trial,) = pool.run_trials([_get_requested_recipe(stale_trial, start_recipes)])
                log.add_trial(replace(trial, name=stale_trial.name))
                advance(1)
            while (remaining_count := trials - len(log.trials)) > 0:
                tried = [trial.requested_settings for trial in log.trials]
                batch = [recipe for recipe in start_recipes if recipe.get_settings() not in tried]
                if not batch and find_pareto_front(log.trials):
                    rng = np.random.default_rng([seed, len(log.trials)])
                    batch_size = min(max(pool.worker_count, _MIN_BATCH_SIZE), remaining_count)
                    batch = propose_recipes(log.trials, batch_size, fixed_keys, rng)
                if not batch:
                    break
                for trial in pool.run_trials(batch[:remaining_count]):
                    log.add_trial(trial)
                    advance(1)
        if not find_pareto_front(log.trials):
            raise HardwareError(
                f"No recipe gave a design for {board_name}. {log.trials[0].error_message}"
            )
        write_results(log, board_name)
        return Exploration(log.directory, log.trials, resumed_count)


def _load_start_recipes(sources: Sequence[str], settings: Sequence[str]) -> list[Recipe]:
    """Omit duplicates, and any default recipe whose method lacks one of ``settings``."""
    recipes: list[Recipe] = []
    errors = []
    for source in sources or DEFAULT_START_RECIPES:
        try:
            recipe = load_recipe(source, settings)
        except InputError as error:
            errors.append(error)
        else:
            if all(recipe.get_settings() != other.get_settings() for other in recipes):
                recipes.append(recipe)
    if errors and (sources or not recipes):
        raise errors[0]
    if any(recipe.task is Task.DETECTION for recipe in recipes):
        raise InputError("A search ranks classifiers by accuracy, so it cannot tune a detector.")
    return recipes


def _get_requested_recipe(trial: Trial, start_recipes: Sequence[Recipe]) -> Recipe:
    """Prefer the start recipe, which also records which of its settings training may adapt."""
    matches = (
        recipe for recipe in start_recipes if recipe.get_settings() == trial.requested_settings
    )
    return next(matches, parse_recipe(trial.requested_settings))


def _hash_images(data: Labelled) -> str:
    digest = hashlib.sha256(repr(data.images.shape).encode())
    digest.update(np.ascontiguousarray(data.images).data)
    digest.update(data.labels.astype("<i8").tobytes())
    return digest.hexdigest()
