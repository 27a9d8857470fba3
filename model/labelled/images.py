"""The result of loading a split: what training and evaluation take as input."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from patchwire.model.preprocessing.foreground import ForegroundStatistics
from patchwire.model.preprocessing.intensity import IntensityRange
from patchwire.model.training_hashes import TrainingHashes

from .duplicates import find_groups


@dataclass(frozen=True, eq=False)
class Labelled:
    """Preprocessed images with their labels."""

    images: np.ndarray  # uint8 (n, rows, columns, channels)
    labels: np.ndarray  # (n,) indices into classes
    classes: tuple[str, ...]
    ink: ForegroundStatistics | None = None  # for Model.ink
    seen: TrainingHashes | None = None  # for Model.seen
    files: tuple[str, ...] = ()  # if each image is a separate file
    notes: tuple[str, ...] = ()  # warnings about how the images were read or selected
    intensity: IntensityRange = IntensityRange()  # for Model.intensity  # noqa: RUF009
    is_synthetic: bool = False  # generated independently, so without near-duplicates
    training_fraction: float = 0.0  # estimated, of test images that could not be excluded

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def groups(self) -> np.ndarray:
        """For each image, an index that its near-duplicates share."""
        return np.arange(len(self)) if self.is_synthetic else find_groups(self.images, self.labels)

    def compute_accuracy(self, predicted: np.ndarray) -> float:
        """Return the fraction of the class indices in ``predicted`` that equal ``labels``."""
        return float(np.mean(predicted == self.labels))
