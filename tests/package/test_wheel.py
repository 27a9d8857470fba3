import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from PIL import Image

from patchwire import __version__

ROOT = Path(__file__).parents[2]
LAYERS = ("model", "hw", "boards", "sim", "src/patchwire/cli")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    builder = WheelBuilder(str(ROOT))
    [path] = builder.build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_the_wheel_holds_every_file_under_one_name(wheel):
    names, info = set(wheel.namelist()), f"patchwire-{__version__}.dist-info"
    assert {name.partition("/")[0] for name in names} == {"patchwire", info}
    assert {"patchwire/py.typed", f"{info}/licenses/LICENSE"} <= names
    files = [path for layer in LAYERS for path in (ROOT / layer).rglob("*.*")]
    files = [path for path in files if "__pycache__" not in path.parts and path.name[0] != "."]
    assert {".npz", ".cpp", ".v", ".html", ".toml"} <= {path.suffix for path in files}
    assert {
        f"patchwire/{path.relative_to(ROOT).as_posix().removeprefix('src/patchwire/')}"
        for path in files
    } <= names


def test_wheel_runs_outside_the_checkout(wheel, digits, tmp_path):
    directory = tmp_path / "mes données à moi"
    wheel.extractall(directory / "lib")
    Image.fromarray(digits[0][7]).save(directory / "é.png")
    # Without the site module, Python does not find the editable install.
    libraries = [directory / "lib", sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    program = "from patchwire.cli.main import main; main()"
    result = subprocess.run(
        [sys.executable, "-S", "-c", program, "predict", "mnist-pcanet", "é.png", "--csv"],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, libraries))},
        capture_output=True,
        text=True,
    )
    assert "\né.png,7," in result.stdout, result.stderr


def test_the_changelog_has_this_version():
    assert f"## {__version__}" in (ROOT / "CHANGELOG.md").read_text()
