"""Places and routes an ECP5 design: nextpnr packs it, our placer places it, nextpnr routes it.

nextpnr's router2 is fast, but gives a few connections long detours. Its router1 finds better
routes, but is too slow for a large design. So router2 routes everything, and router1 reroutes the
critical paths.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from patchwire.boards.toolchain.nextpnr import (
    CORE_CLOCK,
    NETLIST_FILE,
    PlaceAndRouteRun,
    UnroutedArcError,
    create_congestion_error,
)
from patchwire.errors import HardwareError, ToolError

_CLOCK_NET = f"$glbnet${CORE_CLOCK}"
_DESIGN_FILE, _REROUTE_NAME = "layout.json", "rerouted"
_MAX_REROUTED_PATHS = 400
_MAX_GAIN_OVER_ESTIMATE = 1.08  # the ratio of the best routed frequency to the placer's
# With its default weight, router2 overestimates the remaining cost and selects slower routes.
_ROUTER_SETTINGS = {"router2/estimateWeight": "0.9"}


def place_and_route(run: PlaceAndRouteRun, part: str, relative_speed: float) -> None:
    """Write the routed design to ``run.name``.config. ``relative_speed`` is 1 for grade 6."""
    run.run_nextpnr("Packing", ["--json", NETLIST_FILE, "--pack-only", "--write", _DESIGN_FILE])
    estimated_mhz = _place_design(run, part) * relative_speed
    # nextpnr's placer has no cell left to move, but it checks that the placement is legal.
    options = [*_get_reload_options(run), "--detailed-timing-report", "--write", _DESIGN_FILE]
    try:
        run.run_nextpnr("Routing", [*options, "--router", "router2"])
    except UnroutedArcError:
        # For some placements only router1 finds the path from a clock divider to its global buffer.
        run.run_nextpnr("Routing", [*options, "--router", "router1"])
    report = run.read_json(f"{run.name}.report")
    arrivals = _list_endpoint_arrivals(report.pop("detailed_net_timings"))
    run.write_json(f"{run.name}.report", report)
    # A target that too many paths miss, or that the placement cannot reach, only wastes time.
    target_mhz = min(
        run.target_mhz,
        1000 / arrivals[:_MAX_REROUTED_PATHS][-1][0],
        _MAX_GAIN_OVER_ESTIMATE * estimated_mhz,
    )
    core_mhz, link_mhz = run.get_fmax_mhz()
    if (core_mhz < target_mhz and not run.quick) or link_mhz < run.link_mhz:
        # In a congested design each rip-up causes more of them, until the run is aborted.
        for reroute_mhz in target_mhz, (target_mhz + core_mhz) / 2:
            with suppress(HardwareError, ToolError):  # router2's result remains valid
                _rip_up_and_reroute(run, reroute_mhz, arrivals[0][1])
                break
    (run.directory / _DESIGN_FILE).unlink()


def _get_reload_options(run: PlaceAndRouteRun) -> list[str]:
    return ["--json", _DESIGN_FILE, "--no-pack", "--textcfg", f"{run.name}.config"]


def _write_reloadable_design(run: PlaceAndRouteRun, module: dict[str, Any]) -> None:
    """Write a module that nextpnr wrote, in a form that it reloads without loss."""
    for cell in module["cells"].values():
        # nextpnr would drop a port with no bits, and the bitstream would not tie it off.
        cell["connections"] = {port: bits or ["x"] for port, bits in cell["connections"].items()}
    # Saved settings would override the command line.
    settings = module["settings"].items()
    retained = {key: value for key, value in settings if not key.startswith(("router", "seed"))}
    module["settings"] = retained | _ROUTER_SETTINGS
    run.write_json(_DESIGN_FILE, {"modules": {"top": module}})


def _find_clock_net(module: dict[str, Any]) -> str:
    return next(name for name in module["netnames"] if name.startswith(_CLOCK_NET))


def _place_design(run: PlaceAndRouteRun, part: str) -> float:
    """Assign a BEL to each cell, and return the core's estimated frequency in MHz."""
    from .placer import place_cells  # Numba is slow to import

    (module,) = run.read_json(_DESIGN_FILE)["modules"].values()
    (clock,) = module["netnames"][_find_clock_net(module)]["bits"]
    placement = place_cells(module["cells"], part, clock, run.link_mhz, run.seed, run.quick)
    if placement is None:
        raise create_congestion_error(run.board_name)
    for name, bel in placement.bels.items():
        module["cells"][name]["attributes"]["BEL"] = bel
    _write_reloadable_design(run, module)
    return placement.estimated_mhz


def _list_endpoint_arrivals(nets: list[dict[str, Any]]) -> list[tuple[float, str]]:
    """Return the arrival time in ns and the net at each of the core's registers, latest first."""
    return sorted(
        (
            (endpoint["delay"][1], net["net"])
            for net in nets
            for endpoint in net["endpoints"]
            if _CLOCK_NET in net["event"] and _CLOCK_NET in endpoint["event"]
        ),
        reverse=True,
    )


def _rip_up_and_reroute(run: PlaceAndRouteRun, target_mhz: float, slowest_net: str) -> None:
    """Reroute the paths that miss ``target_mhz``, and keep the result if it is better."""
    (module,) = run.read_json(_DESIGN_FILE)["modules"].values()
    # nextpnr routes the clocks again, and router1 starts only if some net has no route.
    for name, net in module["netnames"].items():
        if "ECP5_IS_GLOBAL" in net["attributes"] or name == slowest_net:
            net["attributes"].pop("ROUTING", None)
    # nextpnr binds a NEXTPNR_BEL before it detects which LUTs are carries or RAM, and router1 then
    # permutes their inputs like a plain LUT's. Its placer binds a BEL after that analysis.
    for cell in module["cells"].values():
        if cell["type"] == "TRELLIS_COMB":
            cell["attributes"]["BEL"] = cell["attributes"].pop("NEXTPNR_BEL")
    _write_reloadable_design(run, module)
    constraint = f'FREQUENCY NET "{_find_clock_net(module)}" {target_mhz + 0.1:.2f} MHZ;\n'
    (run.directory / f"{_REROUTE_NAME}.lpf").write_text(constraint, encoding="utf-8")
    options = ["--router", "router1", "--tmg-ripup", "--lpf", f"{_REROUTE_NAME}.lpf"]
    reroute = replace(run, name=_REROUTE_NAME)
    reroute.run_nextpnr("Rerouting the critical paths", _get_reload_options(reroute) + options)
    if _score_run(reroute) > _score_run(run):
        for suffix in ("config", "log", "report"):
            path = run.directory / f"{_REROUTE_NAME}.{suffix}"
            path.replace(path.with_stem(run.name))


def _score_run(run: PlaceAndRouteRun) -> tuple[bool, float]:
    """Return whether the run meets link and hold timing, and the core's maximum frequency."""
    core_mhz, link_mhz = run.get_fmax_mhz()
    return link_mhz >= run.link_mhz and not run.has_hold_violation(), core_mhz
