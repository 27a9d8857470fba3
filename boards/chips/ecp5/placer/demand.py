"""Estimates the routing demand of a placement."""

import numpy as np
from numba import njit

from .timing_graph import TimingGraph

_MAX_TREE_FANOUT = 1000  # A larger net spans the whole die, whatever the placement.


def estimate_routing_demand(
    graph: TimingGraph, positions: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return the number of wires that cross each tile, in an array of ``shape``.

    Each edge of a net's spanning tree is distributed uniformly over its bounding box.
    """
    locations = positions.round().astype(np.int16)
    ends = np.array([locations[compute_spanning_trees(graph, locations)], locations[graph.sink]])
    low, high = ends.min(axis=0), ends.max(axis=0) + 1
    sizes = (high - low).astype(float)
    # One accumulator for both axes would round differently, which can change a placement.
    edges = np.zeros((2, shape[0] + 1, shape[1] + 1))
    for axis, density in enumerate((sizes.T - 1) / sizes.prod(axis=1)):
        for first, second, sign in (low, low, 1), (low, high, -1), (high, low, -1), (high, high, 1):
            np.add.at(edges[axis], (first[:, 0], second[:, 1]), sign * density)
    return edges.cumsum(axis=1).cumsum(axis=2)[:, :-1, :-1].sum(axis=0)


@njit(cache=True)
def compute_spanning_trees(graph: TimingGraph, locations: np.ndarray) -> np.ndarray:
    """Return the parent of each connection's sink in its net's minimum spanning tree."""
    parents = graph.source.copy()
    distances, is_in_tree = np.full(len(parents), 2**15), np.zeros(len(parents), np.bool_)
    for net in range(len(graph.net_starts) - 1):
        first, end = graph.net_starts[net], graph.net_starts[net + 1]
        if end - first > _MAX_TREE_FANOUT:
            parents[first:end] = graph.sink[first:end]
            continue
        last_added = graph.source[first]
        for _ in range(first, end):
            nearest = -1
            for connection in range(first, end):
                if not is_in_tree[connection]:
                    sink = graph.sink[connection]
                    distance = abs(locations[sink, 0] - locations[last_added, 0])
                    distance += abs(locations[sink, 1] - locations[last_added, 1])
                    if distance < distances[connection]:
                        distances[connection], parents[connection] = distance, last_added
                    if nearest < 0 or distances[connection] < distances[nearest]:
                        nearest = connection
            is_in_tree[nearest], last_added = True, graph.sink[nearest]
    return parents
