"""Plans a core for a board, within what the link and the router leave of the chip."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf

from patchwire.boards.link.gateware.device import estimate_link_resources
from patchwire.errors import HardwareError, InputError
from patchwire.hw.plan import Plan
from patchwire.hw.planner import Lanes, estimate_footprint, plan
from patchwire.hw.resources import Budget, Resources
from patchwire.model.pipeline import Pipeline

from .board import Board
from .catalog import find_board

# A weight port that reaches more tables than this would lower the clock of the widest designs.
MAX_RELOADED_TABLES = 64
# With fewer classes, the RAMs of a fold over classes cost more than the accumulators they replace.
_MIN_FOLDED_CLASSES = 17
NO_LIMITS = Resources(inf, inf, inf, inf, inf)


def get_usable_budget(board: Board, limits: Resources = NO_LIMITS) -> Budget:
    """Return the part of the chip that places and routes, and is within ``limits``."""
    total, fraction = board.budget.available, board.chip.max_lut_utilisation
    usable = replace(total, luts=total.luts * fraction, ffs=total.ffs * fraction)
    available = Resources(*map(min, vars(usable).values(), vars(limits).values(), strict=True))
    return Budget(board.budget.fabric, available, board.chip.max_dense_luts)


def get_core_budget(
    pipeline: Pipeline,
    board: Board,
    lanes: int = 1,
    limits: Resources = NO_LIMITS,
    fold_classes: bool = False,
) -> Budget:
    """Return the usable budget less the link's resources."""
    usable = get_usable_budget(board, limits)
    link = estimate_link_resources(pipeline, lanes, usable.fabric, fold_classes)
    if lanes == 1 and link.brams > usable.available.brams:
        rows, columns, _ = pipeline.input_spec.shape
        raise HardwareError(
            f"The design does not fit: the link's buffer for a {rows}×{columns} image needs "
            f"{link.brams:,.0f} block RAMs of {usable.available.brams:,.0f}. Use a larger board, "
            "or train with a smaller --size or fewer pixel_bits."
        )
    remaining = (max(amount, 0) for amount in vars(usable.available + link * -1).values())
    return replace(usable, available=Resources(*remaining))


def plan_for(
    pipeline: Pipeline, board: Board | str, lanes: Lanes = 1, limits: Resources = NO_LIMITS
) -> Plan:
    """Return the core's plan that :func:`build` would use, with weight ports if they fit."""
    create_plan = partial(_create_plan, pipeline, find_board(board), limits)
    linear = pipeline.classifier
    if linear is None or linear.class_count < _MIN_FOLDED_CLASSES or lanes not in (1, "max"):
        return create_plan(lanes, fold_classes=False)
    try:
        folded_plan = create_plan(1, fold_classes=True)
    except HardwareError:
        with suppress(HardwareError):
            return create_plan(lanes, fold_classes=False)
        raise
    # If no unit supports so few cycles for each beat, the planner raises InputError.
    with suppress(HardwareError, InputError):
        return create_plan(lanes, False, folded_plan.parameters.cycles_per_beat)
    return folded_plan


def _create_plan(
    pipeline: Pipeline,
    board: Board,
    limits: Resources,
    lanes: Lanes,
    fold_classes: bool,
    max_cycles_per_beat: float = inf,
) -> Plan:
    link_lanes = 1 if lanes == "max" else lanes
    # The link grows with the lanes, so for "max" iterate until its reserved resources suffice.
    while True:
        budget = get_core_budget(pipeline, board, link_lanes, limits, fold_classes)
        core_plan = plan(pipeline, budget, lanes, lanes == 1, fold_classes, max_cycles_per_beat)
        if lanes == "max" and core_plan.parameters.lanes == 1:
            lanes = link_lanes = 1
        elif core_plan.parameters.lanes > link_lanes:
            link_lanes = core_plan.parameters.lanes
        else:
            break
    if core_plan.weight_store and core_plan.weight_store.table_count <= MAX_RELOADED_TABLES:
        loadable = core_plan.with_weight_ports(True)
        return loadable if budget.can_fit(estimate_footprint(loadable, budget)) else core_plan
    return core_plan
