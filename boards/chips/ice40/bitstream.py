"""Parses an iCE40 bitstream file into the bits of its tiles and the contents of its block RAM.

The format is that of IceStorm's ``docs/source/format.rst``, and the position of a tile in its
bank is that of ``icepack``.
"""

import binascii
import enum
import io
from dataclasses import dataclass

import numpy as np

from patchwire.errors import VerificationError

from .database import Location, TileType, load_database

_PREAMBLE = bytes.fromhex("7eaa997e")
_TILE_HEIGHT = 16
_RAM_SHAPE = (256, 16)
# The bits of an I/O tile on the top or bottom edge are spread over the width of its column.
_EDGE_COLUMNS = np.array([23, 25, 26, 27, 16, 17, 18, 19, 20, 14, 32, 33, 34, 35, 36, 37, 4, 5])
_EDGE_ROWS = 15 - np.array([0, 1, 3, 2, 4, 5, 7, 6, 8, 9, 11, 10, 12, 13, 15, 14])


@dataclass(frozen=True)
class Die:
    name: str
    bank_width: int
    lower_row_count: int  # tile rows in the two lower banks
    upper_row_count: int
    column_buffer_rows: dict[int, range]  # the rows of tiles that each row's buffers drive


UP5K_DIE = Die(
    "5k",
    bank_width=692,
    lower_row_count=21,
    upper_row_count=11,
    column_buffer_rows={
        4: range(5),
        5: range(5, 11),
        14: range(11, 15),
        15: range(15, 21),
        26: range(21, 27),
        27: range(27, 32),
    },
)
HX8K_DIE = Die(
    "8k",
    bank_width=872,
    lower_row_count=17,
    upper_row_count=17,
    column_buffer_rows={8: range(9), 9: range(9, 17), 24: range(17, 25), 25: range(25, 34)},
)


class _Command(enum.IntEnum):
    """The high nibble is the opcode, and the low nibble is the length of the payload."""

    ACTION = 0x01
    SET_BANK = 0x11
    CHECK_CRC = 0x22
    SET_OSCILLATOR = 0x51
    SET_WIDTH = 0x62
    SET_HEIGHT = 0x72
    SET_OFFSET = 0x82
    SET_BOOT_MODE = 0x92


class _Action(enum.IntEnum):
    WRITE_CONFIGURATION = 1
    WRITE_RAM = 3
    RESET_CRC = 5
    WAKE_UP = 6


@dataclass(frozen=True)
class _Block:
    """The data of one write command."""

    action: _Action
    bank: int
    first_row: int
    bits: np.ndarray


def _parse_blocks(data: bytes) -> list[_Block]:
    """Return the blocks of a file whose CRC is right and covers all of them."""
    file = io.BytesIO(data)

    def read_bytes(count: int) -> bytes:
        if len(chunk := file.read(count)) < count:
            raise VerificationError("the file is truncated")
        return chunk

    header, preamble, _ = data.partition(_PREAMBLE)
    if not (preamble and header.startswith(b"\xff\x00") and header.endswith(b"\x00\xff")):
        raise VerificationError("the file does not start with an iCE40 header")
    file.seek(len(header + preamble))
    registers = dict.fromkeys(_Command, 0)
    blocks: list[_Block] = []
    crc_start, checked_block_count = file.tell(), 0
    while True:
        offset, (command,) = file.tell(), read_bytes(1)
        match command, int.from_bytes(read_bytes(command & 0xF)):
            case _Command.ACTION, _Action.WAKE_UP:
                break
            case _Command.ACTION, _Action.RESET_CRC if not blocks:
                crc_start = file.tell()
            case _Command.ACTION, (_Action.WRITE_CONFIGURATION | _Action.WRITE_RAM) as action:
                shape = registers[_Command.SET_HEIGHT], registers[_Command.SET_WIDTH] + 1
                payload = np.frombuffer(read_bytes(shape[0] * shape[1] // 8), np.uint8)
                if any(read_bytes(2)) or shape[0] * shape[1] % 8:
                    raise VerificationError(f"the file has a malformed block at byte {offset}")
                position = registers[_Command.SET_BANK], registers[_Command.SET_OFFSET]
                bits = np.unpackbits(payload).reshape(shape)
                blocks.append(_Block(_Action(action), *position, bits))
            case _Command.CHECK_CRC, _:
                if binascii.crc_hqx(data[crc_start : file.tell()], 0xFFFF):
                    raise VerificationError("the file fails its CRC check")
                checked_block_count = len(blocks)
            case (
                (_Command.SET_BANK, 0 | 1 | 2 | 3 as value)
                | (_Command.SET_WIDTH | _Command.SET_HEIGHT | _Command.SET_OFFSET, value)
                | (_Command.SET_OSCILLATOR, 0 as value)  # the lowest frequency
                | (_Command.SET_BOOT_MODE, 0x20 as value)  # warm boot only
            ):
                registers[_Command(command)] = value
            case _:
                raise VerificationError(f"the file has an unsupported command at byte {offset}")
    if checked_block_count < len(blocks):
        raise VerificationError("the file has data that no CRC check covers")
    if file.read() != b"\x00":
        raise VerificationError("the file does not end one zero byte after its wake-up command")
    return blocks


def _assemble_banks(
    blocks: list[_Block], action: _Action, shapes: list[tuple[int, int]], die: Die
) -> list[np.ndarray]:
    """Return the four banks, each of which must be written once, in order and in full."""
    banks = []
    for index, (row_count, width) in enumerate(shapes * 2):
        bank = np.empty((0, width), np.uint8)
        for block in blocks:
            if (block.action, block.bank) == (action, index):
                if (block.first_row, block.bits.shape[1]) != bank.shape:
                    raise VerificationError(f"the file is not for the iCE40 {die.name} die")
                bank = np.concatenate([bank, block.bits])
        if len(bank) != row_count:
            raise VerificationError(f"the file has {len(bank)} of {row_count} rows of bank {index}")
        banks.append(bank)
    return banks


class Configuration:
    """The bits of a file. It records which were decoded, to detect undecoded set bits.

    Attributes
    ----------
    bits : by x, y, row and column
    extra_bits : the bank, row and column of each set bit outside the tiles that is not yet decoded
    """

    def __init__(self, data: bytes, die: Die) -> None:
        blocks = _parse_blocks(data)
        self.die, self.database = die, load_database(die.name)
        row_counts = die.lower_row_count, die.upper_row_count
        shapes = [(count * _TILE_HEIGHT, die.bank_width) for count in row_counts]
        banks = _assemble_banks(blocks, _Action.WRITE_CONFIGURATION, shapes, die)
        shapes = [(_RAM_SHAPE[0], count // 2 * _RAM_SHAPE[1]) for count in row_counts]
        self._ram_banks = _assemble_banks(blocks, _Action.WRITE_RAM, shapes, die)
        tile_types, widths = self.database.tile_types, self.database.tile_widths
        self.bits = np.zeros((*tile_types.shape, _TILE_HEIGHT, max(widths)), np.uint8)
        for x, y in np.argwhere(tile_types != TileType.NONE).tolist():
            bank, indices = banks[self._get_bank_index(x, y)], self._get_tile_indices(x, y)
            self.bits[x, y, :, : widths[tile_types[x, y]]] = bank[indices]
            bank[indices] = 0
        self.extra_bits = {
            (index, row, column)
            for index, bank in enumerate(banks)
            for row, column in np.argwhere(bank).tolist()
        }
        self.undecoded_bits = self.bits.copy()

    def read_setting(self, x: int, y: int, name: str) -> int:
        """Return a setting of one tile, and mark its bits as decoded."""
        value = 0
        for index, (row, column) in enumerate(self._get_settings(x, y)[name]):
            value |= int(self.bits[x, y, row, column]) << index
            self.undecoded_bits[x, y, row, column] = 0
        return value

    def get_ram_contents(self, x: int, y: int) -> np.ndarray:
        """Return the bits of the block RAM whose bottom tile is at ``x`` and ``y``, by word."""
        bank_index = self._get_bank_index(x, y)
        first_row = self.die.lower_row_count if bank_index & 1 else 1
        start = (y - first_row) // 2 * _RAM_SHAPE[1]
        return self._ram_banks[bank_index][:, start : start + _RAM_SHAPE[1]][:, ::-1].ravel()

    def check_all_bits_decoded(self) -> None:
        for x, y, row, column in np.argwhere(self.undecoded_bits).tolist():
            names = [
                name for name, bits in self._get_settings(x, y).items() if (row, column) in bits
            ]
            bit = Location(x, y, f"B{row}[{column}]")
            meaning = (
                f"the unsupported setting {names[0]}" if names else "no valid route or setting"
            )
            raise VerificationError(f"{bit} is set, and belongs to {meaning}")
        for bank, row, column in sorted(self.extra_bits):
            raise VerificationError(
                f"bank {bank}, row {row}, column {column} is set, and belongs to no tile"
            )

    def _get_settings(self, x: int, y: int) -> dict[str, list[tuple[int, ...]]]:
        return self.database.setting_bits[self.database.tile_types[x, y]]

    def _get_bank_index(self, x: int, y: int) -> int:
        return 2 * (x >= len(self.database.tile_types) // 2) + (y >= self.die.lower_row_count)

    def _get_tile_indices(self, x: int, y: int) -> tuple[np.ndarray, ...]:
        """Return a tile's rows and columns in its bank, whose origin is a corner of the die."""
        tile_types, widths = self.database.tile_types, self.database.tile_widths
        is_right, is_upper = divmod(self._get_bank_index(x, y), 2)
        column_widths = [widths[tile_type] for tile_type in tile_types[:, 1]]
        first_column = sum(column_widths[x + 1 :] if is_right else column_widths[:x])
        first_row = _TILE_HEIGHT * (tile_types.shape[1] - 1 - y if is_upper else y)
        rows, columns = np.arange(_TILE_HEIGHT), np.arange(column_widths[x])
        if first_row == 0:
            rows, columns = _EDGE_ROWS, _EDGE_COLUMNS
        elif is_upper:
            rows = rows[::-1]
        if is_right or (x == 0 and tile_types[x, y] == TileType.IO):
            columns = column_widths[x] - 1 - columns
        return np.ix_(first_row + rows, first_column + columns)
