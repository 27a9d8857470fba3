"""Random, label-preserving transformations of training images."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

from patchwire.model.recipe import Recipe

_KNOT_COUNT = 6


@dataclass(frozen=True)
class Augmentation:
    """The maximum of each transformation. Lengths are fractions of the image's size."""

    shift: float = 0
    rotation: float = 0  # degrees
    zoom: float = 0  # of each axis independently
    elastic: float = 0  # the standard deviation of a smooth displacement
    flip: bool = False

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> Self:
        return cls(recipe.shift, recipe.rotation, recipe.zoom, recipe.elastic, recipe.flip is True)

    def augment_images(
        self, images: np.ndarray, rng: np.random.Generator, strength: float
    ) -> np.ndarray:
        """Return transformed copies of uint8 ``images`` (n, rows, columns, channels)."""
        if self == Augmentation():
            return images
        image_count, size = len(images), np.array(images.shape[1:3])
        angle = np.radians(self.rotation * strength) * rng.uniform(-1, 1, image_count)
        transform = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).T
        transform *= 1 + self.zoom * strength * rng.uniform(-1, 1, (image_count, 2, 1))
        if self.flip:
            transform[:, :, 1] *= rng.choice([-1, 1], (image_count, 1))
        # Whole pixels, so that a shift alone blurs nothing.
        shift = (self.shift * strength * size * rng.uniform(-1, 1, (image_count, 2))).round()

        # Transform a coarse grid of knots, and interpolate each pixel's source coordinates.
        knot_positions = np.linspace(-0.5, 0.5, _KNOT_COUNT)
        knots = np.array(
            np.meshgrid(
                knot_positions * (size[0] - 1), knot_positions * (size[1] - 1), indexing="ij"
            )
        )
        source_knots = (transform @ knots.reshape(2, -1)) + (shift + (size - 1) / 2)[..., None]
        source_knots += (
            rng.normal(size=source_knots.shape) * (self.elastic * strength * size)[:, None]
        )
        row_weights, column_weights = (_create_interpolation_matrix(length) for length in size)
        coordinates = (
            row_weights
            @ source_knots.reshape(image_count, *knots.shape).astype(np.float32)
            @ column_weights.T
        )
        augmented = np.empty(images.shape, np.uint8)
        _resample_images(np.ascontiguousarray(images), coordinates, augmented)
        return augmented


def _create_interpolation_matrix(length: int) -> np.ndarray:
    """Return the matrix (length, knots) of linear interpolation between evenly spaced knots."""
    distance = np.linspace(0, _KNOT_COUNT - 1, length)[:, None] - np.arange(_KNOT_COUNT)
    return (1 - np.abs(distance)).clip(min=0).astype(np.float32)


@njit(cache=True, nogil=True, fastmath=True)
def _resample_images(images: np.ndarray, coordinates: np.ndarray, augmented: np.ndarray) -> None:
    """Sample bilinearly. Coordinates are clamped to the edge, which keeps any background level."""
    image_count, rows, columns, channels = images.shape
    for i in range(image_count):
        for row in range(rows):
            for column in range(columns):
                y = min(max(coordinates[i, 0, row, column], 0), rows - 1)
                x = min(max(coordinates[i, 1, row, column], 0), columns - 1)
                top, left = np.uint32(y), np.uint32(x)
                bottom, right = np.uint32(min(y + 1, rows - 1)), np.uint32(min(x + 1, columns - 1))
                dy, dx = y - top, x - left
                for c in range(channels):
                    upper = images[i, top, left, c] * (1 - dx) + images[i, top, right, c] * dx
                    lower = images[i, bottom, left, c] * (1 - dx) + images[i, bottom, right, c] * dx
                    augmented[i, row, column, c] = upper * (1 - dy) + lower * dy + 0.5
