"""From Verilog to a bitstream: synthesise, place and route once, set the PLL, pack.

nextpnr's timing weights are relative between paths and independent of the requested clock, and a
PLL's dividers do not affect routing. So the design is routed with an arbitrary PLL setting. The
final setting and the contents of block RAM are applied afterwards.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from patchwire import __version__
from patchwire.boards.board import Board
from patchwire.boards.chips.base import Chip, PllSetting
from patchwire.boards.chips.ram_contents import RamContents, count_placeholders
from patchwire.boards.top import TOP
from patchwire.cache import Code, Entry, Step, open_entry
from patchwire.errors import HardwareError, ToolError
from patchwire.hw.resources import Resources
from patchwire.hw.tools.runner import Tool, run_tool
from patchwire.progress import track_task

from .clocks import select_fastest_clock
from .netlist import synthesise_netlist
from .nextpnr import CORE_CLOCK, NETLIST_FILE, CongestionError, PlaceAndRouteRun

_SYNTHESIS_OUTPUTS = (NETLIST_FILE, "cells.json", "yosys.ys", "yosys.log")
_SHARED_CODE = ("hw/tools/*.py", "boards/toolchain/*.py", "boards/chips/*.py")
_MAX_RETRY_SEEDS = 3  # Retries after a hold violation, which a lower frequency does not fix.
_SMALL_DESIGN_LUTS = 5000


@dataclass(frozen=True)
class TimingSummary:
    seed: int
    routed_mhz: float  # the core's maximum frequency according to timing analysis
    limit_mhz: float  # the limit of the chip's blocks, which nextpnr does not check
    link_mhz: float

    @property
    def fmax_mhz(self) -> float:
        return min(self.routed_mhz, self.limit_mhz)


def get_tool_versions(board: Board) -> dict[str, str]:
    tools = (Tool.YOSYS, board.chip.nextpnr, board.chip.packer)
    return {"patchwire": __version__} | {
        run_settings.package: run_settings.distribution.version for run_settings in tools
    }


@cache
def get_step_code(family: str, synthesis_only: bool = False) -> Code:
    """Return the code that can change the result of a step for a chip of ``family``.

    Other code either runs after the flow, or affects it only through values that are in the key.
    """
    package = f"boards/chips/{family}"
    unused_subpackages = ("verification", "placer") if synthesis_only else ("verification",)
    return Code(
        include=(*_SHARED_CODE, f"{package}/**/*.py"),
        exclude=tuple(f"{package}/{name}/**/*" for name in unused_subpackages),
        distributions=("numpy",) if synthesis_only else ("numpy", "scipy", "numba", "llvmlite"),
    )


def count_packed_resources(chip: Chip, directory: Path) -> Resources:
    """Pack the netlist that ``synthesise_netlist`` wrote to ``directory``, and count its cells."""
    options = ["--json", NETLIST_FILE, "--pack-only", "--report", "nextpnr.json"]
    log = run_tool(chip.nextpnr, chip.get_nextpnr_options() + options, directory)
    route_through_luts = chip.count_route_through_luts(log)
    return _read_used_resources(chip, directory) + Resources(luts=route_through_luts)


def _read_used_resources(chip: Chip, directory: Path) -> Resources:
    report, statistics = (
        json.loads((directory / name).read_bytes()) for name in ("nextpnr.json", "cells.json")
    )
    counts = {cell: usage["used"] for cell, usage in report["utilization"].items()}
    return chip.count_resources(counts, statistics["design"]["num_cells_by_type"])


def _format_duration(seconds: float) -> str:
    return f"{max(5 * round(seconds / 5), 5)} s" if seconds < 90 else f"{round(seconds / 60)} min"


@contextmanager
def open_build_flow(board: Board, sources: dict[str, str], luts: float) -> Iterator[BuildFlow]:
    """Yield the flow for the Verilog ``sources``, in the cache entry with their earlier steps."""
    chip, contents = board.chip, RamContents()
    files = {name: contents.replace_with_placeholders(text) for name, text in sources.items()}
    files[chip.constraints_file] = chip.format_constraints(board.pins)
    script = [f"read_verilog {' '.join(sources)}", *chip.get_synthesis_script(TOP, pads=True)]
    inputs = files, script, chip.get_nextpnr_options(), board.link_hz, get_tool_versions(board)
    with open_entry("build", inputs) as entry:
        entry.remove_files(*files)
        for name, text in files.items():
            (entry.directory / name).write_text(text, encoding="utf-8")
        try:
            yield BuildFlow(board, entry, script, contents, luts)
        except (HardwareError, ToolError) as error:
            error.args = (f"{error}\nThe tools' logs are in {entry.directory}",)
            raise


@dataclass(frozen=True)
class BuildFlow:
    board: Board
    entry: Entry
    script: list[str]
    contents: RamContents
    luts: float  # an estimate, for the durations in progress messages

    @property
    def directory(self) -> Path:
        return self.entry.directory

    def get_netlist(self) -> dict[str, Any]:
        """Return the top module of Yosys's JSON. ``contents`` resolves its RAM placeholders."""
        self._run_synthesis_step()
        return json.loads((self.directory / NETLIST_FILE).read_bytes())["modules"][TOP]

    def discard_bitstream(self) -> None:
        """Drop the cached routing and bitstream steps. The logs stay for diagnosis."""
        self.entry.discard_steps("layout*", "quick*", "bitstream")
        self.entry.remove_files(self.board.chip.bitstream_file)

    def build_bitstream(
        self, clock: PllSetting | None, seed_count: int, quick: bool = False
    ) -> tuple[PllSetting, TimingSummary]:
        """Write the bitstream. Try up to ``seed_count`` seeds, until one meets the target clock."""
        synthesis = self._run_synthesis_step()
        placeholder_count, limit_mhz = synthesis.result
        if clock and clock.mhz > limit_mhz:
            raise _create_timing_error(clock, "RAM and DSP blocks", limit_mhz)
        board, prefix = self.board, "quick" if quick else "layout"
        required_link_mhz = board.link_hz / 1e6
        run_settings = (
            board.name,
            board.chip.nextpnr,
            board.chip.get_nextpnr_options(),
            self.directory,
        )
        fastest_clock = select_fastest_clock(board, limit_mhz)
        timings: list[TimingSummary] = []
        routing_steps: dict[int, Step] = {}
        for seed in range(1, seed_count + _MAX_RETRY_SEEDS + 1):
            run = PlaceAndRouteRun(
                *run_settings,
                f"{prefix}{seed}",
                seed,
                quick,
                required_link_mhz,
                fastest_clock.mhz,
                board.chip.block_resources,
            )
            try:
                routing_steps[seed] = self._run_routing_step(run, synthesis)
            except CongestionError:  # An earlier seed may have succeeded.
                if not timings:
                    raise
                break
            if run.has_hold_violation():
                continue
            core_mhz, link_mhz = routing_steps[seed].result
            timings.append(TimingSummary(seed, core_mhz, limit_mhz, link_mhz))
            if core_mhz >= (clock or fastest_clock).mhz or len(timings) == seed_count:
                break
        if not timings:
            raise HardwareError("Every placement has a hold time violation. Try more with --seeds.")
        best = max(timings, key=lambda timing: timing.routed_mhz)
        run_name = f"{prefix}{best.seed}"
        for suffix, name in ("log", "nextpnr.log"), ("report", "nextpnr.json"):
            shutil.copyfile(self.directory / f"{run_name}.{suffix}", self.directory / name)
        clock = clock or select_fastest_clock(self.board, best.fmax_mhz)
        self._check_timing(clock, best)
        code = get_step_code(board.chip.family).key
        inputs = (
            code,
            routing_steps[best.seed].digests,
            clock,
            placeholder_count,
            self.contents.rows,
        )
        write_bitstream = partial(self._write_bitstream, run_name, clock, placeholder_count)
        self.entry.run_step("bitstream", write_bitstream, [board.chip.bitstream_file], inputs)
        return clock, best

    def count_packed_resources(self) -> Resources:
        """Return the result of :meth:`read_used_resources` without placing or routing."""
        self._run_synthesis_step()
        return count_packed_resources(self.board.chip, self.directory)

    def read_used_resources(self) -> Resources:
        return _read_used_resources(self.board.chip, self.directory)

    def _estimate_durations_s(self) -> tuple[float, float]:
        """Return the durations of synthesis and of place and route, which is superlinear."""
        synthesis_s, routing_s = (self.luts * rate for rate in self.board.chip.seconds_per_lut)
        return 5 + synthesis_s, 5 + routing_s * max(self.luts / _SMALL_DESIGN_LUTS, 1) ** 0.3

    def _run_synthesis_step(self) -> Step:
        chip = self.board.chip
        inputs = get_step_code(chip.family, synthesis_only=True).key, chip
        return self.entry.run_step("synthesis", self._synthesise_design, _SYNTHESIS_OUTPUTS, inputs)

    def _run_routing_step(self, run: PlaceAndRouteRun, synthesis: Step) -> Step:
        chip, name = self.board.chip, run.name
        settings = replace(run, board_name="", directory=Path())
        inputs = get_step_code(chip.family).key, chip, synthesis.digests[NETLIST_FILE], settings
        return self.entry.run_step(name, partial(self._route_design, run), [f"{name}.*"], inputs)

    def _synthesise_design(self) -> tuple[int, float]:
        """Return the netlist's placeholder count, and the limit of the core's blocks in MHz."""
        chip = self.board.chip
        synthesis_s, routing_s = self._estimate_durations_s()
        duration, total_duration = map(_format_duration, (synthesis_s, synthesis_s + routing_s))
        with track_task(f"Synthesising (about {duration} of {total_duration})"):
            design = synthesise_netlist(chip, self.script, TOP, self.directory)
        net = design["netnames"][CORE_CLOCK]["bits"]
        clocked_cells = (
            cell for cell in design["cells"].values() if net in cell["connections"].values()
        )
        return count_placeholders(design), min(map(chip.get_clock_limit_mhz, clocked_cells))

    def _route_design(self, run: PlaceAndRouteRun) -> tuple[float, float]:
        """Return the maximum frequencies of the core's and the link's clocks."""
        duration = _format_duration(self._estimate_durations_s()[1] * (0.7 if run.quick else 1))
        with track_task(f"Placing and routing (about {duration})"):
            self.board.chip.place_and_route(run)
        return run.get_fmax_mhz()

    def _check_timing(self, clock: PllSetting, timing: TimingSummary) -> None:
        if timing.link_mhz < self.board.link_hz / 1e6:
            raise HardwareError(
                f"The link misses timing: it reaches {timing.link_mhz:.2f} MHz, and on "
                f"{self.board.name} it runs at {self.board.link_hz / 1e6:g} MHz."
            )
        if timing.routed_mhz < clock.mhz:
            raise _create_timing_error(clock, "paths", timing.routed_mhz)

    def _write_bitstream(self, run_name: str, clock: PllSetting, placeholder_count: int) -> None:
        self.contents.resolved_count = 0
        with track_task(f"Writing the bitstream, at {clock.mhz:.2f} MHz"):
            self.board.chip.write_bitstream(self.directory, run_name, clock, self.contents)
        if self.contents.resolved_count != placeholder_count:
            raise ToolError(
                f"nextpnr wrote {self.contents.resolved_count} of the "
                f"{placeholder_count} rows of block RAM."
            )


def _create_timing_error(clock: PllSetting, limiting_part: str, mhz: float) -> HardwareError:
    return HardwareError(
        f"The design misses timing at {clock.mhz:.2f} MHz: its {limiting_part} allow {mhz:.2f}. "
        "Leave out --clock to get the fastest clock that meets timing."
    )
