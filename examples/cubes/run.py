"""Can a sliding window recognise a cube from new viewpoints? Needs scikit-image.

    python examples/cubes/run.py [-o DIRECTORY] [--frames N]

Writes cubes.json and the figures of docs/cubes.md.
"""

import argparse
import json
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from detectors import Experiment, train_hog_detector, train_patchwire_detector
from matplotlib.figure import Figure
from precision import Ranking
from scenes import AZIMUTHS, ELEVATIONS, MAX_SCALE

from patchwire.model.montage import convert_to_pil_image, make_montage
from patchwire.model.scanning import Detection
from patchwire.model.scanning.drawing import draw_detections

EXAMPLE_DIRECTORY = Path(__file__).parent
METHODS = {
    "PCANet": partial(train_patchwire_detector, recipe=EXAMPLE_DIRECTORY / "pcanet.toml"),
    "Sparse coding": partial(train_patchwire_detector, recipe=EXAMPLE_DIRECTORY / "sparse.toml"),
    "HOG + linear SVM": train_hog_detector,
}
RANGES = {
    "scales": ("Scale", np.geomspace(1, MAX_SCALE, 5)),
    "azimuths": ("Azimuth, degrees", AZIMUTHS),
    "elevations": ("Elevation, degrees", ELEVATIONS),
}


def compute_precisions(ranking, scenes):
    result = {
        "all": ranking.compute_average_precision(np.ones(sum(len(s.labels) for s in scenes), bool))
    }
    for name, (_, edges) in RANGES.items():
        values = np.concatenate([getattr(scene, name) for scene in scenes])
        result[name] = [
            ranking.compute_average_precision((low <= values) & (values < high))
            for low, high in pairwise(edges)
        ]
    return result


def draw_scenes(ranking, scenes, count=8):
    """Return a montage of the first ``count`` scenes with their detections."""
    threshold = ranking.find_break_even_threshold(sum(len(scene.labels) for scene in scenes))
    images = []
    for scene, detections in zip(scenes[:count], ranking.detections, strict=False):
        boxes = detections.boxes[detections.scores >= threshold].round().astype(int).tolist()
        cubes = [Detection("cube", 0, tuple(box)) for box in boxes]
        images.append(
            np.asarray(draw_detections(convert_to_pil_image(scene.frame), cubes, ["cube"]))
        )
    return convert_to_pil_image(make_montage(np.stack(images), 4, gap=3, fill=255))


def plot_precisions(results):
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    rows = figure.subplots(len(results), len(RANGES), sharey=True)
    for row, (experiment, methods) in zip(rows, results.items(), strict=True):
        for axes, (name, (label, edges)) in zip(row, RANGES.items(), strict=True):
            for (method, result), marker in zip(methods.items(), "os^", strict=True):
                axes.plot((edges[1:] + edges[:-1]) / 2, result[name], marker=marker, label=method)
            axes.set(xlabel=label, ylim=(0, 1.02), xlim=edges[[0, -1]])
            axes.grid(alpha=0.3)
        row[0].set_ylabel(f"{experiment}\naverage precision")
    rows[0, 0].legend(loc="lower right")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "-o", "--output", type=Path, default=EXAMPLE_DIRECTORY.parents[1] / "docs" / "pictures"
    )
    parser.add_argument("--frames", type=int, default=Experiment.frames, help="training scenes")
    parser.add_argument("--test-frames", type=int, default=400)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    experiments = {
        "Five scales": Experiment(28, 5, options.frames),
        "One window size": Experiment(40, (2.1,), options.frames),
    }
    results = {name: {} for name in experiments}
    for name, experiment in experiments.items():
        scenes = [
            experiment.get_scene(seed, is_holdout=True) for seed in range(options.test_frames)
        ]
        for method, train_detector in METHODS.items():
            start_time = time.process_time()
            ranking = Ranking.from_detector(train_detector(experiment), scenes, experiment.search)
            results[name][method] = result = compute_precisions(ranking, scenes)
            seconds = time.process_time() - start_time
            print(f"{name}, {method}: AP {result['all']:.3f} ({seconds:.0f} CPU s)", flush=True)
            if (name, method) == ("Five scales", "PCANet"):
                draw_scenes(ranking, scenes).save(options.output / "cubes-found.png", optimize=True)
    plot_precisions(results).savefig(options.output / "cubes-precision.png", dpi=90)
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 3))
    (options.output / "cubes.json").write_text(json.dumps(rounded, indent=1) + "\n")


if __name__ == "__main__":
    main()
