"""Accuracy on digits saved as people draw, scan and photograph them.

    python benchmarks/drawn_digits.py MODEL DATA [COUNT]

The photographs are synthetic: real digits with simulated paper, light, blur and noise.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import ExifTags, Image, ImageFilter
from scipy import ndimage

from patchwire.model.data import load_data
from patchwire.model.model_file import load_model


def _render_coverage(digit, rng, width, height, min_fraction=0.25, max_fraction=0.9):
    """Return the digit's ink coverage, enlarged and off-centre."""
    side = int(min(width, height) * rng.uniform(min_fraction, max_fraction))
    page = Image.new("L", (width, height))
    offset = int(rng.integers(width - side + 1)), int(rng.integers(height - side + 1))
    page.paste(Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC), offset)
    return np.asarray(page)


def save_dark_on_light(digit, rng, path):
    Image.fromarray(255 - digit).save(path, "PNG")


def save_enlarged_in_blocks(digit, rng, path):
    Image.fromarray(digit.repeat(10, axis=0).repeat(10, axis=1)).save(path, "PNG")


def save_small_off_centre(digit, rng, path):
    Image.fromarray(255 - _render_coverage(digit, rng, 120, 90, 0.32, 0.5)).save(path, "PNG")


def save_tightly_cropped(digit, rng, path):
    page = Image.fromarray(_render_coverage(digit, rng, 200, 200, 0.8))
    left, top, right, bottom = page.point(lambda level: level > 50).getbbox()
    page = page.crop((left - 2, top - 2, right + 2, bottom + 2))
    page.point(lambda level: 255 - level).save(path, "PNG")


def save_fine_pen(digit, rng, path):
    depth = ndimage.distance_transform_edt(_render_coverage(digit, rng, 400, 300, 0.8) > 100)
    ridge = (depth > 2) & (depth > ndimage.maximum_filter(depth, 7) - 1.5)
    Image.fromarray(~ndimage.binary_dilation(ridge)).save(path, "PNG")


def save_screenshot(digit, rng, path):
    canvas = np.pad(
        255 - _render_coverage(digit, rng, 280, 280, 0.4, 0.85), 10, constant_values=255
    )
    window = np.pad(
        np.pad(canvas, 2), rng.integers(30, size=(2, 2)), constant_values=rng.choice([30, 236, 255])
    )
    Image.fromarray(window).save(path, "PNG")


def _create_transparent_saver(level):
    def save_image(digit, rng, path):
        alpha = _render_coverage(digit, rng, 320, 240)
        colour = np.full((*alpha.shape, 3), level, np.uint8) * (alpha[..., None] > 0)
        Image.fromarray(np.dstack([colour, alpha])).save(path, "PNG")

    return save_image


def _create_photograph_saver(is_degraded):
    def save_image(digit, rng, path):
        height, width = 600, 800
        y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].astype(np.float32)

        def create_gradient():
            angle = float(rng.uniform(0, 2 * np.pi))
            return x * np.cos(angle, dtype=np.float32) + y * np.sin(angle, dtype=np.float32)

        light = (0.72 + 0.2 * create_gradient()) * (1 - 0.15 * (x * x + y * y))
        ink = _render_coverage(digit, rng, width, height, 0.2, 0.8) / np.float32(255)
        if is_degraded:
            # A shadow.
            light *= 0.8 + 0.2 * np.tanh(20 * (create_gradient() - rng.uniform(-0.6, 0.6)))
            light[:, : rng.integers(1, 12)] *= 0.3  # the table
            for row, column in rng.integers((height, width), size=(8, 2)):
                ink[row : row + 3, column : column + 3] = 1
        pen = np.float32([0.5, 0.5, 0.5] if is_degraded else [0.85, 0.8, 0.5])  # pencil, or blue
        page = light[..., None] * np.float32([255, 248, 230]) * (1 - ink[..., None] * pen)
        page += 5 * rng.standard_normal((height, width, 1), np.float32)
        photo = Image.fromarray(page.clip(0, 255).astype(np.uint8))
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        photo = photo.filter(ImageFilter.BoxBlur(0.5)).transpose(Image.Transpose.ROTATE_90)
        photo.save(path, "JPEG", quality=80, exif=exif)

    return save_image


STYLES = {
    "dark on light": save_dark_on_light,
    "enlarged in blocks": save_enlarged_in_blocks,
    "small and off-centre": save_small_off_centre,
    "cropped tight": save_tightly_cropped,
    "fine pen": save_fine_pen,
    "screenshot of a framed canvas": save_screenshot,
    "black ink, transparent background": _create_transparent_saver(0),
    "white ink, transparent background": _create_transparent_saver(255),
    "phone JPEG, uneven light": _create_photograph_saver(is_degraded=False),
    "phone JPEG, pencil, shadow, specks": _create_photograph_saver(is_degraded=True),
}


def save_digits(style, digits, directory):
    rng = np.random.default_rng(0)
    paths = [Path(directory, str(index)) for index in range(len(digits))]
    for digit, path in zip(digits, paths, strict=True):
        STYLES[style](digit[..., 0], rng, path)
    return paths


def main(model_name, data, count="200"):
    model = load_model(model_name)
    test = load_data(data).scoring(model, int(count))
    print(f"{'as stored':36}{test.compute_accuracy(model.pipeline.predict(test.images)):.1%}")
    for style in STYLES:
        with TemporaryDirectory() as directory:
            images = model.preparation.of_all(save_digits(style, test.images, directory))
        print(f"{style:36}{test.compute_accuracy(model.pipeline.predict(images)):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
