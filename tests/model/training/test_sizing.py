"""Choosing a recipe's size, by accuracy and by rate."""

from dataclasses import replace

import numpy as np
import pytest

from patchwire.boards.sizing import fits_board
from patchwire.model import load_recipe, train
from patchwire.model.data import Labelled
from patchwire.model.recipe_file import parse_recipe
from patchwire.model.training.adaptation import describe_recipe_changes
from patchwire.model.training.size_validation import SizeValidator
from patchwire.model.training.sizing import (
    Candidate,
    find_candidates,
    is_rate_sufficient,
    select_best_candidate,
)


def size_sparse_recipe(get_cycles):
    """Return the bases and taps of the chosen recipe. ``get_cycles`` gives None if none fit."""

    def create_candidate(recipe):
        cycles = get_cycles(recipe.keep, recipe.taps)
        return Candidate(recipe, None, 1 / cycles if cycles else 0)

    candidates = find_candidates(load_recipe("sparse"), create_candidate)
    # The first size sequence keeps the weights' width, and gives its fastest candidate last.
    recipe = [item.recipe for item in candidates if item.recipe.weight_bits == 6][-1]
    return recipe.keep, recipe.taps


@pytest.mark.parametrize(
    ("get_cycles", "expected"),
    [
        (lambda keep, taps: 8 if keep == 96 else 1, (96, 32)),
        (lambda keep, taps: 40 if keep == 96 else 1, (64, 32)),
        (lambda keep, taps: 340 if taps > 12 else 4, (96, 12)),
        (lambda keep, taps: 40 if keep == 96 else 30, (96, 32)),
        (lambda keep, taps: 40 if keep > 16 else 1, (96, 32)),
        (lambda keep, taps: None if keep > 48 or taps > 24 else 1, (48, 24)),
        (lambda keep, taps: 40 if (keep, taps) == (96, 32) else None, (96, 32)),
    ],
    ids=[
        "sufficient rate",
        "smaller classifier is much faster",
        "cheaper filters are much faster",
        "small speedup",
        "speedup takes too many steps",
        "largest that fits",
        "only the original fits",
    ],
)
def test_size_is_traded_only_for_a_much_higher_rate(get_cycles, expected):
    assert size_sparse_recipe(get_cycles) == expected


def test_filter_selection_may_not_slow_a_design_below_the_sufficient_rate():
    assert is_rate_sufficient(1 / 8, 1) and is_rate_sufficient(1 / 20, 1 / 20)
    assert not is_rate_sufficient(1 / 40, 1) and not is_rate_sufficient(0, 1 / 20)


@pytest.mark.parametrize(
    ("losses", "cycles", "expected_index"),
    [
        ((0.5, 0.45), (1, 8), 1),
        ((0.5, 0.45), (8, 100), 0),
        ((0.9, 0.45), (1, 100), 1),
        ((0.001, 0.0001), (8, 100), 0),
    ],
    ids=["sufficient rate", "much faster", "much more accurate", "negligible losses"],
)
def test_higher_rate_justifies_only_a_small_loss_increase(losses, cycles, expected_index):
    candidates = [Candidate(index, None, 1 / count) for index, count in enumerate(cycles)]
    best = select_best_candidate(candidates, lambda candidate: losses[candidate.recipe])
    assert best.recipe == expected_index


def list_variants(recipe):
    return [variant for sequence in recipe.get_size_sequences() for variant in sequence]


def test_variants_cover_stage_counts_and_weight_widths():
    variants = list_variants(load_recipe("pcanet"))
    assert {(len(variant.n_filters), variant.weight_bits) for variant in variants} == {
        (stage_count, bits) for stage_count in (1, 2) for bits in (1, 2, 3, 4)
    }
    assert {variant.weight_bits for variant in list_variants(load_recipe("sparse"))} >= {1, 3, 6}


@pytest.mark.parametrize(
    "setting", ["n_filters=4,7", "patch_sizes=7,3", "blocks=5", "weight_bits=3"]
)
def test_variants_keep_the_users_settings(setting):
    recipe, key = load_recipe("pcanet-fast", [setting]), setting.split("=")[0]
    for variant in list_variants(recipe):
        assert getattr(variant, key) == getattr(recipe, key)
        # A model's record of its recipe fixes every setting, so each must match the stage count.
        assert len(parse_recipe(variant.get_settings()).get_stage_values("strides")) == len(
            variant.n_filters
        )


def create_patterns(class_count, class_size, seed=0, noise=12):
    """Each class is a random pattern of 2×2 squares, under noise."""
    patterns = np.random.default_rng(0).integers(64, 192, (class_count, 8, 8, 1))
    labels = np.arange(class_count * class_size) % class_count
    images = patterns.repeat(2, axis=1).repeat(2, axis=2)[labels]
    images = images + np.random.default_rng(seed).integers(-noise, noise + 1, images.shape)
    return Labelled(images.astype(np.uint8), labels, tuple(map(str, range(class_count))))


def test_validation_prefers_one_stage_to_two_with_too_few_features():
    data, recipe = create_patterns(8, 8, noise=48), load_recipe("pcanet-small")

    def is_accepted(pipeline):
        bank_count = sum(stage.name == "filter bank" for stage in pipeline.stages)
        return bank_count == 1 or pipeline.features.output.size <= 64

    model = train(data, recipe, fits=is_accepted)
    test_data = create_patterns(8, 8, seed=1, noise=48)
    assert len(model.recipe["n_filters"]) == 1
    assert test_data.compute_accuracy(model.pipeline.predict(test_data.images)) > 0.95
    assert "Shrinking the recipe changes its balanced accuracy by" in model.training_notes[0]
    assert "n_filters from 4,7 to" in describe_recipe_changes(data, recipe, model)[0]


def test_one_image_for_each_of_100_classes_gets_a_design_for_the_icebreaker():
    fits = fits_board("icebreaker")
    recipe = load_recipe("pcanet-small", ["epochs=8", "weight_kbits=1000"])
    model = train(create_patterns(100, 1), recipe, fits=fits)
    test_data = create_patterns(100, 2, seed=1)
    assert fits(model.pipeline) and "too few images" in model.training_notes[0]
    assert test_data.compute_accuracy(model.pipeline.predict(test_data.images)) > 0.9


def test_folds_keep_each_group_whole_and_never_validate_a_class_of_one_group():
    data = create_patterns(4, 12)
    groups = np.where(data.labels == 0, 0, np.arange(48) % 24)
    validator = SizeValidator(replace(data, images=data.images[groups]), np.arange(48), seed=0)
    assert validator.image_count == 36
    for train_indices, validation_indices in validator.splits:
        assert not set(groups[train_indices]) & set(groups[validation_indices])
        assert set(data.labels[train_indices]) == {0, 1, 2, 3}
