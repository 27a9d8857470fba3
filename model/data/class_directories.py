"""One directory of image files for each class."""

import re
from functools import partial
from pathlib import Path

from patchwire.errors import InputError
from patchwire.model.messages import format_names
from patchwire.model.preprocessing.image_io import hash_image_file, is_image_file, list_entries

from .image_files import create_samples, describe_skipped_files, list_files, select_images
from .labels import parse_split_cell
from .samples import Samples
from .splits import Splits, choose_splits

_UNLABELLED_NAME = re.compile(r"unlabell?ed", re.IGNORECASE)


def find_splits(directories: list[Path], other_entries: list[Path]) -> Splits:
    """Read `directories` as classes, and count `other_entries` of their parent as skipped."""
    root = directories[0].parent
    copies = _find_nested_copies(directories)
    unlabelled = [path for path in directories if _UNLABELLED_NAME.fullmatch(path.name)]
    classes = [path for path in directories if path not in (*copies, *unlabelled)]
    _check_no_class_is_a_split(classes)
    warnings = [
        *describe_skipped_files("outside the class directories", other_entries, root),
        *describe_skipped_files("in a nested copy of the data set", copies, root),
        *describe_skipped_files("that are unlabelled", unlabelled, root),
    ]
    groups = _group_by_inner_split(classes) or {None: classes}
    readers = {split: partial(_read_classes, group, root) for split, group in groups.items()}
    return choose_splits(readers).add_warnings(*warnings)


def _read_classes(directories: list[Path], root: Path) -> Samples:
    labels: dict[Path, tuple[str, int]] = {}
    for directory in directories:
        label, depth = directory.relative_to(root).parts[0], len(directory.parts)
        labels |= dict.fromkeys(list_files([directory]), (label, depth))
    paths, warnings = select_images(list(labels), root)
    nested = {labels[path][0] for path in paths if len(path.parts) > labels[path][1] + 1}
    if nested:
        warnings.append(
            f"These classes include their subdirectories: {format_names(sorted(nested), 3)}."
        )
    return create_samples(paths, [labels[path][0] for path in paths], root).add_warnings(*warnings)


def _group_by_inner_split(classes: list[Path]) -> dict[str | None, list[Path]] | None:
    """Group `cat/train`, `cat/test` and so on by split, if the classes contain nothing else."""
    groups: dict[str | None, list[Path]] = {}
    for directory in classes:
        for entry in list_entries(directory):
            if not (entry.is_dir() and (split := parse_split_cell(entry.name))):
                return None
            groups.setdefault(split, []).append(entry)
    return groups if len(groups) > 1 else None


def _check_no_class_is_a_split(classes: list[Path]) -> None:
    """`train` and `valid` are plausible class names, and so is `test` as one of two."""
    for directory in classes:
        name = directory.name.lower()
        if len(classes) > 2 and parse_split_cell(name) and name not in ("train", "valid"):
            raise InputError(
                f"{directory} may be a class or a split without labels. Rename it if it is a "
                "class; otherwise move it, or sort its images into class directories."
            )


def _find_nested_copies(directories: list[Path]) -> list[Path]:
    """Return the `directories` that repeat most of the others as their own subdirectories."""
    names = {directory.name for directory in directories}

    def repeats_siblings(directory: Path) -> bool:
        inner = [path for path in list_entries(directory) if path.is_dir()]
        if len(inner) == 1:
            return repeats_siblings(inner[0])
        return len(names & {path.name for path in inner}) > max((len(names) - 1) / 2, 1)

    def hash_images(roots: list[Path]) -> set[bytes]:
        return {hash_image_file(p) for p in list_files(roots) if is_image_file(p)}

    copies = list(filter(repeats_siblings, directories))
    if not 0 < len(copies) < len(directories) / 2:
        return []
    originals = [directory for directory in directories if directory not in copies]
    if new_images := hash_images(copies) - hash_images(originals):
        raise InputError(
            f"{copies[0]} repeats the class directories beside it, but has {len(new_images):,} "
            "other image(s). Merge it into them, or move it."
        )
    return copies
