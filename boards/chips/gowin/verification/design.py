"""Lowers a design that Yosys has synthesised for a Gowin chip."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from apycula import attrids, gowin_pack

from patchwire.boards.chips.base import Pin
from patchwire.boards.verification.netlist import ONE, ZERO, LutRam, Net, Netlist
from patchwire.boards.verification.yosys_cells import YosysCell, add_pads, iterate_cells
from patchwire.errors import VerificationError

from . import cells
from .database import load_database

_CONSTANT_OUTPUTS = {"GND": ("G", ZERO), "VCC": ("V", ONE)}
_INIT_ROW_COUNT = 64
_UNSUPPORTED_PLL_PARAMETERS = ("DYN_", "CLKOUT", "PSDA_", "DUTYDA_")


def convert_design(part: str, module: Mapping[str, Any], pins: Mapping[str, Pin]) -> Netlist:
    netlist, yosys_cells, constants = Netlist(), [], {}
    add_pads(netlist, module, {name: pin.site for name, pin in pins.items()})
    for cell in iterate_cells(module):
        if cell.type in _CONSTANT_OUTPUTS:
            port, constant = _CONSTANT_OUTPUTS[cell.type]
            constants[cell.get_net(port)] = constant
        else:
            yosys_cells.append(cell)
    for cell in yosys_cells:
        # A block RAM's shape depends on which of its inputs are tied.
        connections = {
            port: [constants.get(net, net) for net in nets]
            for port, nets in cell.connections.items()
        }
        _add_cell(netlist, replace(cell, connections=connections), part)
    return netlist


def _add_cell(netlist: Netlist, cell: YosysCell, part: str) -> None:
    if cell.type in ("IBUF", "OBUF"):
        netlist.add_buffer(cell.name, cell.get_net("I"), *cell.get_outputs("O"))
    elif match := re.fullmatch(r"LUT([1-4])", cell.type):
        inputs = [cell.get_net(f"I{index}") for index in range(int(match[1]))]
        netlist.add_lut(cell.name, inputs, cell.get_integer("INIT"), *cell.get_outputs("F"))
    elif match := re.fullmatch(r"DFF([RS]?)E?", cell.type):
        reset_value = int(match[1] == "S")
        if cell.get_integer("INIT", reset_value) != reset_value:
            raise VerificationError(f"{cell.name} has an initial value other than its reset value")
        reset = cell.get_net("SET" if reset_value else "RESET")
        inputs = [cell.get_net("CLK"), cell.get_net("D"), cell.get_net("CE", ONE), reset]
        cells.add_flip_flop(netlist, cell.name, cell.get_outputs("Q")[0], inputs, reset_value)
    elif match := re.fullmatch(r"RAM16SDP([124])", cell.type):
        _add_lut_ram(netlist, cell, int(match[1]))
    elif match := re.fullmatch(r"(SP|SDP|DP)(X9)?B?", cell.type):
        _add_block_ram(netlist, cell, match[1], cells.BYTE_BITS if match[2] else 8)
    elif cell.type == "rPLL":
        _add_pll(netlist, cell, part)
    else:
        raise VerificationError(f"{cell.name} has the unsupported type {cell.type}")


def _add_lut_ram(netlist: Netlist, cell: YosysCell, width: int) -> None:
    controls = cell.get_net("CLK"), cell.get_net("WRE"), cell.get_bus("WAD", 4)
    inputs, read_address = cell.get_bus("DI", width), cell.get_bus("RAD", 4)
    for bit, output in enumerate(cell.get_outputs("DO", width)):
        contents = cell.get_integer(f"INIT_{bit}")
        netlist.cells.append(
            LutRam(cell.name, output, *controls, inputs[bit], read_address, contents)
        )


def _add_block_ram(netlist: Netlist, cell: YosysCell, kind: str, byte_bits: int) -> None:
    """Assign the cell's ports to the physical ones, as nextpnr does."""
    for name in cell.parameters:
        if name.startswith(("READ_MODE", "BLK_SEL")) and cell.get_integer(name):
            raise VerificationError(f"{cell.name} has an unsupported {name}")
    if kind == "DP":
        ports = [_get_ram_port(cell, side, side, str(index)) for index, side in enumerate("AB")]
    elif kind == "SDP":
        write, read = (_get_ram_port(cell, side, "", str(index)) for index, side in enumerate("AB"))
        ports = [replace(write, write_enable=ONE), read]
    else:
        port = _get_ram_port(cell, "", "", "")
        ports = [port] if port.width <= cells.PORT_BITS else [_get_half(port, n) for n in (0, 1)]
    size = 32 * byte_bits // 8
    rows = (cell.get_integer(f"INIT_RAM_{row:02X}") for row in range(_INIT_ROW_COUNT))
    data = np.frombuffer(b"".join(row.to_bytes(size, "little") for row in rows), np.uint8)
    bits = np.unpackbits(data, bitorder="little").reshape(-1, byte_bits)
    contents = np.pad(bits, ((0, 0), (0, cells.BYTE_BITS - byte_bits))).ravel()
    cells.add_block_ram(netlist, cell.name, ports, contents, cell.get_text("RESET_MODE") == "ASYNC")


def _get_ram_port(cell: YosysCell, side: str, data_side: str, index: str) -> cells.RamPort:
    """``side``, ``data_side`` and ``index`` are suffixes of the pins' and parameters' names."""
    width = cell.get_integer(f"BIT_WIDTH_{index}".rstrip("_"))
    if width not in cells.RAM_ADDRESS_SHIFTS:
        raise VerificationError(f"{cell.name} has the unsupported width {width}")
    return cells.RamPort(
        width,
        cell.get_integer(f"WRITE_MODE{index}"),
        clock=cell.get_net(f"CLK{side}"),
        enable=cell.get_net(f"CE{side}"),
        output_enable=cell.get_net(f"OCE{data_side}"),
        write_enable=cell.get_net(f"WRE{side}"),
        reset=cell.get_net(f"RESET{side}"),
        address=cell.get_bus(f"AD{side}", cells.ADDRESS_BITS),
        block_select=cell.get_bus(f"BLKSEL{side}", 3),
        inputs=cell.get_bus(f"DI{data_side}", width),
        outputs=cell.get_outputs(f"DO{data_side}", width),
    )


def _get_half(port: cells.RamPort, half: int) -> cells.RamPort:
    """A single port of 36 bits is both physical ports, at adjacent addresses."""
    bits = slice(half * cells.PORT_BITS, (half + 1) * cells.PORT_BITS)
    byte_enables = port.address[2 * half : 2 * half + 2]
    address: tuple[Net, ...] = (*byte_enables, ZERO, ZERO, (ZERO, ONE)[half], *port.address[5:])
    inputs, outputs = port.inputs[bits], port.outputs[bits]
    return replace(port, width=cells.PORT_BITS, address=address, inputs=inputs, outputs=outputs)


def _add_pll(netlist: Netlist, cell: YosysCell, part: str) -> None:
    for name in cell.parameters:
        if name.startswith(_UNSUPPORTED_PLL_PARAMETERS):
            raise VerificationError(f"{cell.name} has an unsupported {name}")
    if cell.get_text("CLKFB_SEL", "internal") != "internal":
        raise VerificationError(f"{cell.name} has an unsupported CLKFB_SEL")
    settings = {
        "IDIV": cell.get_integer("IDIV_SEL") + 1,
        "FDIV": cell.get_integer("FBDIV_SEL") + 1,
        "ODIV": cell.get_integer("ODIV_SEL"),
    }
    detector_mhz = float(cell.get_text("FCLKIN")) / settings["IDIV"]
    settings |= _get_loop_settings(
        part, detector_mhz, detector_mhz * settings["FDIV"] * settings["ODIV"]
    )
    controls = [cell.get_net(pin) for pin in cells.PLL_CONTROL_PINS]
    outputs = cell.get_outputs("CLKOUT")[0], cell.get_outputs("LOCK")[0]
    cells.add_pll(netlist, cell.name, cell.get_net("CLKIN"), controls, outputs, settings)


def _get_loop_settings(part: str, detector_mhz: float, vco_mhz: float) -> dict[str, int]:
    """Return what Apicula derives from the frequencies, as it decodes from a bitstream."""
    gowin_pack.device = part  # its formula reads this global
    lock_count, current, resistor = gowin_pack.calc_pll_pump(detector_mhz, vco_mhz)
    values = lock_count, current, attrids.pll_attrvals[f"R{resistor}"]
    database = load_database(part)
    table = cells.get_pll_table(database, next(database.find_tiles("RPLLA")))
    return {
        name: table.decode(table.encode({name: value}), name, table.get_values(name))
        for name, value in zip(cells.PLL_LOOP_SETTINGS, values, strict=True)
    }
