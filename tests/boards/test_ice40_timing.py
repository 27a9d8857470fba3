"""The clock of an iCE40 build respects IceStorm's delays, where nextpnr's are shorter."""

import re

import pytest
from amaranth import Cat, ClockDomain, Module, Signal

from patchwire.boards.catalog import find_board
from patchwire.boards.chips.base import Pin
from patchwire.boards.chips.ice40.database import load_database
from patchwire.boards.chips.ice40.delays import get_delays_ps
from patchwire.boards.chips.ice40.timing import compute_fmax_mhz
from patchwire.boards.toolchain.netlist import synthesise_netlist
from patchwire.boards.toolchain.nextpnr import CORE_CLOCK, PlaceAndRouteRun
from patchwire.hw.logic.primitives import Multipliers
from patchwire.hw.verilog import to_verilog

CLOCK_NET, OTHER_CLOCK_NET = 1, 2
# From timings_up5k.txt: a flip-flop's output with icetime's jitter, a LocalMux and an InMux.
LAUNCH_PS, LOCAL_PS, INPUT_PS = 1391 + 100, 1100, 663


def test_reported_frequency_includes_dsp_clock_to_output_time(tmp_path):
    chip = find_board("icebreaker").chip
    m, multipliers = Module(), Multipliers(1, 8, 8)
    m.domains.sync = domain = ClockDomain(reset_less=True)
    domain.clk.name = CORE_CLOCK
    m.submodules.multipliers = multipliers
    serial, parity, operands = Signal(), Signal(), Signal(16)
    m.d.sync += [operands.eq(Cat(serial, operands)), parity.eq(multipliers.product[0].xor())]
    m.d.comb += Cat(*multipliers.a, *multipliers.b).eq(operands)
    ports = {CORE_CLOCK: (domain.clk, None), "serial": (serial, None), "parity": (parity, None)}
    (tmp_path / "top.v").write_text(to_verilog(m, "top", ports, chip))
    pins = {name: Pin(site) for name, site in zip(ports, ("35", "6", "9"), strict=True)}
    (tmp_path / chip.constraints_file).write_text(chip.format_constraints(pins))
    synthesise_netlist(
        chip, ["read_verilog top.v", *chip.get_synthesis_script("top", pads=True)], "top", tmp_path
    )
    run_settings = "icebreaker", chip.nextpnr, chip.get_nextpnr_options(), tmp_path
    run = PlaceAndRouteRun(*run_settings, "layout", seed=1, quick=False, link_mhz=12, target_mhz=50)

    chip.place_and_route(run)

    log = (tmp_path / "layout.log").read_text()
    assert re.search(r"clk-to-q +0\.10 .*_DSP\.O_", log), "the critical path must start at the DSP"
    nextpnr_mhz = float(re.findall(r"Max frequency for clock .*: ([\d.]+) MHz", log)[-1])
    core_mhz, _ = run.get_fmax_mhz()
    # The DSP adds 1.89 ns, and a LUT's physical pin can be 0.41 ns faster than its logical one.
    assert 1e3 / core_mhz >= 1e3 / nextpnr_mhz + 1.89 - 0.41


def create_logic_cell(location, has_flip_flop=True, clock=CLOCK_NET):
    """Its LUT passes on logical input 3."""
    parameters = {
        "LUT_INIT": f"{0xFF00:b}",
        "CARRY_ENABLE": "0",
        "DFF_ENABLE": f"{has_flip_flop:b}",
    }
    return create_cell("ICESTORM_LC", location, parameters, CLK=[clock])


def create_cell(cell_type, location, parameters=None, **connections):
    attributes = {"NEXTPNR_BEL": location}
    fields = {"type": cell_type, "attributes": attributes, "parameters": parameters}
    return fields | {"connections": connections}


def compute_periods_ps(cells, *routes):
    """Each route is a list of wires. A flip-flop at X1/Y1/lc0 is added to ``cells``."""

    def format_pip(source, sink):
        x, y, name = source.split("/")
        return f"{sink};X0/Y0/{x[1:]}.{y[1:]}.{name}.->.sink;1"

    nets = {
        "clock": {"bits": [CLOCK_NET], "attributes": {}},
        "other": {"bits": [OTHER_CLOCK_NET], "attributes": {}},
    }
    for index, wires in enumerate(routes, start=10):
        routing = ";".join([f"{wires[0]};;1", *map(format_pip, wires, wires[1:], strict=False)])
        nets[f"net{index}"] = {"bits": [index], "attributes": {"ROUTING": routing}}
    module = {"netnames": nets, "cells": dict(enumerate([create_logic_cell("X1/Y1/lc0"), *cells]))}
    fmax_mhz = compute_fmax_mhz(module, load_database("5k"), get_delays_ps("u"))
    return {clock: round(1e6 / mhz) for clock, mhz in fmax_mhz.items()}


def create_route(*wires):
    return ["X1/Y1/lutff_0:out", "X1/Y1/local_g0_0", *wires]


@pytest.mark.parametrize(
    ("cell_type", "location", "wire", "expected_ps"),
    [
        ("ICESTORM_RAM", "X6/Y1/ram", "X6/Y1/ram:RADDR_0", INPUT_PS + 385),
        ("ICESTORM_RAM", "X6/Y1/ram", "X6/Y2/ram:WCLKE", 702 + 504),
        ("ICESTORM_SPRAM", "X0/Y0/spram_1", "X0/Y3/lutff_6:in_1", INPUT_PS + 404),  # CHIPSELECT
    ],
)
def test_period_includes_ram_setup_time(cell_type, location, wire, expected_ps):
    ram = create_cell(cell_type, location, RCLK=[CLOCK_NET], WCLK=[CLOCK_NET], CLOCK=[CLOCK_NET])
    periods_ps = compute_periods_ps([ram], create_route(wire))
    assert periods_ps == {"clock": LAUNCH_PS + LOCAL_PS + expected_ps}


def test_period_includes_dsp_clock_to_output_time():
    dsp = create_cell("ICESTORM_DSP", "X0/Y5/mac16_0", CLK=[CLOCK_NET])
    route = ["X0/Y5/mult:O_0", "X1/Y1/local_g0_0", "X1/Y1/lutff_0:in_2", "X1/Y1/lutff_0:in_3_lut"]
    assert compute_periods_ps([dsp], route) == {"clock": 1986 + 100 + LOCAL_PS + INPUT_PS + 981}


@pytest.mark.parametrize(("pin", "lut_ps"), [(0, 1285), (3, 875)])
def test_lut_delay_is_that_of_its_physical_pin(pin, lut_ps):
    cells = [create_logic_cell("X1/Y1/lc1", has_flip_flop=False)]
    to_lut = create_route(f"X1/Y1/lutff_1:in_{pin}", "X1/Y1/lutff_1:in_3_lut")
    to_reset = ["X1/Y1/lutff_1:out", "X1/Y1/local_g0_1", "X1/Y1/lutff_global:s_r"]
    expected_ps = LAUNCH_PS + LOCAL_PS + INPUT_PS + lut_ps + LOCAL_PS + 636 + 530
    assert compute_periods_ps(cells, to_lut, to_reset) == {"clock": expected_ps}


def test_path_between_clock_domains_limits_neither():
    route = create_route("X1/Y2/lutff_global:cen")
    assert compute_periods_ps([create_logic_cell("X1/Y2/lc0")], route).keys() == {"clock"}
    assert not compute_periods_ps([create_logic_cell("X1/Y2/lc0", clock=OTHER_CLOCK_NET)], route)
