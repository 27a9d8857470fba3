"""Filters for classes that differ in colour.

Learned filters sum to zero in each channel, so they respond to edges and never to a flat colour.
A colour filter weighs the channels against each other at the centre of its patch.
"""

from collections.abc import Callable

import numpy as np

from patchwire.model.labelled.images import Labelled
from patchwire.model.pipeline import Pipeline
from patchwire.model.preprocessing.resize import resize_images
from patchwire.model.stages import FilterBank, Window

from .validation import cross_validate, select_probe_indices

_CANDIDATE_COUNT = 2048
_MAX_WEIGHT_SUM = 12  # of a direction's absolute weights
_MAX_CLASS_COUNT = 64
_MAX_FILTER_COUNT = 4
_MIN_SEPARATION, _SUFFICIENT_SEPARATION = 1.0, 4.0  # of two classes, in standard deviations
_DEAD_ZONE = 1 / 16  # of the largest response; smaller responses may round to zero
_MIN_ERROR_REDUCTION = 0.1


def add_colour_filters(
    features: Pipeline,
    data: Labelled,
    train_indices: np.ndarray,
    substitute_filters: Callable[[np.ndarray], Pipeline],
    is_usable: Callable[[Pipeline], bool],
) -> tuple[Pipeline, list[str]]:
    """Return ``features``, with colour filters if they lower the validation error, and a warning.

    ``substitute_filters`` returns ``features`` with the given taps in place of its last filters.
    """
    window, bank = features.stages[1:3]
    if features.input_spec.depth == 1 or not (
        isinstance(window, Window) and isinstance(bank, FilterBank)
    ):
        return features, []
    indices = train_indices[select_probe_indices(data.labels[train_indices])]
    images, labels, groups = data.images[indices], data.labels[indices], data.groups[indices]
    # The colour filters need no more taps, and no wider ones, than the learned filters have.
    max_tap = int(abs(bank.weights).max(initial=1))
    weight_sum = min(_MAX_WEIGHT_SUM, max_tap * window.taps // window.channels)
    weight_sum = min(weight_sum, max(int(np.count_nonzero(bank.weights, axis=1).max()), 2))
    max_count = min(len(bank.weights) // 2, _MAX_FILTER_COUNT)
    directions = _select_directions(images, labels, weight_sum, max_count)
    if not directions:
        return features, []
    taps = np.array([create_centre_taps(window, weights, max_tap) for weights in directions])
    if not is_usable(candidate := substitute_filters(taps)):
        return features, []

    def compute_balanced_error(pipeline: Pipeline) -> float:
        (is_correct,) = cross_validate(pipeline, images, labels, groups, [images])
        return float(np.average(~is_correct, weights=1 / np.bincount(labels)[labels]))

    before, after = map(compute_balanced_error, (features, candidate))
    if after >= (1 - _MIN_ERROR_REDUCTION) * before:
        return features, []
    return candidate, [
        f"{len(taps)} of the filters respond to colour itself, which changes a trial's balanced "
        f"error from {before:.1%} to {after:.1%}. --set colour_filters=false removes them."
    ]


def _select_directions(
    images: np.ndarray, labels: np.ndarray, weight_sum: int, max_count: int
) -> list[np.ndarray]:
    """Return integer channel weights whose sign separates pairs of classes, the best first."""
    classes, channel_count = np.unique(labels), images.shape[3]
    if len(classes) > _MAX_CLASS_COUNT:
        return []
    rng = np.random.default_rng(0)
    proportions = rng.dirichlet(np.ones(channel_count), _CANDIDATE_COUNT)
    candidates = rng.multinomial(weight_sum, proportions) * rng.choice([-1, 1], proportions.shape)
    candidates = np.unique(candidates, axis=0)
    thumbnails = resize_images(images, (6, 6)).reshape(len(images), -1, channel_count)

    def compute_positive_fractions(weights: np.ndarray) -> np.ndarray:
        responses = thumbnails @ weights.astype(np.float32)
        return (responses > _DEAD_ZONE * abs(responses).max()).mean(axis=1, dtype=np.float32)

    fractions = np.array(list(map(compute_positive_fractions, candidates)))
    means, variances = (
        np.array([statistic(fractions[:, labels == label], axis=1) for label in classes]).T
        for statistic in (np.mean, np.var)
    )
    first, second = np.triu_indices(len(classes), 1)
    deviations = np.sqrt(variances[:, first] + variances[:, second]) + 0.01
    separations = abs(means[:, first] - means[:, second]) / deviations
    # A slight preference for the larger separation breaks ties between sufficient ones.
    scores = separations.clip(max=_SUFFICIENT_SEPARATION) + 1e-3 * separations
    best_scores, directions = np.zeros(len(first)), list[np.ndarray]()
    while len(directions) < max_count:
        gains = (scores - best_scores).clip(0) * (separations > _MIN_SEPARATION)
        if gains[index := gains.sum(axis=1).argmax()].max() < _MIN_SEPARATION:
            break
        directions.append(candidates[index])
        best_scores = np.maximum(best_scores, scores[index])
    return directions


def create_centre_taps(window: Window, weights: np.ndarray, max_tap: int) -> np.ndarray:
    """Return a filter whose taps sum to ``weights`` in each channel, nearest its centre."""
    offsets = np.indices(window.size).reshape(2, -1).T - (np.array(window.size) - 1) / 2
    ranks = np.argsort(np.argsort(np.square(offsets).sum(axis=1), kind="stable"))
    magnitudes = (abs(weights) - max_tap * ranks[:, None]).clip(0, max_tap)
    return (np.sign(weights) * magnitudes).astype(np.int16).ravel()
