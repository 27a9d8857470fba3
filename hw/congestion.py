"""Estimates routing congestion, as the area that a design needs beyond its own LUT4s.

Filters that share partial sums form a cluster with no locality: a connection's mean length grows
with the cluster's diameter. N LUT4s spread over an area A then need a number of routing tracks per
tile that is proportional to N / sqrt(A). A chip's tracks are fixed, so a cluster of more than
``max_dense_luts`` needs the area of N² / ``max_dense_luts`` LUT4s. All other logic is local.
"""

from collections.abc import Iterable

from patchwire.hw.units.base import Unit

from .resources import Resources


def estimate_routing_area(units: Iterable[Unit], max_dense_luts: float) -> Resources:
    """Return the LUT4 sites that must stay empty for ``units`` to route."""
    empty_luts = 0.0
    for unit in units:
        if unit.cluster_count:
            luts = unit.estimated_resources.luts
            empty_luts += luts * max(luts / unit.cluster_count / max_dense_luts - 1, 0)
    return Resources(luts=empty_luts)
