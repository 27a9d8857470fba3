"""Finds Verilator and Icarus on ``PATH``, or fetches conda-forge's builds into the user's cache."""

import asyncio
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import override

from filelock import FileLock

from patchwire.cache import get_cache_directory
from patchwire.errors import ToolError
from patchwire.outputs import check_free_space
from patchwire.progress import track_task

MIN_VERILATOR_VERSION = "5.036"
_PACKAGES = [f"verilator >={MIN_VERILATOR_VERSION},<6", "iverilog >=12,<14"]


@dataclass(frozen=True)
class Verilator:
    program: Path
    root: Path
    version: str
    compiler: Path  # the C++ compiler for its generated code


@dataclass(frozen=True)
class Icarus:
    compiler: Path
    runner: Path
    library: Path | None = None  # the directory of its back ends, if its built-in path is unusable


def run_command(
    command: Sequence[str | Path],
    directory: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> str:
    """Run a simulator or compiler and return its output. A failure raises ``ToolError``."""
    process = subprocess.run(
        command,
        cwd=directory,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if process.returncode:
        if directory:
            check_free_space(directory, Path(tempfile.gettempdir()))
        lines = process.stdout.splitlines()
        errors = [line for line in lines if re.search("%Error|error: ", line)][:5] + lines[-5:]
        errors = list(dict.fromkeys(errors))
        raise ToolError(
            f"Could not build the simulator ({process.returncode}):\n" + "\n".join(errors)
        )
    return process.stdout


def find_installed_verilator() -> Verilator | None:
    """Return a recent Verilator with a C++ compiler, from ``PATH`` or an earlier download."""
    program, compiler = shutil.which("verilator"), shutil.which("c++")
    if (
        program
        and compiler
        and float(version := _get_verilator_version(program)) >= float(MIN_VERILATOR_VERSION)
    ):
        root = run_command([program, "--getenv", "VERILATOR_ROOT"]).strip()
        return Verilator(Path(program), Path(root), version, Path(compiler))
    if prefix := _find_conda_prefix():
        # Its Perl wrapper cannot start from a directory with a space in its name.
        binary = prefix / "bin" / "verilator_bin"
        compilers = [
            *prefix.glob("bin/*-c++"),
            *prefix.glob("bin/*-clang++"),
            Path(compiler or "c++"),
        ]
        return Verilator(
            binary, prefix / "share" / "verilator", _get_verilator_version(binary), compilers[0]
        )
    return None


def find_installed_icarus() -> Icarus | None:
    """Return Icarus Verilog, from ``PATH`` or an earlier download."""
    compiler, runner = shutil.which("iverilog"), shutil.which("vvp")
    if compiler and runner:
        return Icarus(Path(compiler), Path(runner))
    if prefix := _find_conda_prefix():
        return Icarus(prefix / "bin" / "iverilog", prefix / "bin" / "vvp", prefix / "lib" / "ivl")
    return None


@cache
def find_verilator() -> Verilator:
    while (verilator := find_installed_verilator()) is None:
        _fetch_simulators()
    return verilator


@cache
def find_icarus() -> Icarus:
    while (icarus := find_installed_icarus()) is None:
        _fetch_simulators()
    return icarus


def _get_verilator_version(verilator: str | Path) -> str:
    match = re.search(r"Verilator (\d+\.\d+)", run_command([verilator, "--version"]))
    return match[1] if match else "0"


def _find_conda_prefix() -> Path | None:
    prefix = get_cache_directory("simulators") / "conda"
    return prefix if (prefix / "complete").exists() else None


def _fetch_simulators() -> None:
    cache_directory = get_cache_directory("simulators")
    prefix = cache_directory / "conda"
    with FileLock(cache_directory / "lock"):
        if _find_conda_prefix():
            return
        # The programs have their own path compiled in, so they are installed in place, and a
        # marker file distinguishes a complete installation from an interrupted one.
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            asyncio.run(_install_packages(prefix))
        except Exception as error:  # rattler's errors share no base class
            raise ToolError(
                f"Could not fetch Verilator and Icarus from conda-forge: {error}\n"
                f"Check the network, or put Verilator {MIN_VERILATOR_VERSION} or later and a C++ "
                "compiler on PATH."
            ) from error
        # GCC's specs name the prefix, and are split at every space that is not escaped.
        for specs in prefix.glob("lib/gcc/*/*/specs"):
            escaped = re.sub(rb"[ %|]", rb"\\\g<0>", bytes(prefix))
            specs.write_bytes(specs.read_bytes().replace(bytes(prefix), escaped))
        (prefix / "complete").touch()


async def _install_packages(prefix: Path) -> None:
    import rattler
    from rattler.install import InstallerReporter

    with track_task("Looking for Verilator and Icarus on conda-forge"):
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], _PACKAGES, virtual_packages=system)
    sizes = {record.name.normalized: record.size or 0 for record in records}
    total = sum(sizes.values())

    with track_task(
        f"Fetching Verilator and Icarus (once, {total / 1e6:.0f} MB)", total
    ) as advance:

        class ProgressReporter(InstallerReporter):
            @override
            def on_link_start(self, operation: int, package_name: str) -> int:
                advance(sizes.get(package_name, 0))
                return operation

        await rattler.install(records, prefix, reporter=ProgressReporter())  # type: ignore[abstract]
