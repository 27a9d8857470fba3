"""Sparse filters, alone or fused with the following stage.

Zero taps are skipped, and each other tap is accumulated for one row of every image at once.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import DTypeLike

from patchwire.model.stages import ExtremaPool, FilterBank, SignHash, Window

_TAPS_PER_PASS = 4


class _FilterOperands(NamedTuple):
    values: np.ndarray  # padded and flat, with the images innermost
    row_offsets: np.ndarray  # where the first window of each row and map starts
    tap_offsets: np.ndarray  # (filters, taps) within a window; non-zero taps come first
    weights: np.ndarray  # (filters, taps)
    tap_counts: np.ndarray  # of non-zero taps


def filter_maps(window: Window, bank: FilterBank, values: np.ndarray) -> np.ndarray:
    operands, (rows, columns, _) = _create_integer_operands(window, bank, values), bank.output.shape
    maps = np.zeros(
        (len(operands.row_offsets), len(operands.tap_counts), columns * len(values)),
        operands.values.dtype,
    )
    _filter_rows(operands, maps)
    return maps.reshape(rows, -1, columns, len(values)).transpose(3, 0, 2, 1)


def filter_and_hash(
    window: Window, bank: FilterBank, sign_hash: SignHash, values: np.ndarray
) -> np.ndarray:
    """``sign_hash`` must take one bit from every filter of ``bank``."""
    return _compute_codes(_create_integer_operands(window, bank, values), sign_hash, 0, len(values))


def filter_and_hash_real(
    window: Window, filters: np.ndarray, sign_hash: SignHash, values: np.ndarray, threshold: float
) -> np.ndarray:
    """Hash the responses of real ``filters`` (count, taps). A bit is 1 above ``threshold``."""
    return _compute_codes(
        _create_operands(window, filters, values, np.float64), sign_hash, threshold, len(values)
    )


def _compute_codes(
    operands: _FilterOperands, sign_hash: SignHash, threshold: float, image_count: int
) -> np.ndarray:
    rows, columns, _ = sign_hash.output.shape
    codes = np.zeros((len(operands.row_offsets), columns * image_count), sign_hash.output.dtype)
    _hash_rows(operands, operands.values.dtype.type(threshold), codes)
    return codes.reshape(rows, -1, columns, image_count).transpose(3, 0, 2, 1)


def filter_and_pool(
    window: Window, bank: FilterBank, pool: ExtremaPool, values: np.ndarray
) -> np.ndarray:
    """``window`` must cover a single map."""
    operands, image_count = _create_integer_operands(window, bank, values), len(values)
    extrema = np.empty(
        (*pool.regions, len(operands.tap_counts), 2, image_count), operands.values.dtype
    )
    extrema[..., 0, :], extrema[..., 1, :] = bank.output.low, bank.output.high
    _pool_rows(operands, *pool.region, extrema)
    return extrema.reshape(*pool.output.shape, image_count).transpose(3, 0, 1, 2)


def _create_integer_operands(
    window: Window, bank: FilterBank, values: np.ndarray
) -> _FilterOperands:
    dtype = np.result_type(np.int16, bank.output.dtype, window.input_spec.dtype)
    return _create_operands(window, bank.weights, values, dtype)


def _create_operands(
    window: Window, filters: np.ndarray, values: np.ndarray, dtype: DTypeLike
) -> _FilterOperands:
    padded, (row_stride, column_stride) = window.pad_batch(values, dtype), window.stride
    # Regroup the columns so that those a stride apart, which one tap reads in turn, are adjacent.
    if extra_columns := -padded.shape[2] % column_stride:
        padded = np.pad(padded, [(0, 0), (0, 0), (0, extra_columns), (0, 0), (0, 0)])
    maps, rows, _, channels, image_count = padded.shape
    lines = padded.reshape(maps, rows, -1, column_stride, channels, image_count).transpose(
        0, 1, 3, 4, 2, 5
    )
    offsets = (
        np.arange(0, lines.size, image_count).reshape(lines.shape[:-1]).transpose(0, 1, 4, 2, 3)
    )
    offsets = offsets.reshape(padded.shape[:-1])
    row_offsets = offsets[:, ::row_stride, 0, 0][:, : window.output.rows].T.ravel()
    tap_offsets = offsets[0, : window.size[0], : window.size[1]].ravel()

    weights = np.zeros((len(filters), window.taps + _TAPS_PER_PASS), dtype)
    weights[:, : window.taps] = filters
    tap_order = np.argsort(weights == 0, axis=1, kind="stable")
    return _FilterOperands(
        lines.ravel(),
        row_offsets,
        tap_offsets.take(tap_order, mode="clip"),
        np.take_along_axis(weights, tap_order, 1),
        np.count_nonzero(weights, axis=1),
    )


@njit(cache=True, nogil=True)
def _compute_row_responses(
    operands: _FilterOperands, row: int, filter_index: int, responses: np.ndarray
) -> None:
    """Fill ``responses`` (columns × images) for one filter along one row."""
    values = operands.values[operands.row_offsets[row] :]
    tap_offsets = operands.tap_offsets[filter_index]
    weights = operands.weights[filter_index]
    responses[:] = 0
    for t in range(0, operands.tap_counts[filter_index], _TAPS_PER_PASS):
        a, b = values[tap_offsets[t] :], values[tap_offsets[t + 1] :]
        c, d = values[tap_offsets[t + 2] :], values[tap_offsets[t + 3] :]
        p, q, r, s = weights[t], weights[t + 1], weights[t + 2], weights[t + 3]
        for i in range(len(responses)):
            responses[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]


@njit(cache=True, nogil=True)
def _filter_rows(operands: _FilterOperands, maps: np.ndarray) -> None:
    for row in range(len(maps)):
        for filter_index in range(len(operands.tap_counts)):
            _compute_row_responses(operands, row, filter_index, maps[row, filter_index])


@njit(cache=True, nogil=True)
def _hash_rows(operands: _FilterOperands, threshold: float, codes: np.ndarray) -> None:
    responses = np.empty(codes.shape[1], operands.values.dtype)
    for row in range(len(codes)):
        code = codes[row]
        for filter_index in range(len(operands.tap_counts)):
            _compute_row_responses(operands, row, filter_index, responses)
            for i in range(len(responses)):
                code[i] += code[i] + (responses[i] > threshold)


@njit(cache=True, nogil=True)
def _pool_rows(operands: _FilterOperands, height: int, width: int, extrema: np.ndarray) -> None:
    region_rows, region_columns, filters, _, image_count = extrema.shape
    responses = np.empty(region_columns * width * image_count, operands.values.dtype)
    highs, lows = np.empty_like(responses), np.empty_like(responses)
    for region_row in range(region_rows):
        for filter_index in range(filters):
            _compute_row_responses(operands, region_row * height, filter_index, highs)
            lows[:] = highs
            for row in range(region_row * height + 1, (region_row + 1) * height):
                _compute_row_responses(operands, row, filter_index, responses)
                for i in range(len(responses)):
                    highs[i], lows[i] = max(highs[i], responses[i]), min(lows[i], responses[i])
            for column in range(region_columns * width):
                high, low = extrema[region_row, column // width, filter_index]
                column_highs = highs[column * image_count :]
                column_lows = lows[column * image_count :]
                for i in range(image_count):
                    high[i], low[i] = max(high[i], column_highs[i]), min(low[i], column_lows[i])
