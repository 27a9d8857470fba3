"""Average precision, of all cubes and of those in a range of scale or angle."""

from dataclasses import dataclass

import numpy as np

from patchwire.model.scanning.boxes import suppress_non_maxima
from patchwire.model.scanning.matching import match_detections

_CANDIDATE_FRACTION = 0.03  # of each frame's windows go into non-maximum suppression


@dataclass(frozen=True)
class Ranking:
    """All detections by descending score, each as its cube's index or -1 for a false alarm."""

    cube_indices: np.ndarray
    scores: np.ndarray
    detections: list  # for each scene

    @classmethod
    def from_detector(cls, detector, scenes, search):
        window_scores = [detector(scene.frame) for scene in scenes]
        min_score = np.quantile(
            np.concatenate([frame.scores for frame in window_scores]), 1 - _CANDIDATE_FRACTION
        )
        detections = [suppress_non_maxima(frame, search, min_score) for frame in window_scores]
        offsets = np.cumsum([0, *(len(scene.labels) for scene in scenes)])
        cube_indices = np.concatenate(
            [
                np.where(
                    (matches := match_detections(scene_detections, scene)) < 0, -1, offset + matches
                )
                for scene_detections, scene, offset in zip(
                    detections, scenes, offsets, strict=False
                )
            ]
        )
        scores = np.concatenate([scene_detections.scores for scene_detections in detections])
        order = np.lexsort((cube_indices >= 0, -scores))  # in a tie, false alarms come first
        return cls(cube_indices[order], scores[order], detections)

    def compute_average_precision(self, is_selected):
        """Return the mean precision at the ranks where the ``is_selected`` cubes are detected.

        False alarms are weighted by the selected fraction of cubes, so that ranges are comparable.
        """
        is_true_positive = (self.cube_indices >= 0) & is_selected[self.cube_indices]
        false_positive_counts = np.cumsum(self.cube_indices < 0) * is_selected.mean()
        true_positive_counts = np.arange(1, is_true_positive.sum() + 1)
        return float(
            np.sum(
                true_positive_counts
                / (true_positive_counts + false_positive_counts[is_true_positive])
            )
            / max(is_selected.sum(), 1)
        )

    def find_break_even_threshold(self, cube_count):
        """Return the score at which there are ``cube_count`` detections."""
        return self.scores[min(cube_count, len(self.scores)) - 1]
