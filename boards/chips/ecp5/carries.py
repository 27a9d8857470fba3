"""Rewrites the carry chains in Yosys's JSON so that nextpnr packs them smaller and faster.

nextpnr adds a slice of two LUTs after a chain whose carry out is connected, even to nothing, and
one before a chain whose carry in is connected, even to a constant.
"""

from collections import Counter
from itertools import pairwise
from typing import Any

from patchwire.boards.chips.json_cells import Cell

_OPEN = ["x"]
_HALF_PORTS, _HALF_PARAMETERS = "ABCDS", ("INIT", "INJECT1_")


def shorten_carry_chains(module: dict[str, Any]) -> None:
    cells = module["cells"].values()
    reader_counts = Counter(bit for port in module["ports"].values() for bit in port["bits"])
    for cell in cells:
        for port, bits in cell["connections"].items():
            if cell["port_directions"][port] != "output":
                reader_counts.update(bits)
    slices = [cell for cell in cells if cell["type"] == "CCU2C"]
    slices_by_carry_in = {_get_bit(cell, "CIN"): cell for cell in slices}
    for cell in slices:
        if not reader_counts[_get_bit(cell, "COUT")]:
            cell["connections"]["COUT"] = _OPEN
    for first in slices:
        if _get_bit(first, "CIN") in ("0", "1"):
            chain = [first]
            while (carry := _get_bit(chain[-1], "COUT")) in slices_by_carry_in and reader_counts[
                carry
            ] == 1:
                chain.append(slices_by_carry_in[carry])
            if [carry] == _OPEN and not reader_counts[_get_bit(chain[-1], "S1")]:
                _generate_carry_in(chain)


def uniquify_slice_names(module: dict[str, Any]) -> None:
    """nextpnr numbers the slices whose names agree after the last dot, in quadratic time."""
    module["cells"] = {
        f"{name}${index}" if cell["type"] == "CCU2C" else name: cell
        for index, (name, cell) in enumerate(module["cells"].items())
    }


def _get_bit(cell: Cell, port: str) -> int | str:
    return cell["connections"][port][0]


def _generate_carry_in(chain: list[Cell]) -> None:
    """Shift the chain up into its unused last half, and generate the constant in the first."""
    halves = [(cell, half) for cell in chain for half in "01"]
    for (source, source_half), (target, target_half) in reversed(list(pairwise(halves))):
        for group, names in ("connections", _HALF_PORTS), ("parameters", _HALF_PARAMETERS):
            for name in names:
                target[group][name + target_half] = source[group][name + source_half]
    first = chain[0]
    # With every input high the LUT4 gives 0, so the carry is that of its lowest four bits.
    first["parameters"] |= {"INIT0": "0" * 12 + str(_get_bit(first, "CIN")) * 4, "INJECT1_0": "NO"}
    first["connections"] |= {f"{port}0": ["1"] for port in "ABCD"} | {"S0": _OPEN, "CIN": _OPEN}
