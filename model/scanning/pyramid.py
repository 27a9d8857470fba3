"""A frame at each scale of a search, in the model's quantised pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from patchwire.model.stages import Rescale

from .downscale import downscale_frame
from .search import Pair, Search


@dataclass(frozen=True, eq=False)
class FramePyramid:
    search: Search
    fill: np.ndarray  # the pixel value that pads the frame
    levels: tuple[np.ndarray, ...]  # with their margins

    @classmethod
    def from_frame(
        cls, frame: np.ndarray, search: Search, pixels: Rescale, background_level: int
    ) -> FramePyramid:
        """``frame`` is uint8 (rows, columns, channels), and ``background_level`` pads it."""
        tables = create_pixel_table(pixels)
        quantised = np.stack(
            [table[frame[..., channel]] for channel, table in enumerate(tables.T)], axis=2
        )
        (top, left), levels = search.margin, []
        for level in search.levels:
            padded = np.full((*level.padded_size, frame.shape[2]), tables[background_level])
            rows, columns = level.size
            padded[top : top + rows, left : left + columns] = downscale_frame(
                quantised, level.ratio
            )
            levels.append(padded)
        return cls(search, tables[background_level], tuple(levels))

    def extract_windows(self, indices: np.ndarray) -> np.ndarray:
        """Return the pixels (n, rows, columns, channels) of the windows at ``indices``."""
        search = self.search
        windows = np.empty((len(indices), *search.window, len(self.fill)), np.uint8)
        levels, rows, columns = search.unravel_indices(indices)
        for level in np.unique(levels):
            view = view_windows(self.levels[level], search.window, (search.stride,) * 2)
            is_in_level = levels == level
            windows[is_in_level] = view[rows[is_in_level], columns[is_in_level]]
        return windows


def create_pixel_table(pixels: Rescale) -> np.ndarray:
    """Return the output of the stage ``pixels`` for each 8-bit level, as (256, channels)."""
    return pixels.compute(np.arange(256)[:, None].repeat(pixels.input_spec.depth, 1)).astype(
        np.uint8
    )


def view_windows(values: np.ndarray, size: Pair, strides: Pair) -> np.ndarray:
    """View (..., rows, columns, depth) as (..., window rows, window columns, *size, depth)."""
    view = sliding_window_view(values, size, axis=(-3, -2))[
        ..., :: strides[0], :: strides[1], :, :, :
    ]
    return np.moveaxis(view, -3, -1)
