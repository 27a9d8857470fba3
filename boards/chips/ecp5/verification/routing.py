"""Decodes an ECP5's routing multiplexers, and traces each wire back to its driver."""

import re
from collections import defaultdict
from functools import cache

import numpy as np

from patchwire.boards.verification.netlist import ONE, ZERO, Net
from patchwire.errors import VerificationError

from .bitstream import Configuration
from .database import Pattern, Tile, load_tile_type

type Wire = tuple[int, int, str]  # a row, a column and a name
type Source = Wire | Net  # a wire, ZERO, ONE or _CONFLICT

_CONFLICT = "conflict"
_MAX_HOPS = 1000
_RELATIVE_NAME = re.compile(r"(?:([NS])(\d+))?(?:([EW])(\d+))?_(.*)")
_CLOCK_WIRE = re.compile(r"G_(HPBX|VPTX|HPRX)(\d\d)00")
_CLOCK_BUFFER = re.compile(r"G_CLKO_([LRTB])DCC(\w+)")
# These blocks share their wires with others, and no design uses them. JP<n> is the ALU's result.
_UNUSED_OUTPUT = re.compile(r"(_MULT9|_PRADD9|_PRADD18|_ALU24|_ALU54|_CIBTEST|JP\d+)$")


@cache
def _parse_wire_name(name: str, die: str) -> tuple[int | None, int, str] | None:
    """Return the row and column offsets and the base name. A chip-wide wire has no row offset."""
    if name[2:4] == "K_":
        return _parse_wire_name(name[4:], die) if name.startswith(die) else None
    if name.startswith("G_") and not _CLOCK_WIRE.match(name):
        return None, 0, name
    if not (match := _RELATIVE_NAME.fullmatch(name)):
        return 0, 0, name
    vertical, rows, horizontal, columns, base_name = match.groups("0")
    row_offset = -int(rows) if vertical == "N" else int(rows)
    return row_offset, -int(columns) if horizontal == "W" else int(columns), base_name


@cache
def get_multiplexer_options(type_name: str) -> dict[str, dict[str, Pattern]]:
    """Return each multiplexer's sources by its sink. ``"0"`` and ``"1"`` are constants."""
    tile_type = load_tile_type(type_name)
    multiplexers = {sink: setting.options for sink, setting in tile_type.multiplexers.items()}
    for name, setting in tile_type.enums.items():
        if match := re.fullmatch(r"CIB\.(\w+)MUX|SLICE(.)\.([A-DM][01]|CE|WRE)MUX", name):
            sink = match[1] or _get_slice_wire("ABCD".index(match[2]), match[3])
            for level in setting.options.keys() & ({"0", "1"} if match[1] else {"1"}):
                # The database calls the one constant of these wires 0, but it is high.
                is_high = level == "1" or sink.startswith(("JCLK", "JLSR"))
                multiplexers.setdefault(sink, {})["1" if is_high else "0"] = setting.options[level]
    if type_name == "PLC2":  # in carry mode, these multiplexers' bits are INJECT1
        for index in range(8):
            del multiplexers[f"F{index}"]
    return multiplexers


def _get_slice_wire(slice_index: int, pin: str) -> str:
    if pin == "WRE":
        return "LSR1"
    return f"CE{slice_index}" if pin == "CE" else f"{pin[0]}{2 * slice_index + int(pin[1])}"


def format_wire(wire: Wire) -> str:
    return "R{}C{}/{}".format(*wire)


class Routing:
    """A multiplexer must have exactly the bits of one source: any more could short two."""

    def __init__(self, configuration: Configuration) -> None:
        self._configuration, self._device = configuration, configuration.device
        self._die = f"{max(int(self._device.part[-3:-1]), 25)}K_"  # the 12F is the 25F's die
        self.sources: dict[Wire, Source] = {}  # of the wires whose multiplexers have a set bit
        self._drivers: dict[Wire, Wire | Net] = {}
        # By the sink's base name: the tile type, the sink's offset in it, and the source's name.
        self._default_sources: dict[str, list[tuple[str, int | None, int, str]]] = defaultdict(list)
        self._tiles_by_type: dict[str, list[Tile]] = defaultdict(list)
        for tiles in self._device.tiles.values():
            for tile in tiles:
                self._tiles_by_type[tile.type_name].append(tile)
        for type_name, tiles in self._tiles_by_type.items():
            self._decode_multiplexers(type_name, tiles)

    def locate_wire(self, tile: Tile, name: str) -> Source | None:
        """Return the wire that ``tile`` calls ``name``, unless only other dies have it."""
        if name in (ZERO, ONE):
            return name
        if (parsed := _parse_wire_name(name, self._die)) is None:
            return None
        row_offset, column_offset, base_name = parsed
        if row_offset is None:
            return 0, 0, base_name
        return tile.row + row_offset, tile.column + column_offset, base_name

    def _decode_multiplexers(self, type_name: str, tiles: list[Tile]) -> None:
        tiles = [tile for tile in tiles if self._configuration.get_tile_bits(tile).any()]
        tile_bits = np.array([self._configuration.get_tile_bits(tile) for tile in tiles])
        defaults = [] if type_name == "PLC2" else [*load_tile_type(type_name).fixed_connections]
        for sink, options in get_multiplexer_options(type_name).items():
            bits = sorted({bit for pattern in options.values() for bit in pattern})
            sources_by_code = {
                sum(pattern.get(bit, 0) << index for index, bit in enumerate(bits)): source
                for source, pattern in options.items()
                if _parse_wire_name(source, self._die)
            }
            if 0 in sources_by_code:
                defaults.append((sink, sources_by_code[0]))
            if not (tiles and bits and _parse_wire_name(sink, self._die)):
                continue
            frames, columns = zip(*bits, strict=True)
            codes = tile_bits[:, frames, columns] @ (1 << np.arange(len(bits)))
            indices = np.flatnonzero(codes)
            for index, code in zip(indices.tolist(), codes[indices].tolist(), strict=True):
                wire = self.locate_wire(tiles[index], sink)
                assert isinstance(wire, tuple)
                is_valid = code in sources_by_code and wire not in self.sources
                source = self.locate_wire(tiles[index], sources_by_code[code]) if is_valid else None
                self.sources[wire] = source or _CONFLICT
        for sink, source_name in defaults:
            parsed = _parse_wire_name(sink, self._die)
            if parsed and not _UNUSED_OUTPUT.search(source_name):
                self._default_sources[parsed[2]].append((type_name, *parsed[:2], source_name))

    def find_driver(self, wire: Wire) -> Wire | Net:
        """Return a constant, or the first wire of the route, which a cell may or may not drive."""
        route: list[Wire] = []
        driver: Wire | Net = wire
        while isinstance(driver, tuple):
            if driver in self._drivers:
                driver = self._drivers[driver]
                break
            route.append(driver)
            source = self.sources.get(driver) or self._find_default_source(driver)
            if source == _CONFLICT:
                raise VerificationError(f"wire {format_wire(driver)} has conflicting drivers")
            if len(route) > _MAX_HOPS:
                raise VerificationError(f"wire {format_wire(driver)} is in a routing loop")
            if source is None:
                break
            driver = source
        self._drivers.update(dict.fromkeys(route, driver))
        return driver

    def _find_default_source(self, wire: Wire) -> Source | None:
        row, column, name = wire
        if name.startswith("G_") and (source := self._find_clock_source(wire)):
            return source
        sources = set()
        for type_name, row_offset, column_offset, source_name in self._default_sources.get(
            name, ()
        ):
            if row_offset is None:
                tiles = self._tiles_by_type[type_name]
            else:
                tiles = self._device.tiles.get((row - row_offset, column - column_offset), [])
            sources |= {self.locate_wire(t, source_name) for t in tiles if t.type_name == type_name}
        sources.discard(None)
        return _CONFLICT if len(sources) > 1 else next(iter(sources), None)

    def _find_clock_source(self, wire: Wire) -> Wire | None:
        """Follow the clock tree, which the tiles' descriptions leave out."""
        row, column, name = wire
        if buffer := _CLOCK_BUFFER.fullmatch(name):
            setting = f"DCC_{buffer[1]}{buffer[2]}.MODE"
            types = (name for name in self._tiles_by_type if "MID_" in name)
            tiles = [tile for type_name in types for tile in self._tiles_by_type[type_name]]
            if self._configuration.read_enum(tiles, setting) != "NONE":
                raise VerificationError(f"clock buffer {buffer[1]}DCC{buffer[2]} is gated")
            return 0, 0, name.replace("CLKO", "CLKI")
        if not (match := _CLOCK_WIRE.fullmatch(name)):
            return None
        regions = self._device.clock_regions
        (quadrant,) = (
            name
            for name, box in regions["quadrants"].items()
            if box["x0"] <= column <= box["x1"] and box["y0"] <= row <= box["y1"]
        )
        if match[1] == "HPRX":
            return 0, 0, f"G_{quadrant}PCLK{int(match[2])}"
        if match[1] == "VPTX":
            spine = regions["spines"].get(f"{quadrant}{column}")
            return (spine["y"], spine["x"], name) if spine else None
        (source,) = (
            (row, int(tap_name[1:]), f"{side.upper()}{name[1:]}")
            for tap_name, tap in regions["taps"].items()
            for side in "lr"
            if tap[f"{side}x0"] <= column <= tap[f"{side}x1"]
        )
        return source
