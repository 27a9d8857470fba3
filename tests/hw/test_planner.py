from dataclasses import asdict, replace

import numpy as np
import pytest

from patchwire.boards.build import plan_for
from patchwire.errors import HardwareError, InputError
from patchwire.hw.congestion import estimate_routing_area
from patchwire.hw.planner import plan
from patchwire.hw.resources import Budget, Fabric, Resources
from patchwire.model.stages import ExtremaPool
from support import factories
from support.random_designs import find_design_error


def create_budget(luts, brams=100, dsps=0):
    return Budget(Fabric(), Resources(luts=luts, ffs=2 * luts, brams=brams, dsps=dsps))


def create_many_filter_pipeline():
    rng = np.random.default_rng(0)
    pipeline = factories.append_filters(
        factories.create_pixel_pipeline((8, 8, 1), 6), rng, 12, (5, 5), tap_bits=5
    )
    pipeline = factories.append_rescale(
        pipeline.append_stage(ExtremaPool(pipeline.output, (2, 2))), rng
    )
    return factories.append_classifier(pipeline, rng)


def test_default_plan_takes_one_pixel_per_cycle():
    assert plan(create_many_filter_pipeline()).cycles_per_image == 64


def test_smaller_budget_gives_slower_plan_that_fits():
    pipeline = create_many_filter_pipeline()
    unfolded_luts = plan(pipeline, create_budget(1e6)).resources.luts
    cycles = []
    for fraction in (1, 0.6, 0.3, 0.2):
        budget = create_budget(unfolded_luts * fraction)
        core_plan = plan(pipeline, budget)
        assert all(
            used <= asdict(budget.available)[name]
            for name, used in asdict(core_plan.resources).items()
        )
        assert sum(summary.bottleneck for summary in core_plan.unit_summaries) == 1
        cycles.append(core_plan.cycles_per_image)
    assert cycles == sorted(cycles) and cycles[0] == 64 < cycles[1]
    assert find_design_error(core_plan) is None


def test_dsp_blocks_increase_throughput():
    pipeline = create_many_filter_pipeline()
    luts = plan(pipeline).resources.luts / 4
    without_dsps, with_dsps = (plan(pipeline, create_budget(luts, dsps=dsps)) for dsps in (0, 50))
    assert with_dsps.resources.dsps > 0
    assert with_dsps.cycles_per_image < without_dsps.cycles_per_image


def test_max_lanes_selects_the_widest_plan_that_fits():
    pipeline = factories.create_small_pcanet()
    assert plan(pipeline, create_budget(1e6, 1000), "max").cycles_per_image == 1
    budget = create_budget(plan(pipeline, lanes=8).resources.luts)
    assert plan(pipeline, budget, "max").parameters.lanes == 8
    with pytest.raises(HardwareError, match="fewer lanes"):
        plan(pipeline, budget, 16)


@pytest.mark.parametrize(
    ("budget", "resource"), [(create_budget(100), "LUT4s"), (create_budget(1e5, 0), "block RAMs")]
)
def test_fit_error_names_the_resource_and_a_fix(budget, resource):
    with pytest.raises(HardwareError, match=f"{resource}.*fewer"):
        plan(factories.create_small_pcanet(shape=(28, 28, 1)), budget)


def test_invalid_lanes_error_lists_valid_lane_counts():
    with pytest.raises(InputError, match="1, 2, 4, 8, 16, 32, 64 or max"):
        plan(factories.create_small_pcanet(), lanes=3)


def test_fit_error_names_the_unit_that_folding_cannot_shrink():
    rng = np.random.default_rng(0)
    pipeline = factories.append_filters(
        factories.create_pixel_pipeline((8, 600, 3), 8), rng, 8, (7, 7), tap_bits=5
    )
    with pytest.raises(HardwareError, match="block RAMs, most of all for the window"):
        plan(
            pipeline.append_stage(ExtremaPool(pipeline.output, (1, 1))),
            create_budget(9000, brams=3),
        )


def test_oversized_image_error_names_the_link_buffer():
    with pytest.raises(HardwareError, match=r"link's buffer.*--size"):
        plan_for(factories.create_small_sparse(shape=(128, 128, 3)), "icebreaker")


def test_port_above_amaranth_width_limit_raises_hardware_error():
    with pytest.raises(HardwareError, match="65,000 bits"):
        plan(factories.create_pixel_pipeline((64, 48, 3), 1), lanes=64 * 48)


def test_congestion_folds_a_plan_whose_resources_fit():
    pipeline = create_many_filter_pipeline()
    unfolded = plan(pipeline)
    uncongested = create_budget(1.1 * unfolded.resources.luts)
    congested = replace(uncongested, max_dense_luts=500)
    assert plan(pipeline, uncongested).cycles_per_image == 64
    assert plan(pipeline, congested).cycles_per_image > 64
    with pytest.raises(HardwareError, match=r"to route it.*fewer lanes"):
        plan(pipeline, replace(congested, available=unfolded.resources * 2.5), lanes=2)


def test_routing_area_is_quadratic_in_a_cluster_but_not_in_disjoint_windows():
    pipeline = factories.append_filters(
        factories.create_pixel_pipeline((8, 8, 1), 4), np.random.default_rng(0), 6, (3, 3)
    )
    narrow, wide = plan(pipeline), plan(pipeline, lanes=64)
    luts = narrow.units[-1].estimate_resources().luts
    assert estimate_routing_area(narrow.units, luts).luts == 0
    assert estimate_routing_area(narrow.units, luts / 3).luts == pytest.approx(2 * luts)
    assert wide.resources.luts > 20 * luts
    assert estimate_routing_area(wide.units, 10 * luts).luts == 0


def test_ternary_taps_use_dsp_blocks_only_if_faster():
    rng = np.random.default_rng(0)
    pipeline = factories.append_filters(
        factories.create_pixel_pipeline((8, 8, 1), 6), rng, 12, (5, 5), tap_bits=2
    )
    pipeline = factories.append_classifier(
        pipeline.append_stage(ExtremaPool(pipeline.output, (1, 1))), rng
    )
    in_logic, on_dsps = (plan(pipeline, create_budget(1000, dsps=dsps)) for dsps in (0, 25))
    assert on_dsps.parameters.min_dsp_bits == 2 and on_dsps.units[3].estimate_resources().dsps > 0
    assert on_dsps.cycles_per_image < in_logic.cycles_per_image
    assert find_design_error(on_dsps) is None
    assert plan(pipeline, create_budget(1e5, dsps=25)).parameters.min_dsp_bits == 3


@pytest.mark.parametrize(
    "create_pipeline", [factories.create_small_pcanet, factories.create_small_sparse]
)
@pytest.mark.parametrize(("class_count", "is_folded"), [(10, False), (100, True), (500, True)])
def test_many_classes_fit_the_icebreaker(create_pipeline, class_count, is_folded):
    features = create_pipeline(shape=(16, 16, 1)).features
    pipeline = factories.append_classifier(features, np.random.default_rng(0), class_count, bits=1)
    design = plan_for(pipeline, "icebreaker")
    assert design.parameters.fold_classes == is_folded
    assert design.ports.beats_out == (class_count if is_folded else 1)


def test_histogram_counters_raise_input_error_above_one_lane():
    pipeline = factories.create_small_pcanet()
    # Fused with the classifier, the histogram has no counters.
    assert plan(pipeline, lanes=2).ports.lanes == 2
    with pytest.raises(InputError, match="counters allows at most 1 lane"):
        plan(pipeline.features, lanes=2)
