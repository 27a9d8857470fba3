"""Trains models with `train --board`, builds them, and compares each build with its plan.

    python benchmarks/sized_designs.py OUTPUT_DIRECTORY NAME=PATH [NAME=PATH ...]

Each NAME is a data set of ``CASES``, and its cases run on the data at PATH, in any format that
`train` reads. ``digits`` and ``lfw`` come with scikit-learn and scikit-image, and take no PATH.
The exit status is 1 if a build fails, is planned again or takes over 15 CPU minutes.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from skimage.data import lfw_subset
from sklearn.datasets import load_digits

MAX_CPU_MINUTES = 15


class Case(NamedTuple):
    data_name: str
    recipe: str
    board: str
    train_options: str = ""


CASES = [
    Case("cifar-crops", "sparse", "ulx3s-25f"),  # 19×29 crops of three CIFAR-10 classes
    Case("meter", "pcanet", "icebreaker"),
    Case("fashion", "pcanet", "ulx3s-25f", "--limit 3000"),
    Case("fashion", "sparse", "icebreaker", "--limit 3000"),
    Case("fashion", "pcanet-fast", "tang-nano-9k", "--limit 3000 --size 20"),
    Case("tiles", "sparse", "tang-nano-9k", "--size 40x48"),
    Case("tiles", "pcanet-pyramid", "ulx3s-12f", "--size 36"),
    Case("orl", "pcanet", "icebreaker", "--size 28x23"),
    Case("yale", "sparse", "ulx3s-12f", "--size 32x28 --limit 1000"),
    Case("cifar", "pcanet-small", "icebreaker"),
    Case("digits", "pcanet", "tang-nano-9k"),
    Case("lfw", "sparse", "icebreaker"),
]


def save_bundled_data(name: str, path: Path) -> Path:
    if name == "digits":
        digits = load_digits()
        images, labels = digits.images / 16, digits.target
    else:
        images, labels = lfw_subset(), np.arange(200) // 100  # faces, then other images
    np.savez(path, x=(255 * images).astype(np.uint8), y=labels)
    return path


def run_patchwire(*arguments: object) -> dict[str, Any]:
    """Return the command's JSON result, which has the key ``error`` after a failure."""
    program = [sys.executable, "-P", "-c", "from patchwire.cli.main import main; main()"]
    command = [*program, *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


def get_child_cpu_minutes() -> float:
    times = os.times()
    return (times.children_user + times.children_system) / 60


def run_case(case: Case, data_path: Path, output_directory: Path) -> bool:
    """Print the case's row, and return whether it passed."""
    name = f"{case.data_name}-{case.recipe}-{case.board}"
    model_path, board = output_directory / f"{name}.npz", ("--board", case.board)
    options = ["--recipe", case.recipe, "--set", "epochs=2", *case.train_options.split()]
    if not model_path.exists():
        run_patchwire("train", data_path, *options, *board, "-o", model_path)
    plan = run_patchwire("plan", model_path, *board)
    start_minutes = get_child_cpu_minutes()
    build = run_patchwire("build", model_path, *board, "-o", output_directory / name)
    cpu_minutes = get_child_cpu_minutes() - start_minutes
    row = f"| {case.data_name} | `{case.recipe}` | `{case.board}` |"
    if "error" in build:
        print(f"{row} {' '.join(build['error'].split())} |", flush=True)
        return False
    # A build that fails verification has no output, so this one is verified.
    print(
        f"{row} {plan['luts']:,} | {build['luts']:,} | {plan['cycles_per_image']:,} "
        f"| {build['cycles_per_image']:,} | {build['clock_mhz']:.1f} | {cpu_minutes:.1f} | Yes |",
        flush=True,
    )
    return build["cycles_per_image"] == plan["cycles_per_image"] and cpu_minutes <= MAX_CPU_MINUTES


def main(output_name: str, *data_arguments: str) -> int:
    output_directory = Path(output_name)
    output_directory.mkdir(parents=True, exist_ok=True)
    data_paths = {}
    for argument in data_arguments:
        name, _, path = argument.partition("=")
        if not path and name in ("digits", "lfw"):
            data_paths[name] = save_bundled_data(name, output_directory / f"{name}.npz")
        elif path and any(case.data_name == name for case in CASES):
            data_paths[name] = Path(path)
        else:
            sys.exit(f"{argument!r} is not NAME=PATH for a data set of CASES.")
    print(
        "| Data | Recipe | Board | LUT4s planned | LUT4s built | Cycles planned | Cycles built "
        "| MHz | CPU minutes | Verified |\n| --- | --- | --- |" + " --: |" * 6 + " --- |",
        flush=True,
    )
    results = [
        run_case(case, data_paths[case.data_name], output_directory)
        for case in CASES
        if case.data_name in data_paths
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
