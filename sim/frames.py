"""Test frames for a scanner, composed of labelled images."""

from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
from PIL import Image

from patchwire.model.data import Labelled
from patchwire.model.model import Model
from patchwire.model.montage import convert_to_pil_image
from patchwire.model.scanning.boxes import suppress_non_maxima
from patchwire.model.scanning.detection import get_threshold
from patchwire.model.scanning.frames import get_background_level
from patchwire.model.scanning.matching import match_detections
from patchwire.model.scanning.scoring import WindowScores
from patchwire.model.scanning.search import Search
from patchwire.model.scanning.synthesis import AnnotatedFrame

_PITCH = 1.25  # of neighbouring objects, as a multiple of their size


def compose_frames(
    model: Model, search: Search, data: Labelled, frame_count: int
) -> list[AnnotatedFrame]:
    """Fill frames with rows of shuffled images. Successive rows cycle through ``search.scales``."""
    indices = cycle(np.random.default_rng(0).permutation(len(data)))
    frames, layouts = [], _generate_layouts(search)
    for _ in range(frame_count):
        shape = (*search.frame, data.images.shape[3])
        frame = convert_to_pil_image(
            np.full(shape, get_background_level(model.ink), np.uint8)
        ).copy()
        boxes, labels = next(layouts), []
        for (x, y, width, height), index in zip(boxes, indices, strict=False):
            image = convert_to_pil_image(data.images[index])
            frame.paste(image.resize((width, height), Image.Resampling.BILINEAR), (x, y))
            labels.append(data.labels[index])
        pixels = np.atleast_3d(np.asarray(frame))
        frames.append(AnnotatedFrame(pixels, np.array(boxes, float), np.array(labels)))
    return frames


def _generate_layouts(search: Search) -> Iterator[list[tuple[int, int, int, int]]]:
    """Yield each frame's boxes (x, y, width, height). A frame has at least one, even if cropped."""
    (frame_height, frame_width), top = search.frame, 0
    boxes: list[tuple[int, int, int, int]] = []
    sizes = [[round(scale * side) for side in search.window] for scale in search.scales]
    fitting_sizes = [size for size in sizes if np.less_equal(size, search.frame).all()]
    for height, width in cycle(fitting_sizes or [list(search.window)]):
        if boxes and top + height > frame_height:
            yield boxes
            boxes, top = [], 0
        lefts = range(0, max(frame_width - width, 0) + 1, round(_PITCH * width))
        boxes += [(left, top, width, height) for left in lefts]
        top += round(_PITCH * height)


def compute_recall(
    model: Model, search: Search, frames: Sequence[AnnotatedFrame], hits: Sequence[WindowScores]
) -> float:
    """Return the fraction of the frames' objects that ``hits`` detect, with the right label."""
    detected_count = 0
    for frame, frame_hits in zip(frames, hits, strict=True):
        detections = suppress_non_maxima(frame_hits, search, get_threshold(model))
        detected_count += int((match_detections(detections, frame) >= 0).sum())
    return detected_count / sum(len(frame.labels) for frame in frames)
