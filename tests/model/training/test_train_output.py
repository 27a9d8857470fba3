"""The train command names each validation figure by what it measures."""

import re

SETTINGS = ["--limit", 50, "--size", 12, "--set", "epochs=1", "--set", "n_filters=2,4"]


def test_detector_reports_recall_and_no_internal_setting(cli, tmp_path):
    recipe = ["--recipe", "detector", "--set", "frames=10", "--set", "mining=0"]
    result = cli("train", "mnist-5k", *recipe, *SETTINGS, "-o", tmp_path / "model.npz")
    assert re.search(r"Recall +[\d.]+%", result.out) and "Accuracy" not in result.out
    assert "balance" not in result.err


def test_classifier_reports_what_float_accuracy_measures(cli, tmp_path):
    recipe = ["--recipe", "pcanet-small"]
    result = cli("train", "mnist-5k", *recipe, *SETTINGS, "-o", tmp_path / "model.npz")
    assert re.search(r"Float classifier +[\d.]+%, on the same integer features", result.out)
