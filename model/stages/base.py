"""The interface of a stage, and the description of the values between stages."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from patchwire.errors import InputError

# A batch: an array (n, rows, columns, ...) whose other axes flatten to the depth, or, for
# histograms, a sparse matrix with a row for each image. The values are integers in any dtype.
type Values = Any


@dataclass(frozen=True)
class TensorSpec:
    """The shape of one image's values at some point of a pipeline, and their exact range."""

    rows: int
    columns: int
    depth: int
    low: int
    high: int
    total: int | None = None  # for counts: a bound on the sum of all of an image's values

    @classmethod
    def from_image_shape(cls, rows: int, columns: int, channels: int = 1) -> TensorSpec:
        return cls(rows, columns, channels, 0, 255)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.rows, self.columns, self.depth

    @property
    def size(self) -> int:
        return self.rows * self.columns * self.depth

    @property
    def values(self) -> range:
        return range(self.low, self.high + 1)

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    @property
    def bits(self) -> int:
        """Width of one value: two's complement if it can be negative, else unsigned."""
        if self.low < 0:
            return 1 + max(~self.low, self.high).bit_length()
        return max(1, self.high.bit_length())

    @property
    def dtype(self) -> np.dtype:
        """The narrowest integer type that holds every value."""
        return np.min_scalar_type(-(1 << self.bits - 1) if self.low < 0 else self.high)


@dataclass(frozen=True, eq=False)
class Stage(ABC):
    """One immutable step of an integer pipeline, whose input is described by ``input_spec``."""

    name: ClassVar[str]
    # Whether each output position depends only on the same input position. Such a stage computes
    # any number of rows and columns, so it can run on a band of an image or on a whole frame.
    is_pointwise: ClassVar[bool] = False
    # Whether the output has only a few bits per value, and so is cheap to buffer.
    is_quantising: ClassVar[bool] = False

    input_spec: TensorSpec

    @property
    @abstractmethod
    def output(self) -> TensorSpec:
        """The shape of the result, and a range that holds it for every possible input."""

    @abstractmethod
    def compute(self, values: Values) -> Values:
        """Map a batch of inputs to a batch of outputs, exactly."""

    def check_condition(self, condition: object, error_message: str) -> None:
        if not condition:
            raise InputError(f"{self.name}: {error_message}")


def convert_to_dense(values: Values, spec: TensorSpec) -> np.ndarray:
    """Return a batch as an integer array (n, rows, columns, depth)."""
    array = values if isinstance(values, np.ndarray) else values.toarray()
    return array.astype(spec.dtype, copy=False).reshape(len(array), *spec.shape)


def get_exact_float_type(bound: int) -> type[np.floating]:
    """Return a float type for BLAS, in which sums of integers up to ``bound`` are exact."""
    return np.float32 if bound <= 2**24 else np.float64
