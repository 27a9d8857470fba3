"""Lowers a synthesised ECP5 design to a family-neutral netlist."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from patchwire.boards.chips.base import Pin
from patchwire.boards.verification.netlist import ONE, ZERO, LutRam, Net, Netlist
from patchwire.boards.verification.yosys_cells import YosysCell, add_pads, iterate_cells
from patchwire.errors import VerificationError

from . import primitives


def convert_design(module: Mapping[str, Any], pins: Mapping[str, Pin]) -> Netlist:
    netlist = Netlist()
    add_pads(netlist, module, {name: pin.site for name, pin in pins.items()})
    for cell in iterate_cells(module):
        if cell.type not in _CONVERTERS:
            raise VerificationError(f"{cell.name} has the unsupported type {cell.type}")
        _CONVERTERS[cell.type](netlist, cell)
    return netlist


def _get_output(cell: YosysCell, port: str) -> Net:
    return cell.get_outputs(port)[0]


def _get_control(netlist: Netlist, cell: YosysCell, port: str, default: Net = ZERO) -> Net:
    """Return the net at ``port``, after the constant or inversion of its MUX parameter."""
    mode, net = cell.get_text(f"{port}MUX"), cell.get_net(port, default)
    if mode == "INV":
        return netlist.add_inverter(cell.name, net)
    return mode if mode in (ZERO, ONE) else net


def _check_parameters(cell: YosysCell, expected: Mapping[str, str]) -> None:
    for parameter, value in expected.items():
        if (actual := cell.get_text(parameter, value)) != value:
            raise VerificationError(f"{cell.name} has the unsupported {parameter} {actual}")


def _convert_lut(netlist: Netlist, cell: YosysCell) -> None:
    inputs = [cell.get_net(port, ONE) for port in "ABCD"]
    netlist.add_lut(cell.name, inputs, cell.get_integer("INIT"), _get_output(cell, "Z"))


def _convert_carry(netlist: Netlist, cell: YosysCell) -> None:
    carries = cell.get_net("CIN"), netlist.create_net(), _get_output(cell, "COUT")
    for half in range(2):
        primitives.add_carry(
            netlist,
            cell.name,
            (*(cell.get_net(f"{port}{half}", ONE) for port in "ABCD"), carries[half]),
            cell.get_integer(f"INIT{half}"),
            cell.get_text(f"INJECT1_{half}", "YES") == "YES",
            (_get_output(cell, f"S{half}"), carries[half + 1]),
        )


def _convert_flip_flop(netlist: Netlist, cell: YosysCell) -> None:
    _check_parameters(cell, {"SRMODE": "LSR_OVER_CE", "LSRMODE": "LSR"})
    value = int(cell.get_text("REGSET") == "SET")
    netlist.add_flip_flop(
        cell.name,
        _get_output(cell, "Q"),
        _get_control(netlist, cell, "CLK"),
        cell.get_net("DI"),
        _get_control(netlist, cell, "CE", ONE),
        _get_control(netlist, cell, "LSR"),
        reset_value=value,
        initial_value=value,
    )


def _convert_lut_ram(netlist: Netlist, cell: YosysCell) -> None:
    clock, enable = (_get_control(netlist, cell, port) for port in ("WCK", "WRE"))
    write_address, read_address = cell.get_bus("WAD", 4), cell.get_bus("RAD", 4)
    contents = cell.get_integer("INITVAL")
    for bit, output in enumerate(cell.get_outputs("DO", 4)):
        table = sum((contents >> 4 * word + bit & 1) << word for word in range(16))
        data = cell.get_bus("DI", 4)[bit]
        netlist.cells.append(
            LutRam(cell.name, output, clock, enable, write_address, data, read_address, table)
        )


def _convert_block_ram(netlist: Netlist, cell: YosysCell) -> None:
    settings: dict[str, str | int] = {
        "RESETMODE": cell.get_text("RESETMODE", "SYNC"),
        "ASYNC_RESET_RELEASE": cell.get_text("ASYNC_RESET_RELEASE", "SYNC"),
        "GSR": cell.get_text("GSR", "DISABLED"),
    }
    for port in "AB":
        settings |= {
            f"DATA_WIDTH_{port}": cell.get_integer(f"DATA_WIDTH_{port}", 18),
            f"CSDECODE_{port}": int(cell.get_text(f"CSDECODE_{port}", "0b000"), 0),
            f"WRITEMODE_{port}": cell.get_text(f"WRITEMODE_{port}", "NORMAL"),
            f"REGMODE_{port}": cell.get_text(f"REGMODE_{port}", "NOREG"),
        }
    rows = (cell.get_integer(f"INITVAL_{row:02X}").to_bytes(40, "little") for row in range(64))
    fields = np.unpackbits(np.frombuffer(b"".join(rows), np.uint8), bitorder="little")
    primitives.add_block_ram(
        netlist,
        cell.name,
        settings,
        fields.reshape(-1, 20)[:, :18].ravel(),
        lambda port: _get_control(netlist, cell, port, ONE if "CE" in port else ZERO),
        partial(_get_output, cell),
    )


def _convert_multiplier(netlist: Netlist, cell: YosysCell) -> None:
    if any(cell.get_text(register) != "CLK0" for register in primitives.MULTIPLIER_REGISTERS):
        raise VerificationError(f"{cell.name} does not use all its registers")
    primitives.add_multiplier(netlist, cell.name, cell.get_net, partial(_get_output, cell))


def _convert_pll(netlist: Netlist, cell: YosysCell) -> None:
    _check_parameters(cell, primitives.PLL_MODE)
    defaults = primitives.PLL_DIVIDERS | dict.fromkeys(primitives.PLL_PHASES, 0)
    settings = {name: cell.get_integer(name, default) for name, default in defaults.items()}
    settings |= {name: int(cell.get_text(name, "0")) for name in primitives.PLL_FILTER_SETTINGS}
    primitives.add_pll(netlist, cell.name, settings, cell.get_net, partial(_get_output, cell))


_CONVERTERS = {
    "LUT4": _convert_lut,
    "CCU2C": _convert_carry,
    "TRELLIS_FF": _convert_flip_flop,
    "TRELLIS_DPR16X4": _convert_lut_ram,
    "DP16KD": _convert_block_ram,
    "MULT18X18D": _convert_multiplier,
    "EHXPLLL": _convert_pll,
}
