"""The ECP5 placer, on a small design that has every type of cluster."""

import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from patchwire.boards.catalog import find_board
from patchwire.boards.chips.base import fill_block_ram, set_pll
from patchwire.boards.chips.ecp5.chip import Ecp5
from patchwire.boards.chips.ecp5.place_and_route import (
    _get_reload_options,
    _write_reloadable_design,
)
from patchwire.boards.chips.ecp5.placer import place_cells
from patchwire.boards.chips.ecp5.placer.clusters import PackedNetlist
from patchwire.boards.chips.ecp5.placer.die import Die
from patchwire.boards.chips.ecp5.placer.tiles import legalise_placement
from patchwire.boards.chips.ecp5.placer.timing import (
    CONNECTION_DELAYS_NS,
    compute_path_delays,
    compute_spans,
)
from patchwire.boards.chips.ecp5.placer.timing_graph import END, NO_CONNECTION, START, TimingGraph
from patchwire.boards.chips.json_cells import get_net
from patchwire.boards.device import CoreDevice
from patchwire.boards.planning import plan_for
from patchwire.boards.toolchain.build_flow import open_build_flow
from patchwire.boards.toolchain.clocks import select_fastest_clock
from patchwire.boards.toolchain.nextpnr import NETLIST_FILE, PlaceAndRouteRun
from patchwire.boards.top import TOP
from patchwire.boards.verification.equivalence import check_equivalence
from patchwire.boards.verification.graph import Graph
from patchwire.hw.tools.runner import Tool, run_tool
from support import factories

BOARD = find_board("ulx3s-12f")


@pytest.fixture(scope="module")
def finished_synthesis(tmp_path_factory):
    """A directory with the netlist and its constraints, and the contents of its block RAM."""
    directory = tmp_path_factory.mktemp("placer")
    device = CoreDevice(plan_for(factories.create_small_sparse(shape=(6, 40, 1)), BOARD))
    with open_build_flow(BOARD, device.generate_sources(BOARD), device.resources.luts) as flow:
        flow.get_netlist()
        for name in (NETLIST_FILE, "top.lpf"):
            shutil.copy(flow.directory / name, directory)
    return directory, flow.contents


@pytest.fixture(scope="module")
def reference_run(finished_synthesis):
    """One run of nextpnr with its own placer, from the netlist to a routed design."""
    directory, _ = finished_synthesis
    chip = BOARD.chip
    run = PlaceAndRouteRun(
        "", chip.nextpnr, chip.get_nextpnr_options(), directory, "reference", 1, False, 25, 174
    )
    run.run_nextpnr(
        "", ["--json", NETLIST_FILE, "--write", "reference.json", "--textcfg", "reference.config"]
    )
    return run


@pytest.fixture(scope="module")
def packed_design(reference_run):
    """The cells, and the index of the core's clock net."""
    (module,) = reference_run.read_json("reference.json")["modules"].values()
    cell_types = {cell["type"] for cell in module["cells"].values()}
    assert cell_types >= {"DP16KD", "MULT18X18D", "TRELLIS_RAMW"}
    return module["cells"], module["netnames"]["$glbnet$core_clk"]["bits"][0]


def parse_slot(name):
    """Return a BEL's row, and its slot index along the row in the direction of a carry."""
    x, y, bel = name.split("/")
    return int(y[1:]), 8 * int(x[1:]) + 2 * "ABCD".index(bel[5]) + int(bel[-1])


@pytest.mark.parametrize("part", [part for part in Ecp5.parts if part != "LFE5U-12F"])
def test_die_resource_counts_equal_the_data_sheet(part):
    die, expected = Die.from_part(part), Ecp5.parts[part][1]
    assert 8 * die.logic.sum() == expected.luts
    assert [len(die.blocks[cell_type].names) for cell_type in ("DP16KD", "MULT18X18D")] == [
        expected.brams,
        expected.dsps,
    ]
    assert all(np.ptp(np.flatnonzero(row)) + 1 == row.sum() for row in die.logic.T if row.any())


def test_placement_is_deterministic_and_legal(packed_design):
    cells, clock = packed_design
    bels = place_cells(cells, BOARD.chip.part, clock, 25, 1, True).bels
    assert bels == place_cells(cells, BOARD.chip.part, clock, 25, 1, True).bels
    assert len(set(bels.values())) == len(bels)
    assert {cells[name]["type"] for name in cells.keys() - bels} == {
        "TRELLIS_IO",
        "DCCA",
        "EHXPLLL",
    }
    for output, port, step in ("FCO", "FCI", 1), ("F", "DI", 0):
        drivers = {get_net(cell, output): name for name, cell in cells.items()}
        connections = [
            (drivers[get_net(cell, port)], name)
            for name, cell in cells.items()
            if get_net(cell, port)
        ]
        assert connections
        for driver, sink in connections:
            row, slot = parse_slot(bels[driver])
            assert parse_slot(bels[sink]) == (row, slot + step)


def test_legalisation_succeeds_at_75_and_fails_at_110_percent_utilisation(packed_design):
    netlist, die = PackedNetlist.from_cells(packed_design[0]), Die.from_part(BOARD.chip.part)
    positions = np.full((len(netlist.clusters.layers), 2), 2.0)

    def can_legalise(utilisation):
        rows = np.flatnonzero(die.logic.any(axis=0))
        tiles = np.count_nonzero(netlist.clusters.layers & 1) / 8 / utilisation
        logic = die.logic.copy()
        logic[2 + round(tiles / 10) :] = logic[:, rows[10] :] = False
        return (
            legalise_placement(netlist.clusters, positions, replace(die, logic=logic)) is not None
        )

    assert can_legalise(0.75) and not can_legalise(1.1)


def test_path_delays_equal_a_reference_longest_path_search(packed_design):
    cells, clock = packed_design
    netlist = PackedNetlist.from_cells(cells)
    graph = TimingGraph.from_netlist(netlist, clock, 25)
    rng = np.random.default_rng(0)
    positions = rng.integers(50, size=(len(netlist.clusters.layers), 2))
    arc_ns = graph.fixed_ns + np.where(
        graph.connection == NO_CONNECTION,
        0,
        CONNECTION_DELAYS_NS[compute_spans(graph, positions)][graph.connection],
    )

    def compute_longest_paths(origin, tails, heads):
        delays_ns = np.full(heads.max() + 1, -np.inf)
        delays_ns[origin] = 0
        for _ in range(200):
            np.maximum.at(delays_ns, heads, delays_ns[tails] + arc_ns)
        return delays_ns

    path_ns = (
        compute_longest_paths(START, graph.tail_nodes, graph.head_nodes)[graph.tail_nodes] + arc_ns
    )
    path_ns += compute_longest_paths(END, graph.head_nodes, graph.tail_nodes)[graph.head_nodes]
    expected = np.full(len(graph.sink) + 1, -np.inf)
    np.maximum.at(expected, graph.connection, path_ns)
    is_timed = np.isfinite(expected[:-1])
    assert is_timed.mean() > 0.95
    np.testing.assert_allclose(
        compute_path_delays(graph, positions)[is_timed], expected[:-1][is_timed]
    )
    assert all(len(set(graph.source[a:b])) == 1 for a, b in pairwise(graph.net_starts))


def test_reloaded_design_has_the_same_bitstream_and_no_higher_fmax(reference_run):
    """Writing and reloading preserves everything, including the ties of a block's unused pins."""
    (module,) = reference_run.read_json("reference.json")["modules"].values()
    for net in module["netnames"].values():
        if "ECP5_IS_GLOBAL" in net["attributes"]:
            del net["attributes"]["ROUTING"]
    _write_reloadable_design(reference_run, module)
    reloaded_run = replace(reference_run, name="reloaded")
    reloaded_run.run_nextpnr("", [*_get_reload_options(reloaded_run), "--no-place"])
    for name in ("reference", "reloaded"):
        run_tool(Tool.ECPPACK, [f"{name}.config", f"{name}.bit"], reference_run.directory)
    assert (reference_run.directory / "reloaded.bit").read_bytes() == (
        reference_run.directory / "reference.bit"
    ).read_bytes()
    assert reloaded_run.get_fmax_mhz()[0] <= reference_run.get_fmax_mhz()[0]


@pytest.fixture(scope="module")
def placer_run(reference_run):
    """No route meets this target, so router1 rips up and reroutes the critical paths."""
    run = replace(reference_run, name="placer", target_mhz=1000)
    BOARD.chip.place_and_route(run)
    return run


def test_rerouted_bitstream_equals_its_design(placer_run, finished_synthesis):
    (directory, contents), chip = finished_synthesis, BOARD.chip
    assert "ripped up" in (directory / "placer.log").read_text()
    clock = select_fastest_clock(BOARD, 100)
    chip.write_bitstream(directory, placer_run.name, clock, contents)
    design = placer_run.read_json(NETLIST_FILE)["modules"][TOP]
    set_pll(design, clock)
    fill_block_ram(design, contents)
    check_equivalence(
        Graph(chip.convert_design(design, BOARD.pins)),
        Graph(chip.extract_netlist(directory / chip.bitstream_file, BOARD.pins)),
    )


def test_placer_clock_is_at_least_that_of_nextpnr(reference_run, placer_run):
    block_ram_mhz = BOARD.chip.clock_limits_mhz["DP16KD"]
    actual, baseline = (
        select_fastest_clock(BOARD, min(run.get_fmax_mhz()[0], block_ram_mhz)).mhz
        for run in (placer_run, reference_run)
    )
    assert actual >= baseline and not placer_run.has_hold_violation()
    assert "detailed_net_timings" not in placer_run.read_json("placer.report")
