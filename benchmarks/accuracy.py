"""The test accuracy, training time and memory of each recipe, through the command line.

    python benchmarks/accuracy.py DATA RECIPE... [--keep DIRECTORY]

With `--keep model/shipped`, `mnist` and the recipes of the shipped models, it regenerates them.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

PROGRAM = Path(sys.executable).with_name("patchwire")


def measure_command(*arguments):
    """Return a command's result, its CPU and wall seconds, and its peak memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen([PROGRAM, *arguments, "--json"], stdout=subprocess.PIPE)
    result = json.load(process.stdout)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(1)
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return result, usage.ru_utime + usage.ru_stime, time.perf_counter() - start, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("recipes", nargs="+")
    parser.add_argument("--keep", help="a directory for the models")
    options = parser.parse_args()
    print("| Recipe | Features | Float classifier | Validation | Test | CPU s | Wall s | MB |")
    with TemporaryDirectory() as temporary_directory:
        for recipe in options.recipes:
            model = Path(
                options.keep or temporary_directory,
                f"{Path(options.data).name}-{Path(recipe).stem}.npz",
            )
            training_result, *costs = measure_command(
                "train", options.data, "--recipe", recipe, "-o", model
            )
            test = measure_command("eval", model, options.data)[0]
            accuracies = (
                training_result["float_accuracy"],
                training_result["accuracy"],
                test["accuracy"],
            )
            cells = [
                recipe,
                f"{training_result['features']:,}",
                *(f"{accuracy:.2%}" for accuracy in accuracies),
            ]
            print("|", " | ".join(cells + [f"{cost:,.0f}" for cost in costs]), "|", flush=True)


if __name__ == "__main__":
    main()
