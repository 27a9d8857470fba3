"""Removing the augmentations that lower the validation accuracy of any class."""

from dataclasses import asdict, replace
from functools import partial

import numpy as np

from patchwire import progress
from patchwire.model.labelled.images import Labelled
from patchwire.model.pipeline import Pipeline
from patchwire.model.recipe import Recipe

from .augmentation import Augmentation
from .validation import cross_validate, find_degraded_class, select_probe_indices


def select_augmentation[R: Recipe](
    recipe: R,
    features: Pipeline,
    data: Labelled,
    train_indices: np.ndarray,
    seed: int,
) -> tuple[R, list[str]]:
    """Return ``recipe`` without the augmentations that lower accuracy, and a warning on each.

    The user's own settings are kept, except that ``flip = "auto"`` is always decided here.
    """
    strengths = {
        name: strength
        for name, strength in asdict(Augmentation.from_recipe(recipe)).items()
        if strength and name not in recipe.fixed
    }
    if not strengths and recipe.flip != "auto":
        return recipe, []
    indices = train_indices[select_probe_indices(data.labels[train_indices])]
    images, labels, warnings = data.images[indices], data.labels[indices], []
    run_validation = partial(
        cross_validate, features, images, labels, data.groups[indices], seed=seed
    )
    with progress.track_task("Checking the augmentation"):
        baseline, mirrored = run_validation([images, images[:, :, ::-1]])
        if recipe.flip == "auto":
            recipe = replace(recipe, flip=_is_mirror_invariant(baseline, mirrored, labels))

        def evaluate_settings(settings: dict) -> int | None:
            return find_degraded_class(
                baseline, run_validation([images], Augmentation(**settings))[0], labels
            )

        if not strengths or evaluate_settings(strengths) is None:
            return recipe, []
        retained: dict = {}
        for name, strength in strengths.items():
            if (label := evaluate_settings(retained | {name: strength})) is None:
                retained[name] = strength
            else:
                recipe = recipe.override_defaults(**{name: type(strength)(0)})
                warnings.append(
                    f"Augmentation by {name} is off, because it lowers the accuracy of the class "
                    f"{data.classes[label]}. --set {name}={str(strength).lower()} keeps it."
                )
    return recipe, warnings


def _is_mirror_invariant(baseline: np.ndarray, mirrored: np.ndarray, labels: np.ndarray) -> bool:
    """Whether each class's accuracy is about equal for ``baseline`` and ``mirrored``."""
    correct_counts = np.bincount(labels, baseline)
    losses = correct_counts - np.bincount(labels, mirrored)
    above_chance = correct_counts.sum() - np.bincount(labels).max()
    if above_chance <= 0.05 * len(labels) or losses.sum() >= 0.1 * above_chance:
        return False
    # Each class may lose a tenth, plus sampling error. One with no correct image fails.
    max_losses = np.minimum(
        0.1 * correct_counts + 2 * np.sqrt(correct_counts), 0.6 * correct_counts
    )
    return bool((losses < max_losses)[np.unique(labels)].all())
