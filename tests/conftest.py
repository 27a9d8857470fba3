import gzip
import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from patchwire.cli.main import run_command_line
from patchwire.model import load_data


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the manual's slow examples")


@pytest.fixture(scope="session")
def shared():
    """The directory of external data beside the checkout."""
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs the external data in ../shared")
    return directory


@pytest.fixture(scope="session")
def digits():
    """The 5,000 embedded digits, (n, 28, 28), and their labels. The classes alternate."""
    samples = load_data("mnist-5k").splits.train()
    return samples.sources[..., 0], samples.labels.astype(np.uint8)


@pytest.fixture(scope="session")
def save_idx():
    def save_split(directory, images, labels, prefix="train"):
        directory.mkdir(parents=True, exist_ok=True)
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
            compressed = gzip.compress(header + array.tobytes(), 1)
            (directory / f"{prefix}-{name}-ubyte.gz").write_bytes(compressed)
        return directory

    return save_split


@pytest.fixture(scope="session")
def save_class_directories():
    def save_images(directory, images, labels):
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            (directory / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(directory / str(label) / f"{index:04}.png")
        return directory

    return save_images


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process."""

    def run_command(*arguments):
        capsys.readouterr()
        return CommandResult(
            run_command_line([str(argument) for argument in arguments]), *capsys.readouterr()
        )

    return run_command


@pytest.fixture(scope="session")
def tiny_model():
    """Creates two-class models of 8×8 images. A seed changes only the weights, in one block RAM."""
    from patchwire.model.model import Model
    from support import factories

    def create_model(seed=0):
        pixels, rng = factories.create_pixel_pipeline((8, 8, 1), 2), np.random.default_rng(0)
        filtered = factories.append_filters(pixels, rng, 4, (2, 2), padded=False, tap_bits=2)
        counted = factories.append_histogram(filtered, 4, (3, 3), (3, 3))
        return Model(
            factories.append_classifier(counted, np.random.default_rng(seed), 2), ("a", "b")
        )

    return create_model


@pytest.fixture(scope="session")
def tiny_build(tiny_model, tmp_path_factory):
    """A build for ulx3s-85f, in a directory whose name needs quoting. Do not edit it."""
    from patchwire.boards.build import build

    return build(tiny_model(), "ulx3s-85f", tmp_path_factory.mktemp("build") / "my $büild; 1")
