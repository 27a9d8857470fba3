"""Box geometry and non-maximum suppression. A box is (x, y, width, height)."""

from dataclasses import dataclass

import numpy as np

from .scoring import WindowScores
from .search import Search

MATCH_IOU = 0.5  # from which two boxes denote the same object

_SUPPRESSION_OVERLAP = 0.6  # the intersection as a fraction of the smaller box


@dataclass(frozen=True, eq=False)
class Detections:
    """Detected objects, sorted by descending score."""

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2] * boxes[..., 3]


def compute_intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the area of intersection. ``a`` and ``b`` broadcast."""
    width, height = (
        np.minimum(a[..., axis] + a[..., axis + 2], b[..., axis] + b[..., axis + 2])
        - np.maximum(a[..., axis], b[..., axis])
        for axis in (0, 1)
    )
    return np.maximum(width, 0) * np.maximum(height, 0)


def compute_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the intersection over union."""
    intersections = compute_intersection(a, b)
    return intersections / (compute_areas(a) + compute_areas(b) - intersections)


def suppress_non_maxima(windows: WindowScores, search: Search, threshold: float) -> Detections:
    """Merge the ``windows`` above ``threshold`` into one detection for each object.

    The best remaining window suppresses those that it mostly contains or is contained in. Those
    above ``MATCH_IOU`` vote on its label and box, weighted by their squared margins over
    ``threshold``.
    """
    windows = windows.select_above(threshold)
    boxes, margins = search.compute_boxes(windows.indices), windows.scores - float(threshold)
    neighbour_index = _NeighbourIndex(windows.indices, search)
    is_remaining, detection_rows = np.ones(len(windows), bool), []
    for best in np.argsort(-windows.scores, kind="stable").tolist():
        if not is_remaining[best]:
            continue
        candidates = neighbour_index.find_overlapping(boxes[best])
        candidates = candidates[is_remaining[candidates]]
        intersections = compute_intersection(boxes[candidates], boxes[best])
        best_area, areas = compute_areas(boxes[best]), compute_areas(boxes[candidates])
        is_suppressed = intersections > _SUPPRESSION_OVERLAP * np.minimum(best_area, areas)
        is_remaining[candidates[is_suppressed]] = False
        voters = candidates[intersections > MATCH_IOU * (best_area + areas - intersections)]
        votes = np.square(margins[voters])
        label = np.bincount(windows.labels[voters], votes).argmax()
        detection_rows.append((*(votes @ boxes[voters] / votes.sum()), label, best))
    table = np.array(detection_rows).reshape(-1, 6)
    return Detections(
        table[:, :4], table[:, 4].astype(int), windows.scores[table[:, 5].astype(int)]
    )


class _NeighbourIndex:
    """Finds the windows that intersect a box, in a time independent of the frame size."""

    def __init__(self, indices: np.ndarray, search: Search) -> None:
        self._indices, self._search = indices, search
        self._first_boxes = search.compute_boxes(search.level_offsets[:-1])
        self._pitch = self._first_boxes[:, 2:] / search.window[::-1] * search.stride
        self._window_counts = np.array([level.window_counts[::-1] for level in search.levels])

    def find_overlapping(self, box: np.ndarray) -> np.ndarray:
        offset = box[:2] - self._first_boxes[:, :2]
        first, end = (
            np.minimum(np.maximum(np.ceil(edge / self._pitch), 0), self._window_counts).astype(int)
            for edge in (offset - self._first_boxes[:, 2:], offset + box[2:])
        )
        levels = np.repeat(np.arange(len(first)), end[:, 1] - first[:, 1])
        rows = _concatenate_ranges(first[:, 1], end[:, 1])
        bounds = (
            self._search.ravel_indices(levels, rows, edge[levels, 0]) for edge in (first, end)
        )
        return _concatenate_ranges(*map(self._indices.searchsorted, bounds))


def _concatenate_ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the concatenation of ``range(start, end)`` for each pair."""
    lengths = ends - starts
    return np.arange(lengths.sum()) + np.repeat(ends - lengths.cumsum(), lengths)
