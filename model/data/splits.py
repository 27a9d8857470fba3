"""The training and test splits of a data set, and the names that denote them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import override

import numpy as np

from patchwire.errors import InputError

from .samples import Samples

type SplitReader = Callable[[], Samples]

SPLIT_WORDS = {
    "train": "train|training|trainset",
    "test": "test|testing|testset|t10k",
    "validation": "val|valid|validation",
}
SPLIT_WORD = re.compile("|".join(sorted("|".join(SPLIT_WORDS.values()).split("|"), reverse=True)))


@dataclass(frozen=True)
class SkippedSplit:
    """A split that is neither trained on nor scored. Its string form is a warning for the user."""

    description: str
    reason: str
    read: SplitReader

    @cached_property
    def image_count(self) -> int | None:
        """``None`` if the split is invalid, which must not prevent the use of the others."""
        try:
            return len(self.read())
        except InputError:
            return None

    @override
    def __str__(self) -> str:
        size = "unreadable" if self.image_count is None else f"{self.image_count:,} image(s)"
        return f"Skipped {self.description} ({size}): {self.reason}."


@dataclass(frozen=True)
class Splits:
    """Readers that load each split on demand. A set with no test split has only ``train``."""

    train: SplitReader
    test: SplitReader | None = None

    def add_warnings(self, *warnings: str | SkippedSplit) -> Splits:
        """Return splits whose samples also carry `warnings`, which are formatted at that time."""

        def read_split(reader: SplitReader) -> Samples:
            return reader().add_warnings(*map(str, warnings))

        return Splits(partial(read_split, self.train), self.test and partial(read_split, self.test))


def find_split_name(name: str) -> str | None:
    """Return the split that a name such as ``x_train`` or ``t10k-labels`` denotes, if any."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    for split, pattern in SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])[xy]?({pattern})[xy]?(?![a-z])", words):
            return split
    return None


def choose_splits(readers: Mapping[str | None, SplitReader]) -> Splits:
    """The validation split replaces a missing split, and a single split is the training split."""
    train, *rest = (s for s in ("train", None, "validation", "test") if s in readers)
    test = next((s for s in ("test", "validation") if s in rest), None)
    reason = "only one training and one test split are used"
    skipped_splits = [
        SkippedSplit(f"the {split or 'unnamed'} split", reason, readers[split])
        for split in rest
        if split is None or split != test
    ]
    return Splits(readers[train], readers[test] if test else None).add_warnings(*skipped_splits)


def partition_rows(
    read_rows: Callable[[np.ndarray], Samples], split_names: Sequence[str | None]
) -> Splits:
    """Divide rows by `split_names`. `read_rows` takes a Boolean mask of the rows to read."""
    names = np.array(split_names, object)
    return choose_splits({split: partial(read_rows, names == split) for split in set(split_names)})
