"""The one resizing operation: each output pixel is the integer mean of the area that it covers.

Along each axis, the source pixels' edges are rounded down to multiples of ``2**-weight_bits`` of an
output pixel. The weights then sum to a power of two, so the only division is a shift, and the only
rounding is at the end, with halves going up.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np
from scipy import sparse

_MIN_WEIGHT_BITS = 8  # of a whole source pixel's weight, so that all weigh the same to 1 in 256


@dataclass(frozen=True)
class AxisScale:
    ratio: Fraction  # output pixels for each source pixel
    weight_bits: int

    @classmethod
    def from_lengths(cls, source_length: int, output_length: int) -> AxisScale:
        reduction_bits = ((source_length - 1) // output_length).bit_length()
        return cls(Fraction(output_length, source_length), _MIN_WEIGHT_BITS + reduction_bits)


def resize_images(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize uint8 ``images`` (n, rows, columns, channels) to ``size`` (rows, columns)."""
    if images.shape[1:3] == size:
        return images
    row_scale, column_scale = map(AxisScale.from_lengths, images.shape[1:3], size, strict=True)
    return np.moveaxis(average_areas(np.moveaxis(images, 0, 2), row_scale, column_scale), 2, 0)


def average_areas(pixels: np.ndarray, row_scale: AxisScale, column_scale: AxisScale) -> np.ndarray:
    """Scale the first two axes of uint8 ``pixels``. A partly covered last pixel is dropped."""
    sums, shift = pixels, 0
    for scale in row_scale, column_scale:
        length, *other_lengths = sums.shape
        shift += scale.weight_bits
        weights = _compute_weights(length, scale, np.min_scalar_type(255 << shift))
        sums = (weights @ sums.reshape(length, -1)).reshape(-1, *other_lengths).swapaxes(0, 1)
    return (sums + (1 << shift - 1) >> shift).astype(np.uint8)


@lru_cache(256)
def _compute_weights(length: int, scale: AxisScale, dtype: np.dtype) -> sparse.csr_array:
    """Return the overlap of each output pixel (row) with each of ``length`` source pixels."""
    output_length, step = int(length * scale.ratio), scale.ratio * (1 << scale.weight_bits)
    source_edges = np.arange(length + 1) * step.numerator // step.denominator
    output_edges = np.arange(output_length + 1) << scale.weight_bits
    edges = np.union1d(source_edges.clip(max=output_edges[-1]), output_edges)
    indices = edges[:-1] >> scale.weight_bits, source_edges.searchsorted(edges[:-1], "right") - 1
    return sparse.csr_array((np.diff(edges).astype(dtype), indices), (output_length, length))
