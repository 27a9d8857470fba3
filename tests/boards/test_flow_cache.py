"""The build flow recomputes exactly the steps whose files or code have changed."""

import ast
import shutil
from dataclasses import replace
from importlib.util import resolve_name
from pathlib import Path

import pytest

import patchwire
from patchwire.boards.catalog import find_board
from patchwire.boards.chips import FAMILIES
from patchwire.boards.device import CoreDevice
from patchwire.boards.planning import plan_for
from patchwire.boards.toolchain import build_flow
from patchwire.boards.toolchain.build_flow import BuildFlow, get_step_code, open_build_flow
from patchwire.cache import Entry
from patchwire.errors import HardwareError

BOARD = find_board("ulx3s-85f")
PACKAGE_DIRECTORY = Path(patchwire.__file__).parent
STEP_OUTPUTS = {
    "_synthesise_design": ["synthesised.json", "cells.json", "yosys.ys", "yosys.log"],
    "_route_design": ["layout1.config", "layout1.report", "layout1.log"],
    "_write_bitstream": ["top.bit"],
}


@pytest.fixture(scope="module")
def finished_flow(tiny_model, tmp_path_factory):
    """A copy of a finished entry, and what the flow's steps returned."""
    design = CoreDevice(plan_for(tiny_model().pipeline, BOARD))
    with open_build_flow(BOARD, design.generate_sources(BOARD), design.resources.luts) as flow:
        _, timing = flow.build_bitstream(None, 1)
        directory = shutil.copytree(
            flow.directory, tmp_path_factory.mktemp("flow") / flow.directory.name
        )
        results = {
            "_synthesise_design": flow._run_synthesis_step().result,
            "_route_design": (timing.routed_mhz, timing.link_mhz),
            "_write_bitstream": None,
        }
    return replace(flow, entry=Entry(directory)), results


@pytest.fixture
def replayed_flow(finished_flow, tmp_path, monkeypatch):
    """A flow whose steps copy their outputs from the finished one, and the steps that it runs."""
    original, results = finished_flow
    directory, steps = shutil.copytree(original.directory, tmp_path / original.directory.name), []
    for step, names in STEP_OUTPUTS.items():

        def replay_step(*arguments, step=step, names=names):
            steps.append(step)
            for name in names:
                shutil.copy(original.directory / name, directory)
            return results[step]

        monkeypatch.setattr(BuildFlow, step, replay_step)
    return replace(original, entry=Entry(directory)), steps


@pytest.mark.parametrize(
    ("name", "expected_steps"),
    [
        *((name, [step]) for step, names in STEP_OUTPUTS.items() for name in names),
        ("synthesis.done", ["_synthesise_design"]),
        ("layout1.done", ["_route_design"]),
        ("bitstream.done", ["_write_bitstream"]),
        ("nextpnr.json", []),
    ],
)
def test_emptied_file_repeats_only_its_own_step(name, expected_steps, replayed_flow, finished_flow):
    (flow, steps), (original, _) = replayed_flow, finished_flow
    (flow.directory / name).write_bytes(b"")
    flow.build_bitstream(None, 1)
    assert steps == expected_steps and flow.read_used_resources() == original.read_used_resources()
    assert (flow.directory / name).read_bytes() == (original.directory / name).read_bytes()


def test_synthesise_checks_the_netlist_and_does_not_route(replayed_flow):
    flow, steps = replayed_flow
    flow.entry.remove_files("synthesised.json", "layout1.*")
    assert "oscillator" in flow.get_netlist()["ports"] and steps == ["_synthesise_design"]


def test_discard_bitstream_repeats_routing_and_packing(replayed_flow):
    flow, steps = replayed_flow
    flow.discard_bitstream()
    flow.build_bitstream(None, 1)
    assert steps == ["_route_design", "_write_bitstream"]


def test_changed_placer_repeats_routing_and_packing(replayed_flow, monkeypatch):
    flow, steps = replayed_flow
    read_bytes = Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: read_bytes(path) + b"#" * (path.parent.name == "placer")
    )
    monkeypatch.setattr(build_flow, "get_step_code", get_step_code.__wrapped__)
    flow.build_bitstream(None, 1)
    assert steps == ["_route_design", "_write_bitstream"]


def test_failure_names_the_log_directory():
    with pytest.raises(HardwareError, match="too slow\nThe tools' logs are in") as failure:
        with open_build_flow(BOARD, {"top.v": ""}, 0) as flow:
            raise HardwareError("too slow")
    assert str(failure.value).endswith(str(flow.directory))


def get_module_name(path):
    parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def list_imported_modules(path):
    package = get_module_name(path.with_name("__init__.py"))
    return {
        resolve_name("." * node.level + (node.module or ""), package)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom)
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_step_key_covers_the_flow_and_its_imports_but_not_verification(family):
    paths = {get_module_name(path): path for path in get_step_code(family).list_files()}
    package = f"patchwire.boards.chips.{family}"
    assert paths.keys() >= {build_flow.__name__, "patchwire.hw.tools.runner", f"{package}.chip"}
    assert not [name for name in paths if ".verification" in name]
    allowed_imports = {
        # The key has the values that these give the flow.
        build_flow.__name__: ("patchwire.boards.board", "patchwire.boards.top"),
        "patchwire.boards.toolchain.clocks": ("patchwire.boards.board",),
        "patchwire.boards.toolchain.netlist": ("patchwire.boards.board",),
        "patchwire.boards.chips": ("patchwire.boards.chips.",),  # the registry
        f"{package}.chip": (f"{package}.verification.",),
    }
    for name, path in paths.items():
        allowed = ("patchwire.boards.verification.netlist", *allowed_imports.get(name, ()))
        for module in list_imported_modules(path) - paths.keys():
            assert not module.startswith("patchwire.boards") or module.startswith(allowed), name
