"""Cross-validates the variants of a recipe, each with a briefly trained, quantised classifier."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from patchwire.model.labelled.duplicates import iterate_classes
from patchwire.model.labelled.images import Labelled
from patchwire.model.labelled.subsets import select_per_class
from patchwire.model.pipeline import Pipeline
from patchwire.model.recipe import Recipe

from .fitting import WeightTrainer

_MAX_IMAGE_COUNT, _MAX_PIXEL_COUNT, _MIN_CLASS_SIZE = 4000, 2**22, 6
_FOLD_COUNT = 3
_SUFFICIENT_VALIDATION_COUNT = 400  # images; no further fold is trained beyond it
_MIN_VALIDATION_COUNT = 8
_EPOCHS = 6
_SCALES = np.geomspace(1 / 16, 64, 41)  # of scores with a standard deviation of 1


class Score(NamedTuple):
    """Both figures weight every class equally."""

    loss: float  # cross-entropy, which varies far less than accuracy
    accuracy: float


class SizeValidator:
    """Scores pipelines on fixed folds of ``indices``. Near-duplicates stay in one fold."""

    def __init__(self, data: Labelled, indices: np.ndarray, seed: int) -> None:
        max_count = min(_MAX_IMAGE_COUNT, _MAX_PIXEL_COUNT // data.images[0, ..., 0].size)
        indices = indices[select_per_class(data.labels[indices], max_count, _MIN_CLASS_SIZE)]
        folds = _assign_folds(data.labels[indices], data.groups[indices])
        self._data, self._seed = data, seed
        self.splits: list[tuple[np.ndarray, np.ndarray]] = []
        self.image_count = 0
        for fold in np.unique(folds[folds >= 0]):
            if self.image_count < _SUFFICIENT_VALIDATION_COUNT:
                self.splits.append((indices[folds != fold], indices[folds == fold]))
                self.image_count += len(self.splits[-1][1])

    @property
    def has_enough_images(self) -> bool:
        return self.image_count >= _MIN_VALIDATION_COUNT

    def compute_score(self, recipe: Recipe, pipeline: Pipeline) -> Score:
        """Train ``pipeline``'s classifier for each fold, and score it on the fold's images."""
        # The augmentation is yet to be checked, and may lower a class's accuracy.
        recipe = replace(recipe, epochs=_EPOCHS, shift=0, rotation=0, zoom=0, elastic=0, flip=False)
        trainer, parts = WeightTrainer(pipeline, recipe, self._data, self._seed), []
        for train_indices, validation_indices in self.splits:
            trained, _ = trainer.train(train_indices)
            scores = trained.compute(self._data.images[validation_indices]).astype(float)
            parts.append(scores / max(scores.std(axis=1).mean(), 1e-9))
        labels = self._data.labels[np.concatenate([indices for _, indices in self.splits])]
        return _score_predictions(np.concatenate(parts), labels)


def _assign_folds(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each image's fold, or -1 if its class has one group and so must always be trained."""
    folds = np.full(len(labels), -1)
    for indices in iterate_classes(labels):
        group_indices = np.unique(groups[indices], return_inverse=True)[1]
        if group_indices.any():
            folds[indices] = (group_indices + labels[indices]) % _FOLD_COUNT  # equal fold sizes
    return folds


def _score_predictions(scores: np.ndarray, labels: np.ndarray) -> Score:
    """The loss is at the best scale of ``scores``, so that their units do not matter."""
    weights = 1 / np.bincount(labels)[labels]
    margins = scores - scores[np.arange(len(labels)), labels, None]
    losses = (special.logsumexp(scale * margins, axis=1) for scale in _SCALES)
    return Score(
        min(float(np.average(loss, weights=weights)) for loss in losses),
        float(np.average(scores.argmax(axis=1) == labels, weights=weights)),
    )
