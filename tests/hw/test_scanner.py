from dataclasses import replace

import numpy as np
import pytest

from patchwire.errors import HardwareError, InputError
from patchwire.hw.plan import PlanParameters
from patchwire.hw.resources import Budget, Fabric, Resources
from patchwire.hw.scanner import Scanner, ScanPlan, plan_scanner
from patchwire.hw.verilog import to_verilog
from patchwire.model.scanning import Search
from patchwire.model.scanning.detection import score_frame
from patchwire.sim.harness import run_bench
from support.detector_factories import create_pcanet_detector, create_sparse_detector


def create_shared_pcanet_plan():
    model = create_pcanet_detector((11, 12, 1), strides=(1, 2))
    return plan_scanner(model, Search.of((13, 18), (11, 12), [1, 1.3, 2.9], 4), lanes=2)


def create_shared_colour_sparse_plan():
    model = create_sparse_detector((6, 7, 3), class_count=2)
    return plan_scanner(model, Search.of((9, 7), (6, 7), [1.2, 4], 3), buffers=1)


def create_padded_folded_plan():
    model = create_pcanet_detector((6, 6, 1), padded=True, class_count=6)
    search = Search.of((5, 13), (6, 6), [1, 2], 6)
    return ScanPlan.from_model(
        model, search, Fabric(), PlanParameters(pass_count=2), stage_index=1, buffers=2
    )


def create_bench_case(plan):
    """The frames are two of noise, one too short, one too long, and a blank one."""
    model, search, rng = plan.front_end.model, plan.front_end.search, np.random.default_rng(0)
    frames = rng.integers(256, size=(5, *plan.front_end.rescale.input_spec.shape), dtype=np.uint8)
    frames[2, -1], frames[4] = 0, 255
    scores = [score_frame(model, frame, search) for frame in frames]
    threshold = int(np.quantile(scores[0].scores, 0.2))
    expected_results = [plan.results.compute_expected_result(hits, threshold) for hits in scores]
    expected_results[2:4] = (replace(result, wrong_length=True) for result in expected_results[2:4])
    beats = [
        [int.from_bytes(pixel, "little") for row in frame for pixel in row] for frame in frames
    ]
    beats[2], beats[3] = beats[2][: -search.frame[1]], beats[3] + [7, 7]
    for frame in beats:
        frame[-1] |= 1 << 8 * frames.shape[3]
    return beats, expected_results, threshold, plan.results, plan.latency, plan.cycles_per_frame


@pytest.mark.parametrize(
    "create_plan",
    [create_shared_pcanet_plan, create_shared_colour_sparse_plan, create_padded_folded_plan],
)
def test_scanner_matches_model_and_planned_timing(create_plan):
    plan = create_plan()
    verilog, case = to_verilog(Scanner(plan), "scanner"), create_bench_case(plan)
    assert len(set(case[1][0].hits.scores)) > 2
    run_bench(
        verilog, "scanner", "patchwire.sim.benches.scanner", case, simulator="icarus", test_count=2
    )


def test_bench_detects_a_wrong_weight_that_changes_no_hit():
    plan = create_shared_colour_sparse_plan()
    beats, expected_results, _, *format_and_timing = create_bench_case(plan)
    model, max_threshold = plan.front_end.model, plan.per_window_plan.pipeline.output.high
    expected_results = [
        replace(result, hits=result.hits.select_above(max_threshold)) for result in expected_results
    ]
    weights = model.pipeline.classifier.weights.copy()
    weights[0, 0] ^= 1
    faulty = model.pipeline.features.append_stage(
        replace(model.pipeline.classifier, weights=weights)
    )
    plan = plan_scanner(replace(model, pipeline=faulty), plan.front_end.search, buffers=1)
    verilog, case = (
        to_verilog(Scanner(plan), "scanner"),
        (beats[:1], expected_results[:1], max_threshold, *format_and_timing),
    )
    with pytest.raises(AssertionError, match="below the threshold has a wrong score"):
        run_bench(verilog, "scanner", "patchwire.sim.benches.scanner", case, simulator="icarus")


def test_planner_shares_fewer_stages_to_fit_the_budget():
    model, search = create_sparse_detector((18, 18, 1)), Search.of((16, 4000), (18, 18), 1, 4)

    def plan_with_brams(brams, lanes=1):
        return plan_scanner(model, search, Budget(Fabric(), Resources(1e5, 1e5, brams, 9)), lanes)

    unconstrained = plan_with_brams(1000)
    constrained = plan_with_brams(unconstrained.resources.brams - 1)
    assert (unconstrained.front_end.split.stage_index, constrained.front_end.split.stage_index) == (
        4,
        1,
    )
    assert (
        constrained.cycles_per_frame
        > unconstrained.cycles_per_frame
        > plan_with_brams(1000, "max").cycles_per_frame
    )
    with pytest.raises(HardwareError, match="block RAMs"):
        plan_with_brams(20)
    with pytest.raises(InputError, match="1, 2, 4"):
        plan_with_brams(1000, 3)
