"""Selecting a frame's training windows: label assignment and hard-negative mining."""

import numpy as np

from .boxes import compute_iou
from .search import Search
from .synthesis import AnnotatedFrame

_MAX_NEGATIVE_IOU = 0.45  # a window with a lower IoU with every object is background
_MIN_NEAR_MISS_IOU = 0.15
_MIN_POSITIVE_IOU_RATIO = 0.9  # of the best window's IoU
_HARD_POOL_FACTOR = 3  # hard negatives are sampled from this many times as many, for diversity


class WindowSampler:
    """Labels the windows of a search. ``background`` is that class's index."""

    def __init__(self, search: Search, background: int) -> None:
        self._boxes = search.compute_boxes(np.arange(len(search))).astype(np.float32)
        self._background = background

    def sample_windows(
        self, frame: AnnotatedFrame, rng: np.random.Generator, scores: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and labels of positive, near-miss and random negative windows.

        Given a detector's ``scores``, the negatives are sampled from those that it scores highest.
        """
        ious = compute_iou(frame.boxes[:, None].astype(np.float32), self._boxes)
        indices, labels = [], []
        for row, label in zip(ious, frame.labels, strict=True):
            positives = _sample_indices(
                np.flatnonzero(row >= max(_MIN_POSITIVE_IOU_RATIO * row.max(), _MAX_NEGATIVE_IOU)),
                2,
                rng,
            )
            indices.append(positives)
            labels += [label] * len(positives)
        max_ious, count = ious.max(axis=0, initial=0), max(len(frame.labels), 4)
        negatives = np.flatnonzero(max_ious < _MAX_NEGATIVE_IOU)
        near_misses = negatives[max_ious[negatives] > _MIN_NEAR_MISS_IOU]
        if scores is None:
            sampled_negatives = [
                _sample_indices(negatives, count, rng),
                _sample_indices(near_misses, count, rng),
            ]
        else:
            hard_negatives = negatives[
                np.argsort(-scores[negatives], kind="stable")[: _HARD_POOL_FACTOR * 3 * count]
            ]
            sampled_negatives = [
                hard_negatives[:count],
                _sample_indices(hard_negatives[count:], 2 * count, rng),
            ]
        labels += [self._background] * sum(map(len, sampled_negatives))
        return np.concatenate(indices + sampled_negatives), np.array(labels)


def _sample_indices(indices: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(indices, min(count, len(indices)), replace=False)
