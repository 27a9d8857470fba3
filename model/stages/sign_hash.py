from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np

from .base import Stage, TensorSpec


@dataclass(frozen=True, eq=False)
class SignHash(Stage):
    """Packs each run of ``bits`` responses into a code.

    A bit is 1 where its response is strictly positive. The first response gives the top bit.
    """

    name = "sign hash"
    is_pointwise = True
    is_quantising = True
    bits: int

    def __post_init__(self) -> None:
        self.check_condition(1 <= self.bits <= 16, f"a code has 1 to 16 bits, not {self.bits}")
        self.check_condition(
            self.input_spec.depth % self.bits == 0,
            f"{self.input_spec.depth} responses do not split into codes of {self.bits} bits",
        )

    @cached_property
    @override
    def output(self) -> TensorSpec:
        depth = self.input_spec.depth // self.bits
        return replace(self.input_spec, depth=depth, low=0, high=2**self.bits - 1)

    @override
    def compute(self, values: np.ndarray) -> np.ndarray:
        is_positive = values > 0
        codes = is_positive[..., 0 :: self.bits].astype(self.output.dtype)
        for bit in range(1, self.bits):
            codes += codes
            codes += is_positive[..., bit :: self.bits]
        return codes
