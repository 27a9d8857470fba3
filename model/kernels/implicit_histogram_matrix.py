"""A matrix of histograms that stores only the codes, and never materialises the counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from patchwire.model.stages import BlockHistogram

LANES = 16  # columns that one instruction adds; products are fastest at a multiple of this


@dataclass(frozen=True, eq=False)
class ImplicitHistogramMatrix:
    """A matrix with a row of counts for each image, which can multiply float32 from either side.

    Its columns run over tables (a map's block each), then codes. That is the transpose of the
    histogram stage's order, and keeps one table's weights in the cache for a whole batch.
    """

    codes: np.ndarray  # (positions, images)
    code_indices: np.ndarray  # (tables, positions per table)
    bin_count: int

    __array_ufunc__ = None  # makes NumPy defer `array @ self` to __rmatmul__

    @classmethod
    def from_codes(cls, histogram: BlockHistogram, codes: np.ndarray) -> Self:
        by_position = np.moveaxis(codes, 0, -1).reshape(-1, len(codes))
        return cls(
            np.ascontiguousarray(by_position), histogram.code_indices, histogram.output.columns
        )

    @classmethod
    def stack_rows(cls, parts: Sequence[Self]) -> Self:
        return replace(parts[0], codes=np.hstack([part.codes for part in parts]))

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[1], len(self.code_indices) * self.bin_count

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes

    def __getitem__(self, indices: np.ndarray) -> Self:
        return replace(self, codes=self.codes.take(indices, axis=1))

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        padded = pad_to_lanes(weights)
        scores = np.zeros((self.shape[0], padded.shape[1]), np.float32)
        _gather_weights(self.codes, self.code_indices, self.bin_count, padded, scores)
        return scores[:, : weights.shape[1]]

    def __rmatmul__(self, coefficients: np.ndarray) -> np.ndarray:
        padded = pad_to_lanes(coefficients.T)
        sums = np.zeros((self.shape[1], padded.shape[1]), np.float32)
        _scatter_coefficients(self.codes, self.code_indices, self.bin_count, padded, sums)
        return sums[:, : len(coefficients)].T

    def compute_mean_squares(self) -> np.ndarray:
        """Return the mean square of each column."""
        return _sum_squares(self.codes, self.code_indices, self.bin_count).ravel() / self.shape[0]


def pad_to_lanes(matrix: np.ndarray) -> np.ndarray:
    """Return ``matrix`` as contiguous float32, zero-padded to a multiple of ``LANES`` columns."""
    if padding := -matrix.shape[1] % LANES:
        matrix = np.pad(matrix, ((0, 0), (0, padding)))
    return np.ascontiguousarray(matrix, np.float32)


def _define_add_lanes(
    _: Any, target: Any, target_offset: Any, source: Any, source_offset: Any
) -> Any:
    """Add ``LANES`` floats at flat offsets. Numba does not vectorise so short a loop itself."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_vector_pointer(index: int) -> Any:
            array = context.make_array(signature.args[index])(context, builder, arguments[index])
            offset = builder.gep(array.data, [arguments[index + 1]])
            return builder.bitcast(offset, vector.as_pointer())

        vector = ir.VectorType(ir.FloatType(), LANES)
        total = builder.fadd(
            *(builder.load(get_vector_pointer(index), align=4) for index in (0, 2))
        )
        builder.store(total, get_vector_pointer(0), align=4)

    return types.void(target, types.intp, source, types.intp), generate_code


_add_lanes: Any = intrinsic(_define_add_lanes)


@njit(cache=True, nogil=True)
def _gather_weights(
    codes: np.ndarray,
    code_indices: np.ndarray,
    bin_count: int,
    weights: np.ndarray,
    scores: np.ndarray,
) -> None:
    width = weights.shape[1]
    for table in range(len(code_indices)):
        for lane in range(0, width, LANES):
            offset = table * bin_count * width + lane
            for position in code_indices[table]:
                for image, code in enumerate(codes[position]):
                    _add_lanes(scores, image * width + lane, weights, offset + code * width)


@njit(cache=True, nogil=True)
def _scatter_coefficients(
    codes: np.ndarray,
    code_indices: np.ndarray,
    bin_count: int,
    coefficients: np.ndarray,
    sums: np.ndarray,
) -> None:
    width = coefficients.shape[1]
    for table in range(len(code_indices)):
        for lane in range(0, width, LANES):
            offset = table * bin_count * width + lane
            for position in code_indices[table]:
                for image, code in enumerate(codes[position]):
                    _add_lanes(sums, offset + code * width, coefficients, image * width + lane)


@njit(cache=True, nogil=True)
def _sum_squares(codes: np.ndarray, code_indices: np.ndarray, bin_count: int) -> np.ndarray:
    sums, counts = np.zeros((len(code_indices), bin_count)), np.zeros(bin_count, np.int64)
    for table in range(len(code_indices)):
        for image in range(codes.shape[1]):
            for position in code_indices[table]:
                counts[codes[position, image]] += 1
            for position in code_indices[table]:
                code = codes[position, image]
                sums[table, code] += counts[code] ** 2
                counts[code] = 0
    return sums
