"""Training a detector on synthetic frames, with rounds of hard-negative mining."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from PIL.Image import Image

from patchwire import progress
from patchwire.errors import HardwareError, InputError
from patchwire.model.batches import map_in_threads
from patchwire.model.classifier_training import retrain_classifier, train_classifier
from patchwire.model.labelled.images import Labelled
from patchwire.model.limits import MAX_DATA_BYTES
from patchwire.model.model import Model
from patchwire.model.preprocessing.foreground import ForegroundStatistics
from patchwire.model.preprocessing.preprocessor import ImageSource, Preprocessor
from patchwire.model.recipe import Recipe, apply_settings
from patchwire.model.stages import Rescale, TensorSpec
from patchwire.model.task import Task
from patchwire.model.training.adaptation import RateEstimator
from patchwire.model.training.augmentation import Augmentation
from patchwire.model.training.validation import split_validation

from .frames import get_background_level, open_image
from .matching import select_threshold
from .pyramid import FramePyramid
from .scoring import WindowScorer, WindowScores
from .search import Search
from .synthesis import AnnotatedFrame, FrameSynthesiser, Rng
from .window_sampler import WindowSampler

BACKGROUND = "background"

type FrameGenerator = Callable[[Rng], AnnotatedFrame]

_VALIDATION_FRACTION = 0.1  # of the recipe's frame count
_MINED_FRACTION = 0.2  # of the recipe's frame count, generated for each mining round
_MIN_FRAME_COUNT = 10
_MIN_TRAIN_FRAME_COUNT = 300
_DRAFT_EPOCH_FRACTION = 0.2  # for a detector that is only used to mine hard negatives
_CANDIDATE_COUNT = 400  # the highest-scoring windows that are kept of each validation frame
_EXAMPLES_PER_FRAME = 50  # on average
_DEFAULT_MAX_BYTES = 2**29  # of all examples, unless the user sets the frame count
_MAX_BACKGROUND_COUNT = 500
_MAX_BACKGROUND_SCALE = 3  # relative to the frame


def train_detector(
    data: Labelled,
    recipe: Recipe,
    seed: int = 0,
    fits: RateEstimator | None = None,
    backgrounds: Sequence[ImageSource] = (),
) -> Model:
    """Train a detector of ``data``'s classes. ``backgrounds`` are images with no objects.

    A class named "background" contains negatives. ``Model.accuracy`` is the recall of held-out
    objects, with their labels, in validation frames.
    """
    is_object_class = np.array([name.casefold() != BACKGROUND for name in data.classes])
    labels, is_object = (is_object_class.cumsum() - 1)[data.labels], is_object_class[data.labels]
    order = np.random.default_rng(seed).permutation(np.flatnonzero(is_object))
    if len(order) < 2:
        raise InputError("A detector needs at least two images of its objects.")
    train_indices, validation_indices = split_validation(
        labels[order], data.groups[order], recipe.validation, seed
    )
    # The threshold needs validation frames, even if no object can be held out.
    is_measured = bool(len(validation_indices))
    validation_indices = validation_indices if is_measured else train_indices
    synthesiser = FrameSynthesiser(data.images, labels, data.ink, negatives=data.images[~is_object])
    synthesiser = replace(
        synthesiser, backgrounds=_read_backgrounds(backgrounds, synthesiser, data, seed)
    )
    validation_synthesiser, train_synthesiser = (
        replace(synthesiser, images=data.images[indices], labels=labels[indices])
        for indices in (order[validation_indices], order[train_indices])
    )
    classes = [name for name, is_kept in zip(data.classes, is_object_class, strict=True) if is_kept]
    search = Search.of(synthesiser.size[::-1], data.images.shape[1:])
    trainer = Course(
        train_synthesiser.synthesise_frame,
        validation_synthesiser.synthesise_frame,
        classes,
        search,
        data.images.shape[3],
        data.ink,
    )
    model = trainer.train(recipe, seed, fits)
    accuracy = model.accuracy if is_measured else None
    return replace(model, accuracy=accuracy, seen=data.seen, intensity=data.intensity)


def _read_backgrounds(
    sources: Sequence[ImageSource], synthesiser: FrameSynthesiser, data: Labelled, seed: int
) -> list[Image]:
    preprocessor = Preprocessor(data.images.shape[1:], intensity=data.intensity)

    def read_background(index: int) -> Image:
        image = open_image(sources[index], preprocessor)
        return image.reduce(
            max(min(image.size) // (_MAX_BACKGROUND_SCALE * min(synthesiser.size)), 1)
        )

    indices = np.random.default_rng(seed).permutation(len(sources))[:_MAX_BACKGROUND_COUNT]
    with progress.track_task("Reading backgrounds"):
        return list(map_in_threads(read_background, indices))


@dataclass(frozen=True)
class Course:
    """Trains a detector on generated frames, all of ``search``'s size.

    ``training`` generates the frames for the classifier, and ``validation`` those for the
    threshold.
    """

    training: FrameGenerator
    validation: FrameGenerator
    classes: Sequence[str]  # without the background
    search: Search
    channels: int = 1
    ink: ForegroundStatistics | None = None

    def train(self, recipe: Recipe, seed: int = 0, fits: RateEstimator | None = None) -> Model:
        input_spec = TensorSpec.from_image_shape(*self.search.window, self.channels)
        recipe = limit_frame_count(recipe, input_spec)
        mined_frame_count, validation_frame_count = (
            max(round(fraction * recipe.frames), _MIN_FRAME_COUNT)
            for fraction in (_MINED_FRACTION, _VALIDATION_FRACTION)
        )
        draft_epoch_count = max(round(_DRAFT_EPOCH_FRACTION * recipe.epochs), 1)
        epochs = [draft_epoch_count] * recipe.mining + [recipe.epochs]

        unquantised_pixels = Rescale(input_spec, (0,) * input_spec.depth, 0, 255)
        examples = self._generate_examples(recipe.frames, [seed, 0], unquantised_pixels)
        # The frames set the classes' proportions, and the threshold has its own validation.
        settings = {"frames": 0, "epochs": epochs[0], "balance": False, "refit": False}
        draft = apply_settings(recipe, settings | {"colour_filters": False})
        draft = replace(draft, fixed=draft.fixed.union(asdict(Augmentation())))
        try:
            model = train_classifier(self._create_labelled(examples), draft, seed, fits)
        except HardwareError as error:
            raise HardwareError(
                "Even the smallest form of this detector does not fit the board as a scanner. "
                "Use a smaller --frame or a larger board."
            ) from error
        for round_index, epoch_count in enumerate(epochs[1:], 1):
            scorer = WindowScorer(model.pipeline, self.search, compiled=True)
            examples += self._generate_examples(
                mined_frame_count, [seed, round_index], model.pipeline.pixels, scorer
            )
            model = replace(model, recipe=model.recipe | {"epochs": epoch_count})
            model = retrain_classifier(model, self._create_labelled(examples), seed)

        threshold, recall = self._select_threshold(
            model, validation_frame_count, [seed, len(epochs)]
        )
        settings = model.recipe | {"frames": recipe.frames}
        return replace(
            model,
            recipe=settings,
            task=Task.DETECTION,
            threshold=threshold,
            accuracy=recall,
            float_accuracy=None,
            validation=None,
            has_blank_class=False,
        )

    def _generate_examples(
        self, frame_count: int, seed: list[int], pixels: Rescale, scorer: WindowScorer | None = None
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        sampler, shifts = WindowSampler(self.search, len(self.classes)), np.array(pixels.shifts)

        def sample_frame(rng: Rng) -> tuple[np.ndarray, np.ndarray]:
            annotated = self.training(rng)
            pyramid = FramePyramid.from_frame(
                annotated.frame, self.search, pixels, get_background_level(self.ink)
            )
            scores = scorer.score_windows(pyramid).scores if scorer else None
            indices, labels = sampler.sample_windows(annotated, rng, scores)
            # The midpoint of each quantisation bin, so that augmentation does not darken them.
            windows = (pyramid.extract_windows(indices) << shifts) + (1 << shifts >> 1)
            return windows.clip(max=255).astype(np.uint8), labels

        return _map_frames(
            "Mining hard negatives" if scorer else "Generating frames",
            sample_frame,
            frame_count,
            seed,
        )

    def _create_labelled(self, examples: list[tuple[np.ndarray, np.ndarray]]) -> Labelled:
        images, labels = map(np.concatenate, zip(*examples, strict=True))
        return Labelled(images, labels, (*self.classes, BACKGROUND), self.ink, is_synthetic=True)

    def _select_threshold(
        self, model: Model, frame_count: int, seed: list[int]
    ) -> tuple[int, float]:
        scorer = WindowScorer(model.pipeline, self.search, compiled=True)
        pixels = model.pipeline.pixels
        blank = np.full(
            (*self.search.frame, self.channels), get_background_level(self.ink), np.uint8
        )

        def score_frame(frame: np.ndarray) -> WindowScores:
            return scorer.score_windows(
                FramePyramid.from_frame(frame, self.search, pixels, get_background_level(self.ink))
            )

        def score_validation_frame(rng: Rng) -> tuple[AnnotatedFrame, WindowScores]:
            annotated = self.validation(rng)
            window_scores = score_frame(annotated.frame)
            return annotated, window_scores.select_above(
                np.sort(window_scores.scores)[-_CANDIDATE_COUNT:][0] - 1
            )

        scored_frames = _map_frames(
            "Scanning validation frames", score_validation_frame, frame_count, seed
        )
        with progress.track_task("Choosing the threshold"):
            return select_threshold(
                scored_frames, self.search, min_threshold=int(score_frame(blank).scores.max())
            )


def limit_frame_count(recipe: Recipe, window: TensorSpec) -> Recipe:
    """Return ``recipe`` with a lower default frame count if ``window`` is large."""
    bytes_per_frame = (1 + recipe.mining * _MINED_FRACTION) * _EXAMPLES_PER_FRAME * window.size
    frame_count = min(
        recipe.frames, max(int(_DEFAULT_MAX_BYTES / bytes_per_frame), _MIN_TRAIN_FRAME_COUNT)
    )
    recipe = recipe.override_defaults(frames=frame_count)
    if (byte_count := recipe.frames * bytes_per_frame) > MAX_DATA_BYTES:
        raise InputError(
            f"The windows of {recipe.frames:,} frames would take {byte_count / 2**20:,.0f} MiB, "
            f"over the limit of {MAX_DATA_BYTES >> 20:,} MiB. Lower the setting frames, or use "
            "--size."
        )
    return recipe


def _map_frames[T](
    description: str, process_frame: Callable[[Rng], T], count: int, seed: list[int]
) -> list[T]:
    results = []
    with progress.track_task(description, count) as advance:
        for result in map_in_threads(
            process_frame, (np.random.default_rng([*seed, index]) for index in range(count))
        ):
            results.append(result)
            advance(1)
    return results
