"""Annealing moves that keep a placement legal.

Each writes the clusters that would move to ``move_list``, as rows of (cluster, column, row, slot),
and returns the row count, or 0 if the move is illegal.
"""

import numpy as np
from numba import njit

from .clusters import ANY_SLOT, SLOTS_PER_TILE, Clusters
from .tiles import EMPTY, Tiles, as_index, has_logic, is_control_set_compatible

type Location = tuple[int, int, int]

_MAX_RUN_EXTENSION = 3  # tiles added to two runs so that neither splits a carry chain


@njit(cache=True, inline="always")
def swap_slots(
    clusters: Clusters, tiles: Tiles, cluster: int, x: int, y: int, slot: int, move_list: np.ndarray
) -> int:
    """Swap a single cluster with the occupants of a slot in another tile."""
    old_x, old_y, old_slot = (
        tiles.locations[cluster, 0],
        tiles.locations[cluster, 1],
        tiles.locations[cluster, 2],
    )
    layers = clusters.layers[cluster]
    other = tiles.occupants[x, y, slot, layers >> 1]
    if other != EMPTY:
        layers |= clusters.layers[other]
    move_count = _append_slot_moves(
        clusters, tiles, layers, (old_x, old_y, old_slot), (x, y, slot), move_list, 0
    )
    move_count = _append_slot_moves(
        clusters, tiles, layers, (x, y, slot), (old_x, old_y, old_slot), move_list, move_count
    )
    return max(move_count, 0)


@njit(cache=True, inline="always")
def _append_slot_moves(
    clusters: Clusters,
    tiles: Tiles,
    layers: int,
    source: Location,
    target: Location,
    move_list: np.ndarray,
    move_count: int,
) -> int:
    """Append the occupants of ``layers`` at ``source``. A negative count marks an illegal move."""
    previous = EMPTY
    for layer in range(2):
        occupant = tiles.occupants[source[0], source[1], source[2], layer]
        if move_count >= 0 and layers >> layer & 1 and occupant != EMPTY and occupant != previous:
            move_list[move_count, 0], move_list[move_count, 1] = occupant, target[0]
            move_list[move_count, 2], move_list[move_count, 3] = target[1], target[2]
            is_movable = clusters.slot[occupant] == ANY_SLOT
            is_legal = is_movable and is_control_set_compatible(
                clusters, tiles, occupant, target[0], target[1], target[2]
            )
            move_count, previous = move_count + 1 if is_legal else -1, occupant
    return move_count


@njit(cache=True)
def swap_tiles(
    clusters: Clusters, tiles: Tiles, cluster: int, x: int, y: int, move_list: np.ndarray
) -> int:
    """Swap the run of tiles that holds ``cluster`` with the run that starts at (x, y)."""
    left, row = (
        tiles.locations[cluster, 0] - clusters.offset[cluster],
        as_index(tiles.locations[cluster, 1]),
    )
    if _splits_chain(clusters, tiles, left, row) or _splits_chain(clusters, tiles, x, y):
        return 0
    width = 1
    while _splits_chain(clusters, tiles, left + width, row):
        width += 1
    if y == row and x < left <= x + width:
        move_count = _append_run_moves(tiles, left, row, width, x, y, move_list, 0)
        return _append_run_moves(tiles, x, y, left - x, x + width, y, move_list, move_count)
    if y == row and left < x <= left + width:
        if not has_logic(tiles, x + width - 1, y) or _splits_chain(clusters, tiles, x + width, y):
            return 0
        move_count = _append_run_moves(tiles, left, row, width, x, y, move_list, 0)
        return _append_run_moves(tiles, left + width, y, x - left, left, y, move_list, move_count)
    for run_width in range(width, width + _MAX_RUN_EXTENSION + 1):
        if not has_logic(tiles, max(left, x) + run_width - 1, y) or (
            y == row and run_width > abs(x - left)
        ):
            return 0
        if not (
            _splits_chain(clusters, tiles, left + run_width, row)
            or _splits_chain(clusters, tiles, x + run_width, y)
        ):
            move_count = _append_run_moves(tiles, left, row, run_width, x, y, move_list, 0)
            return _append_run_moves(tiles, x, y, run_width, left, row, move_list, move_count)
    return 0


@njit(cache=True, inline="always")
def _splits_chain(clusters: Clusters, tiles: Tiles, x: int, y: int) -> bool:
    """Whether a carry chain enters a tile from the left."""
    first = tiles.occupants[x, y, 0, 0]
    return first != EMPTY and clusters.offset[first] > 0


@njit(cache=True)
def _append_run_moves(
    tiles: Tiles,
    left: int,
    row: int,
    width: int,
    x: int,
    y: int,
    move_list: np.ndarray,
    move_count: int,
) -> int:
    for offset in range(width):
        for slot in range(SLOTS_PER_TILE):
            previous = EMPTY
            for layer in range(2):
                occupant = tiles.occupants[left + offset, row, slot, layer]
                if occupant != EMPTY and occupant != previous:
                    move_list[move_count, 0], move_list[move_count, 1] = occupant, x + offset
                    move_list[move_count, 2], move_list[move_count, 3] = y, slot
                    move_count, previous = move_count + 1, occupant
    return move_count
