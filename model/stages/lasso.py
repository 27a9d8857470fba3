from dataclasses import dataclass, replace
from typing import override

import numpy as np

from .base import Stage, TensorSpec

_MAX_CODE = 2**15 - 1


@dataclass(frozen=True, eq=False)
class Lasso(Stage):
    """Each window's sparse codes, times ``gain``, rounded and saturated to 16 bits.

    It solves an optimisation at every position, so it exists in software only.
    """

    name = "lasso"
    is_pointwise = True
    bases: np.ndarray  # (bases, taps), real, each with a mean of zero
    penalty: float
    gain: float

    def __post_init__(self) -> None:
        bases = self.bases
        self.check_condition(
            bases.ndim == 2
            and len(bases)
            and bases.shape[1] == self.input_spec.depth
            and bases.dtype.kind == "f"
            and np.abs(bases).max() <= 1,
            f"needs a row of {self.input_spec.depth} real taps within ±1 for each basis",
        )
        self.check_condition(
            self.penalty > 0 and self.gain > 0, "penalty and gain must be positive"
        )

    @property
    @override
    def output(self) -> TensorSpec:
        return replace(self.input_spec, depth=len(self.bases), low=-_MAX_CODE, high=_MAX_CODE)

    @override
    def compute(self, values: np.ndarray) -> np.ndarray:
        # Imported here, so that other models do not load Numba.
        from .lasso_solver import compute_lasso_codes

        codes = compute_lasso_codes(
            values.reshape(-1, self.input_spec.depth), self.bases, self.penalty
        )
        rounded = (codes * self.gain).round().clip(-_MAX_CODE, _MAX_CODE)
        return rounded.astype(np.int16).reshape(*values.shape[:3], -1)
