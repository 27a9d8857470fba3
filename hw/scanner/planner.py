"""Finds the scanner that shares the most work and still fits."""

from dataclasses import asdict, replace
from math import gcd

from patchwire.errors import HardwareError, InputError
from patchwire.hw.congestion import estimate_routing_area
from patchwire.hw.planner import Lanes, plan
from patchwire.hw.resources import RESOURCE_NAMES, Budget, Fabric
from patchwire.hw.units.base import UnsupportedError
from patchwire.hw.units.selection import check_has_hardware
from patchwire.model.model import Model
from patchwire.model.scanning.partition import PipelineSplit, find_pipeline_splits
from patchwire.model.scanning.search import Search

from .front_end import ScannerFrontEnd, get_frame_rescale, prepend_input_register
from .plan import ScanPlan


def plan_scanner(
    model: Model, search: Search, budget: Budget | None = None, lanes: Lanes = 1, buffers: int = 2
) -> ScanPlan:
    """Return the fastest plan for ``lanes`` window positions per cycle, or the maximum that fits.

    With two frame ``buffers``, a camera is never stalled. One buffer takes half the memory.
    """
    check_has_hardware(model.pipeline)
    get_frame_rescale(model, search)
    if buffers not in (1, 2):
        raise InputError(f"A scanner has 1 or 2 frame buffers, not {buffers}.")
    options = [
        (split, lane_count)
        for split in find_pipeline_splits(model.pipeline, search.stride)
        for lane_count in _get_lane_counts(split, search.stride)
    ]
    candidates, last_error = [], None
    for split, lane_count in options:
        if lanes in (lane_count, "max"):
            try:
                candidates.append(
                    _create_scan_plan(model, search, budget, split, lane_count, buffers)
                )
            except (UnsupportedError, HardwareError, InputError) as error:
                last_error = error
    if candidates:
        return min(
            candidates, key=lambda candidate: (candidate.cycles_per_frame, candidate.resources.luts)
        )
    if last_error:
        raise (
            HardwareError(str(last_error))
            if isinstance(last_error, UnsupportedError)
            else last_error
        )
    lane_counts = ", ".join(map(str, sorted({lane_count for _, lane_count in options})))
    raise InputError(
        f"{lanes} lanes do not divide both the window and a stride of {search.stride}. "
        f"Choose from {lane_counts} or max."
    )


def _get_lane_counts(split: PipelineSplit, stride: int) -> list[int]:
    max_lanes = gcd(split.get_window_strides(stride)[1], split.per_window.input_spec.columns)
    return [lane_count for lane_count in range(max_lanes, 0, -1) if max_lanes % lane_count == 0]


def _create_scan_plan(
    model: Model,
    search: Search,
    budget: Budget | None,
    split: PipelineSplit,
    lanes: int,
    buffers: int,
) -> ScanPlan:
    front_end = ScannerFrontEnd(
        model, search, budget.fabric if budget else Fabric(), split, lanes, buffers
    )
    if budget:
        routing_area = estimate_routing_area(front_end.shared_plan.units, budget.max_dense_luts)
        if (
            front_end.resources.luts
            <= budget.available.luts
            < (front_end.resources + routing_area).luts
        ):
            raise HardwareError(
                f"The scanner does not fit: its shared filters need the area of "
                f"{routing_area.luts:,.0f} more LUT4s to route. Use fewer or smaller filters."
            )
        remaining = budget.available + (front_end.resources + routing_area) * -1
        for name, amount in asdict(remaining).items():
            if amount < 0:
                rows, columns = search.frame
                raise HardwareError(
                    f"The scanner does not fit: frames of {columns}×{rows} leave it about "
                    f"{-amount:,.0f} {RESOURCE_NAMES[name]} short, before the classifier. Use a "
                    "smaller --frame, a larger board, or a model with fewer bits for its pixels."
                )
        budget = replace(budget, available=remaining)
    return ScanPlan(front_end, plan(prepend_input_register(split.per_window), budget, lanes))
