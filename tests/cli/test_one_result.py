"""An image gets the same scores through every command and call, alone or in a set."""

import numpy as np
import pytest
import tifffile
from imagecodecs import png_encode
from PIL import Image
from scipy import ndimage

from patchwire.boards.link.host.connection import Connection
from patchwire.errors import InputError
from patchwire.model import evaluation, load_data, load_model

# Sample type, gain, offset, bands, file suffix, and whether the images are handwriting.
CASES = [
    ("u1", 1, 0, 1, ".png", True),
    ("u1", 0.1, 220, 3, ".png", False),
    ("u1", 1, 0, 4, ".png", False),
    ("u1", 1, 0, 4, ".tif", False),
    ("u2", 0.5, 7720, 1, ".png", True),
    ("u2", 16, 0, 3, ".png", False),
    ("i2", 20, -3000, 2, ".tif", False),
    ("u4", 1e5, 3e9, 1, ".tif", False),
    ("f8", 0.01, -1, 5, ".tif", False),
]
FAST_SETTINGS = "epochs=1", "flip=false", "shift=0", "rotation=0", "zoom=0", "elastic=0"


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        path.write_bytes(png_encode(image))
    elif image.shape[2] == 1:
        tifffile.imwrite(path, image[..., 0], compression="lzw")
    else:
        planes = np.moveaxis(image, 2, 0)
        tifffile.imwrite(path, planes, photometric="minisblack", planarconfig="separate")


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)))
def test_every_entry_point_gives_the_same_scores(seed, case, digits, cli, tmp_path, monkeypatch):
    dtype, gain, offset, band_count, suffix, is_handwriting = case
    rng, labels = np.random.default_rng(seed), np.repeat([0, 1], 30)
    if is_handwriting:
        levels = np.concatenate([digits[0][digits[1] == label][:30] for label in (0, 1)])[..., None]
    else:
        noise = rng.normal(128, 150, (60, *rng.integers(20, 50, 2), band_count))
        levels = ndimage.gaussian_filter(noise, (0, 1, 1, 0)).clip(0, 255)
    images = (levels * float(gain) + offset).astype(dtype)
    is_test = np.arange(60) % 30 >= 24
    if is_handwriting:  # Some test images need normalising, and some do not.
        images[24:27] = np.roll(images[24:27], 3, axis=2)
    paths = [
        tmp_path / ("set/test" if is_test[i] else "set/train") / str(labels[i]) / f"{i:02}{suffix}"
        for i in range(60)
    ]
    for path, image in zip(paths, images, strict=True):
        save_image(path, image)
    options = "--recipe", "pcanet-small", "-o", tmp_path / "m.npz"
    options += tuple(f"--set={setting}" for setting in FAST_SETTINGS)
    size = () if is_handwriting else ("--size", "x".join(map(str, rng.integers(9, 20, 2))))
    train_output = cli("train", tmp_path / "set", *options, *size).out
    assert ("as handwriting" in train_output) == is_handwriting
    model = load_model(tmp_path / "m.npz")
    assert model.pipeline.input_spec.depth == (
        3 if (band_count, suffix) == (4, ".png") else band_count
    )

    images, paths = images[is_test], np.array(paths)[is_test].tolist()
    inputs = np.array([model.preparation.preprocess(path) for path in paths])
    expected = model.pipeline.compute(inputs)
    assert len(np.unique(expected, axis=0)) > 6
    for sources in paths, images, list(images), [str(path) for path in paths]:
        np.testing.assert_array_equal(model.preparation.of_all(sources), inputs)
    assert model.predict(images[0]) == model.predict(paths)[:1]
    predictions = cli("predict", tmp_path / "m.npz", *paths, "--json").json["predictions"]
    assert [row["scores"] for row in predictions] == expected.tolist()

    np.savez(tmp_path / "test.npz", x=images, y=labels[is_test])
    scores, evaluate = [], evaluation.evaluate

    def record_scores(*arguments):
        result = evaluate(*arguments)
        scores.append(sorted(result.scores.tolist()))
        return result

    monkeypatch.setattr(evaluation, "evaluate", record_scores)
    for source in tmp_path / "set", tmp_path / "test.npz":
        cli("eval", tmp_path / "m.npz", source)
    cli("report", tmp_path / "m.npz", tmp_path / "set", "-o", tmp_path / "report.html")
    assert scores == [sorted(expected.tolist())] * 3
    training = load_data(tmp_path / "set").retraining(model)
    np.testing.assert_array_equal(model.preparation.of_all(training.files), training.images)


def test_compare_sends_the_board_the_same_input(tiny_build, cli, tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(2**16, size=(2, 30, 21), dtype=np.uint16)
    np.savez(tmp_path / "set.npz", x=images, y=["a", "b"])
    inputs, compare = [], Connection.compare
    monkeypatch.setattr(
        Connection,
        "compare",
        lambda self, x, *arguments: inputs.append(x) or compare(self, x, *arguments),
    )
    result = cli(
        "compare", tiny_build.directory, tmp_path / "set.npz", "--port", "virtual", "--json"
    )
    assert result.json["mismatches"] == 0
    np.testing.assert_array_equal(inputs[0], tiny_build.model.preparation.of_all(list(images)))


@pytest.mark.parametrize("level", [0, 140, 255])
def test_blank_image_is_reported_as_blank(level, cli, digits, tmp_path):
    blank_image = np.random.default_rng(0).normal(level, level == 140, (90, 120)).astype(np.uint8)
    Image.fromarray(blank_image).save(tmp_path / "a.png")
    Image.fromarray(digits[0][1]).save(tmp_path / "b.png")
    predictions = cli("predict", "mnist-pcanet-small", tmp_path, "--json").json["predictions"]
    assert [row["blank"] for row in predictions] == [True, False]
    for options in (), ("--csv",):
        assert cli("predict", "mnist-pcanet-small", tmp_path, *options).out.count("(blank") == 1


def test_file_of_several_pages_is_not_read_as_one_image(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((5, 28, 28), np.uint16))
    with pytest.raises(InputError, match="has 5 pages"):
        load_model("mnist-pcanet-small").predict([tmp_path / "stack.tif"])
