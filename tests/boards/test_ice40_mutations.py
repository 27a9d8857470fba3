"""Each change to a real iCE40 bitstream is detected, or is shown to have no effect.

Mutations edit the text that icepack unpacks, and icepack packs it again with a valid CRC.
"""

import binascii
import gzip
import json
import random
import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pytest

from patchwire.boards import planning
from patchwire.boards.build import build
from patchwire.boards.chips.base import Pin
from patchwire.boards.chips.ice40.bitstream import UP5K_DIE, Configuration
from patchwire.boards.chips.ice40.chip import Ice40
from patchwire.boards.chips.ice40.database import Location, TileType
from patchwire.boards.chips.ice40.verification.extraction import (
    ASYNCHRONOUS_BIT,
    CARRY_BIT,
    FLIP_FLOP_BIT,
    LUT_BITS,
    SET_BIT,
)
from patchwire.boards.chips.ice40.verification.routing import Routing
from patchwire.boards.verification.equivalence import check_equivalence
from patchwire.boards.verification.graph import Graph
from patchwire.build_files import NETLIST
from patchwire.errors import VerificationError
from patchwire.hw.plan import Plan
from patchwire.hw.tools.runner import Tool, run_tool
from patchwire.model.model import Model
from support import factories

CELL_NAME = re.compile(r"X\d+/Y\d+/\w+")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A build with carry chains, block RAM, an SPRAM and DSP blocks, which it also simulates."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("ice40")
    filtered = factories.append_filters(
        factories.create_pixel_pipeline((4, 4, 1), 4), rng, 2, (2, 2)
    )
    pipeline = factories.append_classifier(factories.append_rescale(filtered, rng), rng, 2, bits=4)
    plan = planning.plan_for(pipeline, "icebreaker")
    plan = Plan.from_pipeline(
        pipeline, plan.fabric, replace(plan.parameters, spram_weights=True), 5000
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("patchwire.boards.device.plan_for", lambda *arguments: plan)
        result = build(Model(pipeline, ("a", "b")), "icebreaker", directory / "build")
    assert result.resources.dsps and result.resources.brams and result.resources.bulk_rams
    return ReferenceBitstream(result, directory)


class ReferenceBitstream:
    """A correct bitstream, and the parts of the chip that it uses."""

    def __init__(self, result, directory):
        self.directory, self.chip, self.pins = directory, result.board.chip, result.board.pins
        self.data = (result.directory / "top.bin").read_bytes()
        module = json.loads(gzip.decompress((result.directory / NETLIST).read_bytes()))
        self.design = Graph(self.chip.convert_design(module, self.pins))
        run_tool(Tool.ICEPACK, ["-u", "build/top.bin", "original.asc"], directory)
        self.lines = (directory / "original.asc").read_text().splitlines()
        self.configuration = Configuration(self.data, UP5K_DIE)
        self.database = self.configuration.database
        self.read_setting = self.configuration.read_setting
        self.sources = Routing(self.configuration).sources
        self.sinks = defaultdict(list)
        for sink, source in self.sources.items():
            self.sinks[source].append(sink)
        self.logic_cells = [
            Location(x, y, f"lc{index}")
            for x, y in np.argwhere(self.database.tile_types == TileType.LOGIC).tolist()
            for index in range(8)
            if Location(x, y, f"lutff_{index}:out") in self.sinks
        ]

    def check_bitstream(self, data, pins=None):
        (self.directory / "mutant.bin").write_bytes(data)
        netlist = self.chip.extract_netlist(self.directory / "mutant.bin", pins or self.pins)
        check_equivalence(self.design, Graph(netlist))

    def flip_bits(self, bits):
        """Each bit is a section's header, a row and a column. In RAM, a column is 4 bits."""
        lines = self.lines.copy()
        for header, row, column in bits:
            start = next(index for index, line in enumerate(lines) if line.endswith(header))
            line = lines[start + 1 + row]
            column, shift = divmod(column, 4) if "ram_data" in header else (column, 0)
            digit = int(line[column], 16) ^ 1 << shift
            lines[start + 1 + row] = f"{line[:column]}{digit:x}{line[column + 1 :]}"
        (self.directory / "mutant.asc").write_text("\n".join(lines) + "\n")
        run_tool(Tool.ICEPACK, ["mutant.asc", "packed.bin"], self.directory)
        data = (self.directory / "packed.bin").read_bytes()
        assert data != self.data
        return data

    def locate_setting(self, x, y, name, index=0):
        settings = self.database.setting_bits[self.database.tile_types[x, y]]
        return f"_tile {x} {y}", *settings[name][index]

    def locate_route(self, pip):
        """Return the bits to flip so that the switch of ``pip`` selects it."""
        switch = self.database.switches[pip["switch"]]
        x, y, count = switch["x"], switch["y"], switch["bit_count"]
        return [
            (f"_tile {x} {y}", row, column)
            for index, (row, column) in enumerate(switch["bits"][:count].tolist())
            if self.configuration.bits[x, y, row, column] != pip["value"] >> count - 1 - index & 1
        ]

    def iterate_pips(self, rng):
        """Yield random pips, each with its source and sink."""
        while True:
            pip = self.database.pips[rng.randrange(len(self.database.pips))]
            if pip["value"]:
                yield pip, *(self.database.get_wire(int(pip[end])) for end in ("source", "sink"))

    def is_switch_used(self, pip):
        return bool(self.locate_route({"switch": pip["switch"], "value": 0}))

    def trace_route(self, wire):
        """Return the wires from ``wire`` back to its driver."""
        return [wire, *self.trace_route(self.sources[wire])] if wire in self.sources else [wire]

    def find_driver(self, wire):
        return self.trace_route(wire)[-1]

    def find_inputs(self, wire):
        """Return the ends of the routes that pass through ``wire``."""
        sinks = self.sinks.get(wire)
        return [end for sink in sinks for end in self.find_inputs(sink)] if sinks else [wire]

    def find_used_blocks(self, kind):
        return [
            bel
            for bel in self.database.hard_blocks[kind]
            if any(wire in self.sinks for wires in bel.ports.values() for wire in wires)
        ]

    def read_cell_bits(self, x, y, index):
        return self.read_setting(x, y, f"LC_{index}")

    def get_cell_name(self, wire):
        """Return the name of the cell that reads ``wire``, or the start that such cells share."""
        for bel in (bel for bels in self.database.hard_blocks.values() for bel in bels):
            if any(wire in wires for wires in bel.ports.values()):
                return str(bel.location)
        match = re.match(r"lutff_(\d)", wire.name)
        return f"X{wire.x}/Y{wire.y}/{f'lc{match[1]}' if match else ''}"


@dataclass(frozen=True)
class Mutation:
    bits: list
    cell_names: list
    equivalence_argument: str | None = None  # from the original's bits and routes alone


def mutate_lut(original, rng):
    x, y, name = cell = rng.choice(original.logic_cells)
    row = rng.randrange(16)
    levels, argument = {}, None
    for pin in range(4):
        wire, level = Location(x, y, f"lutff_{name[-1]}:in_{pin}"), row >> pin & 1
        driver = original.find_driver(wire)
        if get_constant_level(original, driver) == 1 - level:
            argument = f"input {pin} is tied, so row {row} cannot be selected"
        if levels.setdefault(driver, level) != level:
            argument = f"two inputs have one driver, so row {row} cannot be selected"
    bit = original.locate_setting(x, y, f"LC_{name[-1]}", LUT_BITS[row])
    return Mutation([bit], [str(cell)], argument)


def get_constant_level(original, driver):
    """Return the level of an input with no route, or of a LUT that reads no routed input."""
    x, y, name = driver
    if name == "carry_in_mux":
        return original.read_setting(x, y, "CarryInSet")
    if re.fullmatch(r"lutff_\d:in_\d", name):
        return 0
    if match := re.fullmatch(r"lutff_(\d):out", name):
        bits = original.read_cell_bits(x, y, match[1])
        unrouted = sum(
            1 << pin
            for pin in range(4)
            if Location(x, y, f"lutff_{match[1]}:in_{pin}") not in original.sources
        )
        levels = {bits >> bit & 1 for row, bit in enumerate(LUT_BITS) if not row & unrouted}
        if len(levels) == 1 and not bits >> FLIP_FLOP_BIT & 1:
            return levels.pop()
    return None


def mutate_route(original, rng):
    """Make a switch that is in use select another source."""
    pip, source, sink = next(
        (pip, source, sink)
        for pip, source, sink in original.iterate_pips(rng)
        if original.sources.get(sink, source) != source and original.is_switch_used(pip)
    )
    inputs, argument = original.find_inputs(sink), None
    is_loop = sink in original.trace_route(source)
    if original.find_driver(source) == original.find_driver(sink) and not is_loop:
        argument = "the new source has the same driver"
    elif all(is_input_ignored(original, wire) for wire in inputs):
        argument = "the route ends only at inputs that their cells ignore"
    names = [str(sink), *map(original.get_cell_name, inputs)]
    return Mutation(original.locate_route(pip), names, argument)


def is_input_ignored(original, wire):
    match = re.fullmatch(r"lutff_(\d):in_(\d)", wire.name)
    if not match or original.database.tile_types[wire.x, wire.y] != TileType.LOGIC:
        return False
    bits, pin = original.read_cell_bits(wire.x, wire.y, match[1]), int(match[2])
    table = [bits >> bit & 1 for bit in LUT_BITS]
    is_carry_input = bits >> CARRY_BIT & 1 and pin in (1, 2)
    return not is_carry_input and all(table[row] == table[row ^ 1 << pin] for row in range(16))


def mutate_flip_flop(original, rng):
    x, y, name = cell = rng.choice([
        cell
        for cell in original.logic_cells
        if original.read_cell_bits(cell.x, cell.y, cell.name[-1]) >> FLIP_FLOP_BIT & 1
    ])  # fmt: skip
    index = rng.choice([FLIP_FLOP_BIT, SET_BIT, ASYNCHRONOUS_BIT, None])
    if index is None:
        return Mutation([original.locate_setting(x, y, "NegClk")], [f"X{x}/Y{y}/lc"])
    has_reset = Location(x, y, "lutff_global:s_r") in original.sources
    argument = "nothing drives its set or reset" if index == SET_BIT and not has_reset else None
    return Mutation([original.locate_setting(x, y, f"LC_{name[-1]}", index)], [str(cell)], argument)


def mutate_ram_contents(original, rng):
    x, y, _ = cell = rng.choice(original.find_used_blocks("ram")).location
    return Mutation([(f".ram_data {x} {y}", rng.randrange(16), rng.randrange(256))], [str(cell)])


def mutate_ram_mode(original, rng):
    x, y, _ = cell = rng.choice(original.find_used_blocks("ram")).location
    settings = [(y, "RamConfig.PowerUp"), (y, "NegClk"), (y + 1, "NegClk")]
    settings += [(y + 1, f"RamConfig.CBIT_{index}") for index in range(4)]
    return Mutation([original.locate_setting(x, *rng.choice(settings))], [str(cell)])


def mutate_multiplier_mode(original, rng):
    bel = rng.choice(original.find_used_blocks("mac16"))
    x, y, name = rng.choice(list(bel.settings.values()))
    return Mutation([original.locate_setting(x, y, f"IpConfig.{name}")], [str(bel.location)])


MUTATORS = [
    *(mutate_lut, mutate_route, mutate_flip_flop),
    *(mutate_ram_contents, mutate_ram_mode, mutate_multiplier_mode),
]


def test_mutation_is_detected_or_equivalent(original, mutation_seed, record_property):
    mutate = MUTATORS[mutation_seed % len(MUTATORS)]
    mutation = mutate(original, random.Random(mutation_seed))
    record_property("kind", mutate.__name__)
    try:
        original.check_bitstream(original.flip_bits(mutation.bits))
    except VerificationError as error:
        assert CELL_NAME.match(str(error))
        record_property("message", str(error))
        is_named = any(name in str(error) for name in mutation.cell_names)
        record_property("names_mutated_cell", is_named)
    else:
        assert mutation.equivalence_argument, f"undetected: {mutation}"
        record_property("equivalence_argument", mutation.equivalence_argument)


def test_decoded_bits_equal_those_that_icepack_unpacks(original):
    original.check_bitstream(original.data)
    section_count = 0
    for index, line in enumerate(original.lines):
        if match := re.fullmatch(r"\.(\w+_tile|ram_data) (\d+) (\d+)", line):
            x, y, rows = int(match[2]), int(match[3]), original.lines[index + 1 : index + 17]
            if match[1] == "ram_data":
                actual = original.configuration.get_ram_contents(x, y).reshape(16, 256)
                rows = [f"{int(row, 16):0256b}"[::-1] for row in rows]
            else:
                actual = original.configuration.bits[x, y, :, : len(rows[0])]
            assert ["".join(map(str, row)) for row in actual.tolist()] == rows, line
            section_count += 1
    assert section_count == 26 * 32 - 4 + 30


def update_crc(data):
    start = data.index(b"\x01\x05") + 2
    return data[:-5] + binascii.crc_hqx(data[start:-5], 0xFFFF).to_bytes(2) + data[-3:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "does not start with an iCE40 header"),
        (lambda data: data[: len(data) // 2], "is truncated"),
        (lambda data: data + data, "does not end"),
        (lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "fails its CRC check"),
        (lambda data: data[:-6] + data[-3:], "no CRC check covers"),
        (lambda data: update_crc(data.replace(b"\x92\0\x20", b"\x92\0\x10", 1)), "unsupported"),
        (
            lambda data: update_crc(data.replace(b"\x11\x01\1\1", b"\x11\x03\1\1", 1)),
            "rows of bank",
        ),
    ],
)
def test_damaged_file_is_rejected(original, damage, message):
    with pytest.raises(VerificationError, match=f"^the file .*{message}"):
        original.check_bitstream(damage(original.data))


def test_file_for_another_die_is_rejected(original):
    with pytest.raises(VerificationError, match="not for the iCE40 8k die"):
        Ice40("iCE40HX8K", "ct256").extract_netlist(original.directory / "build/top.bin", {})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ((10, 31, "PLL.PLLCONFIG_5"), "X12/Y31/pll_3 has a wrong divider"),
        ((12, 31, "PLL.PLLCONFIG_8"), "X12/Y31/pll_3 has the unsupported mode TEST_MODE=1"),
        ((13, 0, "IoCtrl.REN_0"), r"X13/Y0/io1 \(pin 6\) has its pull-up off"),
        ((13, 0, "IoCtrl.IE_0"), "X.* reads X13/Y0/io1, which has no driver"),
        ((13, 0, "IOB_1.PINTYPE_0"), r"X13/Y0/io1 \(pin 6\) has the unsupported PIN_TYPE=000000"),
        ((5, 0, "IOB_0.PINTYPE_4"), "X5/Y0/io0 has PIN_TYPE=010000, but no constraint"),
        ((5, 0, "IoCtrl.LVDS"), r"X5/Y0/B8\[2\] is set, .* unsupported setting IoCtrl.LVDS"),
        ((0, 5, "LC_3"), "X0/Y5/lc3 does not pass its hard block's output through"),
    ],
)
def test_wrong_setting_is_rejected(original, setting, message):
    with pytest.raises(VerificationError, match=f"^{message}"):
        original.check_bitstream(original.flip_bits([original.locate_setting(*setting)]))


def test_disabled_column_buffer_is_rejected(original):
    wire, network = next(
        (sink, source)
        for sink, source in original.sources.items()
        if source.name.startswith("glb_netwk")
    )
    y = next(y for y, rows in UP5K_DIE.column_buffer_rows.items() if wire.y in rows)
    bit = original.locate_setting(wire.x, y, f"ColBufCtrl.{network.name}")
    with pytest.raises(VerificationError, match=f"^X{wire.x}/.* whose column buffer is off"):
        original.check_bitstream(original.flip_bits([bit]))


def test_second_driver_of_a_wire_is_rejected(original):
    pip, sink = next(
        (pip, sink)
        for pip, _, sink in original.iterate_pips(random.Random(0))
        if sink in original.sources and not original.is_switch_used(pip)
    )
    with pytest.raises(VerificationError, match=f"^{sink} has two drivers"):
        original.check_bitstream(original.flip_bits(original.locate_route(pip)))


def test_route_to_warm_boot_is_rejected(original):
    boot = Location(22, 0, "fabout")
    pip = next(pip for pip, _, sink in original.iterate_pips(random.Random(0)) if sink == boot)
    with pytest.raises(VerificationError, match=f"^{boot} is routed, but is no input"):
        original.check_bitstream(original.flip_bits(original.locate_route(pip)))


def test_spram_in_standby_is_rejected(original):
    (spram,) = original.find_used_blocks("spram")
    x, y, name = original.find_driver(spram.ports["STANDBY"][0])
    bit = original.locate_setting(x, y, f"LC_{name[len('lutff_')]}", LUT_BITS[0])
    with pytest.raises(VerificationError, match=f"^{spram.location} does not have its STANDBY"):
        original.check_bitstream(original.flip_bits([bit]))


def test_pull_up_that_constraints_lack_is_rejected(original):
    pins = original.pins | {"rx": Pin(original.pins["rx"].site)}
    with pytest.raises(VerificationError, match=r"\(pin 6\) has its pull-up on"):
        original.check_bitstream(original.data, pins)


def test_constraints_round_trip():
    chip, pins = Ice40("iCE40UP5K", "sg48"), {"rx": Pin("6", attrs={"PULLUP": "1"}), "tx": Pin("9")}
    assert chip.read_constraints("# comment\n\n" + chip.format_constraints(pins)) == pins
    with pytest.raises(VerificationError, match="unsupported line 'set_io rx'"):
        chip.read_constraints("set_io rx\n")
