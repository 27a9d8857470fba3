"""Segmenting the symbol in a drawing, scan or photograph, to match a model's training images."""

import math

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from .foreground import (
    MIN_COVERAGE,
    ForegroundGeometry,
    ForegroundStatistics,
    get_border_pixels,
    measure_stroke_widths,
)

_SEGMENTATION_SIDE = 320  # of the downscaled image that is segmented
_DARK_PRIOR_ODDS = 16  # a dark foreground is more likely than a light one
_MIN_CONTRAST = 0.04
_MAX_NOISY_CROP_SIDE = 96


def normalise_foreground(
    image: Image.Image, size: tuple[int, int], statistics: ForegroundStatistics
) -> np.ndarray:
    """Return a uint8 image of ``size`` (rows, columns) whose foreground matches ``statistics``."""
    grey = image.convert("L")
    levels = _downscale_image(grey, _SEGMENTATION_SIDE)
    if (background := _find_cropped_background(levels)) is not None:
        grey = ImageOps.expand(grey, max(grey.size) // 4 + 1, background)
        levels = _downscale_image(grey, _SEGMENTATION_SIDE)
    if interior := _find_frame_interior(levels):
        top, left, bottom, right = (round(edge * grey.width / levels.shape[1]) for edge in interior)
        grey = grey.crop((left, top, right, bottom))
        levels = _downscale_image(grey, _SEGMENTATION_SIDE)
    is_dark = _is_foreground_dark(levels)
    coverage = _segment_foreground(levels, is_dark)
    if coverage.any() and (scale := grey.width / coverage.shape[1]) > 1:
        # Segment again in a crop, which has more resolution and more uniform lighting.
        top, left, bottom, right = (round(edge * scale) for edge in _find_bounding_box(coverage))
        margin = max(bottom - top, right - left) // 3 + math.ceil(2 * scale)
        crop = grey.crop(
            (
                max(left - margin, 0),
                max(top - margin, 0),
                min(right + margin, grey.width),
                min(bottom + margin, grey.height),
            )
        )
        coverage = _segment_foreground(_downscale_image(crop, _SEGMENTATION_SIDE // 2), is_dark)
    output = _scale_and_centre(coverage, size, statistics) if coverage.any() else np.zeros(size)
    return np.rint(
        statistics.background_level
        + output * (statistics.foreground_level - statistics.background_level)
    ).astype(np.uint8)


def _downscale_image(grey: Image.Image, side: int) -> np.ndarray:
    return np.asarray(grey.reduce(math.ceil(max(grey.size) / side)), np.float32)


def _resize_array(
    values: np.ndarray, shape: tuple[int, ...], resampling: Image.Resampling
) -> np.ndarray:
    return np.asarray(Image.fromarray(values).resize((shape[1], shape[0]), resampling))


def _find_uniform_background(levels: np.ndarray) -> float | None:
    """Return the background level if the border is uniform, as in a drawing."""
    border = get_border_pixels(levels)
    level = float(np.median(border))
    return level if (abs(border - level) <= 2).mean() >= 0.7 else None


def _find_cropped_background(levels: np.ndarray) -> int | None:
    """Return the background level of a two-tone symbol that spans the image, else ``None``.

    Its strokes may fill most of the border. But they are connected, and divide the background
    into several regions, which contain most of the corners.
    """
    low, high = np.quantile(levels, [0.01, 0.99])
    # In a larger photograph, two tones at the border are paper and table.
    tolerance = (high - low) / 8 if max(levels.shape) <= _MAX_NOISY_CROP_SIDE else 2
    is_extreme = (levels <= low + tolerance) | (levels >= high - tolerance)
    if high - low < 255 * _MIN_CONTRAST or is_extreme.mean() < 0.45:
        return None

    def score_background(mask: np.ndarray) -> float:
        region_count = ndimage.label(mask, np.ones((3, 3)))[1]
        return min(region_count, 4) + 0.7 * mask[[0, 0, -1, -1], [0, -1, 0, -1]].sum()

    is_light = levels > (low + high) / 2
    background = max(is_light, ~is_light, key=score_background)
    spans = [(~background).any(axis)[[0, -1]].all() for axis in (0, 1)]
    if not any(spans) or not get_border_pixels(background).any():
        return None
    return round(float(np.median(levels[background & is_extreme])))


def _find_frame_interior(levels: np.ndarray) -> tuple[int, int, int, int] | None:
    """Return the box inside a card or outline around the symbol, as in a screenshot of a canvas."""
    if (uniform_level := _find_uniform_background(levels)) is None or not (
        is_foreground := abs(levels - uniform_level) > 16
    ).any():
        return None
    top, left, bottom, right = _find_bounding_box(is_foreground)
    inset = min(bottom - top, right - left) // 32 + 2
    inner = levels[top:bottom, left:right][inset:-inset, inset:-inset]
    if not inner.size or get_border_pixels(is_foreground[top:bottom, left:right]).mean() < 0.9:
        return None
    # A square figure has an outline too, but its holes are large or its bars meet the outline.
    is_symbol = abs(inner - np.median(get_border_pixels(inner))) > 48
    if get_border_pixels(is_symbol).any() or not 0 < is_symbol.mean() < 0.22:
        return None
    return top + inset, left + inset, bottom - inset, right - inset


def _is_foreground_dark(levels: np.ndarray) -> bool:
    """Strokes are thin, unlike a shadow, and a local minority, unlike the gaps between them."""
    if (uniform_level := _find_uniform_background(levels)) is not None:
        return float(np.sum((levels - uniform_level) ** 3)) < 0
    coarse = _resize_array(levels, (24, 24), Image.Resampling.BOX)
    local_median = ndimage.median_filter(coarse, 13, mode="nearest")
    median_residual = _resize_array(local_median, levels.shape, Image.Resampling.BILINEAR) - levels
    width = max(levels.shape) // 6
    dark_response = np.minimum(median_residual, _apply_closing(levels, width) - levels)
    light_response = np.minimum(-median_residual, _apply_closing(-levels, width) + levels)
    return bool(
        _DARK_PRIOR_ODDS * np.sum(dark_response.clip(0) ** 3) >= np.sum(light_response.clip(0) ** 3)
    )


def _apply_closing(levels: np.ndarray, width: int) -> np.ndarray:
    """Remove dark features thinner than ``width``, but not gradients or the edges of shadows."""
    half = width // 2 + 1
    padded = np.pad(levels, half, mode="edge")
    return ndimage.grey_closing(padded, 2 * half + 1, mode="nearest")[half:-half, half:-half]


def _segment_foreground(levels: np.ndarray, is_dark: bool) -> np.ndarray:
    """Return each pixel's coverage, 0 to 1, without noise, small components or page edges."""
    levels = levels if is_dark else 255 - levels
    uniform_level = _find_uniform_background(levels)
    background = (
        _apply_closing(levels, max(levels.shape) // 3) if uniform_level is None else uniform_level
    )
    coverage = (background - levels) / np.maximum(background, max(0.6 * np.max(background), 32))
    if is_photograph := uniform_level is None:
        lower, middle = np.quantile(coverage, [0.16, 0.5])
        coverage -= min(middle + 2 * (middle - lower), coverage.max() / 3)
    if coverage.max() < _MIN_CONTRAST:
        return np.zeros_like(coverage)

    connectivity = np.ones((3, 3))
    components, component_count = ndimage.label(coverage > 0.3 * coverage.max(), connectivity)
    weights = np.bincount(components.ravel(), coverage.clip(0).ravel() ** 2)
    weights[0] = 0
    if is_photograph:
        # A component along the border is the table; one that only touches it may be a ruled line.
        border_counts = np.bincount(get_border_pixels(components), minlength=component_count + 1)
        for max_border_count, min_weight_ratio in ((max(levels.shape) / 10, 0.01), (0, 0.1)):
            interior_weights = np.where(border_counts > max_border_count, 0, weights)
            weights = (
                interior_weights
                if interior_weights.max() > min_weight_ratio * weights.max()
                else weights
            )
    main_mask = components == weights.argmax()
    top, left, bottom, right = _find_bounding_box(main_mask)
    extent = max(bottom - top, right - left)
    neighbourhood = ndimage.maximum_filter(main_mask, 2 * (extent // 2) + 1)
    is_near = np.isin(np.arange(component_count + 1), components[neighbourhood])
    is_selected = (weights > np.where(is_near, 0.02, 0.25) * weights.max())[components]
    dilated_mask = ndimage.maximum_filter(is_selected, 2 * (extent // 16) + 3)
    return (
        (coverage * dilated_mask / np.quantile(coverage[is_selected], 0.9))
        .clip(0, 1)
        .astype(np.float32)
    )


def _find_bounding_box(coverage: np.ndarray) -> tuple[int, int, int, int]:
    rows, columns = (np.flatnonzero(coverage.max(axis=axis) > MIN_COVERAGE) for axis in (1, 0))
    return int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1


def _scale_and_centre(
    coverage: np.ndarray, size: tuple[int, int], statistics: ForegroundStatistics
) -> np.ndarray:
    """Scale and centre the foreground, and dilate thin strokes."""
    top, left, bottom, right = _find_bounding_box(coverage)
    extent = max(bottom - top, right - left)
    coverage = coverage[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1]
    stroke_width, target_width = (
        measure_stroke_widths(coverage[None])[0],
        statistics.stroke_width * extent / statistics.extent,
    )
    if stroke_width < 0.6 * target_width and statistics.stroke_width < statistics.extent / 5:
        radius = round((0.9 * target_width - stroke_width) / 2)
        is_foreground = np.pad(coverage, radius + 1) > 0.4
        coverage = (ndimage.distance_transform_edt(~is_foreground) <= radius).astype(np.float32)

    geometry = ForegroundGeometry.from_coverage(coverage[None])
    scale = float(geometry.extent[0]) / statistics.extent
    centre = geometry.get_centres(statistics.is_centred_by_mass)[0]
    start = centre - scale * np.array(statistics.centre)
    end = start + scale * np.array(size)
    corner = np.floor(start)
    canvas = Image.fromarray(coverage).crop((*corner[::-1], *np.ceil(end)[::-1]))
    window = (*(start - corner)[::-1], *(end - corner)[::-1])
    output = np.asarray(canvas.resize(size[::-1], Image.Resampling.LANCZOS, window))
    # Resampling leaves small nonzero values, which a sign hash would treat as foreground.
    return ((output / min(max(output.max(), MIN_COVERAGE), 1) - 0.06) / 0.94).clip(0, 1)
