"""Wall time of the commands and the Python classes: one image, many, and an irregular shape.

    python benchmarks/commands.py MNIST

The irregular set is 3,000 tinted digits of 23×37. The script clears the cache of Verilog and
simulators.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from patchwire.cache import get_cache_directory
from patchwire.model import PCANet, SparseCoding, load_data, load_model

PROGRAM = Path(sys.executable).with_name("patchwire")
MODEL, BOARD = "mnist-pcanet", "--board=ulx3s-85f"
IRREGULAR_IMAGE_COUNT, IRREGULAR_SIZE, FILTER_IMAGE_COUNT = 3000, (37, 23), 500


def time_call(function: Callable[[], object]) -> str:
    start = time.perf_counter()
    function()
    return f"{time.perf_counter() - start:.3g}"


def time_command(*arguments: object) -> str:
    command = [PROGRAM, *map(str, arguments)]
    return time_call(partial(subprocess.run, command, check=True, capture_output=True))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def tint_images(images: np.ndarray) -> np.ndarray:
    resized = np.array([Image.fromarray(image[..., 0]).resize(IRREGULAR_SIZE) for image in images])
    tints = np.random.default_rng(0).uniform(0.3, 1, (len(images), 1, 1, 3))
    return (resized[..., None] * tints).astype(np.uint8)


def time_classes(images: np.ndarray, irregular_images: np.ndarray, irregular_model: Path) -> None:
    def fit_transformer(
        transformer_class: type, train_images: np.ndarray
    ) -> Callable[[np.ndarray], object]:
        return transformer_class().fit(train_images[:FILTER_IMAGE_COUNT]).transform

    functions = {
        "Golden model": [load_model(name).pipeline.compute for name in (MODEL, irregular_model)]
    }
    for transformer_class in (PCANet, SparseCoding):
        functions[f"`{transformer_class.__name__}.transform`"] = [
            fit_transformer(transformer_class, batch) for batch in (images, irregular_images)
        ]
    for name, (standard_function, irregular_function) in functions.items():
        # Exclude Numba's compilation, which runs once for each machine.
        standard_function(images[:1])
        irregular_function(irregular_images[:1])
        jobs = (
            (standard_function, images[:1]),
            (standard_function, images),
            (irregular_function, irregular_images),
        )
        print_row(name, *(time_call(partial(*job)) for job in jobs))


def time_commands(data: str, irregular_data: Path, irregular_model: Path, directory: Path) -> None:
    standard_set, irregular_set = (MODEL, data), (irregular_model, irregular_data)
    digit_path, tint_path = directory / "digit.png", directory / "tint.png"
    print_row("`--help`", time_command("--help"), "", "")
    print_row(
        "`predict`",
        time_command("predict", MODEL, digit_path),
        "",
        time_command("predict", irregular_model, tint_path),
    )
    print_row("`scan`", time_command("scan", "mnist-detector", digit_path), "", "")
    print_row(
        "`plan`", "", *(time_command("plan", model, BOARD) for model in (MODEL, irregular_model))
    )
    print_row(
        "`sim`, first run",
        "",
        *(time_command("sim", *inputs) for inputs in (standard_set, irregular_set)),
    )
    report_options = ["-o", directory / "report.html"]
    for name, options in ("sim", []), ("eval", []), ("report", report_options):
        runs = (*standard_set, "--limit=1"), standard_set, irregular_set
        print_row(f"`{name}`", *(time_command(name, *inputs, *options) for inputs in runs))
    verilog_options = ["-o", directory / "core.v"]
    print_row(
        "`verilog`",
        "",
        *(time_command("verilog", model, *verilog_options) for model in (MODEL, irregular_model)),
    )


def main(data: str) -> None:
    test = load_data(data).scoring(load_model(MODEL))
    irregular_images, labels = (
        tint_images(test.images[:IRREGULAR_IMAGE_COUNT]),
        test.labels[:IRREGULAR_IMAGE_COUNT],
    )
    for prefix in ("verilog", "program"):
        for entry in get_cache_directory().glob(f"{prefix}-*/"):
            shutil.rmtree(entry)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        irregular_data, irregular_model = directory / "irregular.npz", directory / "model.npz"
        np.savez(
            irregular_data,
            x_train=irregular_images,
            y_train=labels,
            x_test=irregular_images,
            y_test=labels,
        )
        Image.fromarray(test.images[0, :, :, 0]).save(directory / "digit.png")
        Image.fromarray(irregular_images[0]).save(directory / "tint.png")
        print_row(
            "Seconds",
            "One image",
            f"{len(test.images):,}",
            f"{IRREGULAR_IMAGE_COUNT:,} of irregular shape",
        )
        train_options = ["--recipe=pcanet-small", "-o", irregular_model]
        train_times = (
            time_command("train", data, "--limit=10000", *train_options),
            time_command("train", irregular_data, *train_options),
        )
        print_row("`train`, `pcanet-small`", "", *train_times)
        time_classes(test.images, irregular_images, irregular_model)
        time_commands(data, irregular_data, irregular_model, directory)


if __name__ == "__main__":
    main(*sys.argv[1:])
