"""A scanner's plan: its two pipelines, throughput and resources."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

from patchwire.hw.plan import Plan, PlanParameters
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.units.base import Unit, UnsupportedError
from patchwire.model.model import Model
from patchwire.model.scanning.partition import find_pipeline_splits
from patchwire.model.scanning.search import Search
from patchwire.model.subpipeline import Subpipeline

from .front_end import SETTLING_CYCLES, ScannerFrontEnd, prepend_input_register
from .results import ResultFormat

_INTERFACE_LATENCY_CYCLES = 24  # of the FIFOs and the threshold comparison


@dataclass(frozen=True, eq=False)
class ScanPlan:
    front_end: ScannerFrontEnd
    per_window_plan: Plan[Subpipeline]

    @classmethod
    def from_model(
        cls,
        model: Model,
        search: Search,
        fabric: Fabric,
        parameters: PlanParameters,
        stage_index: int,
        buffers: int,
    ) -> ScanPlan:
        """Split the pipeline before ``stage_index``, or raise ``UnsupportedError``."""
        for split in find_pipeline_splits(model.pipeline, search.stride):
            if split.stage_index == stage_index:
                front_end = ScannerFrontEnd(model, search, fabric, split, parameters.lanes, buffers)
                per_window = prepend_input_register(split.per_window)
                return cls(front_end, Plan.from_pipeline(per_window, fabric, parameters))
        raise UnsupportedError(f"windows cannot share the stages before index {stage_index}")

    @cached_property
    def results(self) -> ResultFormat:
        return ResultFormat(self.front_end.search, self.per_window_plan.pipeline.output)

    @property
    def units(self) -> tuple[Unit, ...]:
        return *self.front_end.shared_plan.units, *self.per_window_plan.units

    @property
    def resources(self) -> Resources:
        return self.front_end.resources + self.per_window_plan.resources

    @property
    def max_windows_in_flight(self) -> int:
        """The maximum number of windows that have started but have no result, at full rate."""
        cycles = (
            self.per_window_plan.latency + self.front_end.strip.latency + _INTERFACE_LATENCY_CYCLES
        )
        return cycles // self.per_window_plan.cycles_per_image + 2

    @cached_property
    def _scanning_cycles(self) -> int:
        """Simulates the flow control between the downscaler and the cropper, row by row."""
        front_end, per_window_plan = self.front_end, self.per_window_plan
        row_cycles = (
            front_end.get_row_cycles().reshape(-1, front_end.split.pitch[0]).sum(axis=1).tolist()
        )
        # The wait for later rows is already modelled by lag_rows.
        filter_latency = sum(
            unit.latency for unit in front_end.shared_plan.units if not unit.waits_for_rows
        )
        # The strip's top row is top_rows[n] from release_times[n]; n rows are written at
        # write_times[n].
        top_rows, release_times, write_times = [0], [0], [0]
        for level in front_end.search.levels:
            row_count, column_count = level.window_counts
            for step in [front_end.window_strides[0]] * (row_count - 1) + [front_end.level_step]:
                for row in range(
                    len(write_times) - 1, top_rows[-1] + front_end.window.rows + front_end.lag_rows
                ):
                    credit_time = release_times[
                        bisect_right(top_rows, row - front_end.strip_row_count - front_end.lag_rows)
                    ]
                    write_times.append(max(write_times[-1], credit_time) + row_cycles[row])
                start = max(
                    release_times[-1] + SETTLING_CYCLES + 3,
                    write_times[-1] + filter_latency + _INTERFACE_LATENCY_CYCLES,
                )
                top_rows.append(top_rows[-1] + step)
                release_times.append(start + column_count * per_window_plan.cycles_per_image)
        return max(release_times[-1], write_times[-1] + sum(row_cycles[len(write_times) - 1 :]))

    @property
    def latency(self) -> int:
        """Cycles from a frame's first pixel to its summary, without input gaps or output stalls."""
        return (
            self.front_end.frame_pixel_count
            + self._scanning_cycles
            + self.per_window_plan.latency
            + 2 * _INTERFACE_LATENCY_CYCLES
        )

    @property
    def cycles_per_frame(self) -> int:
        """An upper bound for any frame. A second buffer overlaps loading with scanning."""
        load_cycles = self.front_end.frame_pixel_count + _INTERFACE_LATENCY_CYCLES
        scan_cycles = self._scanning_cycles
        return (
            load_cycles + scan_cycles
            if self.front_end.buffers == 1
            else max(load_cycles, scan_cycles)
        )
