"""A model's accuracy and errors on test images."""

from dataclasses import dataclass

import numpy as np

from .class_counts import ClassCounts, ClassResult
from .data import Labelled
from .model import Model


@dataclass(frozen=True, eq=False)
class Evaluation:
    test: Labelled
    scores: np.ndarray  # (images, classes)

    @property
    def predicted(self) -> np.ndarray:
        return self.scores.argmax(axis=1)

    @property
    def accuracy(self) -> float:
        return self.test.compute_accuracy(self.predicted)

    @property
    def balanced_accuracy(self) -> float:
        """The mean accuracy of the classes that have test images."""
        return self._counts.balanced_accuracy

    @property
    def worst_class(self) -> ClassResult:
        return self._counts.get_worst_class(self.test.classes)

    @property
    def _counts(self) -> ClassCounts:
        return ClassCounts.from_labels(self.test.labels, self.predicted, len(self.test.classes))

    def confusion(self) -> np.ndarray:
        """Return image counts, with a row for each true class and a column for each prediction."""
        counts = np.zeros((len(self.test.classes),) * 2, np.int32)
        np.add.at(counts, (self.test.labels, self.predicted), 1)
        return counts

    def get_class_results(self) -> list[ClassResult]:
        """Return a result for each class that has test images."""
        return self._counts.get_results(self.test.classes)

    def mistakes(self) -> np.ndarray:
        """Return the indices of misclassified images, the most confident first."""
        indices = np.flatnonzero(self.predicted != self.test.labels)
        margins = self.scores[indices].max(axis=1) - self.scores[indices, self.test.labels[indices]]
        return indices[np.argsort(-margins, kind="stable")]


def evaluate(model: Model, test: Labelled) -> Evaluation:
    return Evaluation(test, model.pipeline.compute(test.images))
