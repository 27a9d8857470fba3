"""Synthetic frames for training and validating a detector, from a classification data set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from patchwire.model.montage import convert_to_pil_image
from patchwire.model.preprocessing.foreground import ForegroundStatistics

from .boxes import compute_areas, compute_intersection

type Rng = np.random.Generator

FRAME_SIZE_IN_WINDOWS = (240 / 28, 320 / 28)

_MAX_OBJECT_COUNT = 24  # placement attempts in each frame; those that collide are dropped
_SCALES = (0.9, 3.3)
_LARGE_SCALES = (3.3, 7.0)
_UNDERSIZED_SCALES = (0.25, 0.5)
_RESAMPLING_FILTERS = (
    Image.Resampling.BILINEAR,
    Image.Resampling.BICUBIC,
    Image.Resampling.NEAREST,
)


@dataclass(frozen=True, eq=False)
class AnnotatedFrame:
    frame: np.ndarray  # uint8 (rows, columns, channels)
    boxes: np.ndarray  # (objects, 4)
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class FrameSynthesiser:
    """Pastes objects at many scales over a plain background, clutter or the user's images."""

    images: np.ndarray  # uint8 (n, rows, columns, channels)
    labels: np.ndarray
    ink: ForegroundStatistics | None
    backgrounds: Sequence[Image.Image] = ()  # without objects, in the mode of `images`
    negatives: Sequence[np.ndarray] = ()  # like `images`, but of the background class

    @property
    def size(self) -> tuple[int, int]:
        """A frame's width and height."""
        _, rows, columns, _ = self.images.shape
        return round(FRAME_SIZE_IN_WINDOWS[1] * columns), round(FRAME_SIZE_IN_WINDOWS[0] * rows)

    def synthesise_frame(self, rng: Rng) -> AnnotatedFrame:
        boxes = self._sample_layout(rng)
        frame = self._sample_background(rng)
        if rng.random() < 0.6:
            self._add_clutter(frame, boxes, rng)
        indices = rng.integers(len(self.images), size=len(boxes))
        is_positive = rng.random(len(boxes)) > (0.25 if len(self.negatives) else 0)
        for box, index, is_object in zip(boxes, indices, is_positive, strict=True):
            image = self.images[index] if is_object else _choose_item(self.negatives, rng)
            self._paste_image(frame, image, box, rng)
        pixels = np.atleast_3d(np.asarray(frame))
        if rng.random() < 0.3:
            noise = rng.standard_normal(pixels.shape, np.float32) * rng.uniform(0, 16)
            pixels = (pixels + noise).clip(0, 255).astype(np.uint8)
        return AnnotatedFrame(
            pixels, boxes[is_positive].astype(float), self.labels[indices[is_positive]]
        )

    def _sample_box(self, scales: tuple[float, float], rng: Rng, overhang: float = 0) -> np.ndarray:
        size = np.array(self.images.shape[2:0:-1]) * math.exp(rng.uniform(*np.log(scales)))
        corner = rng.uniform(-overhang * size, self.size - (1 - overhang) * size)
        return np.concatenate([corner, np.maximum(size, 1)]).round().astype(int)

    def _sample_layout(self, rng: Rng) -> np.ndarray:
        """Return boxes that overlap only in their empty margins, some in a row as in a number."""
        margin = (1 - self.ink.extent / max(self.images.shape[1:3])) / 2 if self.ink else 0
        boxes = np.empty((0, 4), int)
        for index in range(rng.integers(_MAX_OBJECT_COUNT // 3, _MAX_OBJECT_COUNT + 1)):
            is_large = not index and rng.random() < 0.15
            box = self._sample_box(_LARGE_SCALES if is_large else _SCALES, rng, margin)
            if len(boxes) and rng.random() < 0.2:
                shift = boxes[-1, 2] * np.array(
                    [rng.uniform(1 - 2 * margin, 1), rng.normal(0, 0.05), 0, 0]
                )
                box = boxes[-1] + np.ceil(shift).astype(int)
            is_inside = compute_intersection(box, np.array([0, 0, *self.size])) >= (
                1 - 2 * margin
            ) * compute_areas(box)
            if (
                is_inside
                and not compute_intersection(
                    _inset_boxes(boxes, margin), _inset_boxes(box, margin)
                ).any()
            ):
                boxes = np.vstack([boxes, box])
        return boxes

    def _sample_background(self, rng: Rng) -> Image.Image:
        if len(self.backgrounds) and rng.random() < 0.75:
            image = _choose_item(self.backgrounds, rng)
            max_zoom = min(np.divide(image.size, self.size))
            size = np.array(self.size) * math.exp(
                rng.uniform(math.log(min(max_zoom, 1)), math.log(max_zoom))
            )
            corner = rng.random(2) * (image.size - size).clip(0)
            end = np.minimum(corner + size, image.size)
            return image.resize(self.size, Image.Resampling.BILINEAR, (*corner, *end))
        grid_side = 1 if rng.random() < 0.5 else round(2 ** rng.uniform(1, 6))
        coverage = rng.random((grid_side, grid_side, self.images.shape[3]))
        if self.ink:
            coverage *= rng.uniform(0, 0.35) if grid_side > 1 else 0
        return convert_to_pil_image(self._convert_to_levels(coverage)).resize(
            self.size, Image.Resampling.BICUBIC
        )

    def _add_clutter(self, frame: Image.Image, boxes: np.ndarray, rng: Rng) -> None:
        """Draw shapes, object fragments and undersized objects, but not behind handwriting."""
        background, canvas, side = frame.copy(), ImageDraw.Draw(frame), min(self.images.shape[1:3])
        for _ in range(rng.integers(25)):
            colour = tuple(self._convert_to_levels(rng.random((self.images.shape[3],))).tolist())
            corner = rng.uniform(-side, self.size)
            span = side * 2 ** rng.uniform(-2, 2.5, 2)
            corners, width = (
                (*corner, *(corner + span)),
                round(side * 2 ** rng.uniform(-5, -2)) or 1,
            )
            match rng.integers(4):
                case 0:
                    canvas.rectangle(
                        corners, *((colour,) if rng.random() < 0.6 else (None, colour))
                    )
                case 1:
                    canvas.ellipse(corners, colour)
                case 2:
                    canvas.polygon((corner + span * rng.random((3, 2))).ravel().tolist(), colour)
                case _:
                    canvas.line((*corner, *rng.uniform(0, self.size)), colour, width)
        for index in rng.integers(len(self.images), size=rng.integers(60)):
            image, box = self.images[index], self._sample_box(_UNDERSIZED_SCALES, rng)
            if rng.random() < 0.85:
                rows, columns = (max(round(0.3 * length), 1) for length in image.shape[:2])
                top, left = rng.integers(np.subtract(image.shape[:2], (rows, columns)) + 1)
                image, box = image[top:, left:][:rows, :columns], self._sample_box((0.3, 0.9), rng)
            self._paste_image(frame, image, box, rng)
        if self.ink:
            for x, y, width, height in (
                _inset_boxes(boxes, rng.uniform(0, 0.1)).round().astype(int).tolist()
            ):
                frame.paste(background.crop((x, y, x + width, y + height)), (x, y))

    def _paste_image(
        self, frame: Image.Image, image: np.ndarray, box: np.ndarray, rng: Rng
    ) -> None:
        x, y, width, height = box.tolist()
        resampling = _choose_item(_RESAMPLING_FILTERS, rng)
        if self.ink:
            strength = 1 if rng.random() < 0.6 else rng.uniform(0.55, 1)
            mask = (self.ink.compute_coverage(image) * (255 * strength)).round().astype(np.uint8)
            frame.paste(
                self.ink.foreground_level,
                (x, y),
                convert_to_pil_image(mask).resize((width, height), resampling),
            )
            return
        # A detector could learn a pasted photograph's sharp outline, so its edges are blended.
        row_padding, column_padding = image.shape[0] // 4, image.shape[1] // 4
        padded = np.pad(
            image, ((row_padding, row_padding), (column_padding, column_padding), (0, 0)), "edge"
        )
        opaque = np.full(image.shape[:2], 255, np.uint8)
        mask = np.pad(
            opaque, ((row_padding, row_padding), (column_padding, column_padding)), "linear_ramp"
        )
        x_margin, y_margin = (
            width * column_padding // image.shape[1],
            height * row_padding // image.shape[0],
        )
        size = width + 2 * x_margin, height + 2 * y_margin
        alpha = Image.fromarray(mask).resize(size, Image.Resampling.BILINEAR)
        frame.paste(
            convert_to_pil_image(padded).resize(size, resampling),
            (x - x_margin, y - y_margin),
            alpha,
        )

    def _convert_to_levels(self, coverage: np.ndarray) -> np.ndarray:
        background_level, foreground_level = (
            (self.ink.background_level, self.ink.foreground_level) if self.ink else (0, 255)
        )
        return (
            (background_level + coverage * (foreground_level - background_level))
            .round()
            .astype(np.uint8)
        )


def _choose_item[T](items: Sequence[T], rng: Rng) -> T:
    return items[int(rng.integers(len(items)))]


def _inset_boxes(boxes: np.ndarray, fraction: float) -> np.ndarray:
    sizes = boxes[..., 2:]
    return np.concatenate([boxes[..., :2] + fraction * sizes, (1 - 2 * fraction) * sizes], axis=-1)
