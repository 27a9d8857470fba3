import csv
import json
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from patchwire.boards.explore import DesignEstimate, Trial, explore, search, workers
from patchwire.boards.explore.neighbours import propose_recipes
from patchwire.boards.explore.trial_log import open_trial_log
from patchwire.boards.explore.trials import find_pareto_front, list_points
from patchwire.errors import HardwareError, InputError
from patchwire.model import load_data, load_recipe

RELEASED_SEARCH_SETTINGS = ["epochs=1", "flip=false", "n_filters=2,4", "patch_sizes=3"]
# Fixed augmentation skips the cross-validation that selects it, which is most of a trial's time.
FAST_SETTINGS = [*RELEASED_SEARCH_SETTINGS, "shift=0", "rotation=0", "zoom=0", "elastic=0"]


@pytest.fixture(scope="module")
def source(digits, save_idx, tmp_path_factory):
    images, labels = digits
    directory = tmp_path_factory.mktemp("digits")
    save_idx(directory, images[-10:, ::2, ::2], labels[-10:], "t10k")
    return save_idx(directory, images[:200, ::2, ::2], labels[:200])


@pytest.fixture(scope="module")
def data(source):
    return load_data(source).training()


@pytest.fixture
def run_search(data, tmp_path):
    def run_with_defaults(
        trials, board="icebreaker", directory="search", settings=FAST_SETTINGS, **options
    ):
        start = ["pcanet-small"]
        options = {"lanes": 1, "jobs": 1} | options
        return explore(data, board, tmp_path / directory, trials, start, settings, **options)

    return run_with_defaults


@pytest.mark.parametrize("seed", range(5))
def test_pareto_front_has_exactly_the_non_dominated_points(seed):
    costs = np.random.default_rng(seed).integers(6, size=(40, 3)).tolist()
    trials = [Trial("", {}, {}, a / 10, (DesignEstimate(1, b, c, 0, 0, 0),)) for a, b, c in costs]
    all_costs = {point.costs for point in list_points(trials)}
    non_dominated = [
        cost for cost in all_costs if sum(all(np.less_equal(c, cost)) for c in all_costs) == 1
    ]
    assert [point.costs for point in find_pareto_front(trials)] == sorted(non_dominated)


@pytest.mark.parametrize("name", search.DEFAULT_START_RECIPES)
def test_neighbours_are_new_and_keep_fixed_settings(name):
    settings = load_recipe(name).get_settings()
    parent = Trial("", settings, settings, 1, (DesignEstimate(1, 1, 1, 0, 0, 0),))
    children = propose_recipes([parent], 20, {"tap_bits"}, np.random.default_rng(0))
    assert (
        len({child.format_toml() for child in children} - {load_recipe(name).format_toml()}) == 20
    )
    assert all(child.get_settings()["tap_bits"] == settings["tap_bits"] for child in children)


def test_front_recipes_reproduce_accuracy_and_cycles(cli, source, tmp_path):
    set_options = [argument for setting in FAST_SETTINGS for argument in ("--set", setting)]
    output_directory, board = tmp_path / "search", ("--board", "icebreaker")
    options = *board, "-o", output_directory, "--trials", 2, "--jobs", 1, *set_options
    options += "--recipe", "pcanet-small", "--recipe", "pcanet-unrolled"
    result = cli("explore", source, *options, "--json").json
    assert result["trials"] == 2 and Image.open(result["plot"]).width > 500
    rows = list(csv.DictReader(Path(result["table"]).read_text().splitlines()))
    assert [int(row["luts"]) for row in rows] == [point["luts"] for point in result["front"]]
    best, model = result["front"][0], tmp_path / "best.npz"
    trained = cli("train", source, "--recipe", best["recipe"], "-o", model, "--json").json
    assert trained["accuracy"] == best["accuracy"]
    planned = cli("plan", model, *board, "--lanes", best["lanes"], "--json").json
    assert planned["cycles_per_image"] == best["cycles_per_image"]
    resumed = cli("explore", source, *options)
    assert "2 from earlier runs" in resumed.out and best["recipe"] in resumed.out


def test_search_resumes_after_keyboard_interrupt(run_search, monkeypatch):
    run_trial, calls = search.run_trial, []

    def interrupt_third_trial(recipe, data, **options):
        calls.append(recipe)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run_trial(recipe, data, **options)

    monkeypatch.setattr(search, "run_trial", interrupt_third_trial)
    with pytest.raises(KeyboardInterrupt):
        run_search(3)
    result = run_search(3)
    assert (result.resumed_count, len(calls), len({trial.name for trial in result.trials})) == (
        2,
        4,
        3,
    )


def test_search_does_not_overwrite_other_files_or_searches(run_search, tmp_path):
    [recipe] = (run_search(1).directory / "recipes").iterdir()
    recipe.write_text("edited")
    run_search(1)
    assert recipe.read_text() == "edited"
    with pytest.raises(InputError, match="differs in its board and seed"):
        run_search(2, board="tang-nano-9k", seed=1)
    with pytest.raises(InputError, match="did not make"):
        run_search(1, directory="search/recipes")


def test_error_gives_the_reason_if_no_recipe_fits(run_search):
    with pytest.raises(HardwareError, match=r"No recipe gave a design.*does not fit"):
        run_search(3, settings=[*FAST_SETTINGS, "strides=1", "padding=1"], lanes=196)


def test_several_processes_give_the_same_trials(run_search):
    assert run_search(1, directory="parallel", jobs=2).trials == run_search(1).trials


def test_a_dask_cluster_gives_the_same_trials(run_search):
    from distributed import LocalCluster

    addresses = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **addresses) as cluster:
        remote = run_search(2, directory="remote", scheduler=cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count >= 2
    assert sorted(remote.trials, key=str) == sorted(run_search(2).trials, key=str)


def test_unresponsive_scheduler_raises_input_error(run_search, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_TIMEOUT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        with pytest.raises(InputError, match="No Dask scheduler"):
            run_search(1, scheduler=f"tcp://127.0.0.1:{server.getsockname()[1]}")


def test_second_search_in_a_directory_raises_input_error(run_search, tmp_path):
    with open_trial_log(tmp_path / "search", {}), pytest.raises(InputError, match="Another search"):
        run_search(1)
    assert not list(tmp_path.iterdir())


def test_workers_exit_when_the_search_is_killed():
    program = """
import os, time
from patchwire.boards.explore.workers import open_local_pool
with open_local_pool(lambda recipe, data: os.getpid(), None, 2) as pool:
    print(*pool.run_trials([0, 1]), flush=True)
    time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        children = [psutil.Process(int(pid)) for pid in process.stdout.readline().split()]
        process.kill()

    def is_running(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 30
    while any(map(is_running, children)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert len(children) == 2 and not any(map(is_running, children))


@pytest.mark.parametrize("has_other_preprocessing", [False, True])
def test_released_search_resumes_and_rescores_stale_trials(
    has_other_preprocessing, run_search, data, tmp_path
):
    """The released version wrote the fixture, with 2 trials and RELEASED_SEARCH_SETTINGS."""
    record = json.loads(Path(__file__).with_name("explore-format-1.json").read_text())
    for trial in record["trials"]:
        trial["accuracy"] = 0.01
    digest = search._hash_images(data)
    record["question"]["images"] = "0" * 64 if has_other_preprocessing else digest
    (path := tmp_path / "search/explore.json").parent.mkdir()
    path.write_text(json.dumps(record))
    with pytest.raises(InputError, match="recipes or settings"):
        run_search(3, settings=[*RELEASED_SEARCH_SETTINGS, "epochs=2"])

    result = run_search(3, settings=RELEASED_SEARCH_SETTINGS)
    assert (result.resumed_count, len(result.trials)) == (2, 3)
    for trial, stored in zip(result.trials, record["trials"], strict=False):
        assert trial.name == stored["name"]
        assert trial.settings.items() >= stored["settings"].items()
        assert (trial.accuracy != 0.01) == has_other_preprocessing
    start_settings = load_recipe("pcanet-small", RELEASED_SEARCH_SETTINGS).get_settings()
    is_start = [trial.requested_settings == start_settings for trial in result.trials]
    assert is_start == [True, False, False]
    assert path.with_name("explore-format-1.json").exists() == has_other_preprocessing
    assert run_search(3, settings=RELEASED_SEARCH_SETTINGS).trials == result.trials


def test_search_resumes_if_stored_recipes_predate_a_setting(run_search):
    expected = run_search(1)
    record = json.loads((path := expected.directory / "explore.json").read_text())
    [trial], [start_recipe] = record["trials"], record["question"]["start_recipes"]
    for settings in start_recipe, trial["settings"], trial["requested_settings"]:
        del settings["mining"]
    trial["name"] = record["question"]["recipes or settings"][0] = "pcanet-0"
    path.write_text(json.dumps(record))
    with pytest.raises(InputError, match="differs in its recipes or settings"):
        run_search(1, settings=[*FAST_SETTINGS, "epochs=2"])
    first, second = run_search(2).trials
    assert first == replace(expected.trials[0], name="pcanet-0")
    assert second.requested_settings != first.requested_settings


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 3', "format 3"),
        ('"name": "', '"name": "../', r"trials\[0\].name"),
        ('"accuracy": 0.7', '"accuracy": "high"', r"trials\[0\].accuracy"),
        ('"pixel_bits": 3', '"pixel_bits": 99', "pixel_bits"),
        ("{", "", "JSON|Expected"),
    ],
)
def test_malformed_log_raises_input_error_and_is_kept(old, new, message, run_search, tmp_path):
    text = Path(__file__).with_name("explore-format-1.json").read_text().replace(old, new, 1)
    (path := tmp_path / "explore.json").write_text(text)
    with pytest.raises(InputError, match=f"Cannot resume.*({message})"):
        run_search(1, directory=".")
    assert path.read_text() == text


def test_default_start_recipes_omit_methods_that_lack_a_fixed_setting():
    recipes = search._load_start_recipes((), ["n_filters=2"])
    assert [recipe.method for recipe in recipes] == ["pcanet"] * 3
    with pytest.raises(InputError, match="n_filters"):
        search._load_start_recipes(["pcanet", "sparse"], ["n_filters=2"])
