"""The accuracy and recipes of the shipped classifiers."""

from dataclasses import replace

import numpy as np
import pytest

from patchwire.model import load_data, load_model, load_recipe
from patchwire.model.evaluation import evaluate
from patchwire.model.model_file import list_shipped_models
from patchwire.model.task import Task

# On the first 1,000 images of mnist-5k (two errors under the measured figure),
# and on MNIST's test set.
MIN_ACCURACIES = {
    "mnist-pcanet": (0.997, 0.9945),
    "mnist-pcanet-small": (0.996, 0.99),
    "mnist-pcanet-fast": (0.992, 0.99),
    "mnist-pcanet-unrolled": (0.991, 0.985),
    "mnist-sparse": (0.994, 0.993),
}


def test_every_shipped_classifier_has_a_minimum_accuracy():
    names = {name for name in list_shipped_models() if load_model(name).task is Task.CLASSIFICATION}
    assert names == MIN_ACCURACIES.keys()


@pytest.mark.parametrize("name", MIN_ACCURACIES)
def test_accuracy_on_mnist_5k_does_not_regress(name, digits):
    """These are training images, so the figure detects regressions but is no test accuracy."""
    images, labels = (array[:1000] for array in digits)
    accuracy = np.mean(load_model(name).predict(images) == labels.astype(str))
    assert accuracy >= MIN_ACCURACIES[name][0]


@pytest.mark.parametrize("name", MIN_ACCURACIES)
def test_accuracy_on_mnist_test_set_does_not_regress(name, shared, request):
    if name != "mnist-pcanet-small" and not request.config.getoption("--slow"):
        pytest.skip("needs --slow")
    model = load_model(name)
    test_data = load_data(shared / "data" / "mnist").scoring(model)
    assert evaluate(model, test_data).accuracy >= MIN_ACCURACIES[name][1]


@pytest.mark.parametrize("name", MIN_ACCURACIES)
def test_recorded_settings_match_the_built_in_recipe(name):
    recipe = load_recipe(name.removeprefix("mnist-"))
    expected = replace(recipe, **recipe.strokes, strokes={}).get_settings()
    for key, value in load_model(name).recipe.items():
        assert set(np.ravel(value)) == set(np.ravel(expected[key])), key
