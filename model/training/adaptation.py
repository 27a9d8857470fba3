"""Adapts a recipe to the images, to the number of classes and to a board."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import numpy as np

from patchwire import progress
from patchwire.errors import InputError
from patchwire.model.labelled.images import Labelled
from patchwire.model.model import Model
from patchwire.model.pipeline import Pipeline
from patchwire.model.recipe import Recipe
from patchwire.model.stages import Linear
from patchwire.model.stages.linear import get_weight_range

from .augmentation import Augmentation
from .learner import Learner
from .size_validation import Score, SizeValidator
from .sizing import Candidate, find_candidates, select_best_candidate

# Returns a pipeline's rate in beats per cycle, or 0 if it does not fit. True counts as 1.
type RateEstimator = Callable[[Pipeline], float]

_MAX_WEIGHT_COUNT = 2**26

_MAX_REFERENCE_WEIGHT_COUNT = 2**22  # of an original recipe that is trained only for comparison
_REFERENCE_IMAGE_COUNT = 50_000  # smaller data sets get more epochs
_MAX_STROKE_FRACTION = 0.22  # of the foreground's extent
_MIN_IMAGE_SIDE = 3
# Settings that do not affect a model's size.
_UNREPORTED_KEYS = {
    "epochs",
    "candidates",
    "balance",
    "refit",
    "colour_filters",
    *asdict(Augmentation()),
}


def adapt_recipe(recipe: Recipe, learner: Learner[Recipe], data: Labelled) -> Recipe:
    """Return ``recipe`` for the kind, size and number of ``data``'s images."""
    rows, columns = data.images.shape[1:3]
    if min(rows, columns) < _MIN_IMAGE_SIDE:
        raise InputError(
            f"Images of {rows}×{columns} are too small for filters: each side needs at least "
            f"{_MIN_IMAGE_SIDE} pixels. Enlarge them with --size."
        )
    recipe = _apply_stroke_settings(recipe, data)
    epoch_factor = float(np.clip(np.sqrt(_REFERENCE_IMAGE_COUNT / len(data)), 1, 3))
    return learner.adapt_recipe(
        recipe.override_defaults(epochs=round(recipe.epochs * epoch_factor))
    )


def size_recipe(
    recipe: Recipe,
    learner: Learner[Recipe],
    data: Labelled,
    train_indices: np.ndarray,
    fits: RateEstimator | None,
    seed: int,
) -> tuple[Candidate, list[str]]:
    """Return the most accurate variant of ``recipe`` that fits, and a warning on what it loses."""
    class_count = len(data.classes)
    has_limit = not recipe.fixed & recipe.size_keys or "weight_kbits" in recipe.fixed
    max_bits = 1000 * recipe.weight_kbits if has_limit and recipe.weight_kbits else np.inf
    learn_filters = cache(learner.learn_features)

    def count_weights(variant: Recipe) -> int:
        return learner.get_feature_spec(variant).size * class_count

    def is_within_limit(variant: Recipe) -> bool:
        return count_weights(variant) * variant.weight_bits <= max_bits

    def create_pipeline(variant: Recipe) -> Pipeline:
        features = learn_filters(replace(variant, weight_bits=1))
        return append_classifier(features, class_count, variant.weight_bits, learner.has_bias)

    def create_candidate(variant: Recipe) -> Candidate:
        pipeline = create_pipeline(variant)
        return Candidate(variant, pipeline.features, fits(pipeline) if fits else 1)

    recipes = list(recipe.iterate_smaller_classifiers())
    _check_weight_count(recipe, count_weights(next(filter(is_within_limit, recipes), recipes[-1])))
    with progress.track_task("Learning filters"):
        candidates = find_candidates(recipe, create_candidate, is_within_limit)
    if [candidate.recipe for candidate in candidates] == [recipe]:
        return candidates[0], []
    validator = SizeValidator(data, train_indices, seed)
    if not validator.has_enough_images:
        warning = "There are too few images to measure what shrinking the recipe costs in accuracy."
        best = select_best_candidate(candidates, _estimate_loss)
        return best, [warning] * (best.recipe != recipe)

    @cache
    def compute_score(variant: Recipe) -> Score:
        return validator.compute_score(variant, create_pipeline(variant))

    # If the validation images do not distinguish the sizes, select the largest.
    candidates.sort(key=lambda item: -count_weights(item.recipe) * item.recipe.weight_bits)
    with progress.track_task(f"Comparing {len(candidates)} sizes"):
        best = select_best_candidate(candidates, lambda item: compute_score(item.recipe).loss)
        if best.recipe == recipe:
            return best, []
        if count_weights(recipe) > _MAX_REFERENCE_WEIGHT_COUNT:
            return best, ["The recipe is too large to measure what shrinking it costs in accuracy."]
        before, after = (compute_score(variant).accuracy for variant in (recipe, best.recipe))
    return best, [
        f"Shrinking the recipe changes its balanced accuracy by {100 * (after - before):+.1f} "
        f"points, from {before:.1%} to {after:.1%}, with briefly trained classifiers "
        f"cross-validated on {validator.image_count:,} training images."
    ]


def append_classifier(features: Pipeline, class_count: int, bits: int, has_bias: bool) -> Pipeline:
    """Return ``features`` with an untrained classifier, which is enough to plan a design."""
    weights = np.full((features.output.size, class_count), get_weight_range(bits)[0], np.int16)
    bias = np.zeros(class_count, np.int64) if has_bias else None
    return features.append_stage(Linear(features.output, weights, bits, bias))


def describe_recipe_changes(data: Labelled, recipe: Recipe, model: Model) -> list[str]:
    """Return a warning on the settings in which ``model`` is smaller than ``recipe``."""
    requested, used = _apply_stroke_settings(recipe, data).get_settings(), model.recipe

    def format_value(value: Any) -> str:
        return ",".join(map(str, np.ravel(value)))

    def has_changed(key: str) -> bool:
        # One value applies to both stages, except in n_filters, whose length is their number.
        collect = list if key == "n_filters" else set
        return collect(np.ravel(requested[key])) != collect(np.ravel(used[key]))

    changes = [
        f"{key} from {format_value(requested[key])} to {format_value(used[key])}"
        for key in recipe.get_setting_types()
        if key not in _UNREPORTED_KEYS and has_changed(key)
    ]
    if not changes:
        return []
    return [
        f"To match the images, classes or board, the recipe changed: {'; '.join(changes)}. "
        "A setting given with --set is kept, and --set weight_kbits=0 removes the limit on weights."
    ]


def _apply_stroke_settings(recipe: Recipe, data: Labelled) -> Recipe:
    has_strokes = (
        data.ink is not None and data.ink.stroke_width < _MAX_STROKE_FRACTION * data.ink.extent
    )
    return replace(recipe, **(recipe.strokes if has_strokes else {}), strokes={})


def _check_weight_count(recipe: Recipe, weight_count: int) -> None:
    if weight_count > _MAX_WEIGHT_COUNT:
        raise InputError(
            f"The classifier would have {weight_count:,} weights, over the limit of "
            f"{_MAX_WEIGHT_COUNT:,}. Lower one of the settings "
            f"{', '.join(sorted(recipe.size_keys - {'weight_bits'}))}."
        )


def _estimate_loss(candidate: Candidate) -> float:
    """A relative loss for use without validation: narrow weights cost more than few features."""
    return 1 + 2.0 ** (1 - candidate.recipe.weight_bits)
