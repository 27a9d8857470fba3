"""CPU time and peak memory to read a training split in each form of DATA.

    python benchmarks/reading.py DATA [COUNT]

The images of DATA are repeated up to COUNT and saved in each form. A new process reads each.
"""

import gzip
import struct
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from patchwire.model.data import load_data

_READER_PROGRAM = """
import pathlib, re, sys, time
from patchwire.model.data import load_data
start = time.process_time()
images = len(load_data(sys.argv[1]).training())
seconds = time.process_time() - start
peak = re.search(r"VmHWM:\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(f"{images:9,} images {seconds:6.2f} s {int(peak) >> 10:6,} MiB")
"""


def save_idx(images, labels, directory):
    for name, array in (("images-idx3", images), ("labels-idx1", labels)):
        header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        data = gzip.compress(header + array.tobytes(), 1)
        (directory / f"train-{name}-ubyte.gz").write_bytes(data)
    return directory


def save_npz(images, labels, directory):
    np.savez(directory / "set.npz", x=images, y=labels)
    return directory / "set.npz"


def save_csv(images, labels, directory):
    level_texts = np.array([str(level) for level in range(256)], object)
    with (directory / "set.csv").open("w") as file:
        print("label", *(f"pixel{i}" for i in range(images[0].size)), sep=",", file=file)
        for image, label in zip(images, labels, strict=True):
            print(label, ",".join(level_texts[image.ravel()]), sep=",", file=file)
    return directory / "set.csv"


def save_class_directories(images, labels, directory):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (directory / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image).save(directory / str(label) / f"{index}.png", compress_level=1)
    return directory


def main(data, count="60000"):
    source = load_data(data).training()
    indices = np.arange(int(count)) % len(source)
    images, labels = source.images[indices, ..., 0], source.labels[indices].astype(np.uint8)
    for save in (save_idx, save_npz, save_csv, save_class_directories):
        with TemporaryDirectory() as directory:
            path = save(images, labels, Path(directory))
            print(f"{save.__name__.removeprefix('save_'):18}", end="", flush=True)
            subprocess.run([sys.executable, "-c", _READER_PROGRAM, path], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
