from dataclasses import replace

import numpy as np
import pytest

from patchwire.errors import HardwareError, InputError
from patchwire.model import load_recipe, retrain_classifier, train
from patchwire.model.data import Labelled, load_data
from patchwire.model.methods.pcanet.learner import PCANetLearner
from patchwire.model.methods.sparse.learner import rank_groups
from patchwire.model.model_file import serialise_model
from patchwire.model.recipe_file import list_built_in_recipes, parse_recipe
from patchwire.model.stages import FilterBank, Lasso
from patchwire.model.task import Task
from patchwire.model.training.adaptation import describe_recipe_changes
from patchwire.model.training.augmentation import Augmentation
from patchwire.model.training.augmentation_check import select_augmentation
from patchwire.model.training.filter_quantisation import quantise_filters

CLASSIFIERS = [
    name for name in list_built_in_recipes() if load_recipe(name).task is Task.CLASSIFICATION
]
QUICK_SETTINGS = {"pcanet": ["epochs=2"], "sparse": ["epochs=4", "n_bases=12", "keep=8"]}


def create_quick_recipe(name, *settings):
    return load_recipe(name, [*QUICK_SETTINGS[load_recipe(name).method], *settings])


def create_stripes(count, shape):
    """Return noisy horizontal or vertical stripes."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    lines = np.indices(shape)[labels] + rng.integers(4, size=(count, 1, 1, 1))
    images = 150 * (lines % 4 < 2) + rng.integers(60, size=lines.shape)
    return Labelled(images.astype(np.uint8), labels, ("horizontal", "vertical"), is_synthetic=True)


@pytest.fixture(scope="module")
def train_data():
    return load_data("mnist-5k").training(600)


@pytest.fixture(scope="module")
def unseen_digits(digits, train_data):
    train_images = {image.tobytes() for image in train_data.images}
    indices = [
        index for index in range(4600, 5000) if digits[0][index].tobytes() not in train_images
    ]
    return digits[0][indices], digits[1][indices]


@pytest.fixture(scope="module")
def small_model(train_data):
    return train(train_data, create_quick_recipe("pcanet-small"))


def compute_accuracy(model, images, labels):
    return np.mean(model.pipeline.predict(images) == labels)


def test_pcanet_learns_digits(small_model, unseen_digits):
    assert compute_accuracy(small_model, *unseen_digits) > 0.9


@pytest.mark.parametrize(
    "recipe",
    [
        create_quick_recipe("sparse", "n_bases=24", "keep=16"),
        create_quick_recipe("sparse", "n_bases=24", "keep=16", "stride=2", "average=true"),
        create_quick_recipe("pcanet-small", "weight_bits=1"),
        create_quick_recipe("pcanet-pyramid", "n_filters=4,6"),
    ],
)
def test_other_architectures_learn_digits(recipe, train_data, unseen_digits):
    assert compute_accuracy(train(train_data, recipe), *unseen_digits) > 0.8


def test_lasso_model_learns_stripes():
    model = train(
        create_stripes(60, (9, 9, 1)),
        create_quick_recipe("sparse", "encoding=lasso", "penalty=0.1"),
    )
    assert model.accuracy == 1 and any(isinstance(s, Lasso) for s in model.pipeline.stages)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_every_recipe_adapts_to_small_colour_images(name):
    count = 40 if load_recipe(name).get_settings().get("pyramid") else 200
    assert train(create_stripes(count, (9, 14, 3)), create_quick_recipe(name)).accuracy >= 0.9


@pytest.mark.parametrize("name", ["pcanet-fast", "pcanet-paper", "pcanet-unrolled", "sparse"])
def test_only_images_under_three_pixels_are_too_small(name):
    assert train(create_stripes(12, (3, 4, 1)), create_quick_recipe(name)).classes == (
        "horizontal",
        "vertical",
    )
    with pytest.raises(InputError, match="at least 3 pixels"):
        train(create_stripes(12, (1, 32, 1)), create_quick_recipe(name))


def test_warning_lists_the_reduced_settings(small_model, train_data, cli, tmp_path):
    assert not describe_recipe_changes(train_data, create_quick_recipe("pcanet-small"), small_model)
    recipe = "--recipe", "pcanet-small", "--set", "epochs=1", "--set", "weight_kbits=130"
    result = cli("train", "mnist-5k", *recipe, "--limit", 20, "-o", tmp_path / "model.npz")
    assert "n_filters from 4,7 to 4,6" in result.err


def test_paper_recipe_has_the_published_feature_count():
    recipe = create_quick_recipe("pcanet-paper", "epochs=1")
    data = create_stripes(20, (28, 28, 1))
    data = replace(data, labels=np.arange(20) % 10, classes=tuple("abcdefghij"))
    assert train(data, recipe).pipeline.features.output.size == 73_728


def test_seed_and_recorded_recipe_reproduce_the_model(small_model, train_data):
    assert serialise_model(train(train_data, parse_recipe(small_model.recipe))) == serialise_model(
        small_model
    )
    other = train(train_data, create_quick_recipe("pcanet-small"), seed=1).pipeline.classifier
    assert not np.array_equal(other.weights, small_model.pipeline.classifier.weights)


def test_accuracy_is_measured_on_validation_images(train_data):
    noise = replace(train_data, labels=np.random.default_rng(0).permutation(train_data.labels))
    model = train(
        noise, create_quick_recipe("pcanet-small", "epochs=6", "rotation=0", "elastic=0", "shift=0")
    )
    assert compute_accuracy(model, noise.images, noise.labels) > 0.6 > 0.25 > model.accuracy


def test_retraining_changes_only_the_weights(small_model, train_data, unseen_digits):
    model = retrain_classifier(small_model, replace(train_data, labels=9 - train_data.labels))
    assert model.pipeline.stages[:-1] == small_model.pipeline.stages[:-1]
    assert model.pipeline.output == small_model.pipeline.output
    assert compute_accuracy(model, unseen_digits[0], 9 - unseen_digits[1]) > 0.9


def test_a_retrained_model_is_not_scored_on_its_new_training_images(
    small_model, train_data, tmp_path
):
    images = train_data.images[:300, ::-1]
    np.savez(tmp_path / "all.npz", images=images, labels=train_data.labels[:300])
    data = load_data(tmp_path / "all.npz")
    retrain_data = data.retraining(small_model)
    model = retrain_classifier(small_model, retrain_data)
    assert (
        len(retrain_data.seen.listed) >= 200
        and np.isin(retrain_data.seen.listed, model.seen.listed).all()
    )
    scored = data.scoring(model).images
    assert not {image.tobytes() for image in scored} & {
        image.tobytes() for image in retrain_data.images
    }


@pytest.mark.parametrize("name", ["pcanet", "sparse"])
def test_a_recipe_shrinks_until_it_fits(name):
    def is_accepted(pipeline):
        banks = [stage.weights for stage in pipeline.stages if isinstance(stage, FilterBank)]
        taps = max(np.count_nonzero(bank, axis=1).max() for bank in banks)
        return pipeline.features.output.size <= (3000 if name == "pcanet" else 300) and taps <= 12

    data = create_stripes(40, (16, 16, 1))
    recipe = load_recipe(name, ["epochs=2", *["n_bases=24"] * (name == "sparse")])
    assert not is_accepted(train(data, recipe).pipeline)
    assert is_accepted(train(data, recipe, fits=is_accepted).pipeline)


def test_no_fit_error_names_the_user_settings():
    with pytest.raises(HardwareError, match="epochs"):
        train(
            create_stripes(20, (9, 9, 1)),
            create_quick_recipe("pcanet"),
            fits=lambda pipeline: False,
        )


def test_flip_is_enabled_only_if_it_preserves_labels(train_data):
    recipe = create_quick_recipe("pcanet-small", "flip=auto")
    assert train(create_stripes(80, (12, 12, 1)), recipe).recipe["flip"] is True
    assert train(train_data, recipe).recipe["flip"] is False


@pytest.mark.parametrize("seed", range(2))
def test_flip_is_disabled_if_it_swaps_two_of_many_classes(seed):
    rng = np.random.default_rng(seed)
    halves = rng.integers(2, size=(30, 12, 6))
    asymmetric = rng.integers(2, size=(12, 12))
    signs = [*np.concatenate([halves, halves[:, :, ::-1]], axis=2), asymmetric, asymmetric[:, ::-1]]
    for class_count, expected in (30, True), (32, False):
        labels = np.arange(16 * class_count) % class_count
        images = 200 * np.array(signs)[labels] + rng.integers(20, size=(len(labels), 12, 12))
        names = tuple(map(str, range(class_count)))
        data = Labelled(images.astype(np.uint8)[..., None], labels, names)
        learner = PCANetLearner(data.images, labels, seed)
        recipe = learner.adapt_recipe(load_recipe("pcanet-small", ["n_filters=2,6", "shift=0"]))
        features, indices = learner.learn_features(recipe), np.arange(len(labels))
        assert select_augmentation(recipe, features, data, indices, seed)[0].flip is expected


@pytest.mark.parametrize(
    ("name", "settings", "key"),
    [
        ("pcanet", ["patch_sizes=15"], "patch_sizes"),
        ("pcanet", ["padding=3", "patch_sizes=5"], "padding"),
        ("pcanet", ["block_size=13,2"], "block_size"),
        ("pcanet", ["n_filters=4", "strides=1,2"], "strides"),
        ("pcanet", ["n_filters=20,16", "patch_sizes=5", "blocks=12"], "n_filters"),
        ("sparse", ["regions=13"], "regions"),
        ("sparse", ["keep=13"], "keep"),
    ],
)
def test_invalid_geometry_error_names_the_key(name, settings, key):
    with pytest.raises(InputError, match=key):
        train(create_stripes(20, (12, 12, 1)), create_quick_recipe(name, *settings))


@pytest.mark.parametrize("seed", range(10))
def test_quantised_filters_meet_limits_and_correlate_with_originals(seed):
    rng = np.random.default_rng(seed)
    channels, bits, max_tap_count = rng.choice([1, 3]), rng.integers(2, 6), rng.integers(8, 30)
    filters = rng.normal(size=(4, 9, channels))
    filters = (filters - filters.mean(axis=1, keepdims=True)).reshape(4, -1)
    taps = quantise_filters(filters, np.eye(9 * channels), channels, bits, max_tap_count)
    assert not taps.reshape(4, 9, channels).sum(axis=1).any()
    assert (
        np.abs(taps).max() < 2 ** (bits - 1)
        and np.count_nonzero(taps, axis=1).max() <= max_tap_count
    )
    assert min(np.corrcoef(pair)[0, 1] for pair in zip(taps, filters, strict=True)) > 0.7


def test_ranking_prefers_informative_non_redundant_groups():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2000, 5, 2)).astype(np.float32)
    labels = 2 * features[:, 3, 0] + features[:, 1, 1] > 0
    features[:, 4] = features[:, 3]
    first, second, *_ = rank_groups(features, labels)
    assert first in (3, 4) and second == 1


def test_flip_and_zero_strength_do_not_interpolate():
    images, rng = create_stripes(20, (9, 14, 3)).images, np.random.default_rng(0)
    np.testing.assert_array_equal(Augmentation(zoom=0.2).augment_images(images, rng, 0), images)
    augmented = Augmentation(flip=True).augment_images(images, rng, 1)
    is_unchanged, is_mirrored = (
        (augmented == expected).all(axis=(1, 2, 3)) for expected in (images, images[:, :, ::-1])
    )
    assert (is_unchanged ^ is_mirrored).all() and is_unchanged.any() and is_mirrored.any()
