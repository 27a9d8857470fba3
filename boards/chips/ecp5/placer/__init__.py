"""Places a packed ECP5 design, for nextpnr to check, route and time.

nextpnr's own placers take longer, and leave a deep pipeline's critical connections much longer.
"""

from typing import NamedTuple

import numpy as np

from patchwire.boards.chips.json_cells import Cell
from patchwire.progress import track_task

from .annealing import anneal_placement
from .clusters import PackedNetlist
from .die import Die
from .global_placement import place_globally
from .tiles import legalise_placement
from .timing import compute_path_delays
from .timing_graph import TimingGraph

_SWEEP_COUNT, _QUICK_SWEEP_COUNT = 80, 15
_BEL_SUFFIXES = {"TRELLIS_COMB": "K{}", "TRELLIS_FF": "FF{}", "TRELLIS_RAMW": "RAMW"}


class Placement(NamedTuple):
    bels: dict[str, str]  # by cell name, in nextpnr's format
    estimated_mhz: float  # the core's maximum frequency at speed grade 6


def place_cells(
    cells: dict[str, Cell], part: str, core_clock: int, link_mhz: float, seed: int, quick: bool
) -> Placement | None:
    """Assign a BEL to each cell that nextpnr has not fixed. Return None if they do not fit.

    ``cells`` are those of nextpnr's JSON, and ``core_clock`` is the index of that clock's net.
    """
    with track_task("Placing", 2) as advance:
        die, netlist = Die.from_part(part), PackedNetlist.from_cells(cells)
        rng = np.random.default_rng(seed)
        graph = TimingGraph.from_netlist(netlist, core_clock, link_mhz)
        positions, sites = place_globally(netlist, graph, die, rng)
        if (tiles := legalise_placement(netlist.clusters, positions, die)) is None:
            return None
        advance(1)
        sweep_count = _QUICK_SWEEP_COUNT if quick else _SWEEP_COUNT
        anneal_placement(netlist.clusters, graph, tiles, sweep_count, rng, advance)
    block_bels = {
        cluster: die.blocks[cell_type].names[site]
        for cell_type, clusters in netlist.blocks.items()
        for cluster, site in zip(clusters, sites[cell_type], strict=True)
    }
    locations = tiles.locations.tolist()
    bels = {
        name: block_bels.get(cluster) or _format_slice_bel(cells[name]["type"], *locations[cluster])
        for name, cluster in netlist.cluster_indices.items()
    }
    return Placement(bels, 1000 / compute_path_delays(graph, tiles.locations[:, :2]).max())


def _format_slice_bel(cell_type: str, x: int, y: int, slot: int) -> str:
    return f"X{x}/Y{y}/SLICE{'ABCD'[slot // 2]}.{_BEL_SUFFIXES[cell_type].format(slot % 2)}"
