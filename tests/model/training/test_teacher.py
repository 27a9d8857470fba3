from dataclasses import replace

import numpy as np
import pytest

from patchwire.errors import InputError
from patchwire.model import load_data, load_model, load_recipe, retrain_classifier, train
from patchwire.model.training import teacher_notes
from patchwire.model.training.teacher import Teacher
from patchwire.model.training_hashes import TrainingHashes

QUICK_SETTINGS = ["epochs=3", "n_filters=2,6"]
RECIPE = load_recipe("pcanet-small", QUICK_SETTINGS)
UNRELATED_HASHES = TrainingHashes.from_hashes(np.arange(700, dtype=np.uint64))


@pytest.fixture(scope="module")
def data():
    return load_data("mnist-5k").training(400)


@pytest.fixture(scope="module")
def baseline(data):
    return train(data, RECIPE)


@pytest.mark.parametrize("name", ["mnist-pcanet-small", "mnist-sparse"])
def test_teacher_gives_golden_scores_in_the_class_order_of_the_data(name, data):
    model, images = load_model(name), data.images[:20]
    teacher = Teacher(model, np.roll(model.classes, 3).tolist(), images)
    np.testing.assert_array_equal(
        teacher.compute_scores(images), np.roll(model.pipeline.compute(images), 3, axis=1)
    )
    np.testing.assert_allclose(teacher(images, data.labels[:20]).sum(axis=1), 1, rtol=1e-5)


def test_teacher_compensates_for_label_noise(data, baseline, digits):
    noisy = replace(data, labels=np.random.default_rng(0).permutation(data.labels))
    teacher, (images, labels) = load_model("mnist-pcanet-small"), digits
    without_teacher, with_teacher, retrained = (
        np.mean(model.pipeline.predict(images[-300:]) == labels[-300:])
        for model in (
            train(noisy, RECIPE),
            train(noisy, RECIPE, teacher=teacher),
            retrain_classifier(baseline, noisy, teacher=teacher),
        )
    )
    assert without_teacher < 0.3 and min(with_teacher, retrained) > 0.8


def test_incompatible_teacher_raises_input_error(data, baseline):
    renamed = replace(baseline, classes=("zero", *baseline.classes[1:]))
    with pytest.raises(InputError, match="the teacher lacks 0 and the data lacks zero"):
        train(data, RECIPE, teacher=renamed)
    with pytest.raises(InputError, match="the teacher lacks 0"):
        retrain_classifier(baseline, data, teacher=renamed)
    with pytest.raises(InputError, match="28×28×1, but these are 14×14×1"):
        train(replace(data, images=data.images[:, ::2, ::2]), RECIPE, teacher=baseline)
    with pytest.raises(InputError, match="detector cannot be a teacher"):
        train(data, RECIPE, teacher=load_model("mnist-detector"))
    with pytest.raises(InputError, match="detector cannot learn"):
        train(data, "detector", teacher=baseline)


def test_teacher_with_possible_validation_leakage_does_not_affect_accuracy(data, baseline):
    teacher = load_model("mnist-pcanet-small")
    student = train(data, RECIPE, teacher=teacher)
    assert student.validation == baseline.validation
    assert "measured without it" in teacher_notes(data, teacher, student)[0]
    assert not teacher_notes(data, replace(teacher, seen=UNRELATED_HASHES), student)


def test_sampled_hashes_cannot_prove_a_small_set_disjoint():
    hashes = np.random.default_rng(0).integers(2**64, size=90_000, dtype=np.uint64)
    sampled = TrainingHashes.from_hashes(hashes[:0], hashes[:60_000])
    assert sampled.is_disjoint_from(TrainingHashes.from_hashes(hashes[:0], hashes[60_000:]))
    assert not sampled.is_disjoint_from(TrainingHashes.from_hashes(hashes[:0], hashes[50_000:]))
    assert not sampled.is_disjoint_from(
        TrainingHashes.from_hashes(hashes[:0], np.sort(hashes[:60_000])[-30:])
    )


def test_warning_reports_a_less_accurate_teacher(data, baseline):
    reversed_teacher = replace(baseline, classes=baseline.classes[::-1], seen=UNRELATED_HASHES)
    assert "Try without it" in teacher_notes(data, reversed_teacher, baseline)[-1]


def test_train_command_accepts_a_teacher(cli, tmp_path):
    def run_train(output, *options):
        settings = [argument for setting in QUICK_SETTINGS for argument in ("--set", setting)]
        common = "train", "mnist-5k", "--limit", 100, "--recipe", "pcanet-small", *settings
        return cli(*common, "-o", tmp_path / output, *options)

    run_train("teacher.npz")
    result = run_train("student.npz", "--teacher", tmp_path / "teacher.npz")
    assert result.status == 0 and "measured without it" in result.err
    assert (tmp_path / "student.npz").read_bytes() != (tmp_path / "teacher.npz").read_bytes()
    rejected = run_train("none.npz", "--teacher", tmp_path / "teacher.npz", "--size", 14)
    assert rejected.status and "--size" in rejected.err and not (tmp_path / "none.npz").exists()
