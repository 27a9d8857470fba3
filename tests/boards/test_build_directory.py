"""version-1.zip is the tiny model's format 1 build for icebreaker, without its logs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from patchwire.boards.build_directory import Build
from patchwire.build_files import MANIFEST
from patchwire.errors import InputError
from patchwire.sim.connect import connect
from support.factories import create_test_images


@pytest.fixture
def build_directory(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("version-1.zip"), tmp_path / "moved here")
    return tmp_path / "moved here"


def test_format_1_build_runs_on_the_virtual_board(build_directory):
    build = Build.open(build_directory)
    assert build.get_summary()["board"] == "icebreaker" and build.plan.cycles_per_image == 64
    images = create_test_images(build.model.pipeline.input_spec, 20, np.random.default_rng(0))
    with connect(build, "virtual") as board:
        assert board.weights_sent == 0
        np.testing.assert_array_equal(board.compute(images), build.model.pipeline.compute(images))


def test_build_contains_no_host_paths(tiny_build):
    host_paths = [
        bytes(tiny_build.directory.parent),
        bytes(Path(__file__).parents[2]),
        b"/patchwire/",
    ]
    for file in tiny_build.directory.iterdir():
        assert not any(path in file.read_bytes() for path in host_paths), file.name


@pytest.mark.parametrize("value", [None, "x", -1, [], {}, 1e999])
def test_damaged_manifest_entry_opens_or_raises_input_error(value, build_directory):
    text = (build_directory / MANIFEST).read_text()
    manifest = json.loads(text)
    paths = [[key] for key in manifest]
    paths += [
        [key, subkey]
        for key in manifest
        if isinstance(manifest[key], dict)
        for subkey in manifest[key]
    ]
    error_count = 0
    for *parents, key in paths:
        damaged = json.loads(text)
        (damaged[parents[0]] if parents else damaged)[key] = value
        (build_directory / MANIFEST).write_text(json.dumps(damaged))
        try:
            build = Build.open(build_directory)
            assert build.get_summary() and build.plan.cycles_per_image == build.cycles_per_image
        except InputError:
            error_count += 1
    assert error_count > len(paths) / 3


@pytest.mark.parametrize("name", [MANIFEST, "model.npz", "top.bin"])
@pytest.mark.parametrize("kept_bytes", [None, 0, 100])
def test_error_names_a_missing_or_truncated_file(name, kept_bytes, build_directory):
    data = (build_directory / name).read_bytes()
    (build_directory / name).unlink()
    if kept_bytes is not None:
        (build_directory / name).write_bytes(data[:kept_bytes])
    with pytest.raises(InputError, match=name):
        build = Build.open(build_directory)
        assert build.model and build.bitstream
