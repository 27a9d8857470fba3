"""Stroke-width normalisation: dilates thin handwriting to the width of the training images.

At the scale where a symbol fills the window, a ballpoint stroke is under a pixel wide, and
quantisation removes it. The detector then responds to parts of the symbol at smaller scales.
"""

import math

import numpy as np
from scipy import ndimage

from patchwire.model.preprocessing.foreground import ForegroundStatistics, get_border_pixels

# Levels run from 0 for the background to 255 for the foreground.
_THRESHOLD_RANGE = (25, 76)
_THRESHOLD_SIGMAS = 3
_RULED_LINE_THRESHOLD = 110
_MIN_PEAK = 76  # a fainter component is paper texture or show-through

_THIN_RATIO = 0.6  # of the training width: wider strokes are left unchanged
_TARGET_RATIO = 1.15  # of the training width; chosen on synthetic validation pages
_MIN_EXTENT_RATIO = 0.7  # of the training extent: no window fits a smaller component
_MAX_EXTENT_IN_WIDTHS = 100  # a longer component is a ruled line or a border


def dilate_thin_strokes(levels: np.ndarray, ink: ForegroundStatistics) -> np.ndarray:
    """Return uint8 ``levels`` (rows, columns) with each thin connected component dilated.

    The background is 0. A component's training width is ``ink.stroke_width``, scaled by its
    extent over ``ink.extent``.
    """
    sigma = np.quantile(levels[::4, ::4], 0.84)
    threshold = int(np.clip(_THRESHOLD_SIGMAS * sigma, *_THRESHOLD_RANGE))
    output = levels.copy()
    ruled_mask = _dilate_components(levels, levels > threshold, ink, output)
    if ruled_mask.any():
        # Ruled lines are fainter than the writing, so a higher threshold disconnects the two.
        _dilate_components(levels, ruled_mask & (levels > _RULED_LINE_THRESHOLD), ink, output)
    return output


def _dilate_components(
    levels: np.ndarray, foreground_mask: np.ndarray, ink: ForegroundStatistics, output: np.ndarray
) -> np.ndarray:
    """Draw the dilated components into ``output``. Return the mask of those that are too long."""
    labels, count = ndimage.label(foreground_mask, np.ones((3, 3)))
    border_counts = np.bincount(get_border_pixels(labels), minlength=count + 1)
    ruled_mask = np.zeros(levels.shape, bool)
    for label, bounds in enumerate(ndimage.find_objects(labels), 1):
        extent = max(axis.stop - axis.start for axis in bounds)
        is_page_edge = border_counts[label] > extent / 2
        if is_page_edge or extent < _MIN_EXTENT_RATIO * ink.extent:
            continue
        training_width = ink.stroke_width * extent / ink.extent
        margin = math.ceil(_TARGET_RATIO * training_width / 2)
        region = tuple(slice(max(axis.start - margin, 0), axis.stop + margin) for axis in bounds)
        mask = labels[region] == label
        component = levels[region] * mask
        if (peak := component.max()) < _MIN_PEAK:
            continue
        width = _measure_stroke_width(component > peak // 2)
        if extent > _MAX_EXTENT_IN_WIDTHS * width:
            ruled_mask[region] |= mask
        elif width < _THIN_RATIO * training_width:
            dilated = _dilate_component(component, width, _TARGET_RATIO * training_width)
            np.maximum(output[region], dilated, out=output[region])
    return ruled_mask


def _measure_stroke_width(mask: np.ndarray) -> float:
    """Return twice the area over the perimeter, which the Cauchy-Crofton formula estimates."""
    padded = np.pad(mask, 1)
    crossing_count = sum(np.count_nonzero(np.diff(padded, axis=axis)) for axis in (0, 1))
    return float(2 * np.count_nonzero(mask) / (math.pi / 4 * crossing_count))


def _dilate_component(levels: np.ndarray, width: float, target_width: float) -> np.ndarray:
    """Return anti-aliased strokes of ``target_width``, at the foreground level."""
    # A local threshold keeps the parts of a stroke that were drawn with less pressure.
    core = levels > ndimage.maximum_filter(levels, 2 * int(width) + 3) // 2
    coverage = (target_width - width) / 2 + 1 - ndimage.distance_transform_edt(~core)
    return np.rint(255 * coverage.clip(0, 1)).astype(np.uint8)
