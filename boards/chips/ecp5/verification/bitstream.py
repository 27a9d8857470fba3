"""Decodes an ECP5 bitstream file into configuration bits and block RAM contents.

The format is that of Project Trellis's Bitstream.cpp. Its ``ecpunpack`` takes ten times as long,
and misnames the settings that span several tiles.
"""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numba
import numpy as np

from patchwire.errors import VerificationError

from .database import Bit, Device, Pattern, Tile

PREAMBLE = bytes.fromhex("ffffbdb3")
BLOCK_RAM_BITS = 2048 * 9
_CRC_POLYNOMIAL = 0x8005
_DEFAULT_CONTROL_REGISTER = 0x40000000


class Command(enum.IntEnum):
    RESET_CRC = 0x3B
    VERIFY_ID = 0xE2
    WRITE_DICTIONARY = 0x02
    WRITE_CONTROL_REGISTER = 0x22
    RESET_ADDRESS = 0x46
    WRITE_COMPRESSED_FRAMES = 0xB8
    WRITE_FRAMES = 0x82
    WRITE_USER_CODE = 0xC2
    SET_RAM_ADDRESS = 0xF6
    WRITE_RAM = 0xB2
    DONE = 0x5E
    NO_OPERATION = 0xFF


@dataclass(frozen=True)
class Configuration:
    device: Device
    bits: np.ndarray  # (frames, bits)
    ram_contents: dict[int, np.ndarray]  # by the block's ID

    def get_tile_bits(self, tile: Tile) -> np.ndarray:
        return self.bits[tile.frames, tile.bits]

    def get_set_bits(self, tile: Tile, candidates: Iterable[Bit]) -> set[Bit]:
        bits = self.get_tile_bits(tile)
        return {bit for bit in candidates if bits[bit]}

    def read_word(self, tiles: Sequence[Tile], name: str) -> int:
        value = 0
        for tile in tiles:
            word = tile.type.words.get(name)
            for index, pattern in enumerate(word.patterns if word else ()):
                value |= (bool(pattern) and not self._count_errors(tile, pattern)) << index
        return value

    def read_enum(self, tiles: Sequence[Tile], name: str) -> str:
        """Return the closest option: settings share bits, so even the right one may differ."""
        errors: dict[str, int] = {}
        for tile in tiles:
            if setting := tile.type.enums.get(name):
                cleared = {bit: 0 for pattern in setting.patterns for bit in pattern}
                for option, pattern in setting.options.items():
                    count = self._count_errors(tile, cleared | pattern)
                    errors[option] = errors.get(option, 0) + count
        return min(errors, key=errors.__getitem__)

    def matches_settings(
        self, tiles: Sequence[Tile], prefix: str, settings: Mapping[str, str | int]
    ) -> bool:
        """Whether ``settings`` explain exactly the set bits of all settings under ``prefix``."""
        named = {prefix + name: value for name, value in settings.items()}
        for tile in tiles:
            bits = tile.type.get_setting_bits(prefix)
            if not prefix:  # a PLL, whose tiles also hold a bank's settings and its feedback route
                bits -= tile.type.get_setting_bits("BANK.")
                for multiplexer in tile.type.multiplexers.values():
                    bits.difference_update(*multiplexer.patterns)
            if self.get_set_bits(tile, bits) != encode_settings(tile, named.items()):
                return False
        return True

    def _count_errors(self, tile: Tile, pattern: Pattern) -> int:
        bits = self.get_tile_bits(tile)
        return sum(int(bits[bit]) != value for bit, value in pattern.items())


def encode_settings(tile: Tile, settings: Iterable[tuple[str, str | int]]) -> set[Bit]:
    """Return the bits of ``tile`` that are set after writing ``settings`` in order."""
    bits: Pattern = {}
    for name, value in settings:
        if isinstance(value, str):
            if setting := tile.type.enums.get(name):
                bits |= setting.options.get(value, {})
        elif word := tile.type.words.get(name):
            for index, pattern in enumerate(word.patterns):
                bits |= {bit: level == value >> index & 1 for bit, level in pattern.items()}
    return {bit for bit, level in bits.items() if level}


@numba.njit(cache=True)
def compute_crc(data: np.ndarray, crc: int = 0) -> int:
    for byte in data:
        crc ^= byte << 8
        for _ in range(8):
            crc = (crc << 1 ^ _CRC_POLYNOMIAL * (crc >> 15)) & 0xFFFF
    return crc


@numba.njit(cache=True)
def _decompress_frame(data: np.ndarray, dictionary: np.ndarray, frame: np.ndarray) -> int:
    """Fill ``frame``, and return the number of bytes consumed.

    A byte's code is 0 if it is zero, 10 and an index into ``dictionary``, or 11 and the byte.
    """
    position = 0
    for index in range(len(frame)):
        window = 0
        for offset in range(position >> 3, (position >> 3) + 3):
            window = window << 8 | (data[offset] if offset < len(data) else 0)
        code = window >> 14 - (position & 7) & 0x3FF
        if code < 0x200:
            frame[index], length = 0, 1
        elif code < 0x300:
            frame[index], length = dictionary[code >> 4 & 15], 6
        else:
            frame[index], length = code & 0xFF, 10
        position += length
    return position + 7 >> 3


class _Reader:
    def __init__(self, file: bytes) -> None:
        if PREAMBLE not in file:
            raise VerificationError("the file has no ECP5 preamble")
        self.remaining = np.frombuffer(file.partition(PREAMBLE)[2], np.uint8)
        self.crc = 0

    def read_bytes(self, count: int) -> np.ndarray:
        if count > len(self.remaining):
            raise VerificationError("the file is truncated")
        data, self.remaining = self.remaining[:count], self.remaining[count:]
        self.crc = compute_crc(data, self.crc)
        return data

    def read_integer(self, byte_count: int) -> int:
        return int.from_bytes(self.read_bytes(byte_count).tobytes())

    def check_crc(self) -> None:
        self.read_bytes(2)
        if self.crc:  # data followed by their CRC have a CRC of 0
            raise VerificationError("the file fails a CRC check")


def read_configuration(file: bytes, device: Device) -> Configuration:
    """Decode a complete bitstream for ``device``, or raise ``VerificationError``."""
    reader, dictionary = _Reader(file), np.zeros(16, np.uint8)
    bits, idcode, ram_address = None, None, 0
    ram_contents: dict[int, np.ndarray] = {}
    while True:
        crc, opcode = reader.crc, reader.read_integer(1)
        if opcode == Command.NO_OPERATION:
            reader.crc = crc
            continue
        flags, count = reader.read_integer(1), reader.read_integer(2)
        match opcode:
            case Command.RESET_CRC:
                reader.crc = 0
            case Command.RESET_ADDRESS:
                pass
            case Command.VERIFY_ID:
                idcode = reader.read_integer(4)
            case Command.WRITE_CONTROL_REGISTER:
                if (control := reader.read_integer(4)) != _DEFAULT_CONTROL_REGISTER:
                    raise VerificationError(f"the file sets control register 0 to {control:#x}")
            case Command.WRITE_DICTIONARY:
                dictionary = np.array([*1 << np.arange(8), *reader.read_bytes(8)[::-1]], np.uint8)
            case Command.WRITE_FRAMES | Command.WRITE_COMPRESSED_FRAMES:
                if idcode != device.idcode or count != device.shape[0]:
                    raise VerificationError(f"the file is not for an {device.part}")
                compressed = opcode == Command.WRITE_COMPRESSED_FRAMES
                bits = _read_frames(reader, device, flags & 15, dictionary if compressed else None)
            case Command.WRITE_USER_CODE:
                reader.read_bytes(4)
                reader.check_crc()
            case Command.SET_RAM_ADDRESS:
                ram_address = reader.read_integer(4)
            case Command.WRITE_RAM if ram_address % 2048 == 0 and count * 72 == BLOCK_RAM_BITS:
                words = np.unpackbits(reader.read_bytes(9 * count)).reshape(-1, 9)
                ram_contents[ram_address >> 11] = words[:, ::-1].ravel()
                ram_address += 2048
                reader.check_crc()
            case Command.DONE if bits is not None:
                return Configuration(device, bits, ram_contents)
            case _:
                raise VerificationError(f"the file has the unexpected command {opcode:#04x}")


def _read_frames(
    reader: _Reader, device: Device, dummy_byte_count: int, dictionary: np.ndarray | None
) -> np.ndarray:
    frame_count, bit_count = device.shape
    byte_count = (bit_count + sum(device.frame_padding)) // 8
    if dictionary is not None:
        byte_count += -byte_count % 8
    frames = np.zeros((frame_count, byte_count), np.uint8)
    for frame in frames[::-1]:
        if dictionary is None:
            frame[:] = reader.read_bytes(byte_count)
        else:
            reader.read_bytes(_decompress_frame(reader.remaining, dictionary, frame))
        reader.check_crc()
        reader.read_bytes(dummy_byte_count)
    first_bit = device.frame_padding[1]
    return np.unpackbits(frames, axis=1)[:, ::-1][:, first_bit : first_bit + bit_count].copy()
