"""A wide matrix of small counts, which is converted to float32 one chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

_CHUNK_VALUE_COUNT = 2**17  # as float32, a chunk stays in the CPU cache
_MIN_ROW_COUNT = 32


@dataclass(frozen=True, eq=False)
class CountMatrix:
    """The operations of ``ImplicitHistogramMatrix``, on a row of integers for each image."""

    counts: np.ndarray

    __array_ufunc__ = None  # makes NumPy defer `array @ self` to __rmatmul__

    @classmethod
    def stack_rows(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.counts for part in parts]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.counts.shape

    @property
    def nbytes(self) -> int:
        return self.counts.nbytes

    def __getitem__(self, indices: np.ndarray) -> Self:
        return type(self)(self.counts[indices])

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(self.counts), weights.shape[1]), np.float32)
        for columns, chunk in self._iterate_chunks():
            scores += chunk @ weights[columns]
        return scores

    def __rmatmul__(self, coefficients: np.ndarray) -> np.ndarray:
        sums = np.empty((self.shape[1], len(coefficients)), np.float32)
        for columns, chunk in self._iterate_chunks():
            np.matmul(chunk.T, coefficients.T, out=sums[columns])
        return sums.T

    def compute_mean_squares(self) -> np.ndarray:
        return np.concatenate(
            [np.square(chunk).mean(axis=0) for _, chunk in self._iterate_chunks()]
        )

    def _iterate_chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        width = max(_CHUNK_VALUE_COUNT // max(len(self.counts), _MIN_ROW_COUNT), 1)
        buffer = np.empty((len(self.counts), width), np.float32)
        for start in range(0, self.shape[1], width):
            chunk = buffer[:, : self.shape[1] - start]
            _copy_columns(self.counts, start, chunk.shape[1], buffer)
            yield slice(start, start + width), chunk


@njit(cache=True, nogil=True)
def _copy_columns(counts: np.ndarray, start: int, width: int, floats: np.ndarray) -> None:
    """NumPy's own conversion takes several times as long."""
    for row in range(len(counts)):
        source, target = counts[row, start:], floats[row]
        for column in range(width):
            target[column] = source[column]
