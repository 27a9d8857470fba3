"""The occupancy of each tile's slots, the rules for sharing a tile, and legalisation."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from .clusters import ANY_SLOT, FLIP_FLOP, LUT, SLOTS_PER_TILE, Clusters
from .die import Die

EMPTY = -1
as_index: Any = np.intp  # Numba's int() would leave a narrow integer narrow


class Tiles(NamedTuple):
    logic: np.ndarray  # (columns, rows)
    occupants: np.ndarray  # (columns, rows, slots, 2): the cluster in the LUT4 and the flip-flop
    locations: np.ndarray  # (clusters, 3): column, row and slot


def legalise_placement(clusters: Clusters, positions: np.ndarray, die: Die) -> Tiles | None:
    """Assign each cluster to the nearest legal slot. Return None if a cluster has none."""
    locations = np.c_[positions.round(), np.zeros(len(positions))].astype(np.int16)
    tiles = Tiles(
        die.logic, np.full((*die.logic.shape, SLOTS_PER_TILE, 2), EMPTY, np.int32), locations
    )
    radius = max(die.logic.shape)
    search_offsets = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1).T
    search_offsets = search_offsets[
        np.argsort(np.square(search_offsets).sum(axis=1), kind="stable")
    ]
    # The most constrained go first: long chains, then pairs, each by rarest control set.
    sizes = np.bincount(clusters.macro)
    first_clusters = np.cumsum(sizes) - sizes
    first_clusters = first_clusters[clusters.layers[first_clusters] > 0]
    sizes, controls = sizes[clusters.macro[first_clusters]], clusters.tile_controls[first_clusters]
    order = np.lexsort((np.bincount(controls)[controls], -clusters.layers[first_clusters], -sizes))
    is_legal = _assign_slots(clusters, tiles, first_clusters[order], sizes[order], search_offsets)
    return tiles if is_legal else None


@njit(cache=True, inline="always")
def has_logic(tiles: Tiles, x: int, y: int) -> bool:
    """A row's logic has no gaps, so this holds for a run of tiles if it does for both ends."""
    return 0 <= x < tiles.logic.shape[0] and 0 <= y < tiles.logic.shape[1] and tiles.logic[x, y]


@njit(cache=True, inline="always")
def set_occupant(clusters: Clusters, tiles: Tiles, cluster: int, occupant: int) -> None:
    """Write ``occupant`` to the layers that ``cluster`` uses at its location."""
    x, y, slot = (
        tiles.locations[cluster, 0],
        tiles.locations[cluster, 1],
        tiles.locations[cluster, 2],
    )
    if clusters.layers[cluster] & LUT:
        tiles.occupants[x, y, slot, 0] = occupant
    if clusters.layers[cluster] & FLIP_FLOP:
        tiles.occupants[x, y, slot, 1] = occupant


@njit(cache=True, inline="always")
def is_control_set_compatible(
    clusters: Clusters, tiles: Tiles, cluster: int, x: int, y: int, slot: int
) -> bool:
    """Whether the cluster's flip-flop, if any, is compatible with the tile's other slots."""
    if not clusters.layers[cluster] & FLIP_FLOP:
        return True
    slice_neighbour = tiles.occupants[x, y, slot ^ 1, 1]
    if (
        slice_neighbour != EMPTY
        and clusters.slice_controls[slice_neighbour] != clusters.slice_controls[cluster]
    ):
        return False
    for other in range(SLOTS_PER_TILE):
        neighbour = tiles.occupants[x, y, other, 1]
        if other != slot and neighbour != EMPTY:
            return clusters.tile_controls[neighbour] == clusters.tile_controls[cluster]
    return True


@njit(cache=True)
def _find_free_slot(clusters: Clusters, tiles: Tiles, first: int, size: int, x: int, y: int) -> int:
    """Return a macro's first slot in a tile, or EMPTY. Chains and LUT RAMs are placed first."""
    width = clusters.offset[first + size - 1] + 1
    if not (has_logic(tiles, x, y) and has_logic(tiles, x + width - 1, y)):
        return EMPTY
    if clusters.slot[first] != ANY_SLOT:
        return 0 if tiles.occupants[x : x + width, y, 0, 0].max() == EMPTY else EMPTY
    for slot in range(SLOTS_PER_TILE):
        used_layers = LUT * (tiles.occupants[x, y, slot, 0] != EMPTY)
        used_layers += FLIP_FLOP * (tiles.occupants[x, y, slot, 1] != EMPTY)
        if not used_layers & clusters.layers[first] and is_control_set_compatible(
            clusters, tiles, first, x, y, slot
        ):
            return slot
    return EMPTY


@njit(cache=True)
def _assign_slots(
    clusters: Clusters,
    tiles: Tiles,
    first_clusters: np.ndarray,
    sizes: np.ndarray,
    search_offsets: np.ndarray,
) -> bool:
    for macro, first in enumerate(first_clusters):
        slot = EMPTY
        for index in range(len(search_offsets)):
            x, y = (
                tiles.locations[first, 0] + search_offsets[index, 0],
                tiles.locations[first, 1] + search_offsets[index, 1],
            )
            slot = _find_free_slot(clusters, tiles, first, sizes[macro], x, y)
            if slot != EMPTY:
                break
        if slot == EMPTY:
            return False
        for cluster in range(first, first + sizes[macro]):
            tiles.locations[cluster] = (
                x + clusters.offset[cluster],
                y,
                max(clusters.slot[cluster], slot),
            )
            set_occupant(clusters, tiles, cluster, cluster)
    return True
