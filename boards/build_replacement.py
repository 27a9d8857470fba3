"""Decides whether a new build may replace a directory, and which of its contents are kept."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

from patchwire.boards.chips.base import PllSetting
from patchwire.build_files import BUILD_FILES, DEVICE, MANIFEST, TIMING, TOP_LEVEL
from patchwire.errors import InputError

from .build_directory import Build
from .top import generate_top_verilog

_ALIAS_LINES = ("  wire _;", "  assign _ = _;")  # after masking


def is_replaceable(directory: Path) -> bool:
    """Whether ``directory`` holds only a build's files and nested builds.

    Raise ``InputError`` if replacing it would discard an edit to its Verilog or constraints.
    """
    if not directory.is_dir():
        return False
    names = {path.name for path in directory.iterdir()} - {".DS_Store"}
    names -= {path.name for path in _find_nested_builds(directory)}
    if not names:
        return True
    if MANIFEST not in names or not names <= BUILD_FILES:
        return False
    if edited_names := _find_edited_files(directory):
        raise InputError(
            f"{' and '.join(str(directory / name) for name in edited_names)} changed after the "
            "build, and a new build would discard that. Move or delete what changed, or choose "
            "another output directory. To build with other pins, describe them in a board file."
        )
    return True


def copy_nested_builds(directory: Path, new_directory: Path) -> None:
    """Keep nested builds: the demo writes build/demo, and a later build may replace build/."""
    for path in _find_nested_builds(directory):
        shutil.copytree(path, new_directory / path.name, symlinks=True)


def _find_nested_builds(directory: Path) -> list[Path]:
    return [manifest.parent for manifest in directory.glob(f"[!.]*/{MANIFEST}")]


def _find_edited_files(directory: Path) -> list[str]:
    try:
        build = Build.open(directory)
    except InputError:  # a damaged manifest gives nothing to compare with
        return []
    constraints_file = build.board.chip.constraints_file
    names = [name for name in (DEVICE, TOP_LEVEL, constraints_file) if (directory / name).exists()]
    if build.has_netlist:
        return [name for name in names if not build.is_intact(name)]
    # Format 1 has no digests, but the board and the PLL's setting determine these two files.
    board, edited_names = build.board, []
    if constraints_file in names:
        is_edited = build.read_text(constraints_file) != board.chip.format_constraints(board.pins)
        edited_names += [constraints_file] * is_edited
    if TOP_LEVEL in names and (directory / TIMING).exists():
        dividers = re.findall(r"(\w+)=(\d+)", build.read_text(TIMING))
        clock = PllSetting(build.clock_mhz, {name: int(value) for name, value in dividers})
        actual, expected = (
            _mask_signal_names(text, board.pins)
            for text in (build.read_text(TOP_LEVEL), generate_top_verilog(board, clock))
        )
        edited_names += [TOP_LEVEL] * (actual != expected)
    return edited_names


def _mask_signal_names(verilog: str, port_names: Collection[str]) -> list[str]:
    """Amaranth infers names from bytecode, so names, aliases and order vary with Python."""
    declared = set(re.findall(r"(?m)^ *(?:wire|reg) (?:\[.*?\] )?([^\s;]+)", verilog))
    masked = declared - set(port_names)
    text = re.sub(r"(\\\S+) |(\w+)", lambda m: "_" if (m[1] or m[2]) in masked else m[0], verilog)
    return sorted(line for line in text.splitlines() if line not in _ALIAS_LINES)
