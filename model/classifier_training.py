"""Training a classification model from labelled images and a recipe."""

from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from patchwire.errors import InputError
from patchwire.model.labelled.images import Labelled
from patchwire.model.methods.registry import METHODS
from patchwire.model.training.adaptation import (
    RateEstimator,
    adapt_recipe,
    append_classifier,
    size_recipe,
)
from patchwire.model.training.augmentation_check import select_augmentation
from patchwire.model.training.colour_filters import add_colour_filters
from patchwire.model.training.fitting import fit_classifier
from patchwire.model.training.learner import Learner
from patchwire.model.training.sizing import is_rate_sufficient
from patchwire.model.training.teacher import check_teacher
from patchwire.model.training.validation import split_validation

from .model import Model
from .pipeline import Pipeline
from .recipe import Recipe
from .recipe_file import parse_recipe
from .task import Task

_MAX_SAMPLE_IMAGE_COUNT, _MAX_SAMPLE_PIXEL_COUNT = 12_000, 2**26  # for learning filters


def train_classifier(
    data: Labelled,
    recipe: Recipe,
    seed: int = 0,
    fits: RateEstimator | None = None,
    teacher: Model | None = None,
) -> Model:
    """Learn filters and a classifier. The parameters are those of ``train``."""
    if teacher:
        check_teacher(teacher, data)
    train_indices, validation_indices = _split_indices(data, recipe, seed)
    sample_indices = train_indices[
        : min(_MAX_SAMPLE_IMAGE_COUNT, _MAX_SAMPLE_PIXEL_COUNT // data.images[0].size)
    ]
    learner_type = METHODS[recipe.method].import_learner_type()
    learner: Learner[Recipe] = learner_type(
        data.images[sample_indices], data.labels[sample_indices], seed
    )
    recipe = adapt_recipe(recipe, learner, data)
    with threadpool_limits(1, "blas"):
        candidate, sizing_warnings = size_recipe(recipe, learner, data, train_indices, fits, seed)
        recipe, features, rate = candidate
        complete_pipeline = partial(
            append_classifier,
            class_count=len(data.classes),
            bits=recipe.weight_bits,
            has_bias=learner.has_bias,
        )
        recipe, warnings = select_augmentation(recipe, features, data, train_indices, seed)

        def is_usable(variant: Pipeline) -> bool:
            return not fits or is_rate_sufficient(fits(complete_pipeline(variant)), rate)

        features = learner.select_filters(recipe, features, is_usable)
        if recipe.colour_filters:
            substitute_filters = partial(learner.substitute_filters, recipe, features)
            features, colour_warnings = add_colour_filters(
                features, data, train_indices, substitute_filters, is_usable
            )
            warnings += colour_warnings
        model = Model(
            complete_pipeline(features),
            data.classes,
            recipe.get_settings(),
            seed,
            data.ink,
            data.seen,
            intensity=data.intensity,
            training_notes=(*sizing_warnings, *warnings),
        )
        return fit_classifier(model, recipe, data, train_indices, validation_indices, teacher)


def retrain_classifier(
    model: Model, data: Labelled, seed: int = 0, teacher: Model | None = None
) -> Model:
    """Train new weights for the same filters and weight format, so that a build can load them.

    ``data`` must be preprocessed for ``model``, and have the same number of classes.
    """
    if model.task is Task.DETECTION:
        raise InputError("A detector's classifier cannot be retrained alone. Train a new detector.")
    if len(data.classes) != len(model.classes):
        raise InputError(
            f"Class count mismatch: model has {len(model.classes)} classes, data has "
            f"{len(data.classes)}. Train a new model instead."
        )
    model.pipeline.validate_images(data.images)
    if teacher:
        check_teacher(teacher, data)
    recipe = parse_recipe(model.recipe) if model.recipe else Recipe()
    with threadpool_limits(1, "blas"):
        model = replace(model, classes=data.classes, seed=seed, seen=data.seen or model.seen)
        return fit_classifier(model, recipe, data, *_split_indices(data, recipe, seed), teacher)


def _split_indices(data: Labelled, recipe: Recipe, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return shuffled training and validation indices, stratified by class."""
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    if len(np.unique(data.labels)) < 2:
        raise InputError("Training needs images of at least two classes.")
    return split_validation(data.labels, data.groups, recipe.validation, seed)
