"""The connections between clusters, and the timing arcs of a packed design."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from patchwire.boards.chips.json_cells import Cell, get_net

from .clusters import PackedNetlist

START, END = 0, 1  # the nodes at which all paths begin and end; every other node is a net
NO_CONNECTION = -1
_NO_ENDPOINTS = NO_CONNECTION, NO_CONNECTION

# Nanoseconds at speed grade 6, as nextpnr reports them. Other grades are nearly in proportion.
_LUT_NS, _CARRY_ENTRY_NS, _CARRY_PROPAGATE_NS, _CARRY_EXIT_NS = 0.24, 0.45, 0.07, 0.44
_CLOCK_TO_OUTPUT_NS = {"TRELLIS_FF": 0.52, "DP16KD": 0.98, "MULT18X18D": 0.74}
_UNREGISTERED_RAM_NS = 5.83
_SETUP_NS = {"DI": 0.13, "M": 0.0, "CE": 0.0, "LSR": 0.42}
_DEFAULT_SETUP_NS = 0.25
_NS_PER_SQRT_FANOUT = 0.04
_DEDICATED_PORTS = {"DI", "FCI", "WD", "WAD0", "WAD1", "WAD2", "WAD3"}
_CLOCK_PORTS = ("CLK", "WCK", "CLKA", "CLKB", "CLK0")
_RAM_WRITE_OUTPUTS = {"D0": "WADO0", "B0": "WADO1", "C0": "WADO2", "A0": "WADO3"}
_RAM_WRITE_OUTPUTS |= {"C1": "WDO0", "A1": "WDO1", "D1": "WDO2", "B1": "WDO3"}
_LINK_SLACK = 1 / 6  # of the link's period, for each end of a path that its slower clock drives


class TimingGraph(NamedTuple):
    """A connection runs from a net's driver to one of its sinks."""

    source: np.ndarray  # clusters; the connections of a net are consecutive
    sink: np.ndarray
    net_starts: np.ndarray
    # The timing arcs, in topological order.
    tail_nodes: np.ndarray
    head_nodes: np.ndarray
    connection: np.ndarray
    fixed_ns: np.ndarray

    @classmethod
    def from_netlist(cls, netlist: PackedNetlist, core_clock: int, link_mhz: float) -> TimingGraph:
        cells = [
            (netlist.cells[name], cluster) for name, cluster in netlist.cluster_indices.items()
        ]
        drivers = {bit: cluster for cell, cluster in cells for _, bit in _list_pins(cell, "output")}
        nodes: dict[int | None, int] = {bit: index for index, bit in enumerate(drivers, END + 1)}
        arcs, endpoints = [], []
        for cell, cluster in cells:
            for port, input_net, output_net, delay_ns in _iterate_arcs(
                cell, core_clock, 1000 / link_mhz
            ):
                if input_net is None or input_net in nodes:
                    arcs.append((nodes.get(input_net, START), nodes.get(output_net, END), delay_ns))
                    endpoints.append(
                        (drivers[input_net], cluster)
                        if input_net and port not in _DEDICATED_PORTS
                        else _NO_ENDPOINTS
                    )
        tail_nodes, head_nodes, fixed_ns = (np.array(column) for column in zip(*arcs, strict=True))
        clusters = np.array(endpoints)
        is_routed = clusters[:, 0] != NO_CONNECTION
        connections, connection_indices = np.unique(
            np.c_[tail_nodes, clusters][is_routed], axis=0, return_inverse=True
        )
        connection = np.full(len(tail_nodes), NO_CONNECTION)
        connection[is_routed] = connection_indices.ravel()
        fanout = np.bincount(connections[:, 0], minlength=len(nodes) + END + 1)
        fixed_ns += is_routed * _NS_PER_SQRT_FANOUT * np.sqrt(fanout[tail_nodes])
        order = np.argsort(_compute_node_depths(tail_nodes, head_nodes)[tail_nodes], kind="stable")
        indices = (*connections.T[1:], np.r_[0, fanout[fanout > 0].cumsum()])
        indices += (tail_nodes[order], head_nodes[order], connection[order])
        return cls._make([*(array.astype(np.int32) for array in indices), fixed_ns[order]])


def _list_pins(cell: Cell, direction: str) -> list[tuple[str, int]]:
    return [
        (port, bits[0])
        for port, bits in cell["connections"].items()
        if bits and cell["port_directions"][port] == direction and port not in _CLOCK_PORTS
    ]


def _iterate_arcs(
    cell: Cell, core_clock: int, link_ns: float
) -> Iterator[tuple[str, int | None, int | None, float]]:
    """Yield each arc's input port, input net, output net and delay. None is a register."""
    cell_type, outputs = cell["type"], _list_pins(cell, "output")

    def get_slack_ns(*ports: str) -> float:
        return 0 if core_clock in (get_net(cell, port) for port in ports) else _LINK_SLACK * link_ns

    if cell_type in _CLOCK_TO_OUTPUT_NS:
        is_unregistered = cell_type == "DP16KD" and cell["parameters"].get("REGMODE_B") != "OUTREG"
        delay_ns = _UNREGISTERED_RAM_NS if is_unregistered else _CLOCK_TO_OUTPUT_NS[cell_type]
        for _, bit in outputs:
            yield "", None, bit, delay_ns - get_slack_ns("CLK", "CLKB", "CLK0")
    for port, bit in _list_pins(cell, "input"):
        if cell_type == "TRELLIS_RAMW" or (cell_type == "TRELLIS_COMB" and port[0] != "W"):
            for output, output_net in outputs:
                if cell_type == "TRELLIS_COMB" or output == _RAM_WRITE_OUTPUTS[port]:
                    yield port, bit, output_net, _get_combinational_delay_ns(port, output)
        else:
            is_read_port = cell_type == "DP16KD" and port.startswith(("ADB", "CEB", "OCE"))
            clocks = ("CLKB",) if is_read_port else ("CLK", "WCK", "CLKA", "CLK0")
            yield port, bit, None, _SETUP_NS.get(port, _DEFAULT_SETUP_NS) - get_slack_ns(*clocks)


def _get_combinational_delay_ns(port: str, output: str) -> float:
    if port == "FCI":
        return _CARRY_PROPAGATE_NS if output == "FCO" else _CARRY_EXIT_NS
    return {"F": _LUT_NS, "FCO": _CARRY_ENTRY_NS}.get(output, 0.0)


def _compute_node_depths(tail_nodes: np.ndarray, head_nodes: np.ndarray) -> np.ndarray:
    """Return the maximum number of arcs on a path to each node."""
    depths = np.zeros(max(tail_nodes.max(), head_nodes.max()) + 1, int)
    changed = np.ones(len(depths), bool)
    while (is_active := changed[tail_nodes]).any():
        previous_depths = depths.copy()
        np.maximum.at(depths, head_nodes[is_active], depths[tail_nodes[is_active]] + 1)
        changed = depths != previous_depths
    return depths
