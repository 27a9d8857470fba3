import numpy as np
import pytest

from patchwire.hw.export import MODULE_NAME, core_verilog
from patchwire.hw.plan import Plan, PlanParameters
from patchwire.hw.resources import Fabric
from patchwire.model.stages import ExtremaPool
from patchwire.sim.harness import run_bench
from support import factories
from support.random_designs import create_random_plan, find_design_error


def create_unused_edge_pipeline():
    """The last two rows are in no region, so the result is ready before the image ends."""
    rng = np.random.default_rng(0)
    pipeline = factories.append_filters(
        factories.create_pixel_pipeline((11, 4, 1), 4), rng, 2, (1, 3)
    )
    pipeline = pipeline.append_stage(ExtremaPool(pipeline.output, (3, 1)))
    return factories.append_classifier(pipeline, rng, bias=True)


def create_many_class_pipeline(pipeline, class_count, bits):
    rng = np.random.default_rng(0)
    return factories.append_classifier(pipeline.features, rng, class_count, bits, bias=True)


DESIGNS = {
    "folded classes": (
        create_many_class_pipeline(factories.create_small_pcanet(shape=(4, 4, 1)), 19, 2),
        PlanParameters(pass_count=2, initiation_interval=7, loadable=True, fold_classes=True),
    ),
    "pcanet": (factories.create_small_pcanet(), PlanParameters(loadable=True)),
    "one image per cycle": (
        factories.create_small_pcanet(shape=(4, 4, 1)),
        PlanParameters(lanes=16),
    ),
    "folded colour": (
        factories.create_small_sparse(shape=(4, 5, 3)),
        PlanParameters(pass_count=2, initiation_interval=2, mac_bank_mask=1),
    ),
    "histograms out": (factories.create_small_pcanet().features, PlanParameters()),
    "unused edge": (create_unused_edge_pipeline(), PlanParameters(loadable=True)),
    "unused edge, extrema out": (create_unused_edge_pipeline().features, PlanParameters()),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_exported_core_passes_the_axi_bench(name):
    pipeline, parameters = DESIGNS[name]
    plan = Plan.from_pipeline(pipeline, Fabric(), parameters)
    image_count = max(5, plan.max_images_in_flight + 4)
    case = (
        plan,
        factories.create_test_images(pipeline.input_spec, image_count, np.random.default_rng(0)),
    )
    run_bench(
        core_verilog(plan),
        MODULE_NAME,
        "patchwire.sim.benches.axi_core",
        case,
        simulator="verilator" if name == "folded classes" else "icarus",
        test_filter="" if parameters.loadable else "^(?!.*weights)",
        test_count=6 + parameters.loadable,
    )


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        seed_count, folded_seed_count = (12, 3) if metafunc.config.getoption("--slow") else (6, 1)
        cases = [(seed, False) for seed in range(seed_count)]
        cases += [(seed, True) for seed in range(folded_seed_count)]
        metafunc.parametrize(("seed", "fold_classes"), cases)


def test_random_design_matches_model_and_planned_timing(seed, fold_classes):
    assert find_design_error(create_random_plan(seed, fold_classes)) is None
