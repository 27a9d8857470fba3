"""Images of more than 8 bits keep their precision, from the file to the model's input."""

import numpy as np
import pytest
import tifffile
from imagecodecs import jpeg2k_encode, png_encode
from PIL import Image

from patchwire.errors import InputError
from patchwire.model import load_data
from patchwire.model.data import from_arrays
from patchwire.model.preprocessing.image_io import list_images, read_samples
from patchwire.model.preprocessing.preprocessor import Preprocessor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

IMAGES = np.random.default_rng(0).integers(256, size=(20, 16, 16), dtype=np.uint8)
LABELS = np.arange(20) % 2
GREY, GREY_16 = IMAGES[0], IMAGES[0] * np.uint16(257)
GREY_12 = np.rint(GREY * (4095 / 255)).astype(np.uint16)
THERMAL = IMAGES // 2 + np.uint16(7700)
OPAQUE_16 = np.full_like(GREY_16, 65535)


def preprocess_grey(source):
    return Preprocessor((16, 16, 1)).preprocess(source)[..., 0]


def load_files(directory, images, write_image=tifffile.imwrite, suffix=".tif"):
    for index, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        (directory / str(label)).mkdir(exist_ok=True)
        write_image(directory / f"{label}/{index}{suffix}", image)
    return load_data(directory).training(normalise=False)


def count_min_levels(data):
    return min(len(np.unique(image)) for image in data.images)


@pytest.mark.parametrize("page_count", [1, 2])
@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (GREY_12, {"bitspersample": 12}),
        (4095 - GREY_12, {"bitspersample": 12, "photometric": "miniswhite"}),
        (
            np.dstack([~GREY_16, OPAQUE_16]),
            {"photometric": "miniswhite", "extrasamples": ["unassalpha"]},
        ),
        (GREY_16, {"byteorder": ">", "bigtiff": True, "tile": (16, 16), "compression": "lzw"}),
        ((GREY / 255).astype(np.float16), {}),
    ],
    ids=["12 bits", "12 bits inverted", "inverted with alpha", "tiled BigTIFF", "float16"],
)
def test_tiff_encodings_give_the_same_pixels(samples, options, page_count, tmp_path):
    for _ in range(page_count):
        tifffile.imwrite(tmp_path / "a.tif", samples, append=True, **options)
    pages = list_images([tmp_path])
    np.testing.assert_array_equal(list(map(preprocess_grey, pages)), [GREY] * page_count)


@pytest.mark.parametrize("page_count", [1, 2])
def test_premultiplied_alpha_is_applied_once(page_count, tmp_path):
    samples = np.dstack([GREY_16 // 2, OPAQUE_16 // 2])
    options = {"photometric": "minisblack", "extrasamples": ["assocalpha"], "append": True}
    for _ in range(page_count):
        tifffile.imwrite(tmp_path / "a.tif", samples, **options)
    actual = preprocess_grey(list_images([tmp_path])[-1])
    np.testing.assert_allclose(actual, GREY / 2 + 127.5, atol=1.5)


def test_transparent_level_of_16_bit_png_is_white(tmp_path):
    Image.fromarray(GREY_16).save(tmp_path / "a.png", transparency=int(GREY_16[0, 0]))
    expected = np.where(GREY[0, 0] == GREY, 255, GREY)
    np.testing.assert_array_equal(preprocess_grey(tmp_path / "a.png"), expected)


def test_tiff_volume_raises_input_error(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", IMAGES, volumetric=True, photometric="minisblack")
    with pytest.raises(InputError, match="volume of 20 slices"):
        preprocess_grey(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("images", "fill_value"),
    [
        (THERMAL, 0),
        (THERMAL, 65535),
        (IMAGES / np.float32(255), -9999),
        (IMAGES / np.float32(255), np.finfo(np.float32).min),
        (IMAGES / np.float32(255), np.nan),
    ],
)
def test_no_data_border_keeps_the_contrast(images, fill_value):
    padded = np.pad(images, ((0, 0), (2, 2), (2, 2)), constant_values=fill_value)
    assert count_min_levels(from_arrays(padded, LABELS).training(normalise=False)) > 90


def test_16_bit_png_with_a_transparent_pixel_keeps_the_contrast(tmp_path):
    alpha = OPAQUE_16.copy()
    alpha[0, 0] = 0

    def write_png(path, image):
        path.write_bytes(png_encode(np.dstack([image, alpha])))

    data = load_files(tmp_path, THERMAL, write_png, ".png")
    assert count_min_levels(data) > 90 and (data.images[:, 0, 0] == 255).all()


def test_16_bit_ppm_keeps_the_contrast(tmp_path):
    def write_ppm(path, image):
        path.write_bytes(b"P6 16 16 65535\n" + image.repeat(3).astype(">u2").tobytes())

    assert count_min_levels(load_files(tmp_path, THERMAL, write_ppm, ".ppm")) > 90


@pytest.mark.parametrize("others", [IMAGES * np.uint16(257), IMAGES / np.float32(255)])
def test_sample_types_with_known_full_scales_can_be_mixed(others, tmp_path):
    data = load_files(tmp_path, [*IMAGES[:10], *others[10:]])
    assert {image.tobytes() for image in data.images} < {image.tobytes() for image in IMAGES}


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([GREY, *THERMAL[1:]], "8-bit images with uint16 images of values from 7,700"),
        ([*IMAGES[:10], *IMAGES[10:] * np.uint16(16)], "full scale is unknown"),
        ([*IMAGES[:10] / 255, *IMAGES[10:] / 1], "from 0 to 1 with others of values up to 255"),
        (IMAGES.astype(np.complex64), "complex samples"),
    ],
)
def test_incompatible_sample_types_raise_input_error(images, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_files(tmp_path, images)


def test_colour_jpeg_2000_keeps_16_bits(tmp_path):
    samples = np.random.default_rng(0).integers(7700, 7800, (9, 12, 3), np.uint16)
    (tmp_path / "a.jp2").write_bytes(jpeg2k_encode(samples, reversible=True))
    np.testing.assert_array_equal(read_samples(tmp_path / "a.jp2"), samples)


def test_float_white_is_zero_tiff_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.float32([[0, 0.25]]), photometric="miniswhite")
    assert read_samples(tmp_path / "a.tif").ravel().tolist() == [1, 0.75]


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_stack_in_one_page_raises_input_error(dtype, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 8, 8), dtype), imagej=True, truncate=True)
    with pytest.raises(InputError, match="stack in one page"):
        read_samples(tmp_path / "a.tif")


@pytest.mark.parametrize("shape", [(3, 8, 9), (5, 216)])
def test_flat_or_channels_first_array_raises_input_error(shape):
    with pytest.raises(InputError, match="ambiguous"):
        Preprocessor((8, 9, 3)).of_all(np.zeros(shape, np.uint8))
