"""`load`, against a mock openFPGALoader with a mock USB listing and flash."""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from patchwire.boards.build import Build, build
from patchwire.boards.catalog import find_board
from patchwire.boards.loader import tool as loader_tool
from patchwire.boards.loader.usb import Cable, find_cable

USER_OFFSET = 0x200000
ULX3S = "001 010    0x0403:0x6015 ft231X   FER-RADIONA-EMARD K00123 ULX3S FPGA 85K v3.0.8"
ICEBREAKER = "003 008    0x0403:0x6010 FTDI2232 1BitSquared  ib12345 iCEBreaker V1.0e"
TANG_NANO = "003 004    0x0403:0x6010 FTDI2232 SIPEED       FactoryAIOT Pro JTAG Debugger"
GENERIC_CABLE = "002 005    0x0403:0x6010 FTDI2232 FTDI         none    Dual RS232-HS"
INACCESSIBLE = "Error: can't open device with vid:vid = 0x0403:0x6010. Error code -3 Access denied"
BOARD_LISTING = """board name    cable_name
ice40_generic ft2232
tangnano9k    ft2232
ulx3s         ft231X
ulx3s_dfu     dfu"""
CABLE_LISTING = """cable name vid:pid
dfu        0x0000:0000
ft2232     0x0403:6010
ft231X     0x0403:6015"""

ECP5_HEADER = "ffffbdb3 ffffffff 3b000000 e2000000 41113043 22000000 {:08x} 46000000"
PLAIN_IMAGE = bytes.fromhex(ECP5_HEADER.format(0x40000000))
MULTIBOOT_IMAGE = bytes.fromhex(ECP5_HEADER.format(0x40100038))
DIAMOND_IMAGE = PLAIN_IMAGE.replace(b"\x22", b"\x02" + bytes(11) + b"\x22")
ECPMULTI_IMAGE = b"\xff" * 256 + b"\xff\0Part: LFE5U-85F\0\xff" + MULTIBOOT_IMAGE
DFU_FLASH = ECPMULTI_IMAGE.ljust(USER_OFFSET, b"\xff") + ECPMULTI_IMAGE
ICEMULTI_TABLE = bytes.fromhex("7eaa997e 920000 44030000a0 820000 0108")


@pytest.fixture
def install_loader(tmp_path, monkeypatch):
    """Returns a function that puts the mock loader first on PATH."""
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)

    def install_mock(*devices, flash=b"", output="Done", status=0, version="1.2.0"):
        program, calls = directory / "openFPGALoader", directory / "calls.jsonl"
        source = Path(__file__).with_name("mock_loader.py").read_text()
        program.write_text(f"#!{sys.executable} -IS\n{source}")
        program.chmod(0o755)
        listings = {
            "-V": f"openFPGALoader v{version}",
            "--list-boards": BOARD_LISTING,
            "--list-cables": CABLE_LISTING,
            "--scan-usb": "\n".join(["Bus device vid:pid probe_type manufacturer", *devices]),
        }
        state = {"listings": listings, "output": output, "status": status}
        (directory / "loader.json").write_text(json.dumps(state))
        (directory / "flash.bin").write_bytes(flash.ljust(2 * USER_OFFSET, b"\xff"))
        calls.write_text("")

        def get_writes():
            lines = calls.read_text().splitlines()
            return [" ".join(json.loads(line)) for line in lines if "--dump-flash" not in line]

        return SimpleNamespace(flash=directory / "flash.bin", get_writes=get_writes)

    return install_mock


@pytest.fixture(scope="module")
def get_build(tiny_model, tmp_path_factory):
    """Returns a build for a board, in a directory whose name the loader would take for SVF."""
    builds = {}

    def get_or_copy_build(name, /, **board_changes):
        if name not in builds:
            builds[name] = build(tiny_model(), name, tmp_path_factory.mktemp("a.svf") / "build")
        if not board_changes:
            return builds[name]
        directory = shutil.copytree(
            builds[name].directory, tmp_path_factory.mktemp("own") / "build"
        )
        board = replace(builds[name].board, **board_changes)
        replace(builds[name], directory=directory, board=board).write_manifest()
        return Build.open(directory)

    return get_or_copy_build


@pytest.mark.parametrize(
    ("board", "options", "expected"),
    [
        ("ulx3s-85f", [], "ulx3s --busdev-num 1:10 top.bit"),
        ("ulx3s-85f", ["--flash"], "ulx3s --busdev-num 1:10 -f --verify --offset 0 top.bit"),
        ("icebreaker", [], "ice40_generic --busdev-num 3:8 -f --verify --offset 0 top.bin"),
        ("tang-nano-9k", [], "tangnano9k --busdev-num 3:4 top.fs"),
        ("tang-nano-9k", ["--flash"], "tangnano9k --busdev-num 3:4 -f --verify --offset 0 top.fs"),
    ],
)
def test_load_selects_its_board_among_others(
    board, options, expected, cli, install_loader, get_build
):
    mock = install_loader(GENERIC_CABLE, TANG_NANO, INACCESSIBLE, ICEBREAKER, ULX3S)
    result = cli("load", get_build(board).directory, *options, "--json")
    assert result.status == 0 and result.json["flash"] == (" -f " in expected)
    assert mock.get_writes() == [f"-b {expected}"]


@pytest.mark.parametrize(
    ("devices", "options", "message"),
    [
        ([], [], "Plug it in"),
        ([INACCESSIBLE], [], "patchwire doctor"),
        ([TANG_NANO], [], "No USB device has 'iCEBreaker'"),
        ([GENERIC_CABLE], [], "--usb-device 2:5  (FTDI none Dual RS232-HS)"),
        ([ICEBREAKER, ICEBREAKER.replace("008", "009")], [], "--usb-device 3:9"),
        ([ICEBREAKER, TANG_NANO], ["--usb-device", "3:4"], "is not the icebreaker"),
        ([ICEBREAKER, ULX3S], ["--usb-device", "1:10"], "--usb-device 3:8"),
        ([ICEBREAKER], ["--usb-device", "ttyUSB0"], "BUS:ADDRESS"),
        ([TANG_NANO, ICEBREAKER.replace("003", "000")], [], "bus 0"),
    ],
)
@pytest.mark.parametrize("usb_description", ["iCEBreaker", None], ids=["current", "released"])
def test_load_refuses_a_device_that_may_be_another_board(
    devices, options, message, usb_description, cli, install_loader, get_build
):
    mock = install_loader(*devices)
    result = cli(
        "load", get_build("icebreaker", usb_description=usb_description).directory, *options
    )
    assert result.status and message in result.err and mock.get_writes() == []


def test_usb_device_option_selects_a_device_without_descriptors(cli, install_loader, get_build):
    mock = install_loader(ICEBREAKER, GENERIC_CABLE)
    assert cli("load", get_build("icebreaker").directory, "--usb-device", "002:005").status == 0
    assert "--busdev-num 2:5 " in mock.get_writes()[0]


@pytest.mark.parametrize(("board", "status"), [("tang-nano-9k", 0), ("icebreaker", 1)])
def test_custom_board_needs_no_descriptors_only_if_jtag_checks_its_id(
    board, status, cli, install_loader, get_build
):
    mock = install_loader(GENERIC_CABLE)
    assert (
        cli("load", get_build(board, name="own", usb_description=None).directory).status == status
    )
    assert len(mock.get_writes()) == 1 - status


def test_dfu_board_is_written_without_reading_its_flash(cli, install_loader, get_build):
    mock = install_loader(flash=b"would be refused")
    assert cli("load", get_build("ulx3s-85f", loader="ulx3s_dfu").directory, "--flash").status == 0
    assert mock.get_writes() == ["-b ulx3s_dfu -f --verify --offset 0 top.bit"]


@pytest.mark.parametrize(
    ("flash", "options", "offset"),
    [
        (DFU_FLASH, [], USER_OFFSET),
        (DFU_FLASH, ["--flash-offset", "0"], 0),
        (PLAIN_IMAGE.ljust(USER_OFFSET, b"\xff") + PLAIN_IMAGE, [], 0),
        (DIAMOND_IMAGE, [], 0),
        (MULTIBOOT_IMAGE, ["--flash-offset", "0x180000"], 0x180000),
    ],
    ids=["bootloader", "overwritten on request", "no bootloader", "Diamond", "other user offset"],
)
def test_flash_is_written_past_a_bootloader(flash, options, offset, cli, install_loader, get_build):
    mock, ulx3s_build = install_loader(ULX3S, flash=flash), get_build("ulx3s-85f")
    expected = mock.flash.read_bytes()[:offset] + ulx3s_build.bitstream.read_bytes()
    for _ in range(2):  # the second run finds the first one's bitstream
        result = cli("load", ulx3s_build.directory, "--flash", *options, "--json")
        assert result.json["flash_offset"] == offset
        assert mock.flash.read_bytes().startswith(expected)


@pytest.mark.parametrize(
    ("board", "flash"),
    [
        ("ulx3s-85f", MULTIBOOT_IMAGE.ljust(USER_OFFSET, b"\xff") + PLAIN_IMAGE),
        ("ulx3s-85f", ECPMULTI_IMAGE),
        ("ulx3s-85f", bytes(1024)),
        ("icebreaker", ICEMULTI_TABLE),
    ],
    ids=["multiboot flag only", "no user image", "zeros", "icemulti"],
)
def test_unknown_flash_layout_is_not_written(board, flash, cli, install_loader, get_build):
    mock = install_loader(ULX3S, ICEBREAKER, flash=flash)
    result = cli("load", get_build(board).directory, "--flash")
    assert result.status == 1 and "--flash-offset 0" in result.err and mock.get_writes() == []


def test_unreadable_flash_is_not_written(cli, install_loader, get_build):
    mock = install_loader(ULX3S)
    mock.flash.write_bytes(b"")
    assert cli("load", get_build("ulx3s-85f").directory, "--flash").status == 1
    assert mock.get_writes() == []


def test_flash_is_unprotected_only_on_request(cli, install_loader, get_build):
    mock = install_loader(ULX3S)
    cli("load", get_build("ulx3s-85f").directory, "--flash", "--unprotect-flash")
    assert "--unprotect-flash" in mock.get_writes()[0]


@pytest.mark.parametrize(
    ("board", "options"),
    [
        ("ulx3s-85f", ["--flash-offset=0x200000"]),
        ("ulx3s-85f", ["--unprotect-flash"]),
        *(("icebreaker", [f"--flash-offset={text}"]) for text in ("x", 256, -65536, "0x1000000")),
        ("tang-nano-9k", ["--flash", "--flash-offset=0x10000"]),
    ],
)
def test_invalid_flash_option_is_refused(board, options, cli, install_loader, get_build):
    mock = install_loader(ULX3S, ICEBREAKER, TANG_NANO)
    result = cli("load", get_build(board).directory, *options)
    assert result.status == 2 and "--flash-offset" in result.err and mock.get_writes() == []


@pytest.mark.parametrize(
    ("output", "status", "message"),
    [
        ("unable to open ftdi device: -3 (device not found)", 1, "Plug it in"),
        ("unable to open ftdi device: -4 (usb_open() failed)", 1, "patchwire doctor"),
        ("unable to open ftdi device: -5 (unable to claim usb device. Make sure", 1, "is busy"),
        ("mismatch between target's idcode and bitstream idcode", 1, "another chip"),
        ("Wait for CDONE \x1b[31mFAIL\x1b[0m", 0, "Loading failed"),
        ("Reset and Wait for CDONE:\nFail", 0, "CDONE:; Fail"),
        ("Either GOWIN_VLD or POR should be set, aborting: 0\n\ta\n\tb\n\tc", 0, "GOWIN_VLD"),
        ("Verification failed at 4096", 0, "Loading failed"),
        ("Error: block protection is set", 0, "--unprotect-flash"),
    ],
)
def test_loader_failure_is_reported(output, status, message, cli, install_loader, get_build):
    install_loader(ULX3S, output=output, status=status)
    result = cli("load", get_build("ulx3s-85f").directory)
    assert result.status == 1 and message in result.err and not result.out


def test_missing_loader_error_gives_the_install_command(cli, get_build, monkeypatch):
    monkeypatch.setattr(loader_tool, "LOADER", "absent-loader")
    result = cli("load", get_build("ulx3s-85f").directory)
    assert result.status == 1 and loader_tool.INSTALL_LOADER in result.err


def test_loader_without_device_selection_is_refused(cli, install_loader, get_build):
    mock = install_loader(ULX3S, version="0.9.1")
    result = cli("load", get_build("ulx3s-85f").directory)
    assert result.status == 1 and "v0.10 or later" in result.err and mock.get_writes() == []


def test_damaged_bitstream_is_never_loaded(cli, install_loader, get_build):
    mock, damaged_build = install_loader(ULX3S), get_build("ulx3s-85f", name="copy")
    os.truncate(damaged_build.bitstream, 1000)
    result = cli("load", damaged_build.directory)
    assert result.status == 2 and "damaged" in result.err and mock.get_writes() == []


def test_board_without_a_loader_is_refused(cli, install_loader, get_build):
    install_loader(ICEBREAKER)
    result = cli("load", get_build("icebreaker", loader=None).directory)
    assert result.status == 2 and "loader=" in result.err


@pytest.mark.parametrize("name", ["ulx3s-85f", "icebreaker", "tang-nano-9k"])
def test_real_loader_lists_each_cable_and_accepts_every_option(name):
    board = find_board(name)
    loader_tool.check_loader_version()
    cable_name = "ft231X" if name == "ulx3s-85f" else "ft2232"
    assert find_cable(board) == Cable(cable_name, board.usb_ids[0])
    # It rejects the board's name after parsing the options, and before it opens any device.
    for action in ["-f", "--verify", "--unprotect-flash"], ["--dump-flash", "--file-size", "1024"]:
        options = ["-b", "absent", "--busdev-num", "1:10", "--offset", str(USER_OFFSET), *action]
        assert "cannot find board" in loader_tool.run_loader([*options, "top.bit"]).output
