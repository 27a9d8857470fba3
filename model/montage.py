"""Montages of small images, and PNG files that are tagged as patchwire's."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from patchwire.outputs import write_atomically

_SOFTWARE_TAG = "Software", "patchwire"


def make_montage(
    images: np.ndarray, column_count: int, gap: int = 1, fill: int = 128
) -> np.ndarray:
    """Arrange uint8 images (n, rows, columns, channels) in a grid, ``gap`` pixels apart."""
    count, rows, columns, channels = images.shape
    column_count = min(column_count, count)
    row_count = math.ceil(count / column_count)
    cells = np.full((row_count * column_count, rows + gap, columns + gap, channels), fill, np.uint8)
    cells[:count, :rows, :columns] = images
    montage = cells.reshape(row_count, column_count, *cells.shape[1:]).swapaxes(1, 2)
    height, width = row_count * (rows + gap), column_count * (columns + gap)
    return montage.reshape(height, width, channels)[: height - gap, : width - gap]


def convert_to_pil_image(image: np.ndarray) -> Image.Image:
    """Convert (rows, columns, channels) to RGB if it has 3 channels, else use the first."""
    return Image.fromarray(image if image.shape[2] == 3 else image[..., 0])


def is_patchwire_png(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get(_SOFTWARE_TAG[0]) == _SOFTWARE_TAG[1]
    except OSError, ValueError, Image.DecompressionBombError:
        return False


def save_png(image: Image.Image, path: Path) -> None:
    """Write a PNG file. Only a PNG file that patchwire wrote is overwritten."""
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text(*_SOFTWARE_TAG)
    with write_atomically(path, is_patchwire_png) as temporary_path:
        image.save(temporary_path, "PNG", pnginfo=metadata)
