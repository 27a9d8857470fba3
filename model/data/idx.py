"""Directories of IDX files, the format of MNIST."""

import math
import re
from functools import partial
from pathlib import Path

import numpy as np

from patchwire.errors import InputError
from patchwire.model.limits import check_bytes

from . import emnist
from .compression import open_decompressed
from .pixels import convert_to_images, convert_to_labels
from .samples import Samples
from .splits import SPLIT_WORD, Splits, choose_splits, find_split_name

_FILE_NAME = re.compile(r"(.*?)(images?|labels?)(.*?(?:idx|ubyte).*?)(?:\.gz)?", re.IGNORECASE)
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHUNK_BYTES = 2**22
_QMNIST_COLUMN_COUNT = 8


def find_splits(files: list[Path]) -> Splits | None:
    pairs: dict[str | None, dict[str, Path]] = {}
    stems: dict[str | None, str] = {}
    for path in files:
        if not (match := _FILE_NAME.fullmatch(path.name)):
            continue
        split, stem = find_split_name(path.name), match[1].lower()
        if stems.setdefault(split, stem) != stem:
            raise InputError(
                f"{path.parent} contains more than one data set: {stems[split]}… and {stem}…. "
                "Give one of its image files as DATA."
            )
        pairs.setdefault(split, {}).setdefault(match[2].lower().rstrip("s"), path)
    if not pairs:
        return None
    return choose_splits({split: partial(_read_pair, pair) for split, pair in pairs.items()})


def _read_pair(pair: dict[str, Path]) -> Samples:
    for role in {"image", "label"} - pair.keys():
        raise InputError(f"{next(iter(pair.values()))} has no file of {role}s beside it.")
    image_path, labels = pair["image"], read_idx(pair["label"])
    if labels.shape[1:] == (_QMNIST_COLUMN_COUNT,) and labels.dtype == ">i4" and labels.max() > 1:
        labels = labels[:, 0]  # the other columns identify the writer and the source image
    images, labels = (
        convert_to_images(read_idx(image_path), image_path),
        convert_to_labels(labels, pair["label"]),
    )
    return emnist.apply_conventions(Samples.from_labels(images, labels, image_path), image_path)


def list_companion_files(path: Path) -> list[Path]:
    """Return the IDX files beside `path` whose names differ only in split and role."""

    def get_set_name(file: Path) -> str | None:
        match = _FILE_NAME.fullmatch(file.name)
        return SPLIT_WORD.sub("", match[1].lower()) if match and file.is_file() else None

    set_name = get_set_name(path)
    return [file for file in sorted(path.parent.iterdir()) if get_set_name(file) == set_name]


def read_idx(path: Path) -> np.ndarray:
    with open_decompressed(path) as file:
        magic = file.read(4)
        if (
            len(magic) < 4
            or magic[:2] != b"\0\0"
            or magic[2] not in _DTYPES
            or not 0 < magic[3] < 5
        ):
            description = "is empty" if not magic else f"starts with {magic + file.read(12)!r}"
            raise InputError(f"{path} is not an IDX file: it {description}. Download it again.")
        shape = [int.from_bytes(file.read(4)) for _ in range(magic[3])]
        dtype = np.dtype(_DTYPES[magic[2]])
        byte_count = math.prod(shape) * dtype.itemsize
        check_bytes(byte_count, f"{path}, by its header,")
        # Reading in chunks allocates only for bytes that exist, whatever the header declares.
        data = bytearray()
        while len(data) <= byte_count and (chunk := file.read(_CHUNK_BYTES)):
            data += chunk
    if len(data) != byte_count or not byte_count:
        raise InputError(
            f"{path} is corrupt or truncated: its header declares {byte_count:,} bytes, "
            f"but it has {'more' if len(data) > byte_count else f'{len(data):,}'}."
        )
    return np.frombuffer(data, dtype).reshape(shape)


def has_idx_name(path: Path) -> bool:
    return bool(_FILE_NAME.fullmatch(path.name))
