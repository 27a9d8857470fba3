"""Recovers the netlist that an ECP5 bitstream configures, from its output pads backwards."""

import re
from collections.abc import Mapping
from functools import cache

import numpy as np

from patchwire.boards.chips.base import Pin
from patchwire.boards.verification.netlist import ONE, ZERO, LutRam, Net, Netlist, Pad
from patchwire.errors import VerificationError

from . import primitives
from .bitstream import Configuration
from .database import Location, Tile, load_tile_type
from .pads import PadSite, check_pads
from .routing import Routing, Wire, format_wire

_LOGIC_TILE = "PLC2"
_LUT_OUTPUTS = {f"F{index}": index for index in range(8)}
_REGISTER_OUTPUTS = {f"Q{index}": index for index in range(8)}
# The LUT RAM's address bits, by the LUT pins that carry them, and its write data's wires.
_RAM_ADDRESS_PINS, _RAM_DATA_WIRES = "DBCA", ("C5", "A5", "D5", "B5")
_RAM_CONTROL = re.compile(r"(?:CLK|RST|WE|CE|OCE)[AB]")
# What nextpnr writes for a multiplier and a PLL, besides the design's own settings.
_MULTIPLIER_SETTINGS = {
    **dict.fromkeys(primitives.MULTIPLIER_REGISTERS, "CLK0"),
    **{
        f"REG_{r}_{pin}": f"{pin}0"
        for r in ("INPUTA", "INPUTB", "PIPELINE")
        for pin in ("CE", "RST")
    },
    **{"REG_INPUTC_CLK": "NONE", "REG_OUTPUT_RST": "RST0"},
    **{f"CLK{index}_DIV": "ENABLED" for index in range(4)},
    **{"GSR": "ENABLED", "SOURCEB_MODE": "B_SHIFT", "RESETMODE": "SYNC", "MODE": "MULT18X18D"},
    **{f"{pin}{index}MUX": f"{pin}{index}" for pin in ("CLK", "CE", "RST") for index in range(4)},
}
_PLL_SETTINGS: primitives.Settings = {
    "MODE": "EHXPLLL",
    **primitives.PLL_MODE,
    **{"CLKOP_TRIM_POL": "RISING", "CLKOS_TRIM_POL": "RISING"},
    **{f"OUTDIVIDER_MUX{letter}": f"DIV{letter}" for letter in "ABCD"},
    **{"INT_LOCK_STICKY": "ENABLED", "MFG_GMC_TEST": 14},
}


def extract_netlist(configuration: Configuration, package: str, pins: Mapping[str, Pin]) -> Netlist:
    extractor, pads = _Extractor(configuration), []
    for pin in pins.values():
        site = PadSite.from_pin(configuration.device, package, pin)
        pads.append((pin, site, extractor.add_pad(pin, site)))
    check_pads(configuration, pads)
    extractor.add_pending_cells()
    return extractor.netlist


class _LogicSettings:
    """The settings of every logic tile, each decoded for all tiles at once."""

    def __init__(self, configuration: Configuration) -> None:
        tiles = [tile for tiles in configuration.device.tiles.values() for tile in tiles]
        tiles = [tile for tile in tiles if tile.type_name == _LOGIC_TILE]
        self.indices = {(tile.row, tile.column): index for index, tile in enumerate(tiles)}
        self._bits = np.array([configuration.get_tile_bits(tile) for tile in tiles])
        self._type = load_tile_type(_LOGIC_TILE)
        self._decode = cache(self._decode_setting)

    def read(self, location: Location, name: str) -> str | int | None:
        """Return a word, an enum's option, or ``None`` if its bits match no option."""
        return self._decode(name)[self.indices[location]]

    def _decode_setting(self, name: str) -> list[str | int | None]:
        if word := self._type.words.get(name):
            levels = [
                self._bits[:, *bit] == level for p in word.patterns for bit, level in p.items()
            ]
            return (np.transpose(levels) @ (1 << np.arange(len(levels)))).tolist()
        options = self._type.enums[name].options
        if name.endswith("CEMUX"):  # its other bits are the routing multiplexer's
            options = {option: options[option] for option in ("CE", "INV")}
        bits = {bit for pattern in options.values() for bit in pattern}
        values = np.full(len(self._bits), None)
        for option, pattern in options.items():
            values[np.all([self._bits[:, *bit] == pattern.get(bit, 0) for bit in bits], 0)] = option
        return values.tolist()


class _Extractor:
    """A net is the name of the wire that its driver is attached to."""

    def __init__(self, configuration: Configuration) -> None:
        self.netlist, self._configuration = Netlist(), configuration
        self._routing, self._logic = Routing(configuration), _LogicSettings(configuration)
        self._nets: dict[Wire, Net] = {}
        self._pending_outputs: list[Wire] = []
        self._blocks: set[tuple[Location, str]] = set()

    def add_pad(self, pin: Pin, site: PadSite) -> bool:
        """Return whether the pad is an output."""
        location = site.row, site.column
        is_output = self._trace_net(location, f"PADDT{site.letter}_PIO") == ZERO
        wire = f"PADDO{site.letter}_PIO" if is_output else f"JPADDI{site.letter}_PIO"
        self.netlist.cells.append(Pad(pin.site, self._trace_net(location, wire), is_output))
        return is_output

    def add_pending_cells(self) -> None:
        blocks = {"EBR": self._add_block_ram, "MULT18": self._add_multiplier, "PLL": self._add_pll}
        while self._pending_outputs:
            row, column, name = self._pending_outputs.pop()
            location, block = (row, column), name.rpartition("_")[2]
            if location in self._logic.indices:
                if name in _LUT_OUTPUTS:
                    self._add_lut(location, _LUT_OUTPUTS[name])
                elif name in _REGISTER_OUTPUTS:
                    self._add_flip_flop(location, _REGISTER_OUTPUTS[name])
            elif block in blocks and (location, block) not in self._blocks:
                self._blocks.add((location, block))
                blocks[block](location)

    def _trace_net(self, location: Location, name: str) -> Net:
        """Return the net on a wire, and schedule the extraction of its driver."""
        driver = self._routing.find_driver((*location, name))
        if not isinstance(driver, tuple):
            return driver
        if driver not in self._nets:
            self._nets[driver] = format_wire(driver)
            self._pending_outputs.append(driver)
        return self._nets[driver]

    def _trace_block_input(self, location: Location, name: str) -> Net:
        """As ``_trace_net``, but a LUT that only ties the input gives ZERO or ONE."""
        driver = self._routing.find_driver((*location, name))
        if (
            isinstance(driver, tuple)
            and driver[:2] in self._logic.indices
            and driver[2] in _LUT_OUTPUTS
        ):
            mode, table, inject = self._read_lut(driver[:2], _LUT_OUTPUTS[driver[2]])
            if mode == "LOGIC" and inject and table in (0, 0xFFFF):
                return ONE if table else ZERO
        return self._trace_net(location, name)

    def _read_lut(self, location: Location, index: int) -> tuple[object, int, bool]:
        slice_name, half = f"SLICE{'ABCD'[index // 2]}", index % 2
        table = self._logic.read(location, f"{slice_name}.K{half}.INIT")
        assert isinstance(table, int)
        inject = self._logic.read(location, f"{slice_name}.CCU2.INJECT1_{half}") == "YES"
        return self._logic.read(location, f"{slice_name}.MODE"), table, inject

    def _invert_if(self, is_inverted: bool, name: str, net: Net) -> Net:
        if not is_inverted:
            return net
        return {ZERO: ONE, ONE: ZERO}.get(net) or self.netlist.add_inverter(name, net)

    def _trace_control(self, name: str, location: Location, wire: str) -> Net:
        """Trace one of a logic tile's CLK0, CLK1, LSR0 and LSR1, through its inverter."""
        is_inverted = self._logic.read(location, f"{wire}.{wire[:3]}MUX") == "INV"
        return self._invert_if(is_inverted, name, self._trace_net(location, wire))

    def _add_lut(self, location: Location, index: int) -> None:
        name = "R{}C{}/SLICE{}.K{}".format(*location, "ABCD"[index // 2], index % 2)
        mode, table, inject = self._read_lut(location, index)
        inputs = {pin: self._trace_net(location, f"{pin}{index}") for pin in "ABCD"}
        output = format_wire((*location, f"F{index}"))
        if mode == "CCU2":
            row, column = location
            previous = (location, index - 1) if index else ((row, column - 1), 7)
            if previous[0] in self._logic.indices and self._read_lut(*previous)[0] == "CCU2":
                self._trace_net(previous[0], f"F{previous[1]}")
            carry_in = format_wire((*previous[0], f"FCO{previous[1]}"))
            outputs = output, format_wire((*location, f"FCO{index}"))
            operands = *inputs.values(), carry_in
            primitives.add_carry(self.netlist, name, operands, table, inject, outputs)
        elif mode == "LOGIC" and inject:  # without it, the output is a wide multiplexer's
            self.netlist.add_lut(name, tuple(inputs.values()), table, output)
        elif mode == "DPRAM" and inject and self._read_lut(location, 4)[0] == "RAMW":
            rows = (word & 6 | word >> 3 | (word & 1) << 3 for word in range(16))
            lut_ram = LutRam(
                name,
                output,
                self._trace_control(name, location, "CLK1"),
                self._trace_control(name, location, "LSR1"),
                tuple(self._trace_net(location, f"{pin}4") for pin in _RAM_ADDRESS_PINS),
                self._trace_net(location, _RAM_DATA_WIRES[index]),
                tuple(inputs[pin] for pin in _RAM_ADDRESS_PINS),
                sum((table >> row & 1) << word for word, row in enumerate(rows)),
            )
            self.netlist.cells.append(lut_ram)
        else:
            raise VerificationError(f"{name} has an unsupported mode")

    def _add_flip_flop(self, location: Location, index: int) -> None:
        slice_index = index // 2
        slice_name = f"SLICE{'ABCD'[slice_index]}"
        register = f"{slice_name}.REG{index % 2}"
        name, read = "R{}C{}/{}".format(*location, register), self._logic.read
        clock_wire, reset_wire = (
            self._routing.sources.get((*location, f"MUX{kind}{slice_index}"))
            for kind in ("CLK", "LSR")
        )
        if not isinstance(clock_wire, tuple) or isinstance(reset_wire, str):
            raise VerificationError(f"{name} has no clock, or conflicting clocks or resets")
        if read(location, f"{register}.LSRMODE") != "LSR":
            raise VerificationError(f"{name} preloads on reset")
        if read(location, f"{slice_name}.GSR") != "DISABLED":
            raise VerificationError(f"{name} follows the global reset")
        reset = ZERO
        if isinstance(reset_wire, tuple):
            if read(location, f"{reset_wire[2]}.SRMODE") != "LSR_OVER_CE":
                raise VerificationError(f"{name} has an asynchronous reset")
            reset = self._trace_control(name, location, reset_wire[2])
        is_enable_inverted = read(location, f"{slice_name}.CEMUX") == "INV"
        value = int(read(location, f"{register}.REGSET") == "SET")
        self.netlist.add_flip_flop(
            name,
            format_wire((*location, f"Q{index}")),
            self._trace_control(name, location, clock_wire[2]),
            self._trace_net(
                location, f"{'F' if read(location, f'{register}.SD') == '1' else 'M'}{index}"
            ),
            self._invert_if(
                is_enable_inverted, name, self._trace_net(location, f"CE{slice_index}")
            ),
            reset,
            reset_value=value,
            initial_value=value,
        )

    def _get_tiles(self, rows: range, columns: range) -> list[Tile]:
        tiles = self._configuration.device.tiles
        return [tile for row in rows for column in columns for tile in tiles.get((row, column), ())]

    def _add_block_ram(self, location: Location) -> None:
        (row, column), configuration = location, self._configuration
        # A tile that two blocks share is the first tile of the second.
        local_tiles = configuration.device.tiles[location]
        block = max(key[:4] for tile in local_tiles for key in tile.type.enums if key[:3] == "EBR")
        name, tiles = (
            f"R{row}C{column}/{block}",
            self._get_tiles(range(row, row + 1), range(column, column + 3)),
        )
        mode = configuration.read_enum(tiles, f"{block}.MODE")
        keys = ["REGMODE_A", "REGMODE_B", "RESETMODE", "ASYNC_RESET_RELEASE", "GSR"]
        keys += [f"{pin}{port}MUX" for pin in ("CLK", "RST", "CE", "OCE") for port in "AB"]
        if mode == "PDPW16KD":
            keys.append("PDPW16KD.DATA_WIDTH_R")
        else:
            keys += [f"DP16KD.{key}_{port}" for key in ("DATA_WIDTH", "WRITEMODE") for port in "AB"]
            keys += ["WEAMUX", "WEBMUX"]
        enums = {key: configuration.read_enum(tiles, f"{block}.{key}") for key in keys}
        words = {
            key: configuration.read_word(tiles, f"{block}.{key}")
            for key in ("WID", "CSDECODE_A", "CSDECODE_B")
        }
        if mode == "NONE" or not configuration.matches_settings(
            tiles, f"{block}.", {"MODE": mode, **enums, **words}
        ):
            raise VerificationError(f"{name} has an invalid mode")
        if (contents := configuration.ram_contents.get(_reverse_bits(words["WID"], 9))) is None:
            raise VerificationError(f"{name} gets no contents from the file")
        settings: dict[str, str | int] = {k.removeprefix("DP16KD."): v for k, v in enums.items()}
        settings |= {key: _reverse_bits(words[key], 3) for key in ("CSDECODE_A", "CSDECODE_B")}
        if mode == "PDPW16KD":
            settings |= {"DATA_WIDTH_A": 36, "DATA_WIDTH_B": enums["PDPW16KD.DATA_WIDTH_R"]}

        def get_input(port: str) -> Net:
            is_inverted = _RAM_CONTROL.fullmatch(port) and enums[f"{port}MUX"] == "INV"
            return self._invert_if(
                bool(is_inverted), name, self._trace_block_input(location, f"J{port}_EBR")
            )

        primitives.add_block_ram(
            self.netlist,
            name,
            settings,
            contents,
            get_input,
            lambda port: format_wire((*location, f"J{port}_EBR")),
        )

    def _add_multiplier(self, location: Location) -> None:
        (row, column), configuration = location, self._configuration
        local_types = (tile.type_name for tile in configuration.device.tiles[location])
        (index,) = (int(name[-1]) for name in local_types if name.startswith("MIB2_DSP"))
        first_column, name = column - index % 4, f"R{row}C{column}/MULT18_{index}"
        tiles = self._get_tiles(range(row, row + 1), range(first_column, first_column + 5))
        output_setting = f"DSP_{'LEFT' if index < 4 else 'RIGHT'}.CIBOUT"
        if not (
            configuration.matches_settings(tiles, f"MULT18_{index}.", _MULTIPLIER_SETTINGS)
            and configuration.read_enum(tiles, output_setting) == "ON"
        ):
            raise VerificationError(f"{name} has a wrong mode")
        primitives.add_multiplier(
            self.netlist,
            name,
            lambda port: self._trace_block_input(location, f"J{port}_MULT18"),
            lambda port: format_wire((*location, f"J{port}_MULT18")),
        )

    def _add_pll(self, location: Location) -> None:
        (row, column), configuration = location, self._configuration
        name = f"R{row}C{column}/PLL"
        tiles = self._get_tiles(range(row, row + 2), range(column - 1, column + 2))
        tiles = [tile for tile in tiles if tile.type_name.startswith(("PLL", "BANKREF"))]
        keys = *primitives.PLL_DIVIDERS, *primitives.PLL_PHASES, *primitives.PLL_FILTER_SETTINGS
        words = {key: configuration.read_word(tiles, key) for key in keys}
        if not configuration.matches_settings(tiles, "", {**_PLL_SETTINGS, **words}):
            raise VerificationError(f"{name} has a wrong mode")
        primitives.add_pll(
            self.netlist,
            name,
            {key: value + (key in primitives.PLL_DIVIDERS) for key, value in words.items()},
            lambda port: self._trace_net(
                location, f"{'J' * (port not in ('CLKI', 'CLKFB'))}{port}_PLL"
            ),
            lambda port: format_wire((*location, f"J{port}_PLL")),
        )


def _reverse_bits(value: int, width: int) -> int:
    return int(f"{value:0{width}b}"[::-1], 2)
