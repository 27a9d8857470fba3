"""Lowers the iCE40 cells of a synthesised design to the neutral netlist."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from patchwire.boards.chips.base import Pin
from patchwire.boards.chips.ice40 import cells
from patchwire.boards.chips.ice40.cells import HardBlock, PllType
from patchwire.boards.verification.netlist import ONE, Netlist
from patchwire.boards.verification.yosys_cells import YosysCell, add_pads, iterate_cells
from patchwire.errors import VerificationError

# Rising edge only, with an optional enable and an optional synchronous reset or set.
_FLIP_FLOP = re.compile(r"SB_DFFE?(SR|SS)?")
_OUTPUT_PORT = re.compile(r"RDATA|DATAOUT|O|LOCK|PLLOUTGLOBAL[AB]?")
_PLL_PORT_NAMES = {
    "PACKAGEPIN": "REFERENCECLK",
    "PLLOUTGLOBAL": "PLLOUT_A",
    "PLLOUTGLOBALA": "PLLOUT_A",
    "PLLOUTGLOBALB": "PLLOUT_B",
}


def convert_design(module: Mapping[str, Any], pins: Mapping[str, Pin]) -> Netlist:
    netlist = Netlist()
    add_pads(netlist, module, {name: pin.site for name, pin in pins.items()})
    for cell in iterate_cells(module):
        _add_cell(netlist, cell)
    return netlist


def _create_hard_block(cell: YosysCell, **parameters: int) -> HardBlock:
    """``parameters`` are those that the bitstream encodes differently."""
    ports = {
        _PLL_PORT_NAMES.get(port, port): (
            cell.get_outputs if _OUTPUT_PORT.fullmatch(port) else cell.get_bus
        )(port, len(nets))
        for port, nets in cell.connections.items()
    }
    # Attributes have names in lower case.
    names = [name for name in cell.parameters if name[0].isupper() and not name.startswith("INIT_")]
    values = {name: cell.get_integer(name) for name in names if name not in parameters}
    return HardBlock(cell.name, values | parameters, ports)


def _add_cell(netlist: Netlist, cell: YosysCell) -> None:
    if cell.type == "SB_LUT4":
        inputs = [cell.get_net(f"I{index}") for index in range(4)]
        netlist.add_lut(cell.name, inputs, cell.get_integer("LUT_INIT"), *cell.get_outputs("O"))
    elif cell.type == "SB_CARRY":
        inputs = [cell.get_net(port) for port in ("I0", "I1", "CI")]
        cells.add_carry(netlist, cell.name, inputs, *cell.get_outputs("CO"))
    elif _FLIP_FLOP.fullmatch(cell.type):
        is_set = cell.type.endswith("SS")
        controls = cell.get_net("C"), cell.get_net("E", ONE), cell.get_net("S" if is_set else "R")
        output, data = cell.get_net("Q"), cell.get_net("D")
        cells.add_flip_flop(netlist, cell.name, output, data, controls, int(is_set))
    elif cell.type == "SB_RAM40_4K":
        rows = b"".join(cell.get_integer(f"INIT_{n:X}").to_bytes(32, "little") for n in range(16))
        contents = np.unpackbits(np.frombuffer(rows, np.uint8), bitorder="little")
        cells.add_block_ram(netlist, _create_hard_block(cell), contents)
    elif cell.type == "SB_SPRAM256KA":
        cells.add_spram(netlist, _create_hard_block(cell))
    elif cell.type == "SB_MAC16":
        cells.add_multipliers(netlist, _create_hard_block(cell))
    elif cell.type in PllType.__members__ and cell.get_text("FEEDBACK_PATH") == "SIMPLE":
        modes = {"PLLTYPE": PllType[cell.type], "FEEDBACK_PATH": cells.SIMPLE_FEEDBACK}
        cells.add_pll(netlist, _create_hard_block(cell, **modes))
    else:
        raise VerificationError(f"{cell.name} has the unsupported type {cell.type}")
