"""The entry point of training, which dispatches on the recipe's task."""

from collections.abc import Sequence

from patchwire.errors import InputError
from patchwire.model.labelled.images import Labelled
from patchwire.model.preprocessing.preprocessor import ImageSource
from patchwire.model.scanning.training import train_detector
from patchwire.model.training.adaptation import RateEstimator

from .classifier_training import train_classifier
from .model import Model
from .recipe import Recipe
from .recipe_file import load_recipe
from .task import Task


def train(
    data: Labelled,
    recipe: Recipe | str,
    seed: int = 0,
    fits: RateEstimator | None = None,
    backgrounds: Sequence[ImageSource] = (),
    teacher: Model | None = None,
) -> Model:
    """Learn and quantise filters, and train a classifier on their integer features.

    ``Model.accuracy`` is measured on validation images, before a refit on all images. With
    ``fits``, the recipe shrinks to the most accurate variant that it accepts, by
    cross-validation. The result is deterministic for a given ``seed``.
    ``backgrounds`` are for a detector: images that contain none of its objects. A classifier
    also learns a ``teacher``'s scores; see :func:`teacher_notes`.
    """
    recipe = load_recipe(recipe) if isinstance(recipe, str) else recipe
    match recipe.task:
        case Task.CLASSIFICATION:
            if len(backgrounds):
                raise InputError("Only a detector learns from backgrounds. Use --recipe detector.")
            return train_classifier(data, recipe, seed, fits, teacher)
        case Task.DETECTION:
            if teacher:
                raise InputError("A detector cannot learn from a teacher. Leave out --teacher.")
            return train_detector(data, recipe, seed, fits, backgrounds)
