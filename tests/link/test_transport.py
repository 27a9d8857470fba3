"""`connect` with a transport object of the caller's."""

from typing import get_protocol_members

import numpy as np
import pytest
import serial

from patchwire.boards.link.host.benchmark import run_benchmark
from patchwire.boards.link.host.serial_ports import SerialTransport
from patchwire.boards.link.host.transport import Transport, validate_transport
from patchwire.errors import HardwareError, InputError
from patchwire.sim.connect import connect, open_build_port
from support.factories import create_test_images

MEMBER_NAMES = {
    *("name", "baudrate", "in_waiting", "write", "read", "close"),
    *("reply_timeout_s", "get_time", "sleep"),
}


class MinimalTransport:
    """Exposes only ``MEMBER_NAMES`` of a virtual board. Its attributes cannot be assigned."""

    __slots__ = ("_board", "_calls", "_read_errors")
    name = "minimal"

    def __init__(self, board, calls, read_errors):
        self._board, self._calls, self._read_errors = board, calls, read_errors

    def __getattr__(self, name):
        assert name in MEMBER_NAMES, f"the driver accessed {name}"
        return getattr(self._board, name)

    def read(self, size):
        if error := next(self._read_errors, None):
            raise error
        return self._board.read(size)

    def close(self):
        self._calls.append("close")


@pytest.fixture
def virtual_board(tiny_build):
    yield (board := open_build_port(tiny_build, "virtual"))
    board.close()


def test_protocol_has_the_documented_members():
    assert get_protocol_members(Transport) == MEMBER_NAMES


@pytest.mark.parametrize("error_count", [0, 2])
def test_connect_accepts_a_minimal_transport(tiny_build, virtual_board, error_count):
    calls, errors = [], iter([OSError("transient")] * error_count)
    pipeline = tiny_build.model.pipeline
    images = create_test_images(pipeline.input_spec, 10, np.random.default_rng(0))
    with connect(tiny_build, MinimalTransport(virtual_board, calls, errors)) as board:
        np.testing.assert_array_equal(board.compute(images), pipeline.compute(images))
        assert board.compare(images).port == "minimal"
        result = run_benchmark(board, 1e-4)
        assert not calls
    assert result.checksum == result.expected_checksum
    assert result.seconds < 0.01  # by the transport's clock
    assert (board.recoveries, calls) == (error_count, ["close"])


def test_persistent_os_error_raises_hardware_error(tiny_build, virtual_board):
    calls, errors = [], iter(lambda: OSError("disconnected"), None)
    board = connect(tiny_build, MinimalTransport(virtual_board, calls, errors))
    with pytest.raises(HardwareError, match="minimal keeps resetting or disconnecting"), board:
        pass
    assert calls == ["close"]


def test_input_error_names_the_missing_members(tiny_build):
    with serial.serial_for_url("loop://") as port:
        with pytest.raises(InputError, match=r"lacks get_time, reply_timeout_s, sleep\.$"):
            connect(tiny_build, port)


def test_serial_transport_has_every_member(monkeypatch):
    monkeypatch.setattr(SerialTransport, "in_waiting", 0)  # pyserial's needs an open port
    validate_transport(transport := SerialTransport())
    start_s = transport.get_time()
    transport.sleep(0.01)
    assert transport.get_time() - start_s >= 0.01
