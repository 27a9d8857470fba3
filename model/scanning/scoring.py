"""The golden model of a scan: each window's best class, and its margin over the background."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched, product
from typing import Any

import numpy as np

from patchwire import progress
from patchwire.model.batches import map_in_threads
from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import ExtremaPool
from patchwire.model.stages.extrema import pool_extrema, reduce_windows
from patchwire.model.subpipeline import Subpipeline

from .partition import find_pipeline_splits
from .pyramid import FramePyramid, view_windows
from .search import Pair, Search

_TILE_SIDE = 16  # in windows; the shared stages run once for each tile
_TILE_SHAPE = (_TILE_SIDE, _TILE_SIDE)
_MAX_TILES_PER_BATCH = 64
_VALUES_PER_BATCH = 2**23


@dataclass(frozen=True, eq=False)
class WindowScores:
    """The results of some or all windows of a search, sorted by window index."""

    indices: np.ndarray
    labels: np.ndarray  # the best class other than the background; in a tie, the lowest index
    scores: np.ndarray  # that class's score minus the background's

    def select_above(self, threshold: float) -> WindowScores:
        mask = self.scores > threshold
        return WindowScores(self.indices[mask], self.labels[mask], self.scores[mask])

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True)
class _Tile:
    pixels: np.ndarray
    is_active: np.ndarray  # of _TILE_SHAPE: whether each window exists and is not blank
    window_indices: np.ndarray  # of the active windows


class WindowScorer:
    """Scores frames of one size. The pipeline's last class is the background.

    Compiled kernels are several times faster, but take about a second to load.
    """

    def __init__(
        self, pipeline: Pipeline, search: Search, compiled: bool = False, threads: bool = False
    ) -> None:
        split = find_pipeline_splits(pipeline, search.stride)[0]
        self._map: Any = map_in_threads if threads else map
        self._search = search
        self._tile_size = search.compute_span(*_TILE_SHAPE)
        self._window_strides = split.get_window_strides(search.stride)
        self._unsplit = Subpipeline(pipeline.pixels.output, pipeline.stages[1:])
        self._shared, self._per_window = split.create_shared(self._tile_size), split.per_window
        self._pool = None
        if isinstance(pool := self._per_window.stages[0], ExtremaPool):
            self._pool = pool
            self._per_window = Subpipeline(pool.output, self._per_window.stages[1:])
        self._run_shared: Any = self._shared.compute_batch
        self._run_per_window: Any = self._per_window.compute_batch
        if compiled:
            from .compiled import compile_subpipeline  # Numba is slow to import

            self._run_shared = compile_subpipeline(self._shared)
            self._run_per_window = compile_subpipeline(self._per_window)

    def score_windows(
        self, pyramid: FramePyramid, advance: progress.Advance = lambda _: None
    ) -> WindowScores:
        """Score every window. Blank windows, which contain only the fill, share one result."""
        window_count, done_count = len(self._search), 0
        blank = np.broadcast_to(pyramid.fill, (1, *self._unsplit.input_spec.shape))
        blank_result = _compute_margins(self._unsplit.compute_batch(blank))
        labels, scores = (np.repeat(value, window_count) for value in blank_result)
        # A window's taps are a view, but each row of them is copied.
        batch_size = min(_get_batch_size(self._shared, 8 * _VALUES_PER_BATCH), _MAX_TILES_PER_BATCH)
        batches = batched(self._iterate_tiles(pyramid), batch_size, strict=False)
        for indices, results in self._map(self._score_tiles, batches):
            labels[indices], scores[indices] = results
            end_index = max(int(indices.max()) + 1, done_count)
            advance(end_index - done_count)
            done_count = end_index
        advance(window_count - done_count)
        return WindowScores(np.arange(window_count), labels, scores)

    def _iterate_tiles(self, pyramid: FramePyramid) -> Iterator[_Tile]:
        """Yield the tiles that have an active window."""
        search, strides = self._search, (self._search.stride,) * 2
        for level_index, pixels in enumerate(pyramid.levels):
            differs = (pixels != pyramid.fill).any(axis=2)
            is_active = reduce_windows(np.logical_or, differs[None], search.window, strides)[0]
            for row, column in product(*(range(0, count, _TILE_SIDE) for count in is_active.shape)):
                tile_mask = _crop_or_pad(is_active[row:, column:], _TILE_SHAPE)
                rows, columns = np.nonzero(tile_mask)
                if len(rows):
                    tile_pixels = pixels[row * search.stride :, column * search.stride :]
                    indices = search.ravel_indices(level_index, row + rows, column + columns)
                    yield _Tile(_crop_or_pad(tile_pixels, self._tile_size), tile_mask, indices)

    def _score_tiles(
        self, tiles: tuple[_Tile, ...]
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        maps = np.ascontiguousarray(self._run_shared(np.stack([tile.pixels for tile in tiles])))
        if self._pool:
            windows = _pool_windows(maps, self._pool, self._window_strides)
        else:
            window_size = self._per_window.input_spec.shape[:2]
            windows = view_windows(maps, window_size, self._window_strides)
        coordinates = np.array(np.nonzero(np.stack([tile.is_active for tile in tiles])))
        batch_size = _get_batch_size(self._per_window, _VALUES_PER_BATCH)
        batches = np.split(coordinates, range(batch_size, coordinates.shape[1], batch_size), axis=1)
        scores = np.concatenate([self._run_per_window(windows[tuple(batch)]) for batch in batches])
        return np.concatenate([tile.window_indices for tile in tiles]), _compute_margins(scores)


def _pool_windows(maps: np.ndarray, pool: ExtremaPool, strides: Pair) -> np.ndarray:
    """Return ``pool``'s output for each window. A region that windows share is pooled once."""
    pitch = [math.gcd(stride, side) for stride, side in zip(strides, pool.region, strict=True)]
    pooled = pool_extrema(maps, pool.region, pitch)
    row_stride, column_stride = np.floor_divide(strides, pitch)
    height, width = np.floor_divide(pool.region, pitch)
    span = (pool.regions[0] - 1) * height + 1, (pool.regions[1] - 1) * width + 1
    return view_windows(pooled, span, (row_stride, column_stride))[:, :, :, ::height, ::width]


def _get_batch_size(subpipeline: Subpipeline, max_value_count: int) -> int:
    return max(max_value_count // subpipeline.max_tensor_size, 1)


def _compute_margins(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each window's best object class, and its score minus the background's."""
    scores = scores.reshape(len(scores), -1)
    labels = scores[:, :-1].argmax(axis=1)
    return labels.astype(np.uint16), scores[np.arange(len(scores)), labels] - scores[:, -1]


def _crop_or_pad(values: np.ndarray, size: Pair) -> np.ndarray:
    """Return the top left ``size`` of ``values``, with zeros beyond its edges."""
    cropped = values[: size[0], : size[1]]
    padded = np.zeros(size + values.shape[2:], values.dtype)
    padded[: cropped.shape[0], : cropped.shape[1]] = cropped
    return padded
