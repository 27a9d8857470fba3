"""Runs nextpnr, shows its progress, and stops a run that cannot succeed."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from patchwire.errors import HardwareError, ToolError
from patchwire.hw.tools.runner import Tool, run_tool
from patchwire.progress import Advance, track_task

from .watchdog import Watchdog

CORE_CLOCK = "core_clk"
NETLIST_FILE = "synthesised.json"

# router1 needs about 3 routes for each arc of a design that converges, and router2 about 30 passes.
_MAX_ROUTES_PER_ARC, _TYPICAL_PASSES, _MAX_PASSES = 25, 30, 300
_MIN_ARCS = 8000  # a run that reroutes a design starts with few, but may disturb many
# router1's backlog is its unrouted arcs, and router2's the wires that several nets share.
_MAX_LATE_BACKLOG = 100  # at the limits above
_MIN_TREND_BACKLOG = 500  # a smaller one is too noisy to extrapolate
_TREND_ROUTES_PER_ARC, _TREND_PASSES = 2, 3
_ROUTES_PER_ROW = 1000
# The CPU time that nextpnr may take between two lines of its log.
_INACTIVITY_TIMEOUT_S, _INACTIVITY_TIMEOUT_S_PER_CELL = 120, 0.004
_ROUTER_ROW = re.compile(r"Info: +\d+ \| +(\d+) +(\d+) \|[ \d]+\| +(\d+)\|")
_ROUTER_PASS = re.compile(r"Info: +iter=(\d+) wires=\d+ overused=(\d+)")
_FAILURE = re.compile(
    r"ERROR: ((?:(?:Unable|Failed) to (?:find|place|expand|route)|Routing design failed)[^,\n]*)",
    re.IGNORECASE,
)
# These loops have no known iteration count, so each adds a fraction of the remaining progress.
_PLACED_PROGRESS, _ANNEALED_PROGRESS = 0.3, 0.75
_ITERATION_PATTERNS = [
    (re.compile(r"wirelen solved"), _PLACED_PROGRESS, 0.1),
    (re.compile(r"timing cost ="), _ANNEALED_PROGRESS, 0.25),
    (_ROUTER_PASS, 1.0, 0.3),
]
_USAGE_ROW = re.compile(r"Info:\s+(\w+): +(\d+)/ *(\d+) ")


@dataclass(frozen=True)
class PlaceAndRouteRun:
    """One run of place and route, with one seed, on ``NETLIST_FILE`` in ``directory``."""

    board_name: str
    nextpnr: Tool
    options: list[str]  # those that select the chip
    directory: Path
    name: str  # the stem of its output files, which include a .log and a .report
    seed: int
    quick: bool
    link_mhz: float
    target_mhz: float  # the highest useful frequency of the core's clock
    block_resources: Mapping[str, str] = field(default_factory=dict)  # as in ``Chip``

    def run_nextpnr(self, description: str, options: list[str]) -> None:
        common_options = [
            *("--seed", str(self.seed), "--freq", str(self.link_mhz), "--timing-allow-fail"),
            *("--report", f"{self.name}.report", "--log", f"{self.name}.log"),
        ]
        with (
            NextpnrLogMonitor(
                self.board_name, description, "--tmg-ripup" in options, self.block_resources
            ) as monitor,
            Watchdog(self.directory) as watchdog,
        ):

            def read_line(line: str) -> None:
                monitor.read_line(line)
                watchdog.restart_timer(monitor.inactivity_timeout_s)

            try:
                run_tool(
                    self.nextpnr, self.options + common_options + options, self.directory, read_line
                )
            except ToolError:
                if not watchdog.expired:
                    raise
                reason = (
                    f"nextpnr made no progress in {monitor.inactivity_timeout_s:.0f} CPU seconds"
                )
                raise create_congestion_error(self.board_name, reason) from None

    def read_json(self, file_name: str) -> Any:
        return json.loads((self.directory / file_name).read_bytes())

    def write_json(self, file_name: str, design: Any) -> None:
        (self.directory / file_name).write_text(json.dumps(design), encoding="utf-8")

    def get_fmax_mhz(self) -> tuple[float, float]:
        """Return the maximum frequencies of the core's and the link's clocks."""
        report = self.read_json(f"{self.name}.report")
        fmax_mhz = {net: entry["achieved"] for net, entry in report["fmax"].items()}
        (core_net,) = (net for net in fmax_mhz if CORE_CLOCK in net)
        return fmax_mhz.pop(core_net), min(fmax_mhz.values(), default=math.inf)

    def has_hold_violation(self) -> bool:
        log = self.directory / f"{self.name}.log"
        return b"Hold/min time violation" in log.read_bytes()


class CongestionError(HardwareError):
    """The design fits by the planner's estimates, but cannot be packed, placed or routed.

    ``overflow`` names the field of ``Resources`` of which the packed design needs too many.
    """

    def __init__(self, message: str, overflow: str | None = None) -> None:
        super().__init__(message)
        self.overflow = overflow


class UnroutedArcError(CongestionError):
    """The router found no path at all for one connection."""


def create_congestion_error(
    board_name: str,
    reason: str = "there is no legal placement",
    error_type: type[CongestionError] = CongestionError,
) -> CongestionError:
    return error_type(f"The design is too congested to place and route on {board_name}: {reason}.")


class NextpnrLogMonitor(ExitStack):
    """Reads nextpnr's output by line, and raises ``CongestionError`` if the run cannot succeed.

    With ``timing_ripup`` router1 adds to its own backlog, so its trend is ignored.
    """

    def __init__(
        self,
        board_name: str,
        description: str,
        timing_ripup: bool = False,
        block_resources: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self._board_name, self._timing_ripup = board_name, timing_ripup
        self._block_resources = block_resources or {}
        self._arc_count = self._cell_count = 0
        self._backlogs: list[int] = []
        self._progress = 0.0
        self._advance: Advance = self.enter_context(track_task(description, 1.0))

    @property
    def inactivity_timeout_s(self) -> float:
        return _INACTIVITY_TIMEOUT_S + _INACTIVITY_TIMEOUT_S_PER_CELL * self._cell_count

    def read_line(self, line: str) -> None:
        if row := _USAGE_ROW.match(line):
            self._check_usage(row[1], int(row[2]), int(row[3]))
        elif row := _FAILURE.match(line):
            reason = f'nextpnr reports "{row[1].strip(" .")}"'
            error_type = UnroutedArcError if "route arc" in reason else CongestionError
            raise create_congestion_error(self._board_name, reason, error_type)
        elif row := re.match(r"Info: Routing (\d+) arcs", line):
            self._arc_count, self._backlogs = max(int(row[1]), _MIN_ARCS), []
        elif row := _ROUTER_ROW.match(line):
            self._check_router1(int(row[1]) + int(row[2]), int(row[3]))
        elif row := _ROUTER_PASS.match(line):
            self._check_router2(int(row[1]), int(row[2]))
        for pattern, end_progress, step_fraction in _ITERATION_PATTERNS:
            if pattern.search(line):
                self._set_progress(self._progress + step_fraction * (end_progress - self._progress))

    def _set_progress(self, fraction: float) -> None:
        self._advance(max(fraction - self._progress, 0))
        self._progress = max(fraction, self._progress)

    def _check_usage(self, cell_type: str, used: int, available: int) -> None:
        self._cell_count += used
        if used > available:
            raise CongestionError(
                f"The design does not fit {self._board_name}: it needs {used:,} {cell_type} "
                f"cells of {available:,}.",
                self._block_resources.get(cell_type, "luts"),
            )

    def _check_router1(self, route_count: int, unrouted_arcs: int) -> None:
        self._set_progress(1 - (1 - _ANNEALED_PROGRESS) * unrouted_arcs / self._arc_count)
        self._backlogs.append(unrouted_arcs)
        max_routes = _MAX_ROUTES_PER_ARC * self._arc_count
        diverges = not self._timing_ripup and self._predict_divergence(
            _TREND_ROUTES_PER_ARC * self._arc_count // _ROUTES_PER_ROW,
            (max_routes - route_count) // _ROUTES_PER_ROW,
        )
        if diverges or route_count > max_routes:
            reason = f"{unrouted_arcs:,} arcs are unrouted after {route_count:,} routes"
            raise create_congestion_error(self._board_name, reason)

    def _check_router2(self, pass_count: int, overused_wires: int) -> None:
        self._backlogs.append(overused_wires)
        max_passes = _TYPICAL_PASSES if overused_wires > _MAX_LATE_BACKLOG else _MAX_PASSES
        diverges = self._predict_divergence(_TREND_PASSES, _TYPICAL_PASSES - pass_count)
        if diverges or pass_count > max_passes:
            reason = f"{overused_wires:,} wires are overused after {pass_count} routing passes"
            raise create_congestion_error(self._board_name, reason)

    def _predict_divergence(self, trend_rows: int, remaining_rows: int) -> bool:
        """Whether the backlog has decayed too slowly in the last ``trend_rows`` to clear."""
        earlier, lowest = self._backlogs[:-trend_rows], min(self._backlogs)
        if not earlier or lowest < _MIN_TREND_BACKLOG:
            return False
        decay = lowest / min(earlier)
        return lowest * decay ** (max(remaining_rows, 0) / trend_rows) > _MAX_LATE_BACKLOG
