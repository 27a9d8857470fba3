import numpy as np
import pytest

from patchwire.boards.build import plan_for
from patchwire.hw import export
from patchwire.hw.plan import Plan, PlanParameters
from patchwire.hw.resources import Fabric
from patchwire.hw.units.sign_bank import SignGraphUnit, SignNetworkUnit
from patchwire.model.model import Model
from patchwire.model.model_file import save_model
from patchwire.model.pipeline import Pipeline
from patchwire.sim.core import simulate
from support import factories


@pytest.fixture
def files(tmp_path):
    """A model file, and a data file whose labels are that model's predictions."""
    pipeline = factories.create_small_pcanet()
    images = factories.create_test_images(pipeline.input_spec, 40, np.random.default_rng(0))[..., 0]
    labels = pipeline.predict(images)
    save_model(Model(pipeline, ("0", "1", "2")), tmp_path / "model.npz")
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    return tmp_path / "model.npz", tmp_path / "data.npz"


@pytest.mark.parametrize(
    ("options", "cycles"), [([], 64), (["--lanes", "4"], 16), (["--features"], 64)]
)
def test_sim_is_exact_at_the_planned_rate(cli, files, options, cycles):
    result = cli("sim", *files, "--json", "--board", "ulx3s-85f", *options)
    assert result.status == 0
    assert result.json == {
        "images": 40,
        "accuracy": 1.0,
        "mismatches": 0,
        "cycles_per_image": cycles,
        "first_mismatch": None,
    }
    plan_summary = cli("plan", files[0], "--json", "--board", "ulx3s-85f", *options).json
    assert plan_summary["cycles_per_image"] == cycles
    assert plan_summary.keys() >= {"luts", "ffs", "brams", "dsps"}


def test_sim_of_features_runs_the_golden_model_once(cli, files, monkeypatch):
    batch_sizes, compute_batch = [], Pipeline.compute_batch

    def record_batch(self, images):
        batch_sizes.append(len(images))
        return compute_batch(self, images)

    monkeypatch.setattr(Pipeline, "compute_batch", record_batch)
    result = cli("sim", *files, "--json", "--board", "ulx3s-85f", "--features")
    assert result.json["accuracy"] == 1 and sum(batch_sizes) == 40


def test_sim_of_one_image_reports_the_steady_state_rate(cli, files):
    result = cli("sim", *files, "--json", "--board", "ulx3s-85f", "--limit", "1")
    assert result.json["cycles_per_image"] == 64


def test_sim_locates_an_injected_fault(cli, files, monkeypatch, tmp_path):
    original_build = SignGraphUnit.build

    def build_with_fault(self, c, beat):
        beat = original_build(self, c, beat)
        beat.values[0, 0, 1] = beat.values[0, 0, 1] | 4
        return beat

    for unit_type in SignGraphUnit, SignNetworkUnit:
        monkeypatch.setattr(unit_type, "build", build_with_fault)
    monkeypatch.setattr(export, "get_cached_verilog", lambda generate, *key: generate())
    result = cli("sim", *files, "--json", "--waveform", tmp_path / "fault.vcd")

    stage_outputs = list(factories.create_small_pcanet().trace_stages(np.load(files[1])["x_test"]))
    codes = stage_outputs[-3][0, :, :, 1]
    row, column = np.argwhere(codes < 4)[0].tolist()
    assert result.status == 1
    assert result.json["mismatches"] > 30
    assert (
        f"image 0, stage 6 (filter bank and hash), row {row}, column {column}, value 1"
        in result.err
    )
    assert "m_axis_tdata" in (tmp_path / "fault.vcd").read_text()


def test_verilog_has_only_axi_ports_unless_loadable(cli, files, tmp_path):
    core = tmp_path / "core.v"
    result = cli("verilog", files[0], "-o", core, "--json", "--board", "ulx3s-85f")
    assert (result.json["cycles_per_image"], result.json["weights"]) == (64, None)
    ports = core.read_text().split("module patchwire_core(")[1].split(")")[0].split(", ")
    axi = {f"{side}_axis_t{name}" for side in "sm" for name in ("data", "valid", "ready", "last")}
    assert set(ports) == axi | {"clk", "rst"}

    assert cli("verilog", files[0], "-o", core, "--loadable").status == 0
    assert "weights_valid" in core.read_text()
    assert len((tmp_path / "core.weights.txt").read_text().splitlines()) == 1 + 2 * 4 * 8


def test_user_files_are_not_replaced(cli, files, tmp_path):
    user_file = tmp_path / "user.v"
    user_file.write_text("module user; endmodule")
    assert cli("verilog", files[0], "-o", user_file).status == 2
    assert cli("sim", *files, "--waveform", user_file).status == 2
    assert user_file.read_text() == "module user; endmodule"


def test_oversized_build_exits_with_status_1_and_no_output(cli, tmp_path):
    result = cli("build", "mnist-pcanet", "--board", "tang-nano-9k", "-o", tmp_path / "build")
    assert result.status == 1
    assert "block RAMs" in result.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--board", "ulx4"], "ulx3s-85f"), (["--lanes", "3"], "lanes"), (["--netlist"], "board")],
)
def test_invalid_option_exits_with_status_2(cli, files, options, message):
    result = cli("sim", *files, *options)
    assert result.status == 2
    assert message in result.err


def test_plans_have_weight_ports_unless_they_have_many_tables():
    pipeline = factories.create_small_pcanet()
    loadable = [plan_for(pipeline, "ulx3s-85f", lanes).parameters.loadable for lanes in (1, 4, 64)]
    assert loadable == [True, True, False]


def test_sim_runs_the_synthesised_netlist(cli, tiny_model, tmp_path):
    images = factories.create_test_images(
        tiny_model().pipeline.input_spec, 6, np.random.default_rng(0)
    )
    save_model(tiny_model(), tmp_path / "model.npz")
    np.savez(tmp_path / "data.npz", images=images, labels=["a", "b"] * 3)
    paths = tmp_path / "model.npz", tmp_path / "data.npz"
    result = cli("sim", *paths, "--board", "icebreaker", "--netlist", "--json")
    assert (result.status, result.json["mismatches"], result.json["cycles_per_image"]) == (0, 0, 64)


def test_timeout_scales_with_the_plans_latency():
    plan = Plan.from_pipeline(
        factories.create_small_sparse(), Fabric(), PlanParameters(initiation_interval=4096)
    )
    images = factories.create_test_images(plan.pipeline.input_spec, 1, np.random.default_rng(0))
    result = simulate(plan, images)
    assert (result.mismatches, result.cycles_per_image) == (0, 64 * 4096)
