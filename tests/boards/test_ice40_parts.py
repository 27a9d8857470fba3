"""Bitstreams for the 8K die verify. The UltraPlus is covered by test_ice40_mutations.py."""

import pytest
from amaranth_boards.blackice import BlackIcePlatform
from amaranth_boards.ice40_hx8k_b_evn import ICE40HX8KBEVNPlatform

from patchwire.boards.board import Board
from patchwire.boards.build import build
from patchwire.boards.verification.verify import verify_build


@pytest.mark.parametrize("platform", [ICE40HX8KBEVNPlatform, BlackIcePlatform])
@pytest.mark.usefixtures("slow_only")
def test_build_verifies(platform, tiny_model, tmp_path):
    result = build(tiny_model(), Board.from_platform(platform(), "custom"), tmp_path / "build")
    verification = verify_build(result)
    assert verification.structure_compared
    assert verification.image_count > 0
