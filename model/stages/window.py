from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from .base import Stage, TensorSpec, get_exact_float_type

Pair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Window(Stage):
    """Replaces each position by its zero-padded neighbourhood.

    Each run of ``channels`` input values is one map, and gets a window of its own, ordered by
    row, column and channel. Sizes are (rows, columns).
    """

    name = "window"
    size: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    channels: int = 1

    def __post_init__(self) -> None:
        self.check_condition(
            min(*self.size, *self.stride) >= 1, "size and stride must be at least 1"
        )
        self.check_condition(
            all(0 <= 2 * pad < size for pad, size in zip(self.padding, self.size, strict=True)),
            f"padding {self.padding} must be less than half of the size {self.size}",
        )
        self.check_condition(
            self.channels >= 1 and self.input_spec.depth % self.channels == 0,
            f"{self.input_spec.depth} values do not split into maps of {self.channels} channels",
        )
        self.check_condition(
            min(self.output.rows, self.output.columns) >= 1,
            f"size {self.size} with padding {self.padding} does not fit in "
            f"{self.input_spec.rows}×{self.input_spec.columns} pixels",
        )

    @property
    def taps(self) -> int:
        return self.size[0] * self.size[1] * self.channels

    @cached_property
    @override
    def output(self) -> TensorSpec:
        input_spec = self.input_spec
        rows, columns = (
            (input_spec.shape[axis] + 2 * self.padding[axis] - self.size[axis]) // self.stride[axis]
            + 1
            for axis in (0, 1)
        )
        depth = input_spec.depth // self.channels * self.taps
        return TensorSpec(rows, columns, depth, min(input_spec.low, 0), max(input_spec.high, 0))

    @override
    def compute(self, values: np.ndarray) -> np.ndarray:
        """Map (n, rows, columns, depth) to a float view (n, rows', columns', maps, taps)."""
        return self.view_windows(values, get_exact_float_type(self.input_spec.magnitude))

    def split_rows(self, values: np.ndarray, row_count: int) -> Iterator[tuple[Window, np.ndarray]]:
        """Yield a window and its input for each band of up to ``row_count`` output rows."""
        (top, left), step = self.padding, self.stride[0]
        values = values.reshape(len(values), *self.input_spec.shape)
        padded = np.pad(values, ((0, 0), (top, top), (left, left), (0, 0)))
        for row in range(0, self.output.rows, row_count):
            band = padded[:, row * step : (row + row_count - 1) * step + self.size[0]]
            input_spec = replace(self.input_spec, rows=band.shape[1], columns=band.shape[2])
            yield replace(self, input_spec=input_spec, padding=(0, 0)), band

    def pad_batch(self, values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Return a batch with its zero padding, as (maps, rows, columns, channels, n)."""
        image_count, (rows, columns, depth) = len(values), self.input_spec.shape
        (top, left), map_count = self.padding, depth // self.channels
        padded = np.zeros(
            (map_count, rows + 2 * top, columns + 2 * left, self.channels, image_count), dtype
        )
        padded[:, top : top + rows, left : left + columns] = values.reshape(
            image_count, rows, columns, map_count, self.channels
        ).transpose(3, 1, 2, 4, 0)
        return padded

    def view_windows(self, values: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
        """Return the windows of any real ``values``, laid out so that BLAS can read them in place.

        Only each window's rows are copied. With the images innermost, consecutive rows then form
        the (taps, n) matrix of one position.
        """
        padded = self.pad_batch(values, dtype)
        image_count, map_count = len(values), len(padded)
        strips = sliding_window_view(padded, self.size[1], axis=2)[:, :, :: self.stride[1]]
        strips = np.ascontiguousarray(strips.transpose(2, 0, 1, 5, 3, 4))
        row_taps = self.size[1] * self.channels
        windows = sliding_window_view(
            strips.reshape(len(strips), map_count, -1, image_count), self.taps, axis=2
        )
        return windows[:, :, :: self.stride[0] * row_taps].transpose(3, 2, 0, 1, 4)
