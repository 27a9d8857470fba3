"""The interface between training and a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from patchwire.model.pipeline import Pipeline
from patchwire.model.recipe import Recipe
from patchwire.model.stages import TensorSpec


class Learner[R: Recipe](ABC):
    """Learns a method's integer stages, up to its features, from a sample of training images."""

    has_bias: ClassVar[bool]  # whether the classifier of these features needs a bias

    def __init__(self, images: np.ndarray, labels: np.ndarray, seed: int) -> None:
        self.images, self.labels, self.seed = images, labels, seed
        self.image_spec = TensorSpec.from_image_shape(*images.shape[1:])

    @abstractmethod
    def adapt_recipe(self, recipe: R) -> R:
        """Return ``recipe`` with its default sizes limited to what the images allow."""

    @abstractmethod
    def get_feature_spec(self, recipe: R) -> TensorSpec:
        """Return the shape of the features, without learning anything."""

    @abstractmethod
    def learn_features(self, recipe: R) -> Pipeline:
        """Return the stages before the classifier. Sizing calls this for many variants."""

    def select_filters(
        self, recipe: R, features: Pipeline, is_usable: Callable[[Pipeline], bool]
    ) -> Pipeline:
        """Return ``features`` after any search that is too slow to run for each variant."""
        return features

    @abstractmethod
    def substitute_filters(self, recipe: R, features: Pipeline, taps: np.ndarray) -> Pipeline:
        """Return ``features`` with ``taps`` in place of the first filter bank's last filters."""
