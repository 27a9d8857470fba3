"""Checks the pads, banks and global settings of a Gowin bitstream against the pin constraints."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from apycula import attrids, gowin_pack

from patchwire.boards.chips.base import Pin
from patchwire.errors import VerificationError

from .bitstream import Bitstream
from .database import Bit, Database, Settings, SettingTable, Tile

# What gowin_pack assumes where the constraints say nothing.
_DEFAULT_IO_TYPE, _INPUT_BANK_IO_TYPE = "LVCMOS18", "LVCMOS12"
_COMMON_SETTINGS = {"PULLMODE": "UP", "HYSTERESIS": "NONE", "OPENDRAIN": "OFF", "CLAMP": "OFF"}
_INPUT_SETTINGS = {"PADDI": "PADDI", "SLEWRATE": "SLOW", "DRIVE": "0", "DIFFRESISTOR": "OFF"}
_OUTPUT_SETTINGS = {"ODMUX_1": "1", "SLEWRATE": "FAST", "DRIVE": "8", "TO": "INV"}
_GLOBAL_SETTINGS = {
    "GSR": [{"GSRMODE": "ACTIVE_LOW"}],
    "CFG": [{"GSR": "USED"}, dict.fromkeys(("GSR", "GOE", "GWD", "DONE"), "F0")],
}


@dataclass(frozen=True)
class UsedPad:
    pin: Pin
    tile: Tile
    cell: str
    wires: Mapping[str, str]  # by the cell's port
    is_output: bool

    @property
    def io_type(self) -> str:
        return self.pin.attrs.get("IO_TYPE", _DEFAULT_IO_TYPE).upper()


@dataclass(frozen=True)
class _Expectation:
    name: str
    tile: Tile
    table: SettingTable
    bits: frozenset[Bit]


def read_pads(bitstream: Bitstream, package: str, pins: Mapping[str, Pin]) -> dict[str, UsedPad]:
    """Return the pad of each pin by its name on the die, having checked every pad's settings."""
    database = bitstream.database
    package_name, variant, _ = database.device.packages[package]
    pinout, pads = database.device.pinout[variant][package_name], {}
    for pin in pins.values():
        if pin.site not in pinout:
            raise VerificationError(f"pin {pin.site} is not an I/O pin of {package}")
        tile, cell = database.locate_pad(name := pinout[pin.site][0])
        table = database.get_table("IOB", cell, tile)
        output_bits = table.encode({"ODMUX_1": "1"}) - table.encode({})
        is_output = bool(bitstream.read_bits(tile, output_bits))
        pads[name] = UsedPad(pin, tile, cell, database.device[tile].bels[cell].portmap, is_output)

    expectations = [*_expect_io_settings(database, pads), *_expect_global_settings(database)]
    expected_bits: dict[Tile, set[Bit]] = defaultdict(set)  # the cells of a tile share some bits
    for expectation in expectations:
        expected_bits[expectation.tile] |= expectation.bits
    for expectation in expectations:
        tile, table = expectation.tile, expectation.table
        if difference := bitstream.read_bits(tile, table.mask) ^ expected_bits[tile] & table.mask:
            raise VerificationError(
                f"{expectation.name} has a wrong {table.list_names(difference)}"
            )
    return pads


def _get_bank_settings(io_type: str) -> Settings:
    """The digits in an I/O standard's name are its voltage."""
    return {"IO_TYPE": io_type, "BANK_VCCIO": ".".join(re.findall(r"\d", io_type)[:2])}


def _get_pad_settings(pad: UsedPad, bank_settings: Settings) -> Settings:
    constraints = {
        gowin_pack.refine_io_attrs(k.upper()): v.upper() for k, v in pad.pin.attrs.items()
    }
    return {
        **_COMMON_SETTINGS,
        **(_OUTPUT_SETTINGS if pad.is_output else _INPUT_SETTINGS),
        **{name: value for name, value in constraints.items() if name in attrids.iob_attrids},
        **bank_settings,
        "IO_TYPE": pad.io_type if pad.is_output else gowin_pack.get_iostd_alias(pad.io_type),
    }


def _expect_io_settings(database: Database, pads: Mapping[str, UsedPad]) -> Iterator[_Expectation]:
    device = database.device
    io_types = dict.fromkeys(device.bank_tiles, _DEFAULT_IO_TYPE)
    io_types |= {device.pin_bank[name]: _INPUT_BANK_IO_TYPE for name in pads}
    io_types |= {device.pin_bank[name]: pad.io_type for name, pad in pads.items() if pad.is_output}
    banks = {bank: _get_bank_settings(io_type) for bank, io_type in io_types.items()}
    for name, pad in pads.items():
        table = database.get_table("IOB", pad.cell, pad.tile)
        bits = table.encode(_get_pad_settings(pad, banks[device.pin_bank[name]]))
        yield _Expectation(f"{pad.tile}/{pad.cell} (pin {pad.pin.site})", pad.tile, table, bits)
    for name in sorted(device.io_cfg.keys() & device.pin_bank.keys()):
        tile, cell = database.locate_pad(name)
        if cell in device[tile].bels:
            table = database.get_table("IOB", cell, tile)
            bits = table.encode(banks[device.pin_bank[name]])
            yield _Expectation(f"{tile}/{cell} (unused)", tile, table, bits)
    for bank, position in device.bank_tiles.items():
        tile, entries = Tile(*position), device.longval[device[position].ttyp]["BANK"].items()
        bank_entries = ((key[1:], bits) for key, bits in entries if key[0] == bank)
        table = SettingTable(device, "IOB", bank_entries)
        yield _Expectation(f"{tile}/BANK{bank}", tile, table, table.encode(banks[bank]))


def _expect_global_settings(database: Database) -> Iterator[_Expectation]:
    """The global reset is active low, and the configuration pins keep their dedicated function."""
    for kind, settings in _GLOBAL_SETTINGS.items():
        for tile in database.tiles:
            if kind in database.device.shortval.get(database.device[tile].ttyp, ()):
                table = database.get_table(kind, kind, tile)
                bits = frozenset().union(*map(table.encode, settings))
                yield _Expectation(f"{tile}/{kind}", tile, table, bits)
