"""Row orders and subsets that represent every class."""

import numpy as np

from .duplicates import iterate_classes

_MAX_SAMPLING_DEVIATIONS = 4  # of a class's count in a prefix that is a random sample


def interleave_indices(labels: np.ndarray) -> np.ndarray:
    order = np.argsort(labels, kind="stable")
    counts = np.bincount(labels)
    ranks = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
    return order[np.argsort(ranks / np.repeat(counts, counts), kind="stable")]


def select_subset(labels: np.ndarray, limit: int | None) -> np.ndarray | slice:
    """Index the first `limit` rows if they represent every class, else a stratified sample."""
    if limit is None or not 0 < limit < len(labels):
        return slice(limit)
    expected = np.bincount(labels) * (limit / len(labels))
    actual = np.bincount(labels[:limit], minlength=len(expected))
    is_complete = np.count_nonzero(actual) == min(limit, np.count_nonzero(expected))
    tolerance = _MAX_SAMPLING_DEVIATIONS * np.sqrt(expected) + 1
    is_proportional = (abs(actual - expected) <= tolerance).all()
    return slice(limit) if is_complete and is_proportional else interleave_indices(labels)[:limit]


def select_per_class(labels: np.ndarray, total_count: int, min_class_size: int) -> np.ndarray:
    """Return about `total_count` sorted indices, equally many of each class and evenly spaced."""
    classes = list(iterate_classes(labels))
    class_size = max(total_count // len(classes), min_class_size)
    counts = [min(class_size, len(indices)) for indices in classes]
    pairs = zip(classes, counts, strict=True)
    return np.sort(
        np.concatenate([indices[np.arange(n) * len(indices) // n] for indices, n in pairs])
    )
