"""Hashes of a model's training images, which detect leakage into test sets."""

from dataclasses import dataclass

import numpy as np

from patchwire.errors import InputError

_SAMPLE_SIZE = 1024
_MIN_COMPARABLE_COUNT = 20
_MAX_LISTED_COUNT = 2**15  # 256 KiB of a model file


@dataclass(frozen=True, eq=False)
class TrainingHashes:
    """64-bit hashes of the contents of training images, and of their near-duplicates."""

    listed: np.ndarray
    sample: np.ndarray  # the lowest hashes of a set that is too large to list

    def __post_init__(self) -> None:
        if any(part.dtype != np.uint64 or part.ndim != 1 for part in (self.listed, self.sample)):
            raise InputError("image hashes must be a 1-D array of uint64")

    @classmethod
    def from_hashes(cls, listed: np.ndarray, optional: np.ndarray | None = None) -> TrainingHashes:
        """List ``listed``, and also ``optional`` unless those are so many that they are sampled."""
        optional = np.setdiff1d(listed[:0] if optional is None else optional, listed)
        if len(optional) > _MAX_LISTED_COUNT:
            return cls(np.unique(listed), optional[:_SAMPLE_SIZE])
        return cls(np.union1d(listed, optional), listed[:0])

    @property
    def _is_sampled(self) -> bool:
        """A shorter ``sample`` holds its whole set."""
        return len(self.sample) >= _SAMPLE_SIZE

    def merge_hashes(self, other: TrainingHashes | None) -> TrainingHashes:
        if other is None:
            return self
        sample = np.union1d(self.sample, other.sample)[:_SAMPLE_SIZE]
        return TrainingHashes(np.union1d(self.listed, other.listed), sample)

    def is_disjoint_from(self, other: TrainingHashes) -> bool:
        """Return whether enough hashes of ``other`` are comparable, and none of them is here."""
        hashes = np.union1d(other.listed, other.sample)
        if self._is_sampled and (hashes <= self.sample.max()).sum() < _MIN_COMPARABLE_COUNT:
            return False
        return not np.isin(hashes, np.r_[self.listed, self.sample]).any()

    def contains_hashes(self, hashes: np.ndarray) -> np.ndarray:
        return np.isin(hashes, self.listed if self._is_sampled else np.r_[self.listed, self.sample])

    def estimate_sampled_fraction(self, hashes: np.ndarray) -> float:
        """Estimate the fraction of ``hashes`` in the set of which only a sample is stored."""
        if not self._is_sampled:
            return 0.0
        hashes = hashes[hashes <= self.sample.max()]
        return float(np.isin(hashes, self.sample).mean()) if len(hashes) else 0.0
