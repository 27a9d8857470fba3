"""Directories of CIFAR binary batches. Each record is a label, then three 32×32 planes."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from patchwire.errors import InputError
from patchwire.model.limits import check_bytes

from .samples import Samples, sort_naturally
from .splits import Splits, choose_splits

_IMAGE_BYTES = 3 * 32 * 32
_BATCH_FILE_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin", re.IGNORECASE)
_CLASS_FILE_NAMES = ("batches.meta.txt", "fine_label_names.txt")


def find_splits(files: list[Path]) -> Splits | None:
    paths_by_name = {path.name: path for path in files}
    batches: dict[str | None, list[Path]] = {}
    for name in filter(_BATCH_FILE_NAME.fullmatch, sort_naturally(paths_by_name)):
        batches.setdefault("test" if "test" in name.lower() else "train", []).append(
            paths_by_name[name]
        )
    if not batches and paths_by_name.keys() & {"data_batch_1", "test_batch"}:
        raise InputError(
            f"{files[0].parent} is CIFAR's Python version, whose pickles could run code. "
            "Use its binary version, or the name cifar10."
        )
    if not batches:
        return None
    class_file = next(
        (paths_by_name[name] for name in _CLASS_FILE_NAMES if name in paths_by_name), None
    )
    return choose_splits(
        {split: partial(_read_batches, paths, class_file) for split, paths in batches.items()}
    )


def is_cifar_file(path: Path) -> bool:
    """Whether `path` is named as a batch or as a list of class names."""
    return bool(_BATCH_FILE_NAME.fullmatch(path.name)) or path.name in _CLASS_FILE_NAMES


def _read_batches(batches: list[Path], class_file: Path | None) -> Samples:
    directory = batches[0].parent
    check_bytes(
        sum(path.stat().st_size for path in [*batches, *filter(None, [class_file])]), directory
    )
    # CIFAR-100 puts a coarse label before the fine one.
    label_bytes = 1 if "batch" in batches[0].name.lower() else 2
    records = np.concatenate([_read_records(path, label_bytes + _IMAGE_BYTES) for path in batches])
    images = np.moveaxis(records[:, label_bytes:].reshape(-1, 3, 32, 32), 1, 3)
    samples = Samples.from_raw_labels(
        np.ascontiguousarray(images), records[:, label_bytes - 1], directory
    )
    if class_file is None:
        return samples
    lines = class_file.read_text("utf-8-sig", errors="replace").splitlines()
    return samples.rename_classes(dict(enumerate(filter(None, map(str.strip, lines)))), class_file)


def _read_records(path: Path, record_bytes: int) -> np.ndarray:
    data = np.fromfile(path, np.uint8)
    if not data.size or data.size % record_bytes:
        raise InputError(
            f"{path} is truncated, or is not a CIFAR batch: {data.size:,} bytes are not a "
            f"multiple of the record size, {record_bytes:,}."
        )
    return data.reshape(-1, record_bytes)
