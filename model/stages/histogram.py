from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
from scipy import sparse

from .base import Stage, TensorSpec


@dataclass(frozen=True, eq=False)
class BlockHistogram(Stage):
    """Counts each map's codes in blocks that start at the top left; partial blocks are dropped.

    The output is one row with a column for each bin. Its depth runs over maps, then blocks, and
    the blocks run down the image's columns.
    """

    name = "block histogram"
    block: tuple[int, int]
    stride: tuple[int, int]

    def __post_init__(self) -> None:
        self.check_condition(self.input_spec.low == 0, "codes cannot be negative")
        self.check_condition(
            min(*self.block, *self.stride) >= 1, "block and stride must be at least 1"
        )
        self.check_condition(
            self.get_block_starts(0) and self.get_block_starts(1),
            f"a block of {self.block} does not fit in "
            f"{self.input_spec.rows}×{self.input_spec.columns} positions",
        )
        self.check_condition(self.output.size < 2**31, "the feature count must be under 2**31")

    def get_block_starts(self, axis: int) -> range:
        """Return the first row (``axis`` 0) or column (``axis`` 1) of each block."""
        return range(0, self.input_spec.shape[axis] - self.block[axis] + 1, self.stride[axis])

    @property
    def block_count(self) -> int:
        return len(self.get_block_starts(0)) * len(self.get_block_starts(1))

    @cached_property
    @override
    def output(self) -> TensorSpec:
        area, depth = self.block[0] * self.block[1], self.input_spec.depth * self.block_count
        return TensorSpec(1, self.input_spec.high + 1, depth, 0, area, total=area * depth)

    @cached_property
    def code_indices(self) -> np.ndarray:
        """For each map and block, the indices of its codes in a flattened image."""
        indices = np.arange(self.input_spec.size).reshape(self.input_spec.shape)
        blocks = np.lib.stride_tricks.sliding_window_view(indices, self.block, axis=(0, 1))
        blocks = blocks[:: self.stride[0], :: self.stride[1]].transpose(2, 1, 0, 3, 4)
        return blocks.reshape(self.output.depth, -1)

    @override
    def compute(self, values: np.ndarray) -> sparse.csr_array:
        """Return a sparse row for each image, with an entry of 1 per code. Duplicates add up."""
        image_count, output = len(values), self.output
        codes = (
            np.ascontiguousarray(values).reshape(image_count, -1).take(self.code_indices, axis=1)
        )
        features = codes.astype(np.int32)
        features *= output.depth
        features += np.arange(output.depth, dtype=np.int32)[:, None]
        row_offsets = np.arange(image_count + 1, dtype=np.int32) * self.code_indices.size
        ones = np.ones(features.size, output.dtype)
        return sparse.csr_array(
            (ones, features.ravel(), row_offsets), shape=(image_count, output.size)
        )
