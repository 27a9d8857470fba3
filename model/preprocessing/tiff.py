"""TIFF pages that Pillow would truncate or reject: deep, signed or float samples, extra bands."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from patchwire.errors import InputError

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

_MAGIC_NUMBERS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # PhotometricInterpretation
_UNSPECIFIED, _PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 0, 1, 2  # ExtraSamples


@contextmanager
def open_raw_tiff(file: BinaryIO, subject: object) -> Iterator[TiffFile | None]:
    """Yield ``file`` as a TIFF if its samples must be read raw, else ``None``."""
    is_tiff = file.read(4) in _MAGIC_NUMBERS
    file.seek(0)
    if not is_tiff:
        yield None
        return
    from tifffile import TiffFile  # slow to import

    with TiffFile(file, name="image.tif") as tiff:
        page = tiff.pages.first
        if page.imagedepth > 1:
            raise InputError(
                f"{subject} is a volume of {page.imagedepth:,} slices. Save each slice as a page."
            )
        if len(tiff.pages) == 1 and tiff.series and tiff.series[0].size > page.size:
            raise InputError(f"{subject} is a stack in one page. Save each image as a page.")
        has_deep_samples = page.dtype not in (np.uint8, bool)
        has_extra_bands = _UNSPECIFIED in page.extrasamples
        is_plain = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
        file.seek(0)
        yield tiff if is_plain and (has_deep_samples or has_extra_bands) else None


def has_alpha(page: TiffPage) -> bool:
    return bool(page.extrasamples) and page.extrasamples[-1] != _UNSPECIFIED


def read_page(page: TiffPage) -> np.ndarray:
    """Return the upright samples (rows, columns, bands) of ``page``.

    Unsigned samples span their type's full scale, with 0 for black and with straight alpha.
    """
    # The axes are planes, depth, rows, columns and interleaved samples.
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
    if samples.dtype.kind == "u":
        samples = expand_to_full_scale(samples, 2**page.bitspersample - 1)
        if page.photometric == _WHITE_IS_ZERO:
            samples[..., 0] = ~samples[..., 0]
    elif page.photometric == _WHITE_IS_ZERO:
        samples[..., 0] = 1 - samples[..., 0] if samples.dtype.kind == "f" else ~samples[..., 0]
    if page.extrasamples[-1:] == (_PREMULTIPLIED_ALPHA,):
        samples = _unpremultiply_alpha(samples)
    return orient_samples(samples, page.tags.valueof("Orientation", 1))


def expand_to_full_scale(samples: np.ndarray, max_value: int) -> np.ndarray:
    """Scale unsigned ``samples`` so that ``max_value`` becomes the maximum of their type."""
    if max_value == (full_scale := np.iinfo(samples.dtype).max):
        return samples
    return np.rint(samples.clip(max=max_value) * (full_scale / max_value)).astype(samples.dtype)


def _unpremultiply_alpha(samples: np.ndarray) -> np.ndarray:
    alpha = samples[..., -1:]
    colours = samples[..., :-1] / np.where(alpha > 0, alpha, 1)
    if samples.dtype.kind != "f":
        colours = np.rint(colours.clip(0, 1) * np.iinfo(samples.dtype).max)
    return np.dstack([colours.astype(samples.dtype), alpha])


def orient_samples(samples: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an Orientation tag, as TIFF 6.0 and Exif define it."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    return samples[::row_step, :: -1 if orientation in (2, 3, 6, 7) else 1]


def encode_page(page: TiffPage) -> bytes:
    """Return ``page`` as an uncompressed TIFF file of its own."""
    from tifffile import imwrite

    samples, buffer = read_page(page), io.BytesIO()
    if samples.shape[2] == 1:
        imwrite(buffer, samples[..., 0], metadata=None)
    else:
        photometric = _RGB if page.photometric == _RGB else _BLACK_IS_ZERO
        extras = [_STRAIGHT_ALPHA if e == _PREMULTIPLIED_ALPHA else e for e in page.extrasamples]
        options = {"planarconfig": "contig", "extrasamples": extras or None}
        imwrite(buffer, samples, photometric=photometric, metadata=None, **options)  # type: ignore[arg-type]
    return buffer.getvalue()
