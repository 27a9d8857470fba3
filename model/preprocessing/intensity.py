"""The mapping from samples of any numeric type to a model's 8-bit pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from patchwire.errors import InputError

_KINDS = ("uint8", "integer", "float")
_FULL_SCALES = (1, 255, 65535)
_MAX_OVERSHOOT = 0.5  # of a full scale, as resampling causes
_MIN_LEVEL_COUNT = 16
_OUTLIER_PIXEL_FRACTION, _OUTLIER_IMAGE_FRACTION = 0.01, 0.05


@dataclass(frozen=True)
class IntensityRange:
    """The sample values that become 0 and 255, in the units of training images of ``kind``."""

    low: float = 0.0
    high: float = 255.0
    kind: str = "uint8"

    def __post_init__(self) -> None:
        if not -np.inf < self.low < self.high < np.inf or self.kind not in _KINDS:
            raise InputError(f"{self.low:g} to {self.high:g} ({self.kind}) is not a valid range")

    def __str__(self) -> str:
        return f"{self.low:,.10g} to {self.high:,.10g}"

    def map_images(self, images: np.ndarray, subject: object = "An image") -> np.ndarray:
        """Return ``images`` (n, rows, columns, channels) as uint8. NaN becomes 0."""
        if images.dtype == np.uint8 and self == IntensityRange():
            return images
        # float32 is exact for 16-bit samples, and halves the memory of a large image.
        levels = images.astype(np.result_type(images.dtype, np.float32))
        if get_kind(images) != self.kind:
            levels *= self._get_unit_ratios(images, subject)
        with np.errstate(over="ignore"):  # A fill value may be float32's minimum.
            levels -= self.low
            levels *= 255 / (self.high - self.low)
        return np.nan_to_num(levels.clip(0, 255, out=levels), copy=False).round().astype(np.uint8)

    def _get_unit_ratios(self, images: np.ndarray, subject: object) -> np.ndarray | float:
        """Return the factor from each image's units to this range's, when their kinds differ."""
        minima, maxima = (
            f(images, axis=(1, 2, 3), keepdims=True).astype(float) for f in (np.fmin.reduce, _max)
        )
        scales = 255 if images.dtype == np.uint8 else _find_full_scales(images, minima, maxima)
        full_scale = self._get_full_scale()
        if self.kind == "uint8" or images.dtype in (np.uint8, bool):
            ratios = full_scale / np.broadcast_to(scales, minima.shape)
        else:
            # Wider types share their units, unless only one side is normalised to 0..1.
            is_normalised = (scales == 1) & (images.dtype.kind == "f") & (maxima > 0)
            is_mismatch = maxima >= _MIN_LEVEL_COUNT if full_scale == 1 else is_normalised
            ratios = np.where(is_mismatch, np.nan, 1.0)
        for index in np.flatnonzero(np.isnan(ratios))[:1]:
            raise InputError(
                f"{subject} has {images.dtype} values from {minima.flat[index]:g} to "
                f"{maxima.flat[index]:g}, but the model was trained on {self.kind} values from "
                f"{self}. Save it like the training images, before any normalising."
            )
        return ratios

    def _get_full_scale(self) -> float:
        """Return the value that an 8-bit image's 255 represents, or NaN if that is unknown."""
        if self.kind == "uint8":
            return 255
        scale = _select_full_scale(np.array(self.low), np.array(self.high)).item()
        # 10-bit or 12-bit samples in 16-bit words have no known full scale.
        return scale if self.high >= scale / (2 if scale > 255 else _MIN_LEVEL_COUNT) else np.nan


_max = np.fmax.reduce  # ignores NaN


def get_kind(images: np.ndarray) -> str:
    if images.dtype == np.uint8:
        return "uint8"
    return "float" if images.dtype.kind in "fb" else "integer"


def _select_full_scale(minima: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """Return the smallest usual full scale that contains each range, or NaN."""
    margins = [_MAX_OVERSHOOT * scale for scale in _FULL_SCALES]
    is_within = [
        maxima <= scale + margin for scale, margin in zip(_FULL_SCALES, margins, strict=True)
    ]
    scales = np.select(is_within, _FULL_SCALES, np.nan)
    return np.where(minima >= -_MAX_OVERSHOOT * np.fmax(maxima, 1 / 255), scales, np.nan)


def _find_full_scales(images: np.ndarray, minima: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    scales = _select_full_scale(minima, maxima)
    if images.dtype.kind != "f":
        return scales
    # Standardised images have a few units of range, and would round to a few levels.
    is_fractional = (np.modf(images)[0] > 0).any(axis=(1, 2, 3), keepdims=True)
    is_ambiguous = (scales > 1) & (maxima < scales / _MIN_LEVEL_COUNT) & is_fractional
    return np.where(is_ambiguous, np.nan, scales)


def learn_intensity_range(images: Sequence[np.ndarray], labels: np.ndarray) -> IntensityRange:
    """Return the range of ``images``, each (rows, columns, channels), in every class of ``labels``.

    Stuck pixels, no-data fill values and corrupt frames widen each end by at most half of the rest.
    A range that fills half of its type's full scale becomes that scale, which clips no new image.
    """
    kind = min(map(get_kind, images), key=_KINDS.index)
    if kind == "uint8":
        _check_convertible_to_8_bits(images, labels)
        images = [IntensityRange().map_images(image[None])[0] for image in images]
    extremes = np.array([_measure_extremes(image) for image in images])
    is_finite = np.isfinite(extremes).all(axis=1)
    if not is_finite.any():
        raise InputError("The images have no finite pixel value.")
    extremes, labels = extremes[is_finite], labels[is_finite]
    if kind == "float":
        _check_not_partly_normalised(extremes[:, 0], extremes[:, 3])
    by_class = [extremes[labels == label] for label in np.unique(labels)]
    low = min(np.quantile(rows[:, 1], _OUTLIER_IMAGE_FRACTION) for rows in by_class)
    high = max(np.quantile(rows[:, 2], 1 - _OUTLIER_IMAGE_FRACTION) for rows in by_class)
    margin = (high - low) / 2 or np.inf
    low, high = max(extremes.min(), low - margin), min(extremes.max(), high + margin)
    if kind != "float":
        low, high = np.floor(low), np.ceil(high)
    for scale in (255,) if kind == "uint8" else _FULL_SCALES:
        if -scale / 256 <= low and high <= scale * 257 / 256 and not 0 < high - low < scale / 2:
            return IntensityRange(0.0, float(scale), kind)
    return IntensityRange(float(low), float(high if high > low else low + 1), kind)


def _check_convertible_to_8_bits(images: Sequence[np.ndarray], labels: np.ndarray) -> None:
    """Deep integer images can accompany 8-bit ones only if their full scale is known."""
    if not (indices := [i for i, image in enumerate(images) if get_kind(image) == "integer"]):
        return
    deep_range = learn_intensity_range([images[index] for index in indices], labels[indices])
    if np.isnan(deep_range._get_full_scale()):
        raise InputError(
            f"The data set mixes 8-bit images with {images[indices[0]].dtype} images of values "
            f"from {deep_range}, whose full scale is unknown. Save all images in one sample type."
        )


def _check_not_partly_normalised(minima: np.ndarray, maxima: np.ndarray) -> None:
    """Images of 0 to 1 would be black in the range of images of 0 to 255."""
    is_normalised = (minima >= 0) & (maxima <= 1) & (maxima - minima >= 0.5)
    is_unnormalised = maxima > 255 / 2
    is_mixed = min(is_normalised.mean(), is_unnormalised.mean()) > _OUTLIER_IMAGE_FRACTION
    # Maxima that vary continuously indicate a high dynamic range, and not two units.
    if is_mixed and not ((maxima > 1) & (maxima < _MIN_LEVEL_COUNT)).any():
        raise InputError(
            "The data set mixes float images of values from 0 to 1 with others of values up to "
            f"{maxima.max():g}. Save all images in the same units."
        )


def _find_fill_values(finite_values: np.ndarray) -> np.ndarray:
    """Return the extreme values that would leave all others fewer than 16 of the 256 levels."""
    levels = np.unique(finite_values)
    if len(levels) < _MIN_LEVEL_COUNT + 2:
        return levels[:0]
    gaps = np.diff(levels)[[0, -1]]
    return levels[[0, -1]][gaps / (256 / _MIN_LEVEL_COUNT) > levels[-2] - levels[1]]


def _measure_extremes(image: np.ndarray) -> tuple[float, ...]:
    """Return the minimum, both extremes without isolated pixels or fill values, and the maximum."""
    values = image.astype(float)
    values[np.isinf(values)] = np.nan
    if not (finite := values[~np.isnan(values)]).size:
        return (np.nan,) * 4
    values[np.isin(values, _find_fill_values(finite))] = np.nan
    low, high = np.nanquantile(values, [_OUTLIER_PIXEL_FRACTION, 1 - _OUTLIER_PIXEL_FRACTION])
    corners = values[1:, 1:], values[1:, :-1], values[:-1, 1:], values[:-1, :-1]
    low = np.fmin.reduce(np.max(corners, axis=0), axis=None, initial=low)
    high = _max(np.min(corners, axis=0), axis=None, initial=high)
    return finite.min(), low, high, finite.max()
