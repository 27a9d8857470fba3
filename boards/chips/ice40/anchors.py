"""Reserves iCE40 tiles for each control set, so that nextpnr's placer finds a legal placement.

The flip-flops of a tile share one clock, enable and reset. nextpnr's legaliser is greedy: from
about 80% utilisation, the large control sets spread over every tile and leave none for the rest.
So a draft is placed as if there were one control set. Each real one then gets as many tiles as it
needs, near its cells in the draft, and one flip-flop is fixed in each of them as an anchor.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from itertools import product

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from patchwire.boards.chips.json_cells import Cell, get_net

type Tile = tuple[int, int]
_CELLS_PER_TILE = 8

_STRENGTH_WEAK = 1  # nextpnr's binding of a cell that it may move


def merge_control_sets(cells: dict[str, Cell]) -> dict[str, Cell]:
    """Return Yosys's ``cells`` with plain flip-flops, all on one clock."""
    merged = deepcopy(cells)
    flip_flops = list(_get_flip_flops(merged).values())
    clock = flip_flops[0]["connections"]["C"]
    for cell in flip_flops:
        cell["type"] = "SB_DFF"
        cell["connections"] = {"C": clock} | {port: cell["connections"][port] for port in "DQ"}
        cell["port_directions"] = {port: cell["port_directions"][port] for port in "CDQ"}
    return merged


def select_anchors(cells: dict[str, Cell], draft: dict[str, Cell]) -> dict[str, str] | None:
    """Return the BEL of each anchor among Yosys's ``cells``, or None if there are too few tiles.

    ``draft`` holds the cells that nextpnr placed from :func:`merge_control_sets`.
    """
    draft = {name: cell for name, cell in draft.items() if cell["type"] == "ICESTORM_LC"}
    tiles = {name: _get_tile(cell) for name, cell in draft.items()}
    # Carry chains need runs of whole tiles, so those of the draft stay free of anchors.
    carries = {get_net(cell, "COUT") for cell in draft.values()} - {None}
    constrained = {
        name
        for name, cell in draft.items()
        if carries & {get_net(cell, "COUT"), get_net(cell, "I3")} or _is_fixed(cell)
    }
    grid = product(*(set(axis) for axis in zip(*tiles.values(), strict=True)))
    free_tiles = sorted(set(grid) - {tiles[name] for name in constrained})

    lut_names = {
        get_net(cell, "O"): name for name, cell in cells.items() if cell["type"] == "SB_LUT4"
    }
    control_sets: dict[tuple[object, ...], dict[str, Tile]] = defaultdict(dict)
    for name, cell in _get_flip_flops(cells).items():
        packed = (
            f"{name}_DFFLC" if f"{name}_DFFLC" in draft else f"{lut_names[get_net(cell, 'D')]}_LC"
        )
        if packed not in constrained:
            controls = (
                get_net(cell, "C"),
                get_net(cell, "E"),
                get_net(cell, "R") or get_net(cell, "S"),
            )
            control_sets[controls][name] = tiles[packed]

    groups = [group for members in control_sets.values() for group in _split_group(members)]
    if len(groups) > len(free_tiles):
        return None
    centres = [np.mean(list(group.values()), axis=0) for group in groups]
    _, tile_indices = linear_sum_assignment(cdist(centres, free_tiles, "sqeuclidean"))
    anchors = {}
    for group, tile_index in zip(groups, tile_indices, strict=True):
        x, y = free_tiles[tile_index]
        nearest = int(cdist(list(group.values()), [(x, y)]).argmin())
        anchors[list(group)[nearest]] = f"X{x}/Y{y}/lc0"
    return anchors


def _get_flip_flops(cells: dict[str, Cell]) -> dict[str, Cell]:
    return {name: cell for name, cell in cells.items() if cell["type"].startswith("SB_DFF")}


def _is_fixed(cell: Cell) -> bool:
    """Whether nextpnr has fixed the cell itself, as it does the one that reads the PLL's lock."""
    return int(cell["attributes"]["BEL_STRENGTH"], 2) > _STRENGTH_WEAK


def _get_tile(cell: Cell) -> Tile:
    x, y, _ = map(int, re.findall(r"\d+", cell["attributes"]["NEXTPNR_BEL"]))
    return x, y


def _split_group(members: dict[str, Tile]) -> Iterator[dict[str, Tile]]:
    """Bisect along the longer axis, into a minimum of groups that each fit one tile."""
    tile_count = -(-len(members) // _CELLS_PER_TILE)
    if tile_count == 1:
        yield members
        return
    axis = int(np.ptp(list(members.values()), axis=0).argmax())
    ordered = sorted(members.items(), key=lambda member: member[1][axis])
    middle = len(ordered) * (tile_count // 2) // tile_count
    yield from _split_group(dict(ordered[:middle]))
    yield from _split_group(dict(ordered[middle:]))
