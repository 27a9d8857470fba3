"""Converting arrays of pixels and labels from their common shapes and numeric types."""

import math

import numpy as np

from patchwire.errors import InputError
from patchwire.model.limits import check_image_shape

_MIN_STRIDE_SAMPLE_VALUES, _STRIDE_SAMPLE_VALUES = 2**11, 2**19


def convert_to_images(array: np.ndarray, subject: object) -> np.ndarray:
    """Convert flat, grey or channels-first images to (n, rows, columns, channels)."""
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3, 4) or not array.size:
        raise InputError(f"{subject} contains no images, but {array.dtype} of shape {array.shape}.")
    if array.ndim == 2:
        array = _unflatten_images(array, subject)
    elif array.ndim == 3:
        array = array[..., None]
    elif array.shape[1] in (1, 3) and array.shape[3] > 4:
        array = np.moveaxis(array, 1, 3)
    check_image_shape(array.shape[1:], subject)
    return np.ascontiguousarray(array)


def find_square_shape(value_count: int) -> tuple[int, int, int] | None:
    """Return the shape of the square grey or RGB image with ``value_count`` values, if any."""
    for channel_count in (1, 3):
        side = math.isqrt(max(value_count, 0) // channel_count)
        if side > 1 and side * side * channel_count == value_count:
            return side, side, channel_count
    return None


def _unflatten_images(rows: np.ndarray, subject: object) -> np.ndarray:
    value_count = rows.shape[1]
    if not (shape := find_square_shape(value_count)):
        raise InputError(
            f"{subject} has {value_count:,} pixels in a row, which form no square image, "
            "grey or RGB. "
            "Remove any other columns; or save a .npz with the shape (images, rows, columns)."
        )
    side, _, channel_count = shape
    if channel_count == 1:
        _check_row_stride(rows, shape, side, subject)
        return rows.reshape(-1, *shape)
    # Channels are interleaved or planar. The wrong layout has a far higher total variation.
    layouts = rows.reshape(-1, side, side, 3), np.moveaxis(rows.reshape(-1, 3, side, side), 1, 3)

    def compute_total_variation(images: np.ndarray) -> float:
        sample = images[:200].astype(np.float32)
        return sum(float(abs(np.diff(sample, axis=axis)).sum()) for axis in (1, 2))

    images = min(layouts, key=compute_total_variation)
    _check_row_stride(rows, shape, 3 * side if images is layouts[0] else side, subject)
    return images


def _check_row_stride(
    rows: np.ndarray, shape: tuple[int, int, int], stride: int, subject: object
) -> None:
    """Reject the square `shape` if pixels differ far less at a lag other than `stride`."""
    value_count = rows.shape[1]
    sample = rows[:: -(-len(rows) * value_count // _STRIDE_SAMPLE_VALUES)].astype(np.float32)
    if sample.size < _MIN_STRIDE_SAMPLE_VALUES:
        return

    def compute_difference(lag: int) -> float:
        return float(abs(sample[:, lag:] - sample[:, :-lag]).mean())

    # Aspect ratios from 1:4 to 4:1.
    widths = range(max(math.isqrt(value_count // 4), 8), math.isqrt(4 * value_count) + 1)
    width = min((w for w in widths if value_count % w == 0), key=compute_difference, default=stride)
    if width == stride:
        return
    # A true stride is also a local minimum, which a horizontal shift along stripes is not.
    shift = 3 * (width // 24 + 1)  # whole RGB pixels
    neighbours = compute_difference(width - shift), compute_difference(width + shift)
    if compute_difference(width) < min(0.8 * compute_difference(stride), 0.95 * min(neighbours)):
        height, colour_mode = value_count // width, "grey" if shape[2] == 1 else "RGB"
        raise InputError(
            f"The image shape of {subject} is ambiguous: {value_count:,} values make {shape[0]}×"
            f"{shape[1]} {colour_mode}, but look like {height}×{width} grey. Name the columns 1x1, "
            f"1x2, … {height}x{width}, or save a .npz with the shape (images, rows, columns)."
        )


def convert_to_labels(array: np.ndarray, subject: object) -> np.ndarray:
    """Convert a vector, a column or one-hot rows to one label for each image."""
    if array.ndim == 2 and 1 in array.shape:
        array = array.ravel()
    elif array.ndim == 2 and array.dtype.kind in "buif":
        if not ((array == 1).sum(axis=1) == 1).all() or np.count_nonzero(array) != len(array):
            raise InputError(f"{subject} has {array.shape[1]} labels for each image, not one.")
        array = array.argmax(axis=1)
    if array.ndim != 1 or array.dtype.kind not in "buifSU":
        raise InputError(f"{subject} contains no labels, but {array.dtype} of shape {array.shape}.")
    if array.dtype.kind == "f" and not (np.isfinite(array) & (array == array.round())).all():
        raise InputError(f"{subject} has labels that are missing or are not whole numbers.")
    return array
