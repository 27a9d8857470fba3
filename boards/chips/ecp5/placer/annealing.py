"""Improves a legal placement by simulated annealing.

The cost has three terms: the length of each net's minimum spanning tree, a smooth maximum of the
path delays, and a penalty on tiles whose pin density would congest the routing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit

from .clusters import ANY_SLOT, SLOTS_PER_TILE, Clusters
from .demand import compute_spanning_trees
from .moves import swap_slots, swap_tiles
from .tiles import EMPTY, Tiles, as_index, has_logic, set_occupant
from .timing import CONNECTION_DELAYS_NS, compute_criticality, compute_path_delays, compute_spans
from .timing_graph import TimingGraph

_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 1.5, 0.12  # in tiles of wirelength
_MOVES_PER_CLUSTER = 8  # in each sweep
_CRITICALITY_TEMPERATURE_NS, _TIMING_WEIGHT, _MIN_TIMING_WEIGHT = 0.3, 2.0, 1e-3
_MAX_UNPENALISED_PINS, _PIN_DENSITY_WEIGHT = 20, 0.06


class _Adjacency(NamedTuple):
    """The edges in each cluster's cost, as compressed sparse rows that begin at ``starts``."""

    starts: np.ndarray
    neighbours: np.ndarray
    timing_weights: np.ndarray  # of an edge's delay cost, or 0 for a spanning tree's edge
    delay_costs: np.ndarray  # by column and row distance


def anneal_placement(
    clusters: Clusters,
    graph: TimingGraph,
    tiles: Tiles,
    sweep_count: int,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> None:
    cluster_count = len(clusters.layers)
    drivers = graph.source[graph.net_starts[:-1]]
    pin_counts = np.bincount(np.r_[graph.sink, drivers], minlength=cluster_count)
    pin_counts *= clusters.layers > 0
    tile_pin_counts = np.zeros(tiles.logic.shape, np.int64)
    np.add.at(tile_pin_counts, tuple(tiles.locations.T[:2]), pin_counts)
    delay_costs = np.exp(CONNECTION_DELAYS_NS / _CRITICALITY_TEMPERATURE_NS)
    for temperature in np.geomspace(_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE, sweep_count):
        positions = tiles.locations[:, :2]
        delays_ns = compute_path_delays(graph, positions)
        costs = _TIMING_WEIGHT * compute_criticality(delays_ns, _CRITICALITY_TEMPERATURE_NS)
        timing_weights = (
            (costs > _MIN_TIMING_WEIGHT) * costs / delay_costs[compute_spans(graph, positions)]
        )
        parents = compute_spanning_trees(graph, tiles.locations)
        adjacency = _Adjacency(
            *_build_adjacency(graph, clusters.macro, parents, timing_weights), delay_costs
        )
        seed = int(rng.integers(2**32))
        _run_sweep(clusters, tiles, adjacency, pin_counts, tile_pin_counts, temperature, seed)
        advance(1 / sweep_count)


@njit(cache=True)
def _build_adjacency(
    graph: TimingGraph, macro: np.ndarray, parents: np.ndarray, timing_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    critical = np.flatnonzero(timing_weights)
    first = np.concatenate((parents, graph.source[critical]))
    second = np.concatenate((graph.sink, graph.sink[critical]))
    weights = np.concatenate((np.zeros(len(parents)), timing_weights[critical]))
    external_edges = np.flatnonzero(macro[first] != macro[second])
    endpoints = np.concatenate((first[external_edges], second[external_edges]))
    degrees = np.bincount(endpoints + 1, minlength=len(macro) + 1)
    starts = np.cumsum(degrees)
    neighbours, edge_weights = np.empty(starts[-1], np.int32), np.empty(starts[-1])
    next_indices = starts.copy()
    for edge in external_edges:
        for cluster, neighbour in (first[edge], second[edge]), (second[edge], first[edge]):
            index = next_indices[cluster]
            neighbours[index], edge_weights[index] = neighbour, weights[edge]
            next_indices[cluster] += 1
    return starts, neighbours, edge_weights


@njit(cache=True, fastmath=True, inline="always")
def _compute_move_cost(
    adjacency: _Adjacency, locations: np.ndarray, move_list: np.ndarray, move_count: int
) -> float:
    total = 0.0
    for row in range(move_count):
        cluster = move_list[row, 0]
        x, y = locations[cluster, 0], locations[cluster, 1]
        for edge in range(adjacency.starts[cluster], adjacency.starts[cluster + 1]):
            neighbour, timing_weight = adjacency.neighbours[edge], adjacency.timing_weights[edge]
            columns, rows = abs(locations[neighbour, 0] - x), abs(locations[neighbour, 1] - y)
            total += (
                timing_weight * adjacency.delay_costs[columns, rows]
                if timing_weight
                else columns + rows
            )
    return total


@njit(cache=True, inline="always")
def _exchange_locations(
    locations: np.ndarray,
    pin_counts: np.ndarray,
    tile_pin_counts: np.ndarray,
    move_list: np.ndarray,
    move_count: int,
) -> float:
    """Swap locations with those in ``move_list``; return the change in pin density cost."""
    cost_change = 0
    for row in range(move_count):
        cluster = move_list[row, 0]
        for x, y, change in (
            (
                as_index(locations[cluster, 0]),
                as_index(locations[cluster, 1]),
                -pin_counts[cluster],
            ),
            (as_index(move_list[row, 1]), as_index(move_list[row, 2]), pin_counts[cluster]),
        ):
            cost_change -= max(tile_pin_counts[x, y] - _MAX_UNPENALISED_PINS, 0) ** 2
            tile_pin_counts[x, y] += change
            cost_change += max(tile_pin_counts[x, y] - _MAX_UNPENALISED_PINS, 0) ** 2
        for axis in range(3):
            previous = locations[cluster, axis]
            locations[cluster, axis], move_list[row, 1 + axis] = move_list[row, 1 + axis], previous
    return _PIN_DENSITY_WEIGHT * cost_change


@njit(cache=True, nogil=True)
def _run_sweep(
    clusters: Clusters,
    tiles: Tiles,
    adjacency: _Adjacency,
    pin_counts: np.ndarray,
    tile_pin_counts: np.ndarray,
    temperature: float,
    seed: int,
) -> None:
    np.random.seed(seed)
    locations = tiles.locations
    move_list = np.empty((4 * SLOTS_PER_TILE * len(tiles.logic), 4), np.int32)
    for cluster, layers in enumerate(clusters.layers):
        has_fixed_slot = clusters.slot[cluster] != ANY_SLOT
        # A block has no layers, and keeps its site.
        for _ in range(0 if not layers else 1 if has_fixed_slot else _MOVES_PER_CLUSTER):
            random_bits = int(np.random.random() * 2**40)
            radius = 2 if random_bits & 3 else 5
            left = locations[cluster, 0] - clusters.offset[cluster]
            x = left + (random_bits >> 2 & 255) % (2 * radius + 1) - radius
            y = locations[cluster, 1] + (random_bits >> 10 & 255) % (2 * radius + 1) - radius
            is_same_tile = x == left and y == locations[cluster, 1]
            if is_same_tile or not has_logic(tiles, x, y):
                continue
            if has_fixed_slot or not random_bits >> 21 & 63:
                move_count = swap_tiles(clusters, tiles, cluster, x, y, move_list)
            else:
                move_count = swap_slots(
                    clusters, tiles, cluster, x, y, random_bits >> 18 & 7, move_list
                )
            if not move_count:
                continue
            cost_change = -_compute_move_cost(adjacency, locations, move_list, move_count)
            cost_change += _exchange_locations(
                locations, pin_counts, tile_pin_counts, move_list, move_count
            )
            cost_change += _compute_move_cost(adjacency, locations, move_list, move_count)
            uniform_sample = ((random_bits >> 27) + 0.5) / 2**13
            _exchange_locations(locations, pin_counts, tile_pin_counts, move_list, move_count)
            if cost_change <= 0 or (
                cost_change < 10 * temperature
                and uniform_sample < np.exp(-cost_change / temperature)
            ):
                for row in range(move_count):
                    set_occupant(clusters, tiles, move_list[row, 0], EMPTY)
                _exchange_locations(locations, pin_counts, tile_pin_counts, move_list, move_count)
                for row in range(move_count):
                    set_occupant(clusters, tiles, move_list[row, 0], move_list[row, 0])
