import numpy as np
import pytest
from PIL import Image

from patchwire.errors import InputError
from patchwire.model import load_data, load_model

IMAGES = np.random.default_rng(0).integers(256, size=(20, 8, 8), dtype=np.uint8)
PETS = ["cat", "dog"] * 10


def test_mixed_sizes_formats_and_scripts(tmp_path):
    colours = {"猫": (200, 0, 0), "собака": (0, 200, 0), "cafe\u0301 2": (0, 0, 200)}
    for name, colour in colours.items():
        (tmp_path / name).mkdir()
        for index, suffix in enumerate([".png", ".JPG", ".bmp", ".webp", ".tif", ".gif"]):
            size = 120 + 40 * index, 90 + 30 * index
            Image.new("RGB", size, colour).save(tmp_path / name / f"ü {index}{suffix}")
    data = load_data(tmp_path).training()
    assert data.classes == ("café 2", "собака", "猫")
    assert data.images.shape[1:] == (28, 36, 3)
    assert (data.images.mean(axis=(1, 2)).argmax(axis=1) == 2 - data.labels).all()


def test_hidden_and_non_image_entries_are_not_classes(save_class_directories, tmp_path):
    save_class_directories(tmp_path, IMAGES, PETS)
    save_class_directories(tmp_path, IMAGES[:3], [".ipynb_checkpoints", "__MACOSX", "cat/.thumbs"])
    (tmp_path / "notes").mkdir()
    for file_name in [
        "notes/a.txt",
        ".DS_Store",
        "cat/Thumbs.db",
        "cat/._0000.png",
        "dog/list.txt",
    ]:
        (tmp_path / file_name).write_text("not an image")
    samples = load_data(tmp_path).splits.train()
    assert (samples.classes, len(samples)) == (("cat", "dog"), 20)
    assert samples.notes == (
        "Skipped 1 file(s) that are not images: dog/list.txt.",
        "Skipped 1 file(s) outside the class directories: notes/a.txt.",
    )


def test_corrupt_images_are_skipped_unless_they_are_the_majority(save_class_directories, tmp_path):
    save_class_directories(tmp_path / "train", IMAGES, PETS)
    save_class_directories(tmp_path / "test", IMAGES[:2], PETS[:2])
    (tmp_path / "train/cat/0002.png").write_text("<html>")
    data = load_data(tmp_path).training()
    assert "0002.png is not an image" in data.notes[-1]
    for image, label, file in zip(data.images, data.labels, data.files, strict=True):
        np.testing.assert_array_equal(image[..., 0], IMAGES[int(file[-8:-4])])
        assert data.classes[label] == PETS[int(file[-8:-4])]
    assert len(data) == 19

    for path in sorted(tmp_path.glob("train/*/*"))[:15]:
        path.write_bytes(b"")
    with pytest.raises(InputError, match="Most images"):
        load_data(tmp_path).training()


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "test"),
        ("Training", "Validation"),
        ("archive/seg_train/seg_train", "archive/seg_test/seg_test"),
    ],
)
def test_split_directories(train, test, save_class_directories, tmp_path):
    save_class_directories(tmp_path / train, IMAGES[:14], PETS[:14])
    save_class_directories(tmp_path / test, IMAGES[14:], PETS[14:])
    splits = load_data(tmp_path).splits
    assert (len(splits.train()), len(splits.test())) == (14, 6)


def test_train_can_be_a_class_name(save_class_directories, tmp_path):
    save_class_directories(tmp_path, IMAGES, ["bus", "train"] * 10)
    assert load_data(tmp_path).training().classes == ("bus", "train")


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["data/cat", "data/dog", "test/cat", "test/dog"], "test split beside data"),
        (["bus", "car", "train/steam", "train/diesel"], "train split beside bus, car"),
        (["train", "test"] * 2, "contain no class directories"),
        (["cat"] * 4, "at least two classes"),
    ],
)
def test_ambiguous_layout_raises_input_error(
    directories, message, save_class_directories, tmp_path
):
    save_class_directories(tmp_path, IMAGES[:4], directories)
    with pytest.raises(InputError, match=message):
        load_data(tmp_path).training()


def test_classes_are_sorted_numerically(save_class_directories, tmp_path):
    save_class_directories(tmp_path, IMAGES[:3], ["10", "2", "1"])
    assert load_data(tmp_path).splits.train().classes == ("1", "2", "10")


def test_grey_images_saved_as_rgb_have_one_channel(save_class_directories, tmp_path):
    save_class_directories(tmp_path, IMAGES[..., None].repeat(3, axis=3), PETS)
    assert load_data(tmp_path).training().images.shape[1:] == (8, 8, 1)


@pytest.mark.parametrize("is_inverted", [False, True])
def test_digit_files_equal_digit_arrays(is_inverted, digits, save_class_directories, tmp_path):
    images, labels = (part[:100] for part in digits)
    save_class_directories(tmp_path / "test", 255 - images if is_inverted else images, labels)
    save_class_directories(tmp_path / "train", images[:2], labels[:2])
    test = load_data(tmp_path).scoring(load_model("mnist-pcanet-small"))
    np.testing.assert_array_equal(test.images[..., 0], images)
    np.testing.assert_array_equal(test.labels, labels)
