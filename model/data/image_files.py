"""Steps shared by every layout of image files: listing them, and expanding their pages."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from patchwire.model.limits import check_bytes
from patchwire.model.preprocessing.image_io import (
    EmbeddedImage,
    ImageFile,
    has_image_format,
    is_image_file,
    list_files_recursively,
    list_pages,
)

from .masks import find_masks
from .samples import Samples, describe_skipped


def list_files(entries: Iterable[Path]) -> list[Path]:
    """Return `entries` with each directory replaced by the files under it."""
    return [
        file
        for path in entries
        for file in (list_files_recursively(path) if path.is_dir() else [path])
    ]


def contains_images(directory: Path) -> bool:
    return any(map(has_image_format, list_files_recursively(directory)))


def describe_skipped_files(reason: str, paths: Iterable[Path], root: Path) -> list[str]:
    """Count the files in `paths`, which may be directories. A symlink counts as one file."""
    files = [
        file for path in paths for file in ([path] if path.is_symlink() else list_files([path]))
    ]
    return describe_skipped(reason, [file.relative_to(root) for file in files])


def select_images(files: list[Path], root: Path) -> tuple[list[Path], list[str]]:
    """Return the `files` that are images and not masks, and warnings that count the others."""
    images = [path for path in files if is_image_file(path)]
    masks = find_masks(images, root)
    return [path for path in images if path not in masks], [
        *describe_skipped_files("that are not images", sorted(set(files) - set(images)), root),
        *describe_skipped_files("that are masks of other images", sorted(masks), root),
    ]


def expand_pages(
    paths: Sequence[Path], labels: Sequence[str], root: Path
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return each page of `paths`, its label, and warnings that count the frames left out."""
    pages: list[ImageFile] = []
    page_labels, skipped_frames, byte_count = [], [], 0
    for path, label in zip(paths, labels, strict=True):
        file_pages, skipped_indices = list_pages(path)
        pages += file_pages
        page_labels += [label] * len(file_pages)
        skipped_frames += [f"{path.name}#{index + 1}" for index in skipped_indices]
        byte_count += sum(len(page.data) for page in file_pages if isinstance(page, EmbeddedImage))
        check_bytes(byte_count, f"The TIFF pages in {root}")
    reason = "that are thumbnails, masks or later frames of an animation"
    warnings = describe_skipped(reason, skipped_frames, "frame")
    return np.array(pages, object), np.array(page_labels, str), warnings


def create_samples(paths: Sequence[Path], labels: Sequence[str], root: Path) -> Samples:
    """Return every page of `paths`. The classes alternate, so that any prefix samples them all."""
    pages, page_labels, warnings = expand_pages(paths, labels, root)
    return (
        Samples.from_raw_labels(pages, page_labels, root)
        .interleave_classes()
        .add_warnings(*warnings)
    )
