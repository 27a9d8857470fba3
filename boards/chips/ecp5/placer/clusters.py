"""A packed ECP5 netlist as clusters to place: a LUT4, a flip-flop, a pair of them, or a block."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from patchwire.boards.chips.json_cells import Cell, get_net

SLOTS_PER_TILE = 8  # Each holds a LUT4 and a flip-flop, and two form a slice.
LUT, FLIP_FLOP = 1, 2
ANY_SLOT = -1
BLOCK_TYPES = ("DP16KD", "MULT18X18D")

_LUT_RAM_SUFFIXES = [*(f"$DPRAM_COMB{slot}" for slot in range(4)), "$RAMW_BLOCK0", "$RAMW_BLOCK1"]


class Clusters(NamedTuple):
    """An array for each property. A macro is a carry chain, a LUT RAM or a single cluster."""

    layers: np.ndarray  # LUT, FLIP_FLOP, both, or 0 for a block
    macro: np.ndarray  # the index of its macro, whose clusters move together
    offset: np.ndarray  # in tiles, to the right of its macro's first cluster
    slot: np.ndarray  # its required slot, or ANY_SLOT
    tile_controls: np.ndarray  # equal for flip-flops that may share a tile
    slice_controls: np.ndarray  # equal for flip-flops that may share a slice


@dataclass(frozen=True, eq=False)
class PackedNetlist:
    cells: dict[str, Cell]
    cluster_indices: dict[str, int]  # by cell; nextpnr has fixed the pads and clock cells
    clusters: Clusters
    blocks: dict[str, np.ndarray]  # the clusters of each type of block

    @classmethod
    def from_cells(cls, cells: dict[str, Cell]) -> PackedNetlist:
        cluster_indices: dict[str, int] = {}
        rows: list[list[int]] = []
        blocks: dict[str, list[int]] = defaultdict(list)
        for macro, names in enumerate(_iterate_macros(cells)):
            for index, name in enumerate(names):
                cluster_indices[name], cell_type = len(rows), cells[name]["type"]
                if cell_type in BLOCK_TYPES:
                    blocks[cell_type].append(len(rows))
                layers = {"TRELLIS_COMB": LUT, "TRELLIS_FF": FLIP_FLOP}.get(cell_type, 0)
                slot = index % SLOTS_PER_TILE if len(names) > 1 else ANY_SLOT
                rows.append([layers, macro, index // SLOTS_PER_TILE, slot, 0, 0])

        luts_by_output = {
            get_net(cell, "F"): name for name, cell in cells.items() if get_net(cell, "F")
        }
        controls: dict[tuple[Any, ...], int] = {}
        for name, cell in cells.items():
            if cell["type"] == "TRELLIS_RAMW":
                cluster_indices[name] = cluster_indices[name.replace("$RAMW_SLICE", "$RAMW_BLOCK0")]
            elif cell["type"] == "TRELLIS_FF":
                if paired_net := get_net(cell, "DI"):
                    cluster_indices[name] = cluster_indices[luts_by_output[paired_net]]
                row = rows[cluster_indices[name]]
                row[0] |= FLIP_FLOP
                row[4:] = (
                    controls.setdefault(key, len(controls)) for key in _get_control_sets(cell)
                )
        clusters = Clusters(*np.array(rows, np.int32).T.copy())
        return cls(
            cells,
            cluster_indices,
            clusters,
            {cell_type: np.array(indices) for cell_type, indices in blocks.items()},
        )


def _iterate_macros(cells: dict[str, Cell]) -> Iterator[list[str]]:
    """Yield the cells of each macro in slot order, without paired flip-flops."""
    cells_by_carry_in = {
        get_net(cell, "FCI"): name for name, cell in cells.items() if get_net(cell, "FCI")
    }
    for name, cell in cells.items():
        cell_type = cell["type"]
        is_lut_ram = cell["parameters"].get("MODE") in ("DPRAM", "RAMW_BLOCK")
        if cell_type == "TRELLIS_RAMW":
            yield [name.removesuffix("$RAMW_SLICE") + suffix for suffix in _LUT_RAM_SUFFIXES]
        elif cell_type in BLOCK_TYPES or (cell_type == "TRELLIS_FF" and not get_net(cell, "DI")):
            yield [name]
        elif cell_type == "TRELLIS_COMB" and not is_lut_ram and not get_net(cell, "FCI"):
            chain = [name]
            while (carry := get_net(cells[chain[-1]], "FCO")) in cells_by_carry_in:
                chain.append(cells_by_carry_in[carry])
            yield chain


def _get_control_sets(cell: Cell) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return what flip-flops must share in a tile and in a slice.

    The rules are those of nextpnr's ``slices_compatible``.
    """
    get_parameter = cell["parameters"].get
    is_asynchronous = get_parameter("SRMODE") == "ASYNC"
    return (
        (
            get_net(cell, "CLK"),
            get_net(cell, "LSR"),
            get_parameter("CLKMUX"),
            get_parameter("LSRMUX"),
            is_asynchronous,
        ),
        (get_net(cell, "CE"), get_parameter("CEMUX"), get_parameter("GSR")),
    )
