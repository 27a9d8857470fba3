"""Checks a build's bitstream file: its structure against the design, then its behaviour."""

import gzip
import json
import math
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from patchwire.boards.build_directory import Build, compute_digest
from patchwire.boards.catalog import get_known_boards
from patchwire.boards.chips.base import Pin, fill_block_ram
from patchwire.boards.link.host.driver import SelfTestError, WeightTransfer
from patchwire.boards.toolchain.build_flow import open_build_flow
from patchwire.build_files import DEVICE, MANIFEST, MODEL, NETLIST, TOP_LEVEL
from patchwire.cache import Code, open_entry
from patchwire.errors import HardwareError, InputError, VerificationError
from patchwire.hw.tools.runner import Tool
from patchwire.progress import track_task

from .equivalence import check_equivalence
from .graph import Graph
from .simulated_port import SimulatedPort

# The self-test runs the host driver too, so a change anywhere in boards/ may change the result.
_VERIFIER_CODE = Code(include=("boards/**/*.py",), distributions=(Tool.YOSYS.package,))


@dataclass(frozen=True)
class Verification:
    # False only for a format 1 build whose design another version of Yosys synthesised.
    structure_compared: bool
    gate_count: int
    cell_count: int  # flip-flops, RAMs, multipliers, PLLs and pads
    image_count: int


def verify_build(build: Build) -> Verification:
    """Raise ``VerificationError``, naming the cell, unless the bitstream implements the design."""
    with _advise_rebuild(build):
        return check_bitstream(build, _load_design(build))


def verify_once(build: Build) -> None:
    """Verify a bitstream that was not verified when it was built, and cache a pass."""
    inputs = (
        compute_digest(build.bitstream),
        compute_digest(build.directory / MANIFEST),
        _VERIFIER_CODE.key,
    )
    with open_entry("verification", inputs) as entry:
        entry.run_step("verification", lambda: asdict(verify_build(build)), outputs=())


def open_bitstream_port(build: Build) -> SimulatedPort:
    """Return the netlist of the build's bitstream file, at its pins, as a serial port."""
    with _advise_rebuild(build):
        return SimulatedPort(_extract_graph(build, _read_pins(build)), build.board)


def check_bitstream(build: Build, design: dict[str, Any] | None) -> Verification:
    """``design`` is the synthesised top module, with its RAM filled and its PLL set."""
    pins = _read_pins(build)
    graph = _extract_graph(build, pins)
    if design is not None:
        with track_task("Comparing the bitstream with the design"):
            check_equivalence(Graph(build.board.chip.convert_design(design, pins)), graph)
    with track_task("Simulating the bitstream"):
        image_count = _run_self_test(build, SimulatedPort(graph, build.board))
    return Verification(design is not None, len(graph.gates), len(graph.cells), image_count)


def select_weight_transfer(build: Build) -> WeightTransfer:
    """RAM contents are compared directly, so only weights that the file lacks need the link."""
    holds_weights = build.is_intact(MODEL) and not build.parameters.spram_weights
    return WeightTransfer.NONE if holds_weights else WeightTransfer.WRITE


def _read_pins(build: Build) -> dict[str, Pin]:
    chip = build.board.chip
    return chip.read_constraints(build.read_text(chip.constraints_file))


def _extract_graph(build: Build, pins: dict[str, Pin]) -> Graph:
    chip = build.board.chip
    with track_task("Extracting the bitstream's netlist"):
        return Graph(chip.extract_netlist(build.get_file(chip.bitstream_file), pins))


def _load_design(build: Build) -> dict[str, Any] | None:
    """A format 1 directory holds no netlist, but the same Yosys derives it from the Verilog."""
    if NETLIST in build.digests:
        if not build.is_intact(NETLIST):
            raise InputError(f"{build.directory / NETLIST} is damaged. Build it again.")
        return json.loads(gzip.decompress(build.get_file(NETLIST).read_bytes()))
    if build.tools.get(Tool.YOSYS.package) != Tool.YOSYS.distribution.version:
        return None
    sources = {name: build.read_text(name) for name in (DEVICE, TOP_LEVEL)}
    with open_build_flow(build.board, sources, build.resources.luts) as flow:
        design = flow.get_netlist()
        fill_block_ram(design, flow.contents)
        return design


def _run_self_test(build: Build, port: SimulatedPort) -> int:
    """Return the number of images."""
    clock_hz = build.clock_mhz * 1e6
    if not any(math.isclose(hz, clock_hz) for hz in port.simulator.clock_frequencies_hz):
        raise VerificationError(f"the PLL does not give the core {build.clock_mhz:.2f} MHz")
    driver = build.create_driver(port)
    driver.weight_transfer = select_weight_transfer(build)
    try:
        with driver:
            return len(driver.get_test_vectors())
    except SelfTestError as error:
        raise VerificationError(f"its netlist fails the self-test: {error.reason}") from None
    except HardwareError:
        raise VerificationError(f"its netlist does not respond as the design of {MODEL}") from None


@contextmanager
def _advise_rebuild(build: Build) -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        bitstream = build.directory / build.board.chip.bitstream_file
        raise VerificationError(
            f"{bitstream} is wrong: {error}.\nRebuild it with: {_format_build_command(build)}"
        ) from None


def _format_build_command(build: Build) -> str:
    board_name = build.board.name if build.board.name in get_known_boards() else "YOUR_BOARD.py"
    arguments = [build.directory / MODEL, "--board", board_name]
    arguments += ["--lanes", build.parameters.lanes] * (build.parameters.lanes > 1)
    arguments += build.spec.format_options(build.model)
    return shlex.join(map(str, ["patchwire", "build", *arguments, "-o", build.directory]))
