from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from patchwire.errors import InputError
from patchwire.model import load_data, load_recipe, retrain_classifier, train
from patchwire.model.data import from_arrays
from patchwire.model.model_file import serialise_model
from patchwire.model.scanning import scan
from patchwire.model.scanning.synthesis import FrameSynthesiser
from patchwire.model.scanning.training import limit_frame_count
from patchwire.model.stages import TensorSpec

SMALL_SETTINGS = {
    "detector": ["n_filters=2,6", "patch_sizes=3", "blocks=3"],
    "detector-sparse": ["n_bases=12", "keep=12", "patch_size=5", "regions=3"],
}


def draw_sign(kind, rng, side=14):
    """A red ring, a green cross or a blue bar, on a random grey background."""
    image = Image.new("RGB", (56, 56), (int(rng.integers(60, 140)),) * 3)
    draw, box = ImageDraw.Draw(image), (np.array([8, 8, 48, 48]) + rng.integers(-2, 3, 4)).tolist()
    if kind == "ring":
        draw.ellipse(box, outline="red", width=8)
    else:
        draw.line(box, "lime" if kind == "cross" else "blue", 8)
        if kind == "cross":
            draw.line([box[0], box[3], box[2], box[1]], "lime", 8)
    return np.asarray(image.resize((side, side), Image.Resampling.BOX))


@pytest.fixture(scope="module")
def signs():
    rng, names = np.random.default_rng(0), ["cross", "Background", "ring"] * 30
    return from_arrays([draw_sign(name, rng) for name in names], names).training()


@pytest.mark.parametrize("recipe", SMALL_SETTINGS)
def test_detector_finds_objects_and_ignores_the_background_class(recipe, signs):
    backgrounds = [np.full((50, 60), level, np.uint8) for level in (70, 100, 130)]
    settings = ["frames=60", "mining=1", "epochs=3", *SMALL_SETTINGS[recipe]]
    model = train(signs, load_recipe(recipe, settings), backgrounds=backgrounds)
    assert model.classes == ("cross", "ring", "background") and model.accuracy > 0.8
    assert model.recipe["frames"] == 60

    rng, frame = np.random.default_rng(1), np.full((80, 120, 3), 100, np.uint8)
    for kind, x, side in (("ring", 4, 16), ("cross", 30, 36), ("bar", 84, 22)):
        frame[20 : 20 + side, x : x + side] = draw_sign(kind, rng, side)
    detections = sorted(scan(model, frame), key=lambda detection: detection.box)
    assert [detection.label for detection in detections] == ["ring", "cross"]
    assert abs(np.subtract(detections[1].box, (30, 20, 36, 36))).max() <= 6
    with pytest.raises(InputError, match="detector"):
        retrain_classifier(model, signs)


def test_detector_training_is_deterministic(signs):
    recipe = load_recipe(
        "detector", ["frames=4", "mining=1", "epochs=1", *SMALL_SETTINGS["detector"]]
    )
    assert serialise_model(train(signs, recipe, 3)) == serialise_model(train(signs, recipe, 3))


def test_synthesised_frames_use_the_background_images(signs):
    synthesiser = FrameSynthesiser(
        signs.images, signs.labels, None, [Image.new("RGB", (9, 9), (1, 2, 250))]
    )
    frames = [synthesiser.synthesise_frame(np.random.default_rng(seed)).frame for seed in range(8)]
    assert max((frame == (1, 2, 250)).all(axis=2).mean() for frame in frames) > 0.2


def test_synthesised_boxes_contain_foreground():
    digits = load_data("mnist-5k").training(100, normalise=True)
    for seed in range(10):
        annotated_frame = FrameSynthesiser(
            digits.images, digits.labels, digits.ink
        ).synthesise_frame(np.random.default_rng(seed))
        for x, y, width, height in annotated_frame.boxes.astype(int):
            assert annotated_frame.frame[max(y, 0) : y + height, max(x, 0) : x + width].max() > 100


def test_frame_count_decreases_with_window_size():
    recipe, shapes = load_recipe("detector"), [(28, 28, 1), (32, 32, 3), (64, 64, 3), (128, 128, 3)]
    frames = [
        limit_frame_count(recipe, TensorSpec.from_image_shape(*shape)).frames for shape in shapes
    ]
    assert recipe.frames == frames[0] > frames[1] > frames[2] > frames[3]


def test_invalid_arguments_raise_input_error(signs):
    with pytest.raises(InputError, match="Only a detector"):
        train(signs, "pcanet-small", backgrounds=[signs.images[0]])
    with pytest.raises(InputError, match="over the limit"):
        train(signs, load_recipe("detector", ["frames=1000000"]))
    background_labels = np.full_like(signs.labels, signs.classes.index("Background"))
    with pytest.raises(InputError, match="two images"):
        train(replace(signs, labels=background_labels), "detector")
