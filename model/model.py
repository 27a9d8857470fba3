"""A trained model: the golden model, and the metadata that applies it to new images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from patchwire.errors import InputError
from patchwire.model.preprocessing.foreground import ForegroundStatistics
from patchwire.model.preprocessing.intensity import IntensityRange
from patchwire.model.preprocessing.preprocessor import ImageSource, Preprocessor, is_uniform

from .class_counts import ClassCounts
from .pipeline import Pipeline
from .task import Task
from .training_hashes import TrainingHashes


@dataclass(frozen=True, eq=False)
class Model:
    """An integer pipeline with its class names, and a record of how it was trained.

    ``accuracy`` is measured on validation data. For a detector it is the recall, as
    ``task.metric_name`` says. ``float_accuracy`` is the accuracy of the classifier's weights before
    their quantisation, on the same integer features, so it does not show the loss from quantising
    pixels, filters or maps.
    """

    pipeline: Pipeline
    classes: tuple[str, ...]
    recipe: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    ink: ForegroundStatistics | None = None  # set if the foreground is normalised
    seen: TrainingHashes | None = None
    accuracy: float | None = None
    float_accuracy: float | None = None
    task: Task = Task.CLASSIFICATION
    threshold: int | None = None  # a detector reports the windows that score above it
    intensity: IntensityRange = IntensityRange()  # noqa: RUF009
    has_blank_class: bool = False  # whether any training image had a single value throughout
    validation: ClassCounts | None = None
    training_notes: tuple[str, ...] = ()  # why training deviated from its recipe

    def __post_init__(self) -> None:
        classifier = self.pipeline.classifier
        if classifier is None or classifier.class_count != len(self.classes):
            raise InputError("a model needs a classifier, and one name for each of its classes")
        if len(set(self.classes)) != len(self.classes):
            raise InputError("two classes have the same name")
        if (self.task is Task.DETECTION) == (self.threshold is None):
            raise InputError(f"a {self.task} model cannot have the threshold {self.threshold}")
        if self.validation and not (
            len(self.validation.images) == len(self.validation.correct) == len(self.classes)
            and max(self.validation.images) > 0
        ):
            raise InputError("a model's validation counts must cover each of its classes")
        if self.ink and self.pipeline.input_spec.depth != 1:
            raise InputError("foreground statistics need a model of grey images")

    @property
    def preparation(self) -> Preprocessor:
        """The preprocessor that converts any image to an input of this model."""
        return Preprocessor(self.pipeline.input_spec.shape, self.ink, self.intensity)

    def find_blank_images(self, images: np.ndarray) -> np.ndarray:
        """Return a mask of the preprocessed ``images`` that are blank, unless some class is too."""
        return is_uniform(images) & (not self.has_blank_class)

    def predict(self, sources: Sequence[ImageSource] | np.ndarray) -> list[str]:
        """Return the class name of each image file or array, of any size."""
        indices = self.pipeline.predict(self.preparation.of_all(sources))
        return [self.classes[index] for index in indices]
