"""Matching an image's bands to a model's channels: transparency, grey and colour."""

import numpy as np
from PIL import Image

from patchwire.errors import InputError

from .intensity import IntensityRange

_ALPHA_BAND_COUNTS = (2, 4)  # grey or RGB, then alpha
_OPAQUE_LEVELS = (1, 255, 65535)


def is_opaque(alpha: np.ndarray) -> bool:
    minimum = alpha.min()
    return bool(
        minimum == alpha.max() and minimum in ((255,) if alpha.itemsize == 1 else _OPAQUE_LEVELS)
    )


def remove_alpha(image: np.ndarray, is_handwriting: bool = False) -> np.ndarray:
    """Return ``image`` (rows, columns, bands) as a viewer shows it, on white.

    With ``is_handwriting``, the background is the level that contrasts most with the strokes.
    """
    if image.shape[2] not in _ALPHA_BAND_COUNTS:
        return image
    if is_opaque(image[..., -1]):
        return image[..., :-1]
    layer = Image.fromarray(IntensityRange().map_images(image[None])[0])
    alpha = layer.getchannel("A")
    threshold = max(np.asarray(alpha).max() // 2, 1)
    counts = np.cumsum(layer.convert("L").histogram(alpha.point(lambda a: 255 * (a >= threshold))))
    dark, median, light = np.searchsorted(counts, counts[-1] * np.array([0.01, 0.5, 0.99])).tolist()
    if not is_handwriting:
        level = 0 if dark > 200 else 255  # White strokes would be invisible on white.
    elif counts[-1] > layer.width * layer.height / 2 and light - dark > 64:
        level = median  # The opaque part has its own background.
    else:
        level = 0 if median > 127 else 255
    composite = Image.new("L", layer.size, level).convert(layer.mode.removesuffix("A"))
    composite.paste(layer, mask=alpha)
    return np.atleast_3d(composite)


def convert_channels(images: np.ndarray, channel_count: int, subject: object) -> np.ndarray:
    """Convert uint8 ``images`` (n, rows, columns, bands) between grey and RGB."""
    match images.shape[3], channel_count:
        case band_count, _ if band_count == channel_count:
            return images
        case 1, 3:
            return images.repeat(3, axis=3)
        case 3, 1:
            grey = Image.fromarray(images.reshape(-1, *images.shape[2:])).convert("L")
            return np.asarray(grey).reshape(*images.shape[:3], 1)
    raise InputError(
        f"{subject} has {images.shape[3]} channel(s), but the model takes {channel_count}."
    )
