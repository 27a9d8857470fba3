import numpy as np

from patchwire.boards.build import Build
from patchwire.cli import demo

TINY_RECIPE = """
format = 1
method = "pcanet"
n_filters = [4]
patch_sizes = 3
blocks = 2
strides = 2
pixel_bits = 2
tap_bits = 2
taps = 4
epochs = 10
weight_bits = 8
"""


def test_demo_builds_a_verified_bitstream_that_matches_the_model(
    cli, digits, tmp_path, monkeypatch
):
    images, labels = (array[digits[1] < 2] for array in digits)
    images = images[:, 2:-2:2, 2:-2:2]
    splits = {"x_train": images[:200], "y_train": labels[:200]}
    np.savez(tmp_path / "digits.npz", **splits, x_test=images[-40:], y_test=labels[-40:])
    monkeypatch.setattr(demo, "_DATA", str(tmp_path / "digits.npz"))
    monkeypatch.setattr(demo, "_BITSTREAM_IMAGE_COUNT", 10)
    (tmp_path / "tiny.toml").write_text(TINY_RECIPE)
    monkeypatch.setattr(demo, "_RECIPE", str(tmp_path / "tiny.toml"))
    directory = tmp_path / "ma démo"
    result = cli("demo", "-o", directory, "--board", "icebreaker", "--json")
    assert result.status == 0
    assert (result.json["images"], result.json["mismatches"]) == (10, 0)
    assert (result.json["port"], result.json["verified"]) == ("bitstream", True)
    assert result.json["accuracy"] > 0.8
    assert result.json["images_per_s"] == Build.open(directory).clock_mhz * 1e6 / 144
