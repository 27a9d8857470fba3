"""Reads a Gowin ``.fs`` file, in which each line is a command or a frame, in binary digits."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from apycula.crc16 import make_crc16_arc

from patchwire.errors import VerificationError

from .database import Bit, Database, Settings, SettingTable, Tile

RAM_FRAME_COUNT = 256  # for each row of block RAMs, after the frames of the tiles

_PREAMBLE_LINE_COUNT = 3
_DEVICE_ID_COMMAND, _SPI_ADDRESS_COMMAND = 0x06, 0xD2
_FRAME_END = b"\xff" * 6  # follows a frame's CRC, and is covered by the next CRC


class Bitstream:
    """The configuration bits, with a record of the set bits that no decoder has read."""

    def __init__(self, path: Path, database: Database) -> None:
        self.database = database
        self.bits = _read_frames(path, database)
        self._unread = self.bits.copy()
        self._rows = [row.tobytes() for row in self.bits]

    def _get_tile_view(self, bits: np.ndarray, tile: Tile) -> np.ndarray:
        rows = slice(*self.database.tops[tile.row : tile.row + 2])
        return bits[rows, slice(*self.database.lefts[tile.column : tile.column + 2])]

    def get_set_bits(self, tile: Tile) -> list[Bit]:
        rows, columns = np.nonzero(self._get_tile_view(self.bits, tile))
        return list(zip(rows.tolist(), columns.tolist(), strict=True))

    def read_bits(self, tile: Tile, mask: Iterable[Bit]) -> frozenset[Bit]:
        """Return the bits of ``mask`` that are set. The caller must account for each of them."""
        top, left = self.database.tops[tile.row], self.database.lefts[tile.column]
        bits = frozenset(bit for bit in mask if self._rows[top + bit[0]][left + bit[1]])
        for row, column in bits:
            self._unread[top + row, left + column] = 0
        return bits

    def read_ram_bits(self, tile: Tile, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the bits at ``rows`` and ``columns`` of the contents of the RAM at ``tile``."""
        ram_row = sorted(self.database.device.simplio_rows).index(tile.row)
        top = self.database.tops[-1] + RAM_FRAME_COUNT * ram_row
        if top >= len(self.bits):  # the file ends here if no RAM has initial contents
            return np.zeros(rows.shape, np.uint8)
        indices = top + rows, self.database.lefts[tile.column] + columns
        self._unread[indices] = 0
        return self.bits[indices]

    def check_settings(
        self, name: str, tile: Tile, table: SettingTable, settings: Settings
    ) -> None:
        """Raise ``VerificationError`` unless the cell ``name`` has exactly ``settings``."""
        if difference := self.read_bits(tile, table.mask) ^ table.encode(settings):
            raise VerificationError(f"{name} has an unsupported {table.list_names(difference)}")

    def check_all_bits_read(self) -> None:
        if not self._unread.any():
            return
        row, column = np.argwhere(self._unread)[0]
        tops, lefts = self.database.tops, self.database.lefts
        tile_column = int(np.searchsorted(lefts, column, side="right")) - 1
        if row < tops[-1]:
            tile_row, area = int(np.searchsorted(tops, row, side="right")) - 1, "configuration"
            row -= tops[tile_row]
        else:
            ram_row, row = divmod(row - tops[-1], RAM_FRAME_COUNT)
            tile_row, area = sorted(self.database.device.simplio_rows)[ram_row], "RAM contents"
        raise VerificationError(
            f"{Tile(tile_row, tile_column)} has a set bit that belongs to no supported setting, at "
            f"row {row} and column {column - lefts[tile_column]} of its {area}"
        )


def _read_lines(path: Path) -> list[bytes]:
    lines = []
    for line_number, line in enumerate(path.read_bytes().splitlines(), 1):
        digits = np.frombuffer(line, np.uint8) - np.uint8(ord("0"))
        if not len(digits) or len(digits) % 8 or digits.max() > 1:
            raise VerificationError(
                f"{path.name} line {line_number} is not whole bytes in binary digits"
            )
        lines.append(np.packbits(digits).tobytes())
    return lines


def _read_frames(path: Path, database: Database) -> np.ndarray:
    """Check every byte of the file that is not a configuration bit, and return those bits."""
    device, lines = database.device, _read_lines(path)
    header, footer = (list(map(bytes, part)) for part in (device.cmd_hdr, device.cmd_ftr))
    height, width = database.tops[-1], database.lefts[-1]
    frames = lines[len(header) : -len(footer)]
    header[-1] = header[-1][:2] + (len(frames) & 0xFFFF).to_bytes(2)
    _check_commands(path, lines[: len(header) - 1], header, 1, database.part)
    full_height = height + RAM_FRAME_COUNT * len(device.simplio_rows)
    if len(frames) not in (height, full_height):
        raise VerificationError(f"{path.name} has {len(frames)} frames, not {full_height}")
    _check_commands(path, [lines[len(header) - 1]], header[-1:], len(header), database.part)

    compute_crc, size = make_crc16_arc(), -(-width // 8)
    commands = header[_PREAMBLE_LINE_COUNT:]
    prefix = b"".join(line for line in commands if line[0] != _SPI_ADDRESS_COMMAND)
    for line_number, frame in enumerate(frames, len(header) + 1):
        if frame[size:] != compute_crc(prefix + frame[:size]).to_bytes(2, "little") + _FRAME_END:
            raise VerificationError(f"{path.name} line {line_number} has a wrong CRC")
        prefix = _FRAME_END
    data = np.frombuffer(b"".join(frame[:size] for frame in frames), np.uint8)
    padding, bits = np.split(np.unpackbits(data).reshape(len(frames), -1), [-width], axis=1)
    if not padding.all():
        raise VerificationError(f"{path.name} has a frame with wrong padding")

    checksum = int(np.packbits(bits[:height]).view(">u2").sum()) & 0xFFFF
    footer[1] = footer[1][:-2] + checksum.to_bytes(2)
    _check_commands(
        path, lines[-len(footer) :], footer, len(lines) - len(footer) + 1, database.part
    )
    return np.ascontiguousarray(bits[:, ::-1])


def _check_commands(
    path: Path, lines: list[bytes], expected_lines: list[bytes], first_line_number: int, part: str
) -> None:
    for line_number, (line, expected) in enumerate(zip(lines, expected_lines), first_line_number):  # noqa: B905
        if line == expected:
            continue
        if expected[0] == _DEVICE_ID_COMMAND:
            raise VerificationError(f"{path.name} has the device ID of another chip than {part}")
        raise VerificationError(
            f"{path.name} line {line_number} has a wrong command or checksum: "
            f"expected {expected.hex()}"
        )
