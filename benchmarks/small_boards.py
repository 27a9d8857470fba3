"""Builds a model for each board with an empty cache, and compares digits on each bitstream.

python benchmarks/small_boards.py [--model MODEL] [-o DIRECTORY] [BOARD ...]
"""

import argparse
import os
import resource
import tempfile
from pathlib import Path
from unittest.mock import patch

from patchwire.boards.build import build
from patchwire.boards.catalog import find_board
from patchwire.boards.device import CoreDevice
from patchwire.boards.planning import plan_for
from patchwire.model import load_data, load_model
from patchwire.sim.connect import connect

IMAGE_COUNT = 50


def get_cpu_seconds() -> float:
    scopes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return sum(sum(resource.getrusage(scope)[:2]) for scope in scopes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boards", nargs="*", default=["icebreaker", "tang-nano-9k"])
    parser.add_argument("--model", default="mnist-pcanet-small")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/boards"))
    arguments = parser.parse_args()
    model = load_model(arguments.model)
    images = load_data("mnist-5k").splits.train().sources[:IMAGE_COUNT]
    print("| Board | LUT4s planned | built | MHz | Cycles | Images/s | CPU s | Mismatches |")
    for board in map(find_board, arguments.boards):
        start_s = get_cpu_seconds()
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, PATCHWIRE_CACHE=cache):
            model_build = build(model, board, arguments.output / board.name)
        seconds = get_cpu_seconds() - start_s
        with connect(model_build, "bitstream") as connection:
            mismatches = connection.compare(images).mismatches
        print(
            f"| `{board.name}` | {CoreDevice(plan_for(model.pipeline, board)).resources.luts:,.0f} "
            f"| {model_build.resources.luts:,} | {model_build.clock_mhz:.2f} "
            f"| {model_build.cycles_per_image:,} "
            f"| {model_build.images_per_s:,.0f} | {seconds:.0f} | {mismatches} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
