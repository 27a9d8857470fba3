from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from .base import Stage, TensorSpec, Values, get_exact_float_type


def get_weight_range(bits: int) -> range:
    """Return the weights that ``bits`` bits can hold: two's complement, or ±1 for one bit."""
    return range(-1, 2, 2) if bits == 1 else range(-(1 << bits - 1), 1 << bits - 1)


@dataclass(frozen=True, eq=False)
class Linear(Stage):
    """Each class's score: a weighted sum of the features, plus its bias if there is one.

    The scores' range follows from the weights' format, not from their values, so hardware built
    for one set of weights is wide enough for any other.
    """

    name = "classifier"
    weights: np.ndarray  # (features, classes); features in the order of the flattened input
    bits: int
    bias: np.ndarray | None = None  # (classes,), each within ±largest_sum

    def __post_init__(self) -> None:
        weights, bias = self.weights, self.bias
        self.check_condition(1 <= self.bits <= 16, f"weights have 1 to 16 bits, not {self.bits}")
        self.check_condition(
            weights.ndim == 2
            and len(weights) == self.input_spec.size
            and weights.dtype.kind == "i",
            f"needs a row of integer weights for each of {self.input_spec.size} features",
        )
        self.check_condition(self.class_count >= 2, "needs at least two classes")
        self.check_condition(
            np.isin(weights, get_weight_range(self.bits)).all(),
            f"weights must fit {self.bits} bits",
        )
        self.check_condition(self.largest_sum < 2**52, "scores must fit 53 bits")
        if bias is not None:
            self.check_condition(
                bias.shape == (self.class_count,)
                and bias.dtype.kind == "i"
                and -self.largest_sum <= bias.min() <= bias.max() <= self.largest_sum,
                f"needs an integer bias within ±{self.largest_sum} for each class",
            )

    @property
    def class_count(self) -> int:
        return self.weights.shape[1]

    @property
    def largest_sum(self) -> int:
        """A bound on the magnitude of a weighted sum."""
        input_spec = self.input_spec
        return (input_spec.total or input_spec.size * max(input_spec.magnitude, 1)) << self.bits - 1

    @cached_property
    @override
    def output(self) -> TensorSpec:
        bound = self.largest_sum * (1 if self.bias is None else 2)
        return TensorSpec(1, 1, self.class_count, -bound, bound)

    @cached_property
    def _float_weights(self) -> np.ndarray:
        return self.weights.astype(get_exact_float_type(self.largest_sum))

    @override
    def compute(self, values: Values) -> np.ndarray:
        features = values.reshape(len(values), -1) if isinstance(values, np.ndarray) else values
        scores = (features @ self._float_weights).astype(np.int64)
        if self.bias is not None:
            scores += self.bias
        return scores.reshape(-1, *self.output.shape)
