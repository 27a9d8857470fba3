"""The commands train, eval and predict on a user's directory of images."""

import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image

from patchwire.cli.main import run_command_line
from patchwire.model import load_model

CLASS_NAMES = ["=1+1", "[red]é\x1b[2J", "猫, <b>"]
FAST_OPTIONS = ["--recipe", "pcanet-small", "--set", "epochs=2"]


@pytest.fixture(scope="module")
def workspace(digits, save_class_directories, tmp_path_factory):
    """A directory with three classes of digit, dark on light, and a model trained on them."""
    workspace = tmp_path_factory.mktemp("mes données")
    indices = np.flatnonzero(digits[1] < 3)[:150]
    save_class_directories(
        workspace / "data", 255 - digits[0][indices], np.take(CLASS_NAMES, digits[1][indices])
    )
    assert (
        run_command_line(
            ["train", str(workspace / "data"), "-o", str(workspace / "m.npz"), *FAST_OPTIONS]
        )
        == 0
    )
    return workspace


def test_the_same_seed_gives_the_same_file(workspace, cli, tmp_path):
    result = cli("train", workspace / "data", "-o", tmp_path / "m.npz", *FAST_OPTIONS, "--json")
    assert (result.json["images"], result.json["classes"]) == (
        pytest.approx(120, abs=2),
        CLASS_NAMES,
    )
    assert result.json["accuracy"] > 0.9
    assert f"{150 - result.json['images']} of its 150 images are held out" in result.err
    assert (tmp_path / "m.npz").read_bytes() == (workspace / "m.npz").read_bytes()


def test_eval_scores_only_the_test_split(workspace, cli):
    result = cli("eval", workspace / "m.npz", workspace / "data", "--json").json
    assert result["images"] == pytest.approx(30, abs=2)
    # The split keeps similar images together, so its test images are the atypical ones.
    assert result["accuracy"] > 0.8
    assert [row["label"] for row in result["classes"]] == CLASS_NAMES


def test_class_names_are_escaped_in_the_terminal(workspace, cli):
    for result in (
        cli(command, workspace / "m.npz", workspace / "data") for command in ("eval", "predict")
    ):
        assert r"[red]é\x1b[2J" in result.out
        assert "\x1b" not in result.out + result.err


def test_csv_escapes_spreadsheet_formulas(workspace, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(next((workspace / "data" / CLASS_NAMES[0]).iterdir()), "@SUM(1);=2.png")
    result = cli("predict", workspace / "m.npz", "@SUM(1);=2.png", "--csv")
    header, row = csv.reader(io.StringIO(result.out))
    assert header[-1] == "score 猫, <b>"
    assert row[:2] == ["'@SUM(1);'=2.png", "'=1+1"]


def test_predict_gives_the_golden_scores_and_saves_the_preprocessed_image(
    workspace, cli, digits, tmp_path
):
    Image.fromarray(digits[0][2002]).resize((300, 300)).save(image_path := tmp_path / "two.jpg")
    result = cli(
        "predict",
        workspace / "m.npz",
        image_path,
        "--show",
        tmp_path / "preprocessed.png",
        "--json",
    )
    preprocessed = np.asarray(Image.open(tmp_path / "preprocessed.png"))
    scores = load_model(workspace / "m.npz").pipeline.compute(preprocessed[None])[0].tolist()
    assert result.json["predictions"] == [
        {"file": str(image_path), "label": CLASS_NAMES[2], "blank": False, "scores": scores}
    ]
    assert preprocessed[0, 0] == 255


def test_retraining_keeps_the_filters(workspace, cli, tmp_path):
    result = cli(
        "train",
        workspace / "data",
        "--retrain",
        workspace / "m.npz",
        "-o",
        tmp_path / "m",
        "--seed",
        1,
    )
    assert result.status == 0
    old, new = (load_model(path).pipeline for path in (workspace / "m.npz", tmp_path / "m"))
    np.testing.assert_array_equal(old.stages[2].weights, new.stages[2].weights)
    assert not np.array_equal(old.classifier.weights, new.classifier.weights)


@pytest.mark.parametrize("command", ["train", "predict", "report"])
def test_no_command_overwrites_a_foreign_file(command, workspace, cli, tmp_path):
    user_file = shutil.copy(
        next((workspace / "data" / CLASS_NAMES[0]).iterdir()), tmp_path / "user_file.png"
    )
    before = user_file.read_bytes()
    model = [] if command == "train" else [workspace / "m.npz"]
    result = cli(
        command, *model, workspace / "data", "--show" if command == "predict" else "-o", user_file
    )
    assert result.status == 2
    assert "did not make" in result.err
    assert user_file.read_bytes() == before
