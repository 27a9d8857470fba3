import importlib
import shutil

import pytest
from amaranth_boards.arty_a7 import ArtyA7_35Platform
from amaranth_boards.ice40_hx8k_b_evn import ICE40HX8KBEVNPlatform
from amaranth_boards.icestick import ICEStickPlatform
from amaranth_boards.tinyfpga_bx import TinyFPGABXPlatform

from patchwire.boards.board import Board
from patchwire.boards.build import Build, build
from patchwire.boards.catalog import find_board, get_known_boards
from patchwire.boards.manifest import BoardRecord
from patchwire.boards.toolchain.clocks import list_pll_settings
from patchwire.errors import InputError
from patchwire.model.model_file import save_model

ECPIX5_BOARD_FILE = """
from amaranth_boards.ecpix5 import ECPIX545Platform
from patchwire.boards.board import Board

board = Board.from_platform(ECPIX545Platform(), "ecpix5", baud=1_000_000, loader="ecpix5")
"""


def test_board_file_builds_and_the_build_opens_without_it(cli, tiny_model, tmp_path):
    (tmp_path / "custom.py").write_text(ECPIX5_BOARD_FILE)
    save_model(tiny_model(), tmp_path / "m.npz")
    options = ["--board", tmp_path / "custom.py", "-o", tmp_path / "build", "--json"]
    command_result = cli("build", tmp_path / "m.npz", *options)
    assert command_result.status == 0, command_result.err
    expected_board = find_board(tmp_path / "custom.py")
    (tmp_path / "custom.py").unlink()
    result = Build.open(shutil.move(tmp_path / "build", tmp_path / "moved"))
    assert result.board == expected_board and not list(result.directory.glob("*.py"))
    assert (result.board.oscillator_mhz, result.board.link_hz) == (100, 25_000_000)
    assert 'LOCATE COMP "oscillator" SITE "K23";' in (result.directory / "top.lpf").read_text()
    assert b"LFE5UM5G-45F" in result.bitstream.read_bytes()[:100]


def test_board_object_builds(tiny_model, tmp_path):
    board = Board.from_platform(ICE40HX8KBEVNPlatform(), "hx8k-breakout")
    result = build(tiny_model(), board, tmp_path / "build", quick=True)
    assert result.board == board and result.fmax_mhz >= result.clock_mhz > 60
    assert "set_io oscillator J3" in (result.directory / "top.pcf").read_text()


@pytest.mark.parametrize(
    "path",
    [
        "blackice_ii.BlackIceIIPlatform",
        "colorlight_5a75b_r7_0.Colorlight_5A75B_R70Platform",
        "icesugar.ICESugarPlatform",
        "icesugar_pro.ICESugarProPlatform",
        "tang_primer_20k.TangPrimer20kPlatform",
        "versa_ecp5.VersaECP5Platform",
    ],
)
def test_other_platforms_convert_and_round_trip(path):
    module, name = path.split(".")
    platform = getattr(importlib.import_module(f"amaranth_boards.{module}"), name)()
    board = Board.from_platform(platform, module)
    assert 12e6 <= board.link_hz <= 30e6 and list_pll_settings(board)
    assert BoardRecord.from_board(board).to_board() == board


@pytest.mark.parametrize(
    ("platform", "settings", "message"),
    [
        (ArtyA7_35Platform, {}, "ECP5, iCE40 or Gowin"),
        (ICEStickPlatform, {}, "iCE40HX1K is not supported"),
        (TinyFPGABXPlatform, {}, "no uart resource"),
        (ICE40HX8KBEVNPlatform, {"baud": 4_000_000}, "at most 3000000"),
        (ICE40HX8KBEVNPlatform, {"loader": "--bulk-erase"}, "not a valid"),
    ],
)
def test_unsupported_platform_raises_input_error(platform, settings, message):
    with pytest.raises(InputError, match=message):
        Board.from_platform(platform(), "custom", **settings)


@pytest.mark.parametrize(
    ("text", "message"), [(None, "does not exist"), ("", "must set board"), ("1 +", "SyntaxError")]
)
def test_invalid_board_file_raises_input_error(text, message, tmp_path):
    if text is not None:
        (tmp_path / "custom.py").write_text(text)
    with pytest.raises(InputError, match=message):
        find_board(tmp_path / "custom.py")


def test_unknown_board_error_lists_the_known_boards():
    with pytest.raises(InputError, match="icebreaker, tang-nano-9k"):
        find_board("ulx4")


def test_known_boards_have_the_vendors_pins_and_exact_baud_rates():
    sites = {
        "ulx3s": ["G2", "M1", "L4"],
        "icebreaker": ["35", "6", "9"],
        "tang": ["52", "18", "17"],
    }
    for name, board in get_known_boards().items():
        assert [pin.site for pin in (board.clock, board.rx, board.tx)] == sites[name.split("-")[0]]
        assert 3_000_000 % board.baud == 0  # an FTDI chip divides 3 MHz
