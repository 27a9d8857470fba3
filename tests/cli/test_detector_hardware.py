"""`verilog` and `sim` of a detector give the scanner that `plan` describes."""

import re
from dataclasses import replace

import numpy as np
import pytest

from patchwire.boards.device import DEFAULT_FRAME, ScannerSpec
from patchwire.hw.scanner import reference
from patchwire.model import load_data, load_model, save_model
from patchwire.model.scanning.detection import score_frame
from patchwire.sim.frames import compose_frames, compute_recall
from support.detector_factories import create_pcanet_detector

DETECTOR = create_pcanet_detector((9, 10, 1))
OPTIONS = ["--board", "ulx3s-85f", "--frame", "26x21", "--scales", "2", "--stride", "2", "--json"]


@pytest.fixture
def model_path(tmp_path):
    save_model(DETECTOR, tmp_path / "detector.npz")
    return tmp_path / "detector.npz"


@pytest.fixture
def data_path(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(12, 9, 10), dtype=np.uint8)
    np.savez(tmp_path / "data.npz", images=images, labels=np.arange(12) % 3)
    return tmp_path / "data.npz"


def test_verilog_writes_the_planned_scanner(cli, model_path, tmp_path):
    path = tmp_path / "scanner.v"
    summary = cli("verilog", model_path, "-o", path, *OPTIONS).json
    plan_summary = cli("plan", model_path, *OPTIONS).json
    for key in "windows", "cycles_per_image", "latency_cycles":
        assert summary[key] == plan_summary[key]
    ports = re.search(r"module patchwire_scanner\((.*?)\)", path.read_text())[1].split(", ")
    axi = {f"{side}_axis_t{name}" for side in "sm" for name in ("data", "valid", "ready", "last")}
    assert set(ports) == axi | {"clk", "rst"}

    result = cli("verilog", model_path, "-o", path, "--loadable", *OPTIONS)
    assert result.status == 2 and "--window-classifier" in result.err


def test_window_classifier_selects_the_core(cli, model_path, tmp_path):
    options = ["--window-classifier", "--board", "ulx3s-85f", "--json"]
    for command in ["plan"], ["verilog", "-o", tmp_path / "core.v"]:
        assert cli(*command, model_path, *options).json["cycles_per_image"] == 9 * 10
    assert "module patchwire_core(" in (tmp_path / "core.v").read_text()


def test_sim_runs_the_planned_scanner(cli, model_path, data_path):
    result = cli("sim", model_path, data_path, "--limit", 3, *OPTIONS)
    assert (result.status, result.json["images"], result.json["mismatches"]) == (0, 3, 0)
    max_cycles = cli("plan", model_path, *OPTIONS).json["cycles_per_image"]
    assert 0.8 * max_cycles < result.json["cycles_per_image"] <= max_cycles


def test_sim_detects_one_wrong_score(cli, model_path, data_path, monkeypatch):
    """The fault is injected into the golden model, so that the compiled simulator is reused."""

    def score_with_fault(model, frame, search):
        windows = score_frame(model, frame, search)
        scores = windows.scores.copy()
        scores[scores.argmax()] += 1
        return replace(windows, scores=scores)

    monkeypatch.setattr(reference, "score_frame", score_with_fault)
    result = cli("sim", model_path, data_path, *OPTIONS)
    assert (result.status, result.json["mismatches"]) == (1, 4)
    assert re.search(r"frame 0: window \d+ is class", result.err)


def test_oversized_waveform_is_rejected_before_simulating(cli, model_path, data_path, tmp_path):
    result = cli("sim", model_path, data_path, "--waveform", tmp_path / "scanner.vcd")
    assert result.status == 2 and "smaller --frame" in result.err


@pytest.mark.parametrize("frame", [(100, 120), (28, 28), (20, 90)])
def test_recall_counts_the_objects_of_composed_frames(frame):
    model = load_model("mnist-detector")
    search = ScannerSpec.from_model(model, frame).search
    frames = compose_frames(model, search, load_data("mnist-5k").scoring(model, 50), 6)
    assert {item.frame.shape for item in frames} == {(*frame, 1)}
    hits = [score_frame(model, item.frame, search) for item in frames]
    assert compute_recall(model, search, frames, hits) > (0.8 if min(frame) >= 28 else 0)
    mislabelled = [replace(item, labels=(item.labels + 5) % 10) for item in frames]
    assert compute_recall(model, search, mislabelled, hits) < 0.2


def test_help_states_the_default_frame(cli):
    assert "{1}x{0}".format(*DEFAULT_FRAME) in cli("verilog", "--help").out
