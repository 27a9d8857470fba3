"""Static timing analysis of a routed iCE40 design, with IceStorm's delays.

nextpnr's own analysis is optimistic. It takes 0.1 ns for a DSP's clock-to-output time and for the
set-up time of every RAM, DSP and reset input. It also times a LUT by its logical inputs, although
its router may move the fastest of them to the slowest pin.
"""

from collections import defaultdict
from collections.abc import Mapping
from graphlib import TopologicalSorter
from typing import Any

from patchwire.boards.toolchain.truth_tables import CONSTANT_COUNT, reduce_table

from .database import Database
from .delays import CLOCK_JITTER_PS

type Wire = str  # as in nextpnr, such as "X1/Y2/lutff_0:out"

# For each hard block, IceStorm's cell and the clocked ports, by clock. The other inputs are tied.
_HARD_BLOCKS = {
    "ICESTORM_RAM": (
        "SB_RAM40_4K",
        {"RCLK": ("RDATA", "RADDR", "RCLKE", "RE"), "WCLK": ("WADDR", "WCLKE", "WDATA", "WE")},
    ),
    "ICESTORM_SPRAM": (
        "SB_SPRAM256KA",
        {"CLOCK": ("DATAOUT", "ADDRESS", "CHIPSELECT", "DATAIN", "WREN")},
    ),
    "ICESTORM_DSP": ("SB_MAC16", {"CLK": ("O", "A", "B", "CE")}),
}
# The multiplexer that drives a wire, by the start of the wire's name. The first match applies.
_MULTIPLEXERS = {
    ("sp12_", "span12_"): "Odrv12",
    ("local_",): "LocalMux",
    ("glb2local_",): "Glb2LocalMux",
    ("carry_in_mux",): "ICE_CARRY_IN_MUX",
    ("lutff_global:cen", "ram:RCLKE", "ram:WCLKE"): "CEMux",
    ("lutff_global:s_r", "ram:RE", "ram:WE"): "SRMux",
    ("fabout", "io_"): "IoInMux",
}


def _classify_switch(source_name: str, sink_name: str) -> str:
    """Return IceStorm's cell for a switch. Like nextpnr, it assumes the full length of a span."""
    if not sink_name.startswith(("sp4_", "span4_")):
        matches = (cell for starts, cell in _MULTIPLEXERS.items() if sink_name.startswith(starts))
        return next(matches, "InMux")
    if source_name.startswith(("sp12_", "span12_")):
        return "Sp12to4"
    if source_name.startswith("span4_"):
        return "IoSpan4Mux"
    if not source_name.startswith("sp4_"):
        return "Odrv4"
    return "Span4Mux_h4" if sink_name.startswith("sp4_h_") else "Span4Mux_v4"


def compute_fmax_mhz(
    module: Mapping[str, Any], database: Database, delays_ps: Mapping[str, int]
) -> dict[str, float]:
    """Return the maximum frequency of each clock net of nextpnr's routed ``module``.

    Only paths within one clock domain count, and the clock has no skew.
    """
    graph = _TimingGraph(module, database, delays_ps)
    arrivals: dict[Wire, dict[str, int]] = defaultdict(dict)
    for wire, clock, delay in graph.start_points:
        arrivals[wire][clock] = delay + CLOCK_JITTER_PS
    for wire in TopologicalSorter(graph.arcs).static_order():
        for source, delay in graph.arcs.get(wire, {}).items():
            for clock, arrival in arrivals[source].items():
                arrivals[wire][clock] = max(arrivals[wire].get(clock, 0), arrival + delay)
    periods: dict[str, int] = defaultdict(int)
    for wire, clock, setup in graph.end_points:
        if clock in arrivals[wire]:
            periods[clock] = max(periods[clock], arrivals[wire][clock] + setup)
    return {clock: 1e6 / period for clock, period in periods.items()}


class _TimingGraph:
    """The nodes are physical wires.

    Attributes
    ----------
    arcs : by sink and source, the delay
    start_points : each a wire, its clock and its clock-to-output time
    end_points : each a wire, its clock and its set-up time
    """

    def __init__(
        self, module: Mapping[str, Any], database: Database, delays_ps: Mapping[str, int]
    ) -> None:
        self.arcs: dict[Wire, dict[Wire, int]] = defaultdict(dict)
        self.start_points: list[tuple[Wire, str, int]] = []
        self.end_points: list[tuple[Wire, str, int]] = []
        self._delays = delays_ps
        self._lut_pins: dict[Wire, Wire] = {}  # the physical pin of each logical input
        self._net_names = {net["bits"][0]: name for name, net in module["netnames"].items()}
        self._global_wires: dict[int, Wire] = {}
        for net in module["netnames"].values():
            self._add_net(net)
        bels = {str(bel.location): bel for kind in database.hard_blocks.values() for bel in kind}
        for cell in module["cells"].values():
            location = cell["attributes"]["NEXTPNR_BEL"]
            tile = location.rpartition("/")[0]
            if cell["type"] == "ICESTORM_LC":
                self._add_logic_cell(cell, tile, int(location[-1]))
            elif cell["type"] == "SB_GB":
                for net in cell["connections"]["GLOBAL_BUFFER_OUTPUT"]:
                    delay = delays_ps["ICE_GB"] + delays_ps["GlobalMux"]
                    self.arcs[self._global_wires[net]][f"{tile}/fabout"] = delay
            elif cell["type"] in _HARD_BLOCKS:
                self._add_hard_block(cell, bels[location].ports)

    def _add_net(self, net: Mapping[str, Any]) -> None:
        """``ROUTING`` lists wire;pip;strength, and a pip is ``tile/x.y.source.->.x.y.sink``."""
        fields, sources = net["attributes"].get("ROUTING", "").split(";"), {}
        for wire, pip in zip(fields[::3], fields[1::3], strict=False):
            if pip:
                x, y, name = pip.rpartition("/")[2].split(".")[:3]
                sources[wire] = f"X{x}/Y{y}/{name}"
            elif "glb_netwk_" in wire:
                self._global_wires[net["bits"][0]] = wire
        for wire, source in sources.items():
            if wire.endswith("_lut"):
                self._lut_pins[wire] = source
            elif source.endswith("_lut"):  # a route through an unused LUT
                self._add_lut_arc(sources[source], wire)
            else:
                switch = _classify_switch(source.rpartition("/")[2], wire.rpartition("/")[2])
                self.arcs[wire][source] = self._delays[switch]

    def _add_lut_arc(self, pin: Wire, output: Wire) -> None:
        self.arcs[output][pin] = self._delays[f"LogicCell40 in{pin[-1]} lcout"]

    def _add_logic_cell(self, cell: Mapping[str, Any], tile: str, index: int) -> None:
        delays, prefix = self._delays, f"{tile}/lutff_{index}"
        table, has_carry, has_flip_flop = (
            int(cell["parameters"][name], 2) for name in ("LUT_INIT", "CARRY_ENABLE", "DFF_ENABLE")
        )
        if has_carry:
            carry = f"{tile}/lutff_{index - 1}:cout" if index else f"{tile}/carry_in_mux"
            inputs = {"carryin": carry, "in1": f"{prefix}:in_1", "in2": f"{prefix}:in_2"}
            for name, wire in inputs.items():
                self.arcs[f"{prefix}:cout"][wire] = delays[f"LogicCell40 {name} carryout"]
        # The LUT may ignore inputs that only the carry uses. One that is not routed is low.
        pins = {
            CONSTANT_COUNT + input_index: self._lut_pins.get(f"{prefix}:in_{input_index}_lut", "")
            for input_index in range(4)
        }
        variables = tuple(variable if pin else 0 for variable, pin in pins.items())
        used_pins = [pins[variable] for variable in reduce_table(table, variables)[0]]
        if not has_flip_flop:
            for pin in used_pins:
                self._add_lut_arc(pin, f"{prefix}:out")
            return
        clock = self._get_clock(cell, "CLK")
        self.start_points.append((f"{prefix}:out", clock, delays["LogicCell40 clk lcout"]))
        inputs = {"ce": f"{tile}/lutff_global:cen", "sr": f"{tile}/lutff_global:s_r"}
        inputs |= {f"in{pin[-1]}": pin for pin in used_pins}
        self.end_points += [
            (wire, clock, delays[f"LogicCell40 {name}"]) for name, wire in inputs.items()
        ]

    def _add_hard_block(self, cell: Mapping[str, Any], ports: Mapping[str, Any]) -> None:
        cell_name, clocked_ports = _HARD_BLOCKS[cell["type"]]
        for clock_port, port_names in clocked_ports.items():
            clock = self._get_clock(cell, clock_port)
            for port in port_names:
                wires = map(str, ports[port])
                if delay := self._delays.get(f"{cell_name} {clock_port} {port}"):
                    self.start_points += [(wire, clock, delay) for wire in wires]
                else:
                    setup = self._delays[f"{cell_name} {port}"]
                    self.end_points += [(wire, clock, setup) for wire in wires]

    def _get_clock(self, cell: Mapping[str, Any], port: str) -> str:
        (net,) = cell["connections"][port]
        return self._net_names[net]
