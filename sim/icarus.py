"""Compiles Verilog for Icarus, whose four-state simulation exposes undefined values."""

from collections.abc import Sequence
from pathlib import Path

from .simulators import find_icarus, run_command
from .verilator import Source, read_source


def compile_icarus(
    sources: Sequence[Source],
    top: str,
    directory: Path,
    options: Sequence[str] = (),
    run_options: Sequence[str] = (),
) -> list[str | Path]:
    """Compile into ``directory``, and return the simulation command to run from there."""
    icarus = find_icarus()
    files = {f"source{index}.v": read_source(source) for index, source in enumerate(sources)}
    for name, text in {**files, "timescale.f": "+timescale+1ns/1ps\n"}.items():
        (directory / name).write_text(text, encoding="utf-8")
    arguments = ["-g2005", "-f", "timescale.f", "-s", top, "-o", "design.vvp", *options]
    # Icarus passes its own paths to a shell unquoted, so they have to be relative.
    if icarus.library:
        (directory / "ivl").symlink_to(icarus.library)
        arguments += ["-B", "ivl"]
    run_command([icarus.compiler, *arguments, *files], directory, {"TMP": "."})
    return [icarus.runner, "-n", *run_options, "design.vvp"]
