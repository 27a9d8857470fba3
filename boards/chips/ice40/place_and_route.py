"""Places and routes an iCE40 design, with anchors if nextpnr cannot legalise it by itself."""

from patchwire.boards.chips.base import NO_ANNEALING, run_default_place_and_route
from patchwire.boards.toolchain.nextpnr import (
    NETLIST_FILE,
    CongestionError,
    PlaceAndRouteRun,
    create_congestion_error,
)

_DRAFT_FILE, _ANCHORED_FILE = "draft.json", "anchored.json"
# nextpnr tries cells² / N locations for a cell. Its default of 8 takes minutes to fail.
_PLACER_OPTIONS = ["--placer-heap-cell-placement-timeout", "400"]


def place_and_route(run: PlaceAndRouteRun) -> None:
    try:
        run_default_place_and_route(run, NETLIST_FILE, _PLACER_OPTIONS)
    except CongestionError as error:
        if error.overflow:
            raise
        _write_anchored_design(run)
        run_default_place_and_route(run, _ANCHORED_FILE, _PLACER_OPTIONS)


def _write_anchored_design(run: PlaceAndRouteRun) -> None:
    from .anchors import merge_control_sets, select_anchors  # SciPy is slow to import

    design = run.read_json(NETLIST_FILE)
    modules = design["modules"]
    ((top_name, top),) = (item for item in modules.items() if "top" in item[1]["attributes"])
    draft = top | {"cells": merge_control_sets(top["cells"]), "settings": NO_ANNEALING}
    run.write_json(_DRAFT_FILE, {"modules": modules | {top_name: draft}})
    options = ["--json", _DRAFT_FILE, "--placer", "heap", "--no-route", "--write", _DRAFT_FILE]
    run.run_nextpnr("Placing a draft", options)
    (placed,) = run.read_json(_DRAFT_FILE)["modules"].values()
    if (anchors := select_anchors(top["cells"], placed["cells"])) is None:
        raise create_congestion_error(
            run.board_name, "its flip-flops' control sets need too many tiles"
        )
    for name, bel in anchors.items():
        top["cells"][name]["attributes"]["BEL"] = bel
    run.write_json(_ANCHORED_FILE, design)
