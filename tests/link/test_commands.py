"""compare, benchmark and weights, on a real build's virtual board."""

import json
import shutil
from dataclasses import replace

import pytest

from patchwire.boards.build import Build
from patchwire.errors import InputError
from patchwire.model.model_file import save_model
from patchwire.model.pipeline import Pipeline
from patchwire.sim.verilog_sanitiser import sanitise_verilog

VIRTUAL_OPTIONS = ("--port", "virtual", "--json")


@pytest.fixture
def build_directory(tiny_build, tmp_path):
    return shutil.copytree(tiny_build.directory, tmp_path / "moved build")


def test_compare_reports_both_rates_and_the_accuracy_of_eval(
    cli, build_directory, data_path, tiny_build
):
    result = cli("compare", build_directory, data_path, "--limit", 200, *VIRTUAL_OPTIONS)
    golden = cli("eval", build_directory / "model.npz", data_path, "--limit", 200, "--json").json
    assert (result.status, result.json["images"], result.json["mismatches"]) == (0, 200, 0)
    assert result.json["accuracy"] == golden["accuracy"]
    assert result.json["core_images_per_s"] == tiny_build.images_per_s
    assert 5_000 < result.json["link_images_per_s"] < 300_000 / 16
    assert (
        "Link's rate"
        in cli("compare", build_directory, data_path, "--limit", 1, "--port", "virtual").out
    )


def test_mismatch_after_self_test_exits_1(cli, build_directory, data_path, monkeypatch):
    original_compute = Pipeline.compute

    def compute_with_one_error(self, batch):
        scores = original_compute(self, batch)
        scores[123:124, 1] += 1
        return scores

    monkeypatch.setattr(Pipeline, "compute", compute_with_one_error)
    result = cli("compare", build_directory, data_path, *VIRTUAL_OPTIONS)
    assert (result.status, result.json["mismatches"]) == (1, 1)
    assert "in image 123, the score of class 1" in result.err


def test_benchmark_confirms_the_build_rate(cli, build_directory, tiny_build):
    result = cli("benchmark", build_directory, *VIRTUAL_OPTIONS).json
    assert result["images_per_s"] == tiny_build.images_per_s
    assert result["checksum"] == result["expected_checksum"]
    for seconds in ("0", "nan", "1000"):
        assert cli("benchmark", build_directory, "--seconds", seconds, *VIRTUAL_OPTIONS).status == 2


def test_weights_command_keeps_the_bitstream(cli, build_directory, data_path, tiny_model, tmp_path):
    bitstream = Build.open(build_directory).bitstream.read_bytes()
    old_model_path, new_model_path = build_directory / "model.npz", tmp_path / "new.npz"
    before = cli("compare", build_directory, data_path, *VIRTUAL_OPTIONS).json["accuracy"]
    assert cli("train", data_path, "--retrain", old_model_path, "-o", new_model_path).status == 0
    assert cli("weights", build_directory, new_model_path, *VIRTUAL_OPTIONS).json["words_sent"] > 0
    after = cli("compare", build_directory, data_path, *VIRTUAL_OPTIONS).json
    assert after["mismatches"] == 0
    assert (
        after["accuracy"]
        == cli("eval", new_model_path, data_path, "--json").json["accuracy"]
        != before
    )
    assert Build.open(build_directory).bitstream.read_bytes() == bitstream


def test_rejected_weights_leave_the_build_unchanged(
    cli, build_directory, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("patchwire.boards.link.host.serial_ports.OPEN_TIMEOUT_S", 0)
    model, old_model_bytes = tiny_model(1), (build_directory / "model.npz").read_bytes()
    stages = list(model.pipeline.stages)
    stages[2] = replace(stages[2], weights=stages[2].weights[::-1])
    save_model(model, tmp_path / "new.npz")
    save_model(replace(model, pipeline=Pipeline(tuple(stages))), tmp_path / "filters.npz")

    result = cli("weights", build_directory, tmp_path / "filters.npz")
    assert result.status == 2 and "more than its classifier's weights" in result.err
    assert cli("weights", build_directory, "mnist-pcanet-small").status == 2
    assert (
        cli("weights", build_directory, tmp_path / "new.npz", "--port", tmp_path / "none").status
        == 1
    )
    manifest = json.loads((build_directory / "patchwire-build.json").read_text())
    manifest["choice"]["loadable"] = False
    (build_directory / "patchwire-build.json").write_text(json.dumps(manifest))
    assert "constant weights" in cli("weights", build_directory, tmp_path / "new.npz").err
    assert (build_directory / "model.npz").read_bytes() == old_model_bytes


def test_verilog_with_system_task_is_rejected(cli, build_directory, data_path, tmp_path):
    device, marker_path = build_directory / "device.v", tmp_path / "mark"
    injected = f'initial $system("touch {marker_path}");\nendmodule'
    device.write_text(device.read_text().replace("endmodule", injected, 1))
    result = cli("compare", build_directory, data_path, *VIRTUAL_OPTIONS)
    assert result.status == 2 and "$system" in result.err
    assert not marker_path.exists()


@pytest.mark.parametrize(
    "text",
    [
        'initial $c("x");',
        "integer f = $fopen(name);",
        "initial $readmemh(name, memory);",
        "initial $signed$system(x);",
        "wire a$system;",
        '`include "other.v"',
        "`systemc_header",
        'import "DPI-C" function int system(string s);',
        'initial x = 1import "DPI-C"',
        'parameter P = "\\"); x";',
        "initial std::randomize(x);",
        "initial forever x = 1;",
        "/* never closed",
    ],
)
def test_sanitiser_rejects_unsafe_construct(text):
    with pytest.raises(InputError, match="will not be run: line 2"):
        sanitise_verilog(f"module m;\n{text}\nendmodule", "It")


def test_sanitiser_strips_comments_and_rewrites_escaped_names():
    text = "/* verilator public */ // `x $y\n (* \\a*)$system( \\`include \\a.b \\a_2eb $signed(x)"
    words = sanitise_verilog(text, "It").split()
    assert words[0] == "(*" and words[-1] == "$signed(x)"
    assert all(word.isidentifier() for word in words[1:-1]) and len(set(words)) == 6
