"""Label cells and column names, for every format that has them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from patchwire.errors import InputError

from .samples import format_class_name
from .splits import SPLIT_WORDS

MISSING_LABEL = re.compile(r"|NA|NaN|nan|NULL|-?inf|#?[Nn]/[Aa]|#[A-Z/0]+[!?]")
INDEX_COLUMN_NAME = re.compile(r"|id|idx|index|row|#|unnamed: ?\d+|(image|row)[ _]?id")

# In order of precedence: a table may have both a "label" and a "class".
_LABEL_COLUMN_NAMES = (
    *("label", "labels", "class", "target", "y", "category", "digit", "character"),
    *("class_name", "classname", "class_id", "classid", "fine_label"),
)
_SPLIT_VALUE = re.compile(rf"(public|private)?[ _]?({'|'.join(SPLIT_WORDS.values())})", re.I)
# How float formatting writes an integer: 5.0, 5,00 or 5.000e+00, but not 1E3 or 007.
_FORMATTED_INTEGER = re.compile(r"[+-]?((0|[1-9]\d{0,14})([.,]0*)?|\d[.,]\d+[eE]\+0\d)")


def drop_coordinate_columns(columns: Iterable[int], names: Sequence[str]) -> list[int]:
    """Remove the columns `x` and `y` if both are present: `y` alone is a label."""
    columns = list(columns)
    has_coordinates = {"x", "y"} <= {names[column] for column in columns}
    return [column for column in columns if not (has_coordinates and names[column] in ("x", "y"))]


def find_label_column(columns: Sequence[int], names: Sequence[str]) -> int | None:
    """Return the one of `columns` whose lower-case name denotes a label."""
    return next((c for name in _LABEL_COLUMN_NAMES for c in columns if names[c] == name), None)


def is_split_column(name: str, cells: Iterable[str]) -> bool:
    """Whether a column is named `split`, or its cells are names such as `train` or `PublicTest`."""
    matches = [bool(_SPLIT_VALUE.fullmatch(value)) for value in set(cells) - {""}]
    if name in ("usage", "set", "subset", "partition"):
        return any(matches)
    return bool(matches) and (name == "split" or all(matches))


def parse_split_cell(cell: str) -> str | None:
    """Return "train", "test" or "validation", or None if `cell` is not a split name."""
    match = _SPLIT_VALUE.fullmatch(cell)
    word = match[2].lower() if match else None
    return next((split for split, words in SPLIT_WORDS.items() if word in words.split("|")), None)


def parse_split_column(cells: Iterable[str], subject: object) -> list[str | None]:
    """As `parse_split_cell` for each cell, but only an empty one may name no split."""
    splits = []
    for cell in cells:
        splits.append(parse_split_cell(cell))
        if cell and not splits[-1]:
            raise InputError(f"{subject} has the split {cell!r}, not train, validation or test.")
    return splits


def normalise_labels(cells: Sequence[str]) -> np.ndarray:
    """Give each label one spelling: 5.0 is 5 and CAT is cat, but A and a stay distinct."""
    canonical_spellings: dict[str, str] = {}
    names = {}
    for cell, _ in Counter(cells).most_common():
        name = format_class_name(cell)
        if _FORMATTED_INTEGER.fullmatch(cell):
            value = float(cell.replace(",", "."))
            name = format_class_name(value) if value.is_integer() else name
        key = unicodedata.normalize("NFKC", name).casefold() if len(name) > 1 else name
        names[cell] = canonical_spellings.setdefault(key, name)
    return np.array([names[cell] for cell in cells], object)
