import io
import json
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from patchwire.errors import InputError
from patchwire.model import load_model, save_model
from patchwire.model.class_counts import ClassCounts
from patchwire.model.model import Model
from patchwire.model.model_file import SHIPPED_DIRECTORY, list_shipped_models, serialise_model
from patchwire.model.preprocessing.foreground import ForegroundStatistics
from patchwire.model.preprocessing.intensity import IntensityRange
from patchwire.model.task import Task
from patchwire.model.training_hashes import TrainingHashes
from support import factories

DESCRIPTION = "patchwire-model.json"
VERSION_1 = Path(__file__).with_name("version-1")
CLASSES = ("猫", 'a "b"\n', "<i>")
IMAGES = (np.arange(3 * 64) ** 2 % 251).astype(np.uint8).reshape(3, 8, 8)
MODELS = [
    Model(factories.create_small_sparse(), CLASSES),
    Model(
        factories.create_small_pcanet(),
        CLASSES,
        {"method": "pcanet", "n_filters": [2, 3]},
        seed=7,
        ink=ForegroundStatistics(0, 255, 6.0, 1.5, (4.0, 4.25), True),
        seen=TrainingHashes.from_hashes(np.array([2**64 - 1, 3], np.uint64)),
        accuracy=np.float64(0.5),
    ),
    Model(
        factories.create_small_sparse(),
        ("a", "b", "not UTF-8: \udc80"),
        intensity=IntensityRange(0.0, 4095.0, "integer"),
        has_blank_class=True,
        validation=ClassCounts((2, 0, 1), (1, 0, 1)),
        training_notes=("A note.",),
    ),
]


def get_members(model):
    with zipfile.ZipFile(io.BytesIO(serialise_model(model))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_archive(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize("model", MODELS)
def test_model_round_trips(model, tmp_path):
    save_model(model, tmp_path / "m")
    loaded = load_model(tmp_path / "m")
    np.testing.assert_array_equal(loaded.pipeline.compute(IMAGES), model.pipeline.compute(IMAGES))
    for field in (
        "classes",
        "recipe",
        "seed",
        "ink",
        "accuracy",
        "intensity",
        "has_blank_class",
        "validation",
        "training_notes",
    ):
        assert getattr(loaded, field) == getattr(model, field)
    assert serialise_model(loaded) == (tmp_path / "m").read_bytes()


@pytest.mark.parametrize("name", ["pcanet", "pyramid", "sparse"])
def test_version_1_files_give_the_released_scores(name):
    """Never regenerate these files: users have others like them."""
    model = load_model(VERSION_1 / f"{name}.npz")
    expected = json.loads((VERSION_1 / "scores.json").read_text())[name]
    assert model.classes == ("a", "β", "c d")
    assert model.pipeline.compute(IMAGES).tolist() == expected


@pytest.mark.parametrize("name", list_shipped_models())
def test_shipped_models_open_and_record_their_recipe(name):
    model = load_model(name)
    assert model.classes[:10] == tuple("0123456789")
    assert (model.task is Task.DETECTION) == (name == "mnist-detector")
    assert model.recipe["method"] in ("pcanet", "sparse")


@pytest.mark.parametrize("name", list_shipped_models())
def test_released_model_is_saved_with_identical_bytes(name):
    assert serialise_model(load_model(name)) == (SHIPPED_DIRECTORY / f"{name}.npz").read_bytes()


def test_format_is_the_oldest_that_holds_the_model():
    assert [json.loads(get_members(model)[DESCRIPTION])["format"] for model in MODELS] == [1, 1, 2]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"colour": 1}, "unknown field `colour`"),
        ({"has_blank_class": True}, "unknown field `has_blank_class`"),
        ({"seed": "7"}, r"Expected `int`, got `str` - at `\$.seed`"),
        ({"accuracy": float("nan")}, r"\$.accuracy"),
        ({"stages": [{"stage": "Fern"}]}, "'Fern'"),
        ({"stages": [{"stage": "SignHash", "bits": 1}] * 65}, "length <= 64"),
        ({"seen": {"listed": "2.weights.npy", "sample": "x"}}, "'2.weights.npy'.*used twice"),
    ],
)
def test_invalid_description_error_names_the_key(changes, expected, tmp_path):
    members = get_members(MODELS[0])
    members[DESCRIPTION] = json.dumps(json.loads(members[DESCRIPTION]) | changes)
    with pytest.raises(InputError, match=expected):
        load_model(write_archive(tmp_path / "m", members))


def test_only_a_detector_has_a_threshold():
    for changes in ({"threshold": 0}, {"task": Task.DETECTION}):
        with pytest.raises(InputError, match="cannot have the threshold"):
            replace(MODELS[0], **changes)


def test_newer_format_error_recommends_an_upgrade(tmp_path):
    with pytest.raises(InputError, match=r"version 3.*Upgrade"):
        load_model(write_archive(tmp_path / "m", {DESCRIPTION: '{"format": 3}'}))


def test_missing_empty_truncated_or_foreign_file_error_names_the_path(tmp_path):
    with pytest.raises(InputError, match=r"does not exist.*mnist-pcanet"):
        load_model(tmp_path / "m")
    np.savez(data_set := io.BytesIO(), x=IMAGES)
    for contents in (b"", b"<html>", serialise_model(MODELS[0])[:-30], data_set.getvalue()):
        (tmp_path / "m").write_bytes(contents)
        with pytest.raises(InputError, match="m is damaged, or is not a patchwire model"):
            load_model(tmp_path / "m")


def test_a_pickle_is_never_loaded(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    np.save(pickled := io.BytesIO(), np.array([Touch()]))
    members = get_members(MODELS[0]) | {"2.weights.npy": pickled.getvalue()}
    with pytest.raises(InputError, match="pickled"):
        load_model(write_archive(tmp_path / "m", members))
    assert not (tmp_path / "touched").exists()


def iterate_entries(value):
    """Yield every container and key of a JSON value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iterate_entries(value[key])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("invalid_value", [None, 0, -1, 2**40, 1e999, True, '$system("x")', [], {}])
def test_invalid_value_gives_a_working_model_or_input_error(model, invalid_value, tmp_path):
    members = get_members(model)
    description = json.loads(members[DESCRIPTION])
    for container, key in iterate_entries(description):
        original, container[key] = container[key], invalid_value
        members[DESCRIPTION] = json.dumps(description)
        container[key] = original
        with suppress(InputError):
            loaded = load_model(write_archive(tmp_path / "m", members))
            scores = loaded.pipeline.compute_batch(loaded.preparation.preprocess(IMAGES[0])[None])
            assert scores.size == 3
            assert "$system" not in repr(loaded.pipeline)  # which is all that reaches the Verilog


def test_save_model_overwrites_only_a_model_file(tmp_path):
    save_model(MODELS[0], tmp_path / "m.npz")
    save_model(replace(MODELS[0], seed=5), tmp_path / "m.npz")
    assert load_model(tmp_path / "m.npz").seed == 5
    np.savez(tmp_path / "data.npz", x=IMAGES)
    with pytest.raises(InputError, match="did not make"):
        save_model(MODELS[0], tmp_path / "data.npz")
    assert list(np.load(tmp_path / "data.npz")) == ["x"]
