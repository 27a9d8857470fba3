"""Finds the fastest plan that fits a budget, so that users never choose a hardware parameter."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf, prod
from typing import Literal

from patchwire.errors import HardwareError, InputError
from patchwire.hw.units.base import TooLargeError, UnsupportedError, format_count
from patchwire.hw.units.selection import check_has_hardware
from patchwire.model.stages import FilterBank
from patchwire.model.subpipeline import StageChain

from .congestion import estimate_routing_area
from .plan import Plan, PlanParameters, get_lane_counts
from .resources import RESOURCE_NAMES, Budget, Fabric, Resources

type Lanes = int | Literal["max"]

_UNLIMITED_BUDGET = Budget(Fabric(), Resources(luts=inf, ffs=inf, brams=inf, dsps=256))
# The limit of lanes="max" without a board: the largest chips that open tools support.
_LARGE_CHIP_BUDGET = Budget(Fabric(), Resources(luts=70_000, ffs=70_000, brams=200, dsps=156))
_INITIATION_INTERVALS = (
    1, 2, 3, 4, 5, 7, 9, 13, 17, 25, 34, 49, 85, 169, 343, 1024, 4096, 16384, 65536, 131072,
)  # fmt: skip
_BITS_PER_LUT = 16

_HINTS = {
    "luts": "fewer or smaller filters, fewer bits for taps, pixels and maps, or fewer classes",
    "ffs": "fewer or smaller filters, fewer bits for pixels and maps, or fewer classes",
    "brams": "fewer filters, blocks or regions, fewer bits for weights, or smaller images",
}


def plan[P: StageChain](
    pipeline: P,
    budget: Budget | None = None,
    lanes: Lanes = 1,
    loadable: bool = False,
    fold_classes: bool = False,
    max_cycles_per_beat: float = inf,
) -> Plan[P]:
    """Return the plan for ``lanes`` pixels per cycle, or for the maximum that fits ``budget``.

    At one lane, a pipeline that is too large is folded until it fits. A pipeline without a
    classifier gives a core that outputs its features. With ``fold_classes``, the classifier's logic
    does not grow with the number of classes, and the core outputs one score per beat. No fold
    slower than ``max_cycles_per_beat`` is tried.
    """
    check_has_hardware(pipeline)
    loadable = loadable and pipeline.classifier is not None
    _check_weight_capacity(pipeline, budget or _UNLIMITED_BUDGET, loadable)
    lane_counts = get_lane_counts(pipeline)
    if lanes == "max":
        for count in lane_counts[:0:-1]:
            search = _FoldSearch(
                pipeline, budget or _LARGE_CHIP_BUDGET, count, loadable, fold_classes
            )
            if core_plan := search.find_plan():
                return core_plan
        lanes = 1
    if lanes not in lane_counts:
        rows, columns, _ = pipeline.input_spec.shape
        raise InputError(
            f"{lanes} lanes do not divide {rows}×{columns} images: a beat is an equal part of a "
            f"row, or of the rows. Choose from {', '.join(map(str, lane_counts))} or max."
        )
    search = _FoldSearch(pipeline, budget or _UNLIMITED_BUDGET, lanes, loadable, fold_classes)
    if core_plan := search.find_plan(max_cycles_per_beat):
        return core_plan
    raise search.create_error()


def estimate_footprint[P: StageChain](plan: Plan[P], budget: Budget) -> Resources:
    """Return the plan's resources plus its routing area, which ``budget`` must hold together."""
    return plan.resources + estimate_routing_area(plan.units, budget.max_dense_luts)


def _check_weight_capacity(pipeline: StageChain, budget: Budget, loadable: bool) -> None:
    """Raise ``HardwareError`` if the weights exceed the memory. Folding does not shrink them."""
    fabric, available, linear = budget.fabric, budget.available, pipeline.classifier
    if linear is None:
        return
    capacity_bits = max(
        available.brams * max(map(prod, fabric.ram_shapes)),
        available.bulk_rams * prod(fabric.spram_shape or (0,)) * loadable,
    )
    required = linear.weights.size * linear.bits
    if required > capacity_bits + available.luts * _BITS_PER_LUT:
        raise HardwareError(
            f"The design does not fit: the classifier's weights take {required / 1000:,.0f} kbit, "
            f"and the {RESOURCE_NAMES['brams']} hold {capacity_bits / 1000:,.0f}. "
            f"Use a larger board, or {_HINTS['brams']}."
        )


class _FoldSearch[P: StageChain]:
    """Tries folds from the fastest to the slowest, and records why they failed."""

    def __init__(
        self, pipeline: P, budget: Budget, lanes: int, loadable: bool, fold_classes: bool
    ) -> None:
        self._pipeline, self._budget, self._lanes = pipeline, budget, lanes
        self._loadable, self._fold_classes = loadable, fold_classes
        self._banks = [stage for stage in pipeline.stages if isinstance(stage, FilterBank)]
        self._closest_plan: Plan[P] | None = None
        self._first_error: UnsupportedError | None = None

    def find_plan(self, max_cycles_per_beat: float = inf) -> Plan[P] | None:
        exhausted_pass_counts = set()  # at these, a longer initiation interval saves nothing more
        for pass_count, interval in self._list_folds():
            if pass_count in exhausted_pass_counts or pass_count * interval > max_cycles_per_beat:
                continue
            candidates = list(self._generate_candidates(pass_count, interval))
            if not any(map(self._fits_budget, candidates)):
                candidates += self._move_products_to_dsps(candidates)
            # Prefer weights that the bitstream initialises, then the minimum of LUT4s.
            if feasible := list(filter(self._fits_budget, candidates)):
                return min(
                    feasible,
                    key=lambda candidate: (
                        candidate.requires_weight_loading,
                        candidate.resources.luts,
                    ),
                )
            if candidates and all(
                unit.parallel_product_count == 1 for unit in candidates[-1].units
            ):
                exhausted_pass_counts.add(pass_count)
            candidates += [self._closest_plan] if self._closest_plan else []
            self._closest_plan = min(candidates, key=self._compute_excess, default=None)
        return None

    def _fits_budget(self, candidate: Plan[P]) -> bool:
        return self._budget.can_fit(estimate_footprint(candidate, self._budget))

    def _move_products_to_dsps(self, candidates: list[Plan[P]]) -> list[Plan[P]]:
        """Return the candidates with MAC arrays again, with ternary taps on DSP blocks too."""
        if not any(abs(bank.weights).max() <= 2 for bank in self._banks):
            return []
        return [
            Plan.from_pipeline(
                self._pipeline, candidate.fabric, replace(candidate.parameters, min_dsp_bits=2)
            )
            for candidate in candidates
            if candidate.parameters.mac_bank_mask and candidate.parameters.dsps
        ]

    def _list_folds(self) -> list[tuple[int, int]]:
        if self._lanes > 1:
            return [(1, 1)]
        filter_count = len(self._banks[0].weights) if self._banks else 1
        pass_counts = [count for count in range(1, filter_count + 1) if filter_count % count == 0]
        folds = [(count, interval) for count in pass_counts for interval in _INITIATION_INTERVALS]
        return sorted(folds, key=lambda fold: (fold[0] * fold[1], fold[1]))

    def _generate_candidates(self, pass_count: int, interval: int) -> Iterator[Plan[P]]:
        """Yield the supported plans of one fold. The last has the most MAC arrays."""
        fabric, available = self._budget.fabric, self._budget.available
        has_spram = self._loadable and available.bulk_rams > 0
        for mac_bank_mask in range(1 << len(self._banks)):
            for use_spram in (False, True)[: 1 + has_spram]:
                dsps = int(available.dsps)
                parameters = PlanParameters(
                    self._lanes,
                    pass_count,
                    interval,
                    mac_bank_mask,
                    dsps,
                    use_spram,
                    self._loadable,
                    fold_classes=self._fold_classes,
                )
                try:
                    yield Plan.from_pipeline(self._pipeline, fabric, parameters, available.luts)
                except UnsupportedError as error:
                    self._first_error = self._first_error or error

    def _compute_excess(self, candidate: Plan[P]) -> tuple[int, float]:
        """Return the number of resources over budget, and the maximum utilisation."""
        utilisation = self._budget.compute_utilisation(
            estimate_footprint(candidate, self._budget)
        ).values()
        return sum(fraction > 1 for fraction in utilisation), max(utilisation)

    def create_error(self) -> HardwareError | InputError:
        lane_hint = "fewer lanes (--lanes max finds the most that fit)"
        if self._closest_plan is None:
            error_type = (
                HardwareError if isinstance(self._first_error, TooLargeError) else InputError
            )
            hint = f" Use {lane_hint}." if self._lanes > 1 else ""
            lanes = format_count(self._lanes, "lane")
            return error_type(f"This model has no design with {lanes}: {self._first_error}.{hint}")
        footprint = estimate_footprint(self._closest_plan, self._budget)
        utilisation = self._budget.compute_utilisation(footprint)
        name = max(utilisation, key=utilisation.__getitem__)
        required = getattr(self._closest_plan.resources, name)
        available = getattr(self._budget.available, name)
        largest = max(
            self._closest_plan.unit_summaries, key=lambda summary: getattr(summary.resources, name)
        )
        hint = lane_hint if self._lanes > 1 else _HINTS.get(name, _HINTS["brams"])
        routing_area = getattr(footprint, name) - required
        routing = f", plus the area of {routing_area:,.0f} to route it" if routing_area else ""
        return HardwareError(
            f"The design does not fit: it needs about {required:,.0f} {RESOURCE_NAMES[name]}, most "
            f"of all for the {largest.name}{routing}, and {available:,.0f} are available. "
            f"Use a larger board, or {hint}."
        )
