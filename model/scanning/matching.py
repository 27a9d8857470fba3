"""Matching detections to the ground truth, and selecting a detector's threshold."""

from collections.abc import Sequence

import numpy as np

from .boxes import MATCH_IOU, Detections, compute_iou, suppress_non_maxima
from .scoring import WindowScores
from .search import Search
from .synthesis import AnnotatedFrame

_MISS_COST = 4  # in false alarms, which the synthetic clutter is designed to cause
_CANDIDATE_COUNT = 9  # in the coarse pass, and again in the fine pass around its best


def match_detections(detections: Detections, frame: AnnotatedFrame) -> np.ndarray:
    """Return the index of each detection's object, or -1 for a false alarm.

    A match needs the object's label and an IoU of ``MATCH_IOU``. An object matches at most once.
    """
    is_same_label = detections.labels[:, None] == frame.labels
    ious = compute_iou(detections.boxes[:, None], frame.boxes) * is_same_label
    object_indices = np.full(len(ious), -1)
    for detection_index, row in enumerate(ious):
        if row.max(initial=0) >= MATCH_IOU:
            object_indices[detection_index] = row.argmax()
            ious[:, object_indices[detection_index]] = 0
    return object_indices


def select_threshold(
    scored_frames: Sequence[tuple[AnnotatedFrame, WindowScores]], search: Search, min_threshold: int
) -> tuple[int, float]:
    """Return the threshold with the lowest error cost, and its recall.

    If possible, it gives at most one false alarm for each frame.
    """

    def count_matches(threshold: int) -> np.ndarray:
        """Return the numbers of hits and of false alarms."""
        matches = [
            match_detections(suppress_non_maxima(window_scores, search, threshold), frame)
            for frame, window_scores in scored_frames
        ]
        return np.bincount(np.concatenate(matches) < 0, minlength=2)

    scores = np.concatenate([window_scores.scores for _, window_scores in scored_frames])
    low, high = (max(int(score), min_threshold) for score in np.quantile(scores, [0.5, 0.99]))
    for _ in ("coarse", "fine"):
        grid = np.linspace(low, high, _CANDIDATE_COUNT).round().astype(int)
        thresholds = np.unique(grid).tolist()
        hit_counts, false_alarm_counts = np.array(list(map(count_matches, thresholds))).T
        excess = np.maximum(false_alarm_counts - len(scored_frames), 0)
        utilities = np.where(
            excess == excess.min(), _MISS_COST * hit_counts - false_alarm_counts, -np.inf
        )
        tied = np.flatnonzero(utilities == utilities.max())
        best = tied[len(tied) // 2]
        low, high = thresholds[max(best - 1, 0)], thresholds[min(best + 1, len(thresholds) - 1)]
    object_count = sum(len(frame.labels) for frame, _ in scored_frames)
    return thresholds[best], float(hit_counts[best] / max(object_count, 1))
