"""Learning a new model's input size, channels and intensity range from its training images."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from patchwire.errors import InputError
from patchwire.model.batches import map_in_threads
from patchwire.model.labelled.subsets import select_per_class
from patchwire.model.limits import check_image_shape
from patchwire.model.preprocessing.bands import is_opaque, remove_alpha
from patchwire.model.preprocessing.image_io import (
    ImageFile,
    UnreadableImageError,
    read_image_size,
    read_samples,
)
from patchwire.model.preprocessing.intensity import IntensityRange, learn_intensity_range
from patchwire.model.preprocessing.preprocessor import Preprocessor
from patchwire.model.preprocessing.resize import resize_images

from .samples import Samples

# Images of one size keep it, up to these areas. Others are downscaled to fit any board.
_MAX_UNSCALED_FILE_AREA, _MAX_UNSCALED_ARRAY_AREA, _DOWNSCALED_AREA = 64 * 64, 128 * 128, 32 * 32
_SAMPLE_IMAGE_COUNT, _MIN_SAMPLE_CLASS_SIZE, _SAMPLE_SIDE = 400, 2, 128
_MAX_GREY_CHROMA = 4  # of 255, after averaging
_MIN_COLOURED_FRACTION = 0.05  # of any one class


def learn_preprocessor(
    samples: Samples,
    subject: str,
    size: tuple[int, int] | None = None,
    channel_count: int | None = None,
    intensity_limits: tuple[float, float] | None = None,
) -> Preprocessor:
    """Infer a preprocessor from ``samples``. The optional arguments override what is inferred."""
    indices = select_per_class(samples.labels, _SAMPLE_IMAGE_COUNT, _MIN_SAMPLE_CLASS_SIZE)
    if samples.are_files:
        results = dict(
            zip(indices, map_in_threads(_read_file, samples.sources[indices]), strict=True)
        )
        if not (decoded := {index: result for index, result in results.items() if result}):
            raise InputError(f"No image in {subject} can be read. Save them as PNG or JPEG.")
        indices, (sizes, images) = np.array(list(decoded)), zip(*decoded.values(), strict=True)
        size = size or _choose_size(list(sizes), _MAX_UNSCALED_FILE_AREA)
    else:
        size = size or _choose_size([samples.sources.shape[1:3]], _MAX_UNSCALED_ARRAY_AREA)
        images = tuple(map(_subsample_image, samples.sources[indices]))
        # An array does not record whether its last band is alpha, so it is kept unless opaque.
        has_alpha = images[0].shape[2] in (2, 4)
        if has_alpha and (channel_count in (1, 3) or is_opaque(samples.sources[..., -1])):
            images = tuple(map(_drop_alpha, images))
        channel_count = channel_count or images[0].shape[2]

    labels = samples.labels[indices]
    intensity = learn_intensity_range(images, labels)
    if intensity_limits:
        intensity = replace(
            intensity, low=float(intensity_limits[0]), high=float(intensity_limits[1])
        )
    shape = *size, channel_count or _count_channels(images, labels, intensity)
    check_image_shape(shape, subject)
    return Preprocessor(shape, intensity=intensity)


def _read_file(source: ImageFile) -> tuple[tuple[int, int], np.ndarray] | None:
    with suppress(UnreadableImageError):
        image = _subsample_image(read_samples(source, _SAMPLE_SIDE))
        if image.dtype.kind == "c":
            raise InputError(f"{source} has complex samples. Save their magnitudes instead.")
        if image.shape[2] in (2, 4) and not _has_extra_band(source, image):
            image = _drop_alpha(image)
        return read_image_size(source), image
    return None


def _drop_alpha(image: np.ndarray) -> np.ndarray:
    """Return the samples that the intensity range applies to: deep ones precede compositing."""
    return remove_alpha(image) if image.dtype == np.uint8 else image[..., :-1]


def _has_extra_band(source: ImageFile, image: np.ndarray) -> bool:
    """Whether the last band is neither alpha nor constant padding."""
    if is_opaque(image[..., -1]):
        return False
    return read_samples(source, only_visible=True).shape[2] < image.shape[2]


def _subsample_image(image: np.ndarray) -> np.ndarray:
    step = math.isqrt(image.shape[0] * image.shape[1]) // (2 * _SAMPLE_SIDE) + 1
    return image[::step, ::step].copy()


def _choose_size(sizes: list[tuple[int, int]], max_unscaled_area: int) -> tuple[int, int]:
    modal_size = max(sorted(set(sizes)), key=sizes.count)
    if sizes.count(modal_size) > len(sizes) / 2 and math.prod(modal_size) <= max_unscaled_area:
        return modal_size
    aspect = math.sqrt(np.median([rows / columns for rows, columns in sizes]))
    side = math.sqrt(min(np.median(np.prod(sizes, axis=1)), _DOWNSCALED_AREA))
    # Multiples of four divide evenly into blocks and lanes.
    rows, columns = (
        min(max(4 * round(side * ratio / 4), 8), 128) for ratio in (aspect, 1 / aspect)
    )
    return rows, columns


def _count_channels(
    images: tuple[np.ndarray, ...], labels: np.ndarray, intensity: IntensityRange
) -> int:
    """Grey images are often saved as RGB, so the pixels decide, and one class is enough."""
    if (band_count := max(image.shape[2] for image in images)) != 3:
        return band_count

    def is_coloured(image: np.ndarray) -> bool:
        thumbnail = resize_images(intensity.map_images(image[None]), (32, 32))
        return bool(np.ptp(thumbnail, axis=3).max() > _MAX_GREY_CHROMA)

    coloured_counts = np.bincount(labels, list(map(is_coloured, images)))
    return 3 if (coloured_counts > _MIN_COLOURED_FRACTION * np.bincount(labels)).any() else 1
