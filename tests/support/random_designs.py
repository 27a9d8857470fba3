"""Random plans, and a check of their simulated results and timing."""

import numpy as np

from patchwire.boards.device import CoreDevice
from patchwire.errors import InputError
from patchwire.hw.plan import Plan, PlanParameters, get_lane_counts
from patchwire.hw.resources import Fabric
from patchwire.hw.units.base import UnsupportedError
from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import ExtremaPool
from patchwire.sim.core_program import StreamProgram, decode_core_output
from patchwire.sim.mismatch import find_output_mismatch, mark_wrong_images

from .factories import (
    RandomGenerator,
    append_classifier,
    append_filters,
    append_histogram,
    append_rescale,
    create_pixel_pipeline,
    create_test_images,
)

_IDLE_AND_STALL_PERCENTAGES = (0, 0), (40, 60), (0, 95)


def create_random_pipeline(rng: RandomGenerator) -> Pipeline:
    """Return a random PCANet or sparse pipeline, or raise ``InputError`` if it is invalid."""

    def draw_pair(low: int, high: int) -> tuple[int, int]:
        return int(rng.integers(low, high + 1)), int(rng.integers(low, high + 1))

    def append_random_bank(pipeline: Pipeline, filter_count: int, max_size: int) -> Pipeline:
        stride = draw_pair(1, 3) if rng.random() < 0.4 else (1, 1)
        padded, tap_bits = bool(rng.random() < 0.7), int(rng.integers(2, 5))
        return append_filters(
            pipeline, rng, filter_count, draw_pair(1, max_size), stride, padded, tap_bits
        )

    sides = draw_pair(1, 20) if rng.random() < 0.2 else draw_pair(3, 12)
    pipeline = create_pixel_pipeline(
        (*sides, int(rng.choice([1, 1, 2, 3]))), int(rng.integers(1, 9))
    )
    is_sparse = rng.random() < 0.35
    if is_sparse or rng.random() < 0.6:
        pipeline = append_random_bank(pipeline, int(rng.choice([1, 2, 3, 4, 6])), 5)
        steps = ["rescale", "pool"][: 1 + is_sparse]
        for step in rng.permutation(steps):
            if step == "pool":
                pipeline = pipeline.append_stage(ExtremaPool(pipeline.output, draw_pair(1, 3)))
            else:
                pipeline = append_rescale(pipeline, rng, int(rng.integers(2, 7)))
    if not is_sparse:
        bits, levels = int(rng.integers(1, 5)), [(), (), (1,), (2, 1), (3, 2)][rng.integers(5)]
        pipeline = append_histogram(
            append_random_bank(pipeline, bits, 3), bits, draw_pair(1, 5), draw_pair(1, 4), levels
        )
    if rng.random() < 0.25:
        return pipeline
    class_count, bits = int(rng.choice([2, 3, 4, 5, 7, 17])), int(rng.integers(1, 6))
    return append_classifier(pipeline, rng, class_count, bits, bias=bool(rng.integers(2)))


def create_random_plan(seed: int, fold_classes: bool = False) -> Plan:
    """Return a plan of a random pipeline with random parameters, retrying until it is supported."""
    rng = np.random.default_rng(seed)
    while True:
        try:
            pipeline = create_random_pipeline(rng)
        except InputError:
            continue
        if fold_classes:
            class_count, bits = int(rng.choice([2, 7, 9, 17, 40, 101])), int(rng.integers(1, 6))
            pipeline = append_classifier(
                pipeline.features, rng, class_count, bits, bool(rng.integers(2))
            )
        intervals = [1, 7, 8, 13, 25] if fold_classes else [1, 1, 1, 2, 3, 7, 25]
        for _ in range(5):
            has_lanes = rng.random() < 0.3 and not fold_classes
            loadable = pipeline.classifier is not None and bool(rng.integers(2))
            parameters = PlanParameters(
                lanes=int(rng.choice(get_lane_counts(pipeline))) if has_lanes else 1,
                pass_count=1 if has_lanes else int(rng.choice([1, 1, 2, 3])),
                initiation_interval=1 if has_lanes else int(rng.choice(intervals)),
                mac_bank_mask=0 if has_lanes else int(rng.integers(4)),
                dsps=int(rng.choice([0, 20])),
                loadable=loadable,
                fold_classes=fold_classes,
            )
            try:
                plan = Plan.from_pipeline(
                    pipeline, Fabric(lut_ram=bool(rng.integers(2))), parameters
                )
            except UnsupportedError:
                continue
            if plan.resources.luts < 6000:
                return plan


def find_design_error(plan: Plan) -> str | None:
    """Simulate ``plan``, and describe any error in its results, throughput or latency."""
    count = max(7, 2 * plan.max_images_in_flight + 2)
    images = create_test_images(plan.pipeline.input_spec, count, np.random.default_rng(0))
    program, expected = StreamProgram(CoreDevice(plan), optimise=0), plan.pipeline.compute(images)
    runs = [
        decode_core_output(plan, program.run_images(images, idle_percentage, stall_percentage))
        for idle_percentage, stall_percentage in _IDLE_AND_STALL_PERCENTAGES
    ]
    for run in runs:
        if (is_mismatch := mark_wrong_images(run, expected)).any():
            row = int(is_mismatch.argmax())
            return str(find_output_mismatch(plan, run, expected, row, row))
    if (interval := np.diff(runs[0].cycles).max()) != plan.cycles_per_image:
        return f"an image every {interval} cycles, not {plan.cycles_per_image}"
    if (latency := runs[0].cycles[0] - 1) > plan.latency:
        return f"the first result takes {latency} cycles, not {plan.latency}"
    return None
