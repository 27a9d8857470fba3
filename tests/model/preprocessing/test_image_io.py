"""An image file is read as a viewer shows it."""

import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from PIL import ExifTags, Image

from patchwire.errors import InputError
from patchwire.model.preprocessing.image_io import list_images, read_image_size, read_samples
from patchwire.model.preprocessing.preprocessor import Preprocessor

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.Image", "ignore:::PIL.TiffImagePlugin")

GREY = np.random.default_rng(0).integers(256, size=(6, 9), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(256, size=(6, 9, 3), dtype=np.uint8)


COLOUR_MODES = ("RGB", "P", "CMYK", "LA")


def read_rgb(path):
    return Preprocessor((1, 1, 3)).convert_image(path)


@pytest.fixture
def round_trip(tmp_path):
    def save_and_read(image, name="p.png", **options):
        image.save(tmp_path / name, **options)
        return read_rgb(tmp_path / name)[..., slice(3) if image.mode in COLOUR_MODES else 0]

    return save_and_read


def encode_png(width, height, depth, colour_type, rows):
    def encode_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">4sII5B", b"IHDR", width, height, depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(header)
        + encode_chunk(b"IDAT" + data)
        + encode_chunk(b"IEND")
    )


@pytest.mark.parametrize("name", ["p.png", "p.tif", "p.pgm"])
@pytest.mark.parametrize("max_level", [255, 40])
def test_16_bit_samples_are_scaled_by_their_bit_depth(name, max_level, round_trip):
    levels = GREY.clip(max=max_level)
    np.testing.assert_array_equal(
        round_trip(Image.fromarray(levels * np.uint16(257)), name), levels
    )


def test_sixteen_bit_colour(tmp_path):
    (tmp_path / "p.png").write_bytes(
        encode_png(9, 6, 16, 2, (COLOUR * np.uint16(257)).astype(">u2"))
    )
    np.testing.assert_array_equal(read_rgb(tmp_path / "p.png"), COLOUR)


def test_float_tiff(round_trip):
    np.testing.assert_array_equal(
        round_trip(Image.fromarray(GREY / np.float32(255)), "p.tif"), GREY
    )


@pytest.mark.parametrize("name", ["p.png", "p.tif", "p.webp"])
@pytest.mark.parametrize(
    ("tag", "stored"),
    list(
        enumerate(
            [
                *(COLOUR, COLOUR[:, ::-1], COLOUR[::-1, ::-1], COLOUR[::-1]),
                *(COLOUR.swapaxes(0, 1), np.rot90(COLOUR)),
                *(COLOUR[::-1, ::-1].swapaxes(0, 1), np.rot90(COLOUR, -1)),
            ],
            start=1,
        )
    ),
)
def test_orientation_tag_is_applied(tag, stored, name, round_trip, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = tag
    actual = round_trip(Image.fromarray(stored), name, exif=exif, lossless=True)
    np.testing.assert_array_equal(actual, COLOUR)
    assert read_image_size(tmp_path / name) == (6, 9)


@pytest.mark.parametrize("name", ["p.png", "p.gif", "p.bmp"])
def test_palette_is_applied(name, round_trip):
    np.testing.assert_array_equal(round_trip(Image.fromarray(COLOUR).quantize(), name), COLOUR)


def test_cmyk_is_converted_to_rgb(round_trip):
    red = Image.new("CMYK", (8, 8), (0, 255, 255, 0))
    np.testing.assert_allclose(round_trip(red, "p.jpg")[4, 4], (255, 0, 0), atol=2)


@pytest.mark.parametrize(("foreground", "background"), [(0, 255), (255, 0)])
def test_foreground_on_transparent_background_keeps_its_contrast(
    foreground, background, round_trip
):
    is_foreground = GREY > 180
    expected = np.where(is_foreground, foreground, background)
    grey_alpha = np.dstack([np.full_like(GREY, foreground), is_foreground * np.uint8(255)])
    np.testing.assert_array_equal(round_trip(Image.fromarray(grey_alpha))[..., 0], expected)
    indexed = Image.fromarray(is_foreground.astype(np.uint8))
    indexed.putpalette([foreground] * 6)
    np.testing.assert_array_equal(round_trip(indexed, transparency=0)[..., 0], expected)


def test_format_is_detected_from_content(round_trip):
    np.testing.assert_array_equal(round_trip(Image.fromarray(GREY), "p.jpg", format="PNG"), GREY)


def test_postscript_is_never_run(round_trip):
    with pytest.raises(InputError, match="not an image that patchwire can read"):
        round_trip(Image.fromarray(GREY), format="EPS")


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_oversized_header_raises_input_error(side, tmp_path):
    (tmp_path / "p.png").write_bytes(encode_png(side, side, 8, 0, GREY))
    with pytest.raises(InputError, match="over the limit"):
        read_samples(tmp_path / "p.png")


@pytest.mark.parametrize("suffix", ["png", "jpg", "gif", "bmp", "tif", "webp", "ppm"])
def test_corrupt_file_gives_an_image_or_input_error(suffix, tmp_path):
    Image.fromarray(COLOUR).save(path := tmp_path / f"p.{suffix}")
    original, rng = path.read_bytes(), np.random.default_rng(0)
    for length in (0, 10, len(original) // 2):
        path.write_bytes(original[:length])
        with pytest.raises(InputError, match=path.name):
            read_samples(path)
    for offset in rng.integers(len(original), size=60):
        path.write_bytes(original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :])
        with suppress(InputError):
            assert read_samples(path).ndim == 3


def test_directory_expands_to_its_visible_images(tmp_path):
    (tmp_path / "sub").mkdir()
    with pytest.raises(InputError, match="contains no image files"):
        list_images([tmp_path])
    for name in ("b.PNG", "sub/a.jpg", "._b.PNG", "notes.txt"):
        (tmp_path / name).touch()
    assert list_images([tmp_path]) == [tmp_path / "b.PNG", tmp_path / "sub/a.jpg"]


@pytest.mark.parametrize("mode", ["HSV", "YCbCr", "RGBX", "CMYK", "P", "PA"])
def test_pillow_image_in_any_mode_is_converted_to_rgb(mode):
    image = Image.fromarray(COLOUR)
    image = (image.quantize() if mode.startswith("P") else image).convert(mode)
    np.testing.assert_array_equal(read_rgb(image), image.convert("RGB"))
