"""Cubes at many distances and viewpoints, over clutter and among other solids."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from PIL import Image, ImageDraw
from solids import CUBE, OTHERS

from patchwire.model.scanning.synthesis import AnnotatedFrame

WIDTH, HEIGHT = 224, 168
MIN_BOX_SIDE = 28  # pixels across a cube's box at scale 1
MAX_SCALE = 3
CELL_DEGREES = 15  # degrees: viewpoints form a grid of such cells, and alternate cells are held out
AZIMUTHS = np.arange(0, 91, CELL_DEGREES)  # a cube is symmetric under a quarter turn
ELEVATIONS = np.arange(10, 71, CELL_DEGREES)

_SUPERSAMPLING = 3  # for anti-aliasing
_MIN_DISTANCE = 5  # from the camera in radii, at the largest scale


@dataclass(frozen=True, eq=False)
class CubeScene(AnnotatedFrame):
    scales: np.ndarray
    azimuths: np.ndarray
    elevations: np.ndarray

    def resize_boxes(self, side):
        """Return the scene with boxes of one size, for a detector that only locates centres."""
        centres = self.boxes[:, :2] + self.boxes[:, 2:] / 2
        return replace(self, boxes=np.hstack([centres - side / 2, np.full_like(centres, side)]))


@cache
def render_scene(seed, is_holdout=False):
    rng = np.random.default_rng([seed, is_holdout])
    image = _render_clutter(rng)
    canvas, placed, cubes = ImageDraw.Draw(image), [], []
    light = np.array([rng.uniform(-1, 1), rng.uniform(0.3, 1), rng.uniform(0.3, 1)])
    light /= np.linalg.norm(light)
    for is_cube in rng.permutation([True] * 3 + [False] * 4):
        scale = MAX_SCALE ** rng.random()
        side = MIN_BOX_SIDE * scale
        for centre in rng.uniform(side / 2, np.array([WIDTH, HEIGHT]) - side / 2, (20, 2)):
            # Two cubes must also be far enough apart for the largest window to separate them.
            if all(
                np.hypot(*centre - other_centre)
                > max(0.45 * (side + other_side), 2 * MIN_BOX_SIDE * is_cube * other_is_cube)
                for other_centre, other_side, other_is_cube in placed
            ):
                view, solid = (
                    _sample_viewpoint(rng, is_holdout),
                    CUBE if is_cube else rng.choice(OTHERS),
                )
                distance, albedo = _MIN_DISTANCE * MAX_SCALE / scale, rng.uniform(0.6, 1)
                solid.draw_faces(
                    canvas,
                    _SUPERSAMPLING * centre,
                    _SUPERSAMPLING * 0.45 * side,
                    distance,
                    view,
                    light,
                    albedo,
                )
                placed.append((centre, side, is_cube))
                cubes += [(*centre - side / 2, side, side, scale, *view[:2])] * int(is_cube)
                break
    grey = np.asarray(image.reduce(_SUPERSAMPLING)) + rng.normal(0, 2, (HEIGHT, WIDTH))
    frame, table = grey.clip(0, 255).astype(np.uint8)[..., None], np.reshape(cubes, (-1, 7))
    return CubeScene(frame, table[:, :4], np.zeros(len(table), int), *table[:, 4:].T)


def _sample_viewpoint(rng, is_holdout):
    while True:
        azimuth_cell, elevation_cell = rng.uniform(0, [len(AZIMUTHS) - 1, len(ELEVATIONS) - 1])
        if (int(azimuth_cell) + int(elevation_cell)) % 2 == is_holdout:
            return (
                AZIMUTHS[0] + CELL_DEGREES * azimuth_cell,
                ELEVATIONS[0] + CELL_DEGREES * elevation_cell,
                rng.uniform(-10, 10),
            )


def _render_clutter(rng):
    size = np.array([WIDTH, HEIGHT]) * _SUPERSAMPLING
    shades = Image.fromarray(rng.integers(30, 200, (4, 5), dtype=np.uint8))
    image = shades.resize(tuple(size), Image.Resampling.BILINEAR)
    canvas = ImageDraw.Draw(image)
    for kind in rng.integers(4, size=60):
        corner, span = rng.uniform(-60, size), _SUPERSAMPLING * 2 ** rng.uniform(2, 6, 2)
        grey = int(rng.integers(10, 230))
        points = (corner + span * rng.random((4, 2))).ravel().tolist()
        if kind < 2:
            (canvas.rectangle, canvas.ellipse)[kind]((*corner, *corner + span), grey)
        elif kind == 2:
            canvas.polygon(points, grey)
        else:
            canvas.line(points, grey, int(rng.integers(2, 8)))
    return image
