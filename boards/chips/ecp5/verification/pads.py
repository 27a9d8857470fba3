"""Checks the electrical settings of all an ECP5's pads against the pin constraints."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from patchwire.boards.chips.base import Pin
from patchwire.errors import VerificationError

from .bitstream import Configuration, encode_settings
from .database import Device, Tile

_PAD_SETTINGS = ("PIO", "IOLOGIC")
_SINGLE_ENDED = re.compile(r"LV(?:CMOS|TTL)(\d)(\d)")


@dataclass(frozen=True)
class PadSite:
    row: int
    column: int
    letter: str

    @classmethod
    def from_pin(cls, device: Device, package: str, pin: Pin) -> PadSite:
        if (site := device.pads["packages"][package].get(pin.site)) is None:
            raise VerificationError(f"the {package} package has no pin {pin.site}")
        return cls(site["row"], site["col"], site["pio"])

    def get_tiles(self, device: Device) -> list[Tile]:
        if 0 < self.row < device.last_row:
            locations = [(self.row + offset, self.column) for offset in range(3)]
        else:
            rows = (0, 1) if self.row == 0 else (self.row,)
            locations = [(row, self.column + (self.letter == "B")) for row in rows]
        tiles = (tile for location in locations for tile in device.tiles.get(location, ()))
        return [tile for tile in tiles if f"PIO{self.letter}.BASE_TYPE" in tile.type.enums]

    def get_bank(self, device: Device) -> int:
        banks = {(p["row"], p["col"], p["pio"]): p["bank"] for p in device.pads["pio_metadata"]}
        return banks[self.row, self.column, self.letter]


def _get_settings(attributes: Mapping[str, str], is_output: bool) -> Iterator[tuple[str, str]]:
    """Yield a single-ended pad's settings in the order in which nextpnr writes them."""
    io_type = attributes.get("IO_TYPE", "LVCMOS33")
    yield "BASE_TYPE", f"{'OUTPUT' if is_output else 'INPUT'}_{io_type}"
    if not is_output:
        yield "HYSTERESIS", attributes.get("HYSTERESIS", "ON")
    for name in "SLEWRATE", "PULLMODE", "CLAMP", "DRIVE", "OPENDRAIN":
        if name in attributes and (name != "DRIVE" or io_type == "LVCMOS33"):
            yield name, attributes[name]


def check_pads(configuration: Configuration, pads: Sequence[tuple[Pin, PadSite, bool]]) -> None:
    """``pads`` gives each constrained pin, its site, and whether it is an output.

    The settings of a differential or referenced pin, and of those in its tiles, are not checked.
    """
    device = configuration.device
    all_tiles = [tile for tiles in device.tiles.values() for tile in tiles]
    expected: dict[Tile, list[tuple[str, str]]] = defaultdict(list)
    site_names: dict[Tile, list[str]] = defaultdict(list)
    unchecked_tiles: set[Tile] = set()
    for pin, site, is_output in pads:
        voltage = _SINGLE_ENDED.fullmatch(pin.attrs.get("IO_TYPE", "LVCMOS33"))
        for tile in site.get_tiles(device):
            settings = _get_settings(pin.attrs, is_output)
            expected[tile] += ((f"PIO{site.letter}.{name}", value) for name, value in settings)
            site_names[tile].append(pin.site)
            if not voltage:
                unchecked_tiles.add(tile)
        if voltage and is_output:
            bank = site.get_bank(device)
            tiles = [tile for tile in all_tiles if tile.type_name.startswith(f"BANKREF{bank}")]
            if configuration.read_enum(tiles, "BANK.VCCIO") != "{}V{}".format(*voltage.groups()):
                raise VerificationError(f"bank {bank} has a wrong voltage for pin {pin.site}")
    for tile in all_tiles:
        name = f"R{tile.row}C{tile.column}/PIO"
        if tile not in expected:
            if _has_output(configuration, tile):
                raise VerificationError(f"{name} drives a pin that the constraints do not name")
        elif tile not in unchecked_tiles and not _matches_settings(
            configuration, tile, expected[tile]
        ):
            pins = " or ".join(site_names[tile])
            raise VerificationError(f"{name} has a wrong direction or setting for pin {pins}")


def _matches_settings(
    configuration: Configuration, tile: Tile, settings: list[tuple[str, str]]
) -> bool:
    """ecppack writes the defaults last, and they can clear a bit of an explicit setting."""
    defaults = [
        (name, setting.default)
        for name, setting in sorted(tile.type.enums.items())
        if name.startswith(_PAD_SETTINGS) and name not in dict(settings) and setting.default
    ]
    actual = configuration.get_set_bits(tile, tile.type.get_setting_bits(_PAD_SETTINGS))
    return actual == encode_settings(tile, settings + defaults)


def _has_output(configuration: Configuration, tile: Tile) -> bool:
    names = [name for letter in "ABCD" if (name := f"PIO{letter}.BASE_TYPE") in tile.type.enums]
    if not names or not configuration.get_tile_bits(tile).any():
        return False
    return any(
        pattern and configuration.get_set_bits(tile, pattern) == pattern.keys()
        for name in names
        for option, pattern in tile.type.enums[name].options.items()
        if option.startswith(("OUTPUT", "BIDIR"))
    )
