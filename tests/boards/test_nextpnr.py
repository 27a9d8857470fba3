"""Aborting a run of nextpnr that cannot succeed."""

import sys
import time
from types import SimpleNamespace

import pytest

from patchwire.boards.chips.ecp5.chip import Ecp5
from patchwire.boards.chips.ice40.chip import Ice40
from patchwire.boards.toolchain import nextpnr, watchdog
from patchwire.boards.toolchain.nextpnr import CongestionError, NextpnrLogMonitor, PlaceAndRouteRun
from patchwire.errors import ToolError

# mnist-sparse on ulx3s-85f
CONVERGING_OVERUSE = [25915, 13588, 6785, 3143, 1425, 697, 393, 235, 135, 75, 47, 32, 20, 11, 13, 0]


def format_router2_log(overused_wires):
    return [
        f"Info:     iter={index} wires=739339 overused={count} overuse={count} archfail=NA"
        for index, count in enumerate(overused_wires, 1)
    ]


def format_router1_log(unrouted_arcs):
    return ["Info: Routing 10000 arcs."] + [
        f"Info: {1000 * index:10} | {999 * index:8} {index:10} |  999     1 | {count:9}| 0.08 9.10|"
        for index, count in enumerate(unrouted_arcs, 1)
    ]


def find_aborting_line(lines, timing_ripup=False):
    """Return the number of the line that aborts the run, or None."""
    with NextpnrLogMonitor("icebreaker", "", timing_ripup) as monitor:
        for line_number, line in enumerate(lines, 1):
            try:
                monitor.read_line(line)
            except CongestionError:
                return line_number
    return None


@pytest.mark.parametrize(
    ("overused_wires", "expected_pass"),
    [
        (CONVERGING_OVERUSE, None),
        ([*CONVERGING_OVERUSE[:7], 400, 410, 390, 395, 90, *[5] * 100, 0], None),
        ([30000, 31000, 33000, 36000, 40000, 45000], 4),
        ([round(30000 * 0.95**index) for index in range(40)], 4),
        ([30000, 15000, 8000, 7900, 8100, 8000, 8200, 8300], 6),
        ([*CONVERGING_OVERUSE[:7], *[300] * 40], 31),
        ([6] * 400, 301),
    ],
)
def test_router2_is_aborted_by_its_trend_in_overuse(overused_wires, expected_pass):
    assert find_aborting_line(format_router2_log(overused_wires)) == expected_pass


def test_router1_is_aborted_by_its_trend_in_unrouted_arcs():
    converging = [round(10000 * 0.96**index) for index in range(200)]
    stalled = [*range(9000, 3000, -1000), *[3000] * 300]
    assert find_aborting_line(format_router1_log(converging)) is None
    assert find_aborting_line(format_router1_log(stalled)) < 30
    assert find_aborting_line(format_router1_log(stalled), timing_ripup=True) == 252


@pytest.mark.parametrize(
    ("line", "message", "overflow"),
    [
        ("Info: \t ICESTORM_LC:  5283/  5280   100%", "5,283 ICESTORM_LC cells of 5,280", "luts"),
        ("Info: \t ICESTORM_RAM:   31/    30   103%", "31 ICESTORM_RAM cells of 30", "brams"),
        ("Info: \t MULT18X18D:   29/    28   103%", "29 MULT18X18D cells of 28", "dsps"),
        ("ERROR: Unable to find legal placement for all cells", "legal placement", None),
        ("ERROR: failed to place chain starting at cell 'a'", "place chain", None),
        ("ERROR: Failed to route arc 0.0 of net 'a', from X to Y.", "route arc", None),
    ],
)
def test_failure_to_fit_raises_an_error_that_names_the_resource(line, message, overflow):
    block_resources = {**Ice40.block_resources, **Ecp5.block_resources}
    with NextpnrLogMonitor("icebreaker", "", block_resources=block_resources) as monitor:
        with pytest.raises(CongestionError, match=message) as raised:
            monitor.read_line(line)
    assert raised.value.overflow == overflow


@pytest.fixture
def run_fake_nextpnr(tmp_path, monkeypatch):
    monkeypatch.setattr(nextpnr, "_INACTIVITY_TIMEOUT_S", 0.2)
    monkeypatch.setattr(watchdog, "_POLL_INTERVAL_S", 0.02)

    def run_program(program):
        command = [sys.executable, "-u", "-c", f"import time\nprint('Info: start')\n{program}"]
        tool = SimpleNamespace(script="nextpnr", command=command)
        PlaceAndRouteRun("icebreaker", tool, [], tmp_path, "layout1", 1, False, 12, 50).run_nextpnr(
            "", []
        )

    return run_program


def test_busy_tool_without_output_is_killed(run_fake_nextpnr):
    start_s = time.monotonic()
    with pytest.raises(CongestionError, match="no progress"):
        run_fake_nextpnr("while time.process_time() < 30: pass")
    assert time.monotonic() - start_s < 30


@pytest.mark.parametrize(
    "program",
    [
        "time.sleep(0.6)",
        "while time.process_time() < 0.6: print(sum(range(10**5)))",
    ],
)
def test_idle_or_logging_tool_runs_to_its_own_exit(run_fake_nextpnr, program):
    with pytest.raises(ToolError, match=r"failed \(7\)"):
        run_fake_nextpnr(f"{program}\nraise SystemExit(7)")
