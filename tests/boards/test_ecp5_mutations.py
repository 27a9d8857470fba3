"""Each change to a used part of a real ECP5 bitstream is detected, or provably has no effect."""

import gzip
import json
import random
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from patchwire.boards import planning
from patchwire.boards.build import build
from patchwire.boards.chips.base import Pin
from patchwire.boards.chips.ecp5.verification.bitstream import (
    PREAMBLE,
    compute_crc,
    read_configuration,
)
from patchwire.boards.chips.ecp5.verification.database import load_device
from patchwire.boards.chips.ecp5.verification.routing import (
    Routing,
    format_wire,
    get_multiplexer_options,
)
from patchwire.boards.verification.equivalence import check_equivalence
from patchwire.boards.verification.graph import Graph
from patchwire.boards.verification.netlist import LutRam, Memory, Multiplier, Pll, Register
from patchwire.build_files import NETLIST
from patchwire.errors import VerificationError
from patchwire.hw.plan import Plan
from patchwire.model.model import Model
from support import factories

BOARD = "ulx3s-12f"
CELL_NAME = re.compile(r"R\d+C\d+/\w+")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A build with carry chains, LUT RAM, block RAM and multipliers, which it also simulates."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("ecp5")
    filtered = factories.append_filters(
        factories.create_pixel_pipeline((8, 12, 1), 4), rng, 4, (2, 2), padded=False
    )
    pipeline = factories.append_classifier(
        factories.append_histogram(filtered, 4, (3, 3), (3, 3)), rng, 2
    )
    plan = planning.plan_for(pipeline, BOARD)
    plan = Plan.from_pipeline(
        pipeline,
        plan.fabric,
        replace(plan.parameters, initiation_interval=4, mac_bank_mask=1, dsps=4),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("patchwire.boards.device.plan_for", lambda *arguments: plan)
        result = build(Model(pipeline, ("a", "b")), BOARD, directory / "build", quick=True)
    bitstream = ReferenceBitstream(result, directory)
    assert {LutRam, Memory, Multiplier} <= {type(cell) for cell in bitstream.graph.cells}
    return bitstream


def encode_file(configuration):
    """An uncompressed bitstream with valid CRCs."""

    def append_crc(data):
        return data + int(compute_crc(np.frombuffer(data, np.uint8))).to_bytes(2)

    device = configuration.device
    pending = b"\xe2\0\0\0" + device.idcode.to_bytes(4) + b"\x22\0\0\0\x40\0\0\0\x46\0\0\0"
    pending += b"\x82\x91" + device.shape[0].to_bytes(2)
    parts = [b"\xff\0\0\xff", PREAMBLE, b"\x3b\0\0\0"]
    padded = np.pad(configuration.bits[::-1, ::-1], ((0, 0), device.frame_padding))
    for frame in np.packbits(padded, axis=1):
        parts.append(append_crc(pending + frame.tobytes()))
        pending = b"\xff"
    for block_id, contents in configuration.ram_contents.items():
        pending += b"\xf6\0\0\0" + (block_id << 11).to_bytes(4) + b"\xb2\xd0\x01\0"
        parts.append(append_crc(pending + np.packbits(contents.reshape(-1, 9)[:, ::-1]).tobytes()))
        pending = b""
    return b"".join(parts) + b"\x5e\0\0\0\xff\xff\xff\xff"


@dataclass
class Mutation:
    data: bytes
    location: str | None = None  # the name of the mutated cell, as far as a message must give it
    has_no_effect: bool = False


class ReferenceBitstream:
    """A correct bitstream, and the parts of the chip that it uses."""

    def __init__(self, result, directory):
        self.directory, self.chip, self.pins = directory, result.board.chip, result.board.pins
        self.data = result.bitstream.read_bytes()
        module = json.loads(gzip.decompress((result.directory / NETLIST).read_bytes()))
        self.design = Graph(self.chip.convert_design(module, self.pins))
        self.graph = Graph(self.chip.extract_netlist(result.bitstream, self.pins))
        self.configuration = read_configuration(self.data, load_device(self.chip.part))
        self.routing = Routing(self.configuration)
        self.tiles = [tile for tiles in self.configuration.device.tiles.values() for tile in tiles]

    def check_file(self, data, pins=None):
        (self.directory / "mutant.bit").write_bytes(data)
        netlist = self.chip.extract_netlist(self.directory / "mutant.bit", pins or self.pins)
        check_equivalence(self.design, Graph(netlist))

    def flip_bits(self, tile, bits):
        mutant = replace(self.configuration, bits=self.configuration.bits.copy())
        for bit in bits:
            mutant.get_tile_bits(tile)[bit] ^= 1
        return encode_file(mutant)

    def select_cell(self, rng, kind, pattern=""):
        """Return a cell's name, row and column, and its name within the tile."""
        names = [c.name for c in self.graph.cells if isinstance(c, kind) and pattern in c.name]
        name = rng.choice(sorted(names))
        row, column, local_name = re.fullmatch(r"R(\d+)C(\d+)/(.*)", name).groups()
        return name, int(row), int(column), local_name

    def get_logic_tile(self, row, column):
        (tile,) = (t for t in self.configuration.device.tiles[row, column] if t.type_name == "PLC2")
        return tile

    def is_read(self, net):
        """Whether a net reaches an output pad, by way of any logic."""
        index = self.graph.net_indices.get(net)
        return index in self.graph.gates or any(
            index in g.inputs for g in self.graph.gates.values()
        )


def mutate_lut(original, rng):
    """Flip a row that the LUT's routed inputs can select."""
    nets = sorted(
        net
        for net in original.graph.net_indices
        if re.search(r"^R.*/F\d", str(net))
        and original.graph.net_indices[net] in original.graph.gates
    )
    row, column, index = map(int, re.findall(r"\d+", rng.choice(nets)))
    levels, address = {"0": 0, "1": 1}, 0
    for position, pin in enumerate("ABCD"):
        driver = original.routing.find_driver((row, column, f"{pin}{index}"))
        net = original.graph.net_indices.get(format_wire(driver) if len(driver) == 3 else driver)
        address |= (net if net in (0, 1) else levels.setdefault(net, rng.randrange(2))) << position
    name, tile = f"SLICE{'ABCD'[index // 2]}.K{index % 2}", original.get_logic_tile(row, column)
    data = original.flip_bits(tile, tile.type.words[f"{name}.INIT"].patterns[address])
    return Mutation(data, f"R{row}C{column}/{name}")


def mutate_route(original, rng):
    """Switch one multiplexer on the route to a flip-flop's or LUT's input to another source."""
    routing = original.routing
    while True:
        _, row, column, name = original.select_cell(rng, Register, "REG")
        index = 2 * "ABCD".index(name[5]) + int(name[-1])
        tile = original.get_logic_tile(row, column)
        uses_lut = original.configuration.read_enum([tile], f"{name}.SD") == "1"
        route = [(row, column, f"{rng.choice('ABCD') if uses_lut else 'M'}{index}")]
        while isinstance(source := routing.sources.get(route[-1]), tuple):
            route.append(source)
        if len(route) > 1:
            break
    wire = rng.choice(route[:-1])
    (tile, options, old), *_ = (
        (tile, options, source)
        for tile in original.tiles
        if abs(tile.row - wire[0]) + abs(tile.column - wire[1]) <= 3
        for sink, options in get_multiplexer_options(tile.type_name).items()
        if routing.locate_wire(tile, sink) == wire
        for source, pattern in options.items()
        if routing.locate_wire(tile, source) == routing.sources[wire]
        and original.configuration.get_set_bits(tile, pattern) == pattern.keys()
    )
    new = rng.choice(sorted(options.keys() - {old}))
    new_driver = routing.find_driver(routing.locate_wire(tile, new))
    data = original.flip_bits(tile, options[old].keys() ^ options[new].keys())
    return Mutation(data, has_no_effect=new_driver == routing.find_driver(wire))


def mutate_flip_flop(original, rng):
    _, row, column, name = original.select_cell(rng, Register, "REG")
    tile, slice_index = original.get_logic_tile(row, column), "ABCD".index(name[5])
    clock, reset = (
        original.routing.sources.get((row, column, f"MUX{kind}{slice_index}"))
        for kind in ("CLK", "LSR")
    )
    settings = [(f"{name}.REGSET", "SET"), (f"{name}.SD", "0"), (f"{name}.LSRMODE", "PRLD")]
    settings += [(f"{name[:6]}.CEMUX", "INV"), (f"{clock[2]}.CLKMUX", "INV")]
    if reset:
        settings += [(f"{reset[2]}.LSRMUX", "INV"), (f"{reset[2]}.SRMODE", "ASYNC")]
    setting, option = rng.choice(settings)
    data = original.flip_bits(tile, tile.type.enums[setting].options[option])
    return Mutation(data, f"R{row}C{column}/SLICE")


def mutate_ram_bit(original, rng):
    contents = {key: bits.copy() for key, bits in original.configuration.ram_contents.items()}
    bits = contents[rng.choice(sorted(contents))]
    bits[rng.randrange(len(bits))] ^= 1
    return Mutation(encode_file(replace(original.configuration, ram_contents=contents)), "/EBR")


def mutate_block_mode(original, rng, kind):
    name, row, column, block = original.select_cell(rng, kind)
    first_column = column - int(block[-1]) % 4 * (kind is Multiplier)
    tile, bit, setting = rng.choice([
        (tile, bit, setting)
        for tile in original.tiles
        if tile.row == row and 0 <= tile.column - first_column < (5 if kind is Multiplier else 3)
        for setting in tile.type.enums | tile.type.words
        if setting.startswith(f"{block}.")
        for bit in sorted(tile.type.get_setting_bits(setting))
    ])  # fmt: skip
    has_no_effect = False
    if port := re.search(r"OCE(.)MUX", setting):  # which only enables the output register
        (memory,) = (c for c in original.graph.cells if c.name == name and type(c) is Memory)
        latches = [net for read_port in memory.read_ports for net in read_port.data]
        has_no_effect = not any(
            f"JDO{port[1]}" in net[0] and original.is_read(net[0]) for net in latches
        )
    return Mutation(original.flip_bits(tile, [bit]), f"R{row}C", has_no_effect)


MUTATORS = {
    "lut": mutate_lut,
    "route": mutate_route,
    "flip-flop": mutate_flip_flop,
    "ram-bit": mutate_ram_bit,
    "ram-mode": lambda original, rng: mutate_block_mode(original, rng, Memory),
    "multiplier-mode": lambda original, rng: mutate_block_mode(original, rng, Multiplier),
}


def test_mutation_is_detected_or_has_no_effect(original, mutation_seed, record_property):
    kind = list(MUTATORS)[mutation_seed % len(MUTATORS)]
    mutation = MUTATORS[kind](original, random.Random(mutation_seed))
    try:
        original.check_file(mutation.data)
    except VerificationError as error:
        assert CELL_NAME.search(str(error)) and (mutation.location or "") in str(error)
        record_property("result", f"{kind}: detected: {error}")
    else:
        assert mutation.has_no_effect
        record_property("result", f"{kind}: equivalent")


def test_decoded_bits_equal_those_that_ecpunpack_reads(original):
    (original.directory / "copy.bit").write_bytes(data := encode_file(original.configuration))
    original.check_file(data)
    texts = []
    for file_name in "copy.bit", "build/top.bit":
        command = [Path(sys.executable).with_name("yowasp-ecpunpack"), file_name, "unpacked.config"]
        subprocess.run(command, cwd=original.directory, check=True, capture_output=True)
        texts.append((original.directory / "unpacked.config").read_text().partition(".tile")[2])
    assert texts[0] == texts[1] != ""


def test_changed_pll_divider_is_detected(original):
    name, row, column, _ = original.select_cell(random.Random(0), Pll)
    tile = next(
        t
        for t in original.tiles
        if "CLKOS_DIV" in t.type.words and abs(t.row - row) + abs(t.column - column) <= 2
    )
    with pytest.raises(VerificationError, match=f"{name} has a wrong divider"):
        original.check_file(original.flip_bits(tile, tile.type.words["CLKOS_DIV"].patterns[0]))


@pytest.mark.parametrize(
    ("name", "pin", "message"),
    [
        ("led0", Pin("E2", attrs={"DRIVE": "4"}), "pin"),
        ("led0", Pin("B2", attrs={"DRIVE": "16"}), "setting for pin B2"),
        ("pull0", Pin("L2", attrs={"PULLMODE": "DOWN"}), "setting for pin .*L2"),
        ("tx", Pin("L4", attrs={"IO_TYPE": "LVCMOS18"}), "wrong voltage"),
    ],
)
def test_pad_that_differs_from_its_constraint_is_detected(original, name, pin, message):
    with pytest.raises(VerificationError, match=message):
        original.check_file(original.data, original.pins | {name: pin})


def test_damaged_file_is_detected(original):
    data, middle = original.data, len(original.data) // 2
    flipped = data[:middle] + bytes([data[middle] ^ 4]) + data[middle + 1 :]
    for damaged in b"", data[:middle], data[:-10], flipped:
        with pytest.raises(VerificationError, match="the file"):
            original.check_file(damaged)
