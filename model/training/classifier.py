"""A linear classifier that trains on a stream of features, and quantises its weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numba import njit
from scipy import special

from patchwire import progress
from patchwire.model.batches import map_in_threads
from patchwire.model.kernels.features import stack_rows
from patchwire.model.kernels.implicit_histogram_matrix import pad_to_lanes
from patchwire.model.stages import Values
from patchwire.model.stages.linear import get_weight_range

from .augmentation import Augmentation

type FeatureFunction = Callable[[np.ndarray], Values]  # from images to a matrix with a row for each
type Batch = tuple[Values, np.ndarray]  # features, and labels or each class's probability
type _TrainStep = Callable[[Batch, float], None]  # takes a batch and a learning rate factor

_MAX_BATCH_SIZE = 128
_MAX_BATCH_PIXEL_COUNT = 2**23
_MIN_BATCH_COUNT = 8  # in an epoch
_SAMPLE_BATCH_COUNT = 16
_MAX_SAMPLE_BYTES = 2**28
_DAMPED_DIRECTION_COUNT = 32
_ROUND_COUNT = 12  # of quantisation
_QUANTISATION_RATE = 0.3  # of the learning rate
_MARGIN = 3.0
_PRIOR_EXPONENT = 1.5  # 1 suffices only if the classifier cannot fit its images exactly
_STEP_EXPONENT = 0.75  # a feature's step size is mean_square ** -exponent
_MEAN_SQUARE_FLOOR = 0.1  # of the average mean square; it bounds the step sizes of rare features
_MIN_ERROR = 1e-3  # an image with less error than this is left out of a step
_FINAL_STRENGTH = 0.5  # of the augmentation
_SIGN_STEP_EXPONENT = 0.25  # weights that become ±1 should have similar magnitudes
_SIGN_HEADROOM = 1.45  # lets trainable weights grow, to compensate for the quantised ones
_DISTILLATION_RATE = 0.5


@dataclass(frozen=True, eq=False)
class Examples:
    """Training images, whose features are recomputed for each batch and never stored."""

    images: np.ndarray
    labels: np.ndarray
    features: FeatureFunction
    augmentation: Augmentation
    seed: int
    teacher: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None  # returns soft labels
    is_balanced: bool = False  # whether rare classes count as much as common ones

    @property
    def batch_size(self) -> int:
        max_size = min(
            len(self.labels) // _MIN_BATCH_COUNT, _MAX_BATCH_PIXEL_COUNT // self.images[0].size
        )
        return min(_MAX_BATCH_SIZE, max(max_size, 1))

    def iterate_batches(self, count: int) -> Iterator[Batch]:
        """Return ``count`` batches of shuffled epochs. The augmentation decays towards the end."""

        def iterate_indices() -> Iterator[np.ndarray]:
            rng, size = np.random.default_rng(self.seed), self.batch_size
            while True:
                order = rng.permutation(len(self.labels))
                yield from np.array_split(order, len(order) // size)

        def create_batch(item: tuple[int, np.ndarray]) -> Batch:
            step, indices = item
            strength = 1 - (1 - _FINAL_STRENGTH) * (step / count) ** 2
            rng = np.random.default_rng([self.seed, step])
            images = self.augmentation.augment_images(self.images[indices], rng, strength)
            labels = self.labels[indices]
            return self.features(images), self.teacher(images, labels) if self.teacher else labels

        return map_in_threads(create_batch, enumerate(islice(iterate_indices(), count)))


class Classifier:
    """Softmax regression with a margin, by preconditioned stochastic gradient descent.

    Each feature's step size falls with its mean square, and the dominant directions of the features
    are damped. ``rate`` therefore has one meaning for any features: about how much one
    misclassified image changes its own scores in the first step. ``bits`` is the width of the
    quantised weights.
    """

    def __init__(
        self, examples: Examples, class_count: int, rate: float = 4.0, bits: int = 16
    ) -> None:
        self.examples, self.bits = examples, bits
        sample = self._sample_features()
        self.mean_squares = _compute_mean_squares(sample)
        floor = np.float32(_MEAN_SQUARE_FLOOR * self.mean_squares.mean() + 1e-12)
        exponent = _SIGN_STEP_EXPONENT if bits == 1 else _STEP_EXPONENT
        self.step_sizes = (self.mean_squares + floor) ** -exponent
        self.directions = _find_dominant_directions(sample, np.sqrt(self.step_sizes), examples.seed)
        self._padded_weights = pad_to_lanes(np.zeros((len(self.mean_squares), class_count)))
        self.weights = self._padded_weights[:, :class_count]
        eigenvalues = np.square(self.directions).T @ self.step_sizes
        self.max_eigenvalue = max(float(eigenvalues.min()), 1e-6 * float(eigenvalues.max()), 1e-12)
        image_gain = self.mean_squares @ self.step_sizes - (eigenvalues - self.max_eigenvalue).sum()
        self._score_gain = max(float(image_gain), self.max_eigenvalue * examples.batch_size)
        self.rate = rate / self._score_gain

    def _sample_features(self) -> Values:
        parts, byte_count = [], 0
        for features, _ in self.examples.iterate_batches(_SAMPLE_BATCH_COUNT):
            if byte_count < _MAX_SAMPLE_BYTES:
                parts.append(features)
                byte_count += features.nbytes
        return stack_rows(parts)

    def fit(self, epochs: float) -> None:
        """Train floating-point weights."""
        count = self._count_batches(epochs)
        with progress.track_task("Training the classifier", count) as advance:
            train_step = self._create_label_step(np.ones(len(self.weights), bool))
            for step, batch in enumerate(self.examples.iterate_batches(count)):
                train_step(batch, 1 - step / count)
                advance(1)

    def quantise_weights(self, epochs: float, feature_count: int) -> np.ndarray:
        """Quantise the first ``feature_count`` rows of weights. Return all in integer units.

        Features are frozen in groups, those with the largest mean square first. Training continues
        in between, so that the trainable weights compensate for the quantisation error. One-bit
        weights are trained on the float scores instead of the labels: by then nearly all images are
        classified correctly, so labels would give little gradient against so much noise.
        """
        count = max(self._count_batches(epochs), _ROUND_COUNT)
        levels = get_weight_range(self.bits)
        scale = _find_best_scale(
            self.weights[:feature_count], self.mean_squares[:feature_count], levels
        )
        float_weights = None
        if self.bits == 1:
            scale, float_weights = _SIGN_HEADROOM * scale, self._padded_weights.copy()
        order = np.argsort(-self.mean_squares[:feature_count], kind="stable")
        cumulative_gains = np.cumsum((self.mean_squares * self.step_sizes)[order], dtype=float)
        fractions = 1 - np.linspace(1, 0, _ROUND_COUNT + 1)[1:-1] ** 2
        boundaries = np.searchsorted(cumulative_gains, cumulative_gains[-1] * fractions)
        is_trainable = np.ones(len(self.weights), bool)
        batches = self.examples.iterate_batches(count)
        with progress.track_task("Rounding the classifier", count) as advance:
            for round_index, indices in enumerate(np.split(order, boundaries)):
                self.weights[indices] = (
                    _round_rows(self.weights[indices] / scale, levels)[0] * scale
                )
                is_trainable[indices] = False
                train_step = (
                    self._create_label_step(is_trainable)
                    if float_weights is None
                    else self._create_distillation_step(is_trainable, float_weights)
                )
                for batch in islice(batches, count // _ROUND_COUNT):
                    train_step(batch, _QUANTISATION_RATE * (1 - round_index / _ROUND_COUNT))
                    advance(1)
        return self.weights / scale

    def compute_scores(self, images: np.ndarray) -> np.ndarray:
        """Return the class scores of one batch."""
        return (self.examples.features(images) @ self._padded_weights)[:, : self.weights.shape[1]]

    def _count_batches(self, epochs: float) -> int:
        return max(round(epochs * (len(self.examples.labels) // self.examples.batch_size)), 1)

    def _create_label_step(self, is_trainable: np.ndarray) -> _TrainStep:
        """Return a training step that updates only the weights of ``is_trainable`` features."""
        update_weights = self._create_weight_updater(is_trainable)
        class_count = self.weights.shape[1]
        # Logit adjustment: a class's weights must compensate for an offset that training
        # subtracts from its score, and that grows with its rarity.
        counts = np.bincount(self.examples.labels, minlength=class_count).clip(1).astype(np.float32)
        offsets = _PRIOR_EXPONENT * self.examples.is_balanced * np.log(counts / counts.max())

        def train_step(batch: Batch, rate: float) -> None:
            features, targets = batch
            if targets.ndim == 1:
                targets = (targets[:, None] == np.arange(class_count)).astype(np.float32)
            scores = (features @ self._padded_weights)[:, :class_count]
            errors = special.softmax(scores + offsets - _MARGIN * targets, axis=1) - targets
            error_indices = np.flatnonzero(errors.max(axis=1) > _MIN_ERROR)
            update_weights(features[error_indices], errors[error_indices] * (rate * self.rate))

        return train_step

    def _create_distillation_step(
        self, is_trainable: np.ndarray, weights: np.ndarray
    ) -> _TrainStep:
        """Return a step towards the scores that ``weights`` give, at a fixed learning rate."""
        update_weights = self._create_weight_updater(is_trainable)
        class_count = self.weights.shape[1]

        def train_step(batch: Batch, _: float) -> None:
            errors = (batch[0] @ (self._padded_weights - weights))[:, :class_count]
            # Clipping keeps an image with huge features from overshooting without bound.
            errors = (errors - errors.mean(axis=1, keepdims=True)).clip(-_MARGIN, _MARGIN)
            update_weights(batch[0], errors * (_DISTILLATION_RATE / self._score_gain))

        return train_step

    def _create_weight_updater(
        self, is_trainable: np.ndarray
    ) -> Callable[[Values, np.ndarray], None]:
        """Return a function that applies the preconditioned gradient of a batch's score errors."""
        step_sizes = (self.step_sizes * is_trainable)[:, None]
        scaled = self.directions * step_sizes
        gram = (self.directions.T @ scaled).astype(float)
        damping = np.linalg.inv(gram + self.max_eigenvalue * np.eye(len(gram))).astype(np.float32)

        def update_weights(features: Values, errors: np.ndarray) -> None:
            gradient = (pad_to_lanes(errors).T @ features).T
            correction = damping @ (scaled.T @ gradient)
            gradient *= step_sizes
            gradient -= scaled @ correction
            self._padded_weights -= gradient

        return update_weights


def _compute_mean_squares(rows: Values) -> np.ndarray:
    if not isinstance(rows, np.ndarray):
        return rows.compute_mean_squares().astype(np.float32)
    return np.einsum("ij,ij->j", rows, rows) / np.float32(len(rows))


def _find_dominant_directions(sample: Values, scale: np.ndarray, seed: int) -> np.ndarray:
    """Return columns whose outer products give a low-rank approximation of the second moments.

    The directions are ranked with each feature multiplied by ``scale``.
    """
    sample_size = sample.shape[0]
    weights = np.square(scale)[:, None]
    basis = np.random.default_rng(seed).standard_normal(
        (sample_size, min(_DAMPED_DIRECTION_COUNT, sample_size)), np.float32
    )
    for _ in range(3):
        basis = np.linalg.qr(sample @ (weights * (basis.T @ sample).T))[0]
    directions = (basis.T @ sample).T / np.float32(np.sqrt(sample_size))
    rotation = np.linalg.eigh((directions.T @ (weights * directions)).astype(float))[1]
    return directions @ rotation.astype(np.float32)


def _round_rows(rows: np.ndarray, levels: range) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest ``levels``, and each row's mean squared error.

    Adding one constant to a feature's weight in every class changes no prediction, so each row
    takes the offset that minimises its error. That lets even weights of ±1 ignore a feature.
    """
    rounded, errors = np.empty_like(rows), np.full(len(rows), np.inf)
    _search_row_offsets(rows, levels.start, levels.step, len(levels), rounded, errors)
    return rounded, errors


@njit(cache=True, nogil=True)
def _search_row_offsets(
    rows: np.ndarray, start: int, step: int, count: int, rounded: np.ndarray, errors: np.ndarray
) -> None:
    candidate = np.empty(rows.shape[1])
    for index, row in enumerate(rows):
        centre = (row.max() + row.min()) / 2
        for eighths in range(-8, 9):
            offset, total, squares = eighths / 8 + (count - 1) / 2, 0.0, 0.0
            for column, weight in enumerate(row):
                level = min(max(np.rint((weight - centre) / step + offset), 0), count - 1)
                candidate[column] = start + step * level
                total += candidate[column] - weight + centre
                squares += (candidate[column] - weight + centre) ** 2
            variance = squares / len(row) - (total / len(row)) ** 2
            if variance < errors[index] - 1e-6:
                rounded[index], errors[index] = candidate, variance


def _find_best_scale(weights: np.ndarray, mean_squares: np.ndarray, levels: range) -> float:
    """Return the real value of an integer weight of 1 that minimises the error in the scores."""
    indices = np.random.default_rng(0).permutation(len(weights))[: 2**16 // weights.shape[1]]
    weights, mean_squares = weights[indices], mean_squares[indices]
    max_scale = max(float(np.ptp(weights, axis=1).max()), 1e-12) / (levels[-1] - levels[0])
    scales = (max_scale * np.geomspace(1 / 16, 1, 25)).tolist()
    return min(
        scales, key=lambda scale: scale**2 * mean_squares @ _round_rows(weights / scale, levels)[1]
    )
