"""The geometry and memories of a scanner, up to where its windows are cropped.

The pyramid levels are stacked on one canvas, as wide as the largest. The pipeline's shared stages
run over the canvas once, into a strip of rows from which the windows are cropped for the per-window
stages.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from patchwire.errors import InputError
from patchwire.hw.logic.memory import BankedMemory
from patchwire.hw.logic.primitives import RamKind
from patchwire.hw.plan import Plan, PlanParameters
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import ceil_div
from patchwire.hw.units.base import UnsupportedError
from patchwire.model.model import Model
from patchwire.model.scanning.detection import get_threshold
from patchwire.model.scanning.downscale import RATIO_BITS, WEIGHT_BITS
from patchwire.model.scanning.frames import get_background_level
from patchwire.model.scanning.partition import PipelineSplit
from patchwire.model.scanning.pyramid import create_pixel_table
from patchwire.model.scanning.search import Search
from patchwire.model.stages import Rescale, TensorSpec
from patchwire.model.subpipeline import Subpipeline

MAX_FRAME_SIDE = 4096

SETTLING_CYCLES = 4  # until registered flags reflect the counters that they depend on
_MAX_AVERAGING_CYCLES = 12  # the latency of the downscaler's arithmetic


def prepend_input_register(subpipeline: Subpipeline) -> Subpipeline:
    """Return ``subpipeline`` after an identity rescale, whose unit registers the input."""
    spec = subpipeline.input_spec
    identity = Rescale(spec, (0,) * spec.depth, spec.low, spec.high)
    return Subpipeline(spec, (identity, *subpipeline.stages))


def get_frame_rescale(model: Model, search: Search) -> Rescale:
    """Validate ``search``, and return the detector's first stage with a frame as its input."""
    get_threshold(model)
    if search.window != model.pipeline.input_spec.shape[:2]:
        raise InputError("The search's window is not the size of the model's images.")
    if max(search.frame) > MAX_FRAME_SIDE:
        raise InputError(f"A scanner's frame has at most {MAX_FRAME_SIDE:,} pixels a side.")
    rescale = model.pipeline.pixels
    return replace(
        rescale, input_spec=TensorSpec.from_image_shape(*search.frame, rescale.input_spec.depth)
    )


@dataclass(frozen=True, eq=False)
class ScannerFrontEnd:
    """The part of a scanner that precedes the per-window stages."""

    model: Model
    search: Search
    fabric: Fabric
    split: PipelineSplit
    lanes: int  # positions read from the strip per cycle
    buffers: int

    def __post_init__(self) -> None:
        if self.window_strides[1] % self.lanes or self.window.columns % self.lanes:
            raise UnsupportedError(f"{self.lanes} lanes do not divide both the window and its step")

    @cached_property
    def rescale(self) -> Rescale:
        return get_frame_rescale(self.model, self.search)

    @property
    def fill_values(self) -> list[int]:
        return create_pixel_table(self.rescale)[get_background_level(self.model.ink)].tolist()

    @property
    def frame_pixel_count(self) -> int:
        return self.search.frame[0] * self.search.frame[1]

    @cached_property
    def level_row_counts(self) -> list[int]:
        """Rounded up, so that each level starts on a shared feature position."""
        pitch = self.split.pitch[0]
        return [ceil_div(level.padded_size[0], pitch) * pitch for level in self.search.levels]

    @property
    def columns(self) -> int:
        return max(level.padded_size[1] for level in self.search.levels)

    @cached_property
    def shared_plan(self) -> Plan[Subpipeline]:
        return Plan.from_pipeline(
            prepend_input_register(
                self.split.create_shared((sum(self.level_row_counts), self.columns))
            ),
            self.fabric,
            PlanParameters(),
        )

    @property
    def window(self) -> TensorSpec:
        """The shared positions of one window."""
        return self.split.pipeline.stages[self.split.stage_index].input_spec

    @property
    def window_strides(self) -> tuple[int, int]:
        return self.split.get_window_strides(self.search.stride)

    @property
    def level_step(self) -> int:
        """Rows of positions from a level's last windows to the next level's first."""
        return ceil_div(self.search.window[0], self.split.pitch[0])

    @property
    def lag_rows(self) -> int:
        """The number of rows of positions by which the shared stages' output lags the canvas."""
        return (
            sum(self.level_row_counts) // self.split.pitch[0]
            - self.shared_plan.pipeline.output.rows
        )

    @property
    def strip_row_count(self) -> int:
        """Enough rows to write those of the next windows while the current ones are read."""
        return 1 << (self.window.rows + self.window_strides[0] - 1).bit_length()

    @property
    def strip_row_words(self) -> int:
        return self.shared_plan.pipeline.output.columns // self.lanes

    @cached_property
    def frame_buffer(self) -> BankedMemory:
        pixel_spec = self.rescale.output
        return self._create_memory(
            pixel_spec.depth * pixel_spec.bits, self.buffers * self.frame_pixel_count
        )

    @cached_property
    def row_sum_buffer(self) -> BankedMemory:
        pixel_spec = self.rescale.output
        return self._create_memory(
            pixel_spec.depth * (pixel_spec.bits + 2 * WEIGHT_BITS), self.search.frame[1]
        )

    @cached_property
    def strip(self) -> BankedMemory:
        width = self.lanes * self.window.depth * self.window.bits
        return self._create_memory(width, self.strip_row_count * self.strip_row_words)

    def _create_memory(self, width: int, depth: int) -> BankedMemory:
        return BankedMemory(self.fabric, width, max(depth, 2), RamKind.BLOCK)

    @property
    def drain_cycles(self) -> int:
        """Cycles from a line's last read until the downscaler's pipeline is empty."""
        return self.frame_buffer.latency + 2 * self.row_sum_buffer.latency + _MAX_AVERAGING_CYCLES

    def get_row_cycles(self) -> np.ndarray:
        """Return the downscaler's cycles for each row of the canvas."""
        search, rows = self.search, []
        for level, row_count in zip(search.levels, self.level_row_counts, strict=True):
            output_rows = np.arange(1, search.frame[0] + 1) * level.ratio >> RATIO_BITS
            input_line_counts = np.diff(
                np.searchsorted(output_rows, np.arange(level.size[0]) + 1), prepend=-1
            )
            cycles = np.full(row_count, self.columns + SETTLING_CYCLES + 4)
            image_cycles = cycles[search.margin[0] :][: level.size[0]]
            image_cycles += (
                input_line_counts * (search.frame[1] + self.drain_cycles + 1) - level.size[1]
            )
            rows.append(cycles)
        return np.concatenate(rows)

    @cached_property
    def resources(self) -> Resources:
        pixel_spec = self.rescale.output
        memories = (
            memory.estimate_resources(True)
            for memory in (self.frame_buffer, self.row_sum_buffer, self.strip)
        )
        averaging = Resources(130, 150) * (pixel_spec.depth * (pixel_spec.bits + 2) / 4)
        control = Resources(1100, 800, brams=0 if self.fabric.lut_ram else 6)
        units = (unit.estimate_resources() for unit in self.shared_plan.units)
        return sum((*memories, *units), averaging + control)
