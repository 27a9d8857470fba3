"""A directory of images whose file names start with their labels."""

import re
from collections import Counter
from pathlib import Path

from patchwire.model.messages import format_names

from .image_files import create_samples, describe_skipped_files, select_images
from .labels import normalise_labels, parse_split_cell
from .splits import Splits

_WORDS_AND_NUMBER = re.compile(r"(\D+?)[ _.-]*\(?\d+\)?")  # cat.12, great_dane_7, dog (3)
_FIRST_WORD = re.compile(r"[^ _.-]*")
# Cameras and screenshot tools start names with a fixed prefix or a date.
_DEVICE_PREFIX = re.compile(r"img|image|dsc[fn]?|pxl|photo|screenshot|(19|20)\d\d(\d{4})?", re.I)


def find_splits(files: list[Path], root: Path) -> Splits | None:
    """Return None unless the names of `files` give two or more labels that most files share."""
    paths, warnings = select_images(files, root)
    stems = [path.stem for path in paths]
    labels = [_FIRST_WORD.findall(stem)[0] for stem in stems]
    matches = list(map(_WORDS_AND_NUMBER.fullmatch, stems))
    words = [match[1] for match in matches if match]
    if len(words) > len(stems) / 2 and len(set(words)) > 1:
        labels = [
            match[1] if match else label for match, label in zip(matches, labels, strict=True)
        ]
    labels = normalise_labels(labels).tolist()
    counts = Counter(labels)
    classes = {label for label, count in counts.items() if label and count > 1}
    labels_by_path = {
        path: label for path, label in zip(paths, labels, strict=True) if label in classes
    }
    if (
        len(classes) < 2
        or len(labels_by_path) <= len(paths) / 2
        or any(map(_DEVICE_PREFIX.fullmatch, classes))
        or all(map(parse_split_cell, classes))
    ):
        return None
    unused = [path for path in paths if path not in labels_by_path]
    return Splits(
        lambda: create_samples(list(labels_by_path), list(labels_by_path.values()), root)
    ).add_warnings(
        f"Labels are the start of each file name: {format_names(sorted(classes))}.",
        *warnings,
        *describe_skipped_files("whose name starts like no other", unused, root),
    )
