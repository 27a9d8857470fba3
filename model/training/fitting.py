"""Fitting a model's integer classifier: once to measure it, then on every training image."""

from dataclasses import replace

import numpy as np

from patchwire.model.class_counts import ClassCounts
from patchwire.model.kernels.features import compute_feature_matrix, convert_to_stage_order
from patchwire.model.labelled.images import Labelled
from patchwire.model.model import Model
from patchwire.model.pipeline import Pipeline
from patchwire.model.preprocessing.preprocessor import is_uniform
from patchwire.model.recipe import Recipe
from patchwire.model.stages import Values

from .augmentation import Augmentation
from .classifier import Classifier, Examples
from .teacher import Teacher, has_leakage_risk
from .validation import predict_labels

_QUANTISATION_FRACTION = 0.3  # of the epochs


def fit_classifier(
    model: Model,
    recipe: Recipe,
    data: Labelled,
    train_indices: np.ndarray,
    validation_indices: np.ndarray,
    teacher: Model | None = None,
) -> Model:
    """Return ``model`` with trained weights, and its accuracy on ``validation_indices``."""
    model = replace(
        model,
        accuracy=None,
        float_accuracy=None,
        validation=None,
        has_blank_class=bool(is_uniform(data.images).any()),
    )
    trainer = WeightTrainer(model.pipeline, recipe, data, model.seed)
    # A teacher that was trained on the validation images would leak them.
    validation_teacher = None if teacher and has_leakage_risk(teacher, data) else teacher
    if len(validation_indices):
        pipeline, float_weights = trainer.train(train_indices, validation_teacher)
        images, labels = data.images[validation_indices], data.labels[validation_indices]
        predicted = pipeline.predict(images)
        float_predicted = predict_labels(trainer.compute_features, float_weights, images)
        model = replace(
            model,
            pipeline=pipeline,
            accuracy=float(np.mean(predicted == labels)),
            float_accuracy=float(np.mean(float_predicted == labels)),
            validation=ClassCounts.from_labels(labels, predicted, len(data.classes)),
        )
        if not recipe.refit and validation_teacher is teacher:
            return model
    indices = np.r_[train_indices, validation_indices] if recipe.refit else train_indices
    return replace(model, pipeline=trainer.train(indices, teacher)[0])


class WeightTrainer:
    """Trains and quantises the classifier of ``pipeline``, whose own weights are ignored."""

    def __init__(self, pipeline: Pipeline, recipe: Recipe, data: Labelled, seed: int) -> None:
        assert pipeline.classifier
        self._features, self._linear = pipeline.features, pipeline.classifier
        self._recipe, self._data, self._seed = recipe, data, seed
        self._bias_input = max(self._features.output.magnitude // 2, 1)

    def compute_features(self, images: np.ndarray) -> Values:
        rows = compute_feature_matrix(self._features, images)
        if self._linear.bias is None:
            return rows
        return np.pad(rows, ((0, 0), (0, 1)), constant_values=self._bias_input)

    def train(
        self, indices: np.ndarray, teacher: Model | None = None
    ) -> tuple[Pipeline, np.ndarray]:
        """Return the pipeline trained on ``indices``, and its classifier's float weights."""
        recipe, linear, feature_count = self._recipe, self._linear, self._features.output.size
        images, labels = self._data.images[indices], self._data.labels[indices]
        examples = Examples(
            images,
            labels,
            self.compute_features,
            Augmentation.from_recipe(recipe),
            self._seed,
            Teacher(teacher, self._data.classes, images) if teacher else None,
            is_balanced=recipe.balance,
        )
        classifier = Classifier(examples, linear.class_count, recipe.learning_rate, linear.bits)
        classifier.fit((1 - _QUANTISATION_FRACTION) * recipe.epochs)
        float_weights = classifier.weights.copy()
        weights = classifier.quantise_weights(_QUANTISATION_FRACTION * recipe.epochs, feature_count)

        bias = None
        if linear.bias is not None:
            bias = (self._bias_input * weights[feature_count]).round()
            bias = bias.clip(-linear.largest_sum, linear.largest_sum).astype(np.int64)
        weights = convert_to_stage_order(self._features, weights[:feature_count]).round()
        weights = weights.astype(np.int8 if linear.bits <= 8 else np.int16)
        return self._features.append_stage(
            replace(linear, weights=weights, bias=bias)
        ), float_weights
