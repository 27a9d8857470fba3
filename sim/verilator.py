"""Compiles Verilog and a C++ loop into a program, once for each distinct input.

The C++ compiler is called directly: make cannot work in a directory with a space in its name, and
would compile Verilator's runtime again for every design.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from patchwire.cache import Code, open_entry
from patchwire.progress import track_task

from .simulators import Verilator, find_verilator, run_command

type Source = str | Path  # a file's text, or the file

_CODE = Code(include=("sim/verilator.py", "sim/simulators.py"))
_TRANSLATION_UNIT_BYTES = 1_500_000  # of C++ for one run of the compiler
_OPTIONS = [
    *("--cc", "--prefix", "Vtop", "--Mdir", ".", "--no-timing", "--timescale", "1ns/1ps"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style", "--no-decoration", "--output-groups", "0"),
    *("--output-split-cfuncs", "500"),
]
# Verilator recurses as deep as the design's logic.
_WITH_DEEP_STACK = ["sh", "-c", 'ulimit -s "$(ulimit -H -s)"; exec "$@"', "verilator"]
_LIBRARIES = (
    ["-Wl,-U,__Z15vl_time_stamp64v,-U,__Z13sc_time_stampv,-U,_vlog_startup_routines"]
    if sys.platform == "darwin"
    else ["-latomic"]
)


def read_source(source: Source) -> str:
    return source if isinstance(source, str) else source.read_text(encoding="utf-8")


def compile_program(
    verilog: Source | Sequence[Source],
    top: str,
    cpp_source: Source,
    extra_files: Sequence[Source] = (),
    trace: bool = False,
    *,
    optimise: int = 1,
    options: Sequence[str] = (),
    link: Sequence[str] = (),
) -> Path:
    """Return the executable of ``cpp_source`` and module ``top`` (class ``Vtop`` in ``Vtop.h``).

    ``extra_files`` are more Verilog, such as models of primitives. ``trace`` defines ``VM_TRACE``
    as 1 and provides ``verilated_vcd_c.h``. ``optimise`` is the compiler's -O level: 0 compiles
    fastest, and is for short runs. ``options`` go to Verilator and ``link`` to the linker.
    """
    verilator = find_verilator()
    sources = [verilog] if isinstance(verilog, str | Path) else verilog
    files = {
        f"source{index}.v": read_source(source)
        for index, source in enumerate([*sources, *extra_files])
    }
    arguments = [*_OPTIONS, *options, *["--trace"] * trace, "--top-module", top, *files]
    files["main.cpp"] = read_source(cpp_source)

    def build_program(directory: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="patchwire-") as name:
            temporary_directory = Path(name)
            for file, text in files.items():
                (temporary_directory / file).write_text(text, encoding="utf-8")
            with track_task("Translating the design with Verilator"):
                env = {"VERILATOR_ROOT": str(verilator.root)}
                run_command(
                    [*_WITH_DEEP_STACK, verilator.program, *arguments], temporary_directory, env
                )
            objects = _compile_design(temporary_directory, optimise, trace)
            runtime = ["verilated", "verilated_threads", *["verilated_vcd_c"] * trace]
            runtime += ["verilated_dpi", "verilated_vpi"] * ("--vpi" in options)
            with track_task("Linking the simulator"):
                objects += map(_compile_runtime_object, runtime)
                output = ["-o", str(directory / "program"), "-pthread", *_LIBRARIES, *link]
                run_command([verilator.compiler, *objects, *output], temporary_directory)

    return _build_cached("program", (files, arguments, optimise, link), build_program) / "program"


def _build_cached(kind: str, inputs: object, build: Callable[[Path], object]) -> Path:
    """Return the directory that ``build`` fills. It is not evicted while this process runs."""
    with open_entry(kind, (_CODE.key, _identify_toolchain(), inputs)) as entry:
        entry.run_step("compile", lambda: build(entry.directory), ["*"])
        entry.pin_until_exit()
        return entry.directory


@cache
def _identify_toolchain() -> tuple[Verilator, str]:
    verilator = find_verilator()
    return verilator, run_command([verilator.compiler, "--version"])


def _get_compiler_command(optimise: int) -> list[str | Path]:
    verilator = find_verilator()
    include = verilator.root / "include"
    flags = ["-std=gnu++17", "-w", "-pthread", "-DVERILATOR=1", f"-O{optimise}"]
    return [verilator.compiler, *flags, "-I", include, "-I", include / "vltstd"]


def _compile_runtime_object(name: str) -> Path:
    command = [
        *_get_compiler_command(1),
        "-c",
        find_verilator().root / "include" / f"{name}.cpp",
        "-o",
        "o",
    ]
    return (
        _build_cached("runtime", command, lambda directory: run_command(command, directory)) / "o"
    )


def _precompile_header(optimise: int) -> Path:
    """Parsing Verilator's headers takes longer than compiling a small design."""
    command = [
        *_get_compiler_command(optimise),
        "-x",
        "c++-header",
        "runtime.h",
        "-o",
        "runtime.h.gch",
    ]

    def build_header(directory: Path) -> None:
        (directory / "runtime.h").write_text('#include "verilated.h"\n')
        run_command(command, directory)

    return _build_cached("runtime", command, build_header) / "runtime.h"


def _compile_design(directory: Path, optimise: int, trace: bool) -> list[Path]:
    """Compile the C++ in a few large translation units. Start-up code is not optimised."""
    units: list[tuple[int, list[Path]]] = []
    files = sorted(directory.glob("*.cpp"))
    levels = {file: 0 if "__Slow" in file.name else optimise for file in files}
    for file in sorted(files, key=levels.__getitem__, reverse=True):
        if (
            not units
            or units[-1][0] != levels[file]
            or _get_total_size(units[-1][1]) > _TRANSLATION_UNIT_BYTES
        ):
            units.append((levels[file], []))
        units[-1][1].append(file)

    def compile_unit(index: int) -> Path:
        level, parts = units[index]
        unit = directory / f"unit{index}.cc"
        unit.write_text("".join(f'#include "{part.name}"\n' for part in parts))
        flags = [f"-DVM_TRACE={trace:d}", "-include", str(_precompile_header(level))]
        run_command([*_get_compiler_command(level), *flags, "-c", unit.name], directory)
        return unit.with_suffix(".o")

    objects = []
    with track_task("Compiling the simulator", _get_total_size(files)) as advance:
        with ThreadPoolExecutor(min(os.process_cpu_count() or 1, 8)) as pool:
            for index, object_file in enumerate(pool.map(compile_unit, range(len(units)))):
                objects.append(object_file)
                advance(_get_total_size(units[index][1]))
    return objects


def _get_total_size(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files)
