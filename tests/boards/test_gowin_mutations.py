"""Each change to a real Gowin bitstream is detected, or is shown to have no effect.

Apicula writes each mutated file, with valid CRCs and a valid checksum.
"""

import copy
import gzip
import json
import random
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
from apycula import bslib, gowin_pack

from patchwire.boards.build import build
from patchwire.boards.chips.gowin.verification.bitstream import RAM_FRAME_COUNT, Bitstream
from patchwire.boards.chips.gowin.verification.cells import get_pll_table
from patchwire.boards.chips.gowin.verification.database import Tile, load_database
from patchwire.boards.chips.gowin.verification.routing import Routing, Wire
from patchwire.boards.verification.equivalence import check_equivalence
from patchwire.boards.verification.graph import Graph
from patchwire.boards.verification.netlist import ONE, ZERO
from patchwire.build_files import NETLIST
from patchwire.errors import VerificationError

CELL_NAME = re.compile(r"X(\d+)Y(\d+)/([A-Z]+)(\d*)")


class ReferenceBitstream:
    """A correct bitstream, and the cells that it uses."""

    def __init__(self, result, directory):
        self.chip, self.pins = result.board.chip, result.board.pins
        self.path, self.mutant_path = result.directory / "top.fs", directory / "top.fs"
        design = json.loads(gzip.decompress((result.directory / NETLIST).read_bytes()))
        self.design = Graph(self.chip.convert_design(design, self.pins))
        self.database = load_database(self.chip.part)
        self.device = self.database.device
        self.bitstream = Bitstream(self.path, self.database)
        self.routing = Routing(self.bitstream)
        graph = Graph(self.chip.extract_netlist(self.path, self.pins))
        self.cells = defaultdict(list)
        for name in sorted({cell.name for cell in (*graph.cells, *graph.gates.values())}):
            if match := CELL_NAME.fullmatch(name):
                tile = Tile(int(match[2]), int(match[1]))
                self.cells[match[3]].append((tile, int(match[4] or 0)))

    def write_mutant(self, tile, flipped_bits):
        """``flipped_bits`` are relative to ``tile``."""
        bits, tops, lefts = self.bitstream.bits.copy(), self.database.tops, self.database.lefts
        for row, column in flipped_bits:
            bits[tops[tile.row] + row, lefts[tile.column] + column] ^= 1
        header, footer = copy.deepcopy((self.device.cmd_hdr, self.device.cmd_ftr))
        gowin_pack.header_footer(SimpleNamespace(cmd_ftr=footer), bits[: tops[-1]], False)
        bslib.write_bitstream(self.mutant_path, bits, header, footer, False, {})
        return self.mutant_path

    def check_file(self, path, pins=None):
        check_equivalence(self.design, Graph(self.chip.extract_netlist(path, pins or self.pins)))

    def get_lut_bits(self, tile, index):
        return [bit for _, (bit,) in sorted(self.device[tile].bels[f"LUT{index}"].flags.items())]

    def find_origin(self, wire):
        """Trace ``wire`` through the routing, and through LUTs that are constants or buffers."""
        net = self.routing.trace_wire(wire)
        if net in (ZERO, ONE) or net.name[0] != "F" or "LUT0" not in self.device[net.tile].bels:
            return net
        bits = self.get_lut_bits(net.tile, net.name[1])
        zero_rows = {bits.index(bit) for bit in self.bitstream.read_bits(net.tile, bits)}
        for position, pin in enumerate("ABCD"):
            if zero_rows == {row for row in range(16) if not row >> position & 1}:
                return self.find_origin(Wire(net.tile, pin + net.name[1]))
        return {0: ONE, 16: ZERO}.get(len(zero_rows), net)

    def find_sinks(self, output):
        """Return the wires at which the routes through the multiplexer ``output`` end."""
        get_root = self.routing.interconnect.get_root
        selections, root = self.routing.selections.items(), get_root(output)
        branches = [wire for wire, source in selections if get_root(source) == root]
        return [sink for wire in branches for sink in self.find_sinks(wire)] or [output]

    def select_source(self, output, source_name):
        """Return the bits to flip so that the multiplexer ``output`` selects ``source_name``."""
        sources = self.get_sources(output)
        return (
            self.bitstream.read_bits(output.tile, set().union(*sources.values()))
            ^ sources[source_name]
        )

    def get_sources(self, output):
        data = self.device[output.tile]
        return (data.pips | data.clock_pips)[output.name]


@pytest.fixture(scope="module")
def original(tiny_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gowin")
    return ReferenceBitstream(build(tiny_model(), "tang-nano-9k", directory / "build"), directory)


@dataclass
class Mutation:
    tile: Tile
    bits: set
    cell_names: list  # prefixes of the names of the cells that it affects directly
    has_no_effect: bool = False  # by an argument that does not use the comparator


def mutate_lut(original, rng):
    """A row has no effect if it needs a tied pin at the other level, or one net at both levels."""
    (tile, index), row = rng.choice(original.cells["LUT"]), rng.randrange(16)
    levels, is_reachable = {ZERO: 0, ONE: 1}, True
    for position, pin in enumerate("ABCD"):
        net, level = original.find_origin(Wire(tile, f"{pin}{index}")), row >> position & 1
        is_reachable &= levels.setdefault(net, level) == level
    bit = original.get_lut_bits(tile, index)[row]
    return Mutation(tile, {bit}, [f"{tile}/LUT{index}"], not is_reachable)


def mutate_route(original, rng):
    """Another source has no effect if it carries the same net."""
    routing = original.routing
    outputs = [wire for wire in routing.selections if routing.trace_wire(wire) not in (ZERO, ONE)]
    bits = set()
    while not bits:
        output = rng.choice(sorted(outputs))
        source = Wire(output.tile, rng.choice(sorted(original.get_sources(output))))
        bits = original.select_source(output, source.name)
    names = [f"{sink.tile}/" for sink in original.find_sinks(output)]
    return Mutation(
        output.tile, bits, names, original.find_origin(source) == original.find_origin(output)
    )


def mutate_flip_flop(original, rng):
    tile, index = rng.choice(original.cells["DFF"])
    table = original.database.get_table("SLICE", f"CLS{index // 2}", tile)
    supported = [{f"REG{index % 2}_REGSET": "RESET"}, {"LSRONMUX": "LSRMUX"}]
    unsupported = [
        *({name: "INV"} for name in ("CEMUX_CE", "LSR_MUX_LSR")),
        {"REGMODE": "FF", "CLKMUX_CLK": "INV"},
        {"REGMODE": "LATCH"},
        {"SRMODE": "ASYNC"},
        {f"REG{index % 2}_SD": "SIG"},
    ]
    settings = rng.choice(rng.choice([supported, unsupported]))
    # The two LUTs and two flip-flops of a slice share its mode.
    names = [f"{tile}/{cell}{n}" for cell in ("DFF", "LUT") for n in (index, index ^ 1)]
    return Mutation(tile, table.encode(settings) ^ table.encode({}), names)


def mutate_ram_bit(original, rng):
    tile, _ = rng.choice(original.cells["BSRAM"])
    ram_row, tops = sorted(original.device.simplio_rows).index(tile.row), original.database.tops
    row = tops[-1] - tops[tile.row] + RAM_FRAME_COUNT * ram_row + rng.randrange(RAM_FRAME_COUNT)
    column = rng.choice(sorted(original.device.logicinfo["BSRAM_INIT"]))[0] - 1
    return Mutation(tile, {(row, column)}, [f"{tile}/BSRAM"])


def mutate_ram_mode(original, rng):
    """What a port outputs as it writes has no effect if its write enable is tied low."""
    tile, _ = rng.choice(original.cells["BSRAM"])
    table = original.database.get_table("BSRAM", "BSRAM_DP", tile, range(3))
    bit, wires = rng.choice(sorted(table.mask)), original.device[tile].bels["BSRAM"].portmap
    has_no_effect = any(
        bit in table.encode({f"DP{side}_MODE": mode})
        and original.find_origin(Wire(tile, wires[f"WRE{side}"])) == ZERO
        for side in "AB"
        for mode in ("WT", "RBW")
    )
    return Mutation(tile, {bit}, [f"{tile}/BSRAM"], has_no_effect)


MUTATORS = [mutate_lut, mutate_route, mutate_flip_flop, mutate_ram_bit, mutate_ram_mode]


def test_mutation_is_detected_or_has_no_effect(original, mutation_seed, record_property):
    mutator = MUTATORS[mutation_seed % len(MUTATORS)]
    mutation = mutator(original, random.Random(mutation_seed))
    assert mutation.bits
    try:
        original.check_file(original.write_mutant(mutation.tile, mutation.bits))
    except VerificationError as error:
        assert CELL_NAME.match(str(error))
        is_named = any(name in str(error) for name in mutation.cell_names)
        record_property(mutator.__name__, f"{'named' if is_named else 'detected'}: {error}")
    else:
        assert mutation.has_no_effect
        record_property(mutator.__name__, "equivalent")


def test_rewriting_without_a_mutation_gives_the_same_file(original):
    assert original.write_mutant(Tile(0, 0), ()).read_bytes() == original.path.read_bytes()


def create_digit_flipper(line_index, column):
    def damage_lines(lines):
        line = lines[line_index]
        lines[line_index] = f"{line[:column]}{1 - int(line[column])}{line[column + 1 :]}"
        return lines

    return damage_lines


@pytest.mark.parametrize(
    ("damage_lines", "message"),
    [
        (lambda lines: [], "has 0 frames"),
        (lambda lines: lines[:500], "has 484 frames"),
        (lambda lines: [*lines[:-1], lines[-1][:-3]], "is not whole bytes"),
        (lambda lines: ["\0" * 8, *lines], "line 1 is not whole bytes"),
        (create_digit_flipper(3, 50), "has the device ID of another chip than GW1N-9C"),
        (create_digit_flipper(7, 60), "line 8 has a wrong command"),
        (create_digit_flipper(100, 1000), "line 101 has a wrong CRC"),
        (create_digit_flipper(-5, 60), "has a wrong command or checksum"),
    ],
)
def test_damaged_file_is_rejected(original, damage_lines, message):
    original.mutant_path.write_text("\n".join(damage_lines(original.path.read_text().split())))
    with pytest.raises(VerificationError, match=f"^top.fs .*{message}"):
        original.check_file(original.mutant_path)


def enable_dsp_setting(original):
    tile = next(original.database.find_tiles("DSP"))
    entries = original.device.shortval[original.device[tile].ttyp]["DSP0"]
    return tile, entries[max(entries)], "has a set bit that belongs to no supported setting"


def drive_unused_pad(original):
    tile, cell = original.database.locate_pad("IOB8A")
    bits = original.database.get_table("IOB", cell, tile).encode({"ODMUX_1": "1"})
    return tile, bits, r"IOBA \(unused\) has a wrong .*ODMUX_1"


def drive_long_wire_at_both_ends(original):
    tops = original.routing.interconnect.long_wire_tops
    bottom = next(wire for wire, top in tops.items() if top in original.routing.selections)
    return bottom.tile, original.select_source(bottom, "F6"), "has two drivers"


def drive_long_wire_without_isolation(original):
    tops, selections = original.routing.interconnect.long_wire_tops, original.routing.selections
    bottom = next(end for end, top in tops.items() if not {end, top} & selections.keys())
    return bottom.tile, original.select_source(bottom, "F6"), "has two drivers, as .* not isolated"


def create_pll_mutator(name, message):
    def mutate_pll(original):
        ((tile, _),) = original.cells["PLL"]
        table = get_pll_table(original.database, tile)
        bit = min(bit for bit in table.mask if table.list_names([bit]) == name)
        return tile, {bit}, f"PLL has {message}"

    return mutate_pll


@pytest.mark.parametrize(
    "mutate",
    [
        enable_dsp_setting,
        drive_unused_pad,
        drive_long_wire_at_both_ends,
        drive_long_wire_without_isolation,
        pytest.param(create_pll_mutator("FDIV", "a wrong divider"), id="pll_divider"),
        pytest.param(create_pll_mutator("ICPSEL", "a wrong mode"), id="pll_charge_pump"),
        pytest.param(create_pll_mutator("BYPCK", "an unsupported BYPCK"), id="pll_bypass"),
    ],
)
def test_fault_outside_the_logic_is_located(original, mutate):
    tile, bits, message = mutate(original)
    with pytest.raises(VerificationError, match=f"^{tile}.*{message}"):
        original.check_file(original.write_mutant(tile, bits))


@pytest.mark.parametrize(
    ("port", "attributes", "setting"),
    [("rx", {"PULL_MODE": "DOWN"}, "PULLMODE"), ("tx", {"IO_TYPE": "LVCMOS18"}, "BANK_VCCIO")],
)
def test_pad_must_match_its_constraints(original, port, attributes, setting):
    pin = original.pins[port]
    pins = original.pins | {port: replace(pin, attrs=pin.attrs | attributes)}
    with pytest.raises(VerificationError, match=rf"\(pin \d+\) has a wrong .*{setting}"):
        original.check_file(original.path, pins)


def test_constraints_round_trip_and_unknown_lines_are_rejected(original):
    text = original.chip.format_constraints(original.pins)
    expected = {name: replace(pin, inverted=False) for name, pin in original.pins.items()}
    assert original.chip.read_constraints(text) == expected
    with pytest.raises(VerificationError, match="unsupported line 'INS_LOC"):
        original.chip.read_constraints(f'{text}INS_LOC "pll" PLL_R;\n')
