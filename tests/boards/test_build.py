"""Builds with the real tools, and their failure modes."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from patchwire.boards.build import Build, build, measure, plan_for
from patchwire.boards.catalog import find_board
from patchwire.boards.chips.ice40 import chip as ice40
from patchwire.boards.toolchain import build_flow as flow
from patchwire.boards.toolchain import nextpnr
from patchwire.boards.toolchain.clocks import list_pll_settings, select_fastest_clock
from patchwire.boards.toolchain.nextpnr import PlaceAndRouteRun
from patchwire.cache import Entry
from patchwire.errors import HardwareError, InputError, ToolError
from patchwire.hw.tools.runner import Tool, run_tool, run_yosys
from patchwire.model.model import Model
from patchwire.model.model_file import save_model
from support import factories

BOARDS = ["ulx3s-85f", "icebreaker", "tang-nano-9k"]


@pytest.fixture
def tool_runs(monkeypatch):
    """The synthesis and routing runs that a test causes."""
    runs = []
    for module, name in (nextpnr, "run_tool"), (flow, "run_tool"), (flow, "synthesise_netlist"):
        original = getattr(module, name)

        def record_run(*arguments, original=original):
            runs.append(arguments)
            return original(*arguments)

        monkeypatch.setattr(module, name, record_run)
    return runs


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


@pytest.mark.parametrize("name", BOARDS)
def test_clock_is_the_fastest_that_meets_timing(name, tiny_model, tmp_path, request):
    result = build(tiny_model(), name, tmp_path / "with space")
    report = json.loads((result.directory / "nextpnr.json").read_text())
    (routed_mhz,) = (rate["achieved"] for net, rate in report["fmax"].items() if "core_clk" in net)
    limit_mhz = {"ulx3s-85f": 211.9, "icebreaker": 150, "tang-nano-9k": 150}[name]
    frequencies = [setting.mhz for setting in list_pll_settings(result.board)]
    assert result.clock_mhz == max(mhz for mhz in frequencies if mhz <= min(routed_mhz, limit_mhz))
    assert result.images_per_s == result.clock_mhz * 1e6 / 64
    assert 500 < result.resources.luts < 2000 and result.resources.brams >= 2
    assert measure(tiny_model().pipeline, name) == result.resources
    if name == "ulx3s-85f":  # a second build reproduces the first
        assert result.digests == request.getfixturevalue("tiny_build").digests
    if name == "tang-nano-9k":  # its carry chains can compute wrong sums on the chip
        assert report["utilization"]["ALU"]["used"] == 0


def test_new_weights_and_a_slower_clock_rerun_no_tool(tiny_build, tiny_model, tmp_path, tool_runs):
    """The build's own verification confirms the new RAM contents and PLL setting."""
    result = build(tiny_model(1), "ulx3s-85f", tmp_path / "build", clock_mhz=100)
    assert tool_runs == []
    assert result.clock_mhz == 100 and result.is_verified
    assert result.bitstream.read_bytes() != tiny_build.bitstream.read_bytes()


@pytest.mark.parametrize("name", BOARDS)
def test_bitstream_equals_that_of_a_direct_tool_run(name, tiny_model, tmp_path, request):
    """Setting the PLL and filling the RAM after routing must change nothing else."""
    if not request.config.getoption("--slow"):
        pytest.skip("runs with --slow")
    result, reference = build(tiny_model(1), name, tmp_path / "build"), tmp_path / "plain"
    chip = result.board.chip
    shutil.copytree(result.directory, reference, ignore=shutil.ignore_patterns(chip.bitstream_file))
    script = ["read_verilog device.v top.v", *chip.get_synthesis_script(flow.TOP, pads=True)]
    flow.synthesise_netlist(chip, script, flow.TOP, reference)
    route_options, pack_options = {
        "ecp5": ([], ["--compress", "reference.config", "top.bit"]),
        "ice40": (["--asc", "reference.asc"], ["reference.asc", "top.bin"]),
        "gowin": ([], ["-d", chip.part, "-o", "top.fs", "reference.json"]),
    }[chip.family]
    options, link_mhz = chip.get_nextpnr_options(), result.board.link_hz / 1e6
    if chip.family == "ecp5":  # test_placer.py compares its several runs with a single one
        rates = link_mhz, select_fastest_clock(result.board, result.timing.limit_mhz).mhz
        chip.place_and_route(
            PlaceAndRouteRun(name, chip.nextpnr, options, reference, "plain", 1, False, *rates)
        )
    else:
        route_options += [
            "--json",
            "synthesised.json",
            "--write",
            "reference.json",
            "--freq",
            str(link_mhz),
        ]
        run_tool(chip.nextpnr, [*options, *route_options, "--seed", "1"], reference)
    run_tool(chip.packer, pack_options, reference)
    assert (reference / chip.bitstream_file).read_bytes() == result.bitstream.read_bytes()


def test_unfilled_block_ram_raises_tool_error(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(ice40.Ice40, "write_bitstream", lambda *arguments: None)
    with pytest.raises(ToolError, match=r"0 of the .* rows of block RAM"):
        build(tiny_model(2), "icebreaker", tmp_path / "build")


@pytest.mark.parametrize(
    ("name", "mhz", "error", "message"),
    [
        ("ulx3s-85f", 250, HardwareError, "RAM and DSP blocks allow 211.90"),
        ("icebreaker", 140, HardwareError, "its paths allow"),
        ("icebreaker", 900, HardwareError, "clock tree"),
        ("icebreaker", 1, InputError, "at least"),
        ("icebreaker", float("nan"), InputError, "at least"),
    ],
)
def test_unreachable_clock_keeps_the_earlier_build(
    name, mhz, error, message, tiny_build, tiny_model, tmp_path
):
    shutil.copytree(tiny_build.directory, tmp_path / "build")
    original_files = read_files(tmp_path)
    with pytest.raises(error, match=message):
        build(tiny_model(), name, tmp_path / "build", clock_mhz=mhz)
    assert read_files(tmp_path) == original_files and len(list(tmp_path.iterdir())) == 1


def test_oversized_design_raises_before_any_tool_runs(tmp_path, tool_runs):
    rng = np.random.default_rng(0)
    filtered = factories.append_filters(
        factories.create_pixel_pipeline((28, 28, 1), 4), rng, 12, (3, 3)
    )
    large = factories.append_classifier(
        factories.append_histogram(filtered, 12, (4, 4), (4, 4)), rng, 2, 8
    )
    with pytest.raises(HardwareError, match=r"does not fit.*RAM.*larger board"):
        build(Model(large, ("a", "b")), "tang-nano-9k", tmp_path / "build")
    assert tool_runs == [] and not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", [12, 25, 45])
def test_each_ulx3s_size_has_its_own_budget(size, tiny_model):
    board = find_board(f"ULX3S-{size}F")
    assert f"--{size}k" in board.chip.get_nextpnr_options()
    assert size * 950 < board.budget.available.luts < size * 1050
    assert plan_for(tiny_model().pipeline, board).cycles_per_image == 64


def test_directory_with_user_files_is_not_replaced(tiny_build, tiny_model, tmp_path):
    shutil.copytree(tiny_build.directory, tmp_path / "build")
    (tmp_path / "build" / "notes.txt").write_text("user data")
    with pytest.raises(InputError, match="already exists"):
        build(tiny_model(), "ulx3s-85f", tmp_path / "build")
    assert (tmp_path / "build" / "notes.txt").read_text() == "user data"


def test_interrupted_build_leaves_no_files(tiny_build, tiny_model, tmp_path, monkeypatch):
    working_directory, cache, temporary_directory = (
        tmp_path / name for name in ("work", "cache", "temporary")
    )
    shutil.copytree(tiny_build.directory, working_directory / "build")
    save_model(tiny_model(), working_directory / "model.npz")
    temporary_directory.mkdir()
    original_files = read_files(working_directory)
    monkeypatch.setenv("PATCHWIRE_CACHE", str(cache))
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    program = [sys.executable, "-P", "-c", "from patchwire.cli.main import main; main()"]
    arguments = ["build", "model.npz", "--board", "icebreaker", "-o", "build"]
    with subprocess.Popen(
        [*program, *arguments], cwd=working_directory, stderr=subprocess.PIPE
    ) as process:
        while not list(cache.glob("entries/build-*/yosys.log")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
        assert b"Interrupted" in process.communicate()[1]
    assert (
        read_files(working_directory) == original_files
        and len(list(working_directory.iterdir())) == 2
    )
    assert not list(temporary_directory.iterdir()) and not list(
        cache.glob("entries/build-*/*.done")
    )
    assert Build.open(working_directory / "build").bitstream


def test_seeds_select_the_fastest_placement_without_hold_violations(tmp_path, monkeypatch):
    def mock_route(self, run):
        name, seed = run.name, run.seed
        if seed == 5:
            raise nextpnr.create_congestion_error("icebreaker")
        (tmp_path / f"{name}.log").write_text("Hold/min time violation" * (seed == 1))
        (tmp_path / f"{name}.report").touch()
        return [90, 50, 61, 55][seed - 1], 30

    def write_files(names, result=None):
        for name in names:
            (tmp_path / name).touch()
        return result

    outputs = flow._SYNTHESIS_OUTPUTS
    monkeypatch.setattr(
        flow.BuildFlow, "_synthesise_design", lambda self: write_files(outputs, (0, 150))
    )
    monkeypatch.setattr(flow.BuildFlow, "_route_design", mock_route)
    monkeypatch.setattr(
        flow.BuildFlow, "_write_bitstream", lambda *arguments: write_files(["top.bin"])
    )
    mock_flow = flow.BuildFlow(find_board("icebreaker"), Entry(tmp_path), [], flow.RamContents(), 0)
    clock, timing = mock_flow.build_bitstream(None, 3)
    assert (timing.seed, clock.mhz) == (3, 60.75)
    assert mock_flow.build_bitstream(None, 4)[1] == timing


def test_tool_error_names_the_missing_file(tmp_path):
    with pytest.raises(ToolError, match=re.escape("missing.v")):
        run_yosys(["read_verilog missing.v"], tmp_path)
    with pytest.raises(ToolError, match=re.escape("missing.json")):
        run_tool(Tool.NEXTPNR_ICE40, ["--up5k", "--json", "missing.json"], tmp_path)


def test_net_with_two_drivers_raises_tool_error(tmp_path):
    """It is Yosys's only sign that it has turned a product into a constant."""
    (tmp_path / "two.v").write_text(
        "module two(input a, b, output o); assign o = a & b; assign o = 0; endmodule"
    )
    with pytest.raises(ToolError, match="Driver-driver"):
        run_yosys(["read_verilog two.v", "opt_clean"], tmp_path)
