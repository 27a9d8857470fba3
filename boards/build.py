"""Builds a model into a directory with a verified bitstream that meets timing."""

import gzip
import json
import shutil
from pathlib import Path
from typing import Any

from patchwire.boards.chips.base import PllSetting, fill_block_ram, set_pll
from patchwire.boards.toolchain.build_flow import BuildFlow, get_tool_versions, open_build_flow
from patchwire.boards.toolchain.clocks import select_requested_clock
from patchwire.boards.verification.yosys_cells import trim_module
from patchwire.build_files import DEVICE, MODEL, NETLIST, TIMING, TOOL_RECORDS, TOP_LEVEL
from patchwire.errors import InputError, VerificationError
from patchwire.hw.planner import Lanes
from patchwire.hw.resources import Resources
from patchwire.model.model import Model
from patchwire.model.model_file import serialise_model
from patchwire.model.pipeline import Pipeline
from patchwire.outputs import write_atomically
from patchwire.progress import track_task

from .board import Board
from .build_directory import Build, compute_digest
from .build_replacement import copy_nested_builds, is_replaceable
from .catalog import find_board
from .device import CoreDevice, CoreSpec, Device, DeviceSpec, create_default_spec
from .planning import plan_for
from .replanning import build_with_replanning
from .top import generate_top_verilog

__all__ = ["Build", "build", "measure", "plan_for"]


def measure(pipeline: Pipeline, board: Board | str, lanes: Lanes = 1) -> Resources:
    """Return the resources that :func:`build` would report, without placing or routing."""
    board = find_board(board)
    with track_task("Planning"):
        device = CoreDevice(plan_for(pipeline, board, lanes))
    with open_build_flow(board, device.generate_sources(board), device.resources.luts) as flow:
        return flow.count_packed_resources()


def build(
    model: Model,
    board: Board | str,
    output_directory: str | Path,
    lanes: Lanes = 1,
    clock_mhz: float | None = None,
    features: bool = False,
    seeds: int = 1,
    quick: bool = False,
    spec: DeviceSpec | None = None,
) -> Build:
    """Make and verify a bitstream at ``clock_mhz``, or else at the fastest clock that meets timing.

    ``spec`` selects the device: by default a detector's scanner, or any other model's core.
    ``features`` is short for ``spec=CoreSpec(features=True)``. ``seeds`` is the maximum number of
    placements to try for a faster clock; ``quick`` trades clock frequency for placement time.
    Tool results are cached. If the design is too congested to route, it is planned again, smaller
    and slower, where ``lanes`` allows that.
    """
    board = find_board(board)
    if seeds < 1:
        raise InputError(f"A build needs at least one placement seed, not {seeds}.")
    if features and spec:
        raise InputError("Give either features or spec, not both.")
    spec = spec or (CoreSpec(features=True) if features else create_default_spec(model))
    clock = None if clock_mhz is None else select_requested_clock(board, clock_mhz)

    def plan_device(limits: Resources) -> Device:
        with track_task("Planning"):
            return spec.plan_device(model, board, lanes, limits)

    return build_with_replanning(
        board,
        plan_device,
        lambda device: _build_device(
            model, board, Path(output_directory), device, clock, seeds, quick
        ),
    )


def _build_device(
    model: Model,
    board: Board,
    output_directory: Path,
    device: Device,
    clock: PllSetting | None,
    seeds: int,
    quick: bool,
) -> Build:
    with write_atomically(output_directory, is_replaceable) as directory:
        directory.mkdir()
        (directory / MODEL).write_bytes(serialise_model(model))
        sources = device.generate_sources(board)
        (directory / DEVICE).write_text(sources[DEVICE], encoding="utf-8")
        with open_build_flow(board, sources, device.resources.luts) as flow:
            clock, timing = flow.build_bitstream(clock, seeds, quick)
            for name in (board.chip.constraints_file, board.chip.bitstream_file, *TOOL_RECORDS):
                shutil.copyfile(flow.directory / name, directory / name)
            (directory / TOP_LEVEL).write_text(generate_top_verilog(board, clock), encoding="utf-8")
            netlist = _write_netlist(flow, clock, directory / NETLIST)
            result = Build(
                directory,
                board,
                device.spec,
                device.fabric,
                device.parameters,
                device.cycles_per_image,
                flow.read_used_resources(),
                clock.mhz,
                timing,
                get_tool_versions(board),
                {path.name: compute_digest(path) for path in sorted(directory.iterdir())},
            )
            _verify_new_build(result, netlist, flow)
        result.write_manifest()
        (directory / TIMING).write_text(_format_timing_report(result, clock), encoding="utf-8")
        copy_nested_builds(output_directory, directory)
    return Build.open(output_directory)


def _write_netlist(flow: BuildFlow, clock: PllSetting, path: Path) -> dict[str, Any]:
    """Save and return the design that the bitstream must equal."""
    netlist = trim_module(flow.get_netlist())
    set_pll(netlist, clock)
    fill_block_ram(netlist, flow.contents)
    path.write_bytes(gzip.compress(json.dumps(netlist).encode(), compresslevel=3, mtime=0))
    return netlist


def _verify_new_build(result: Build, netlist: dict[str, Any], flow: BuildFlow) -> None:
    from patchwire.boards.verification.verify import check_bitstream  # Numba is slow to import

    try:
        with track_task("Verifying the bitstream"):
            check_bitstream(result, netlist)
    except VerificationError as error:
        flow.discard_bitstream()
        raise VerificationError(
            f"The tools wrote a wrong bitstream, so there is no output: {error}."
        ) from None


def _format_timing_report(result: Build, clock: PllSetting) -> str:
    timing, link_mhz = result.timing, result.board.link_hz / 1e6
    return (
        f"Core clock in the bitstream: {result.clock_mhz:.2f} MHz. Timing is met.\n"
        f"  PLL: {', '.join(f'{name}={value}' for name, value in clock.parameters.items())}\n"
        f"  Its paths allow {timing.routed_mhz:.2f} MHz (the end of nextpnr.log, seed "
        f"{timing.seed}).\n"
        f"  Its clock tree, RAM and DSP blocks allow {timing.limit_mhz:.2f} MHz.\n"
        f"Link clock: {link_mhz:.2f} MHz. Its paths allow {timing.link_mhz:.2f} MHz.\n\n"
        "nextpnr ran before the PLL was set, so its log may compare the core's maximum frequency\n"
        "with another clock. That clock has no effect on placing or routing.\n"
        f"{TOP_LEVEL} has the final setting.\n"
    )
