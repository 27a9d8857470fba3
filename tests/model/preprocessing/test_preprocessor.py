"""Handwritten digits are classified correctly with the default preprocessing."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from patchwire.errors import InputError
from patchwire.model import load_model
from patchwire.model.preprocessing.foreground import measure_foreground
from patchwire.model.preprocessing.preprocessor import Preprocessor

BENCHMARK = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/drawn_digits.py"))


@pytest.fixture(scope="module")
def model():
    return load_model("mnist-pcanet")


@pytest.mark.parametrize("style", BENCHMARK["STYLES"])
def test_drawn_scanned_and_photographed_digits(style, model, digits, tmp_path):
    images, labels = (part[:20] for part in digits)
    predicted = model.predict(BENCHMARK["save_digits"](style, images[..., None], tmp_path))
    assert np.mean(np.array(predicted) == labels.astype(str)) >= 0.95


def test_normalised_digit_is_unchanged_in_either_polarity(model, digits):
    images = digits[0][:200]
    for sources in (images, 255 - images):
        np.testing.assert_array_equal(model.preparation.of_all(list(sources))[..., 0], images)


@pytest.mark.parametrize("seed", range(10))
def test_normalisation_is_translation_invariant(seed, model, digits):
    rng = np.random.default_rng(seed)
    margins = rng.integers(1, 60, size=(2, 2, 2))
    first, second = (
        model.preparation.preprocess(np.pad(digits[0][seed], margin)) for margin in margins
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("stroke", [2, 8, 16])
@pytest.mark.parametrize("has_bar", [False, True])
def test_square_digit_is_not_detected_as_a_frame(stroke, has_bar, model):
    figure = np.pad(
        np.zeros((120 - 2 * stroke, 70 - 2 * stroke), np.uint8), stroke, constant_values=255
    )
    figure[60 - stroke // 2 : 60 + stroke // 2] |= np.uint8(255 * has_bar)
    row = model.preparation.preprocess(np.pad(figure, 30))[9, :, 0] > 100
    assert np.count_nonzero(np.diff(row)) == 4  # the edges of its left and right strokes


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 2), (3, 3), (28, 28), (700, 90, 3)])
def test_any_size_gives_the_input_shape_and_blank_stays_blank(shape, model):
    noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    assert model.preparation.preprocess(noise).shape == (28, 28, 1)
    assert not model.preparation.preprocess(np.full(shape, 200, np.uint8)).any()


def test_mnist_statistics_match_its_documentation(digits):
    """A box of 20 pixels, with the centre of mass in the middle of the image."""
    statistics = measure_foreground(digits[0][:500, ..., None])
    assert (statistics.background_level, statistics.extent, statistics.is_centred_by_mass) == (
        0,
        20,
        True,
    )
    assert statistics.centre == pytest.approx((14.5, 14.5), abs=0.1)
    assert measure_foreground(255 - digits[0][:500, ..., None]).background_level == 255


def test_noise_and_uncentred_symbols_have_no_foreground_statistics(digits):
    rng = np.random.default_rng(0)
    assert measure_foreground(rng.integers(256, size=(50, 28, 28, 1), dtype=np.uint8)) is None
    assert measure_foreground(np.zeros((50, 28, 28, 1), np.uint8)) is None
    pairs = zip(digits[0], rng.integers(20, size=50), strict=False)
    shifted = np.stack([np.pad(digit, (offset, 20 - offset)) for digit, offset in pairs])
    assert measure_foreground(shifted[..., None]) is None


@pytest.mark.parametrize("side", [12, 16, 28, 120])
@pytest.mark.parametrize("is_light", [True, False])
def test_bold_digit_that_touches_the_border_is_read_as_with_a_margin(side, is_light, model, digits):
    cells = np.zeros((30, side, side), np.uint8)
    for cell, digit in zip(cells, digits[0], strict=False):
        bold = Image.fromarray(digit).resize((112, 112)).point(lambda level: 255 * (level > 40))
        bold = bold.crop(bold.getbbox())
        width = min(round(1.25 * side * bold.width / bold.height), side)
        cell[:, (side - width) // 2 :][:, :width] = bold.resize((width, side), Image.BILINEAR)
    expected = model.predict(np.pad(cells, ((0, 0), (9, 9), (9, 9))))
    actual = model.predict(cells if is_light else 255 - cells)
    assert np.mean(np.equal(actual, expected)) >= 0.96


def test_resizing_and_channel_conversion_without_normalisation():
    halves = np.repeat([[0, 200]], 50, axis=1).repeat(30, axis=0).astype(np.uint8)
    image = Preprocessor((4, 10, 3)).preprocess(halves)
    assert (image[:, :3] == 0).all()
    assert (image[:, 7:] == 200).all()
    with pytest.raises(InputError, match="the model takes 5"):
        Preprocessor((4, 10, 5)).preprocess(halves)
    with pytest.raises(InputError, match="values from -1 to 0"):
        Preprocessor((4, 10, 1)).preprocess(halves / 128 - 1)


@pytest.mark.parametrize("shape", [(28, 28), (28, 28, 1), (28, 28, 3), (40, 50, 3)])
def test_array_of_one_image_gives_one_label(shape, digits):
    model, image = load_model("mnist-pcanet-small"), np.zeros(shape, np.uint8)
    np.atleast_3d(image)[:28, :28] = digits[0][7][..., None]
    assert model.predict(image) == model.predict([image]) == ["7"]
