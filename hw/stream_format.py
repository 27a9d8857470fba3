"""The format of a stream: which values share a beat, and the minimum spacing of beats."""

from dataclasses import dataclass, field

import numpy as np
from amaranth import Shape

from patchwire.model.stages import TensorSpec

type TileIndex = tuple[int, int]  # a beat's row and column


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@dataclass(frozen=True)
class StreamFormat:
    """One image's tensor as a sequence of beats.

    A beat carries a tile of ``lanes`` positions, and tiles follow in raster order. Lanes beyond the
    tensor's edge carry undefined values. A folded design sends the tensor in ``pass_count`` passes:
    all of it in each or, if ``is_sliced``, consecutive slices of its depth.

    The timing fields are guarantees, so no unit needs back-pressure.
    """

    spec: TensorSpec
    lanes: tuple[int, int] = (1, 1)
    pass_count: int = 1
    is_sliced: bool = False
    initiation_interval: int = 1  # beats are a multiple of this many cycles apart
    min_row_cycles: int = 1  # the minimum interval between vertically adjacent beats
    max_row_cycles: int = 1  # the maximum of that interval, within a pass at full rate
    # A signal ID for each value of a beat: equal IDs are the same signal, and -1 is constant zero.
    aliases: tuple[int, ...] | None = field(default=None, repr=False)

    @classmethod
    def from_spec(
        cls, spec: TensorSpec, lanes: tuple[int, int] = (1, 1), initiation_interval: int = 1
    ) -> StreamFormat:
        """Return a single-pass format with at most one beat per ``initiation_interval`` cycles."""
        row_cycles = ceil_div(spec.columns, lanes[1]) * initiation_interval
        return cls(
            spec,
            lanes,
            initiation_interval=initiation_interval,
            min_row_cycles=row_cycles,
            max_row_cycles=row_cycles,
        )

    @property
    def tile_counts(self) -> tuple[int, int]:
        """The rows and columns of beats in one pass."""
        return ceil_div(self.spec.rows, self.lanes[0]), ceil_div(self.spec.columns, self.lanes[1])

    @property
    def last_tile(self) -> TileIndex:
        return self.tile_counts[0] - 1, self.tile_counts[1] - 1

    @property
    def beats(self) -> int:
        """The number of beats per image."""
        return self.pass_count * self.tile_counts[0] * self.tile_counts[1]

    @property
    def depth(self) -> int:
        """The number of values per position of a beat."""
        return self.spec.depth // self.pass_count if self.is_sliced else self.spec.depth

    @property
    def beat_shape(self) -> tuple[int, int, int]:
        return *self.lanes, self.depth

    @property
    def values_per_beat(self) -> int:
        return self.lanes[0] * self.lanes[1] * self.depth

    @property
    def beat_bits(self) -> int:
        return self.values_per_beat * self.spec.bits

    @property
    def value_shape(self) -> Shape:
        return Shape(self.spec.bits, signed=self.spec.low < 0)

    @property
    def min_beat_cycles(self) -> int:
        """The minimum number of cycles from one beat to the next."""
        return self.min_row_cycles if self.tile_counts[1] == 1 else self.initiation_interval

    @property
    def min_pass_cycles(self) -> int:
        """The minimum number of cycles from the end of one pass to the end of the next."""
        return self.tile_counts[0] * self.min_row_cycles

    def get_flat_indices(self) -> np.ndarray:
        """Return each value's index in the flattened tensor, as (beats, values); -1 is padding."""
        spec, (row_count, column_count), (height, width) = self.spec, self.tile_counts, self.lanes
        indices = np.full((row_count * height, column_count * width, spec.depth), -1)
        indices[: spec.rows, : spec.columns] = np.arange(spec.size).reshape(spec.shape)
        tiled = indices.reshape(row_count, height, column_count, width, -1, self.depth).transpose(
            4, 0, 2, 1, 3, 5
        )
        return np.broadcast_to(tiled, (self.pass_count, *tiled.shape[1:])).reshape(self.beats, -1)
