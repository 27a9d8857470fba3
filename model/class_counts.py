"""Accuracy per class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class ClassResult(NamedTuple):
    label: str
    images: int
    accuracy: float


@dataclass(frozen=True)
class ClassCounts:
    """For each class, how many images were scored and how many of them correctly."""

    images: tuple[int, ...]
    correct: tuple[int, ...]

    @classmethod
    def from_labels(
        cls, labels: np.ndarray, predicted: np.ndarray, class_count: int
    ) -> ClassCounts:
        counts = (
            np.bincount(subset, minlength=class_count)
            for subset in (labels, labels[labels == predicted])
        )
        return cls(*(tuple(row.tolist()) for row in counts))

    def get_results(self, class_names: Sequence[str]) -> list[ClassResult]:
        """Return a result for each class that has images."""
        rows = zip(class_names, self.images, self.correct, strict=True)
        return [ClassResult(name, count, correct / count) for name, count, correct in rows if count]

    @property
    def balanced_accuracy(self) -> float:
        """The mean accuracy of the classes that have images."""
        return float(np.mean([c / n for n, c in zip(self.images, self.correct, strict=True) if n]))

    def get_worst_class(self, class_names: Sequence[str]) -> ClassResult:
        return min(self.get_results(class_names), key=lambda result: result.accuracy)
