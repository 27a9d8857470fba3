"""No other command's output replaces a file of a build directory."""

import shutil

import pytest

from patchwire.boards.build_directory import Build
from patchwire.build_files import BUILD_FILES, MANIFEST
from patchwire.errors import InputError
from patchwire.model.model_file import save_model, serialise_model


@pytest.fixture
def build_directory(tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / MANIFEST).write_text("{}")
    return tmp_path / "build"


@pytest.mark.parametrize("name", sorted(BUILD_FILES))
def test_save_model_refuses_every_build_file(name, build_directory, tiny_model):
    with pytest.raises(InputError, match="is a file of the build"):
        save_model(tiny_model(), build_directory / name)


@pytest.mark.parametrize(("command", "name"), [("train", "model.npz"), ("verilog", "device.v")])
def test_command_refuses_a_build_file_before_reading_its_input(command, name, cli, build_directory):
    result = cli(command, "missing-input", "-o", build_directory / name)
    assert result.status == 2
    assert "patchwire weights" in result.err and "patchwire build" in result.err


def test_symlink_to_a_build_file_is_refused(build_directory, tiny_model, tmp_path):
    (tmp_path / "link.npz").symlink_to(build_directory / "model.npz")
    with pytest.raises(InputError, match="is a file of the build"):
        save_model(tiny_model(), tmp_path / "link.npz")


def test_replace_model_still_writes_the_model(tiny_build, tiny_model, tmp_path):
    directory = shutil.copytree(tiny_build.directory, tmp_path / "copy")
    Build.open(directory).replace_model(tiny_model(1))
    assert (directory / "model.npz").read_bytes() == serialise_model(tiny_model(1))


def test_verilog_without_loadable_removes_the_earlier_weights(cli, tiny_model, tmp_path):
    save_model(tiny_model(), tmp_path / "model.npz")
    for options in ["--loadable"], []:
        assert cli("verilog", tmp_path / "model.npz", "-o", tmp_path / "c.v", *options).status == 0
        assert (tmp_path / "c.weights.txt").exists() == bool(options)
