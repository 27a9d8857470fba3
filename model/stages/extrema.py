from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import override

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .base import Stage, TensorSpec


def reduce_windows(
    operation: np.ufunc, values: np.ndarray, size: Sequence[int], stride: Sequence[int]
) -> np.ndarray:
    """Reduce each window of ``size`` in a batch (n, rows, columns, ...), one axis at a time."""
    for axis, length, step in zip((1, 2), size, stride, strict=True):
        runs = np.moveaxis(sliding_window_view(values, length, axis), (-1, axis), (0, 1))[:, ::step]
        values = np.moveaxis(reduce(operation, runs), 0, axis)
    return values


def pool_extrema(values: np.ndarray, size: Sequence[int], stride: Sequence[int]) -> np.ndarray:
    """Return the maximum, then the minimum, of each map in each window of ``size``."""
    extrema = [reduce_windows(ufunc, values, size, stride) for ufunc in (np.maximum, np.minimum)]
    return np.stack(extrema, axis=-1).reshape(*extrema[0].shape[:3], -1)


@dataclass(frozen=True, eq=False)
class ExtremaPool(Stage):
    """The maximum, then the minimum, of each map in each region.

    Regions are equal and start at the top left. Remaining rows and columns are dropped.
    """

    name = "extrema"
    regions: tuple[int, int]

    def __post_init__(self) -> None:
        self.check_condition(
            min(self.regions) >= 1 and min(self.region) >= 1,
            f"{self.input_spec.rows}×{self.input_spec.columns} positions cannot be divided into "
            f"{self.regions[0]}×{self.regions[1]} regions",
        )

    @property
    def region(self) -> tuple[int, int]:
        """The rows and columns of one region."""
        return self.input_spec.rows // self.regions[0], self.input_spec.columns // self.regions[1]

    @cached_property
    @override
    def output(self) -> TensorSpec:
        rows, columns = self.regions
        return replace(self.input_spec, rows=rows, columns=columns, depth=2 * self.input_spec.depth)

    @override
    def compute(self, values: np.ndarray) -> np.ndarray:
        maps = values.reshape(len(values), *self.input_spec.shape)
        return pool_extrema(maps, self.region, self.region)[:, : self.regions[0], : self.regions[1]]
