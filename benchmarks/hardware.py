"""Builds models, simulates each core on the test images, and runs each build's virtual board.

    python benchmarks/hardware.py DATA MODEL[:LANES]... [--board BOARD] [--limit N]

Each design's figures are saved in build/hardware, for comparison.py.
"""

import argparse
import json
from pathlib import Path

from small_boards import get_cpu_seconds

from patchwire.boards.build import build
from patchwire.model import load_data, load_model
from patchwire.sim.connect import connect
from patchwire.sim.core import simulate

RESULT_DIRECTORY = Path("build", "hardware")
LINK_IMAGE_COUNT = 200


def measure_design(name: str, lanes: str, options: argparse.Namespace) -> dict:
    model, start_s = load_model(name), get_cpu_seconds()
    output_directory = RESULT_DIRECTORY / f"{Path(name).stem}-{lanes}"
    model_build = build(
        model, options.board, output_directory, lanes if lanes == "max" else int(lanes)
    )
    minutes = (get_cpu_seconds() - start_s) / 60
    test = load_data(options.data).scoring(model, options.limit)
    simulation = simulate(model_build.plan, test.images, model_build.board)
    with connect(model_build, "virtual") as connection:
        comparison = connection.compare(test.images[:LINK_IMAGE_COUNT])
    return model_build.resources.counts() | {
        "name": Path(name).stem,
        "lanes": model_build.parameters.lanes,
        "accuracy": test.compute_accuracy(simulation.labels),
        "images": simulation.image_count,
        "mismatches": simulation.mismatches + comparison.mismatches,
        "mhz": model_build.clock_mhz,
        "cycles": simulation.cycles_per_image,
        "images_per_second": model_build.clock_mhz * 1e6 / simulation.cycles_per_image,
        "link_images_per_second": comparison.images_per_s,
        "latency_us": model_build.plan.latency / model_build.clock_mhz,
        "build_cpu_minutes": minutes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--board", default="ulx3s-85f")
    parser.add_argument("--limit", type=int)
    options = parser.parse_args()
    for entry in options.models:
        name, _, lanes = entry.partition(":")
        row = measure_design(name, lanes or "1", options)
        print(text := json.dumps(row), flush=True)
        (RESULT_DIRECTORY / f"{row['name']}-{row['lanes']}.json").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
