"""Static timing analysis of a placement, and the criticality of its connections."""

import numpy as np
from numba import njit

from .timing_graph import END, NO_CONNECTION, START, TimingGraph

_MAX_DISTANCE = 128  # tiles; more than any ECP5 has on a side


def _tabulate_connection_delays() -> np.ndarray:
    """Return delays in ns by column and row distance, fitted to nextpnr's routed connections."""
    tiles = np.arange(_MAX_DISTANCE)
    axis_delays_ns = 0.052 * tiles + 0.06 * np.minimum(tiles, 3)
    return 0.6 + axis_delays_ns[:, None] + axis_delays_ns


CONNECTION_DELAYS_NS = _tabulate_connection_delays()


def compute_spans(graph: TimingGraph, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each connection's column and row distance. ``positions`` is (clusters, 2)."""
    columns, rows = np.abs(positions[graph.source] - positions[graph.sink]).round().astype(int).T
    return columns, rows


def compute_path_delays(graph: TimingGraph, positions: np.ndarray) -> np.ndarray:
    """Return the delay in ns of the longest path through each connection."""
    return _propagate_delays(graph, CONNECTION_DELAYS_NS[compute_spans(graph, positions)])


def compute_criticality(delays_ns: np.ndarray, temperature_ns: float) -> np.ndarray:
    """Return the softmax of ``delays_ns / temperature_ns``, scaled to a mean of 1."""
    weights = np.exp((delays_ns - delays_ns.max()) / temperature_ns)
    return weights / weights.mean()


@njit(cache=True)
def _propagate_delays(graph: TimingGraph, connection_ns: np.ndarray) -> np.ndarray:
    node_count = max(graph.tail_nodes.max(), graph.head_nodes.max()) + 1
    arrival, remaining = np.full(node_count, -1e3), np.full(node_count, -1e3)
    arrival[START] = remaining[END] = 0
    arc_ns = graph.fixed_ns.copy()
    for arc, connection in enumerate(graph.connection):
        if connection != NO_CONNECTION:
            arc_ns[arc] += connection_ns[connection]
        head = graph.head_nodes[arc]
        arrival[head] = max(arrival[head], arrival[graph.tail_nodes[arc]] + arc_ns[arc])
    delays_ns = np.full(len(connection_ns), -1e3)
    for arc in range(len(arc_ns) - 1, -1, -1):
        tail, connection = graph.tail_nodes[arc], graph.connection[arc]
        downstream_ns = arc_ns[arc] + remaining[graph.head_nodes[arc]]
        remaining[tail] = max(remaining[tail], downstream_ns)
        if connection != NO_CONNECTION:
            delays_ns[connection] = max(delays_ns[connection], arrival[tail] + downstream_ns)
    return delays_ns
