import platform
from dataclasses import asdict

import typer

from patchwire import __version__

from .options import Json, OptionalBoard
from .output import format_table, print_result


def command(board: OptionalBoard = None, as_json: Json = False) -> None:
    """Show what is installed, what is missing, and how to get it."""
    from patchwire.boards import health
    from patchwire.boards.catalog import find_board, get_known_boards
    from patchwire.sim.simulators import find_installed_icarus, find_installed_verilator

    boards = [find_board(board)] if board else list(get_known_boards().values())
    checks = [
        health.Check("patchwire", True, f"{__version__}, on Python {platform.python_version()}"),
        *health.check_build_tools(),
        cache := health.check_cache(),
    ]
    if cache.ok:
        verilator, icarus = find_installed_verilator(), find_installed_icarus()
        not_installed = "not installed; fetched from conda-forge when first needed"
        checks += [
            health.Check("Verilator", True, verilator.version if verilator else not_installed),
            health.Check("Icarus Verilog", True, str(icarus.compiler) if icarus else not_installed),
        ]
    checks += dict.fromkeys([health.check_loader(), *health.check_boards(boards)])
    is_ok = all(check.ok for check in checks if check.required)
    print_result(
        as_json,
        {"ok": is_ok, "checks": [asdict(check) for check in checks]},
        format_table(
            (), [("ok" if check.ok else "FIX", check.name, check.found) for check in checks]
        ),
        *(f"To fix {check.name}:\n  {check.fix}" for check in checks if not check.ok),
    )
    raise typer.Exit(0 if is_ok else 1)
