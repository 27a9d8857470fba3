import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from patchwire.model import load_model
from patchwire.model.scanning.frames import preprocess_frame
from patchwire.model.scanning.strokes import dilate_thin_strokes

BENCHMARK = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/scan_strokes.py"))


@pytest.fixture(scope="module")
def detector():
    return load_model("mnist-detector")


@pytest.mark.parametrize(
    "renderer, min_recall",
    [
        ("render_on_paper", 0.93),
        ("render_light_on_dark", 0.93),
        ("render_with_uneven_pressure", 0.8),
    ],
)
def test_scan_labels_thin_digits(detector, digits, renderer, min_recall):
    images, labels = digits
    recall, false_alarms = BENCHMARK["measure_recall"](
        detector, images[..., None], labels, BENCHMARK[renderer], page_count=4
    )
    assert recall >= min_recall and false_alarms <= 1


def draw_bar(length, width, level=255):
    levels = np.zeros((300, 400), np.uint8)
    levels[150 - length // 2 : 150 + length // 2, 200 : 200 + width] = level
    return levels


@pytest.mark.parametrize("length, width, level", [(30, 1, 255), (80, 2, 100), (240, 5, 200)])
def test_dilated_width_is_proportional_to_extent(detector, length, width, level):
    row = dilate_thin_strokes(draw_bar(length, width, level), detector.ink)[150]
    training_width = length * detector.ink.stroke_width / detector.ink.extent
    assert row.max() == 255 and 1 <= row.sum() / 255 / training_width <= 1.3


@pytest.mark.parametrize(
    "levels",
    [
        draw_bar(80, 10),
        draw_bar(10, 1),
        draw_bar(80, 2, level=60),
        draw_bar(300, 1),
        draw_bar(80, 2)[:, 200:],
    ],
    ids=["bold", "small", "faint", "ruled line", "page edge"],
)
def test_other_components_are_unchanged(detector, levels):
    np.testing.assert_array_equal(dilate_thin_strokes(levels, detector.ink), levels)


def test_stroke_that_crosses_a_ruled_line_is_dilated(detector):
    levels = draw_bar(80, 2)
    expected = dilate_thin_strokes(levels, detector.ink)
    levels[170] = np.maximum(levels[170], 90)
    np.testing.assert_array_equal(
        dilate_thin_strokes(levels, detector.ink), np.maximum(expected, levels)
    )


@pytest.mark.parametrize("contrast", [-90, 90])
def test_polarity_ignores_uneven_lighting(detector, contrast):
    lighting = 130 - np.sign(contrast) * 35 * np.linspace(0, 1, 400) ** 4
    pixels = (lighting + contrast * draw_bar(60, 1, level=1).astype(int)).astype(np.uint8)
    frame = preprocess_frame(detector, Image.fromarray(pixels))[..., 0]
    assert frame[150, 200] == 255 and frame[:, :150].max() < 64
