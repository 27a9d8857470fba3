"""Image files: label tables, labels in names, pages, masks, symlinks and nested copies."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from patchwire.errors import InputError
from patchwire.model import load_data
from patchwire.model.preprocessing.image_io import read_samples
from patchwire.model.preprocessing.preprocessor import Preprocessor

IMAGES = np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8)
LABELS = ["007", "7", "great dane"] * 4
MASK = np.pad(np.full((2, 2), 255, np.uint8), 3)


@pytest.fixture
def save_images(tmp_path):
    """Save IMAGES[indices] as PNG with names formatted from `pattern`, and return the names."""

    def save_pattern(pattern, indices=range(12), image=None):
        names = [pattern.format(index=index, label=LABELS[index]) for index in indices]
        for index, name in zip(indices, names, strict=True):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(IMAGES[index] if image is None else image).save(tmp_path / name, "PNG")
        return names

    return save_pattern


def write_rows(path, rows, separator=","):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))


def assert_contains(samples, indices=range(12), *expected_warnings):
    actual = [
        (samples.classes[label], Preprocessor((1, 1, 1)).convert_image(source).tobytes())
        for source, label in zip(samples.sources, samples.labels, strict=True)
    ]
    assert sorted(actual) == sorted((LABELS[index], IMAGES[index].tobytes()) for index in indices)
    for warning in expected_warnings:
        assert warning in "\n".join(samples.notes)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    ("header", "cell"),
    [
        (("file_name", "label"), "{}.png"),
        (("Path", "breed"), "images\\{}.png"),
        (("id", "Class"), "{}"),
        (None, "/another/machine/images/{}.png"),
    ],
)
def test_label_table(header, cell, separator, save_images, tmp_path):
    save_images("images/{index}.png")
    rows = [(cell.format(index), label) for index, label in enumerate(LABELS)]
    write_rows(tmp_path / "labels.csv", [header, *rows] if header else rows, separator)
    assert_contains(load_data(tmp_path).splits.train())
    assert_contains(load_data(tmp_path / "labels.csv").splits.train())


def test_label_table_in_another_directory(save_images, tmp_path):
    names = save_images("images/{index}.png")
    rows = [(f"../{name}", label) for name, label in zip(names, LABELS, strict=True)]
    write_rows(tmp_path / "meta/labels.csv", rows)
    assert_contains(load_data(tmp_path).splits.train())
    assert_contains(load_data(tmp_path / "meta/labels.csv").splits.train())


def test_json_lines_label_table(save_images, tmp_path):
    rows = zip(save_images("{index}.png"), LABELS, strict=True)
    lines = [json.dumps({"file_name": name, "label": label}) for name, label in rows]
    (tmp_path / "metadata.jsonl").write_text("\n".join(lines))
    assert_contains(load_data(tmp_path).splits.train())


@pytest.mark.parametrize("class_count", [3, 10, 16])
def test_one_hot_label_table(class_count, save_images, tmp_path):
    one_hot = np.eye(class_count, dtype=int)[np.arange(12) % 3]
    one_hot[10], one_hot[11, :2] = 0, 1
    rows = [(name, *row) for name, row in zip(save_images("{index}.png"), one_hot, strict=True)]
    header = ["filename", *LABELS[:3], *(f"unused{index}" for index in range(class_count - 3))]
    write_rows(tmp_path / "_classes.csv", [header, *rows], ", ")
    samples = load_data(tmp_path).splits.train()
    assert_contains(samples, range(10), "2 row(s) that do not have exactly one label")


def test_label_table_counts_every_unused_row_and_file(save_images, tmp_path):
    rows = list(zip(save_images("{index}.png"), LABELS, strict=True))
    extra_rows = [rows[0], ("8.png", "7"), ("9.png", -1), ("absent.png", "7")]
    write_rows(tmp_path / "labels.csv", [("file", "label"), *rows[:9], *extra_rows])
    assert_contains(
        load_data(tmp_path).splits.train(),
        range(8),
        "1 row(s) that repeat",
        "2 row(s) that give one image different labels",
        "1 image(s) whose label is -1",
        "1 row(s) whose image file is missing",
        "3 file(s) that no row labels",
    )


@pytest.mark.parametrize("layout", ["column", "tables", "directories", "class directories"])
def test_label_table_splits(layout, save_images, tmp_path):
    rows = []
    for split, indices in ("train", range(9)), ("test", range(9, 12)):
        directory = {"column": "images", "class directories": "{label}"}.get(layout, split)
        names = save_images(directory + "/{index}.png", indices)
        split_rows = [(n, LABELS[i], split) for n, i in zip(names, indices, strict=True)]
        rows += split_rows
        if layout == "tables":
            write_rows(tmp_path / f"{split}.csv", [row[:2] for row in split_rows])
            write_rows(tmp_path / "sample_submission.csv", [(name, 0) for name in names])
    if layout != "tables":
        column_count = 2 if layout == "directories" else 3
        table = [row[:column_count] for row in [("file", "label", "set"), *rows]]
        write_rows(tmp_path / "labels.csv", table)
    splits = load_data(tmp_path).splits
    assert_contains(splits.train(), range(9))
    assert_contains(splits.test(), range(9, 12))


def test_label_table_overrides_only_directories_that_are_not_classes(save_images, tmp_path):
    names = save_images("a/{label}/{index}.png")
    rows = [(name[2:], index % 3) for index, name in enumerate(names)]
    write_rows(tmp_path / "a/labels.csv", [("file", "label"), *rows])
    assert_contains(load_data(tmp_path / "a").splits.train(), range(12), "labels.csv")
    save_images("b/case{index}/{index}.png")
    rows = [(f"{index}.png", label) for index, label in enumerate(LABELS)]
    write_rows(tmp_path / "b/labels.csv", [("file", "label"), *rows])
    assert_contains(load_data(tmp_path / "b").splits.train())


def test_unknown_split_in_a_label_table_raises_input_error(save_images, tmp_path):
    rows = zip(save_images("{index}.png"), LABELS, ["train"] * 10 + ["test", "tset"], strict=True)
    write_rows(tmp_path / "labels.csv", [("file", "label", "split"), *rows])
    with pytest.raises(InputError, match="has the split 'tset'"):
        load_data(tmp_path)


def test_ambiguous_label_table_raises_input_error(save_images, tmp_path):
    rows = [(name, "a", "b") for name in save_images("{index}.png")]
    write_rows(tmp_path / "labels.csv", [("file", "age", "breed"), *rows])
    with pytest.raises(InputError, match="which column holds their labels: age, breed"):
        load_data(tmp_path)


@pytest.mark.parametrize(
    ("pattern", "labels"),
    [
        ("{label}.{index}.png", ["cat", "dog"]),
        ("images/{label}_{index}.png", ["great_dane", "great_pyrenees"]),
        ("{label} ({index}).png", ["left", "right"]),
        ("{label}_meter3_{index}.png", ["7", "NaN"]),
        ("{label}.pose{index}", ["subject01", "subject02"]),
    ],
)
def test_labels_in_file_names(pattern, labels, save_images, tmp_path):
    for offset, label in enumerate(labels):
        save_images(pattern.replace("{label}", label), range(offset, 12, 2))
    samples = load_data(tmp_path).splits.train()
    assert samples.classes == tuple(labels)
    for path, label in zip(samples.sources, samples.labels, strict=True):
        assert read_samples(path).tobytes() in [image.tobytes() for image in IMAGES[label::2]]


@pytest.mark.parametrize("prefixes", [("", ""), ("IMG_", "DSC_"), ("20240101_", "20240102_")])
def test_camera_file_names_are_not_labels(prefixes, save_images, tmp_path):
    save_images(prefixes[0] + "{index}.png", range(6))
    save_images(prefixes[1] + "{index}.png", range(6, 12))
    with pytest.raises(InputError, match="contains no data set"):
        load_data(tmp_path)


def test_file_names_do_not_subdivide_a_single_class_directory(save_images, tmp_path):
    save_images("train/{label}/{index}.png")
    save_images("test/7/{label}_{index}.png")
    assert load_data(tmp_path).splits.test().classes == ("7",)


@pytest.mark.parametrize(
    "pattern", ["{split}ing/{label}_{index}.png", "{label}/{split}/{index}.png"]
)
def test_split_directories_are_not_classes(pattern, save_images, tmp_path):
    for split, indices in ("train", [0, 1, 3, 4]), ("test", [6, 7, 9, 10]):
        save_images(pattern.replace("{split}", split), indices)
    splits = load_data(tmp_path).splits
    assert_contains(splits.train(), [0, 1, 3, 4])
    assert_contains(splits.test(), [6, 7, 9, 10])


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["training", "testing"], "contain no class directories"),
        (["train_images", "val_images"], "contain no class directories"),
        (["cat", "dog", "test"], "may be a class or a split"),
    ],
)
def test_unlabelled_split_directories_raise_input_error(
    directories, message, save_images, tmp_path
):
    for directory in directories:
        save_images(directory + "/{index}.png")
    with pytest.raises(InputError, match=message):
        load_data(tmp_path)


def test_unused_splits_and_directories_are_reported(save_images, tmp_path):
    for directory in "train", "val", "test", "extra":
        save_images(directory + "/{label}/{index}.png")
    save_images("train/unlabeled/{index}.png", range(2))
    warnings = (
        "validation split (12 image(s))",
        "12 file(s) outside the data set",
        "2 file(s) that are unlabelled",
    )
    assert_contains(load_data(tmp_path).splits.train(), range(12), *warnings)


def test_files_without_a_suffix_are_read(save_images, tmp_path):
    save_images("{label}/{index}")
    assert_contains(load_data(tmp_path).splits.train())


def test_symlinks_are_followed_once(save_images, tmp_path):
    save_images("set/{label}/{index}.png", range(3))
    save_images("batch/{label}/{index}.png", range(3, 12))
    for label in LABELS[:3]:
        (tmp_path / "set" / label / "batch").symlink_to(f"../../batch/{label}")
    links = {
        "7/again": "batch",
        "7/cycle": "..",
        "7/broken.png": "absent",
        "alias": "7",
        "up": "..",
    }
    for name, target in links.items():
        (tmp_path / "set" / name).symlink_to(target)
    warnings = "3 file(s) that are not images", "2 file(s) outside the class directories"
    assert_contains(load_data(tmp_path / "set").splits.train(), range(12), *warnings)


def test_nested_copy_is_not_a_class(save_images, tmp_path):
    save_images("{label}/{index}.png")
    save_images("archive/pets/{label}/{index}.png")
    assert_contains(load_data(tmp_path).splits.train(), range(12), "12 file(s) in a nested copy")
    save_images("archive/pets/7/new.png", [0], MASK)
    with pytest.raises(InputError, match=r"repeats the class directories.*1 other image"):
        load_data(tmp_path)


@pytest.mark.parametrize(
    ("image_pattern", "mask_pattern"),
    [
        ("{label}/{index}.jpg", "{label}/{index}.png"),
        ("{label}/{index}.png", "{label}/{index}_mask.png"),
        ("{label}/images/{index}.png", "{label}/masks/{index}.png"),
        ("{label}/{index}.png", "ground_truth/{index}.png"),
        ("images/{label}/{index}.png", "masks/{label}/{index}.png"),
    ],
)
def test_masks_are_skipped(image_pattern, mask_pattern, save_images, tmp_path):
    save_images(image_pattern)
    save_images(mask_pattern, image=MASK)
    assert_contains(load_data(tmp_path).splits.train(), range(12), "Skipped 12 file(s)")


@pytest.mark.parametrize("image", [None, MASK])
def test_mask_can_be_a_class(image, save_images, tmp_path):
    for directory in "mask", "face":
        save_images(directory + "/{index}.png", image=image)
    samples = load_data(tmp_path).splits.train()
    assert (samples.classes, len(samples)) == (("face", "mask"), 24)


def save_frames(path, images, **options):
    path.parent.mkdir(exist_ok=True)
    first, *others = map(Image.fromarray, images)
    first.save(path, save_all=True, append_images=others, **options)


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_every_tiff_page_is_an_image(scale, cli, tmp_path):
    for offset, label in enumerate(LABELS[:3]):
        pages = IMAGES[offset::3] * scale
        save_frames(tmp_path / label / "stack.tif", pages, compression="tiff_lzw")
    assert_contains(load_data(tmp_path).splits.train())
    assert len(load_data(tmp_path).training()) == 9
    predictions = cli("predict", "mnist-pcanet-small", tmp_path / "7", "--json").json["predictions"]
    assert [row["file"][-6:] for row in predictions] == [f".tif#{page}" for page in range(1, 5)]


def test_thumbnails_and_animation_frames_are_counted(tmp_path):
    save_frames(tmp_path / "007/animation.gif", IMAGES[:3])
    thumbnail = Image.fromarray(MASK)
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    (tmp_path / "7").mkdir()
    Image.fromarray(IMAGES[1]).save(tmp_path / "7/a.tif", save_all=True, append_images=[thumbnail])
    samples = load_data(tmp_path).splits.train()
    assert [path.name for path in samples.sources] == ["animation.gif", "a.tif"]
    assert "Skipped 3 frame(s)" in samples.notes[0]


def test_truncated_tiff_is_reported(save_images, tmp_path):
    save_images("train/{label}/{index}.png")
    shutil.copytree(tmp_path / "train", tmp_path / "test")
    save_frames(path := tmp_path / "train/7/stack.tif", IMAGES)
    path.write_bytes(path.read_bytes()[:-40])
    assert "1 unreadable file(s)" in load_data(tmp_path).training().notes[-1]
