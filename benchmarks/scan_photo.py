"""Time and memory of `patchwire scan`, from a small frame to 12-megapixel photographs.

python benchmarks/scan_photo.py [MODEL]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from patchwire.model import load_data


def create_page(size, digits, rng):
    """Digits of many sizes on grainy paper, one in each square of 240 pixels."""
    image = Image.fromarray(rng.integers(190, 210, size[::-1], dtype=np.uint8))
    for row, column in np.ndindex(size[1] // 240, size[0] // 240):
        ink = Image.fromarray(rng.choice(digits)[..., 0]).resize((int(rng.integers(40, 200)),) * 2)
        image.paste(30, (240 * column + 20, 240 * row + 20), ink)
    return image.convert("RGB")


def create_clutter(size, digits, rng):
    """Return an image in which no window is blank."""
    return Image.fromarray(
        rng.integers(256, size=(size[1] // 8, size[0] // 8, 3), dtype=np.uint8)
    ).resize(size)


def main(model="mnist-detector"):
    digits, rng = load_data("mnist-5k").training(500).images, np.random.default_rng(0)
    program = Path(sys.executable).with_name("patchwire")
    for create_image, size in (
        (create_page, (320, 240)),
        (create_page, (4000, 3000)),
        (create_clutter, (4000, 3000)),
    ):
        with TemporaryDirectory() as directory:
            create_image(size, digits, rng).save(file := Path(directory, "frame.jpg"), quality=90)
            start_s = time.monotonic()
            child = subprocess.Popen(
                [program, "scan", model, file, "--json"], stdout=subprocess.PIPE
            )
            detections = json.load(child.stdout)["detections"]
            _, _, usage = os.wait4(child.pid, 0)
        print(
            f"{create_image.__name__.removeprefix('create_')} of {size[0]}×{size[1]}: "
            f"{len(detections):,} detections, "
            f"{time.monotonic() - start_s:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} CPU s, "
            f"{usage.ru_maxrss / 1024:,.0f} MB"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
