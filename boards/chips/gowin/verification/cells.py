"""Lowers Gowin's cells to the neutral netlist, for both the design and the bitstream."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from patchwire.boards.verification.netlist import ONE, ZERO, Memory, MemoryPort, Net, Netlist, Pll
from patchwire.errors import VerificationError

from .database import Database, SettingTable, Tile

ADDRESS_BITS, PORT_BITS, BYTE_BITS = 14, 18, 9
RAM_WORD_COUNT = 1024  # of PORT_BITS each
# The lowest address pin that selects a word of each width. Lower pins enable bytes, or are unused.
RAM_ADDRESS_SHIFTS = {1: 0, 2: 1, 4: 2, 9: 3, 18: 4, 36: 5}
# What a port outputs while it writes, by the WRITE_MODE parameter: the last word that it read,
# the word that it writes, or the word that it replaces.
HOLD_OUTPUT, WRITE_THROUGH, READ_BEFORE_WRITE = range(3)

PLL_LOOP_SETTINGS = ("FLDCOUNT", "ICPSEL", "LPR")  # the lock detector, charge pump and loop filter
PLL_CONTROL_PINS = ("RESET", "RESET_P")  # with static dividers, the others have no effect


def add_flip_flop(
    netlist: Netlist, name: str, output: Net, inputs: Sequence[Net], reset_value: int
) -> None:
    """``inputs`` are clock, data, enable and reset. The reset value is also the initial value."""
    clock, data, enable, reset = inputs
    netlist.add_flip_flop(
        name, output, clock, data, enable, reset, reset_value=reset_value, initial_value=reset_value
    )


@dataclass(frozen=True)
class RamPort:
    """One of the two physical ports of a block RAM. A port of 36 bits has both ports' data pins."""

    width: int
    write_mode: int
    clock: Net
    enable: Net
    output_enable: Net
    write_enable: Net
    reset: Net
    address: tuple[Net, ...]
    block_select: tuple[Net, ...]
    inputs: tuple[Net, ...]
    outputs: tuple[Net, ...]

    @property
    def can_write(self) -> bool:
        return ZERO not in (self.enable, self.write_enable)

    @property
    def can_read(self) -> bool:
        return self.write_enable != ONE or self.write_mode != HOLD_OUTPUT

    @property
    def byte_enables(self) -> tuple[Net, ...]:
        return self.address[: self.width // BYTE_BITS] if self.width > BYTE_BITS else ()


def add_block_ram(
    netlist: Netlist,
    name: str,
    ports: Sequence[RamPort],
    contents: np.ndarray,
    has_async_reset: bool,
) -> None:
    """``contents`` has every bit in address order, with nine bits to a byte."""
    ports = [port for port in ports if port.clock not in (ZERO, ONE)]
    for port in ports:
        if set(port.block_select) != {ZERO}:
            raise VerificationError(f"{name} has a block select input that is not tied low")
        if port.reset != ZERO and (has_async_reset or not port.can_read):
            raise VerificationError(f"{name} has a reset that is asynchronous or on a write port")
    writes = [write for port in ports for write in _lower_write_port(netlist, name, port)]
    reads = [_lower_read_port(netlist, name, port) for port in ports if port.can_read]
    settings = has_async_reset, *(port.write_mode for port in ports if port.can_write)
    netlist.cells.append(Memory(name, contents, tuple(writes), tuple(reads), settings))


def _get_address_strides(width: int) -> tuple[int, ...]:
    """An address counts bits, and skips every ninth. The unused pins are still compared."""
    strides = (1, 2, 4, *(BYTE_BITS << pin for pin in range(ADDRESS_BITS - 3)))
    shift = RAM_ADDRESS_SHIFTS[width]
    return (0,) * shift + strides[shift:]


def _lower_write_port(netlist: Netlist, name: str, port: RamPort) -> list[MemoryPort]:
    if not port.can_write:
        return []
    lanes = [(ONE, range(port.width))]
    if set(port.byte_enables) - {ONE}:
        lanes = [
            (enable, range(BYTE_BITS * index, BYTE_BITS * (index + 1)))
            for index, enable in enumerate(port.byte_enables)
        ]
    return [
        MemoryPort(
            port.clock,
            netlist.add_and(name, port.enable, port.write_enable, byte_enable),
            port.address,
            _get_address_strides(port.width),
            tuple(port.inputs[offset] for offset in offsets),
            tuple(offsets),
        )
        for byte_enable, offsets in lanes
    ]


def _lower_read_port(netlist: Netlist, name: str, port: RamPort) -> MemoryPort:
    """OCE may be tied high or follow CE, and nextpnr changes one to the other for some blocks."""
    conditions = [port.enable, port.output_enable]
    if port.write_mode == HOLD_OUTPUT:
        conditions.append(netlist.add_inverter(name, port.write_enable))
    return MemoryPort(
        port.clock,
        netlist.add_and(name, *conditions),
        port.address,
        _get_address_strides(port.width),
        port.outputs[: port.width],
        tuple(range(port.width)),
        port.reset,
        transparent=port.can_write and port.write_mode == WRITE_THROUGH,
    )


def get_pll_table(database: Database, tile: Tile) -> SettingTable:
    """A PLL's bits are in the three tiles between it and the centre of the die."""
    return database.get_table("PLL", "PLL", tile, range(-3, 1) if tile.column else range(4))


def add_pll(
    netlist: Netlist,
    name: str,
    reference: Net,
    controls: Sequence[Net],
    outputs: tuple[Net, Net],
    settings: dict[str, int],
) -> None:
    """``outputs`` are CLKOUT and LOCK. ``settings`` has the divisors and the loop's settings."""
    clock, lock = outputs
    ratio, mode = Fraction(settings["FDIV"], settings["IDIV"]), tuple(sorted(settings.items()))
    netlist.cells.append(Pll(name, reference, (clock,), (ratio,), lock, tuple(controls), mode))
