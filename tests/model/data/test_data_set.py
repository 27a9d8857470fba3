"""Selection of the training and test images."""

from dataclasses import replace

import numpy as np
import pytest

from patchwire.errors import InputError
from patchwire.model import load_data
from patchwire.model.data import from_arrays
from patchwire.model.model import Model
from support.factories import create_small_pcanet

UNTRAINED_MODEL = Model(create_small_pcanet(), ("0", "1", "2"))


def create_noise(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(256, size=(count, 8, 8), dtype=np.uint8), np.arange(count) % 3


def get_image_bytes(data):
    return {image.tobytes() for image in data.images}


def create_model(data):
    return replace(UNTRAINED_MODEL, seen=data.seen)


@pytest.mark.parametrize("seed", range(10))
def test_holdout_split_is_independent_of_order_and_copies(seed):
    rng = np.random.default_rng(seed)
    images, labels = create_noise(count := int(rng.integers(15, 300)), seed)
    train_data = from_arrays(images, labels).training()
    order = rng.permutation(np.r_[:count, rng.integers(count, size=count // 2)])
    shuffled = from_arrays(images[order], labels[order])
    test_data = shuffled.scoring(create_model(train_data))
    assert get_image_bytes(shuffled.training()) == get_image_bytes(train_data)
    assert get_image_bytes(test_data) == {image.tobytes() for image in images} - get_image_bytes(
        train_data
    )
    assert abs(len(get_image_bytes(test_data)) - count / 5) <= 2
    assert set(test_data.labels) == {0, 1, 2}


def test_renamed_training_files_are_excluded(save_class_directories, tmp_path):
    save_class_directories(tmp_path / "old", *create_noise(30))
    train_data = load_data(tmp_path / "old").training()
    for path in list(tmp_path.glob("old/*/*")):
        path.rename(path.with_stem(path.stem[::-1] + "x"))
    test_data = load_data((tmp_path / "old").rename(tmp_path / "new")).scoring(
        create_model(train_data)
    )
    assert len(test_data) == 6
    assert not get_image_bytes(test_data) & get_image_bytes(train_data)


def test_no_image_of_another_data_set_is_excluded():
    model = create_model(from_arrays(*create_noise(60)).training())
    test_data = from_arrays(*create_noise(45, seed=1)).scoring(model)
    assert (len(test_data), test_data.notes) == (45, ())


def test_scoring_the_training_directory_raises_input_error(save_class_directories, tmp_path):
    save_class_directories(tmp_path / "train", *create_noise(9))
    save_class_directories(tmp_path / "test", *create_noise(3, seed=1))
    model = create_model(load_data(tmp_path).training())
    assert len(load_data(tmp_path).scoring(model)) == 3
    with pytest.raises(InputError, match="trained on every image"):
        load_data(tmp_path / "train").scoring(model)


def test_overlap_with_a_large_training_split_is_reported(tmp_path):
    (images, labels), (test_images, test_labels) = create_noise(33_000), create_noise(300, seed=1)
    np.savez(
        tmp_path / "s.npz", x_train=images, y_train=labels, x_test=test_images, y_test=test_labels
    )
    model = create_model(load_data(tmp_path / "s.npz").training())
    assert from_arrays(images[:900], labels[:900]).scoring(model).training_fraction == 1
    assert not from_arrays(test_images, test_labels).scoring(model).notes


def test_retraining_keeps_the_hashes_of_both_data_sets():
    first, second = from_arrays(*create_noise(60)), from_arrays(*create_noise(60, seed=1))
    model = create_model(second.retraining(create_model(first.training())))
    assert len(first.scoring(model)) == len(second.scoring(model)) == 12


def test_limit_selects_the_first_rows_if_they_represent_every_class():
    images, labels = create_noise(600)
    data = from_arrays(images, np.random.default_rng(0).permutation(labels))
    np.testing.assert_array_equal(data.scoring(UNTRAINED_MODEL, 50).images[..., 0], images[:50])


@pytest.mark.parametrize("has_test_split", [False, True])
@pytest.mark.parametrize(
    "labels",
    [
        np.repeat([0, 1, 2], 200),
        np.repeat([2, 0, 1], 200),
        np.repeat([0, 1, 2] * 2, [1] * 3 + [199] * 3),
    ],
)
def test_limit_is_stratified_for_grouped_rows(labels, has_test_split, tmp_path):
    arrays = {"x_train": create_noise(600)[0], "y_train": labels}
    if has_test_split:
        arrays |= {"x_test": create_noise(600, seed=1)[0], "y_test": labels}
    np.savez(tmp_path / "set.npz", **arrays)
    data = load_data(tmp_path / "set.npz")
    for subset in data.training(60), data.scoring(UNTRAINED_MODEL, 60):
        assert np.bincount(subset.labels).tolist() == pytest.approx([20, 20, 20], abs=1)


def test_limit_includes_a_rare_class_in_the_last_row():
    data = from_arrays(create_noise(601)[0], [0, 1] * 300 + [2])
    assert set(data.scoring(UNTRAINED_MODEL, 10).labels) == {0, 1, 2}


def test_ambiguous_class_order_raises_input_error():
    model = replace(UNTRAINED_MODEL, classes=("part1", "part2", "part10"))
    with pytest.raises(InputError, match="label 1 is part2 in numeric order, but part10 in lex"):
        from_arrays(*create_noise(3)).scoring(model)
    with pytest.raises(InputError, match="ambiguous"):
        from_arrays(create_noise(3)[0], model.classes).scoring(UNTRAINED_MODEL)


def test_classes_are_matched_by_name_before_index():
    model = replace(UNTRAINED_MODEL, classes=("pear", "Fig", "apple"))
    images, _ = create_noise(3)
    test_data = from_arrays(images, ["apple", "FIG", "apple"]).scoring(model)
    assert test_data.labels.tolist() == [2, 1, 2]
    with pytest.raises(InputError, match="does not know: plum"):
        from_arrays(images, ["apple", "plum", "pear"]).scoring(model)
    assert "by their order" in from_arrays(images, [0, 1, 2]).scoring(model).notes[0]


def test_images_of_another_size_are_resized_with_a_warning():
    test_data = from_arrays(np.full((3, 16, 20, 3), 90), [0, 1, 2]).scoring(UNTRAINED_MODEL)
    np.testing.assert_array_equal(test_data.images, np.full((3, 8, 8, 1), 90))
    assert "16×20×3 are resized" in test_data.notes[0]
