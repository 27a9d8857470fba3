"""Deciding by validation whether a training set's foreground may be normalised."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from patchwire import progress
from patchwire.model.batches import map_in_threads
from patchwire.model.labelled.duplicates import find_groups
from patchwire.model.methods.pcanet.learner import PCANetLearner
from patchwire.model.methods.pcanet.recipe import PCANetRecipe
from patchwire.model.preprocessing.foreground import ForegroundGeometry
from patchwire.model.preprocessing.preprocessor import Preprocessor
from patchwire.model.training.validation import (
    cross_validate,
    find_degraded_class,
    select_probe_indices,
)

_PROBE_RECIPE = PCANetRecipe(
    n_filters=(3, 6), patch_sizes=(7,), pixel_bits=4, tap_bits=(2,), taps=(12,), map_bits=4
)
_IMAGE_COUNT, _FILTER_IMAGE_STEP = 300, 4
_MIN_SEPARATION, _MIN_DIFFERENCE = 2, 0.5  # standard deviations, and pixels
_MIN_KAPPA = 0.5  # the accuracy above chance, as a fraction of its maximum


def find_normalisation_skip_reason(
    preprocessor: Preprocessor,
    sources: np.ndarray,
    resized: np.ndarray,
    labels: np.ndarray,
    class_names: Sequence[str],
) -> str | None:
    """Return why ``preprocessor`` must not normalise the foreground of ``sources``, or ``None``.

    ``resized`` holds the same images with no normalisation.
    """
    indices = select_probe_indices(labels, _IMAGE_COUNT)
    sources, resized, labels = sources[indices], resized[indices], labels[indices]

    if (label := _find_class_by_geometry(preprocessor, resized, labels)) is not None:
        return f"the class {class_names[label]} differs from another in size or position"

    def preprocess_twice(source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        image = preprocessor.convert_image(source)
        # A new image of another size is normalised even where these are not.
        return preprocessor.fit_geometry(image[None])[0], preprocessor.normalise_foreground(image)

    with progress.track_task("Checking foreground normalisation"), threadpool_limits(1, "blas"):
        pairs = list(map_in_threads(preprocess_twice, sources))
        inputs, normalised = map(np.stack, zip(*pairs, strict=True))
        groups = find_groups(resized, labels)
        learner = PCANetLearner(resized[::_FILTER_IMAGE_STEP], labels[::_FILTER_IMAGE_STEP], seed=0)
        features = learner.learn_features(learner.adapt_recipe(_PROBE_RECIPE))
        before, after = cross_validate(features, resized, labels, groups, [resized, normalised])
        if not np.array_equal(inputs, resized):
            (after,) = cross_validate(features, inputs, labels, groups, [normalised])
    if (label := find_degraded_class(before, after, labels)) is not None:
        return f"it lowers the accuracy of the class {class_names[label]}"
    chance = np.bincount(labels).max() / len(labels)
    if after.mean() < chance + _MIN_KAPPA * (1 - chance):
        return "validation cannot show that it preserves accuracy"
    return None


def _find_class_by_geometry(
    preprocessor: Preprocessor, images: np.ndarray, labels: np.ndarray
) -> int | None:
    """Return a class that the extent or centre of its foreground separates from another.

    A classifier can still tell such classes apart by resampling artefacts, but only in images of
    the training resolution, so cross-validation alone would miss the loss.
    """
    ink = preprocessor.ink
    assert ink
    geometry = ForegroundGeometry.from_coverage(ink.compute_coverage(images[..., 0]))
    centres = geometry.get_centres(ink.is_centred_by_mass)
    values, classes = np.c_[geometry.extent, centres], np.unique(labels)
    means, deviations = (
        np.array([statistic(values[labels == label], axis=0) for label in classes])
        for statistic in (np.mean, np.std)
    )
    for label, mean, deviation in zip(classes, means, deviations, strict=True):
        limits = np.maximum(_MIN_SEPARATION * np.hypot(deviation, deviations), _MIN_DIFFERENCE)
        if (abs(mean - means) > limits).any():
            return int(label)
    return None
