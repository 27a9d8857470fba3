"""Extracts the netlist that an iCE40 bitstream configures.

The meaning of each setting is that of IceStorm's tile documentation, and of nextpnr's
``ice40/bitstream.cc`` for the UltraPlus.
"""

from collections.abc import Collection, Mapping
from itertools import product

import numpy as np

from patchwire.boards.chips.base import Pin
from patchwire.boards.chips.ice40 import cells
from patchwire.boards.chips.ice40.bitstream import UP5K_DIE, Configuration
from patchwire.boards.chips.ice40.cells import HardBlock, PllType
from patchwire.boards.chips.ice40.database import Bel, Location, TileType, group_bits
from patchwire.boards.verification.netlist import ONE, ZERO, Net, Netlist, Pad
from patchwire.errors import VerificationError

from .routing import Routing, get_global_net

# The positions of a logic cell's settings among its 20 bits.
LUT_BITS = (4, 14, 15, 5, 6, 16, 17, 7, 3, 13, 12, 2, 1, 11, 10, 0)
CARRY_BIT, FLIP_FLOP_BIT, SET_BIT, ASYNCHRONOUS_BIT = 8, 9, 18, 19
_CELLS_PER_TILE = 8
_PASS_INPUT_2 = sum(1 << bit for row, bit in enumerate(LUT_BITS) if row & 4)
# nextpnr leaves this tile of the UltraPlus blank, unless the DSP below it needs cell 0.
_BLANK_IP_TILE = (25, 14)

# Values of PIN_TYPE, with no register, latch or output enable.
_INPUT_PIN_TYPE, _OUTPUT_PIN_TYPE = 0b000001, 0b011001
_WEAK_PULL_UP_DISABLE = ("IoCtrl.cf_bit_39", "IoCtrl.cf_bit_35")  # UltraPlus only
_CLOCK_ENABLE_PORTS = ("CE", "RCLKE", "WCLKE")  # high when not routed; other inputs are low


def _get_input_wire(io_cell: Location) -> Location:
    return io_cell._replace(name=f"io_{io_cell.name[-1]}:D_IN_0")


def extract_netlist(configuration: Configuration, package: str, pins: Mapping[str, Pin]) -> Netlist:
    """``package`` has the name that the database gives it."""
    extractor = _Extractor(configuration, package)
    extractor.add_logic_tiles()  # first, as they drive the constant inputs of hard blocks
    extractor.add_block_rams()
    extractor.add_sprams()
    extractor.add_multipliers()
    extractor.add_pads(pins.values(), extractor.add_plls())
    extractor.add_global_buffers()
    extractor.check_ip_tiles()
    configuration.check_all_bits_decoded()
    extractor.routing.check_all_inputs_traced()
    return extractor.netlist


class _Extractor:
    def __init__(self, configuration: Configuration, package: str) -> None:
        self.netlist, self.routing = Netlist(), Routing(configuration)
        self._configuration, self._database = configuration, configuration.database
        self._read_setting = configuration.read_setting
        self._package_pins = self._database.get_package_pins(package)
        self._read_wires = set(self.routing.sources.values())

    def add_logic_tiles(self) -> None:
        for x, y in np.argwhere(self._database.tile_types == TileType.LOGIC).tolist():
            carry_input = Location(x, y, "carry_in_mux")
            carry = self.routing.trace_input(carry_input)
            if carry == ZERO and self._read_setting(x, y, "CarryInSet"):
                carry = ONE
            self.netlist.add_buffer(str(carry_input), carry, carry_input)
            for index in range(_CELLS_PER_TILE):
                carry = self._add_logic_cell(x, y, index, carry)

    def _add_logic_cell(self, x: int, y: int, index: int, carry_input: Net) -> Net:
        """Return the cell's carry output, which has a driver only if it is enabled."""
        name, bits = str(Location(x, y, f"lc{index}")), self._read_setting(x, y, f"LC_{index}")
        output, lut_output, carry_output, *input_wires = (
            Location(x, y, f"lutff_{index}:{pin}")
            for pin in ("out", "lout", "cout", "in_0", "in_1", "in_2", "in_3")
        )
        if not bits and output not in self._read_wires:
            return carry_output
        inputs = [self.routing.trace_input(wire) for wire in input_wires]
        table = sum((bits >> bit & 1) << row for row, bit in enumerate(LUT_BITS))
        self.netlist.add_lut(name, inputs, table, lut_output)
        if bits >> CARRY_BIT & 1:
            cells.add_carry(self.netlist, name, (*inputs[1:3], carry_input), carry_output)
        if bits >> ASYNCHRONOUS_BIT & 1:
            raise VerificationError(
                f"{name} has an asynchronous set or reset, which is unsupported"
            )
        if bits >> FLIP_FLOP_BIT & 1:
            if self._read_setting(x, y, "NegClk"):
                raise VerificationError(f"{name} has an inverted clock, which is unsupported")
            clock, enable, reset = (
                self.routing.trace_input(Location(x, y, f"lutff_global:{pin}"), default)
                for pin, default in (("clk", ZERO), ("cen", ONE), ("s_r", ZERO))
            )
            controls, reset_value = (clock, enable, reset), bits >> SET_BIT & 1
            cells.add_flip_flop(self.netlist, name, output, lut_output, controls, reset_value)
        elif bits >> SET_BIT & 1:
            raise VerificationError(f"{name} has a set mode but no flip-flop")
        else:
            self.netlist.add_buffer(name, lut_output, output)
        return carry_output

    def _read_parameters(self, bel: Bel, prefix: str) -> dict[str, int]:
        bits = {
            name: self._read_setting(x, y, f"{prefix}.{bit}")
            for name, (x, y, bit) in bel.settings.items()
            if not name.startswith("LOCKED")  # a list of packages, not a setting
        }
        return {
            name: sum(bit << index for index, bit in enumerate(bus))
            for name, bus in group_bits(bits).items()
        }

    def _trace_ports(self, bel: Bel, outputs: Collection[str]) -> dict[str, list[Net]]:
        return {
            port: [
                wire
                if port in outputs
                else self.routing.trace_input(wire, ONE if port in _CLOCK_ENABLE_PORTS else ZERO)
                for wire in wires
            ]
            for port, wires in bel.ports.items()
        }

    def _check_unread(self, bel: Bel) -> None:
        if any(wire in self._read_wires for wires in bel.ports.values() for wire in wires):
            raise VerificationError(f"{bel.location} is disabled, but its output is routed")

    def add_block_rams(self) -> None:
        for bel in self._database.hard_blocks["ram"]:
            x, y, _ = bel.location
            contents = self._configuration.get_ram_contents(x, y)
            if not self._read_setting(x, y, "RamConfig.PowerUp"):
                self._check_unread(bel)
                if contents.any():
                    raise VerificationError(f"{bel.location} is disabled, but has contents")
                continue
            modes = [self._read_setting(x, y + 1, f"RamConfig.CBIT_{bit}") for bit in range(4)]
            parameters = {
                "WRITE_MODE": modes[0] + 2 * modes[1],
                "READ_MODE": modes[2] + 2 * modes[3],
                "NEG_CLK_R": self._read_setting(x, y, "NegClk"),
                "NEG_CLK_W": self._read_setting(x, y + 1, "NegClk"),
            }
            data_pins = cells.get_ram_data_pins(parameters["READ_MODE"])
            for pin, wire in enumerate(bel.ports["RDATA"]):
                if wire in self._read_wires and pin not in data_pins:
                    raise VerificationError(
                        f"{bel.location} has RDATA[{pin}] routed, which its READ_MODE omits"
                    )
            ports = self._trace_ports(bel, {"RDATA"})
            block = HardBlock(str(bel.location), parameters, ports)
            cells.add_block_ram(self.netlist, block, contents)

    def add_sprams(self) -> None:
        for bel in self._database.hard_blocks["spram"]:
            if self._read_parameters(bel, "IpConfig")["SPRAM_EN"]:
                ports = self._trace_ports(bel, {"DATAOUT"})
                cells.add_spram(self.netlist, HardBlock(str(bel.location), {}, ports))
            else:
                self._check_unread(bel)

    def add_multipliers(self) -> None:
        for bel in self._database.hard_blocks["mac16"]:
            parameters = self._read_parameters(bel, "IpConfig")
            if any(parameters.values()):
                ports = self._trace_ports(bel, {"O"})
                cells.add_multipliers(self.netlist, HardBlock(str(bel.location), parameters, ports))

    def add_plls(self) -> set[Net]:
        """Return the input wires of the I/O cells that PLL outputs take over."""
        output_wires: set[Net] = set()
        for bel in self._database.hard_blocks["pll"]:
            parameters = self._read_parameters(bel, "PLL")
            if not any(parameters.values()):
                continue
            ports = self._trace_ports(bel, {"PLLOUT_A", "PLLOUT_B", "LOCK"})
            output_wires.update(ports["PLLOUT_A"])
            if parameters["PLLTYPE"] == PllType.SB_PLL40_2_PAD:
                output_wires.update(ports["PLLOUT_B"])
                ports["REFERENCECLK"] = [
                    io_cell
                    for io_cell in self._database.pad_controls
                    if _get_input_wire(io_cell) in ports["PLLOUT_A"]
                ]
            cells.add_pll(self.netlist, HardBlock(str(bel.location), parameters, ports))
        return output_wires

    def add_pads(self, pins: Collection[Pin], pll_output_wires: set[Net]) -> None:
        """An input pad's net is the location of its I/O cell."""
        if unknown_sites := {pin.site for pin in pins} - self._package_pins.keys():
            raise VerificationError(f"pin {min(unknown_sites)} does not exist in this package")
        constraints = {self._package_pins[pin.site]: pin for pin in pins}
        for io_cell in self._database.pad_controls:
            x, y, name = io_cell
            input_wire, pin = _get_input_wire(io_cell), constraints.get(io_cell)
            pin_type = sum(
                self._read_setting(x, y, f"IOB_{name[-1]}.PINTYPE_{bit}") << bit for bit in range(6)
            )
            is_pll_output = input_wire in pll_output_wires
            if pin is None:
                if pin_type != (_INPUT_PIN_TYPE if is_pll_output else 0):
                    raise VerificationError(
                        f"{io_cell} has PIN_TYPE={pin_type:06b}, but no constraint names its pin"
                    )
                continue
            description = f"{io_cell} (pin {pin.site})"
            if pin_type not in (_INPUT_PIN_TYPE, _OUTPUT_PIN_TYPE):
                raise VerificationError(
                    f"{description} has the unsupported PIN_TYPE={pin_type:06b}"
                )
            is_output = pin_type == _OUTPUT_PIN_TYPE
            # nextpnr omits the pull-up of a pad that is always driven.
            has_pull_up = pin.attrs.get("PULLUP") == "1" and not is_output
            is_input_enabled = self._read_pad_controls(io_cell, description, has_pull_up)
            net: Net = io_cell
            if is_output:
                net = self.routing.trace_input(Location(x, y, f"io_{name[-1]}:D_OUT_0"))
                if is_input_enabled:
                    raise VerificationError(f"{description} is both an input and an output")
            elif not is_input_enabled:
                net = self.netlist.create_net()
            if not is_pll_output:
                self.netlist.add_buffer(description, io_cell, input_wire)
            self.netlist.cells.append(Pad(pin.site, net, is_output))

    def _read_pad_controls(self, io_cell: Location, description: str, has_pull_up: bool) -> bool:
        """Check the pull-up, and return whether the input buffer is enabled."""
        x, y, index = self._database.pad_controls[io_cell]
        settings = [f"IoCtrl.REN_{index}"]
        if self._configuration.die is UP5K_DIE:
            settings.append(_WEAK_PULL_UP_DISABLE[index])
        if any(self._read_setting(x, y, name) == has_pull_up for name in settings):  # active low
            state = "off" if has_pull_up else "on"
            raise VerificationError(f"{description} has its pull-up {state}, unlike its constraint")
        return bool(self._read_setting(x, y, f"IoCtrl.IE_{index}"))

    def add_global_buffers(self) -> None:
        extra_bits = self._configuration.extra_bits
        for index, network in enumerate(self._database.global_networks):
            name = str(network.fabric_input._replace(name="gb"))
            source: Net = _get_input_wire(network.pad)
            if network.pad_select_bit in extra_bits:
                extra_bits.remove(network.pad_select_bit)
            else:
                source = self.routing.trace_input(network.fabric_input)
            self.netlist.add_buffer(name, source, get_global_net(index))

    def check_ip_tiles(self) -> None:
        """The outputs of a DSP or SPRAM pass through input 2 of the LUTs in its tiles."""
        tile_types = self._database.tile_types
        tiles = np.argwhere(tile_types >= TileType.DSP0).tolist()
        for (x, y), index in product(tiles, range(_CELLS_PER_TILE)):
            tile_type = tile_types[x, y]
            block = (
                "IPCON" if tile_type == TileType.IP_CONNECT else f"MULT{tile_type - TileType.DSP0}"
            )
            table = self._read_setting(x, y, f"LC_{index}")
            is_cascaded = self._read_setting(x, y, f"Cascade.{block}_LC0{index}_inmux02_5")
            is_blank = (x, y) == _BLANK_IP_TILE and not (table or is_cascaded)
            if not (is_blank or (table == _PASS_INPUT_2 and is_cascaded)):
                cell = Location(x, y, f"lc{index}")
                raise VerificationError(f"{cell} does not pass its hard block's output through")
