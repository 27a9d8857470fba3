"""Runs synthesis, for a build or for a gate-level simulation."""

import json
import tempfile
from pathlib import Path
from typing import Any

from patchwire.boards.board import Board
from patchwire.boards.chips import Chip
from patchwire.hw.tools.runner import run_yosys
from patchwire.progress import track_task

from .nextpnr import NETLIST_FILE


def synthesise_netlist(chip: Chip, script: list[str], top: str, directory: Path) -> dict[str, Any]:
    """Run ``script``, write the netlist to ``directory``, and return its top module."""
    checks = ["hierarchy -check", "stat", "tee -q -o cells.json stat -json"]
    run_yosys([*script, *checks, "blackbox =A:whitebox", f"write_json {NETLIST_FILE}"], directory)
    document = json.loads((directory / NETLIST_FILE).read_bytes())
    chip.postprocess_netlist(document["modules"][top])
    (directory / NETLIST_FILE).write_text(json.dumps(document), encoding="utf-8")
    return document["modules"][top]


def synthesise_simulation_sources(verilog: str, top: str, board: Board) -> list[str | Path]:
    """Synthesise as a build does, and return the netlist's Verilog and models of all its cells.

    The netlist is a module ``top`` with the same ports. Each source is a file or its text.
    """
    chip = board.chip
    # A wire for each bit, or a simulator infers loops between the bits of one vector.
    write_commands = ["splitnets", "opt_clean -purge", "write_verilog -noattr netlist.v"]
    with tempfile.TemporaryDirectory(prefix="patchwire-") as temporary_directory:
        directory = Path(temporary_directory)
        (directory / "design.v").write_text(verilog, encoding="utf-8")
        with track_task(f"Synthesising for {board.name}"):
            script = ["read_verilog design.v", *chip.get_synthesis_script(top, pads=False)]
            module = synthesise_netlist(chip, script, top, directory)
            _drop_open_outputs(module)
            (directory / "top.json").write_text(json.dumps({"modules": {top: module}}), "utf-8")
            run_yosys(["read_json top.json", *write_commands], directory, "writing")
        return [*chip.netlist_models, (directory / "netlist.v").read_text(encoding="utf-8")]


def _drop_open_outputs(module: dict[str, Any]) -> None:
    """nextpnr reads x as unconnected, but a simulator cannot drive it."""
    for cell in module["cells"].values():
        for port, direction in cell["port_directions"].items():
            if direction == "output" and cell["connections"].get(port) == ["x"]:
                del cell["connections"][port]
