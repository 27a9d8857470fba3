"""The commands on pseudo-terminals that emulate working and faulty serial ports."""

import errno
import os
import select
import termios
import threading
import time
import tty
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import serial
from serial.tools.list_ports_common import ListPortInfo

from patchwire.boards.catalog import find_board
from patchwire.boards.link.host import serial_ports
from patchwire.errors import HardwareError
from patchwire.sim.connect import open_build_port


@contextmanager
def open_pseudo_terminal(path, get_response):
    """A port at ``path`` that sends ``get_response(bytes)``, or disconnects on ``None``."""
    master_fd, slave_fd = os.openpty()
    tty.setraw(slave_fd)
    os.set_blocking(master_fd, False)
    path.symlink_to(os.ttyname(slave_fd))
    stop = threading.Event()

    def serve_port():
        while not stop.is_set():
            received = (
                os.read(master_fd, 4096) if select.select([master_fd], [], [], 0.002)[0] else b""
            )
            if (response := get_response(received)) is None:
                break
            if select.select([], [master_fd], [], 0)[1]:
                os.write(master_fd, response)
        path.unlink()
        os.close(master_fd)
        os.close(slave_fd)

    (thread := threading.Thread(target=serve_port)).start()
    try:
        yield thread
    finally:
        stop.set()
        thread.join()


def create_responder(board):
    def get_response(received):
        board.write(received)
        board.sleep(0.002)
        return board.read(board.in_waiting)

    return get_response


@pytest.fixture
def port_path(tmp_path):
    return tmp_path / "ttyTest"


@pytest.fixture
def virtual_board(tiny_build):
    yield (board := open_build_port(tiny_build, "virtual"))
    board.close()


@pytest.fixture
def short_reply_timeout(monkeypatch):
    monkeypatch.setattr(serial_ports.SerialTransport, "reply_timeout_s", 0.02)


@pytest.fixture
def assert_port_error(cli, tiny_build, data_path, port_path, monkeypatch):
    monkeypatch.setattr(serial_ports, "OPEN_TIMEOUT_S", 0.2)

    def run_compare(message):
        start_s = time.monotonic()
        result = cli("compare", tiny_build.directory, data_path, "--port", port_path, "--json")
        assert time.monotonic() - start_s < 10  # about 4 s of timeouts, plus computation
        assert (result.status, list(result.json)) == (1, ["error"])
        assert message in result.err and port_path.name in result.err

    return run_compare


@pytest.mark.parametrize(
    ("get_response", "message"),
    [
        (lambda received: np.random.default_rng().bytes(100), "not patchwire's replies"),
        (lambda received: received, "echoes"),
        (lambda received: None if received else b"", "vanished and did not come back"),
    ],
    ids=["noise", "echo", "disconnect"],
)
def test_error_names_the_port_fault(
    assert_port_error, short_reply_timeout, port_path, get_response, message
):
    with open_pseudo_terminal(port_path, get_response):
        assert_port_error(message)


def test_silent_port_fails_within_the_default_timeout(assert_port_error, port_path):
    with open_pseudo_terminal(port_path, lambda received: b""):
        assert_port_error("is silent")


def test_missing_port_is_reported(assert_port_error):
    assert_port_error("is not there")


def test_busy_port_is_reported(assert_port_error, port_path):
    with (
        open_pseudo_terminal(port_path, lambda received: b""),
        serial.Serial(str(port_path), exclusive=True),
    ):
        assert_port_error("is busy")


def test_permission_error_is_reported(assert_port_error, port_path, monkeypatch):
    original_open = os.open

    def open_with_permission_error(path, *arguments, **options):  # root ignores file modes
        if path == str(port_path):
            raise PermissionError(errno.EACCES, "Permission denied")
        return original_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", open_with_permission_error)
    assert_port_error("is forbidden")


def test_open_port_retries_after_termios_error(port_path, monkeypatch):
    failures = [termios.error(errno.EIO, "Input/output error")] * 2

    def flush_queue(*arguments):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(termios, "tcflush", flush_queue)
    with open_pseudo_terminal(port_path, lambda received: b""):
        with serial_ports.open_port(str(port_path), find_board("icebreaker")) as opened_port:
            assert opened_port.is_open and not failures


def test_regular_file_is_rejected_and_unchanged(assert_port_error, port_path):
    port_path.write_text("notes")
    assert_port_error("is not a serial port")
    assert port_path.read_text() == "notes"


def test_design_id_mismatch_is_reported(assert_port_error, port_path, get_testbench):
    other = get_testbench("parallel").open_board()
    with open_pseudo_terminal(port_path, create_responder(other)):
        assert_port_error("holds another design")
    other.close()


def test_compare_recovers_from_late_and_disconnecting_port(
    cli, tiny_build, data_path, port_path, virtual_board
):
    get_response, all_received = create_responder(virtual_board), []

    def respond_then_disconnect(received):
        all_received.extend(received)
        return get_response(received) if len(all_received) < 4000 else None

    def connect_twice():
        time.sleep(0.5)
        with open_pseudo_terminal(port_path, respond_then_disconnect) as server_thread:
            server_thread.join(60)
        time.sleep(0.5)
        with open_pseudo_terminal(port_path, get_response):
            finished.wait()

    finished = threading.Event()
    (connector_thread := threading.Thread(target=connect_twice)).start()
    try:
        result = cli("compare", tiny_build.directory, data_path, "--port", port_path, "--json")
    finally:
        finished.set()
        connector_thread.join()
    assert result.status == 0, result.err
    assert (result.json["images"], result.json["mismatches"], result.json["recoveries"]) == (
        300,
        0,
        1,
    )


@pytest.mark.parametrize(
    ("board", "devices", "expected"),
    [
        ("ulx3s-85f", [("mouse", 0x1234, "1-1:1.0"), ("tty0", 0x6015, "1-2:1.0")], "tty0"),
        ("icebreaker", [("tty9", 0x6010, "1-2:1.0"), ("tty10", 0x6010, "1-2:1.1")], "tty10"),
        ("icebreaker", [("tty1", 0x6010, "1-2:1.1")], "tty1"),
        ("icebreaker", [("tty0", 0x6015, "1-2:1.0")], "No icebreaker is on USB"),
        ("ulx3s-85f", [("tty0", 0x6015, "1-1:1.0"), ("tty1", 0x6015, "1-2:1.0")], "tty0, tty1"),
    ],
)
def test_auto_port_is_selected_by_usb_ids(board, devices, expected, monkeypatch):
    def create_port_info(device, product, location):
        info = ListPortInfo(device, skip_link_detection=True)
        info.vid, info.pid, info.location = 0x0403, product, location
        return info

    monkeypatch.setattr(
        serial_ports.list_ports, "comports", lambda: [create_port_info(*p) for p in devices]
    )
    monkeypatch.setattr(
        serial_ports, "SerialTransport", lambda name, *_, **__: SimpleNamespace(name=name)
    )
    monkeypatch.setattr(serial_ports, "OPEN_TIMEOUT_S", 0)
    if " " in expected:
        with pytest.raises(HardwareError, match=expected):
            serial_ports.open_port("auto", find_board(board))
    else:
        assert serial_ports.open_port("auto", find_board(board)).name == expected
