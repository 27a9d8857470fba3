"""Preprocessing an image into a frame that a detector can scan."""

import numpy as np
from PIL import Image, ImageChops

from patchwire.errors import InputError
from patchwire.model.model import Model
from patchwire.model.montage import convert_to_pil_image
from patchwire.model.preprocessing.foreground import ForegroundStatistics
from patchwire.model.preprocessing.preprocessor import ImageSource, Preprocessor

_BACKGROUND_SIDE = 400  # of the downscaled image on which the background is estimated
_MAX_STROKE_FRACTION = 1 / 10  # of the image's longer side
_MIN_BLOCK_SIDE = 32  # of the local mean, in pixels
_MIN_CONTRAST = 0.35  # of the full scale: a fainter foreground is not amplified further
_NOISE_FRACTION = 0.1  # of the foreground level, below which paper texture is removed


def open_image(source: ImageSource | Image.Image, preprocessor: Preprocessor) -> Image.Image:
    """Return ``source`` at its own size, in the channels and levels of ``preprocessor``."""
    _check_channel_count(preprocessor.shape[2])
    return convert_to_pil_image(preprocessor.convert_image(source))


def _check_channel_count(channel_count: int) -> None:
    if channel_count not in (1, 3):
        raise InputError(
            f"Only models of grey or colour images can scan, not of {channel_count} channels."
        )


def preprocess_frame(model: Model, image: Image.Image) -> np.ndarray:
    """Return uint8 (rows, columns, channels), with the training polarity, contrast and strokes."""
    image = image.convert("L" if model.pipeline.input_spec.depth == 1 else "RGB")
    return np.atleast_3d(_normalise_levels(image, model.ink) if model.ink else np.asarray(image))


def letterbox_frame(
    model: Model, image: Image.Image, size: tuple[int, int]
) -> tuple[np.ndarray, float]:
    """Return a frame of ``size`` with ``image`` at its top left, and the downscaling factor."""
    zoom = max(image.height / size[0], image.width / size[1], 1)
    width, height = (max(round(side / zoom), 1) for side in image.size)
    frame = preprocess_frame(model, image.resize((width, height), Image.Resampling.BOX))
    padding = (0, size[0] - height), (0, size[1] - width), (0, 0)
    return np.pad(frame, padding, constant_values=get_background_level(model.ink)), zoom


def get_background_level(ink: ForegroundStatistics | None) -> int:
    """Return the grey level that pads a frame."""
    return ink.background_level if ink else 0


def _normalise_levels(grey: Image.Image, ink: ForegroundStatistics) -> np.ndarray:
    from .strokes import dilate_thin_strokes  # scipy.ndimage is slow to import

    levels, counts, pixels = np.arange(256.0), np.array(grey.histogram()), np.asarray(grey)
    background_level = np.searchsorted(counts.cumsum(), counts.sum() / 2)
    if background_level > 192 or (background_level > 64 and _has_dark_foreground(grey)):
        background = _estimate_background(grey)
        darkness = ((levels[:, None] - levels) / np.maximum(levels[:, None], 64)).clip(0)
        pixels = (255 * darkness).round().astype(np.uint8)[background, pixels]
        foreground_level = max(int(pixels.max()), 255 * _MIN_CONTRAST)
        background_level = (
            _NOISE_FRACTION * foreground_level if background.min() < background.max() else 0
        )
    else:
        foreground_level = max(int(pixels.max()), background_level + 255 * _MIN_CONTRAST)
    coverage = ((levels - background_level) / (foreground_level - background_level)).clip(0, 1)
    foreground = dilate_thin_strokes(np.rint(255 * coverage).astype(np.uint8)[pixels], ink)
    return np.rint(np.linspace(ink.background_level, ink.foreground_level, 256)).astype(np.uint8)[
        foreground
    ]


def _has_dark_foreground(grey: Image.Image) -> bool:
    """Return whether the differences from the local mean are skewed towards black.

    In the global histogram, uneven lighting would dominate the few pixels of thin strokes.
    """
    block_side = max(round(max(grey.size) * _MAX_STROKE_FRACTION), _MIN_BLOCK_SIDE)
    local_mean = grey.reduce(block_side).resize(grey.size, Image.Resampling.BILINEAR)
    darker, lighter = (
        np.arange(256) ** 3 @ ImageChops.subtract(*operands).histogram()
        for operands in ((local_mean, grey), (grey, local_mean))
    )
    return bool(darker > lighter)


def _estimate_background(grey: Image.Image) -> np.ndarray:
    """Return each pixel's level without the dark foreground, by morphological closing."""
    from scipy import ndimage  # slow to import

    downscaled = np.asarray(grey.reduce(-(-max(grey.size) // _BACKGROUND_SIDE)))
    kernel_side = max(round(max(downscaled.shape) * _MAX_STROKE_FRACTION), 15) | 1
    closed = Image.fromarray(ndimage.grey_closing(downscaled, kernel_side, mode="nearest"))
    return np.asarray(closed.resize(grey.size, Image.Resampling.BILINEAR))
