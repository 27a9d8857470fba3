"""NumPy arrays named ``x_train``, ``y_train`` and so on, in one .npz archive or one file each."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tokenize import TokenError

import numpy as np

from patchwire.errors import InputError
from patchwire.model.archive import open_archive, read_array
from patchwire.model.limits import MAX_DATA_BYTES, check_bytes
from patchwire.model.messages import format_names

from .pixels import convert_to_images, convert_to_labels
from .samples import Samples, describe_skipped, format_class_name
from .splits import SPLIT_WORD, Splits, choose_splits, find_split_name

_ROLES = {
    "images": {"x", "image", "images", "img", "imgs", "data", "pixels", "arr0"},
    "labels": {"y", "label", "labels", "target", "targets", "arr1"},
    "names": {"classes", "classnames", "targetnames", "labelnames"},
}


type _ArrayKeys = dict[tuple[str | None, str], str]  # by split and role


def find_splits(path: Path) -> Splits:
    keys = _list_keys(path)
    keys_by_role: _ArrayKeys = {}
    for key in sorted(keys):  # so that "images" takes precedence over scikit-learn's flat "data"
        word = re.sub(r"[\W_]", "", SPLIT_WORD.sub("", key.lower()))
        for role in (role for role, words in _ROLES.items() if word in words):
            keys_by_role[find_split_name(key), role] = key
    if not _is_complete(keys_by_role):
        raise InputError(
            f"{path} contains the arrays {', '.join(keys[:12]) or '(none)'}. A data set needs "
            "x_train, y_train, x_test and y_test, or just x and y. If images and labels are in "
            "separate files, give their directory."
        )
    unused = [key for key in keys if key not in keys_by_role.values()]
    splits = _create_splits(keys_by_role, partial(_read_member, path), path)
    return splits.add_warnings(
        *describe_skipped("that are neither images nor labels", unused, "array")
    )


def find_array_files(files: list[Path]) -> dict[Path, str]:
    """Return the role of each of `files` that contains one array and is named for its role."""
    roles = {}
    for path in files:
        if path.suffix.lower() not in (".npy", ".npz"):
            continue
        words = re.findall("[a-z]+", SPLIT_WORD.sub(" ", path.stem.lower()))
        terms = {*words, "".join(words[-2:])}
        role = next((role for role in reversed(_ROLES) if terms & _ROLES[role]), None)
        if role and (path.suffix.lower() == ".npy" or len(_list_keys(path)) == 1):
            roles[path] = role
    return roles


def pair_array_files(roles: dict[Path, str]) -> Splits:
    """Pair the image and label files that `find_array_files` returned."""
    directory = next(iter(roles)).parent
    keys_by_role = {(find_split_name(path.stem), role): path.name for path, role in roles.items()}
    if len(keys_by_role) < len(roles) or not _is_complete(keys_by_role):
        raise InputError(
            f"{directory} must have one file of images and one of labels for each split, but has "
            f"{format_names([path.name for path in roles])}."
        )
    return _create_splits(keys_by_role, lambda name: _read_array_file(directory / name), directory)


def _list_keys(path: Path) -> list[str]:
    with open_archive(path, ".npz data set", MAX_DATA_BYTES) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def _read_member(path: Path, key: str) -> np.ndarray:
    with open_archive(path, ".npz data set", MAX_DATA_BYTES) as archive:
        return read_array(archive, f"{key}.npy")


def _read_array_file(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npz":
        return _read_member(path, _list_keys(path)[0])
    check_bytes(path.stat().st_size, path)
    try:
        # Mapping checks the header's shape against the file's size before memory is allocated.
        return np.array(np.lib.format.open_memmap(path, "r"))
    except (ValueError, OverflowError, TokenError) as error:
        raise InputError(f"{path} is not a .npy array of numbers or text: {error}.") from error


def _is_complete(keys: _ArrayKeys) -> bool:
    splits = {split for split, role in keys if (split, role) != (None, "names")}
    return bool(splits) and all((s, role) in keys for s in splits for role in ("images", "labels"))


def _create_splits(keys: _ArrayKeys, read: Callable[[str], np.ndarray], path: Path) -> Splits:
    def read_split(split: str | None) -> Samples:
        images_key, labels_key = keys[split, "images"], keys[split, "labels"]
        names_key = keys.get((None, "names"))
        images = convert_to_images(read(images_key), f"{images_key} in {path}")
        labels = convert_to_labels(read(labels_key), f"{labels_key} in {path}")
        names = []
        if names_key and labels.dtype.kind not in "SU":
            names = [format_class_name(name) for name in read(names_key).ravel().tolist()]
        return Samples.from_labels(images, labels, path, names)

    splits = {split for split, role in keys if role == "images"}
    warnings = []
    if {"train", "test"} <= splits and np.array_equal(
        np.unique(test_labels := read(keys["test", "labels"])), [-1]
    ):
        splits.remove("test")
        warnings.append(
            f"Skipped the test split ({test_labels.size:,} image(s)): "
            "every label is -1, for unlabelled."
        )
    return choose_splits({split: partial(read_split, split) for split in splits}).add_warnings(
        *warnings
    )
