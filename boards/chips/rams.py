"""Implementations of :class:`Ram` that several families share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from amaranth import Cat, Const, Instance, Module, Signal, Value
from amaranth.lib.memory import Memory

from patchwire.hw.logic.primitives import NO_COLLISION_LOGIC, Ram

# Creates one block from its (depth, width) contents, its write data and its read data.
type BlockFactory = Callable[[np.ndarray, Value, Signal], Module | Instance]


def zero_extend(value: Value, width: int) -> Value:
    return Cat(value, Const(0, width - len(value)))


def pack_bits(bits: np.ndarray) -> int:
    """Return the integer whose least significant bit is the first element of ``bits``."""
    return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")


def _unpack_contents(ram: Ram, depth: int, width: int) -> np.ndarray:
    byte_count, mask = -(-width // 8), 2**ram.width - 1
    raw = b"".join((int(word) & mask).to_bytes(byte_count, "little") for word in ram.init)
    words = np.frombuffer(raw.ljust(depth * byte_count, b"\0"), np.uint8).reshape(depth, byte_count)
    return np.unpackbits(words, axis=1, count=width, bitorder="little")


def build_sliced_ram(
    ram: Ram, shapes: Sequence[tuple[int, int]], create_block: BlockFactory, output_register: bool
) -> Module:
    """Slice the word over blocks of the widest shape that is deep enough."""
    depth, width = next(shape for shape in shapes if shape[0] >= ram.depth)
    block_count = -(-ram.width // width)
    contents = _unpack_contents(ram, depth, block_count * width)
    write_data = zero_extend(ram.write_data if ram.writable else Const(0), block_count * width)
    m = Module()
    read_slices = [Signal(width, name=f"part{index}") for index in range(block_count)]
    for index, read_slice in enumerate(read_slices):
        bits = slice(index * width, (index + 1) * width)
        m.submodules[f"block{index}"] = create_block(
            contents[:, bits], write_data[bits], read_slice
        )
    m.d.comb += ram.read_data.eq(
        Cat(read_slices) if output_register else _add_register(m, ram, Cat(read_slices))
    )
    return m


def build_lut_ram(ram: Ram, has_lut_ram: bool = True) -> Module:
    """The first stage registers the address, which takes fewer flip-flops than the data."""
    m = Module()
    is_distributed = has_lut_ram and ram.writable and ram.depth > 1
    attrs = NO_COLLISION_LOGIC | {"ram_style": "distributed" if is_distributed else "logic"}
    memory: Any = Memory(
        shape=ram.width, depth=2 ** len(ram.read_address), init=ram.init, attrs=attrs
    )
    m.submodules.memory = memory
    ram.connect_writes(m, memory)
    read_port = memory.read_port(domain="comb")
    m.d.comb += [
        read_port.addr.eq(_add_register(m, ram, ram.read_address)),
        ram.read_data.eq(_add_register(m, ram, read_port.data)),
    ]
    return m


def get_block_addresses(ram: Ram, depth: int, byte_enables: Value) -> tuple[Value, Value]:
    """Return the write and read addresses of an 18 kbit block, whose 14 pins address bits.

    The low pins that a wider word does not use take ``byte_enables``.
    """
    spare_pin_count = 14 - (depth - 1).bit_length()
    write_address = (
        Cat(zero_extend(byte_enables[:spare_pin_count], spare_pin_count), ram.write_address)
        if ram.writable
        else Const(0)
    )
    return zero_extend(write_address, 14), zero_extend(
        Cat(Const(0, spare_pin_count), ram.read_address), 14
    )


def _add_register(m: Module, ram: Ram, value: Value) -> Signal:
    register = Signal(len(value), reset_less=True)
    with m.If(ram.en):
        m.d.sync += register.eq(value)
    return register
