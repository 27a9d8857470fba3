"""A bitstream holds its design ID, so the host must always compute the same one for it."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from patchwire.boards.build_directory import Build
from patchwire.boards.link.design_id import compute_design_id
from patchwire.model import stages
from patchwire.model.scanning.search import Search
from patchwire.model.stages import TensorSpec

CODES = TensorSpec(9, 10, 6, 0, 7)
COUNTS = TensorSpec(1, 2, 3, 0, 7, 20)
WEIGHTS = np.arange(12).reshape(6, 2) % 5 - 2

# The fields of each value differ, so that swapping any two changes its ID.
PINNED_IDS = [
    (stages.BlockHistogram(CODES, (4, 5), (2, 3)), 0xE881EC21A5E179),
    (stages.ExtremaPool(CODES, (2, 3)), 0x57CE14543A1453),
    (stages.FilterBank(CODES, WEIGHTS.T), 0x2776ADFB018270),
    (stages.Lasso(CODES, np.array([[1.0, -1, 0, 0, -1, 1]]), 0.25, 8.0), 0x059F1AB20E8C60),
    (stages.Linear(COUNTS, WEIGHTS, 3), 0x0AD02464094677),
    (stages.Linear(COUNTS, WEIGHTS, 3, np.array([1, -4])), 0x2A8615ACCD1BBE),
    (stages.Pyramid(COUNTS, 3, ((0, 1, 2), (1,))), 0x251D9FFDABF3B2),
    (stages.Rescale(COUNTS, (0, 1, 2), -4, 3, True), 0x3AA5B7CE164D3F),
    (stages.SignHash(CODES, 3), 0x10A8E71B868659),
    (stages.Window(CODES, (5, 7), (3, 4), (1, 2), 6), 0x80D1680955BB45),
    (Search((40, 50), (8, 10), (1.0, 1.5), 2), 0x54CACECE8E9664),
]


def compute_link_design_id(archive, directory):
    shutil.unpack_archive(archive, directory)
    build = Build.open(next(directory.rglob("model.npz")).parent)
    return build.device.link_parameters.design_id


@pytest.mark.parametrize(("value", "expected"), PINNED_IDS)
def test_design_id_is_stable(value, expected):
    assert compute_design_id(value) == expected


def test_every_stage_type_has_a_pinned_id():
    assert {type(value) for value, _ in PINNED_IDS} >= set(stages.Stage.__subclasses__()) & {
        getattr(stages, name) for name in stages.__all__
    }


def test_added_field_does_not_change_the_id():
    @dataclass(frozen=True)
    class ExtendedSpec(TensorSpec):
        added_field: int = 1

    assert compute_design_id(ExtendedSpec(9, 10, 6, 0, 7)) == compute_design_id(CODES)


def test_unregistered_type_raises_type_error():
    with pytest.raises(TypeError, match="object"):
        compute_design_id([object()])


def test_format_1_build_keeps_its_id(tmp_path):
    archive = Path(__file__).parents[1] / "boards" / "version-1.zip"
    assert compute_link_design_id(archive, tmp_path) == 0x7C6C5EA636B43C


@pytest.mark.parametrize(
    ("name", "expected"), [("demo", 0xC5538AF5896E24), ("scanner", 0x75633FC0BD2F4F)]
)
def test_released_build_keeps_its_id(name, expected, shared, tmp_path):
    assert compute_link_design_id(shared / "released" / f"{name}-build.zip", tmp_path) == expected
