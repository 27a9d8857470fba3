"""Inferring the label and pixel columns of a CSV file from its first rows."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import zip_longest

from patchwire.errors import InputError
from patchwire.model.messages import format_names

from .labels import INDEX_COLUMN_NAME, drop_coordinate_columns, find_label_column, is_split_column
from .pixels import find_square_shape

type Row = list[str]

# Column names that give x before y, such as x3_y5 or col3_row5.
_COLUMN_FIRST_NAME = re.compile(r"(.*[^a-z])?(x|c|col|column)\W*#[\W_]*(y|r|row)\W*#\W*")


class MissingLabelsError(InputError):
    """A table has pixel columns but no label column."""


@dataclass(frozen=True)
class CsvSchema:
    first_data_row: int
    column_count: int
    pixel_columns: list[int]  # in raster order
    # The label column or, if that is ambiguous, the columns before and after the pixels:
    # one is the label, and the other is one more pixel.
    label_columns: tuple[int, ...]
    shape: tuple[int, ...] | None = None  # if the column names give it
    split_column: int | None = None  # the column that assigns each row to a split


def parse_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def infer_schema(rows: list[Row], subject: object) -> CsvSchema:
    rows = [[cell.strip() for cell in row] for row in rows]
    first_data_row = next((i for i, row in enumerate(rows) if _is_data_row(row)), None)
    if first_data_row is None:
        raise InputError(
            f"{subject} has no rows of pixels. Each row needs a label, and a number for each pixel."
        )
    data_rows = [row for row in rows[first_data_row:] if any(row)]
    column_count = Counter(map(len, data_rows)).most_common(1)[0][0]
    cells = list(zip_longest(*data_rows, fillvalue=""))[:column_count]
    headers = [row for row in rows[:first_data_row] if len(set(row)) > column_count / 2]
    if not headers:
        nonempty_columns = [column for column in range(column_count) if any(cells[column])]
        split = next(
            (column for column in nonempty_columns if is_split_column("", cells[column])), None
        )
        nonempty_columns = [column for column in nonempty_columns if column != split]
        return CsvSchema(
            first_data_row,
            column_count,
            *_infer_columns_by_position(nonempty_columns, cells, subject),
            split_column=split,
        )

    names = [name.casefold().removeprefix("# ").removesuffix(".0") for name in headers[-1]]
    if len(names) == column_count - 1:  # R gives its index column no name at all
        names.insert(0, "")
    if len(names) < column_count or any(names[column_count:]):
        raise InputError(
            f"{subject} has {len(names):,} column names, but rows of {column_count:,} cells."
        )
    candidate_columns = [
        column for column in range(column_count) if not INDEX_COLUMN_NAME.fullmatch(names[column])
    ]
    candidate_columns = drop_coordinate_columns(candidate_columns, names)
    label = find_label_column(candidate_columns, names)
    split = next(
        (c for c in candidate_columns if c != label and is_split_column(names[c], cells[c])), None
    )
    candidate_columns = [column for column in candidate_columns if column != split]
    return replace(
        _infer_schema_from_names(first_data_row, candidate_columns, names, cells, subject),
        split_column=split,
    )


def _infer_schema_from_names(
    first_data_row: int,
    candidate_columns: list[int],
    names: Row,
    cells: list[tuple[str, ...]],
    subject: object,
) -> CsvSchema:
    column_count = len(cells)
    pixels, shape = _find_pixel_columns(candidate_columns, names)
    other_columns = sorted(set(candidate_columns) - set(pixels))
    label = find_label_column(other_columns, names)
    if label is not None:
        numeric_columns = [
            column for column in other_columns if column != label and _is_numeric(cells[column])
        ]
        if pixels and numeric_columns and not (shape or find_square_shape(len(pixels))):
            raise InputError(
                f"{subject} has {len(pixels):,} numbered columns, which form no square image. "
                "If these are pixels too, name them alike: "
                f"{format_names([names[column] for column in numeric_columns])}."
            )
        return CsvSchema(first_data_row, column_count, pixels or numeric_columns, (label,), shape)
    if not (pixels and (shape or find_square_shape(len(pixels)))):
        return CsvSchema(
            first_data_row,
            column_count,
            *_infer_columns_by_position(pixels or candidate_columns, cells, subject),
        )
    if len(other_columns) > 1:
        raise InputError(
            f"{subject} does not say which column holds the labels: "
            f"{format_names([names[column] for column in other_columns])}. "
            "Name that column 'label'."
        )
    if not other_columns:
        raise MissingLabelsError(f"{subject} has pixels, but no column of labels.")
    return CsvSchema(first_data_row, column_count, pixels, (other_columns[0],), shape)


def _is_data_row(row: Row) -> bool:
    """Whether `row` is mostly numbers, other than a header of consecutive column indices."""
    numbers = [value for value in map(parse_number, row) if value is not None]
    if len(numbers) < 4 or len(numbers) < sum(map(bool, row)) / 2:
        return False
    unique_values = set(numbers)
    is_sequence = any(
        unique_values == set(range(start, start + len(unique_values))) for start in (0, 1)
    )
    return not (is_sequence and len(unique_values) >= len(numbers) - 1)


def _is_numeric(cells: tuple[str, ...]) -> bool:
    return sum(parse_number(cell) is not None for cell in cells) > len(cells) / 2


def _find_pixel_columns(columns: list[int], names: Row) -> tuple[list[int], tuple[int, ...] | None]:
    """Return the columns that match the most common numbered name pattern, in numeric order."""
    patterns = {column: re.sub(r"[\s_]*\d{1,9}", "#", names[column]) for column in columns}
    for pattern, count in Counter(patterns.values()).most_common(1):
        if "#" in pattern and count > len(columns) / 2:
            step = -1 if _COLUMN_FIRST_NAME.fullmatch(pattern) else 1
            coordinates = {
                column: tuple(map(int, re.findall(r"\d{1,9}", names[column])))[::step]
                for column in columns
                if patterns[column] == pattern
            }
            shape = tuple(len(set(axis)) for axis in zip(*coordinates.values(), strict=False))
            # Names such as 1x1 to 28x28 give the shape.
            is_grid = len(shape) == 2 and 1 < shape[0] < count == shape[0] * shape[1]
            return sorted(coordinates, key=coordinates.__getitem__), shape if is_grid else None
    return [], None


def _infer_columns_by_position(
    columns: list[int], cells: list[tuple[str, ...]], subject: object
) -> tuple[list[int], tuple[int, ...]]:
    """Return the pixel and label columns. Without names, the pixels must form a square image."""

    def has_unique_values(column: int) -> bool:
        return len(set(cells[column])) == len(cells[column]) > 1

    numeric_columns = [column for column in columns if _is_numeric(cells[column])]
    text_columns = sorted(set(columns) - set(numeric_columns))
    if len(text_columns) > 1:
        text_columns = [
            column for column in text_columns if not has_unique_values(column)
        ] or text_columns
    if len(text_columns) > 1:
        raise InputError(
            f"{subject} has {len(text_columns)} columns of text and no header. "
            "Add a header that names one of them 'label'."
        )
    alternatives = [numeric_columns]
    if numeric_columns and has_unique_values(numeric_columns[0]):
        alternatives.append(numeric_columns[1:])
    # Text that never repeats is a file name, and not the label, if a number can be that.
    if not text_columns or has_unique_values(text_columns[0]):
        for selected in alternatives:
            if find_square_shape(len(selected) - 1):
                return selected[1:-1], (selected[0], selected[-1])
    for selected in alternatives:
        if text_columns and find_square_shape(len(selected)):
            return selected, (text_columns[0],)
    if not text_columns and find_square_shape(len(numeric_columns)):
        raise MissingLabelsError(f"{subject} has pixels, but no column of labels.")
    raise InputError(
        f"{subject} has {len(numeric_columns):,} columns of numbers, which are not a label and "
        "a square image. "
        "Add a header: 'label' for the label, and 1x1, 1x2, … for each row and column."
    )
