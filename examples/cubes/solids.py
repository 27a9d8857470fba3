"""Convex solids, drawn in perspective with matt faces."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import ImageDraw
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation


@dataclass(frozen=True)
class Solid:
    """Centred, within a sphere of radius 1, with y upwards."""

    vertices: np.ndarray
    triangles: np.ndarray
    normals: np.ndarray

    @classmethod
    def from_points(cls, points):
        vertices = np.array(points, float)
        vertices -= (vertices.max(axis=0) + vertices.min(axis=0)) / 2
        vertices /= np.linalg.norm(vertices, axis=1).max()
        hull = ConvexHull(vertices)
        return cls(vertices, hull.simplices, hull.equations[:, :3])

    def draw_faces(
        self, canvas: ImageDraw.ImageDraw, centre, radius, distance, view, light, albedo
    ):
        """``view`` is azimuth, elevation and roll in degrees; ``distance`` is in radii."""
        rotation = Rotation.from_euler("yxz", view, degrees=True)
        vertices, normals = rotation.apply(self.vertices), rotation.apply(self.normals)
        projected = centre + vertices[:, :2] * (1, -1) * radius / (1 - vertices[:, 2:] / distance)
        view_vectors = (0, 0, distance) - vertices[self.triangles[:, 0]]
        is_visible = (normals * view_vectors).sum(axis=1) > 0
        greys = 255 * albedo * (0.55 + 0.45 * normals @ light)
        for triangle, grey in zip(
            projected[self.triangles[is_visible]], greys[is_visible], strict=True
        ):
            canvas.polygon(triangle.ravel().tolist(), round(grey))


def _create_ring(vertex_count, height, radius=1.0):
    angles = np.arange(vertex_count) * 2 * np.pi / vertex_count
    return [(radius * np.cos(angle), height, radius * np.sin(angle)) for angle in angles]


CUBE = Solid.from_points(list(product((-1, 1), repeat=3)))
OTHERS = [
    Solid.from_points(points)
    for points in (
        [*_create_ring(3, 0), (0, 2**0.5, 0)],  # tetrahedron
        [*_create_ring(4, 0), (0, 1.3, 0)],  # pyramid
        [*_create_ring(4, 0), (0, 1, 0), (0, -1, 0)],  # octahedron
        [*_create_ring(3, -0.7), *_create_ring(3, 0.7)],  # triangular prism
        [*_create_ring(24, -0.9), *_create_ring(24, 0.9)],  # cylinder
        [*_create_ring(24, 0), (0, 1.8, 0)],  # cone
        # sphere
        [p for t in np.linspace(0.1, 3.04, 10) for p in _create_ring(16, np.cos(t), np.sin(t))],
    )
]
