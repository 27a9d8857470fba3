"""From a detector and an image to labelled boxes."""

from dataclasses import dataclass

import numpy as np
from PIL.Image import Image

from patchwire import progress
from patchwire.errors import InputError
from patchwire.model.model import Model
from patchwire.model.preprocessing.preprocessor import ImageSource
from patchwire.model.task import Task

from .boxes import suppress_non_maxima
from .frames import get_background_level, open_image, preprocess_frame
from .partition import find_pipeline_splits
from .pyramid import FramePyramid
from .scoring import WindowScorer, WindowScores
from .search import Scales, Search

_COMPILE_THRESHOLD = 10**9  # per-window values, summed over all frames, to amortise loading Numba
_computed_value_count = 0


@dataclass(frozen=True)
class Detection:
    label: str
    score: int  # of its best window, minus that window's score for the background
    box: tuple[int, int, int, int]  # x, y, width and height, clipped to the image


def get_threshold(model: Model) -> int:
    """Return the detector's threshold, or raise ``InputError`` for any other model."""
    if model.task is not Task.DETECTION:
        raise InputError(
            "This model labels single images, and has no class for the background between "
            "objects. Train one with --recipe detector, or use mnist-detector."
        )
    if model.pipeline.pixels.low < 0 or model.pipeline.pixels.high > 255:
        raise InputError("A detector's pixels must be from 0 to at most 255.")
    assert model.threshold is not None
    return model.threshold


def scan(
    model: Model,
    image: ImageSource | Image,
    scales: Scales = None,
    stride: int | None = None,
    threshold: int | None = None,
) -> list[Detection]:
    """Detect the objects in an image file or array, the best first. See :meth:`Search.of`."""
    default_threshold = get_threshold(model)
    frame = preprocess_frame(model, open_image(image, model.preparation))
    search = Search.of(frame.shape, model.pipeline.input_spec.shape, scales, stride)
    window_scores = score_frame(model, frame, search)
    return create_detections(
        model, window_scores, search, default_threshold if threshold is None else threshold
    )


def score_frame(model: Model, frame: np.ndarray, search: Search) -> WindowScores:
    """Score every window of a preprocessed frame. A hardware scanner must equal this."""
    global _computed_value_count
    with progress.track_task("Scanning", len(search)) as advance:
        pyramid = FramePyramid.from_frame(
            frame, search, model.pipeline.pixels, get_background_level(model.ink)
        )
        per_window = find_pipeline_splits(model.pipeline, search.stride)[0].per_window
        _computed_value_count += len(search) * per_window.max_tensor_size
        scorer = WindowScorer(
            model.pipeline, search, _computed_value_count > _COMPILE_THRESHOLD, threads=True
        )
        return scorer.score_windows(pyramid, advance)


def create_detections(
    model: Model,
    window_scores: WindowScores,
    search: Search,
    threshold: int,
    image_size: tuple[int, int] | None = None,
    zoom: float = 1,
) -> list[Detection]:
    """Return one detection for each object, in an image ``zoom`` times the frame's size.

    Boxes are clipped to ``image_size`` (width, height).
    """
    with progress.track_task("Merging windows"):
        detections = suppress_non_maxima(window_scores, search, threshold)
    size = np.array(image_size or search.frame[::-1])
    corners = np.stack([detections.boxes[:, :2], detections.boxes[:, :2] + detections.boxes[:, 2:]])
    first, end = (corners * zoom).round().clip(0, size).astype(int)
    return [
        Detection(model.classes[label], score, (x, y, width, height))
        for label, score, (x, y), (width, height) in zip(
            detections.labels,
            detections.scores.tolist(),
            first.tolist(),
            (end - first).tolist(),
            strict=True,
        )
        if width and height
    ]
