"""Every CSV dialect gives the same images and labels, and invalid tables raise InputError."""

import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patchwire.errors import InputError
from patchwire.model import load_data
from patchwire.model.preprocessing.intensity import IntensityRange

IMAGE_COUNT = 30
WORDS = ["zéro", "один", "二", "three, or so", 'fo"ur', "five", "six", "seven", "eight", "nine"]


def read_table(path):
    samples = load_data(path).splits.train()
    return samples.sources, [samples.classes[label] for label in samples.labels]


def write_table(path, rows, separator=",", encoding="utf-8", **dialect):
    csv.writer(text := io.StringIO(), delimiter=separator, **dialect).writerows(rows)
    path.write_bytes(text.getvalue().encode(encoding))
    return path


@pytest.fixture(scope="module")
def small_digits(digits):
    images, labels = digits
    return images[:IMAGE_COUNT, 2:26:3, 2:26:3], labels[:IMAGE_COUNT].tolist()


@pytest.fixture
def rows(small_digits):
    body = [[label, *image.ravel().tolist()] for image, label in zip(*small_digits, strict=True)]
    return [["label", *(f"pixel{n}" for n in range(64))], *body]


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    header=st.sampled_from([None, "pixel{}", "Pixel {}", "{}", "P_{:04}"]),
    label_name=st.sampled_from(["label", "LABEL", "Class", "y", "chiffre"]),
    order=st.sampled_from(["label first", "label last", "shuffled"]),
    index=st.sampled_from([None, "", "Unnamed: 0", "ID"]),
    title=st.sampled_from([None, "Digits of 2024, first batch", "sep=;"]),
    number_format=st.sampled_from(["integer", "float", "fraction", "decimal comma"]),
    has_text_labels=st.booleans(),
    has_empty_rows=st.booleans(),
    is_gzipped=st.booleans(),
)
def test_every_dialect_gives_the_same_samples(small_digits, tmp_path_factory, **options):
    images, labels = small_digits
    names = [WORDS[label] if options["has_text_labels"] else str(label) for label in labels]
    format_pixel = {
        "integer": int,
        "float": float,
        "fraction": lambda level: round(level / 255, 5),
        "decimal comma": lambda level: f"{level / 255:.5f}".replace(".", ","),
    }[options["number_format"]]
    rows = [
        [n, *map(format_pixel, image.ravel().tolist())]
        for image, n in zip(images, names, strict=True)
    ]
    if options["header"]:
        rows.insert(0, [options["label_name"], *map(options["header"].format, range(64))])
    if options["order"] == "label last":
        rows = [[*row[1:], row[0]] for row in rows]
    elif options["order"] == "shuffled" and options["header"]:
        order = np.random.default_rng(0).permutation(65)
        rows = [[row[column] for column in order] for row in rows]
    if options["index"] is not None:
        index_cells = [options["index"]] * bool(options["header"]) + list(range(IMAGE_COUNT))
        rows = [[index_cell, *row] for index_cell, row in zip(index_cells, rows, strict=True)]
    if options["has_empty_rows"]:
        rows = [[], *rows[:5], [""] * len(rows[0]), *rows[5:], [], []]
    if options["title"]:
        rows.insert(0, [options["title"]])
    path = tmp_path_factory.getbasetemp() / "table.csv"
    dialect = {"lineterminator": options["line_end"], "quoting": options["quoting"]}
    write_table(path, rows, options["separator"], options["encoding"], **dialect)
    if options["is_gzipped"]:
        path.write_bytes(gzip.compress(path.read_bytes()))

    actual_images, actual_names = read_table(path)
    np.testing.assert_array_equal(IntensityRange().map_images(actual_images)[..., 0], images)
    assert actual_names == names


def test_numpy_savetxt(small_digits, rows, tmp_path):
    np.savetxt(tmp_path / "set.txt", rows[1:])
    images, names = read_table(tmp_path / "set.txt")
    np.testing.assert_array_equal(images[..., 0], small_digits[0])
    assert names == list(map(str, small_digits[1]))


def test_column_names_can_give_a_shape_that_is_not_square(small_digits, tmp_path):
    images = small_digits[0][:, :4]
    header = ["label", *(f"{row}x{column}" for row in range(1, 5) for column in range(1, 9))]
    body = [[label, *image.ravel()] for image, label in zip(images, small_digits[1], strict=True)]
    np.testing.assert_array_equal(
        read_table(write_table(tmp_path / "t.csv", [header, *body]))[0][..., 0], images
    )


@pytest.mark.parametrize("is_planar", [False, True])
def test_interleaved_and_planar_channels(is_planar, tmp_path):
    ramp = np.add.outer(np.arange(8), np.arange(8))[None, ..., None]
    images = ramp + np.random.default_rng(0).integers(200, size=(6, 1, 1, 3))
    flat = (np.moveaxis(images, 3, 1) if is_planar else images).reshape(6, -1)
    path = write_table(tmp_path / "t.csv", [["ab"[n % 2], *row] for n, row in enumerate(flat)])
    np.testing.assert_array_equal(read_table(path)[0], images)


def test_labels_have_one_spelling_but_single_letters_keep_their_case(rows, tmp_path):
    spellings = ["cat", "cat", "CAT", " Cat ", "a", "A", "5", "5.0", "cafe\u0301", "caf\u00e9"]
    body = [[name, *row[1:]] for name, row in zip(spellings, rows[1:], strict=False)]
    _, names = read_table(write_table(tmp_path / "t.csv", [rows[0], *body]))
    assert names == ["cat"] * 4 + ["a", "A", "5", "5", "café", "café"]


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        (0, "", "line 8 has nothing for its label"),
        (0, "#N/A", "line 8 has '#N/A' for its label"),
        (0, "about 5", "numbers for labels, but 'about 5'"),
        (9, "", "line 8 has an empty cell where a pixel"),
        (9, "nan", "line 8 has 'nan' where a pixel"),
        (9, "256", "line 8 has '256' where a pixel"),
        (9, "-0.4", "line 8 has '-0.4' where a pixel"),
    ],
)
def test_invalid_cell_error_names_the_cell(column, cell, message, rows, tmp_path):
    rows[7][column] = cell
    with pytest.raises(InputError, match=message):
        read_table(write_table(tmp_path / "t.csv", rows))


@pytest.mark.parametrize(
    ("modify_rows", "message"),
    [
        (lambda rows: [], "no rows of pixels"),
        (lambda rows: rows[:1], "no rows of pixels"),
        (lambda rows: [*rows, rows[1][:20]], "line 32 has 20 cells, but most have 65"),
        (lambda rows: [row[1:] for row in rows], "no column of labels"),
        (lambda rows: [row[:-1] for row in rows], "63 pixels in a row"),
        (lambda rows: [[*rows[0][:-1], "last"], *rows[1:]], "name them alike: last"),
        (
            lambda rows: [["a", "b", *rows[0][1:]], *([1, *row] for row in rows[1:])],
            "does not say which column holds the labels: a, b",
        ),
    ],
)
def test_invalid_shape_raises_input_error(modify_rows, message, rows, tmp_path):
    with pytest.raises(InputError, match=message):
        read_table(write_table(tmp_path / "t.csv", modify_rows(rows)))


@pytest.mark.parametrize("seed", range(20))
def test_unidentifiable_label_column_raises_input_error(seed, tmp_path):
    rows = np.random.default_rng(seed).integers(256, size=(200, 17))
    with pytest.raises(InputError, match="first or its last column"):
        read_table(write_table(tmp_path / "t.csv", rows.tolist()))


def test_non_utf8_encoding_raises_input_error(rows, tmp_path):
    rows[1][0] = "café"
    with pytest.raises(InputError, match="save it as CSV UTF-8"):
        read_table(write_table(tmp_path / "t.csv", rows, encoding="cp1252"))


def test_unlabelled_test_table_is_not_a_test_split(rows, tmp_path):
    write_table(tmp_path / "train.csv", rows)
    write_table(tmp_path / "test.csv", [row[1:] for row in rows])
    write_table(tmp_path / "sample_submission.csv", [["ImageId", "Label"], [1, 0]])
    assert load_data(tmp_path).splits.test is None
    write_table(tmp_path / "test.csv", rows[:11])
    assert len(load_data(tmp_path).splits.test()) == 10


def test_test_table_beside_an_unnamed_table_raises_input_error(rows, tmp_path):
    write_table(tmp_path / "digits.csv", rows)
    write_table(tmp_path / "test.csv", rows[:11])
    with pytest.raises(InputError, match=r"test split beside digits\.csv"):
        load_data(tmp_path)


def test_labels_that_parse_as_equal_numbers_stay_distinct(rows, tmp_path):
    codes = ["1E3", "1000", "2E1", "20", "007", "7", "1_0", "10", "1.1", "1.10"]
    body = [[code, *row[1:]] for code, row in zip(codes, rows[1:], strict=False)]
    assert read_table(write_table(tmp_path / "t.csv", [rows[0], *body]))[1] == codes


@pytest.mark.parametrize("name", ["x{x}_y{y}", "y{y}_x{x}", "Col {x} Row {y}", "px_x{x}y{y}"])
def test_column_names_identify_the_axes(name, small_digits, tmp_path):
    images = small_digits[0][:, :4]
    header = ["label", *(name.format(x=x, y=y) for y in range(4) for x in range(8))]
    body = [[label, *image.ravel()] for image, label in zip(images, small_digits[1], strict=True)]
    actual, _ = read_table(write_table(tmp_path / "t.csv", [header, *body]))
    np.testing.assert_array_equal(actual[..., 0], images)


def test_coordinate_columns_are_not_labels(small_digits, rows, tmp_path):
    body = [[index, index % 4, *row] for index, row in enumerate(rows[1:])]
    _, names = read_table(
        write_table(tmp_path / "t.csv", [["x", "y", "symbol", *rows[0][1:]], *body])
    )
    assert names == list(map(str, small_digits[1]))


@pytest.mark.parametrize("layout", ["header", "no header", "FER2013"])
def test_split_column_assigns_rows(layout, small_digits, rows, tmp_path):
    splits = ["Usage", *["Training"] * 20, *["PublicTest", "PrivateTest"] * 5]
    if layout == "FER2013":
        rows = [["emotion", "pixels"], *([row[0], " ".join(map(str, row[1:]))] for row in rows[1:])]
    rows = [[*row, split] for row, split in zip(rows, splits, strict=True)]
    data = load_data(write_table(tmp_path / "t.csv", rows[layout == "no header" :]))
    for samples, expected in (data.splits.train(), slice(20)), (data.splits.test(), slice(20, 30)):
        np.testing.assert_array_equal(samples.sources[..., 0], small_digits[0][expected])
        assert [int(samples.classes[label]) for label in samples.labels] == small_digits[1][
            expected
        ]


def test_unknown_split_error_names_the_line(rows, tmp_path):
    table = [["split", *rows[0]], *(["train", *row] for row in rows[1:] * 2), ["extra", *rows[1]]]
    with pytest.raises(InputError, match="line 62 has the split 'extra'"):
        load_data(write_table(tmp_path / "t.csv", table))
