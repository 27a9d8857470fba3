"""Segmentation masks that are stored among the images that they annotate."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from patchwire.model.preprocessing.image_io import UnreadableImageError, read_samples

_MASK_WORD = r"masks?|gt|ground[ _-]?truth|seg|segmentations?|annotations?|labels?"
MASK_DIRECTORY_NAME = re.compile(rf"{_MASK_WORD}|.*[ _-]masks", re.IGNORECASE)
_MASK_AFFIX = re.compile(rf"[ _.-]({_MASK_WORD})(_\d+)?$|^({_MASK_WORD})[ _.-]", re.IGNORECASE)
_MAX_LEVEL_COUNT, _MIN_COVERED_FRACTION = 4, 0.95


def find_masks(paths: list[Path], root: Path) -> set[Path]:
    """Return the `paths` that have few grey levels and are named after an image that has many.

    `a.png` pairs with `a.jpg` in its directory; `a_mask.png` and `masks/a.png` with any `a`.
    """
    images: dict[str, list[Path]] = defaultdict(list)
    siblings: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    mask_stems = {}
    is_mask_directory = cache(
        lambda directory: any(map(MASK_DIRECTORY_NAME.fullmatch, directory.relative_to(root).parts))
    )
    for path in paths:
        stem = _MASK_AFFIX.sub("", path.stem)
        if stem != path.stem or is_mask_directory(path.parent):
            mask_stems[path] = stem
        else:
            images[stem].append(path)
            siblings[path.parent, stem].append(path)
    candidates_by_path = {path: images[stem] for path, stem in mask_stems.items()}
    candidates_by_path |= {
        path: group for group in siblings.values() if len(group) > 1 for path in group
    }
    has_few_levels = cache(_has_few_levels)
    return {
        path
        for path, group in candidates_by_path.items()
        if group and has_few_levels(path) and not all(map(has_few_levels, group))
    }


def _has_few_levels(path: Path) -> bool:
    try:
        samples = read_samples(path, min_side=64)
    except UnreadableImageError:
        return False
    counts = np.sort(np.unique_counts(samples.sum(axis=2, dtype=np.float32)).counts)
    return bool(counts[-_MAX_LEVEL_COUNT:].sum() >= _MIN_COVERED_FRACTION * counts.sum())
