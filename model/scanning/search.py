"""The grid of windows that are scored in a frame, and the box of each."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from patchwire.errors import InputError

from .downscale import UNIT_RATIO, get_downscaled_length

SCALE_RATIO = 3**0.25  # five scales run from 1 to 3
MAX_SCALE_COUNT = 64
MAX_WINDOW_COUNT = 2**26

_MAX_SCALE = 4096
_STRIDES_PER_WINDOW = 7

type Pair = tuple[int, int]  # rows, columns
type Scales = int | Sequence[float] | None


@dataclass(frozen=True)
class Level:
    """The frame at one scale."""

    ratio: int  # of this level's size to the frame's, in units of 1 / UNIT_RATIO
    size: Pair
    window_counts: Pair
    padded_size: Pair  # including the margins that windows extend into


@dataclass(frozen=True)
class Search:
    """At each scale, a window is centred on every ``stride``×``stride`` cell of the frame.

    Windows therefore extend past the edges. They are indexed by scale, then row, then column.
    """

    frame: Pair
    window: Pair
    scales: tuple[float, ...]  # the size of a box in the frame, over the window's size
    stride: int

    def __post_init__(self) -> None:
        if min(self.frame) < 1:
            raise InputError("A frame needs at least one row and one column.")
        if not 1 <= self.stride <= min(self.window):
            raise InputError(
                f"The stride must be from 1 to the window's {min(self.window)} pixels, "
                f"not {self.stride}."
            )
        _check_scale_count(len(self.scales))
        for scale in self.scales:
            if not 1 <= scale <= _MAX_SCALE:
                raise InputError(
                    f"A scale must be from 1 to {_MAX_SCALE}, not {scale:g}. To find objects "
                    "smaller than the window, enlarge the image."
                )
        for scale, level in zip(self.scales, self.levels, strict=True):
            if min(level.size) < 1:
                raise InputError(
                    f"At scale {scale:.3g}, a frame of {self.frame[1]}×{self.frame[0]} "
                    "has no pixels. Use fewer or smaller scales."
                )
        if len(self) > MAX_WINDOW_COUNT:
            raise InputError(
                f"The search has {len(self):,} windows, over the limit of {MAX_WINDOW_COUNT:,}. "
                "Use a longer stride, or larger scales."
            )

    @classmethod
    def of(
        cls,
        frame: Sequence[int],
        window: Sequence[int],
        scales: Scales = None,
        stride: int | None = None,
    ) -> Search:
        """``scales`` is a list, or a count from 1 upwards. The default is all that fit the frame.

        The default stride is a power of two near a seventh of the window.
        """
        if scales is None:
            max_scale = max(min(frame[0] / window[0], frame[1] / window[1]), 1)
            scales = 1 + round(math.log(max_scale, SCALE_RATIO))
        if isinstance(scales, int):
            _check_scale_count(scales)
            scales = [round(SCALE_RATIO**step, 4) for step in range(scales)]
        if stride is None:
            stride = 1 << max(min(window[:2]) // _STRIDES_PER_WINDOW, 1).bit_length() - 1
        return cls((frame[0], frame[1]), (window[0], window[1]), tuple(sorted(set(scales))), stride)

    @property
    def margin(self) -> Pair:
        """How far the first window extends past the top and left edges."""
        rows, columns = (side // 2 - self.stride // 2 for side in self.window)
        return rows, columns

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        def create_level(scale: float) -> Level:
            ratio = round(UNIT_RATIO / scale)
            rows, columns = (get_downscaled_length(side, ratio) for side in self.frame)
            row_count, column_count = -(-rows // self.stride), -(-columns // self.stride)
            return Level(
                ratio,
                (rows, columns),
                (row_count, column_count),
                self.compute_span(row_count, column_count),
            )

        return tuple(map(create_level, self.scales))

    def compute_span(self, row_count: int, column_count: int) -> Pair:
        """Return the size in pixels that a grid of adjacent windows covers."""
        height = (row_count - 1) * self.stride + self.window[0]
        return height, (column_count - 1) * self.stride + self.window[1]

    @cached_property
    def level_offsets(self) -> np.ndarray:
        """The index of each level's first window, followed by the total window count."""
        counts = (math.prod(level.window_counts) for level in self.levels)
        return np.array([0, *itertools.accumulate(counts)])

    @cached_property
    def _column_counts(self) -> np.ndarray:
        return np.array([level.window_counts[1] for level in self.levels])

    def __len__(self) -> int:
        return int(self.level_offsets[-1])

    def ravel_indices(
        self, levels: np.ndarray | int, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        return self.level_offsets[levels] + rows * self._column_counts[levels] + columns

    def unravel_indices(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the level, row and column of the windows at ``indices``."""
        levels = np.searchsorted(self.level_offsets, indices, side="right") - 1
        return levels, *np.divmod(indices - self.level_offsets[levels], self._column_counts[levels])

    def compute_boxes(self, indices: np.ndarray) -> np.ndarray:
        """Return the x, y, width and height of the windows at ``indices``, in frame pixels."""
        levels, rows, columns = self.unravel_indices(indices)
        scales = UNIT_RATIO / np.array([level.ratio for level in self.levels])[levels, None]
        corners = np.stack([columns, rows], axis=1) * self.stride - self.margin[::-1]
        return np.hstack([corners * scales, self.window[::-1] * scales])


def _check_scale_count(count: int) -> None:
    if not 1 <= count <= MAX_SCALE_COUNT:
        raise InputError(f"The scale count must be from 1 to {MAX_SCALE_COUNT}, not {count}.")
