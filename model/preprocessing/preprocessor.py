"""The preprocessing from any image to a model's input. No image's result depends on another."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

import numpy as np
from PIL import Image, ImageOps

from patchwire import progress
from patchwire.errors import InputError
from patchwire.model.batches import map_in_threads
from patchwire.model.limits import check_bytes

from .bands import convert_channels, remove_alpha
from .foreground import ForegroundStatistics
from .image_io import EmbeddedImage, UnreadableImageError, get_samples, read_samples
from .intensity import IntensityRange
from .resize import resize_images

# An image file, or an array (rows, columns[, channels]).
type ImageSource = str | PathLike | EmbeddedImage | np.ndarray

_SOURCES_PER_BATCH, _VALUES_PER_BATCH = 16, 2**19


@dataclass(frozen=True)
class Preprocessor:
    """Maps ``intensity``, then resizes to ``shape`` or, with ``ink``, normalises foregrounds."""

    shape: tuple[int, int, int]
    ink: ForegroundStatistics | None = None
    intensity: IntensityRange = IntensityRange()  # noqa: RUF009

    def preprocess(self, source: ImageSource) -> np.ndarray:
        """Return one uint8 image of ``shape``."""
        return self.fit_geometry(self.convert_image(source)[None])[0]

    def of_all(self, sources: Sequence[ImageSource] | np.ndarray) -> np.ndarray:
        """Return a uint8 array (n, rows, columns, channels)."""
        images, errors = self.preprocess_readable(sources)
        for error in errors.values():
            raise error
        return images

    def preprocess_readable(
        self, sources: Sequence[ImageSource] | np.ndarray
    ) -> tuple[np.ndarray, dict[int, UnreadableImageError]]:
        """Return the images that can be decoded and, by index, the errors of the others."""
        if isinstance(sources, np.ndarray):
            self._check_axes(sources.shape)
        if isinstance(sources, np.ndarray) and self._is_single_image(sources):
            sources = sources[None]
        elif isinstance(sources, str | PathLike):
            sources = [sources]
        check_bytes(len(sources) * int(np.prod(self.shape)), f"{len(sources):,} images")
        images = np.empty((len(sources), *self.shape), np.uint8)
        errors: dict[int, UnreadableImageError] = {}
        is_stacked, batch_size = False, _SOURCES_PER_BATCH
        if isinstance(sources, np.ndarray) and sources.ndim > 2 and sources.size:
            is_stacked, batch_size = True, _VALUES_PER_BATCH // sources[0].size + 1

        def process_batch(start: int) -> int:
            batch = sources[start : start + batch_size]
            if is_stacked:
                images[start : start + batch_size] = self.fit_geometry(
                    self._convert_images(np.asarray(batch))
                )
                return len(batch)
            for index, source in enumerate(batch, start):
                try:
                    images[index] = self.preprocess(source)
                except UnreadableImageError as error:
                    errors[index] = error
            return len(batch)

        with progress.track_task("Preprocessing images", len(sources)) as advance:
            for image_count in map_in_threads(process_batch, range(0, len(sources), batch_size)):
                advance(image_count)
        errors = dict(sorted(errors.items()))
        return np.delete(images, list(errors), axis=0) if errors else images, errors

    def convert_image(self, source: ImageSource | Image.Image) -> np.ndarray:
        """Return ``source`` at its own size, in the model's channels and 8-bit levels."""
        if isinstance(source, str | PathLike | EmbeddedImage):
            samples = read_samples(source, only_visible=self.shape[2] in (1, 3))
            return self._convert_images(samples[None], source)[0]
        if isinstance(source, Image.Image):
            source = get_samples(ImageOps.exif_transpose(source))
        return self._convert_images(np.asarray(source)[None])[0]

    def _convert_images(self, images: np.ndarray, subject: object = "An image") -> np.ndarray:
        if images.dtype.kind not in "buif" or images.ndim not in (3, 4) or not images.size:
            raise InputError(
                f"{subject} has {images.dtype} values of shape {images.shape[1:]}, but must have "
                "real numbers of shape (rows, columns) or (rows, columns, channels)."
            )
        images, channel_count = images.reshape(*images.shape[:3], -1), self.shape[2]
        if channel_count in (1, 3) and images.shape[3] in (2, 4):
            images = np.stack([self._convert_with_alpha(image, subject) for image in images])
        else:
            images = self.intensity.map_images(images, subject)
        return convert_channels(images, channel_count, subject)

    def _convert_with_alpha(self, image: np.ndarray, subject: object) -> np.ndarray:
        is_handwriting = self.ink is not None
        if image.dtype == np.uint8 or self.intensity.kind == "uint8":
            return self.intensity.map_images(remove_alpha(image, is_handwriting)[None], subject)[0]
        # Compositing is in 8 bits, so deeper samples are mapped to the model's range first.
        colours = self.intensity.map_images(image[None, ..., :-1], subject)
        alpha = IntensityRange().map_images(image[None, ..., -1:], subject)
        return remove_alpha(np.concatenate([colours, alpha], axis=3)[0], is_handwriting)

    def fit_geometry(self, images: np.ndarray) -> np.ndarray:
        """Resize or normalise stacked results of ``convert_image`` to ``shape``."""
        if self.ink is None:
            return resize_images(images, self.shape[:2])
        results = np.empty((len(images), *self.shape), np.uint8)
        pending = np.arange(len(images))
        # An image like the training images, or their negative, needs no resampling.
        for polarity in (0, 255) if images.shape[1:] == self.shape else ():
            if len(pending):
                results[pending] = images[pending] ^ polarity
                pending = pending[~self.ink.is_normalised(results[pending, ..., 0])]
        for index in pending:
            results[index] = self.normalise_foreground(images[index])
        return results

    def normalise_foreground(self, image: np.ndarray) -> np.ndarray:
        """Segment, scale and centre the foreground of a uint8 ``image`` (rows, columns, 1)."""
        from .normalisation import normalise_foreground  # SciPy's image module is slow to import

        assert self.ink
        return normalise_foreground(Image.fromarray(image[..., 0]), self.shape[:2], self.ink)[
            ..., None
        ]

    def _check_axes(self, shape: tuple[int, ...]) -> None:
        """Refuse flat images and one channels-first image, which would be silently misread."""
        rows, columns, channels = self.shape
        if shape[1:] == (rows * columns * channels,) or (
            channels > 1 and shape == (channels, rows, columns)
        ):
            raise InputError(
                f"An array of shape {shape} is ambiguous for a model of shape {self.shape}. Give "
                "it the axes (images, rows, columns, channels)."
            )

    def _is_single_image(self, sources: np.ndarray) -> bool:
        """Three axes are one image if the last counts channels, and otherwise grey images."""
        if sources.ndim != 3 or sources.shape[1:] == self.shape[:2]:
            return sources.ndim == 2
        return sources.shape[2] in (1, 3, 4, self.shape[2])


def is_uniform(images: np.ndarray) -> np.ndarray:
    """Whether each image (n, rows, columns, channels) has one value in each channel."""
    return (images == images[:, :1, :1]).all(axis=(1, 2, 3))
