"""The manifest's stored keys do not depend on the names in the program."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from patchwire.boards.build_directory import Build
from patchwire.boards.chips import FAMILIES
from patchwire.build_files import BUILD_FILES, MANIFEST
from patchwire.errors import InputError

FORMAT_1_ARCHIVE = Path(__file__).with_name("version-1.zip")


@pytest.fixture
def format_1_manifest():
    with zipfile.ZipFile(FORMAT_1_ARCHIVE) as archive:
        return json.loads(archive.read(MANIFEST))


def assert_converts_to_format_2(directory):
    expected = json.loads((directory / MANIFEST).read_text())
    build = Build.open(directory)
    assert not build.is_verified
    expected |= {"format": 2, "digests": {build.bitstream.name: expected.pop("bitstream_sha256")}}
    expected["board"] |= {"pulled_high": [], "usb_description": None}
    expected["choice"] |= {"min_dsp_bits": 3, "fold_classes": False}
    for _ in range(2):
        Build.open(directory).write_manifest()
        assert json.loads((directory / MANIFEST).read_text()) == expected


def test_format_1_keeps_every_value(tmp_path):
    shutil.unpack_archive(FORMAT_1_ARCHIVE, tmp_path)
    assert_converts_to_format_2(tmp_path)


@pytest.mark.parametrize("name", ["demo", "scanner"])
def test_released_build_keeps_every_value(name, shared, tmp_path):
    shutil.unpack_archive(shared / "released" / f"{name}-build.zip", tmp_path)
    assert_converts_to_format_2(tmp_path / name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 3, "board": None}, "upgrade"),
        ({"format": 2}, "missing required field `digests`"),
        ({"cycles_per_image": 0}, r"damaged .*\$\.cycles_per_image"),
        ({"clock_mhz": 100}, "does not meet timing"),
    ],
)
def test_invalid_manifest_error_gives_the_reason(changes, message, format_1_manifest, tmp_path):
    (tmp_path / MANIFEST).write_text(json.dumps(format_1_manifest | changes))
    with pytest.raises(InputError, match=message):
        Build.open(tmp_path)


@pytest.mark.parametrize("family", FAMILIES.values())
def test_build_files_include_those_of_each_chip_family(family):
    assert {family.constraints_file, family.bitstream_file} <= BUILD_FILES
