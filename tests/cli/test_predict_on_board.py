import numpy as np
import pytest
from PIL import Image

from patchwire.boards.link.host.connection import Connection


@pytest.fixture
def image_directory(tmp_path):
    for index, noise in enumerate(np.random.default_rng(0).integers(256, size=(3, 20, 30, 3))):
        Image.fromarray(noise.astype(np.uint8)).save(tmp_path / f"{index}.png")
    return tmp_path


def test_predict_on_the_virtual_board_equals_the_golden_model(
    tiny_build, image_directory, cli, monkeypatch
):
    expected = cli("predict", tiny_build.directory, image_directory, "--json").json
    batch_sizes, run_images = [], Connection.run_images

    def record_batch(self, images, *arguments):
        batch_sizes.append(len(images))
        return run_images(self, images, *arguments)

    monkeypatch.setattr(Connection, "run_images", record_batch)
    assert (
        cli("predict", tiny_build.directory, image_directory, "--port", "virtual", "--json").json
        == expected
    )
    assert batch_sizes == [len(expected["predictions"])] == [3]
