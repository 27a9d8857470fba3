"""Parquet files in the Hugging Face Hub's layout, and formats that need conversion."""

import io
import json

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from patchwire.errors import InputError
from patchwire.model import load_data
from patchwire.model.preprocessing.image_io import read_samples

IMAGES = np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8)
LABELS = [0, 1, 2] * 4
NAMES = ("zebra", "ant", "007")


def write_shard(path, images, **columns):
    cells = []
    for image in images:
        Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
        cells.append({"bytes": buffer.getvalue(), "path": None})
    features = {"img": {"_type": "Image"}, "animal": {"names": NAMES, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(exist_ok=True)
    table = pa.table({"img": cells, **columns})
    parquet.write_table(
        table.replace_schema_metadata(metadata if "animal" in columns else {}), path
    )


def test_shards_splits_and_class_names(tmp_path):
    write_shard(tmp_path / "data/train-00000-of-00002.parquet", IMAGES[:6], animal=LABELS[:6])
    write_shard(tmp_path / "data/train-00001-of-00002.parquet", IMAGES[6:9], animal=[0, -1, None])
    write_shard(tmp_path / "data/validation-00000-of-00001.parquet", IMAGES[9:], animal=LABELS[9:])
    write_shard(tmp_path / "data/test-00000-of-00001.parquet", IMAGES[:2], animal=[-1, -1])
    data = load_data(tmp_path)
    train = data.training(normalise=False)
    np.testing.assert_array_equal(train.images[..., 0], IMAGES[:7])
    assert (train.classes, train.labels.tolist()) == (NAMES, LABELS[:7])
    for warning in "1 image(s) whose label is -1", "1 row(s) without a label", "the test split":
        assert warning in "\n".join(train.notes)
    test_images = np.array(list(map(read_samples, data.splits.test().sources)))
    np.testing.assert_array_equal(test_images[..., 0], IMAGES[9:])


def test_text_labels_and_a_split_column(tmp_path):
    columns = {"label": ["007", "7"] * 6, "split": ["train"] * 8 + ["test"] * 4}
    write_shard(tmp_path / "set", IMAGES, **columns)
    splits = load_data(tmp_path / "set").splits
    assert (splits.train().classes, len(splits.train()), len(splits.test())) == (("007", "7"), 8, 4)


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"a": LABELS, "b": LABELS}, "but has img, a, b"), ({"label": [[0, 1]] * 12}, "one label")],
)
def test_ambiguous_labels_raise_input_error(columns, message, tmp_path):
    write_shard(tmp_path / "set.parquet", IMAGES, **columns)
    with pytest.raises(InputError, match=message):
        load_data(tmp_path).training()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("set.parquet", b"version https://git-lfs", "is not a Parquet file"),
        ("set.h5", b"\x89HDF\r\n\x1a\n", "HDF5 file.*h5py.*numpy.savez"),
        ("set", b"\x89HDF\r\n\x1a\n", "HDF5 file"),
        ("train_32x32.mat", b"MATLAB 5.0 MAT-file", "MATLAB file.*loadmat.*numpy.savez"),
    ],
)
def test_error_names_the_format(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    for source in tmp_path, tmp_path / name:
        with pytest.raises(InputError, match=message):
            load_data(source)
