"""The byte stream under the driver: a serial port, a simulation, or an object of the caller's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol, get_protocol_members

from patchwire.errors import InputError


class Transport(Protocol):
    """A subset of ``serial.Serial``, with a clock. An ``OSError`` signals a lost connection."""

    @property
    def name(self) -> str:
        """The name used in messages and results."""

    @property
    def baudrate(self) -> int:
        """The UART's bit rate, which limits the driver's request rate."""

    @property
    def in_waiting(self) -> int:
        """The number of bytes that ``read`` can return without blocking."""

    @property
    def reply_timeout_s(self) -> float:
        """The maximum round-trip latency, excluding the time on the line and in the board."""

    def write(self, data: bytes, /) -> object:
        """Queue all of ``data`` for transmission."""

    def read(self, size: int, /) -> bytes:
        """Return up to ``size`` bytes. If there are none, block for under ``reply_timeout_s``."""

    def close(self) -> None:
        """Release the connection."""

    def get_time(self) -> float:
        """Return the seconds on a monotonic clock, which ``read`` and ``sleep`` advance."""

    def sleep(self, seconds: float, /) -> None:
        """Block until the clock has advanced by ``seconds``."""


# An open transport, or a function that opens one and is called again after a lost connection.
type TransportSource = Transport | Callable[[], Transport]


def validate_transport(transport: object) -> None:
    """Raise ``InputError`` unless ``transport`` has every member of :class:`Transport`."""
    member_names = sorted(get_protocol_members(Transport))
    if missing_names := [name for name in member_names if not hasattr(transport, name)]:
        raise InputError(
            f"{type(transport).__name__} is not a port name or a transport: it lacks "
            f"{', '.join(missing_names)}."
        )


class SimulatedTransport(ABC):
    """A transport in simulated time, which advances only in ``read`` and ``sleep``."""

    READ_TIMEOUT_S = 1e-3

    def __init__(self, name: str, baudrate: int, latency_s: float = 0) -> None:
        self.name, self.baudrate = name, baudrate
        self.reply_timeout_s = 2 * (latency_s + self.READ_TIMEOUT_S)
        self._time_s = 0.0
        self._received_bytes = bytearray()

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _advance_time(self, deadline_s: float) -> None:
        """Simulate a step towards ``deadline_s``, updating ``_time_s`` and ``_received_bytes``."""

    @property
    def in_waiting(self) -> int:
        return len(self._received_bytes)

    def read(self, size: int = 1) -> bytes:
        deadline_s = self._time_s + self.READ_TIMEOUT_S
        while size and not self._received_bytes and self._time_s < deadline_s:
            self._advance_time(deadline_s)
        data = bytes(self._received_bytes[:size])
        del self._received_bytes[:size]
        return data

    def get_time(self) -> float:
        return self._time_s

    def sleep(self, seconds: float) -> None:
        deadline_s = self._time_s + seconds
        while self._time_s < deadline_s:
            self._advance_time(deadline_s)
