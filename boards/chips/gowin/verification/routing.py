"""Decodes the routing multiplexers of a Gowin bitstream, and traces wires to their drivers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from patchwire.boards.verification.netlist import ONE, ZERO, Net
from patchwire.errors import VerificationError

from .bitstream import Bitstream
from .database import Bit, Database, Tile

_CONSTANTS = {"VCC": ONE, "VSS": ZERO}
# A direction, a length, a track, and the distance from the tile that drives the wire.
_SPAN_WIRE = re.compile(r"([NSEW])([128])(\d)([1248])")
_STEPS = {"N": (-1, 0), "S": (1, 0), "E": (0, 1), "W": (0, -1)}
_OPPOSITES = {"N": "S", "S": "N", "E": "W", "W": "E"}


class Wire(NamedTuple):
    tile: Tile
    name: str

    def __str__(self) -> str:
        return f"{self.tile}/{self.name}"


@dataclass(frozen=True, eq=False)
class Multiplexer:
    output: str
    sources: dict[frozenset[Bit], list[str]]  # by the bits that select them


class Interconnect:
    """The wires and multiplexers of a die."""

    def __init__(self, database: Database) -> None:
        self.device = device = database.device
        self._roots: dict[Wire, Wire] = {}
        self._multiplexers: dict[int, dict[Bit, Multiplexer]] = {}
        for _, members in device.nodes.values():
            self._join_wires([Wire(Tile(row, column), name) for row, column, name in members])
        # The top end of each long wire that has a driver at both ends, by its bottom end.
        self.long_wire_tops: dict[Wire, Wire] = {}
        for (_, column, track), segment in device.segments.items():
            top, bottom = (
                Wire(Tile(segment[f"{end}_row"], column), segment[f"{end}_wire"])
                for end in ("top", "bottom")
            )
            self.long_wire_tops[bottom] = top
            trunk, branch = ("LT01", "LBO0") if track < 4 else ("LT04", "LBO1")
            rows = range(segment["min_y"], segment["max_y"] + 1)
            columns = range(segment["min_x"], segment["max_x"] + 1)
            self._join_wires([top, bottom, *(Wire(Tile(row, column), trunk) for row in rows)])
            for row in rows:
                taps = (Wire(Tile(row, tap), f"LB{track}1") for tap in columns)
                self._join_wires([Wire(Tile(row, column), branch), *taps])

    def _join_wires(self, wires: list[Wire]) -> None:
        """The root is a multiplexer's output if there is one, as it may have a default source."""
        root = min(wires, key=lambda wire: (wire.name not in self.device[wire.tile].pips, wire))
        self._roots |= dict.fromkeys(wires, root)

    def get_root(self, wire: Wire) -> Wire:
        """Return the canonical name among a conductor's aliases."""
        if not (span := _parse_span_wire(wire.name)):
            return self._roots.get(wire, wire)
        direction, length, track, distance = span
        row_step, column_step = _STEPS[direction]
        row, column = wire.tile.row - row_step * distance, wire.tile.column - column_step * distance
        tile = Tile(_reflect_index(row, self.device.rows), _reflect_index(column, self.device.cols))
        if length == "1" and track in "12":  # these run both ways from their driver
            return Wire(tile, f"{'SN' if row_step else 'EW'}{track}0")
        if tile != (row, column):
            direction = _OPPOSITES[direction]
        return Wire(tile, f"{direction}{length}{track}0")

    def is_shared(self, wire: Wire) -> bool:
        return wire in self._roots

    def get_multiplexers(self, tile: Tile) -> dict[Bit, Multiplexer]:
        """Return the multiplexer that each routing bit of ``tile`` belongs to."""
        data = self.device[tile]
        if data.ttyp not in self._multiplexers:
            by_bit = self._multiplexers.setdefault(data.ttyp, {})
            for output, sources in (*data.pips.items(), *data.clock_pips.items()):
                multiplexer = Multiplexer(output, {})
                for source, bits in sources.items():
                    # These bits are set for every source that is not listed with them.
                    groups = data.alonenode.get(output, ())
                    bits = bits.union(*(extra for names, extra in groups if source not in names))
                    multiplexer.sources.setdefault(frozenset(bits), []).append(source)
                    by_bit |= dict.fromkeys(bits, multiplexer)
        return self._multiplexers[data.ttyp]

    def get_default_source(self, wire: Wire) -> Wire | None:
        """Return what a multiplexer selects when none of its bits is set."""
        sources = self.device[wire.tile].pips.get(wire.name, {})
        return next((Wire(wire.tile, name) for name, bits in sources.items() if not bits), None)


@cache
def load_interconnect(database: Database) -> Interconnect:
    return Interconnect(database)


@cache
def _parse_span_wire(name: str) -> tuple[str, str, str, int] | None:
    match = _SPAN_WIRE.fullmatch(name)
    return (match[1], match[2], match[3], int(match[4])) if match else None


def _reflect_index(index: int, count: int) -> int:
    """A wire that reaches the edge of the die turns back."""
    return -1 - index if index < 0 else min(index, 2 * count - 1 - index)


class Routing:
    """The connections that a bitstream makes.

    Attributes
    ----------
    selections : the source of each multiplexer that has a set bit, by its output
    """

    def __init__(self, bitstream: Bitstream) -> None:
        self.interconnect = load_interconnect(bitstream.database)
        self.selections: dict[Wire, Wire] = {}
        self._drivers: dict[Wire, Wire] = {}  # the output of the active multiplexer, by root
        self._nets: dict[Wire, Net] = {}
        for tile in bitstream.database.tiles:
            for output, source in self._decode_tile(bitstream, tile):
                root = self.interconnect.get_root(output)
                if root in self._drivers:
                    other = self.selections[self._drivers[root]]
                    raise VerificationError(f"{output} has two drivers, {source} and {other}")
                self._drivers[root], self.selections[output] = output, source
        self._check_long_wires(bitstream)

    def _decode_tile(self, bitstream: Bitstream, tile: Tile) -> Iterator[tuple[Wire, Wire]]:
        multiplexers, groups = self.interconnect.get_multiplexers(tile), defaultdict(list)
        for bit in bitstream.get_set_bits(tile):
            if multiplexer := multiplexers.get(bit):
                groups[multiplexer].append(bit)
        for multiplexer, bits in groups.items():
            output = Wire(tile, multiplexer.output)
            names = multiplexer.sources.get(bitstream.read_bits(tile, bits), [])
            sources = [Wire(tile, name) for name in names]
            if len(sources) > 1:  # a tile type lists four clock spines, and each tile meets one
                sources = list(filter(self.interconnect.is_shared, sources))
            if len(sources) != 1:
                raise VerificationError(f"{output} has routing bits that select no single driver")
            yield output, sources[0]

    def _check_long_wires(self, bitstream: Bitstream) -> None:
        """The top end drives a long wire, even with no source selected, unless it is isolated."""
        for bottom, top in self.interconnect.long_wire_tops.items():
            for _, mask in self.interconnect.device[top.tile].alonenode_6.get(top.name, ()):
                bits = bitstream.read_bits(top.tile, mask)
                if bottom in self.selections and bits != mask:
                    raise VerificationError(f"{bottom} has two drivers, as {top} is not isolated")
                if bottom not in self.selections and bits:
                    raise VerificationError(f"{top} is isolated from a wire with no other driver")

    def trace_wire(self, wire: Wire) -> Net:
        """Return the constant that drives ``wire``, or else the root of the wire at its origin."""
        path: dict[Wire, None] = {}
        while (net := _CONSTANTS.get(wire.name)) is None:
            root = self.interconnect.get_root(wire)
            if (net := self._nets.get(root)) is not None:
                break
            if root in path:
                raise VerificationError(f"{root} is in a routing loop")
            path[root] = None
            if root in self._drivers:
                wire = self.selections[self._drivers[root]]
            elif default := self.interconnect.get_default_source(root):
                wire = default
            else:
                net = root
                break
        self._nets |= dict.fromkeys(path, net)
        return net
