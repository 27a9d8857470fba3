"""CPU time and peak memory of commands: start-up, rejected input, and training on many images.

    python benchmarks/limits.py start-up
    python benchmarks/limits.py refusals
    python benchmarks/limits.py scaling DATA

Every command runs with a 4 GB limit on its address space. Needs GNU time and prlimit.
"""

import gzip
import io
import struct
import subprocess
import sys
import zipfile
import zlib
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from patchwire.model import load_data

PROGRAM = Path(sys.executable).with_name("patchwire")


def measure_command(title, *arguments, status=0):
    command = ["/usr/bin/time", "-f", "%U %S %M", "prlimit", "--as=4000000000", PROGRAM]
    result = subprocess.run([*command, *arguments], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    user, system, peak_kib = map(float, result.stderr.splitlines()[-1].split())
    message = next((line for line in result.stderr.splitlines() if line.startswith("Error")), "")
    print(
        f"{title:36}{user + system:7.2f} s {peak_kib / 1024:6,.0f} MiB  {message[:110]}", flush=True
    )


def measure_start_up():
    digit = load_data("mnist-5k").training(20).images[0, ..., 0]
    Image.fromarray(255 - digit).resize((280, 280)).save("drawn.png")
    Image.fromarray(255 - digit).resize((4000, 3000)).convert("RGB").save("photo.jpg")
    measure_command("--help", "--help")
    measure_command("predict, a drawing", "predict", "mnist-pcanet", "drawn.png")
    measure_command("predict, a 12-megapixel JPEG", "predict", "mnist-pcanet", "photo.jpg")


def measure_rejections():
    def measure_rejection(title, data):
        measure_command(title, "train", data, "-o", "model.npz", status=2)

    Path("train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 2) + b"\0\1")
    for title, count in (("IDX header claims 1.6 GB", 2_000_000), ("IDX of 3 TB", 2**32 - 1)):
        header = struct.pack(">4I", 0x803, count, 28, 28)
        Path("train-images-idx3-ubyte").write_bytes(header + bytes(784))
        measure_rejection(title, ".")

    header = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 28, 28)}
    np.lib.format.write_array_header_1_0(false_header := io.BytesIO(), header)
    np.savez("false-header.npz", y=[0, 1])
    with zipfile.ZipFile("false-header.npz", "a") as archive:
        archive.writestr("x.npy", false_header.getvalue())
    measure_rejection(".npz header claims 784 GB", "false-header.npz")
    np.savez("classes.npz", x=np.zeros((100_000, 8, 8), np.uint8), y=np.arange(100_000))
    measure_rejection("100,000 classes", "classes.npz")
    np.savez_compressed("wide.npz", x=np.zeros((4, 5000, 5000), np.uint8), y=[0, 1, 0, 1])
    measure_rejection("Images of 5000×5000", "wide.npz")
    with Path("huge.csv").open("wb") as file:
        file.truncate(2**33)
    measure_rejection("CSV of 8 GiB", "huge.csv")
    Path("line.csv.gz").write_bytes(gzip.compress(b"0," * 2**23) * 512)
    measure_rejection("CSV line that unpacks to 8 GiB", "line.csv.gz")

    Image.new("L", (1, 1)).save(png := io.BytesIO(), "PNG")
    data = png.getvalue()
    header = b"IHDR" + struct.pack(">2I", 60_000, 60_000) + data[24:29]
    Path("huge.png").write_bytes(data[:12] + header + zlib.crc32(header).to_bytes(4) + data[33:])
    measure_command("PNG of 60,000×60,000", "predict", "mnist-pcanet", "huge.png", status=2)


def measure_scaling(source):
    data = load_data(source).training()
    for count in (600, 60_000, 600_000):  # the first warms Numba's cache, and shows the fixed cost
        indices = np.arange(count) % len(data)
        images, labels = data.images[indices], data.labels[indices]
        np.savez("set.npz", x_train=images, y_train=labels, x_test=images[:9], y_test=labels[:9])
        recipe = "--recipe", "pcanet-small", "--set", "epochs=1"
        measure_command(
            f"train on {count:,} images", "train", "set.npz", "-o", "model.npz", *recipe
        )


if __name__ == "__main__":
    benchmark_name, *paths = sys.argv[1:]
    sources = [Path(path).resolve() if Path(path).exists() else path for path in paths]
    benchmarks = {
        "start-up": measure_start_up,
        "refusals": measure_rejections,
        "scaling": measure_scaling,
    }
    with TemporaryDirectory() as directory, chdir(directory):
        benchmarks[benchmark_name](*sources)
