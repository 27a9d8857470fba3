"""Validation splits, and a quickly trained classifier that evaluates a choice per class."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from patchwire.model.batches import create_batch_slices, map_in_threads
from patchwire.model.kernels.features import compute_feature_matrix
from patchwire.model.labelled.duplicates import select_groups
from patchwire.model.labelled.subsets import select_per_class
from patchwire.model.pipeline import Pipeline

from .augmentation import Augmentation
from .classifier import Classifier, Examples, FeatureFunction

_VALIDATION_FRACTION = 0.1
_PROBE_IMAGE_COUNT, _MIN_PROBE_CLASS_SIZE, _PROBE_EPOCHS = 600, 16, 3
_MAX_CLASS_LOSS = 0.05
_MIN_SIGNIFICANCE = 2  # standard deviations


def split_validation(
    labels: np.ndarray, groups: np.ndarray, max_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return shuffled training and validation indices, with each group on one side."""
    order = np.random.default_rng(seed).permutation(len(labels))
    fraction = min(_VALIDATION_FRACTION, max_count / len(labels))
    target_counts = np.maximum((fraction * np.bincount(labels)).round(), 1)
    is_validation = select_groups(labels[order], groups[order], target_counts, max_fraction=0.5)
    return order[~is_validation], order[is_validation]


def select_probe_indices(labels: np.ndarray, total_count: int = _PROBE_IMAGE_COUNT) -> np.ndarray:
    """Return equally many indices of each class, so that rare classes are evaluated too."""
    return select_per_class(labels, total_count, _MIN_PROBE_CLASS_SIZE)


def cross_validate(
    features: Pipeline,
    images: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    views: Sequence[np.ndarray],
    augmentation: Augmentation = Augmentation(),  # noqa: B008
    seed: int = 0,
) -> np.ndarray:
    """Return whether each image is labelled correctly in each of ``views``, over two folds.

    Each view holds a variant of every image. The result has the shape (views, images).
    """
    is_correct = np.zeros((len(views), len(labels)), bool)
    fold = select_groups(labels, groups, np.bincount(labels) // 2, max_fraction=0.5)
    compute_features = partial(compute_feature_matrix, features)
    for is_test in (fold, ~fold) if 0 < fold.sum() < len(fold) else ():
        examples = Examples(
            images[~is_test], labels[~is_test], compute_features, augmentation, seed
        )
        probe = Classifier(examples, int(labels.max()) + 1)
        probe.fit(_PROBE_EPOCHS)
        for results, view in zip(is_correct, views, strict=True):
            predicted = predict_labels(compute_features, probe.weights, view[is_test])
            results[is_test] = predicted == labels[is_test]
    return is_correct


def find_degraded_class(before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> int | None:
    """Return the class that loses most between two results of ``cross_validate``, if any does.

    A loss counts if it exceeds both a twentieth of the class and the paired sampling error.
    """
    sizes = np.bincount(labels)
    losses = np.bincount(labels, before.astype(int) - after)
    errors = _MIN_SIGNIFICANCE * np.sqrt(np.bincount(labels, before != after))
    is_degraded = (losses > _MAX_CLASS_LOSS * sizes) & (losses >= errors)
    return int(np.argmax(is_degraded * losses / sizes.clip(1))) if is_degraded.any() else None


def predict_labels(
    features: FeatureFunction, weights: np.ndarray, images: np.ndarray
) -> np.ndarray:
    """Return the best class of each image under real ``weights``."""
    batches = create_batch_slices(len(images), len(weights))
    scores = map_in_threads(lambda batch: features(images[batch]) @ weights, batches)
    return np.concatenate([part.argmax(axis=1) for part in scores])
