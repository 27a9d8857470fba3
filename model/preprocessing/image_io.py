"""Image files, read as a viewer shows them."""

import hashlib
import io
import logging
import math
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile

from patchwire.errors import InputError
from patchwire.model.limits import MAX_FILE_PIXEL_COUNT, check_bytes

from . import tiff

if TYPE_CHECKING:
    from tifffile import TiffFile

# A subset of Pillow's formats: it decodes PostScript, for one, by running another program.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "TGA")
SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".pbm", ".pgm", ".ppm", ".pnm"),
    *(".tif", ".tiff", ".webp", ".avif", ".jp2", ".tga", ".heic", ".heif"),
}
_FORMATS_WITH_MAGIC = tuple(name for name in FORMATS if name != "TGA")  # TGA has no magic number
_SINGLE_FRAME_SUFFIXES = SUFFIXES - {".png", ".tif", ".tiff", ".gif", ".webp", ".avif"}
_THUMBNAIL_OR_MASK = 0b101  # bits of TIFF's NewSubfileType
_DEEP_PNG_MODES = ("RGB;16B", "RGBA;16B", "LA;16B")  # Pillow keeps only their high bytes.
_DECODING_ERRORS = (
    *(OSError, SyntaxError, ValueError, EOFError, TypeError),  # Pillow
    *(RuntimeError, IndexError, ArithmeticError, struct.error),  # tifffile and imagecodecs
)
_SYSTEM_NAMES = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "lost+found"}

# `_check_size` replaces Pillow's size warning, and corrupt metadata does not affect the pixels.
warnings.filterwarnings("ignore", module=r"PIL\.")
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class UnreadableImageError(InputError):
    """A file is corrupt, or is not an image."""


@dataclass(frozen=True)
class EmbeddedImage:
    """An encoded image that is part of a larger file: a TIFF page or a Parquet row."""

    name: str
    data: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.name


type ImageFile = Path | EmbeddedImage


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_NAMES


def list_entries(directory: Path) -> list[Path]:
    """Return the entries of `directory` that are not hidden, sorted by name."""
    return sorted((p for p in directory.iterdir() if is_visible(p.name)), key=lambda p: p.name)


def list_files_recursively(root: Path) -> list[Path]:
    """Return every file that is not hidden, at any depth, in a fixed order.

    A symlink that is broken, or leads to an ancestor or to a directory that is listed anyway,
    is returned as if it were a file, so that callers can count it.
    """
    roots = [root.resolve()]

    def walk_directory(directory: Path) -> Iterator[Path]:
        for path in list_entries(directory):
            if not path.is_dir():
                yield path
            elif not path.is_symlink():
                yield from walk_directory(path)
            elif any(_are_nested(path.resolve(), visited) for visited in roots):
                yield path
            else:
                roots.append(path.resolve())
                yield from walk_directory(path)

    return list(walk_directory(root))


def _are_nested(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def has_image_format(path: Path) -> bool:
    """Whether `path` has an image suffix or, failing that, an image's header."""
    if path.suffix.lower() in SUFFIXES:
        return True
    with suppress(InputError, OSError), _open_image(path, _FORMATS_WITH_MAGIC):
        return True
    return False


def is_image_file(path: Path) -> bool:
    """As `has_image_format`, but false for a broken symlink."""
    return has_image_format(path) and path.is_file()


def list_pages(path: Path) -> tuple[list[ImageFile], list[int]]:
    """Return the images in `path`, and the indices of its other frames.

    Each page of a TIFF is an image, except thumbnails and masks. An animation is its first frame.
    """
    if path.suffix.lower() in _SINGLE_FRAME_SUFFIXES:
        return [path], []
    pages: list[ImageFile] = []
    skipped_indices: list[int] = []
    byte_count = 0
    try:
        with _open_image(path) as image:
            is_tiff = not isinstance(image, Image.Image) or image.format == "TIFF"
            if (frame_count := _count_frames(image)) == 1 or not is_tiff:
                return [path], list(range(1, frame_count))
            for index, data in enumerate(_encode_pages(image, path)):
                if data is None:
                    skipped_indices.append(index)
                    continue
                check_bytes(byte_count := byte_count + len(data), path)
                pages.append(EmbeddedImage(f"{path}#{index + 1}", data))
    except UnreadableImageError:
        # Readers report each image that cannot be decoded, so the corrupt pages count as one.
        return [*pages, EmbeddedImage(str(path), b"")] if pages else [path], skipped_indices
    return [path] if len(pages) < 2 and 0 not in skipped_indices else pages, skipped_indices


def _count_frames(image: Image.Image | TiffFile) -> int:
    return getattr(image, "n_frames", 1) if isinstance(image, Image.Image) else len(image.pages)


def _encode_pages(image: Image.Image | TiffFile, path: Path) -> Iterator[bytes | None]:
    """Yield each page as a file, so that no later read seeks; `None` for a thumbnail or mask."""
    if not isinstance(image, Image.Image):
        for page in (page.aspage() for page in image.pages):
            _check_size(page.imagelength, page.imagewidth, path, page.nbytes)
            yield None if page.subfiletype & _THUMBNAIL_OR_MASK else tiff.encode_page(page)
        return
    for frame in ImageSequence.Iterator(image):
        if frame.getexif().get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
            yield None
        else:
            _check_size(frame.height, frame.width, path)
            frame.copy().save(buffer := io.BytesIO(), "TIFF", compression="raw")
            yield buffer.getvalue()


def hash_image_file(source: ImageFile) -> bytes:
    """Return the SHA-256 digest of the encoded image."""
    with _open_bytes(source) as file:
        return hashlib.sha256(file.read()).digest()


def list_images(paths: Iterable[Path]) -> list[ImageFile]:
    """Return `paths` with each directory replaced by its images, and each TIFF by its pages."""
    images = []
    for path in paths:
        files = (
            list(filter(is_image_file, list_files_recursively(path))) if path.is_dir() else [path]
        )
        if not files:
            raise InputError(f"{path} contains no image files.")
        images += [page for file in files for page in list_pages(file)[0]]
    return images


def _open_bytes(source: ImageFile) -> BinaryIO:
    if isinstance(source, EmbeddedImage):
        return io.BytesIO(source.data)
    if not source.is_file():
        raise InputError(f"{source} {'is not a file' if source.exists() else 'does not exist'}.")
    check_bytes(source.stat().st_size, source)
    return source.open("rb")


def _check_size(row_count: int, column_count: int, path: ImageFile, byte_count: int = 0) -> None:
    if row_count * column_count > MAX_FILE_PIXEL_COUNT:
        raise InputError(f"{path} is over the limit of {MAX_FILE_PIXEL_COUNT:,} pixels.")
    check_bytes(byte_count, path)


@contextmanager
def _open_image(
    path: ImageFile, formats: tuple[str, ...] = FORMATS
) -> Iterator[Image.Image | TiffFile]:
    with _open_bytes(path) as file:
        try:
            with tiff.open_raw_tiff(file, path) as raw_tiff:
                if raw_tiff is not None:
                    page = raw_tiff.pages.first
                    _check_size(page.imagelength, page.imagewidth, path, page.nbytes)
                    yield raw_tiff
                else:
                    image = Image.open(file, formats=formats)
                    _check_size(image.height, image.width, path)
                    yield image
        except InputError:
            raise
        except Image.DecompressionBombError:
            _check_size(MAX_FILE_PIXEL_COUNT, 2, path)
        except (UnidentifiedImageError, KeyError) as error:
            raise UnreadableImageError(
                f"{path} is not an image that patchwire can read. Save it as PNG or JPEG."
            ) from error
        except _DECODING_ERRORS as error:
            raise UnreadableImageError(f"{path} is corrupt or truncated: {error}.") from error


def read_image_size(path: ImageFile) -> tuple[int, int]:
    """Return the (rows, columns) of the image after applying its orientation tag."""
    with _open_image(path) as image:
        if not isinstance(image, Image.Image):
            return tiff.read_page(image.pages.first).shape[:2]
        is_transposed = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        # Pillow has already transposed the size of a TIFF.
        return image.size if is_transposed and image.format != "TIFF" else image.size[::-1]


def read_samples(
    source: str | PathLike | EmbeddedImage, min_side: int | None = None, only_visible: bool = False
) -> np.ndarray:
    """Return the upright samples (rows, columns, bands) in the file's own numeric type.

    With `min_side`, a large JPEG is decoded at a fraction of its size. `only_visible` drops a band
    after grey or RGB that is not alpha.
    """
    source = source if isinstance(source, EmbeddedImage) else Path(source)
    with _open_image(source) as image:
        is_tiff = not isinstance(image, Image.Image) or image.format == "TIFF"
        if is_tiff and isinstance(source, Path) and _count_frames(image) > 1:
            if len(pages := list_pages(source)[0]) > 1:
                raise InputError(f"{source} has {len(pages):,} pages. Give one image at a time.")
            if pages and pages != [source]:
                return read_samples(pages[0], min_side, only_visible)
        if isinstance(image, Image.Image):
            return _decode_image(image, source, min_side)
        samples = tiff.read_page(page := image.pages.first)
        is_hidden = only_visible and samples.shape[2] in (2, 4) and not tiff.has_alpha(page)
        return samples[..., :-1] if is_hidden else samples


def _decode_image(image: Image.Image, source: ImageFile, min_side: int | None) -> np.ndarray:
    if isinstance(image, PngImageFile) and image.tile[0].args in _DEEP_PNG_MODES:
        from imagecodecs import png_decode  # slow to import

        with _open_bytes(source) as file:
            samples = png_decode(file.read())
        return tiff.orient_samples(samples, image.getexif().get(ExifTags.Base.Orientation, 1))
    if image.format == "JPEG2000" and image.mode in ("RGB", "RGBA"):
        from imagecodecs import jpeg2k_decode

        with _open_bytes(source) as file:
            samples = jpeg2k_decode(file.read())
        if samples.dtype != np.uint8:  # Pillow would reduce these to 8 bits.
            return samples
    if isinstance(image, PpmImageFile) and image.mode == "RGB":
        match image.tile:
            case [("ppm", _, offset, (_, int(max_value)))] if max_value > 255:
                return _read_deep_ppm(source, offset, (image.height, image.width, 3), max_value)
    if min_side:
        image.draft(None, (min_side, min_side))
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return get_samples(image)


def _read_deep_ppm(
    source: ImageFile, offset: int, shape: tuple[int, int, int], max_value: int
) -> np.ndarray:
    """Read the 16-bit samples of a binary PPM file, which Pillow would reduce to 8 bits."""
    with _open_bytes(source) as file:
        samples = np.frombuffer(file.read(), ">u2", math.prod(shape), offset)
    return tiff.expand_to_full_scale(samples.astype(np.uint16).reshape(shape), max_value)


def get_samples(image: Image.Image) -> np.ndarray:
    """Return ``image`` as grey or RGB samples (rows, columns, bands), with any alpha last."""
    if image.mode.startswith(("I", "F")):
        is_16_bit_pgm = (image.format, image.mode) == ("PPM", "I")
        samples = np.atleast_3d(np.asarray(image, np.uint16 if is_16_bit_pgm else None))
        if image.mode == "I;16" and "transparency" in image.info:
            return np.dstack([samples, (samples != image.info["transparency"]) * np.uint16(65535)])
        return samples
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _convert_with_icc_profile(image, profile)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode += "A" * image.has_transparency_data
    return np.atleast_3d(image if image.mode == mode else image.convert(mode))


def _convert_with_icc_profile(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms

    try:
        srgb_profile = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(
            image, io.BytesIO(profile), srgb_profile, outputMode="RGB"
        )
    except ImageCms.PyCMSError:
        converted = None
    return converted or image.convert("RGB")
