"""The messages of the link, and the host's side of their framing. docs/link.md describes them."""

import enum
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from cobs import cobs

VERSION = 1
BITS_PER_BYTE = 10  # on the line
CRC_BYTES = 4
ADDRESS_BITS, COMMAND_BITS, TAG_BITS = 28, 4, 16  # a request's header
REQUEST_HEADER_BYTES = 6
PART_BITS = 13  # of a reply's trailer, between the tag and the status
MAX_REPLY_DATA_BYTES = 240  # per frame; with its trailer it stays within one COBS group
DESIGN_ID_BITS = 56
CHECKSUM_BITS, CYCLE_BITS = 16, 30
CHECKSUM_POLYNOMIAL = 0x1100B  # primitive

_TRAILER = struct.Struct("<HH")
_MAX_REPLY_FRAME_BYTES = 255


class Command(enum.IntEnum):
    HELLO = 0  # open a session, and reply with the version and the design's ID
    REPORT = 1  # reply with the performance counters of the last run
    FAIL = 2  # light the error LED and close the session
    STORE = 4  # the payload's beats go into the image buffer
    RUN = 5  # the same, then reply with the core's result for the first image there
    ROUND = 6  # replay every image of the buffer once, into the performance counters
    LOOP = 7  # the same, repeated until the next request
    WRITE = 8  # the payload's words go into the classifier
    READ = 9  # reply with one of the classifier's words for each byte of payload


class Status(enum.IntFlag):
    END = 1  # the last frame of its reply
    SESSION = 2  # the board has not been reset since HELLO
    OVERRUN = 4  # a valid request was dropped because the buffer was full


@dataclass(frozen=True)
class Request:
    command: Command
    address: int = 0
    payload: bytes = b""

    def encode_message(self, tag: int) -> bytes:
        # The address is sent MSB first, so that a board shifts out its unused high bits.
        address = int(f"{self.address:0{ADDRESS_BITS}b}"[::-1], 2)
        return struct.pack("<IH", address | self.command << ADDRESS_BITS, tag) + self.payload


@dataclass(frozen=True)
class Reply:
    """One frame of a reply."""

    data: bytes
    tag: int
    part: int
    status: int

    @classmethod
    def from_message(cls, message: bytes) -> Reply | None:
        if (size := len(message) - _TRAILER.size) < 0:
            return None
        tag, high_bits = _TRAILER.unpack(message[size:])
        return cls(message[:size], tag, high_bits % 2**PART_BITS, high_bits >> PART_BITS)


@dataclass(frozen=True)
class CounterReadout:
    """The performance counters after the core's last run."""

    checksum: int
    cycles: int
    images: int

    @classmethod
    def from_bytes(cls, data: bytes) -> CounterReadout:
        high_bits, checksum = divmod(int.from_bytes(data, "little"), 2**CHECKSUM_BITS)
        images, cycles = divmod(high_bits, 2**CYCLE_BITS)
        return cls(checksum, cycles, images)


def encode_hello_reply(design_id: int) -> bytes:
    """Return the data of the reply to ``HELLO``."""
    return bytes([VERSION]) + design_id.to_bytes(DESIGN_ID_BITS // 8, "little")


def append_crc(message: bytes) -> bytes:
    return message + struct.pack("<I", zlib.crc32(message))


def encode_frame(message: bytes) -> bytes:
    """Return a request's bytes on the line: COBS of ``message`` and its CRC, then a zero."""
    return cobs.encode(append_crc(message)) + b"\0"


def count_reply_line_bytes(data_bytes: int) -> int:
    frame_count = data_bytes // MAX_REPLY_DATA_BYTES + 1
    return data_bytes + frame_count * (_TRAILER.size + CRC_BYTES + 2)


class Deframer:
    """Extracts the valid messages from a board's bytes, and counts the corrupt frames.

    A board's COBS is reversed, each code after its group, so that it needs no buffer to send.
    """

    def __init__(self) -> None:
        self.corrupt_frame_count = 0
        self._partial_frame = b""

    def decode_messages(self, data: bytes) -> Iterator[bytes]:
        *frames, partial_frame = (self._partial_frame + data).split(b"\0")
        self._partial_frame = partial_frame[: _MAX_REPLY_FRAME_BYTES + 1]
        for encoded in filter(None, frames):
            try:
                decoded = cobs.decode(encoded[::-1])[::-1]
            except cobs.DecodeError:
                decoded = b""
            message = decoded[:-CRC_BYTES]
            if (
                message
                and len(encoded) <= _MAX_REPLY_FRAME_BYTES
                and decoded == append_crc(message)
            ):
                yield message
            else:
                self.corrupt_frame_count += 1
