"""Each family's blocks behave as the generic Ram and Multipliers, before and after synthesis."""

import json
import random
import subprocess
from dataclasses import dataclass, field
from importlib import import_module

import numpy as np
import pytest
from amaranth import Cat, ClockDomain, Module, Signal
from amaranth.back import rtlil
from amaranth.sim import Simulator

from patchwire.boards.catalog import find_board
from patchwire.boards.toolchain.netlist import synthesise_simulation_sources
from patchwire.hw.logic.primitives import Multipliers, Ram, RamKind
from patchwire.hw.tools.runner import run_yosys
from patchwire.hw.verilog import to_verilog
from patchwire.sim.icarus import compile_icarus

BOARDS = ["ulx3s-85f", "icebreaker", "tang-nano-9k"]
CYCLE_COUNT = 400


@dataclass
class Probe:
    """One block with its stimulus and expected outputs, which are ``None`` where undefined."""

    block: object
    inputs: list
    output: object
    stimulus: list = field(default_factory=list)
    expected: list = field(default_factory=list)


def create_ram_probe(rng, width, depth, kind, writable=True, write_domain="sync"):
    is_spram = kind is RamKind.SPRAM
    init = [] if is_spram else [rng.getrandbits(width) for _ in range(depth)]
    ram = Ram(width, depth, kind, init, writable, write_domain)
    ports = [ram.en, ram.read_address, ram.write_en, ram.write_address, ram.write_data]
    probe, words, stages = Probe(ram, ports, ram.read_data), dict(enumerate(init)), [None, None]
    pending_address = None
    frequent_addresses = [0, depth - 1, *(rng.randrange(depth) for _ in range(14))]
    for _ in range(CYCLE_COUNT):
        en, write_en, data = rng.random() < 0.8, rng.random() < 0.4, rng.getrandbits(width)
        read = rng.choice(frequent_addresses) if rng.random() < 0.5 else rng.randrange(depth)
        write = rng.choice(frequent_addresses)
        is_write = writable and write_en and (en or write_domain != "sync")
        if en:
            stages = [
                None if is_write and (is_spram or read == write) else words.get(read),
                stages[0],
            ]
            pending_address = read
        elif is_write and write == pending_address:
            # A write in another domain corrupts a stalled read.
            stages[0] = None
        if is_write:
            words[write] = data
        probe.stimulus.append((en, read, write_en, write, data))
        probe.expected.append(stages[1])
    return probe


def create_multipliers_probe(rng, count, a_bits, b_bits):
    block = Multipliers(count, a_bits, b_bits)
    probe, stages = Probe(block, [block.en, *block.a, *block.b], Cat(block.product)), [None] * 3

    def draw_operands(bits):
        half = 2 ** (bits - 1)
        return [rng.choice([-half, half - 1, rng.randrange(-half, half)]) for _ in range(count)]

    for _ in range(CYCLE_COUNT):
        en, a, b = rng.random() < 0.8, draw_operands(a_bits), draw_operands(b_bits)
        if en:
            stages = [pack_values(block.product, map(int.__mul__, a, b, strict=False)), *stages[:2]]
        probe.stimulus.append((en, *a, *b))
        probe.expected.append(stages[2])
    return probe


def pack_values(signals, values):
    word = 0
    for signal, value in reversed(list(zip(signals, values, strict=True))):
        word = word << len(signal) | value % 2 ** len(signal)
    return word


def list_bit_reversed_indices(count):
    return [int(f"{n:0{count.bit_length() - 1}b}"[::-1], 2) for n in range(count)]


def create_probes(board):
    rng, budget = random.Random(0), board.budget
    shapes = budget.fabric.ram_shapes
    probes = [create_ram_probe(rng, width + 1, depth - 3, RamKind.BLOCK) for depth, width in shapes]
    depth, width = shapes[0]
    probes += [
        create_ram_probe(rng, width, depth, RamKind.BLOCK, writable=False),
        create_ram_probe(rng, 3, shapes[3][0], RamKind.BLOCK, writable=False),
        create_ram_probe(rng, width, 40, RamKind.BLOCK, write_domain="other"),
        create_ram_probe(rng, 5, 20, RamKind.LUT),
        create_ram_probe(rng, 2, 8, RamKind.LUT, write_domain="other"),
        create_ram_probe(rng, 5, 20, RamKind.LUT, writable=False),
        create_ram_probe(rng, 3, 1, RamKind.LUT),
    ]
    if budget.available.bulk_rams:
        probes.append(create_ram_probe(rng, 20, 9000, RamKind.SPRAM))
    if budget.available.dsps:
        max_bits = budget.fabric.multiplier_bits
        probes += [
            create_multipliers_probe(rng, 3, max_bits, max_bits),
            create_multipliers_probe(rng, 2, 5, 2),
        ]
    return probes


def convert_to_verilog(probes, board):
    m = Module()
    m.domains.other = other = ClockDomain(reset_less=True)
    m.submodules += [probe.block for probe in probes]
    inputs, outputs = Cat(probe.inputs for probe in probes), Cat(probe.output for probe in probes)
    i, o = Signal(len(inputs)), Signal(len(outputs))
    m.d.comb += [inputs.eq(i), o.eq(outputs)]
    return to_verilog(
        m,
        "probes",
        {"i": (i, None), "o": (o, None), "other_clk": (other.clk, None)},
        board.primitives,
    )


def find_mismatches(probes, sources, directory):
    """Return the (probe, cycle) pairs at which a four-state simulation is not as expected."""
    inputs = [signal for probe in probes for signal in probe.inputs]
    rows = [
        [value for probe in probes for value in probe.stimulus[cycle]]
        for cycle in range(CYCLE_COUNT)
    ]
    (directory / "stimulus.hex").write_text(
        "".join(f"{pack_values(inputs, row):x}\n" for row in rows)
    )
    in_bits, out_bits = sum(map(len, inputs)), sum(len(probe.output) for probe in probes)
    bench = f"""module bench;
        reg clk = 0; reg [{in_bits - 1}:0] i, stimulus [0:{CYCLE_COUNT - 1}];
        wire [{out_bits - 1}:0] o; integer n;
        probes probes(.clk(clk), .other_clk(clk), .rst(1'b0), .i(i), .o(o));
        initial begin
            $readmemh("stimulus.hex", stimulus);
            for (n = 0; n < {CYCLE_COUNT}; n = n + 1) begin
                i = stimulus[n]; #1 clk = 1; #1 clk = 0; $display("%b", o);
            end
        end
    endmodule"""
    command = compile_icarus([*sources, bench], "bench", directory)
    lines = subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout.split()
    assert len(lines) == CYCLE_COUNT
    mismatches = []
    for cycle, line in enumerate(lines):
        for index, probe in enumerate(probes):
            line, actual = line[: -len(probe.output)], line[-len(probe.output) :]
            expected = probe.expected[cycle]
            if expected is not None and actual != f"{expected:0{len(actual)}b}":
                mismatches.append((index, cycle))
    return mismatches


@pytest.mark.parametrize("synthesised", [False, True], ids=["source", "netlist"])
@pytest.mark.parametrize("name", BOARDS)
def test_primitives_match_their_specification(name, synthesised, tmp_path):
    board = find_board(name)
    probes = create_probes(board)
    verilog = convert_to_verilog(probes, board)
    sources = [*board.simulation_models, verilog]
    if synthesised:
        sources = synthesise_simulation_sources(verilog, "probes", board)
    assert find_mismatches(probes, sources, tmp_path) == []


def test_shortened_carry_chains_add_subtract_and_compare(tmp_path):
    rng, m, results = random.Random(0), Module(), []
    a, b = Signal(12), Signal(12)
    for bits in (5, 6, 7, 12):
        for x, y in (a[:bits], b[:bits]), (a[-bits:].as_signed(), b[1:bits].as_signed()):
            results += [x + y, x - y, x + 11, x < y, -x]
    output = Signal(len(Cat(results)))
    m.d.sync += output.eq(Cat(results))
    probe = Probe(m, [a, b], output)

    async def record_outputs(ctx):
        for _ in range(CYCLE_COUNT):
            probe.stimulus.append([rng.choice([0, 4095, rng.getrandbits(12)]) for _ in "ab"])
            ctx.set(Cat(a, b), pack_values([a, b], probe.stimulus[-1]))
            probe.expected.append(ctx.get(Cat(results)))

    simulator = Simulator(Module())
    simulator.add_testbench(record_outputs)
    simulator.run()
    board = find_board("ulx3s-85f")
    sources = synthesise_simulation_sources(convert_to_verilog([probe], board), "probes", board)
    assert sources[-1].count(".CIN(1'hx)") > 10
    assert find_mismatches([probe], sources, tmp_path) == []


def test_one_wrong_bit_of_initial_contents_is_detected(tmp_path):
    board = find_board("ulx3s-85f")
    probe = create_ram_probe(
        random.Random(0), 9, 16, RamKind.BLOCK, writable=False, write_domain="other"
    )
    probe.block.init[5] ^= 1
    assert find_mismatches(
        [probe], [*board.simulation_models, convert_to_verilog([probe], board)], tmp_path
    )


@pytest.mark.parametrize("name", BOARDS)
def test_initial_contents_encoding_equals_yosys(name, tmp_path):
    board, rng = find_board(name), np.random.default_rng(0)
    chip_module = import_module(type(board.chip).__module__)
    m, ports, ram_contents = Module(), [], []
    for depth, width in board.budget.fabric.ram_shapes:
        contents = rng.integers(2, size=(depth, width), dtype=np.uint8)
        ram = Ram(width, depth, RamKind.BLOCK, (contents @ 2 ** np.arange(width)).tolist())
        m.submodules[f"ram{width}"] = ram
        ports += [value for _, _, value in ram.signature.flatten(ram)]
        ram_contents.append((width, contents))
    (tmp_path / "rams.il").write_text(rtlil.convert(m, "rams", ports=ports))
    (synthesis,) = (
        line for line in board.chip.get_synthesis_script("rams", pads=False) if "-run" in line
    )
    script = [synthesis.replace(":check", ":map_ffram"), "blackbox =A:whitebox", "proc"]
    run_yosys(["read_rtlil rams.il", *script, "write_json rams.json"], tmp_path)
    cells = json.loads((tmp_path / "rams.json").read_text())["modules"]["rams"]["cells"]
    for width, contents in ram_contents:
        (cell,) = (cell for key, cell in cells.items() if key.startswith(f"ram{width}.memory.0.0"))
        expected = {key: int(bits, 2) for key, bits in cell["parameters"].items() if "INIT" in key}
        if board.chip.family == "ice40":  # Yosys wires the address and data pins in another order
            words = contents.reshape(256, -1, width)[:, list_bit_reversed_indices(16 // width)]
            contents = (
                words[..., list_bit_reversed_indices(width)].transpose(1, 0, 2).reshape(-1, width)
            )
        assert chip_module.encode_initial_contents(contents) == expected
