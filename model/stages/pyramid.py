from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np

from .base import Stage, TensorSpec, Values, convert_to_dense
from .histogram import BlockHistogram


@dataclass(frozen=True, eq=False)
class Pyramid(Stage):
    """For each bin and map, the largest count among each cell's blocks, or 0 if it has none."""

    name = "pyramid"
    blocks: int
    cells: tuple[tuple[int, ...], ...]  # the block indices of each cell

    def __post_init__(self) -> None:
        self.check_condition(
            self.blocks >= 1
            and self.input_spec.depth % self.blocks == 0
            and self.input_spec.low == 0,
            "the input must be block histograms",
        )
        self.check_condition(
            self.cells and all(0 <= block < self.blocks for cell in self.cells for block in cell),
            "cells must name existing blocks",
        )

    @classmethod
    def from_histogram(cls, histogram: BlockHistogram, levels: tuple[int, ...]) -> Pyramid:
        """Level n has n×n cells, row by row. A block belongs to the cell that holds its centre."""

        def get_cell_indices(axis: int, level: int) -> np.ndarray:
            centres = np.array(histogram.get_block_starts(axis)) + (histogram.block[axis] + 1) // 2
            return (centres * level - 1) // histogram.input_spec.shape[axis]

        cells = []
        for level in levels:
            cell_indices = (
                get_cell_indices(0, level)[None, :] * level + get_cell_indices(1, level)[:, None]
            ).ravel()
            cells += [
                tuple(np.flatnonzero(cell_indices == cell).tolist()) for cell in range(level**2)
            ]
        return cls(histogram.output, histogram.block_count, tuple(cells))

    @cached_property
    @override
    def output(self) -> TensorSpec:
        depth = self.input_spec.depth // self.blocks * len(self.cells)
        return replace(self.input_spec, depth=depth, total=None)

    @override
    def compute(self, values: Values) -> np.ndarray:
        counts = convert_to_dense(values, self.input_spec)
        by_block = np.ascontiguousarray(counts.reshape(-1, self.blocks).T)
        pooled = [by_block[list(cell)].max(axis=0, initial=0) for cell in self.cells]
        return np.stack(pooled, axis=-1).reshape(len(counts), *self.output.shape)
