"""How many digits a detector finds and labels when a fine pen wrote them, with default options.

    python benchmarks/scan_strokes.py MODEL DATA [PAGES]

Each page has the skeletons of 8 test digits, drawn with one pen. The box size, pen width, contrast
and lighting are random. Detections are matched as in scan_digits.py.
"""

import sys

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.morphology import skeletonize

from patchwire.model import load_data, load_model
from patchwire.model.scanning import scan
from patchwire.model.scanning.boxes import Detections
from patchwire.model.scanning.matching import match_detections
from patchwire.model.scanning.synthesis import AnnotatedFrame

ROWS, COLUMNS = 2, 4
BOX_SIDES = (40, 160)
PEN_WIDTHS = (1 / 60, 1 / 18)  # of the box's side; MNIST's strokes are 1/11


def draw_page(images, labels, rng):
    """Return an annotated page whose frame is the pen's coverage of each pixel, from 0 to 1."""
    max_side, pen_width = np.exp(rng.uniform(*np.log([BOX_SIDES, PEN_WIDTHS]).T))
    pitch = round(1.1 * max_side)
    skeleton, boxes = np.zeros((ROWS * pitch, COLUMNS * pitch), bool), []
    for image, cell in zip(images, np.ndindex(ROWS, COLUMNS), strict=True):
        side = round(max_side * rng.uniform(0.7, 1))
        y, x = pitch * np.array(cell) + rng.integers(pitch - side, size=2)
        digit = Image.fromarray(image[..., 0]).resize((side, side), Image.Resampling.BICUBIC)
        skeleton[y : y + side, x : x + side] = skeletonize(np.asarray(digit) > 110)
        boxes.append((x, y, side, side))
    coverage = (pen_width * max_side + 1) / 2 - ndimage.distance_transform_edt(~skeleton)
    return AnnotatedFrame(
        ndimage.gaussian_filter(coverage.clip(0, 1), 0.6), np.array(boxes), labels
    )


def create_smooth_field(shape, cell_size, low, high, rng):
    knots = rng.uniform(low, high, np.floor_divide(shape, cell_size) + 2).astype(np.float32)
    return np.asarray(Image.fromarray(knots).resize(shape[::-1], Image.Resampling.BILINEAR))


def render_on_paper(coverage, rng):
    light = create_smooth_field(coverage.shape, len(coverage), 120, 240, rng)
    return rng.normal(light * (1 - rng.uniform(0.4, 0.9) * coverage), 2)


def render_light_on_dark(coverage, rng):
    return rng.normal(rng.uniform(0, 60) + rng.uniform(100, 190) * coverage, 2)


def render_with_uneven_pressure(coverage, rng):
    pressure = create_smooth_field(coverage.shape, len(coverage) // 20, 0.15, 1, rng)
    return render_on_paper(coverage * pressure, rng)


def render_on_ruled_paper(coverage, rng):
    rows = np.arange(len(coverage))[:, None] + rng.uniform(-0.02, 0.02) * np.arange(
        coverage.shape[1]
    )
    lines = rng.uniform(0.15, 0.35) * (rows % (len(coverage) / 5) < 1 + len(coverage) / 200)
    return render_on_paper(np.maximum(coverage, lines), rng)


RENDERERS = (
    render_on_paper,
    render_on_ruled_paper,
    render_light_on_dark,
    render_with_uneven_pressure,
)


def measure_recall(model, images, labels, render, page_count):
    """Return the fraction of digits found and labelled, and the false alarms for each page."""
    rng, matched = np.random.default_rng(0), []
    for indices in np.arange(page_count * ROWS * COLUMNS).reshape(page_count, -1):
        page = draw_page(images[indices], labels[indices], rng)
        detections = scan(model, render(page.frame, rng).clip(0, 255).astype(np.uint8))
        boxes = np.array([detection.box for detection in detections]).reshape(-1, 4)
        classes = np.array([model.classes.index(detection.label) for detection in detections])
        matched.extend(
            match_detections(Detections(boxes, classes, np.zeros(len(boxes))), page) >= 0
        )
    return sum(matched) / (page_count * ROWS * COLUMNS), matched.count(False) / page_count


if __name__ == "__main__":
    detector = load_model(sys.argv[1])
    test = load_data(sys.argv[2]).scoring(detector)
    for render in RENDERERS:
        recall, false_alarms = measure_recall(
            detector, test.images, test.labels, render, int(sys.argv[3]) if sys.argv[3:] else 125
        )
        print(f"{render.__name__:28} {recall:.1%}, {false_alarms:.2f} false alarms per page")
