"""Apicula's description of a Gowin die, and the tables that map settings to configuration bits."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import resources
from itertools import accumulate, product
from typing import Any, NamedTuple

from apycula import attrids, chipdb

type Bit = tuple[int, int]  # row and column, from the top left corner of a tile
type Settings = Mapping[str, str | int]

# The IDs of the names and values of each kind of setting.
_SETTING_IDS = {
    "SLICE": (attrids.cls_attrids, attrids.cls_attrvals),
    "BSRAM": (attrids.bsram_attrids, attrids.bsram_attrvals),
    "PLL": (attrids.pll_attrids, attrids.pll_attrvals),
    "IOB": (attrids.iob_attrids, attrids.iob_attrvals),
    "CFG": (attrids.cfg_attrids, attrids.cfg_attrvals),
    "GSR": (attrids.gsr_attrids, attrids.gsr_attrvals),
}


class Tile(NamedTuple):
    row: int
    column: int

    def __str__(self) -> str:
        """The name that nextpnr uses."""
        return f"X{self.column}Y{self.row}"


class SettingTable:
    """The bits that configure one cell.

    An entry's bits are set if the cell has every setting whose code is in the entry's key, and
    none whose negated code is.
    """

    def __init__(self, device: Any, kind: str, entries: Iterable[tuple[Any, set[Bit]]]) -> None:
        self._codes = device.logicinfo[kind]
        self._name_ids, self._value_ids = _SETTING_IDS[kind]
        names = {name_id: name for name, name_id in self._name_ids.items()}
        names_by_code = {code: names.get(name_id) for (name_id, _), code in self._codes.items()}
        self._entries: dict[tuple[int, ...], set[Bit]] = {}
        self._masks: dict[str, set[Bit]] = {}
        for key, bits in entries:
            self._entries.setdefault(key, set()).update(bits)
            for name in filter(None, (names_by_code.get(abs(code)) for code in key if code)):
                self._masks.setdefault(name, set()).update(bits)
        self.mask: frozenset[Bit] = frozenset().union(*self._entries.values())

    def encode(self, settings: Settings) -> frozenset[Bit]:
        codes = {
            self._codes.get((self._name_ids[name], self._get_value_id(value)))
            for name, value in settings.items()
        }
        return frozenset(chipdb.get_table_fuses(codes, self._entries))

    def _get_value_id(self, value: str | int) -> int:
        return self._value_ids[value] if isinstance(value, str) else value

    def decode[T: str | int](self, bits: frozenset[Bit], name: str, values: Iterable[T]) -> T:
        """Return the first of ``values`` whose encoding is nearest to ``bits``."""
        mask = self._masks.get(name, set())
        return min(values, key=lambda value: len((self.encode({name: value}) ^ bits) & mask))

    def get_values(self, name: str) -> list[int]:
        """Return the ID of every value of the setting ``name``, and 0 for its unlisted default."""
        listed = (value for name_id, value in self._codes if name_id == self._name_ids[name])
        return sorted({0, *listed})

    def list_names(self, bits: Iterable[Bit]) -> str:
        """Name the settings that any of ``bits`` belongs to."""
        bits = set(bits)
        return " or ".join(name for name, mask in self._masks.items() if mask & bits) or "setting"


class Database:
    def __init__(self, part: str) -> None:
        self.part = part
        self.device = device = chipdb.load_chipdb(resources.files("apycula") / f"{part}.msgpack.xz")
        self.tiles = [Tile(*tile) for tile in product(range(device.rows), range(device.cols))]
        self.tops = [0, *accumulate(device[row, 0].height for row in range(device.rows))]
        self.lefts = [0, *accumulate(device[0, column].width for column in range(device.cols))]
        self._tables: dict[Any, SettingTable] = {}

    def find_tiles(self, cell: str) -> Iterator[Tile]:
        return (tile for tile in self.tiles if cell in self.device[tile].bels)

    def get_table(
        self, kind: str, name: str, tile: Tile, offsets: range = range(1)
    ) -> SettingTable:
        """Join the tables ``name`` of the tiles that are ``offsets`` columns from ``tile``."""
        device, (row, first) = self.device, tile
        parts = tuple(
            (device.grid[row][first + offset], self.lefts[first + offset] - self.lefts[first])
            for offset in offsets
        )
        if (name, parts) not in self._tables:
            tables = device.longval if kind == "IOB" else device.shortval
            entries = (
                (key, {(bit_row, bit_column + shift) for bit_row, bit_column in bits})
                for tile_type, shift in parts
                for key, bits in tables.get(tile_type, {}).get(name, {}).items()
            )
            self._tables[name, parts] = SettingTable(device, kind, entries)
        return self._tables[name, parts]

    def locate_pad(self, name: str) -> tuple[Tile, str]:
        """Return the tile and the cell of a pad that is named like ``IOR17A``."""
        side, index = name[2], int(name[3:-1]) - 1
        last_row, last_column = self.tiles[-1]
        tiles = {
            "T": (0, index),
            "B": (last_row, index),
            "L": (index, 0),
            "R": (index, last_column),
        }
        return Tile(*tiles[side]), f"IOB{name[-1]}"


@cache
def load_database(part: str) -> Database:
    return Database(part)
