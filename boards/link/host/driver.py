"""The host driver, for real and simulated boards: self-test, image transfer and recovery."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Self

import numpy as np

from patchwire import progress
from patchwire.boards.link.parameters import LinkParameters
from patchwire.boards.link.protocol import (
    BITS_PER_BYTE,
    Command,
    Request,
    count_reply_line_bytes,
    encode_hello_reply,
)
from patchwire.errors import HardwareError

from . import weights
from .arq import ArqSession, BoardResetError, TrafficCounters, Transaction
from .transport import Transport, TransportSource, validate_transport

_MAX_RECOVERY_COUNT = 3  # consecutive, with no result between them
# A larger image is retransmitted frame by frame: it might never cross a noisy line intact.
_MAX_TRANSACTION_BYTES = 4096


class WeightTransfer(enum.Enum):
    """How the self-test transfers the classifier's loadable weights."""

    SYNCHRONISE = enum.auto()  # read them back, write those that differ, and read again
    WRITE = enum.auto()
    NONE = enum.auto()


class SelfTestError(HardwareError):
    def __init__(self, port_name: str, reason: str) -> None:
        super().__init__(
            f"The board on {port_name} failed its self-test: {reason}. Load the build again. "
            "If it still fails, build with a lower --clock, and check the board's power."
        )
        self.reason = reason


class Driver(ABC):
    """Runs images on a board, which must pass its self-test first and again after any reset.

    It is a context manager, and closes the transport on exit.
    """

    def __init__(
        self,
        transport_source: TransportSource,
        parameters: LinkParameters,
        link_hz: float,
        core_hz: float,
        segments: weights.Segments = (),
    ) -> None:
        if not callable(transport_source):
            validate_transport(transport_source)
        self.parameters, self.link_hz, self.core_hz = parameters, link_hz, core_hz
        self.traffic = TrafficCounters()
        self.weight_transfer = WeightTransfer.SYNCHRONISE
        self.weights_sent = 0  # words that differed from the board's
        self.recoveries = 0  # from resets and lost connections
        self._transport_source = transport_source
        self._weight_chunks = weights.split_into_chunks(parameters, segments)
        self._self_test_passed = False
        self._result_count = 0

    @abstractmethod
    def get_test_vectors(self) -> np.ndarray:
        """Return the images of the self-test and the benchmark."""

    @abstractmethod
    def check_test_vectors(self, run: Callable[[np.ndarray], list[bytes]]) -> str | None:
        """Pass the test vectors to ``run``, and describe the first mismatch, if any."""

    @property
    def transport(self) -> Transport:
        return self.session.transport

    def __enter__(self) -> Self:
        source = self._transport_source
        transport = source() if callable(source) else source
        self.session = ArqSession(transport, self._estimate_service_time, self.traffic)
        try:
            self.run_with_recovery(lambda: None)
        except BaseException:
            self.transport.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.transport.close()

    def run_images(
        self, images: np.ndarray, advance: progress.Advance = lambda _: None
    ) -> list[bytes]:
        """Return the core's output bytes for each image (rows, columns, channels)."""
        results: dict[int, bytes] = {}

        def run_remaining_images() -> None:
            indices = [index for index in range(len(images)) if index not in results]
            for index, result in self._stream_results(images, indices):
                results[index] = result
                self._result_count += 1
                advance(1)

        self.run_with_recovery(run_remaining_images)
        return [results[index] for index in range(len(images))]

    def store_images(self, images: np.ndarray) -> None:
        """Write ``images`` to the image buffer, from row 0."""
        chunks = self.parameters.pack_images(images[: None if self.parameters.beats_in > 1 else 1])
        list(self.session.run_transactions([Request(Command.STORE, *chunk)] for chunk in chunks))

    def run_with_recovery[T](self, operation: Callable[[], T]) -> T:
        """Call ``operation`` on a tested board, and again after a reset or a lost connection."""
        failure_count, result_count = 0, self._result_count
        while True:
            try:
                if not self._self_test_passed:
                    self._run_self_test()
                return operation()
            except (BoardResetError, OSError) as error:
                self._self_test_passed = False
                failure_count = failure_count + 1 if self._result_count == result_count else 1
                result_count = self._result_count
                if failure_count > _MAX_RECOVERY_COUNT:
                    raise HardwareError(
                        f"The board on {self.transport.name} keeps resetting or disconnecting. "
                        "Check its cable and its power, and that no other program reads the port."
                    ) from None
                self.recoveries += 1
                # A transport that the caller opened cannot be reopened, so it is retried as it is.
                if isinstance(error, OSError) and callable(self._transport_source):
                    self._reopen_transport(self._transport_source)

    def _reopen_transport(self, open_transport: Callable[[], Transport]) -> None:
        with suppress(OSError):
            self.transport.close()
        try:
            with progress.track_task("Waiting for the port to reappear"):
                self.session.transport = open_transport()
        except HardwareError:
            raise HardwareError(
                f"{self.transport.name} vanished and did not come back. Reconnect the board, "
                "and load the build with `patchwire load`."
            ) from None

    def _stream_results(
        self, images: np.ndarray, indices: Sequence[int]
    ) -> Iterator[tuple[int, bytes]]:
        """Yield each of ``indices`` with its image's result, in any order."""

        def create_transaction(index: int) -> Transaction:
            *chunks, last_chunk = self.parameters.pack_images(images[index : index + 1])
            return [
                *(Request(Command.STORE, *chunk) for chunk in chunks),
                Request(Command.RUN, *last_chunk),
            ]

        image_bits = self.parameters.beats_in * self.parameters.beat_bits
        retransmit = image_bits <= 8 * _MAX_TRANSACTION_BYTES
        missing_indices, transactions = set(indices), map(create_transaction, indices)
        for position, result in self.session.run_transactions(transactions, retransmit):
            missing_indices.remove(indices[position])
            yield indices[position], result
        for index in sorted(missing_indices):
            self.store_images(images[index : index + 1])
            yield index, self.session.send_request(Request(Command.RUN))

    def _run_self_test(self) -> None:
        def run_test_images(images: np.ndarray) -> list[bytes]:
            results = self._stream_results(images, range(len(images)))
            return [result for _, result in sorted(results)]

        with progress.track_task("Testing the board"):
            actual = self.session.send_request(Request(Command.HELLO))
            if actual != (expected := encode_hello_reply(self.parameters.design_id)):
                raise HardwareError(
                    f"The board on {self.transport.name} holds another design ({actual[:8].hex()}, "
                    f"not {expected.hex()}). Load this build with `patchwire load`."
                )
            if reason := self._transfer_weights() or self.check_test_vectors(run_test_images):
                self.session.send_request(Request(Command.FAIL))
                raise SelfTestError(self.transport.name, reason)
        self._self_test_passed = True

    def _transfer_weights(self) -> str | None:
        """Apply ``weight_transfer``, and describe the first read-back mismatch, if any."""
        session, parameters, chunks = self.session, self.parameters, self._weight_chunks
        if self.weight_transfer is not WeightTransfer.SYNCHRONISE:
            if self.weight_transfer is WeightTransfer.WRITE:
                weights.write_chunks(session, chunks)
            return None
        if not (stale_chunks := weights.find_stale_chunks(session, parameters, chunks)):
            return None
        weights.write_chunks(session, stale_chunks)
        self.weights_sent += sum(len(data) for _, data in stale_chunks) // parameters.word_bytes
        if stale_chunks := weights.find_stale_chunks(session, parameters, chunks):
            return f"its weights near address {min(stale_chunks)[0]} read back wrong"
        return None

    def _estimate_service_time(self, request: Request) -> float:
        """Return an upper bound on the seconds to execute ``request`` and send its reply."""
        parameters, payload_bytes = self.parameters, len(request.payload)
        link_cycles, core_cycles, reply_bytes = 150 + 10 * payload_bytes, 0, 0
        match request.command:
            case Command.READ | Command.WRITE:
                is_read = request.command == Command.READ
                word_count = payload_bytes // (1 if is_read else parameters.word_bytes or 1)
                link_cycles += 12 * word_count
                core_cycles = parameters.access_cycles * word_count
                reply_bytes = word_count * parameters.word_bytes if is_read else 0
            case Command.RUN:
                link_cycles += 8 * parameters.beats_out
                core_cycles = parameters.latency + 8 * parameters.beats_out + 32
                reply_bytes = parameters.result_bytes
            case Command.HELLO | Command.REPORT:
                core_cycles = 2 * parameters.slot_count * parameters.latency  # to drain a LOOP
                reply_bytes = 10
        line_time_s = count_reply_line_bytes(reply_bytes) * BITS_PER_BYTE / self.transport.baudrate
        return link_cycles / self.link_hz + core_cycles / self.core_hz + line_time_s
