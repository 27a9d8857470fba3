"""Every kind of Gowin RAM gives Amaranth's results, in the Verilog models and in a bitstream."""

import random
import re
import subprocess

import numpy as np
import pytest
from amaranth import Cat, ClockDomain, Const, DomainRenamer, Module, Mux, Signal
from amaranth.lib.memory import Memory
from amaranth.sim import Simulator as AmaranthSimulator

from patchwire.boards.catalog import find_board
from patchwire.boards.chips.base import Pin, PllSetting
from patchwire.boards.toolchain.netlist import synthesise_netlist, synthesise_simulation_sources
from patchwire.boards.toolchain.nextpnr import NETLIST_FILE
from patchwire.boards.verification.equivalence import check_equivalence
from patchwire.boards.verification.graph import Graph
from patchwire.boards.verification.simulator import Simulator
from patchwire.boards.verification.simulator_kernel import run_until
from patchwire.hw.logic.primitives import NO_COLLISION_LOGIC, Ram, RamKind
from patchwire.hw.tools.runner import run_tool
from patchwire.hw.verilog import to_verilog
from patchwire.sim.icarus import compile_icarus

BOARD = find_board("tang-nano-9k")
CHIP = BOARD.chip
CYCLE_COUNT = 500
PLL_PAD = Pin("63")  # has a direct connection to a PLL
OUTPUT_SITES = [str(site) for site in (*range(17, 21), *range(25, 43))]
UNITY_PLL = PllSetting(27.0, {"IDIV_SEL": 0, "FBDIV_SEL": 0, "ODIV_SEL": 16})


class RamExerciser:
    """Drives RAMs with pseudo-random values, and outputs the parity of each one's read data."""

    def __init__(self):
        self.module, self.outputs, self._rng = Module(), [], random.Random(0)
        state = Signal(72, init=self._rng.getrandbits(72), reset_less=True)
        # Rule 30, a cellular automaton that needs one LUT for each bit.
        self.module.d.sync += state.eq(state.rotate_left(1) ^ (state | state.rotate_right(1)))
        self.data, self.byte_enables = state[:36], state[36:40]
        self.read_enable, self.write_enable = state[40], state[43]
        # Half the accesses go to a few addresses. The ports never have the same address.
        self.read_address, self.write_address = (
            Cat(phase, Mux(state[select], state[start : start + 13], Cat(state[start], Const(0))))
            for phase, select, start in ((state[50], 52, 54), (~state[50], 70, 8))
        )

    def _create_contents(self, width, depth):
        return [self._rng.getrandbits(width) for _ in range(depth)]

    def _add_output(self, value):
        self.outputs.append(output := Signal(name=f"parity{len(self.outputs)}", reset_less=True))
        self.module.d.sync += output.eq(value.xor())

    def instantiate_ram(self, width, depth, kind=RamKind.BLOCK, writable=True):
        ram = Ram(width, depth, kind, self._create_contents(width, depth), writable)
        self.module.submodules += ram
        self.module.d.comb += [
            ram.en.eq(self.read_enable),
            ram.read_address.eq(self.read_address),
            ram.write_en.eq(self.write_enable),
            ram.write_address.eq(self.write_address),
            ram.write_data.eq(self.data),
        ]
        self._add_output(ram.read_data)

    def infer_ram(self, width, depth, single_port=False, byte_enables=False, writable=True):
        contents = self._create_contents(width, depth)
        attrs = {"ram_style": "block"} | ({} if single_port else NO_COLLISION_LOGIC)
        memory = Memory(shape=width, depth=depth, init=contents, attrs=attrs)
        self.module.submodules += memory
        writes = [memory.write_port(granularity=9 if byte_enables else None)] if writable else []
        read = memory.read_port(transparent_for=writes if single_port else ())
        self.module.d.comb += [read.addr.eq(self.read_address), read.en.eq(self.read_enable)]
        for write in writes:
            enable = self.byte_enables if byte_enables else self.write_enable
            self.module.d.comb += [
                write.addr.eq(self.read_address if single_port else self.write_address),
                write.en.eq(Mux(self.read_enable, enable, 0) if single_port else enable),
                write.data.eq(self.data),
            ]
        self._add_output(read.data)


def create_basic_rams():
    rams = RamExerciser()
    rams.instantiate_ram(9, 2048)
    rams.infer_ram(9, 2048)
    rams.infer_ram(36, 512)
    rams.infer_ram(9, 2048, single_port=True)
    return rams


def create_all_rams():
    rams = create_basic_rams()
    for depth, width in BOARD.budget.fabric.ram_shapes:
        if width != 9:
            rams.instantiate_ram(width, depth)
    rams.instantiate_ram(36, 512, writable=False)
    rams.infer_ram(2, 8192)
    rams.infer_ram(18, 1024, byte_enables=True)
    rams.infer_ram(36, 512, byte_enables=True)
    rams.infer_ram(4, 4096, single_port=True)
    rams.infer_ram(18, 1024, single_port=True)
    rams.infer_ram(36, 512, writable=False)
    for width in 1, 4:
        rams.instantiate_ram(width, 16, RamKind.LUT)
    return rams


def simulate_reference(rams):
    """Return the outputs after each clock edge, with Amaranth's own memories."""
    samples = []

    async def record_outputs(ctx):
        for _ in range(CYCLE_COUNT):
            await ctx.tick()
            samples.append([ctx.get(output) for output in rams.outputs])

    simulator = AmaranthSimulator(rams.module)
    simulator.add_clock(1e-6)
    simulator.add_testbench(record_outputs)
    simulator.run()
    assert np.count_nonzero(np.diff(samples, axis=0), axis=0).min() > CYCLE_COUNT / 20
    return np.array(samples)


def simulate_verilog(sources, output_count, directory):
    outputs = ", ".join(f".parity{index}(o[{index}])" for index in range(output_count))
    bench = f"""module bench;
        reg clk = 0; wire [0:{output_count - 1}] o;
        rams rams(.clk(clk), .rst(1'b0), {outputs});
        initial repeat ({CYCLE_COUNT}) begin #1 clk = 1; #1 clk = 0; $display("%b", o); end
    endmodule"""
    command = compile_icarus([*sources, bench], "bench", directory)
    lines = subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout.split()
    return np.array([list(map(int, line)) for line in lines])


def test_rams_work_whether_reads_follow_ce_or_oce(tmp_path_factory):
    expected, rams = simulate_reference(create_basic_rams()), create_basic_rams()
    verilog = to_verilog(rams.module, "rams", rams.outputs, CHIP)
    *models, design = synthesise_simulation_sources(verilog, "rams", BOARD)
    assert {"SPX9", "SDPX9B", "DPX9B"} <= set(re.findall(r"^ +(\w+) #\(", design, re.M))
    design_with_tied_oce = re.sub(r"(\.OCE[AB]?)\(.*\)", r"\1(1'b1)", design)

    def find_wrong_outputs(macro, design):
        sources = [f"`define {macro}\n", *models, design]
        actual = simulate_verilog(sources, 4, tmp_path_factory.mktemp("icarus"))
        return (actual != expected).any(axis=0).tolist()

    assert find_wrong_outputs("UNUSED", design) == [False] * 4
    assert find_wrong_outputs("GOWIN_READS_FOLLOW_OCE", design) == [False] * 4
    assert find_wrong_outputs("UNUSED", design_with_tied_oce) == [False] * 4
    assert find_wrong_outputs("GOWIN_READS_FOLLOW_OCE", design_with_tied_oce) == [True] * 4


def build_bitstream(rams, directory):
    """Return the synthesised design and its pins, having written its bitstream."""
    top, oscillator, unread = Module(), Signal(name="oscillator"), Signal(name="unread")
    top.domains.core = ClockDomain(reset_less=True)
    top.submodules.rams = DomainRenamer("core")(rams.module)
    CHIP.add_pll(top, oscillator, PLL_PAD, 27.0, UNITY_PLL, Signal())
    pins = {"oscillator": PLL_PAD, "unread": Pin("10", attrs=CHIP.pull_up_attributes)}
    pins |= {out.name: Pin(site) for out, site in zip(rams.outputs, OUTPUT_SITES, strict=False)}
    (directory / CHIP.constraints_file).write_text(CHIP.format_constraints(pins))
    verilog = to_verilog(top, "top", [oscillator, unread, *rams.outputs], CHIP)
    (directory / "top.v").write_text(verilog)
    design = synthesise_netlist(
        CHIP, ["read_verilog top.v", *CHIP.get_synthesis_script("top", True)], "top", directory
    )
    options = [*CHIP.get_nextpnr_options(), "--json", NETLIST_FILE, "--write", "routed.json"]
    run_tool(CHIP.nextpnr, options, directory)
    run_tool(CHIP.packer, ["-d", CHIP.part, "-o", "top.fs", "routed.json"], directory)
    return design, pins


@pytest.mark.usefixtures("slow_only")
def test_bitstream_with_every_ram_type_equals_its_design_and_amaranth(tmp_path):
    expected = simulate_reference(create_all_rams())
    design, pins = build_bitstream(create_all_rams(), tmp_path)
    ram_types = {"SP", "SPX9", "SDPB", "SDPX9B", "DPB", "DPX9B", "RAM16SDP4"}
    assert ram_types <= {cell["type"] for cell in design["cells"].values()}

    graph = Graph(CHIP.extract_netlist(tmp_path / "top.fs", pins))
    check_equivalence(Graph(CHIP.convert_design(design, pins)), graph)

    # Earlier builds tie OCE high, in either the design or the bitstream.
    for cell in design["cells"].values():
        cell["connections"] |= {port: ["1"] for port in cell["connections"] if "OCE" in port}
    check_equivalence(Graph(CHIP.convert_design(design, pins)), graph)

    simulator, actual = Simulator(graph, PLL_PAD.site, 1.0), []
    nets = [simulator.pad_nets[site] for site in OUTPUT_SITES[: expected.shape[1]]]
    for cycle in range(CYCLE_COUNT):
        run_until(simulator.state, cycle + 1.5, np.empty(0), np.empty(0, int), nets[0], np.empty(4))
        actual.append(simulator.state.levels[nets])
    np.testing.assert_array_equal(actual, expected)
