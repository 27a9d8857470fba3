"""Image files with a table that gives the label of each."""

import csv
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np

from patchwire.errors import InputError
from patchwire.model.messages import format_names
from patchwire.model.preprocessing.image_io import (
    SUFFIXES,
    has_image_format,
    is_image_file,
    list_files_recursively,
)

from .csv_schema import Row, parse_number
from .image_files import describe_skipped_files, expand_pages
from .labels import (
    INDEX_COLUMN_NAME,
    MISSING_LABEL,
    drop_coordinate_columns,
    find_label_column,
    is_split_column,
    normalise_labels,
    parse_split_column,
)
from .samples import Samples, describe_skipped
from .splits import Splits, find_split_name, partition_rows
from .table import SEPARATORS, open_lines

_TABLE_NAME = re.compile(r".*\.(csv|tsv|jsonl)(\.gz)?", re.IGNORECASE)
_FILE_COLUMN_NAME = re.compile(r".*(file|path|image|img|name).*|id([ _]?code)?|.*[ _]id")
_MIN_PIXEL_COLUMNS = 16


class ImageIndex:
    """Finds the image under `root` that a table cell names."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[Path]:
        return list_files_recursively(self.root)

    @cached_property
    def _images_by_name(self) -> dict[str, list[Path]]:
        images = defaultdict(list)
        for path in self.files:
            if is_image_file(path):
                for name in {path.name, path.stem}:
                    images[name].append(path)
        return dict(images)

    def find_images(self, cell: str, split: str | None = None) -> list[Path]:
        """Return the best matches: by trailing path components, then by `split`, then by depth."""
        parts = cell.replace("\\", "/").split("/")

        def rank_match(path: Path) -> tuple[int, bool, bool]:
            directories = self.get_directories(path)
            pairs = zip(reversed(directories), reversed(parts[:-1]), strict=False)
            in_split = split is not None and self.get_split(path) == split
            return sum(a == b for a, b in pairs), in_split, directories == parts[:-1]

        candidates = self._images_by_name.get(parts[-1], [])
        if not candidates or parts[0] in ("", ".."):  # the path may lead outside `root`
            path = self.root / "/".join(parts)
            if _has_image_suffix(cell) and path.is_file():
                return [path]
        if len(candidates) < 2:
            return candidates
        best_rank = max(map(rank_match, candidates))
        return [path for path in candidates if rank_match(path) == best_rank]

    def get_directories(self, path: Path) -> list[str]:
        """Return the names of the directories between `root` and `path`."""
        return list(Path(os.path.relpath(path, self.root)).parts[:-1])

    def get_split(self, path: Path) -> str | None:
        """Return the split that a directory between `root` and `path` is named for."""
        return next(filter(None, map(find_split_name, self.get_directories(path))), None)


@dataclass(frozen=True)
class LabelTable:
    path: Path
    file_names: list[str]
    labels: list[str] | None  # None if there is no label column
    split_names: list[str | None]
    other_columns: list[str]
    is_label_explicit: bool  # the label column is named as one, or the labels are one-hot

    @property
    def rows(self) -> Iterable[tuple[str, str, str | None]]:
        """The file name, label and split of each labelled row."""
        return zip(self.file_names, self.labels or (), self.split_names, strict=False)


def read_table(path: Path, index: ImageIndex) -> LabelTable | None:
    """Return None unless a column of `path` names image files."""
    with open_lines(path) as (head, lines):
        head = [line for line in head if line.strip()]
        if ".jsonl" in path.suffixes:
            rows = _parse_json_lines(lines, path)
        else:
            if _has_pixels(head):
                return None
            # Title lines come first and need have no separator.
            tail = head[len(head) // 2 :]
            separator = next((s for s in SEPARATORS if all(s in line for line in tail)), ",")
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    rows = [[cell.strip() for cell in row] for row in rows if any(map(str.strip, row))]
    width = max((sum(map(bool, row)) for row in rows[-20:]), default=0)
    while rows and width > 1 and sum(map(bool, rows[0])) == 1 and not _has_image_suffix(rows[0][0]):
        if len(rows[0]) > 1 and not rows[0][0]:  # a header whose index column has no name
            break
        del rows[0]  # a title line
    if len(rows) < 2:
        return None
    columns = [list(column) for column in zip_longest(*rows, fillvalue="")]
    if (file_column := _find_file_column(columns, index)) is None:
        return None
    first_cell = columns[file_column][0]
    has_header = not (_has_image_suffix(first_cell) or index.find_images(first_cell))
    header = [
        column.pop(0) if has_header else f"column {i + 1}" for i, column in enumerate(columns)
    ]
    names = [name.casefold() for name in header]
    candidate_columns = [
        column
        for column, name in enumerate(names)
        if column != file_column and any(columns[column]) and not INDEX_COLUMN_NAME.fullmatch(name)
    ]
    label = find_label_column(drop_coordinate_columns(candidate_columns, names), names)
    split = next(
        (c for c in candidate_columns if c != label and is_split_column(names[c], columns[c])), None
    )
    candidate_columns = [column for column in candidate_columns if column != split]
    labels = _decode_one_hot(
        [columns[c] for c in candidate_columns], [header[c] for c in candidate_columns]
    )
    if labels is None and label is not None:
        labels = columns[label]
    is_label_explicit = labels is not None
    if (
        labels is None
        and len(candidate_columns := drop_coordinate_columns(candidate_columns, names)) == 1
    ):
        labels = columns[candidate_columns[0]]
    split_cells = [""] * len(columns[file_column]) if split is None else columns[split]
    table_split = find_split_name(path.name)
    split_names = [name or table_split for name in parse_split_column(split_cells, path)]
    other_names = [header[column] for column in candidate_columns]
    return LabelTable(
        path, columns[file_column], labels, split_names, other_names, is_label_explicit
    )


def find_tables(files: list[Path], index: ImageIndex) -> list[LabelTable]:
    """Return the label tables among `files`. A competition's sample submission is not one."""
    paths = [
        p for p in files if _TABLE_NAME.fullmatch(p.name) and "submission" not in p.name.lower()
    ]
    tables = []
    for path in filter(Path.is_file, paths):
        try:
            table = read_table(path, index)
        except InputError:
            if len({file.parent for file in index.files if has_image_format(file)}) == 1:
                raise
            continue  # class directories need no table, and their reader counts this file
        if table and any(map(index.find_images, table.file_names)):
            tables.append(table)
    return tables


def overrides_directories(tables: list[LabelTable], index: ImageIndex) -> bool:
    """Whether `tables` give labels or splits that the images' directories do not."""
    directories = {path.parent for path in index.files if has_image_format(path)}
    if len(directories) < 2 or all(find_split_name(path.name) for path in directories):
        return True
    rows = {
        (paths[0], label, split)
        for table in tables
        if table.is_label_explicit
        for cell, label, split in table.rows
        if len(paths := index.find_images(cell, split)) == 1 and label
    }
    if len({split for *_, split in rows}) > 1 and not any(index.get_split(p) for p, *_ in rows):
        return True
    directory_labels = [(index.get_directories(path), label) for path, label, _ in rows]
    label_count = len({label for _, label in directory_labels})
    for depth in range(min((len(names) for names, _ in directory_labels), default=0)):
        pairs = {(names[depth], label) for names, label in directory_labels}
        if len(pairs) == label_count == len({name for name, _ in pairs}):
            return False  # the directories at this depth are the classes
    return bool(rows)


def create_splits(tables: list[LabelTable], index: ImageIndex) -> Splits:
    """Label the images of `index` from `tables`, and count every row and file left out."""
    labelled = [table for table in tables if table.labels]
    if not labelled:
        raise InputError(
            f"{tables[0].path} names image files, but not which column holds their labels: "
            f"{format_names(tables[0].other_columns) or 'it has no other'}. "
            "Name that column 'label'."
        )
    table_splits = [find_split_name(table.path.name) for table in labelled]
    if len(labelled) > 1 and (None in table_splits or len(set(table_splits)) < len(labelled)):
        raise InputError(
            f"{index.root} has several label tables: "
            f"{format_names([t.path.name for t in labelled])}. "
            "Give one of them as DATA, or name them train and test."
        )
    rows, warnings = _match_rows(labelled, index)
    if not rows:
        raise InputError(
            f"{labelled[0].path} labels no image under {index.root}. {' '.join(warnings)}"
        )
    paths, (cells, split_names) = list(rows), map(list, zip(*rows.values(), strict=True))
    if not any(split_names) and all(directory_splits := list(map(index.get_split, paths))):
        split_names = directory_splits
    warnings.insert(0, f"Labels are from {format_names([table.path.name for table in labelled])}.")
    used = {*paths, *(table.path for table in labelled)}
    unused = [path for path in index.files if path not in used]
    warnings += describe_skipped_files("that no row labels", unused, index.root)
    labels = normalise_labels(cells)

    def read_rows(mask: np.ndarray) -> Samples:
        selected = np.array(paths, object)[mask].tolist()
        pages, page_labels, page_warnings = expand_pages(
            selected, labels[mask].tolist(), index.root
        )
        return Samples.from_labels(pages, page_labels, labelled[0].path).add_warnings(
            *page_warnings
        )

    return partition_rows(read_rows, split_names).add_warnings(*warnings)


def _match_rows(
    tables: list[LabelTable], index: ImageIndex
) -> tuple[dict[Path, tuple[str, str | None]], list[str]]:
    """Return the label and split of each image, and warnings that count the rows left out."""
    entries: dict[Path, list[tuple[str, str | None]]] = defaultdict(list)
    skipped = defaultdict(list)
    for table in tables:
        for cell, label, split in table.rows:
            paths = index.find_images(cell, split)
            if MISSING_LABEL.fullmatch(label):
                skipped["that do not have exactly one label"].append(cell)
            elif not paths:
                skipped["whose image file is missing"].append(cell)
            elif len(paths) > 1:
                raise InputError(
                    f"{table.path} names {cell!r}, which matches {paths[0]} and {paths[1]}. "
                    "Give each image's path relative to the table."
                )
            else:
                entries[paths[0]].append((label, split))
    rows = {}
    for path, (first, *repeats) in entries.items():
        if any(label != first[0] for label, _ in repeats):
            skipped["that give one image different labels"] += [path.name] * (len(repeats) + 1)
        else:
            rows[path] = first
            skipped["that repeat an earlier row's image"] += [path.name] * len(repeats)
    return rows, [
        n for reason, cells in skipped.items() for n in describe_skipped(reason, cells, "row")
    ]


def _parse_json_lines(lines: Iterable[str], path: Path) -> list[Row]:
    try:
        records = [dict(json.loads(line)) for line in lines if line.strip()]
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} must have one JSON object on each line: {error}.") from error
    keys = list(dict.fromkeys(key for record in records for key in record))
    return [keys, *([str(r[k]) if r.get(k) is not None else "" for k in keys] for r in records)]


def _has_pixels(lines: list[str]) -> bool:
    """Whether `lines` have many numbers that are not a one-hot label."""

    def is_pixel_row(line: str) -> bool:
        numbers = [n for n in map(parse_number, re.split(r'[\s,;|"]+', line)) if n is not None]
        return len(numbers) >= _MIN_PIXEL_COLUMNS and sum(map(bool, numbers)) > 2

    return sum(map(is_pixel_row, lines[1:][-10:])) > len(lines[1:][-10:]) / 4


def _has_image_suffix(cell: str) -> bool:
    return f".{cell.rpartition('.')[2].lower()}" in SUFFIXES and "." in cell


def _find_file_column(columns: list[Row], index: ImageIndex) -> int | None:
    """Find file names by their suffix or, in a column named as such, by matching them to files."""
    for position, (_, *cells) in enumerate(columns):
        if sum(map(_has_image_suffix, cells)) > len(cells) / 2:
            return position
    for position, (name, *cells) in enumerate(columns):
        if not _FILE_COLUMN_NAME.fullmatch(name.casefold()):
            continue
        if sum(bool(index.find_images(cell)) for cell in set(cells)) > len(cells) / 2:
            return position
    return None


def _decode_one_hot(columns: list[Row], names: list[str]) -> list[str] | None:
    """Return each row's one name, or "" if it has none or several; None if not one-hot."""
    if len(columns) < 2 or not {parse_number(cell) for c in columns for cell in set(c)} <= {0, 1}:
        return None
    is_set = np.array([[parse_number(cell) == 1 for cell in column] for column in columns]).T
    is_single = is_set.sum(axis=1) == 1
    if is_single.mean() <= 0.5:
        return None
    return np.where(is_single, np.array(names)[is_set.argmax(axis=1)], "").tolist()
