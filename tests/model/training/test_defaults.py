"""Default training keeps what separates the classes."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from patchwire.model import load_data, load_recipe, train
from patchwire.model.data import from_arrays
from patchwire.model.evaluation import evaluate


def create_recipe(*settings, name="pcanet-small"):
    return load_recipe(name, ["epochs=3", *settings])


def train_and_evaluate(images, labels, recipe=None):
    data = from_arrays(images, labels)
    model = train(data.training(), recipe or create_recipe())
    return model, evaluate(model, data.scoring(model))


def render_rings(radii, offsets, has_chip, side=72):
    rng = np.random.default_rng(0)
    rows, columns = np.indices((side, side)) / side - 0.5
    images = []
    for radius, offset, is_chipped in np.broadcast(radii, offsets, has_chip):
        row, column = rng.normal((0, offset), 0.005)
        distances = np.hypot(rows - row, columns - column) / radius
        is_foreground = (abs(distances - 0.8) < 0.2) | (is_chipped & (distances < 0.1))
        images.append(rng.normal(20 + 200 * is_foreground, 2))
    return np.clip(images, 0, 255).astype(np.uint8)


@pytest.mark.parametrize("difference", ["size", "position", "chip"])
def test_foreground_is_not_normalised_if_that_erases_the_difference(difference):
    labels = np.arange(160) % (16 if difference == "position" else 2) == 0
    images = render_rings(
        0.28 + 0.03 * labels * (difference == "size"),
        0.12 * labels * (difference == "position"),
        labels * (difference == "chip"),
    )
    data = from_arrays(images, labels)
    training = data.training(size=(32, 32))
    assert "foreground is not normalised" in training.notes[1]
    model = train(training, create_recipe())
    assert evaluate(model, data.scoring(model)).balanced_accuracy == 1


def test_handwriting_is_normalised_unless_disabled(digits):
    data = from_arrays(digits[0][:300], digits[1][:300])
    assert data.training().ink and not data.training(normalise=False).ink


def test_augmentation_that_confuses_two_classes_is_removed_unless_the_user_set_it():
    labels = np.arange(180) % 3
    rng, bar = np.random.default_rng(0), np.pad(np.full((4, 16), 200.0), ((10, 10), (4, 4)))
    bars = np.array([ndimage.rotate(bar, angle, reshape=False) for angle in (0, 15, 90)])
    images = rng.normal(20 + bars[labels], 6).clip(0, 255).astype(np.uint8)
    data = from_arrays(images, labels).training(normalise=False)
    recipe = create_recipe("flip=false")
    model = train(data, recipe.override_defaults(rotation=40.0))
    assert (model.recipe["rotation"], model.recipe["shift"]) == (0, 0.03)
    assert "Augmentation by rotation is off" in model.training_notes[0]
    assert train(data, create_recipe("rotation=40")).recipe["rotation"] == 40


@pytest.mark.parametrize("recipe", [create_recipe(), create_recipe("n_bases=12", name="sparse")])
def test_classes_that_differ_only_in_flat_colour_are_separated(recipe):
    labels = np.arange(120) % 2
    textures = np.random.default_rng(0).normal(0, 40, (120, 16, 16, 1))
    colours = np.array([(150, 100, 60), (150, 125, 40)])[labels, None, None]
    images = (ndimage.gaussian_filter(textures, (0, 1, 1, 0)) + colours).astype(np.uint8)
    assert train_and_evaluate(images, labels, recipe)[1].accuracy >= 0.95


def test_one_rare_coloured_class_makes_a_colour_model(digits, save_class_directories, tmp_path):
    images = np.repeat(60 + digits[0][:305, ..., None] // 2, 3, axis=3)
    images[300:, ..., 0] += 40
    save_class_directories(tmp_path, images, ["good"] * 300 + ["rust"] * 5)
    assert load_data(tmp_path).training().images.shape[3] == 3


def test_balance_raises_the_accuracy_of_rare_classes(digits):
    images, labels = digits
    is_selected = (np.arange(5000) < 700) & ((labels < 5) | (np.arange(5000) < 60))
    data = from_arrays(images[is_selected], labels[is_selected]).training(normalise=False)
    balanced, unbalanced = (
        np.mean(train(data, recipe).pipeline.predict(images[-500:]) == labels[-500:])
        for recipe in (create_recipe(), create_recipe("balance=false"))
    )
    assert balanced > unbalanced + 0.05


@pytest.mark.parametrize("images_per_class", [1, 2])
def test_every_training_image_is_learned(images_per_class):
    labels = np.arange(20 * images_per_class) % 20
    images = np.random.default_rng(0).integers(256, size=(len(labels), 16, 16), dtype=np.uint8)
    recipe = load_recipe("pcanet-small", ["epochs=20", "shift=0"])
    model = train(from_arrays(images, labels).training(), recipe)
    assert model.predict(images) == list(map(str, labels))
    assert model.accuracy is None if images_per_class == 1 else model.accuracy < 0.3


@pytest.fixture(scope="module")
def measure_accuracy(digits):
    @cache
    def measure_cached(dtype, gain, offset):
        pixels = (digits[0][:900] * float(gain) + offset).astype(dtype)
        data = from_arrays(pixels[:300], digits[1][:300]).training(normalise=False)
        predicted = train(data, create_recipe("shift=0", "flip=false")).predict(pixels[300:])
        return np.mean(predicted == digits[1][300:900].astype(str))

    return measure_cached


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [("u1", -1 / 9, 255), ("u2", 0.5, 7720), ("i2", 30, -9000), ("u4", 1e6, 3e9), ("f4", 1e-4, -2)],
)
def test_accuracy_is_invariant_to_gain_and_offset(dtype, gain, offset, measure_accuracy):
    expected = measure_accuracy("u1", np.sign(gain), 255 * (gain < 0))
    assert expected > 0.8
    assert measure_accuracy(dtype, gain, offset) == pytest.approx(expected, abs=0.04)
