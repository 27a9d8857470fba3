"""Extracts the circuit that a Gowin bitstream configures."""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from patchwire.boards.chips.base import Pin
from patchwire.boards.toolchain.truth_tables import CONSTANT_COUNT, reduce_table
from patchwire.boards.verification.netlist import ONE, ZERO, LutRam, Net, Netlist, Pad
from patchwire.errors import VerificationError

from . import cells
from .bitstream import RAM_FRAME_COUNT, Bitstream
from .database import Bit, Database, Settings, SettingTable, Tile, load_database
from .pads import UsedPad, read_pads
from .routing import Routing, Wire

_LUT_PINS = "ABCD"
_LUT_VARIABLES = tuple(range(CONSTANT_COUNT, CONSTANT_COUNT + len(_LUT_PINS)))
_SLICE_COUNT = 4  # in a tile, of two LUTs each. The last has no flip-flops.
_LUT_RAM_BITS = 4
# LUT RAM takes a whole tile. The third slice is its write port, whose enable is active low.
_LUT_RAM_SLICES: list[Settings] = [
    {},
    {},
    {"LSRONMUX": "LSRMUX", "LSR_MUX_LSR": "INV"},
    {"MODE": "SSRAM"},
]

_RAM_WIDTHS = {"16": 18, "9": 9, "4": 4, "2": 2, "1": 1}
_RAM_WRITE_MODES = {
    "UNKNOWN": cells.HOLD_OUTPUT,
    "WT": cells.WRITE_THROUGH,
    "RBW": cells.READ_BEFORE_WRITE,
}
_RAM_SETTINGS = {"MODE": "ENABLE", "GSR": "DISABLE"} | {
    f"CS{port}_{index}": "SET" for port in "AB" for index in range(3)
}

_PLL_ENABLES = "PLOCK FLOCK FLTOP PDN PWDEN RSTEN CLKOUTPS CLKOUTDIV CLKOUTDIV3"
_PLL_SETTINGS: dict[str, str | int] = {
    **dict.fromkeys(_PLL_ENABLES.split(), "ENABLE"),
    **{"FBSEL": "CLKFB3", "GMCMODE": 15, "GMCGAIN": 0, "SDIV": 2},
    **{"PASEL": 0, "PHASE": 0, "DUTY": 8, "IRSTEN": "DISABLE", "SRSTEN": "DISABLE"},
}
_PLL_DIVISORS = {"IDIV": range(1, 65), "FDIV": range(1, 65), "ODIV": range(2, 129, 2)}


def extract_netlist(part: str, package: str, path: Path, pins: Mapping[str, Pin]) -> Netlist:
    return _Extractor(Bitstream(path, load_database(part))).extract_netlist(package, pins)


class _Extractor:
    """Adds the pads and blocks, then the LUTs and flip-flops that they read, and so on."""

    def __init__(self, bitstream: Bitstream) -> None:
        self._bitstream, self._database = bitstream, bitstream.database
        self._device = self._database.device
        self._routing = Routing(bitstream)
        self._netlist = Netlist()
        self._origins: list[Wire] = []
        self._visited_nets: set[Net] = {ZERO, ONE}

    def extract_netlist(self, package: str, pins: Mapping[str, Pin]) -> Netlist:
        pads = read_pads(self._bitstream, package, pins)
        for pad in pads.values():
            self._add_pad(pad)
        for tile in self._database.find_tiles("RPLLA"):
            self._add_pll(tile, pads)
        for tile in self._database.find_tiles("BSRAM"):
            self._add_block_ram(tile)
        self._check_global_controls()
        for origin in self._origins:  # grows during the loop
            self._add_logic(origin)
        self._skip_unused_logic()
        self._check_constant_bits()
        self._bitstream.check_all_bits_read()
        return self._netlist

    def _trace_input(self, tile: Tile, wire_name: str) -> Net:
        net = self._routing.trace_wire(Wire(tile, wire_name))
        if isinstance(net, Wire) and net not in self._visited_nets:
            self._visited_nets.add(net)
            self._origins.append(net)
        return net

    def _trace_inputs(self, tile: Tile, wire_names: Iterable[str]) -> tuple[Net, ...]:
        return tuple(self._trace_input(tile, name) for name in wire_names)

    def _get_output(self, tile: Tile, wire_name: str) -> Net:
        return self._routing.interconnect.get_root(Wire(tile, wire_name))

    def _check_constant(self, name: str, tile: Tile, wire_name: str, expected: Net) -> None:
        if self._routing.trace_wire(Wire(tile, wire_name)) != expected:
            raise VerificationError(f"{name} needs the constant {expected} on wire {wire_name}")

    def _check_global_controls(self) -> None:
        for position, functions in self._device.extra_func.items():
            tile = Tile(*position)
            if "gsr" in functions:
                self._check_constant(f"{tile}/GSR", tile, functions["gsr"]["wire"], ONE)
            for index, gate in functions.get("dqce", {}).items():  # each can stop a clock spine
                if Wire(tile, gate["ce"]) in self._routing.selections:
                    self._check_constant(f"{tile}/DQCE{index}", tile, gate["ce"], ONE)

    def _check_constant_bits(self) -> None:
        for tile in self._database.tiles:
            mask = set(self._device.const.get(self._device[tile].ttyp, ()))
            if self._bitstream.read_bits(tile, mask) != mask:
                raise VerificationError(f"{tile} lacks a bit that every bitstream sets")

    def _add_pad(self, pad: UsedPad) -> None:
        tile, wires = pad.tile, pad.wires
        if not pad.is_output:
            self._netlist.cells.append(Pad(pad.pin.site, self._get_output(tile, wires["O"]), False))
            return
        self._netlist.cells.append(Pad(pad.pin.site, self._trace_input(tile, wires["I"]), True))
        if pad.cell == "IOBA" and wires.get("BOTTOM_IO_PORT_A"):
            # On the bottom edge of a GW1N-9C, an output works only if these two wires are low.
            for port in "AB":
                self._check_constant(f"{tile}/IOBA", tile, wires[f"BOTTOM_IO_PORT_{port}"], ZERO)

    def _add_logic(self, origin: Wire) -> None:
        """Add the LUT or flip-flop that drives ``origin``, if there is one."""
        tile, kind, index = origin.tile, origin.name[:-1], origin.name[-1]
        cell = {"F": "LUT", "Q": "DFF"}.get(kind, "") + index
        if cell not in self._device[tile].bels:
            return
        name = f"{tile}/{cell}"
        if self._bitstream.read_bits(tile, self._get_slice_table(tile, _SLICE_COUNT - 1).mask):
            self._add_lut_ram(name, origin, int(index))
        elif kind == "F":
            self._add_lut(name, origin, int(index))
        else:
            self._add_flip_flop(name, origin, int(index))

    def _get_slice_table(self, tile: Tile, slice_index: int) -> SettingTable:
        return self._database.get_table("SLICE", f"CLS{slice_index}", tile)

    def _read_truth_table(self, tile: Tile, index: int) -> int:
        """A set bit is a row whose output is 0."""
        rows = _get_lut_rows(self._database, self._device[tile].ttyp, index)
        return 0xFFFF ^ sum(1 << rows[bit] for bit in self._bitstream.read_bits(tile, rows))

    def _read_slice_mode(self, name: str, tile: Tile, index: int) -> tuple[bool, int]:
        """Return whether flip-flop ``index`` has a reset, and its reset value."""
        table = self._get_slice_table(tile, index // 2)
        bits, modes = self._bitstream.read_bits(tile, table.mask), _get_slice_modes(table)
        if bits not in modes:
            difference = min((bits ^ supported for supported in modes), key=len)
            raise VerificationError(f"{name} has an unsupported {table.list_names(difference)}")
        has_reset, reset_values = modes[bits]
        return has_reset, reset_values[index % 2]

    def _add_lut(self, name: str, output: Wire, index: int) -> None:
        self._read_slice_mode(name, output.tile, index)
        # An unrouted pin selects a neighbour's output, which must not be taken for used logic.
        support, table = reduce_table(self._read_truth_table(output.tile, index), _LUT_VARIABLES)
        pins = (f"{_LUT_PINS[variable - CONSTANT_COUNT]}{index}" for variable in support)
        self._netlist.add_lut(name, self._trace_inputs(output.tile, pins), table, output)

    def _add_flip_flop(self, name: str, output: Wire, index: int) -> None:
        tile, slice_index = output.tile, index // 2
        has_reset, reset_value = self._read_slice_mode(name, tile, index)
        inputs = self._trace_inputs(tile, (f"CLK{slice_index}", f"F{index}", f"CE{slice_index}"))
        reset = self._trace_input(tile, f"LSR{slice_index}") if has_reset else ZERO
        cells.add_flip_flop(self._netlist, name, output, (*inputs, reset), reset_value)

    def _add_lut_ram(self, name: str, output: Wire, index: int) -> None:
        tile = output.tile
        if output.name[0] != "F" or index >= _LUT_RAM_BITS:
            raise VerificationError(f"{name} is read, but its tile is a LUT RAM")
        for slice_index, settings in enumerate(_LUT_RAM_SLICES):
            table = self._get_slice_table(tile, slice_index)
            self._bitstream.check_settings(name, tile, table, settings)
        self._check_constant(name, tile, "CE2", ONE)
        clock, enable, data = self._trace_inputs(tile, ("CLK2", "LSR2", f"{_LUT_PINS[index]}5"))
        write_address, read_address = (
            self._trace_inputs(tile, (f"{pin}{lut}" for pin in _LUT_PINS)) for lut in (4, index)
        )
        contents = self._read_truth_table(tile, index)
        self._netlist.cells.append(
            LutRam(name, output, clock, enable, write_address, data, read_address, contents)
        )

    def _skip_unused_logic(self) -> None:
        """The contents and mode of a slice that nothing reads have no effect."""
        for tile in self._database.find_tiles("LUT0"):
            for slice_index in range(_SLICE_COUNT):
                self._bitstream.read_bits(tile, self._get_slice_table(tile, slice_index).mask)
            for index in range(2 * _SLICE_COUNT):
                self._read_truth_table(tile, index)

    def _add_block_ram(self, tile: Tile) -> None:
        # The single-port, semi-dual-port and dual-port tables have the same bits.
        name, table = f"{tile}/BSRAM", self._database.get_table("BSRAM", "BSRAM_DP", tile, range(3))
        if not (bits := self._bitstream.read_bits(tile, table.mask)):
            return
        choices: dict[str, Iterable[str]] = {"OUTREG_ASYNC": ("UNKNOWN", "RESET")}
        for side in "AB":
            choices |= {f"DP{side}_DATA_WIDTH": _RAM_WIDTHS, f"DP{side}_MODE": _RAM_WRITE_MODES}
        settings = {key: table.decode(bits, key, values) for key, values in choices.items()}
        is_double_width = table.decode(bits, "DBLWA", ("UNKNOWN", "X36")) == "X36"
        if is_double_width:
            settings |= {"DBLWA": "X36", "DPA_DATA_WIDTH": "16", "DPA_MODE": "UNKNOWN"}
            settings |= {"DBLWB": "X36", "DPB_DATA_WIDTH": "16", "DPB_MODE": "UNKNOWN"}
        ports = [self._read_ram_port(tile, side, settings, is_double_width) for side in "AB"]
        for side, port in zip("AB", ports, strict=True):
            # gowin_pack may set these where the byte enables are constant.
            source = ports[0] if is_double_width else port
            constants = {ONE} if source.can_write else {ZERO, ONE}
            optional = {f"DP{side}_BEHB": "ENABLE", f"DP{side}_BELB": "ENABLE"}
            is_constant = source.byte_enables and set(source.byte_enables) <= constants
            if is_constant and bits & table.encode(optional):
                settings |= optional
        self._bitstream.check_settings(name, tile, table, _RAM_SETTINGS | settings)
        contents = self._bitstream.read_ram_bits(tile, *_get_ram_bit_positions(self._database))
        has_async_reset = settings["OUTREG_ASYNC"] == "RESET"
        cells.add_block_ram(self._netlist, name, ports, contents, has_async_reset)

    def _read_ram_port(
        self, tile: Tile, side: str, settings: Mapping[str, str], is_double_width: bool
    ) -> cells.RamPort:
        """At double width, port A writes and port B reads, each through all the data pins."""
        name, wires = f"{tile}/BSRAM", self._device[tile].bels["BSRAM"].portmap

        def trace_bus(prefix: str, width: int) -> tuple[Net, ...]:
            return self._trace_inputs(tile, (wires[f"{prefix}{index}"] for index in range(width)))

        controls = (wires[f"{pin}{side}"] for pin in ("CLK", "CE", "OCE", "WRE", "RESET"))
        clock, enable, output_enable, write_enable, reset = self._trace_inputs(tile, controls)
        width, data_side = _RAM_WIDTHS[settings[f"DP{side}_DATA_WIDTH"]], side
        if is_double_width:
            self._check_constant(name, tile, wires[f"WRE{side}"], ONE)
            width, data_side, write_enable = 2 * cells.PORT_BITS, "", ONE if side == "A" else ZERO
            # Each port outputs half of the word, so nextpnr connects OCE to both.
            if self._trace_input(tile, wires["OCEA"]) != output_enable:
                raise VerificationError(f"{name} has different nets on OCEA and OCEB")
        is_clocked = clock not in (ZERO, ONE)
        can_write = is_clocked and ZERO not in (enable, write_enable)
        return cells.RamPort(
            width,
            _RAM_WRITE_MODES[settings[f"DP{side}_MODE"]],
            *(clock, enable, output_enable, write_enable, reset),
            trace_bus(f"AD{side}", cells.ADDRESS_BITS * is_clocked),
            trace_bus(f"BLKSEL{side}", 3),
            trace_bus(f"DI{data_side}", width * can_write),
            tuple(self._get_output(tile, wires[f"DO{data_side}{n}"]) for n in range(width)),
        )

    def _add_pll(self, tile: Tile, pads: Mapping[str, UsedPad]) -> None:
        name, table = f"{tile}/PLL", cells.get_pll_table(self._database, tile)
        if not (bits := self._bitstream.read_bits(tile, table.mask)):
            return
        choices = _PLL_DIVISORS | {key: table.get_values(key) for key in cells.PLL_LOOP_SETTINGS}
        settings = {key: table.decode(bits, key, values) for key, values in choices.items()}
        wires = self._device[tile].bels["RPLLA"].portmap
        sources = {"CLKIN1": Wire(tile, wires["CLKIN"])}
        for pad_name, pad in pads.items():
            if self._device.pad_pll.get(pad_name, ())[:3] == (*tile, "CLKIN_T"):
                sources["CLKIN0"] = Wire(pad.tile, pad.wires["O"])  # a direct connection
        selection = table.decode(bits, "INSEL", sources)
        self._bitstream.check_settings(
            name, tile, table, _PLL_SETTINGS | settings | {"INSEL": selection}
        )
        reference = self._trace_input(*sources[selection])
        controls = self._trace_inputs(tile, (wires[pin] for pin in cells.PLL_CONTROL_PINS))
        outputs = self._get_output(tile, wires["CLKOUT"]), self._get_output(tile, wires["LOCK"])
        cells.add_pll(self._netlist, name, reference, controls, outputs, settings)


@cache
def _get_lut_rows(database: Database, tile_type: int, index: int) -> dict[Bit, int]:
    rows = database.device.tiles[tile_type].bels[f"LUT{index}"].flags
    return {bit: row for row, (bit,) in rows.items()}


@cache
def _get_slice_modes(table: SettingTable) -> dict[frozenset[Bit], tuple[bool, tuple[int, ...]]]:
    """Return whether the flip-flops have a reset, and their reset values, by the slice's bits."""
    modes = {}
    for has_reset, *reset_values in product((0, 1), repeat=3):
        settings = {
            f"REG{n}_REGSET": "SET" if bit else "RESET" for n, bit in enumerate(reset_values)
        }
        settings["LSRONMUX"] = "LSRMUX" if has_reset else "0"
        modes[table.encode(settings)] = bool(has_reset), tuple(reset_values)
    return modes


@cache
def _get_ram_bit_positions(database: Database) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame and the column of each bit of a block RAM, in address order."""
    word, bit = np.divmod(np.arange(cells.RAM_WORD_COUNT * cells.PORT_BITS), cells.PORT_BITS)
    lines = database.device.rev_logicinfo("BSRAM_INIT")
    columns = np.array([lines[line][0] - 1 for line in range(len(lines))])
    rows = (word & 1) << 7 | (word & 2) << 5 | word >> 2 & 0x3F
    return RAM_FRAME_COUNT - 1 - rows, columns[4 * bit + (word >> 8)]
