"""CSV tables with a label and the pixels of one image in each row."""

import csv
import io
import json
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from patchwire import progress
from patchwire.errors import InputError
from patchwire.model.limits import check_bytes

from . import emnist
from .compression import open_decompressed
from .csv_schema import CsvSchema, MissingLabelsError, Row, infer_schema, parse_number
from .labels import MISSING_LABEL, normalise_labels, parse_split_cell
from .pixels import convert_to_images, find_square_shape
from .samples import Samples
from .splits import Splits, partition_rows

SEPARATORS = "\t;|, "  # a comma may be a decimal mark, so the rarer ones come first
_MAX_LINE_LENGTH = 2**24
_HEAD_LINE_COUNT, _HEAD_CHARACTER_COUNT = 40, 2**22
_CELLS_PER_BATCH = 2**20
_MIN_PACKED_PIXELS = 16


class _PixelValueCache(dict[str, float]):
    """Maps a cell's text to its value, and parses each distinct text once."""

    def __missing__(self, cell: str) -> float:
        value = parse_number(cell)
        if value is None or not 0 <= value <= 255:
            description = repr(cell[:20]) if cell.strip() else "an empty cell"
            raise ValueError(f"has {description} where a pixel should be: 0 to 255, or 0.0 to 1.0")
        if len(self) < 2**16:
            self[cell] = value
        return value


def lacks_labels(path: Path) -> bool:
    try:
        with _open_table(path):
            return False
    except MissingLabelsError:
        return True


def find_splits(path: Path) -> Splits:
    """A table with a split column is read eagerly, since its rows determine the splits."""
    with _open_table(path) as (schema, _):
        has_split_column = schema.split_column is not None
    if not has_split_column:
        return Splits(lambda: _create_samples(path, *_read_rows(path)[:2]))
    images, labels, split_names = _read_rows(path)
    return partition_rows(
        lambda mask: _create_samples(path, images[mask], labels[mask]), split_names
    )


def _create_samples(path: Path, images: np.ndarray, labels: np.ndarray) -> Samples:
    return emnist.apply_conventions(Samples.from_labels(images, labels, path), path)


def _read_rows(path: Path) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return each row's image, label and, if there is a split column, split name."""
    split_names: list[str] = []
    values = _PixelValueCache()
    blocks: list[np.ndarray] = []
    label_cells: list[list[str]] = []
    with _open_table(path) as (schema, rows), progress.track_task(f"Reading {path.name}"):
        get_pixel_cells, pixel_count = itemgetter(*schema.pixel_columns), len(schema.pixel_columns)

        def parse_rows() -> Iterator[np.ndarray]:
            for row in rows:
                if not any(map(str.strip, row)):
                    continue
                if len(row) <= last_used_column or any(map(str.strip, row[schema.column_count :])):
                    raise ValueError(
                        f"has {len(row):,} cells, but most have {schema.column_count:,}"
                    )
                label_cells.append([row[column].strip() for column in schema.label_columns])
                for cell in filter(MISSING_LABEL.fullmatch, label_cells[-1]):
                    raise ValueError(f"has {repr(cell) if cell else 'nothing'} for its label")
                if schema.split_column is not None:
                    if not (split := parse_split_cell(cell := row[schema.split_column].strip())):
                        raise ValueError(f"has the split {cell!r}, not train, validation or test")
                    split_names.append(split)
                yield np.fromiter(
                    map(values.__getitem__, get_pixel_cells(row)), np.float32, pixel_count
                )

        last_used_column, images = (
            max(*schema.pixel_columns, *schema.label_columns, schema.split_column or 0),
            parse_rows(),
        )
        while batch := list(islice(images, _CELLS_PER_BATCH // pixel_count + 1)):
            blocks.append(_cast_to_uint8_if_exact(np.stack(batch)))
    labels, pixels = np.array(label_cells, np.object_).T, np.concatenate(blocks)
    del blocks
    if len(labels) == 2:
        labels, pixels = _select_label_column(labels, pixels, path)
    pixels = pixels.reshape(-1, *schema.shape) if schema.shape else pixels
    return (
        convert_to_images(pixels, path),
        _parse_class_names(labels[0].tolist(), path),
        split_names,
    )


@contextmanager
def open_lines(path: Path) -> Iterator[tuple[list[str], Iterator[str]]]:
    """Yield the first few lines of a text file, and an iterator over all of its lines."""
    check_bytes(path.stat().st_size, path)
    with open_decompressed(path) as file:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        lines = _iterate_lines(io.TextIOWrapper(file, encoding, newline=""), path)
        head: list[str] = []
        while len(head) < _HEAD_LINE_COUNT and sum(map(len, head)) < _HEAD_CHARACTER_COUNT:
            if not (line := next(lines, "")):
                break
            head.append(line)
        try:
            yield head, chain(head, lines)
        except csv.Error as error:
            raise InputError(f"{path} is not a CSV table: {error}.") from error


@contextmanager
def _open_table(path: Path) -> Iterator[tuple[CsvSchema, Iterator[Row]]]:
    """Yield the schema and the data rows. A ValueError becomes an InputError with its line."""
    with open_lines(path) as (head, lines):
        separator, packed_column, pixel_count = _find_packed_column(head) or (
            _detect_separator(head),
            0,
            0,
        )
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows: Iterable[Row] = reader
        head_rows: Iterable[Row] = csv.reader(head, delimiter=separator, skipinitialspace=True)
        if pixel_count:
            head_rows, rows = (
                _unpack_rows(part, packed_column, pixel_count) for part in (head_rows, rows)
            )
        try:
            schema = infer_schema(list(head_rows), path)
            if len(schema.pixel_columns) < 2:
                raise InputError(f"{path} has no columns of pixels.")
            yield schema, islice(rows, schema.first_data_row, None)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{path}: line {reader.line_num:,} {error}.") from error


def _split_packed_cell(cell: str) -> list[str]:
    return cell.strip("[] ").replace(", ", " ").split()


def _find_packed_column(head: list[str]) -> tuple[str, int, int] | None:
    """Return the separator, column and pixel count if each image is one cell, as in FER2013."""
    for separator in SEPARATORS.strip():
        with suppress(csv.Error):
            rows = [row for row in csv.reader(head, delimiter=separator) if any(row)]
            if len(rows) < 2 or not 1 < len(rows[-1]) == len(rows[0]) < _MIN_PACKED_PIXELS:
                continue
            for column, cell in enumerate(rows[-1]):
                values = _split_packed_cell(cell)
                is_image = find_square_shape(len(values)) and None not in map(parse_number, values)
                if is_image and len(values) >= _MIN_PACKED_PIXELS:
                    return separator, column, len(values)
    return None


def _unpack_rows(rows: Iterable[Row], column: int, pixel_count: int) -> Iterator[Row]:
    """Replace the cell in `column` with one cell for each pixel."""
    for index, row in enumerate(rows):
        if any(row) and len(row) > column:
            values = _split_packed_cell(row[column])
            if index == 0 and len(values) < _MIN_PACKED_PIXELS:
                values = [f"pixel{pixel_index}" for pixel_index in range(pixel_count)]
            row[column : column + 1] = values
        yield row


def _iterate_lines(text: io.TextIOWrapper, path: Path) -> Iterator[str]:
    character_count = 0
    try:
        while line := text.readline(_MAX_LINE_LENGTH):
            check_bytes(character_count := character_count + len(line), path)
            if len(line) == _MAX_LINE_LENGTH:
                raise InputError(f"{path} has a line of over {_MAX_LINE_LENGTH:,} characters.")
            yield line
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in the UTF-8 encoding. If it is a table, save it as CSV UTF-8."
        ) from error


def _detect_separator(head: list[str]) -> str:
    longest_lines = sorted(head, key=len)[-5:] or [""]
    for separator in SEPARATORS:
        if statistics.median_high(line.count(separator) for line in longest_lines) >= 4:
            return separator
    return ","


def _cast_to_uint8_if_exact(values: np.ndarray) -> np.ndarray:
    integers = values.astype(np.uint8)
    return integers if np.array_equal(integers, values) else values


def _select_label_column(
    label_cells: np.ndarray, pixels: np.ndarray, path: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Decide whether the label is first or last: adjacent pixels have similar distributions."""
    first, last = np.array(
        [[parse_number(cell) for cell in end] for end in label_cells], np.float32
    )
    if np.isnan([first, last]).any():
        end, row = np.argwhere(np.isnan([first, last]))[0]
        raise InputError(
            f"{path} has {label_cells[end, row][:20]!r} in a column of numbers, "
            f"in image {row + 1:,}."
        )

    def compute_distance(column: np.ndarray, neighbour: np.ndarray) -> float:
        """Return the Kolmogorov-Smirnov distance, or 0 if `column` is not all integers."""
        ranks = [
            np.searchsorted(np.sort(values), np.union1d(column, neighbour), side="right")
            for values in (column, neighbour)
        ]
        return abs(ranks[0] - ranks[1]).max() / len(column) * np.array_equal(column, column.round())

    first_distance, last_distance = (
        compute_distance(first, pixels[:, 0]),
        compute_distance(last, pixels[:, -1]),
    )
    sampling_error = min(len(first) ** -0.5, 0.2)
    if (
        max(first_distance, last_distance)
        <= 2 * min(first_distance, last_distance) + sampling_error
    ):
        raise InputError(
            f"{path} does not show whether its first or its last column holds the labels. "
            "Add a header that names that column 'label'."
        )
    if first_distance > last_distance:
        return label_cells[:1], np.column_stack([pixels, _cast_to_uint8_if_exact(last)])
    return label_cells[1:], np.column_stack([_cast_to_uint8_if_exact(first), pixels])


def _parse_class_names(cells: list[str], path: Path) -> np.ndarray:
    counts = Counter(cells)
    words = [cell for cell in counts if parse_number(cell) is None]
    if len(words) == 1 and counts[words[0]] == 1 and len(cells) > len(counts):
        raise InputError(f"{path} has numbers for labels, but {words[0][:20]!r} for one image.")
    return normalise_labels(cells)
