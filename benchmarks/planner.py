"""The planner's LUT estimates against nextpnr's counts, on designs that it was not fitted to.

python benchmarks/planner.py
"""

import time

import numpy as np

from patchwire.boards.build import measure, plan_for
from patchwire.boards.link.gateware.device import estimate_link_resources
from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import ExtremaPool
from support import factories

Shape = tuple[int, int, int]


def create_pcanet(
    shape: Shape, bits: int, filters: tuple[int, ...], size: int, levels: tuple[int, ...] = ()
) -> Pipeline:
    rng = np.random.default_rng(sum(shape))
    pipeline = factories.create_pixel_pipeline(shape, bits)
    for count in filters[:-1]:
        pipeline = factories.append_rescale(
            factories.append_filters(pipeline, rng, count, (size, size)), rng
        )
    pipeline = factories.append_filters(pipeline, rng, filters[-1], (size, size), tap_bits=2)
    block = shape[0] // 3, shape[1] // 3
    pipeline = factories.append_histogram(pipeline, filters[-1], block, block, levels)
    return factories.append_classifier(pipeline, rng, class_count=6)


def create_sparse(shape: Shape, bits: int, bases: int, size: int, stride: int = 1) -> Pipeline:
    rng = np.random.default_rng(sum(shape))
    pipeline = factories.create_pixel_pipeline(shape, bits)
    pipeline = factories.append_filters(
        pipeline, rng, bases, (size, size), (stride, stride), tap_bits=2
    )
    pipeline = factories.append_rescale(pipeline, rng, 5)
    pipeline = pipeline.append_stage(ExtremaPool(pipeline.output, (2, 2)))
    return factories.append_classifier(pipeline, rng, class_count=5, bits=5, bias=True)


DESIGNS = [
    ("PCANet 4+5, 22×26", "ulx3s-25f", 1, create_pcanet((22, 26, 1), 4, (4, 5), 5)),
    ("PCANet 7, 6 lanes", "ulx3s-45f", 6, create_pcanet((18, 30, 1), 3, (7,), 3)),
    (
        "PCANet 3+4, colour, pyramid",
        "ulx3s-85f",
        1,
        create_pcanet((15, 21, 3), 5, (3, 4), 3, (2, 1)),
    ),
    ("Sparse 14, colour", "ulx3s-12f", 1, create_sparse((20, 18, 3), 3, 14, 5)),
    ("PCANet 3+6, 18×27", "icebreaker", 1, create_pcanet((18, 27, 1), 4, (3, 6), 3)),
    ("PCANet 5, colour", "icebreaker", 1, create_pcanet((27, 27, 3), 3, (5,), 3)),
    ("Sparse 10, stride 2", "icebreaker", 1, create_sparse((24, 28, 1), 4, 10, 5, 2)),
    ("Sparse 16, 17×17", "icebreaker", 1, create_sparse((17, 17, 1), 2, 16, 7)),
    ("PCANet 3+5, 20×20", "tang-nano-9k", 1, create_pcanet((20, 20, 1), 5, (3, 5), 3)),
    ("PCANet 4+6, 26×18", "tang-nano-9k", 1, create_pcanet((26, 18, 1), 3, (4, 6), 5)),
    ("Sparse 5, colour", "tang-nano-9k", 1, create_sparse((22, 16, 3), 4, 5, 3)),
    ("Sparse 12, 19×25", "tang-nano-9k", 1, create_sparse((19, 25, 1), 3, 12, 5)),
]


def main() -> None:
    print("| Design | Board | Cycles | Planned | Counted | Error | Planning, s |")
    print("| --- | --- | --: | --: | --: | --: | --: |")
    for name, board, lanes, pipeline in DESIGNS:
        start_s = time.process_time()
        plan = plan_for(pipeline, board, lanes)
        seconds = time.process_time() - start_s
        planned_luts = (plan.resources + estimate_link_resources(pipeline, lanes, plan.fabric)).luts
        packed_luts = measure(pipeline, board, lanes).luts
        print(
            f"| {name} | `{board}` | {plan.cycles_per_image:,} | {planned_luts:,.0f} "
            f"| {packed_luts:,.0f} | {planned_luts / packed_luts - 1:+.1%} | {seconds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
