"""Traces the routing of an iCE40 bitstream from a cell's input back to its driver."""

import numpy as np

from patchwire.boards.chips.ice40.bitstream import Configuration
from patchwire.boards.chips.ice40.database import Location
from patchwire.boards.verification.netlist import ZERO, Net
from patchwire.errors import VerificationError

_GLOBAL_PREFIX = "glb_netwk_"
# Wires that only connect other wires. Any other wire that a switch drives is a cell's input.
_INTERCONNECT_PREFIXES = ("sp4_", "sp12_", "span4_", "span12_", "local_", "glb2local_")


def get_global_net(index: int) -> Net:
    return f"{_GLOBAL_PREFIX}{index}"


class Routing:
    """A net is the ``Location`` of the wire that its driver's output is on, or a global net.

    Attributes
    ----------
    sources : for each wire that a switch drives, the wire that it selects
    """

    def __init__(self, configuration: Configuration) -> None:
        database = configuration.database
        switches, pips = database.switches, database.pips
        values = np.zeros(len(switches), np.int16)
        for index, (rows, columns) in enumerate(switches["bits"].transpose(1, 2, 0)):
            bits = configuration.bits[switches["x"], switches["y"], rows, columns]
            values = np.where(index < switches["bit_count"], 2 * values + bits, values)
        # Pips with no bits are nextpnr's model of a LUT's input permutations.
        active_pips = pips[(pips["value"] != 0) & (pips["value"] == values[pips["switch"]])]
        active = switches[active_pips["switch"]]
        for index in range(active["bits"].shape[1]):
            used = active[index < active["bit_count"]]
            configuration.undecoded_bits[used["x"], used["y"], *used["bits"][:, index].T] = 0

        enabled_buffers = _read_column_buffers(configuration)
        self.sources: dict[Location, Location] = {}
        fields = active_pips["source"], active_pips["sink"], active["x"], active["y"]
        for source_index, sink_index, x, y in np.column_stack(fields).tolist():
            source, sink = database.get_wire(source_index), database.get_wire(sink_index)
            if sink in self.sources:
                raise VerificationError(
                    f"{sink} has two drivers, {self.sources[sink]} and {source}"
                )
            if source.name.startswith(_GLOBAL_PREFIX) and source.name not in enabled_buffers[x, y]:
                raise VerificationError(f"{sink} reads {source.name}, whose column buffer is off")
            self.sources[sink] = source
        self._unread_inputs = {
            wire for wire in self.sources if not wire.name.startswith(_INTERCONNECT_PREFIXES)
        }

    def trace_input(self, wire: Location, default: Net = ZERO) -> Net:
        """Return the net on a cell's input ``wire``, or ``default`` if nothing is routed to it."""
        if wire not in self.sources:
            return default
        self._unread_inputs.discard(wire)
        source, visited = self.sources[wire], set()
        while source in self.sources and source.name.startswith(_INTERCONNECT_PREFIXES):
            if source in visited:
                raise VerificationError(f"{wire} is driven by a routing loop through {source}")
            visited.add(source)
            source = self.sources[source]
        return source.name if source.name.startswith(_GLOBAL_PREFIX) else source

    def check_all_inputs_traced(self) -> None:
        """A route to a block that is not modelled, such as warm boot, could have any effect."""
        for wire in sorted(self._unread_inputs):
            raise VerificationError(f"{wire} is routed, but is no input of a supported cell")


def _read_column_buffers(configuration: Configuration) -> dict[tuple[int, int], set[str]]:
    """Return the names of the global networks that reach each tile."""
    database = configuration.database
    enabled_buffers: dict[tuple[int, int], set[str]] = {}
    names = [f"{_GLOBAL_PREFIX}{index}" for index in range(len(database.global_networks))]
    for x in range(len(database.tile_types)):
        for buffer_y, rows in configuration.die.column_buffer_rows.items():
            enabled = {
                name
                for name in names
                if configuration.read_setting(x, buffer_y, f"ColBufCtrl.{name}")
            }
            enabled_buffers |= {(x, y): enabled for y in rows}
    return enabled_buffers
