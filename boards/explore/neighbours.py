"""Which recipes to try next: random neighbours of the Pareto front."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from patchwire.model.recipe import Recipe
from patchwire.model.recipe_file import parse_recipe

from .trials import Trial, find_pareto_front

_COMMON_VALUES: dict[str, Sequence[float]] = {
    "pixel_bits": (1, 2, 3, 4, 6, 8),
    "map_bits": (3, 4, 5, 6, 8),
    "tap_bits": (2, 3, 4),
    "weight_bits": (1, 2, 3, 4, 6, 8),
    "taps": (4, 6, 8, 12, 16, 24, 32, 4096),
    "shift": (0.0, 0.03, 0.06),
    "learning_rate": (0.5, 1.0, 1.5, 2.5, 4.0, 6.0),
}
# By method, the values that each setting can take, in ascending order.
_CANDIDATE_VALUES: dict[str, dict[str, Sequence[float]]] = {
    "pcanet": {
        **_COMMON_VALUES,
        "n_filters": (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 24, 32, 40),
        "patch_sizes": (3, 5, 7, 9, 11),
        "strides": (1, 2, 3),
        "blocks": (1, 2, 3, 4, 5, 7, 10, 14, 1024),
        "overlap": (0.0, 0.5),
    },
    "sparse": {
        **_COMMON_VALUES,
        "keep": (8, 12, 16, 24, 32, 48, 64, 96, 128, 169),
        "patch_size": (3, 5, 7, 9, 11, 13, 15),
        "stride": (1, 2, 3),
        "regions": (2, 3, 4, 5, 7),
    },
}
_BEST_PARENT_PROBABILITY = 0.4  # that a child comes from the most accurate trial
_MAX_ATTEMPTS_PER_RECIPE = 240


def propose_recipes(
    trials: Sequence[Trial], count: int, fixed_keys: Collection[str], rng: np.random.Generator
) -> list[Recipe]:
    """Return up to ``count`` untried recipes, each a random neighbour of one on the front.

    The settings named by ``fixed_keys`` do not change.
    """
    parents = list({point.trial.name: point.trial for point in find_pareto_front(trials)}.values())
    tried = [
        settings for trial in trials for settings in (trial.requested_settings, trial.settings)
    ]
    children: list[Recipe] = []
    for _ in range(_MAX_ATTEMPTS_PER_RECIPE * count):
        parent_index = 0 if rng.random() < _BEST_PARENT_PROBABILITY else rng.integers(len(parents))
        child = parse_recipe(_mutate_settings(parents[parent_index].settings, fixed_keys, rng))
        if (settings := child.get_settings()) not in tried:
            children.append(child)
            tried.append(settings)
        if len(children) == count:
            break
    return children


def _mutate_settings(
    parent: dict[str, Any], fixed_keys: Collection[str], rng: np.random.Generator
) -> dict[str, Any]:
    """Move two or three settings to an adjacent candidate value, each in one stage."""
    settings, candidates = dict(parent), _CANDIDATE_VALUES.get(parent["method"], _COMMON_VALUES)
    unused_keys = {"map_bits"} if len(parent.get("n_filters", ())) == 1 else set()
    unused_keys |= {"blocks"} if parent.get("block_size", "auto") != "auto" else set()
    keys = sorted(candidates.keys() - fixed_keys - unused_keys)
    for key in rng.permutation(keys)[: rng.integers(2, 4)].tolist():
        if isinstance(values := settings[key], list):
            values = (values * 2)[: len(parent["n_filters"])]
            stage = rng.integers(len(values))
            values[stage] = _sample_adjacent_value(values[stage], candidates[key], rng)
            settings[key] = values
        else:
            settings[key] = _sample_adjacent_value(values, candidates[key], rng)
    return settings


def _sample_adjacent_value(
    value: float, candidates: Sequence[float], rng: np.random.Generator
) -> float:
    lower = [candidate for candidate in candidates if candidate < value]
    higher = [candidate for candidate in candidates if candidate > value]
    adjacent = lower[-1:] + higher[:1]
    return adjacent[rng.integers(len(adjacent))]
