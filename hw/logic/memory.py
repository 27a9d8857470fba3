"""Memories of any size, tiled from a chip's RAM blocks."""

from collections.abc import Sequence

from amaranth import Cat, Const, Value

from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import ceil_div

from .adders import estimate_register_resources
from .circuit import Circuit, get_mux_tree_latency
from .primitives import Ram, RamKind

_LUT_RAM_DEPTH = 16
# The approximate amount of memory that one address register can drive at full clock rate.
_BLOCKS_PER_SLICE, _LUT_RAM_SLICE_BITS = 4, 48
type WritePort = tuple[Value, Value, Value]  # enable, address, data


def _get_block_shapes(fabric: Fabric, kind: RamKind) -> tuple[tuple[int, int], ...]:
    if kind is RamKind.SPRAM and fabric.spram_shape:
        return (fabric.spram_shape,)
    return fabric.ram_shapes


def estimate_ram_resources(
    fabric: Fabric, width: int, depth: int, kind: RamKind, writable: bool = True
) -> Resources:
    """Estimate one ``Ram``. If it is deeper than any block, several banks are assumed."""
    if kind is RamKind.LUT:
        bank_count = ceil_div(depth, _LUT_RAM_DEPTH)
        storage = ceil_div(width, 4) * 6 * bank_count if writable else width * bank_count
        return Resources(
            storage + width * (bank_count - 1) / 2, width
        ) + estimate_register_resources(fabric, width)
    shapes = _get_block_shapes(fabric, kind)
    block_depth, block_width = next((shape for shape in shapes if shape[0] >= depth), shapes[-1])
    block_count = ceil_div(width, block_width) * ceil_div(depth, block_depth)
    ram_resources = (
        Resources(bulk_rams=block_count) if kind is RamKind.SPRAM else Resources(brams=block_count)
    )
    return ram_resources + estimate_register_resources(
        fabric, 0 if fabric.ram_output_register else width
    )


class BankedMemory:
    """A pipelined memory with one read port and at most one write port, in the minimum of blocks.

    It is split into banks by depth and into slices by width. If there are several, each has its own
    address registers, which can be placed near its blocks.
    """

    def __init__(self, fabric: Fabric, width: int, depth: int, kind: RamKind) -> None:
        self.fabric, self.width, self.depth, self.kind = fabric, width, depth, kind
        self._bank_depth, slice_width = 1 << (depth - 1).bit_length(), _LUT_RAM_SLICE_BITS
        if kind is not RamKind.LUT:
            self._bank_depth, block_width = min(
                _get_block_shapes(fabric, kind),
                key=lambda shape: (
                    ceil_div(depth, shape[0]) * ceil_div(width, shape[1]),
                    -shape[0],
                ),
            )
            slice_width = block_width * _BLOCKS_PER_SLICE
        self._banks, self._slices = (
            _split_range(depth, self._bank_depth),
            _split_range(width, slice_width),
        )
        self._fanout_latency = int(len(self._banks) * len(self._slices) > 1)
        self.latency = (
            1 + self._fanout_latency + Ram.latency + get_mux_tree_latency(len(self._banks))
        )

    def estimate_resources(self, writable: bool, address_count: int = 1) -> Resources:
        bank_count, address_bits = len(self._banks), (self.depth - 1).bit_length() * address_count
        duplicated_bits = address_bits * len(self._slices) + self.width * writable
        total = estimate_register_resources(self.fabric, address_bits + self.width * writable)
        total += estimate_register_resources(
            self.fabric, duplicated_bits * self._fanout_latency * bank_count
        )
        total += Resources(self.width * (bank_count - 1) * 0.8, self.width * (bank_count - 1) / 3)
        for bank in self._banks:
            total += estimate_ram_resources(self.fabric, self.width, len(bank), self.kind, writable)
        return total

    def build(
        self, c: Circuit, address: Value, words: Sequence[int] = (), write: WritePort | None = None
    ) -> Value:
        """Return the word at ``address``, ``latency`` cycles later. ``words`` initialise it.

        A ``write`` whose address is ``address`` itself shares its registers.
        """
        bank_address_bits = (self._bank_depth - 1).bit_length()

        def duplicate_value(value: Value, name: str) -> Value:
            return c.duplicate_register(value, name) if self._fanout_latency else value

        read_address = c.register_value(address, "address")
        if write:
            enable, data = (
                c.delay_control(write[0], name="write"),
                c.register_value(write[2], "data"),
            )
            write_address = read_address if write[1] is address else c.delay_data(write[1], 1)
        outputs = []
        for bank_index, bank in enumerate(self._banks):
            contents = () if self.kind is RamKind.SPRAM else words[bank.start : bank.stop]
            slice_outputs = []
            for bits in self._slices:
                slice_words = [word >> bits.start & (1 << len(bits)) - 1 for word in contents]
                ram = Ram(
                    len(bits), max(len(bank), 2), self.kind, slice_words, writable=bool(write)
                )
                c.m.submodules += ram
                slice_read_address = duplicate_value(read_address[:bank_address_bits], "address")
                c.m.d.comb += [ram.en.eq(c.en), ram.read_address.eq(slice_read_address)]
                if write:
                    is_bank_selected = (
                        write_address[bank_address_bits:] == bank_index
                        if len(self._banks) > 1
                        else Const(1)
                    )
                    slice_write_address = (
                        slice_read_address
                        if write_address is read_address
                        else duplicate_value(write_address[:bank_address_bits], "write_address")
                    )
                    c.m.d.comb += [
                        ram.write_en.eq(duplicate_value(enable & is_bank_selected, "write")),
                        ram.write_address.eq(slice_write_address),
                        ram.write_data.eq(duplicate_value(data[bits.start : bits.stop], "data")),
                    ]
                slice_outputs.append(ram.read_data)
            outputs.append(Cat(slice_outputs))
        read_bank = c.delay_data(
            read_address[bank_address_bits:], self._fanout_latency + Ram.latency, "bank"
        )
        return c.build_mux_tree(outputs, read_bank, "word")


def _split_range(size: int, step: int) -> list[range]:
    return [range(start, min(start + step, size)) for start in range(0, size, step)]
