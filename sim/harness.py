"""Runs a cocotb bench on Verilog text, and fails unless tests ran and all of them passed."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import find_libpython
from cocotb_tools import config

from .icarus import compile_icarus
from .verilator import Source, compile_program

type Simulator = Literal["verilator", "icarus"]


def run_bench(
    verilog: Source | Sequence[Source],
    top: str,
    bench: str | Path,
    case: object = None,
    *,
    simulator: Simulator = "verilator",
    test_filter: str = "",
    test_count: int | None = None,
    seed: int = 0,
    options: Sequence[str] = (),
    waveform: Path | None = None,
) -> int:
    """Run the tests of ``bench``, a module name or a file, and return their number.

    The bench gets ``case`` from :func:`load_bench_case`. ``test_filter`` is a regular expression
    that selects tests, and ``test_count`` the number that must run. ``options`` are passed to the
    Verilog compiler. ``waveform`` is a VCD file for Verilator to write.
    """
    sources = [verilog] if isinstance(verilog, str | Path) else verilog
    with tempfile.TemporaryDirectory(prefix="patchwire-") as directory_name:
        directory = Path(directory_name)
        if simulator == "icarus":
            plugin = ["-m", config.lib_entry("vpi", "icarus")]
            command = compile_icarus(sources, top, directory, options, plugin)
        else:
            command = _compile_with_verilator(sources, top, options, waveform)
        (directory / "case.pickle").write_bytes(pickle.dumps(case))
        module, paths = (bench, []) if isinstance(bench, str) else (bench.stem, [bench.parent])
        env = os.environ | {
            "GPI_USERS": f"{find_libpython.find_libpython()};{config.pygpi_entry_point()}",
            "PYGPI_PYTHON_BIN": sys.executable,
            "PYTHONPATH": os.pathsep.join(map(str, [*paths, *filter(None, sys.path)])),
            "TOPLEVEL_LANG": "verilog",
            "COCOTB_TOPLEVEL": top,
            "COCOTB_TEST_MODULES": module,
            "COCOTB_TEST_FILTER": test_filter,
            "COCOTB_RANDOM_SEED": str(seed),
            "COCOTB_RESULTS_FILE": "results.xml",
            "COCOTB_REWRITE_ASSERTION_FILES": "",
            "COCOTB_TRUST_INERTIAL_WRITES": str(int(simulator == "verilator")),
        }
        process = subprocess.run(
            command, cwd=directory, env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
        log = (process.stdout + process.stderr).decode(errors="replace")[-6000:]
        if process.returncode or not (directory / "results.xml").exists():
            raise AssertionError(f"the simulator did not finish ({process.returncode}):\n{log}")
        results = list(ElementTree.parse(directory / "results.xml").iter("testcase"))

    def get_failure_tags(result: ElementTree.Element) -> set[str]:
        return {child.tag for child in result} & {"failure", "error", "skipped"}

    if failed_names := [result.get("name") for result in results if get_failure_tags(result)]:
        raise AssertionError(f"these tests did not pass: {failed_names}\n{log}")
    if not results or test_count not in (None, len(results)):
        raise AssertionError(f"{len(results)} tests ran, not {test_count or 'one or more'}:\n{log}")
    return len(results)


def load_bench_case() -> Any:
    """Inside a bench, return the ``case`` that was passed to :func:`run_bench`."""
    return pickle.loads(Path("case.pickle").read_bytes())


def _compile_with_verilator(
    sources: Sequence[Source], top: str, options: Sequence[str], waveform: Path | None
) -> list[str | Path]:
    libraries = str(config.libs_dir)
    program = compile_program(
        sources,
        top,
        config.share_dir / "lib" / "verilator" / "verilator.cpp",
        trace=waveform is not None,
        optimise=0,
        options=["--vpi", "--public-flat-rw", *options],
        link=[
            "-L",
            libraries,
            "-Xlinker",
            "-rpath",
            "-Xlinker",
            libraries,
            "-lcocotbvpi_verilator",
        ],
    )
    return [program, "--trace", "--trace-file", waveform.absolute()] if waveform else [program]
