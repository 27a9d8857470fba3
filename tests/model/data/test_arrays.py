"""IDX directories, CIFAR batches and .npz archives."""

import gzip
import io
import struct
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from patchwire.errors import InputError
from patchwire.model import limits, load_data
from patchwire.model.data import from_arrays
from patchwire.model.model import Model
from patchwire.model.preprocessing.intensity import IntensityRange
from support.factories import create_small_pcanet

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(12, 5, 7), dtype=np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 3


def assert_samples_equal(samples, images, labels):
    pixels = IntensityRange().map_images(samples.sources)
    np.testing.assert_array_equal(pixels, images.reshape(*images.shape[:3], -1))
    assert [samples.classes[label] for label in samples.labels] == list(map(str, labels))


@pytest.fixture
def idx_directory(save_idx, tmp_path):
    save_idx(tmp_path, IMAGES[:8], LABELS[:8])
    return save_idx(tmp_path, IMAGES[8:], LABELS[8:], "t10k")


@pytest.mark.parametrize("decompress", [False, True])
@pytest.mark.parametrize(
    "rename",
    [
        str,
        str.upper,
        lambda name: name.removesuffix(".gz").replace("-idx", ".idx"),
        lambda name: "kmnist-" + name.replace("t10k", "test"),
        lambda name: f"MNIST/raw/{name}",
        lambda name: f"{name[:-3]}/{name[:-3]}",
    ],
)
def test_idx_file_naming_conventions(rename, decompress, idx_directory):
    for path in list(idx_directory.iterdir()):
        data = path.read_bytes()
        path.unlink()
        (path := idx_directory / rename(path.name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.decompress(data) if decompress else data)
    splits = load_data(idx_directory).splits
    assert_samples_equal(splits.train(), IMAGES[:8], LABELS[:8])
    assert_samples_equal(splits.test(), IMAGES[8:], LABELS[8:])


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"<!DOCTYPE html><html>Sign in", "not an IDX file.*DOCTYPE"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\0", "has more"),
        (lambda data: gzip.compress(data)[:-20], "corrupt or truncated"),
        (lambda data: data[:4] + struct.pack(">I", 2**25) + data[8:], "header declares"),
        (lambda data: data[:4] + b"\xff" * 12 + data[16:], "over the limit"),
        (lambda data: data[:4] + struct.pack(">I", 7) + data[8:-35], "7 images but 8 labels"),
    ],
)
def test_invalid_idx_file_error_names_the_file(corrupt, message, idx_directory):
    path = idx_directory / "train-images-idx3-ubyte.gz"
    path.write_bytes(corrupt(gzip.decompress(path.read_bytes())))
    with pytest.raises(InputError, match=f"(?=.*{path.name}).*{message}"):
        load_data(idx_directory).splits.train()


def test_missing_idx_file_affects_only_its_split(idx_directory):
    (idx_directory / "t10k-labels-idx1-ubyte.gz").unlink()
    assert len(load_data(idx_directory).training()) == 8
    with pytest.raises(InputError, match="no file of labels"):
        load_data(idx_directory).splits.test()


def test_cifar_batches(tmp_path):
    images = RNG.integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
    records = np.column_stack([LABELS, np.moveaxis(images, 3, 1).reshape(12, -1)])
    for name, part in zip(
        ("data_batch_2", "data_batch_10", "test_batch"), np.split(records, 3), strict=True
    ):
        part.tofile(tmp_path / f"{name}.bin")
    names = np.array(["frog", "cat", "ship"])
    (tmp_path / "batches.meta.txt").write_text("frog\r\ncat\r\nship\r\n\r\n")
    splits = load_data(tmp_path).splits
    assert_samples_equal(splits.train(), images[:8], names[LABELS[:8]])
    assert_samples_equal(splits.test(), images[8:], names[LABELS[8:]])

    (tmp_path / "test_batch.bin").write_bytes(records.tobytes()[:-1])
    with pytest.raises(InputError, match=r"test_batch\.bin is truncated"):
        splits.test()


def test_published_mnist_and_cifar_files(shared):
    mnist = load_data(shared / "data/mnist").splits.test()
    assert mnist.sources.shape == (10_000, 28, 28, 1)
    assert mnist.labels[:5].tolist() == [7, 2, 1, 0, 4]
    cifar = load_data(shared / "data/cifar10-sample").splits.test()
    assert [cifar.classes[label] for label in cifar.labels[:4]] == [
        "cat",
        "ship",
        "ship",
        "airplane",
    ]


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "X_train Y_train X_test Y_test",
        "train_images train_labels test_images test_labels",
        "trainX trainY testX testY",
        "x_train y_train x_val y_val",
    ],
)
def test_npz_key_naming_conventions(keys, tmp_path):
    arrays = IMAGES[:8], LABELS[:8], IMAGES[8:], LABELS[8:]
    np.savez_compressed(tmp_path / "set.npz", **dict(zip(keys.split(), arrays, strict=True)))
    splits = load_data(tmp_path / "set.npz").splits
    assert_samples_equal(splits.train(), *arrays[:2])
    assert_samples_equal(splits.test(), *arrays[2:])


@pytest.mark.parametrize(
    "labels", [LABELS, LABELS[:, None], np.eye(3)[LABELS], LABELS * 1.0, LABELS.astype("S1")]
)
@pytest.mark.parametrize(
    "images",
    [
        *(IMAGES, IMAGES[..., None], IMAGES[:, None], np.asfortranarray(IMAGES)),
        *(IMAGES.astype(">i8"), IMAGES * 1.0, IMAGES / np.float32(255), IMAGES * np.uint16(257)),
    ],
)
def test_arrays_of_any_layout_and_dtype(images, labels, tmp_path):
    np.savez(tmp_path / "set.npz", images, labels)
    assert_samples_equal(load_data(tmp_path / "set.npz").splits.train(), IMAGES, LABELS)


@pytest.mark.parametrize("dtype", [bool, np.uint8, int, float])
def test_binary_images_are_equal_for_every_dtype(dtype):
    pixels = np.random.default_rng(0).integers(2, size=(12, 8, 8, 1))
    data = from_arrays(pixels.astype(dtype), LABELS)
    np.testing.assert_array_equal(
        data.scoring(Model(create_small_pcanet(), ("0", "1", "2"))).images, pixels * 255
    )
    assert np.unique(data.training().images).tolist() == [0, 255]


@pytest.mark.parametrize("white", [1, 255])
def test_rounding_error_beyond_the_range_is_clipped(white):
    levels = np.r_[IMAGES[:10], IMAGES[:1] * 0, IMAGES[:1] | 255]
    floats = levels * (white / 255) * 1.0000002 - 1e-7
    assert floats.min() < 0 < white < floats.max()
    assert_samples_equal(from_arrays(floats, LABELS).splits.train(), levels, LABELS)


@pytest.mark.parametrize(("dtype", "unit"), [("u1", 1), ("f4", 1), ("u2", 257)])
def test_dark_test_split_uses_the_training_intensity_range(dtype, unit, tmp_path):
    bright, dark = IMAGES.astype(dtype) * unit, (IMAGES % 2).astype(dtype) * min(unit, 250)
    np.savez(tmp_path / "set.npz", x_train=bright, y_train=LABELS, x_test=dark, y_test=LABELS)
    data = load_data(tmp_path / "set.npz")
    pixels = data.training().intensity.map_images(data.splits.test().sources)
    np.testing.assert_array_equal(pixels[..., 0], IMAGES % 2)


def test_npz_class_names(tmp_path):
    names = np.array(["z", "y", "x"])
    np.savez(tmp_path / "set.npz", x=IMAGES, y=LABELS, class_names=names)
    assert_samples_equal(load_data(tmp_path / "set.npz").splits.train(), IMAGES, names[LABELS])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES}, "contains the arrays x"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "pickled"),
        ({"x": IMAGES * np.nan, "y": LABELS}, "no finite pixel"),
        ({"x": IMAGES, "y": LABELS / 2}, "not whole numbers"),
        ({"x": IMAGES, "y": np.ones((12, 3))}, "3 labels for each image"),
        ({"x": IMAGES[:0], "y": LABELS[:0]}, "no images"),
        ({"x": IMAGES, "y": LABELS * 0}, "at least two classes"),
        ({"x": np.zeros((2, 1, limits.MAX_IMAGE_SIDE + 1)), "y": [0, 1]}, "outside the limits"),
        ({"x": np.zeros((4097, 2, 2)), "y": np.arange(4097)}, "4,097 classes, over the limit"),
    ],
)
def test_invalid_npz_raises_input_error(arrays, message, tmp_path):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_data(tmp_path / "set.npz").training()


def test_array_header_with_oversized_shape_raises_input_error(tmp_path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 28, 28)}
    np.lib.format.write_array_header_1_0(header_bytes := io.BytesIO(), header)
    np.savez(tmp_path / "set.npz", y=LABELS)
    with zipfile.ZipFile(tmp_path / "set.npz", "a") as archive:
        archive.writestr("x.npy", header_bytes.getvalue() + bytes(784))
    with pytest.raises(InputError, match="declares the shape"):
        load_data(tmp_path / "set.npz").training()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_corrupt_npz_gives_the_same_samples_or_input_error(save, tmp_path):
    save(path := tmp_path / "set.npz", x=IMAGES, y=LABELS)
    original, rng = path.read_bytes(), np.random.default_rng(0)
    for offset in range(0, len(original), 7):
        flipped = bytes([original[offset] ^ 1 << int(rng.integers(8))])
        for corrupted in (original[:offset], original[:offset] + flipped + original[offset + 1 :]):
            path.write_bytes(corrupted)
            with suppress(InputError):
                assert_samples_equal(load_data(path).splits.train(), IMAGES, LABELS)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("set.xlsx", "Save its sheet as CSV"),
        ("set.tar.gz", "Unpack it"),
        ("one.png", "not a data set by itself"),
        ("data_batch_1", "pickles could run code"),
    ],
)
def test_unsupported_file_error_names_the_fix(name, message, tmp_path):
    (tmp_path / name).write_bytes(b"anything")
    with pytest.raises(InputError, match=message):
        load_data(tmp_path / name if "." in name else tmp_path)


@pytest.mark.parametrize("label_type", [int, float, str])
def test_label_minus_one_is_skipped_and_counted(label_type):
    labels = np.r_[LABELS[:9].astype(int), -1, -1, -1].astype(label_type)
    samples = from_arrays(IMAGES, labels).splits.train()
    assert_samples_equal(samples, IMAGES[:9], LABELS[:9])
    assert "Skipped 3 image(s) whose label is -1" in samples.notes[0]


@pytest.mark.parametrize("labels", [[-1, 1] * 6, [-2, -1, 0, 1] * 3])
def test_label_minus_one_is_a_class_among_signed_labels(labels):
    assert_samples_equal(from_arrays(IMAGES, labels).splits.train(), IMAGES, labels)


def test_labels_minus_one_zero_and_one_require_class_names(tmp_path):
    labels = np.array([-1, 0, 1] * 4)
    with pytest.raises(InputError, match="may be a class or mean unlabelled"):
        from_arrays(IMAGES, labels)
    np.savez(tmp_path / "set.npz", x=IMAGES, y=labels, class_names=["a", "b"])
    assert_samples_equal(
        load_data(tmp_path / "set.npz").splits.train(), IMAGES[labels >= 0], "ab" * 4
    )


def test_unlabelled_test_split_is_replaced_by_the_validation_split(tmp_path):
    arrays = {"x_train": IMAGES, "y_train": LABELS, "x_val": IMAGES[:3], "y_val": LABELS[:3]}
    np.savez(tmp_path / "set.npz", **arrays, x_test=IMAGES, y_test=np.full(12, -1))
    assert_samples_equal(load_data(tmp_path / "set.npz").splits.test(), IMAGES[:3], LABELS[:3])
    np.savez(tmp_path / "set.npz", **arrays, x_test=IMAGES, y_test=LABELS)
    warnings = load_data(tmp_path / "set.npz").training().notes
    assert "Skipped the validation split (3 image(s))" in warnings[0]


def test_invalid_skipped_split_is_reported_without_an_error(tmp_path):
    arrays = {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES, "y_test": LABELS}
    np.savez(tmp_path / "set.npz", **arrays, x_val=IMAGES, y_val=LABELS[:3])
    warnings = load_data(tmp_path / "set.npz").training().notes
    assert "Skipped the validation split (unreadable)" in warnings[0]


@pytest.mark.parametrize(
    ("save", "image_name", "label_name"),
    [
        (np.savez, "k49-{}-imgs", "k49-{}-labels"),
        (np.save, "X_{}", "y_{}"),
        (np.save, "{}Data", "{}_data_labels"),
    ],
)
def test_pairs_of_array_files(save, image_name, label_name, tmp_path):
    for split, rows in ("train", slice(8)), ("test", slice(8, None)):
        save(tmp_path / image_name.format(split), IMAGES[rows])
        save(tmp_path / label_name.format(split), LABELS[rows])
    splits = load_data(tmp_path).splits
    assert_samples_equal(splits.train(), IMAGES[:8], LABELS[:8])
    assert_samples_equal(splits.test(), IMAGES[8:], LABELS[8:])
    next(tmp_path.glob(label_name.format("test") + ".*")).unlink()
    with pytest.raises(InputError, match="one file of images and one of labels for each split"):
        load_data(tmp_path)


def test_pickled_npy_file_raises_input_error(tmp_path):
    np.save(tmp_path / "x", IMAGES)
    np.save(tmp_path / "y", LABELS.astype(object))
    with pytest.raises(InputError, match=r"y\.npy is not a \.npy array of numbers or text"):
        load_data(tmp_path).training()


def test_emnist_is_upright_and_named_by_its_mapping_file(save_idx, tmp_path):
    for prefix in "emnist-letters-train", "emnist-letters-test", "emnist-digits-train":
        save_idx(tmp_path, IMAGES.swapaxes(1, 2), LABELS + 1, prefix)
    (tmp_path / "emnist-letters-mapping.txt").write_text("1 65 97\n2 66 98\n3 67 99\n")
    with pytest.raises(InputError, match="Give one of its image files"):
        load_data(tmp_path)
    letters = load_data(tmp_path / "emnist-letters-train-images-idx3-ubyte.gz").splits
    assert_samples_equal(letters.test(), IMAGES, "ABC" * 4)
    digits = load_data(tmp_path / "emnist-digits-train-images-idx3-ubyte.gz").splits
    assert_samples_equal(digits.train(), IMAGES, LABELS + 1)


def test_qmnist_class_is_column_0(save_idx, tmp_path):
    save_idx(tmp_path, IMAGES, LABELS, "qmnist-train")
    (tmp_path / "qmnist-train-labels-idx1-ubyte.gz").unlink()
    columns = np.c_[LABELS, RNG.integers(999, size=(12, 7))].astype(">i4")
    header = struct.pack(">4B2I", 0, 0, 12, 2, *columns.shape)
    (tmp_path / "qmnist-train-labels-idx2-int").write_bytes(header + columns.tobytes())
    assert_samples_equal(load_data(tmp_path).splits.train(), IMAGES, LABELS)


@pytest.mark.parametrize(("height", "width"), [(24, 32), (32, 24), (18, 32), (36, 48), (16, 64)])
def test_flat_frames_that_are_not_square_raise_input_error(height, width, digits):
    images, labels = (part[:50] for part in digits)
    frames = np.stack([Image.fromarray(image).resize((width, height)) for image in images])
    with pytest.raises(InputError, match=f"ambiguous.*look like {height}×{width} grey"):
        from_arrays(frames.reshape(50, -1), labels)


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("stripe_shape", [(24, 1), (1, 24)])
def test_flat_square_frames_of_stripes_are_read(stripe_shape, channel_count):
    stripes = RNG.integers(200, size=(12, *stripe_shape, 1)) + 20 * np.arange(channel_count)
    images = np.broadcast_to(stripes, (12, 24, 24, channel_count))
    samples = from_arrays(images.reshape(12, -1), LABELS).splits.train()
    assert samples.sources.shape == images.shape
