"""Reserving iCE40 tiles for control sets."""

from collections import Counter

import pytest

from patchwire.boards.build import build
from patchwire.boards.chips.ice40 import place_and_route
from patchwire.boards.chips.ice40.anchors import select_anchors
from patchwire.boards.toolchain.nextpnr import NETLIST_FILE, create_congestion_error


def create_cells(set_sizes):
    """Return flip-flops with an enable for each set, and a draft of them on 3×3 tiles."""
    cells, draft = {}, {}
    for enable, size in enumerate(set_sizes, 10):
        for index in range(size):
            name, tile = f"{enable}_{index}", len(cells) % 9
            cells[name] = {"type": "SB_DFFE", "connections": {"C": [2], "E": [enable]}}
            draft[f"{name}_DFFLC"] = {
                "type": "ICESTORM_LC",
                "connections": {},
                "attributes": {
                    "NEXTPNR_BEL": f"X{tile % 3}/Y{tile // 3}/lc0",
                    "BEL_STRENGTH": "001",
                },
            }
    draft["carry"] = {
        "type": "ICESTORM_LC",
        "connections": {"COUT": [3]},
        "attributes": {"NEXTPNR_BEL": "X1/Y1/lc7", "BEL_STRENGTH": "010"},
    }
    return cells, draft


def test_each_control_set_reserves_enough_tiles():
    anchors = select_anchors(*create_cells([1, 8, 9, 25]))
    assert Counter(name[:2] for name in anchors) == {"10": 1, "11": 1, "12": 2, "13": 4}
    assert len(set(anchors.values())) == 8 and "X1/Y1/lc0" not in anchors.values()


def test_tile_of_a_fixed_cell_gets_no_anchor():
    cells, draft = create_cells([1] * 8)
    draft["10_0_DFFLC"]["attributes"]["BEL_STRENGTH"] = "110"
    anchors = select_anchors(cells, draft)
    assert "10_0" not in anchors and "X0/Y0/lc0" not in anchors.values()


def test_too_many_control_sets_have_no_anchors():
    assert select_anchors(*create_cells([1] * 9)) is None


@pytest.mark.usefixtures("slow_only")
def test_anchored_design_builds_and_verifies(tiny_model, tmp_path, monkeypatch):
    run_original, designs = place_and_route.run_default_place_and_route, []

    def fail_without_anchors(run, design, options):
        designs.append(design)
        if design == NETLIST_FILE:
            raise create_congestion_error(run.board_name)
        run_original(run, design, options)

    monkeypatch.setattr(place_and_route, "run_default_place_and_route", fail_without_anchors)
    monkeypatch.setenv("PATCHWIRE_CACHE", str(tmp_path / "cache"))
    assert build(tiny_model(), "icebreaker", tmp_path / "build").cycles_per_image == 64
    assert designs == [NETLIST_FILE, "anchored.json"]
