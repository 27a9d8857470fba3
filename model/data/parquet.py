"""Parquet files of encoded images and labels, as the Hugging Face Hub publishes them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from patchwire.errors import InputError
from patchwire.model.limits import check_bytes
from patchwire.model.messages import format_names
from patchwire.model.preprocessing.image_io import EmbeddedImage

from .labels import find_label_column, is_split_column, parse_split_column
from .samples import Samples, describe_skipped, format_class_name
from .splits import Splits, choose_splits, find_split_name, partition_rows


def find_splits(paths: list[Path]) -> Splits:
    """Group the shards in `paths` by the split in their names, or by a split column."""
    shards: dict[str | None, list[Path]] = {}
    for path in paths:
        shards.setdefault(find_split_name(path.name), []).append(path)
    if list(shards) == [None] and (split_names := _read_split_column(paths)):
        return partition_rows(partial(_read_shards, paths), split_names)
    warnings = []
    test_labels = _read_labels(shards["test"]) if len(shards) > 1 and "test" in shards else None
    if test_labels is not None and set(test_labels) <= {None, -1}:
        del shards["test"]
        warnings.append(
            f"Skipped the test split ({len(test_labels):,} image(s)): it has no labels."
        )
    readers = {split: partial(_read_shards, group) for split, group in shards.items()}
    return choose_splits(readers).add_warnings(*warnings)


@contextmanager
def _open_file(path: Path) -> Iterator[Any]:
    import pyarrow.parquet  # slow to import

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is corrupt, or is not a Parquet file: {error}") from error


def _read_column(paths: list[Path], name: str) -> list[Any]:
    values, byte_count = [], 0
    for path in paths:
        with _open_file(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_bytes(byte_count := byte_count + sum(g.total_byte_size for g in groups), path)
            if name not in file.schema_arrow.names:
                raise InputError(f"{path} has no column {name!r}, unlike {paths[0].name}.")
            for batch in file.iter_batches(1024, columns=[name], use_threads=False):
                values += batch.column(0).to_pylist()
    return values


def _read_schema(path: Path) -> tuple[str, str, list[str], list[str]]:
    """Return the image column, the label column, the class names and the other columns."""
    with _open_file(path) as file:
        schema = file.schema_arrow
        metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    class_names = {
        name: feature["names"]
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and "names" in feature
    }
    # An image is a binary value, or a struct of `bytes` and `path`.
    images = [field.name for field in schema if "binary" in str(field.type)]
    other_columns = [name for name in schema.names if name not in images]
    label_index = find_label_column(
        range(len(other_columns)), [name.casefold() for name in other_columns]
    )
    labels = (
        (list(class_names) or other_columns)
        if label_index is None
        else [other_columns[label_index]]
    )
    if "image" in images:
        images = ["image"]
    if len(images) != 1 or len(labels) != 1:
        raise InputError(
            f"{path} must have one column of encoded images and one named 'label', but has "
            f"{format_names(schema.names)}. Rename them 'image' and 'label'; or, for columns of "
            "pixels, convert it with pandas.read_parquet(path).to_csv('data.csv')."
        )
    other_columns = [name for name in other_columns if name != labels[0]]
    return images[0], labels[0], class_names.get(labels[0], []), other_columns


def _read_labels(paths: list[Path]) -> list[Any]:
    labels = _read_column(paths, column := _read_schema(paths[0])[1])
    if not all(isinstance(label, int | float | str | None) for label in labels):
        raise InputError(f"Column {column!r} of {paths[0]} must have one label for each image.")
    return labels


def _read_split_column(paths: list[Path]) -> list[str | None]:
    for name in _read_schema(paths[0])[3]:
        cells = ["" if value is None else str(value) for value in _read_column(paths, name)]
        if is_split_column(name.casefold(), cells):
            return parse_split_column(cells, paths[0])
    return []


def _read_shards(paths: list[Path], mask: np.ndarray | None = None) -> Samples:
    image_column, _, class_names, _ = _read_schema(paths[0])
    rows = zip(_read_column(paths, image_column), _read_labels(paths), strict=True)
    subject = paths[0] if len(paths) == 1 else paths[0].parent
    images, labels, incomplete_rows = [], [], []
    for index, (image, label) in enumerate(rows):
        if mask is not None and not mask[index]:
            continue
        data = image.get("bytes") if isinstance(image, dict) else image
        if not isinstance(data, bytes) or label in (None, "") or label != label:  # NaN
            incomplete_rows.append(index + 1)
        else:
            images.append(EmbeddedImage(f"{subject}#{index + 1}", data))
            labels.append(format_class_name(label))
    samples = Samples.from_labels(np.array(images, object), np.array(labels), subject, class_names)
    return samples.add_warnings(
        *describe_skipped("without a label or image bytes", incomplete_rows, "row")
    )
