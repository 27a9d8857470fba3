"""Distillation: soft labels that mix a trained model's probabilities with the true label."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from patchwire.errors import InputError
from patchwire.model.kernels.features import compute_feature_matrix, convert_to_stage_order
from patchwire.model.kernels.implicit_histogram_matrix import pad_to_lanes
from patchwire.model.labelled.images import Labelled
from patchwire.model.messages import format_names
from patchwire.model.model import Model
from patchwire.model.task import Task

from .validation import split_validation

_MEDIAN_MARGIN = 4.0  # between the top two logits; a smaller one gives softer labels
_LABEL_WEIGHT = 0.25  # of the true label in a soft label
_CALIBRATION_IMAGE_COUNT = 512


def check_teacher(teacher: Model, data: Labelled) -> None:
    if teacher.task is Task.DETECTION:
        raise InputError("A detector cannot be a teacher. Give a classifier of the same classes.")
    if set(teacher.classes) != set(data.classes):
        missing_classes = {
            "the teacher": [name for name in data.classes if name not in teacher.classes],
            "the data": [name for name in teacher.classes if name not in data.classes],
        }
        reasons = [
            f"{owner} lacks {format_names(names)}"
            for owner, names in missing_classes.items()
            if names
        ]
        raise InputError(
            f"The teacher must have the data's classes, but {' and '.join(reasons)}. "
            "Train a teacher on this data."
        )
    if (expected := teacher.pipeline.input_spec.shape) != (actual := data.images.shape[1:]):
        raise InputError(
            f"The teacher takes images of {_format_shape(expected)}, but these are "
            f"{_format_shape(actual)} (rows, columns, channels). "
            "Train both with the same --size and --grey."
        )


def has_leakage_risk(teacher: Model, data: Labelled) -> bool:
    """Whether ``teacher`` may have been trained on any of the images of ``data``."""
    return not (teacher.seen and data.seen and teacher.seen.is_disjoint_from(data.seen))


def teacher_notes(data: Labelled, teacher: Model, student: Model) -> list[str]:
    """Return a warning if ``student``'s accuracy omits ``teacher``, or exceeds the teacher's."""
    indices = split_validation(
        data.labels, data.groups, student.recipe["validation"], student.seed
    )[1]
    if not len(indices):
        return []
    if has_leakage_risk(teacher, data):
        return [
            "The teacher may have been trained on the validation images, so the accuracy was "
            "measured without it. `patchwire eval` shows its effect."
        ]
    labels = np.array([data.classes.index(name) for name in teacher.classes])
    predicted = labels[teacher.pipeline.predict(data.images[indices])]
    if (accuracy := np.mean(predicted == data.labels[indices])) < (student.accuracy or 0):
        return [
            f"The teacher's accuracy on the validation images is only {accuracy:.2%}, which is "
            "lower than this model's. Try without it."
        ]
    return []


def _format_shape(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


class Teacher:
    """Gives each class's probability for a batch of images, whose labels index ``classes``.

    Integer scores have no scale of their own, so it is calibrated on training ``images``.
    """

    def __init__(self, model: Model, classes: Sequence[str], images: np.ndarray) -> None:
        self._features, linear = model.pipeline.features, model.pipeline.classifier
        assert linear
        columns = [model.classes.index(name) for name in classes]
        rows = np.argsort(convert_to_stage_order(self._features, np.arange(len(linear.weights))))
        self._weights = pad_to_lanes(linear.weights[rows][:, columns])
        self._bias = np.zeros(len(columns)) if linear.bias is None else linear.bias[columns]
        sorted_scores = np.sort(self.compute_scores(images[:_CALIBRATION_IMAGE_COUNT]), axis=1)
        self._scale = _MEDIAN_MARGIN / max(
            float(np.median(sorted_scores[:, -1] - sorted_scores[:, -2])), 1
        )

    def compute_scores(self, images: np.ndarray) -> np.ndarray:
        sums = compute_feature_matrix(self._features, images) @ self._weights
        return sums[:, : len(self._bias)] + self._bias

    def __call__(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        probabilities = (1 - _LABEL_WEIGHT) * special.softmax(
            self._scale * self.compute_scores(images), axis=1
        )
        probabilities[np.arange(len(labels)), labels] += _LABEL_WEIGHT
        return probabilities.astype(np.float32)
