"""Statistics of images with one centred symbol on a plain background, such as digits."""

from dataclasses import dataclass

import numpy as np

from patchwire.errors import InputError

_CENTRE_TOLERANCE, _EXTENT_TOLERANCE = 0.08, 0.15  # as fractions of the extent
MIN_COVERAGE = 0.2  # a fainter pixel is outside the foreground's bounding box


@dataclass(frozen=True)
class ForegroundStatistics:
    """The foreground of a model's training images. Lengths are in pixels of those images."""

    background_level: int
    foreground_level: int  # at full coverage
    extent: float  # the longer side of the foreground's bounding box
    stroke_width: float
    centre: tuple[float, float]
    is_centred_by_mass: bool  # otherwise `centre` is that of the bounding box

    def __post_init__(self) -> None:
        are_levels_valid = (
            0
            <= min(self.background_level, self.foreground_level)
            < max(self.background_level, self.foreground_level)
            <= 255
        )
        lengths = (self.extent, self.stroke_width, *self.centre)
        if (
            not are_levels_valid
            or self.extent < 1
            or not all(0 <= length <= 1024 for length in lengths)
        ):
            raise InputError(f"invalid foreground statistics: {self}")

    def compute_coverage(self, grey: np.ndarray) -> np.ndarray:
        """Map the background level to 0 and the foreground level to 1."""
        return (
            (grey.astype(np.float32) - self.background_level)
            / (self.foreground_level - self.background_level)
        ).clip(0, 1)

    def is_normalised(self, grey: np.ndarray) -> np.ndarray:
        """Whether each image (n, rows, columns) already matches the training images."""
        coverage = self.compute_coverage(grey)
        geometry = ForegroundGeometry.from_coverage(coverage)
        centre = geometry.get_centres(self.is_centred_by_mass)
        background_error = abs(np.median(get_border_pixels(grey), axis=1) - self.background_level)
        return (
            (background_error < abs(self.foreground_level - self.background_level) / 64)
            & (coverage.max(axis=(1, 2)) > 0.5)
            & (abs(centre - self.centre).max(axis=1) <= _CENTRE_TOLERANCE * self.extent)
            & (abs(geometry.extent - self.extent) <= 2 * _EXTENT_TOLERANCE * self.extent)
        )


@dataclass(frozen=True)
class ForegroundGeometry:
    """The size and position of the foreground in each of n images."""

    extent: np.ndarray  # (n,)
    box_centre: np.ndarray  # (n, 2)
    mass_centre: np.ndarray  # (n, 2)

    @classmethod
    def from_coverage(cls, coverage: np.ndarray) -> ForegroundGeometry:
        """Measure foreground ``coverage`` (n, rows, columns)."""
        sides, box_centres, mass_centres = [], [], []
        total = coverage.sum(axis=(1, 2)) + 1e-9
        for other_axis in (2, 1):
            is_foreground = coverage.max(axis=other_axis) > MIN_COVERAGE
            first, end = (
                is_foreground.argmax(axis=1),
                is_foreground.shape[1] - is_foreground[:, ::-1].argmax(axis=1),
            )
            sides.append(end - first)
            box_centres.append((first + end) / 2)
            moments = coverage.sum(axis=other_axis) * (np.arange(is_foreground.shape[1]) + 0.5)
            mass_centres.append(moments.sum(axis=1) / total)
        return cls(np.maximum(*sides), np.stack(box_centres, 1), np.stack(mass_centres, 1))

    def get_centres(self, by_mass: bool) -> np.ndarray:
        """Return the centres of mass or, without ``by_mass``, those of the bounding boxes."""
        return self.mass_centre if by_mass else self.box_centre


def measure_stroke_widths(coverage: np.ndarray) -> np.ndarray:
    """Return twice the area over the perimeter, for ``coverage`` (n, rows, columns)."""
    gradients = np.gradient(np.pad(coverage, ((0, 0), (2, 2), (2, 2))), axis=(1, 2))
    return 2 * coverage.sum(axis=(1, 2)) / (np.hypot(*gradients).sum(axis=(1, 2)) + 1e-9)


def get_border_pixels(grey: np.ndarray) -> np.ndarray:
    """Return the outermost pixels of images (..., rows, columns)."""
    return np.concatenate([grey[..., 0, :], grey[..., -1, :], grey[..., 0], grey[..., -1]], axis=-1)


def measure_foreground(images: np.ndarray) -> ForegroundStatistics | None:
    """Measure uint8 ``images`` (n, rows, columns, channels), if all are similar centred symbols."""
    if not len(images) or images.shape[3] != 1 or min(images.shape[1:3]) < 8:
        return None
    grey = images[..., 0].astype(np.int16)
    background_level = int(np.median(get_border_pixels(grey)))
    extremes = (int(np.median(extreme(grey, axis=(1, 2)))) for extreme in (np.min, np.max))
    foreground_level = max(extremes, key=lambda level: abs(level - background_level))
    if (
        abs(get_border_pixels(grey) - background_level)
        < abs(foreground_level - background_level) / 16
    ).mean() < 0.9:
        return None
    geometry = ForegroundGeometry.from_coverage(
        coverage := ((grey - background_level) / (foreground_level - background_level)).clip(0, 1)
    )

    def compute_deviation(values: np.ndarray) -> float:
        """Return the 90th percentile of the absolute deviation from the median."""
        return float(np.quantile(abs(values - np.median(values, axis=0)), 0.9))

    extent = float(np.median(geometry.extent))
    is_centred_by_mass = compute_deviation(geometry.mass_centre) < compute_deviation(
        geometry.box_centre
    )
    centres = geometry.get_centres(is_centred_by_mass)
    # A varying position or size may distinguish the classes, so it must not be normalised.
    if (
        compute_deviation(centres) > _CENTRE_TOLERANCE * extent
        or compute_deviation(geometry.extent) > _EXTENT_TOLERANCE * extent
    ):
        return None
    row, column = np.median(centres, axis=0).round(2).tolist()
    stroke_width = round(float(np.median(measure_stroke_widths(coverage))), 2)
    return ForegroundStatistics(
        background_level, foreground_level, extent, stroke_width, (row, column), is_centred_by_mass
    )
