from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np

from .base import Stage, TensorSpec


@dataclass(frozen=True, eq=False)
class Rescale(Stage):
    """Divides by a power of two, then saturates to ``low``..``high``.

    The division rounds down or, with ``nearest``, to the nearest integer with ties rounded up.
    """

    name = "rescale"
    is_pointwise = True
    is_quantising = True
    shifts: tuple[int, ...]  # one for each value of a position
    low: int
    high: int
    nearest: bool = False

    def __post_init__(self) -> None:
        self.check_condition(
            len(self.shifts) == self.input_spec.depth, "needs one shift for each map"
        )
        self.check_condition(
            all(0 <= shift <= 30 for shift in self.shifts), "shifts must be 0 to 30"
        )
        self.check_condition(
            -(2**15) <= self.low <= 0 < self.high < 2**16, "the range must hold 0 and 1, in 16 bits"
        )

    @cached_property
    @override
    def output(self) -> TensorSpec:
        return replace(self.input_spec, low=self.low, high=self.high, total=None)

    @override
    def compute(self, values: np.ndarray) -> np.ndarray:
        dtype = np.int32 if self.input_spec.bits <= 30 else np.int64
        shifts: np.ndarray = np.array(self.shifts, dtype)
        scaled: np.ndarray = values.astype(dtype)
        if self.nearest:
            scaled += (1 << shifts) >> 1
        scaled >>= shifts
        return scaled.clip(self.low, self.high, out=scaled).astype(self.output.dtype)
