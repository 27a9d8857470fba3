from dataclasses import asdict
from typing import Annotated

import typer

from patchwire.errors import HardwareError

from .options import BuildDirectory, Json, Port
from .output import format_table, print_result

_MAX_SIMULATED_CYCLES, _MAX_SIMULATED_IMAGES = 100_000, 1000


def command(
    build_directory: BuildDirectory,
    port: Port = "auto",
    seconds: Annotated[
        float | None,
        typer.Option(
            metavar="S", help="On the board's clock. Default: 2; less if it is simulated."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Have the board replay images through its core at full rate, and count the cycles."""
    from patchwire.boards.build import Build
    from patchwire.boards.link.host.benchmark import run_benchmark
    from patchwire.sim.connect import SIMULATED_PORTS, connect

    build = Build.open(build_directory)
    if seconds is None:
        cycles = min(_MAX_SIMULATED_CYCLES, _MAX_SIMULATED_IMAGES * build.cycles_per_image)
        seconds = cycles / (1e6 * build.clock_mhz) if port in SIMULATED_PORTS else 2
    with connect(build, port) as board:
        result = run_benchmark(board, seconds)
    rate, unit = 1e6 * build.clock_mhz / result.cycles_per_image, f"{build.device.input_name}s"
    rows = [
        (unit.capitalize(), f"{result.images:,} in {result.cycles:,} cycles"),
        ("Cycles for each", f"{result.cycles_per_image:,.2f}"),
        ("Core's rate", f"{rate:,.0f} {unit} a second, at {build.clock_mhz:.2f} MHz"),
        (
            "Checksum",
            f"{result.checksum:04x}; the golden model's is {result.expected_checksum:04x}",
        ),
    ]
    if result.seconds and port not in SIMULATED_PORTS:
        rows += [("Host-timed rate", f"{result.images / result.seconds:,.0f} {unit} a second")]
    print_result(
        as_json,
        asdict(result) | {"clock_mhz": build.clock_mhz, "images_per_s": rate},
        format_table((), rows),
    )
    if result.checksum != result.expected_checksum:
        raise HardwareError(
            "At full rate the core's results are not the golden model's. Check the board's power, "
            "or build with a lower --clock."
        )
