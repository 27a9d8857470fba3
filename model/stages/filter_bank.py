from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np

from .base import Stage, TensorSpec, get_exact_float_type


def correlate_windows(windows: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Map windows (n, rows, columns, maps, taps) to (n, rows, columns, maps × filters)."""
    responses = filters @ np.moveaxis(windows, 0, -1)
    return np.moveaxis(responses.reshape(*windows.shape[1:3], -1, len(windows)), -1, 0)


@dataclass(frozen=True, eq=False)
class FilterBank(Stage):
    """Applies every integer filter to each window of a position. Exact: never rounds."""

    name = "filter bank"
    is_pointwise = True
    weights: np.ndarray  # (filters, taps)

    def __post_init__(self) -> None:
        weights = self.weights
        self.check_condition(
            weights.ndim == 2 and weights.size and weights.dtype.kind == "i",
            "weights must be a matrix of signed integers",
        )
        self.check_condition(
            -(2**15) < weights.min() <= weights.max() < 2**15, "taps must fit 16 bits"
        )
        self.check_condition(
            self.input_spec.depth % weights.shape[1] == 0,
            f"{self.input_spec.depth} values do not split into windows of {weights.shape[1]} taps",
        )
        self.check_condition(self._max_sum < 2**53, "responses must fit 53 bits")

    @property
    def _max_sum(self) -> int:
        return self.input_spec.magnitude * int(np.abs(self.weights.astype(int)).sum(axis=1).max())

    @cached_property
    @override
    def output(self) -> TensorSpec:
        filter_count, tap_count = self.weights.shape
        input_spec = self.input_spec
        positive_sums = self.weights.clip(min=0).sum(axis=1, dtype=np.int64)
        negative_sums = self.weights.clip(max=0).sum(axis=1, dtype=np.int64)
        return replace(
            input_spec,
            depth=input_spec.depth // tap_count * filter_count,
            low=int((positive_sums * input_spec.low + negative_sums * input_spec.high).min()),
            high=int((positive_sums * input_spec.high + negative_sums * input_spec.low).max()),
        )

    @override
    def compute(self, values: np.ndarray) -> np.ndarray:
        dtype = get_exact_float_type(self._max_sum)
        windows = values.reshape(*values.shape[:3], -1, self.weights.shape[1])
        return correlate_windows(windows.astype(dtype, copy=False), self.weights.astype(dtype))
