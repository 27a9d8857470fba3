"""A scanner's build on the virtual board: equality, the scanner's frame rate and the link's.

patchwire build mnist-detector --board ulx3s-85f --scales 5 -o BUILD
python benchmarks/scanner.py BUILD DATA [FRAMES]
"""

import sys
import time

import numpy as np
from scan_digits import DIGITS_PER_FRAME, paste_digits, render_with_clutter

from patchwire.boards.build import Build
from patchwire.boards.link.host.benchmark import run_benchmark
from patchwire.hw.scanner.reference import find_frame_mismatch
from patchwire.model import load_data
from patchwire.model.scanning.detection import create_detections, score_frame
from patchwire.sim.connect import connect


def main(directory, data, count="4"):
    build, rng = Build.open(directory), np.random.default_rng(0)
    model = build.model
    test = load_data(data).scoring(model)
    frames = [np.zeros((240, 320), np.uint8)]
    for start in range(0, int(count) * DIGITS_PER_FRAME, DIGITS_PER_FRAME):
        annotated = paste_digits(
            test.images[start:][:DIGITS_PER_FRAME], test.labels[start:][:DIGITS_PER_FRAME], rng
        )
        frames.append(render_with_clutter(annotated, test.images, rng))
    dense_frame = test.images[:88, ..., 0].reshape(8, 11, 28, 28).swapaxes(1, 2).reshape(224, 308)
    frames.append(np.pad(dense_frame, ((8, 8), (6, 6))))

    with connect(build, "virtual") as board:
        search, error_count = board.plan.front_end.search, 0
        for frame in np.array(frames)[..., None]:
            start_s, wall = board.transport.get_time(), time.monotonic()
            result = board.scan(frame)
            rate, wall = 1 / (board.transport.get_time() - start_s), time.monotonic() - wall
            actual, expected = (
                create_detections(model, hits, search, model.threshold)
                for hits in (result.hits, score_frame(model, frame, search))
            )
            error_message = find_frame_mismatch(board.plan, frame, result) or (
                actual != expected and "other detections"
            )
            error_count += bool(error_message)
            print(
                f"{len(result.hits):5,} hits, {len(actual):3} detections: "
                f"{error_message or 'equal'}; "
                f"{rate:.1f} frames/s through the link (simulated in {wall:.1f} s)"
            )
        benchmark = run_benchmark(board, 0.001)
    error_count += benchmark.checksum != benchmark.expected_checksum
    print(
        f"{len(search):,} windows, cluttered everywhere: {benchmark.cycles_per_image:,.0f} "
        f"cycles per frame (planned: at most {build.cycles_per_image:,}); "
        f"at {build.clock_mhz:.1f} MHz, "
        f"{build.clock_mhz * 1e6 / benchmark.cycles_per_image:.1f} frames/s"
    )
    return error_count


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
