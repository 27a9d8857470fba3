"""Sliding-window retransmission (ARQ) of requests over a line that loses frames.

The UART has no flow control, and the board buffers little more than one request. So the host
estimates each request's service time and pads that time with zeros, which the board skips. If the
board still reports an overrun, the host scales up its estimates.
"""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import serial

from patchwire.boards.link.protocol import (
    BITS_PER_BYTE,
    TAG_BITS,
    Command,
    Deframer,
    Reply,
    Request,
    Status,
    encode_frame,
)
from patchwire.errors import HardwareError

from .transport import Transport

_WINDOW_S = 0.064  # of requests in flight: four times a USB adapter's typical latency
_MAX_TIMEOUT_COUNT = 16  # consecutive reply timeouts before failing
_MAX_BACKLOG_S = 8.0  # for which a board may still reply to a host process that was killed
_WRITE_CHUNK_BYTES = 1024  # so that replies are read before the port's 4 kB buffer fills
_DIAGNOSIS_BYTES = 4096  # of received data, kept to diagnose a timeout
_BACKOFF_STEP, _MAX_BACKOFF_FACTOR = 1.25, 16

# Dependent requests. All are retransmitted until one transmission of all of them is acknowledged.
type Transaction = Sequence[Request]


class BoardResetError(HardwareError):
    """The board has lost its session, and with it any weights that it was sent."""


@dataclass
class TrafficCounters:
    sent_bytes: int = 0  # excluding the padding
    retransmission_count: int = 0  # of transactions
    overrun_count: int = 0


@dataclass
class _TransactionState:
    """A transaction and its last request's reply, reassembled across retransmissions."""

    index: int
    requests: Transaction
    parts: dict[int, bytes] = field(default_factory=dict)
    part_count: int | None = None
    has_lost_request: bool = False  # in the current transmission

    @property
    def is_complete(self) -> bool:
        return len(self.parts) == self.part_count

    @property
    def reply_data(self) -> bytes:
        return b"".join(data for _, data in sorted(self.parts.items()))


@dataclass
class _PendingRequest:
    transaction: _TransactionState
    is_last: bool
    duration_s: float  # the maximum of its transmission time and its service time


class ArqSession:
    """``estimate_service_time`` returns the seconds that the board needs for a request."""

    def __init__(
        self,
        transport: Transport,
        estimate_service_time: Callable[[Request], float],
        traffic: TrafficCounters,
    ) -> None:
        self.transport, self.traffic = transport, traffic
        self._estimate_service_time = estimate_service_time
        self._tag = random.getrandbits(TAG_BITS)  # so that replies to an earlier host do not match
        self._backoff_factor = 1.0
        self._deframer = Deframer()
        self._pending_requests: dict[int, _PendingRequest] = {}  # by tag, oldest first
        self._pending_duration_s = 0.0
        self._retry_queue: deque[_TransactionState] = deque()
        self._service_time_s = 0.0  # of the last request that was queued
        self._unsent_bytes = bytearray()
        self._first_frame = b""  # of the current call to run_transactions
        self._received_bytes = b""  # since the last progress
        self._has_replied = False

    def send_request(self, *requests: Request) -> bytes:
        """Run one transaction, and return the reply to its last request."""
        [(_, data)] = self.run_transactions([requests])
        return data

    def run_transactions(
        self, transactions: Iterable[Transaction], retransmit: bool = True
    ) -> Iterator[tuple[int, bytes]]:
        """Yield each transaction's index and its last request's reply, once, in any order.

        Without ``retransmit``, a transaction that loses a frame is omitted.
        """
        get_time, timeout_s = self.transport.get_time, self.transport.reply_timeout_s
        new_transactions = (_TransactionState(*item) for item in enumerate(transactions))
        self._pending_requests, self._retry_queue, self._unsent_bytes = {}, deque(), bytearray()
        self._first_frame = self._received_bytes = b""
        start_s = last_progress_s = timer_start_s = get_time()
        while self._fill_window(new_transactions):
            poll_time_s = get_time()  # before the read, in case this process is descheduled
            window_timeout_s = timeout_s + self._pending_duration_s
            for reply in self._poll_transport():
                if not self._match_reply(reply):
                    backlog_end_s = min(get_time(), start_s + _MAX_BACKLOG_S)
                    last_progress_s = max(last_progress_s, backlog_end_s)
                    continue
                timer_start_s = get_time()
                transaction = self._pending_requests[reply.tag].transaction
                if self._store_reply(reply) or not retransmit:
                    last_progress_s = timer_start_s
                    self._received_bytes, self._has_replied = b"", True
                if transaction.is_complete and reply.tag not in self._pending_requests:
                    yield transaction.index, transaction.reply_data
                    last_progress_s = timer_start_s = get_time()
            failure_timeout_s = (_MAX_TIMEOUT_COUNT - 3) * timeout_s + 3 * window_timeout_s
            if poll_time_s - last_progress_s > failure_timeout_s:
                raise HardwareError(self._diagnose_timeout())
            if poll_time_s - timer_start_s > window_timeout_s:
                for tag in list(self._pending_requests):
                    self._retire_request(tag, is_acknowledged=False)
                timer_start_s = get_time()
            if not retransmit:
                self._retry_queue.clear()

    @property
    def _oldest_tag(self) -> int:
        return next(iter(self._pending_requests))

    @property
    def _is_window_full(self) -> bool:
        """The oldest request is excluded, so that even the longest has another queued after it."""
        if not self._pending_requests:
            return False
        oldest_duration_s = self._pending_requests[self._oldest_tag].duration_s
        return self._pending_duration_s - oldest_duration_s >= _WINDOW_S

    def _fill_window(self, new_transactions: Iterator[_TransactionState]) -> bool:
        """Queue retries, then new transactions. Return whether any request is pending."""
        if not self._pending_requests:
            self._service_time_s = self._pending_duration_s = 0
            self._unsent_bytes[:] = b"\0"  # terminates any partial frame in the board
        while not self._is_window_full:
            retries = self._retry_queue
            transaction = retries.popleft() if retries else next(new_transactions, None)
            if transaction is None:
                break
            self._queue_transaction(transaction)
        return bool(self._pending_requests)

    def _queue_transaction(self, transaction: _TransactionState) -> None:
        byte_time_s = BITS_PER_BYTE / self.transport.baudrate
        transaction.has_lost_request = False
        for count, request in enumerate(transaction.requests, 1):
            self._tag = (self._tag + 1) % 2**TAG_BITS
            frame = encode_frame(request.encode_message(self._tag))
            self._first_frame = self._first_frame or frame
            self._unsent_bytes += frame.rjust(round(self._service_time_s / byte_time_s), b"\0")
            self._service_time_s = self._estimate_service_time(request) * self._backoff_factor
            duration_s = max(self._service_time_s, len(frame) * byte_time_s)
            self._pending_duration_s += duration_s
            is_last = count == len(transaction.requests)
            self._pending_requests[self._tag] = _PendingRequest(transaction, is_last, duration_s)
            self.traffic.sent_bytes += len(frame)

    def _poll_transport(self) -> list[Reply]:
        """Write one chunk and read the available replies. Block only if nothing is left to send."""
        try:
            self.transport.write(bytes(self._unsent_bytes[:_WRITE_CHUNK_BYTES]))
        except serial.SerialTimeoutException:
            raise HardwareError(self._diagnose_timeout()) from None
        del self._unsent_bytes[:_WRITE_CHUNK_BYTES]
        data = self.transport.read(max(self.transport.in_waiting, 0 if self._unsent_bytes else 1))
        self._received_bytes += data[: _DIAGNOSIS_BYTES - len(self._received_bytes)]
        return list(filter(None, map(Reply.from_message, self._deframer.decode_messages(data))))

    def _match_reply(self, reply: Reply) -> bool:
        """Return whether its request is pending. If so, retire all earlier requests as lost."""
        if reply.tag not in self._pending_requests:
            return False
        while self._oldest_tag != reply.tag:
            self._retire_request(self._oldest_tag, is_acknowledged=False)
        return True

    def _store_reply(self, reply: Reply) -> bool:
        """Store one frame of a reply, and return whether it is a new part."""
        request = self._pending_requests[reply.tag]
        transaction, is_end = request.transaction, bool(reply.status & Status.END)
        if not reply.status & Status.SESSION and transaction.requests[0].command != Command.FAIL:
            raise BoardResetError(f"The board on {self.transport.name} was reset.")
        if reply.status & Status.OVERRUN and self._has_replied:
            self.traffic.overrun_count += 1
            self._backoff_factor = min(self._backoff_factor * _BACKOFF_STEP, _MAX_BACKOFF_FACTOR)
        is_valid = request.is_last and not transaction.has_lost_request
        if is_new := is_valid and reply.part not in transaction.parts:
            transaction.parts[reply.part] = reply.data
            if is_end:
                transaction.part_count = reply.part + 1
        if is_end or transaction.is_complete:
            self._retire_request(reply.tag, is_acknowledged=True)
        return is_new

    def _retire_request(self, tag: int, is_acknowledged: bool) -> None:
        request = self._pending_requests.pop(tag)
        transaction = request.transaction
        transaction.has_lost_request |= not is_acknowledged
        self._pending_duration_s -= request.duration_s
        if request.is_last and not transaction.is_complete:
            self._retry_queue.append(transaction)
            self.traffic.retransmission_count += 1

    def _diagnose_timeout(self) -> str:
        name = self.transport.name
        if self._first_frame in self._received_bytes:
            return (
                f"{name} echoes what it is sent. Remove any wire or jumper between its "
                "TX and RX, and load the build with `patchwire load`."
            )
        if self._has_replied:
            return (
                f"The board on {name} answered at first, and then "
                f"{'sent only noise' if self._received_bytes else 'stopped'}. Check its cable and "
                "power, and load the build again. If it recurs, build with a lower --clock."
            )
        if self._received_bytes:
            return (
                f"{name} sends bytes that are not patchwire's replies. It may be another "
                "device, a board with another design, or a very noisy line. Check the port "
                "and the cable, and load the build with `patchwire load`."
            )
        return (
            f"{name} is silent. Check that it is the board's port, and load the build with "
            "`patchwire load`: a board loses its bitstream at power-off, unless it is in flash."
        )
