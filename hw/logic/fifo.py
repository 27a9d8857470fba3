from typing import Any

from amaranth import Const, DomainRenamer, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from patchwire.hw.resources import Fabric, Resources

from .adders import estimate_register_resources
from .circuit import Circuit, increment_value
from .memory import estimate_ram_resources
from .primitives import Ram, RamKind

MAX_REGISTER_DEPTH = 2


def _get_ram_geometry(fabric: Fabric, width: int, depth: int) -> tuple[int, RamKind]:
    """Return the RAM's depth and kind. It has a spare word, so equal pointers mean empty."""
    word_count = 1 << depth.bit_length()
    use_lut_ram = width == 1 or (fabric.lut_ram and word_count <= 16)
    return word_count, RamKind.LUT if use_lut_ram else RamKind.BLOCK


def estimate_fifo_resources(fabric: Fabric, width: int, depth: int) -> Resources:
    if depth <= MAX_REGISTER_DEPTH:
        return (estimate_register_resources(fabric, width) + Resources(2, 1)) * depth
    pointers = Resources(6, 2) * depth.bit_length()
    return pointers + estimate_ram_resources(
        fabric, width, *_get_ram_geometry(fabric, width, depth)
    )


class Fifo(wiring.Component):
    """A FIFO that meets the core's clock rate, which no library FIFO in block RAM does.

    The writer must keep the occupancy at or below ``max_occupancy``, by credits for example:
    overflow is not detected, and loses words. Latency: at most 3 cycles.

    Members
    -------
    i : stream of words. Above ``MAX_REGISTER_DEPTH`` it is ``always_ready``, and accepts a word in
        every cycle; otherwise it accepts one in every other cycle
    o : stream of the same words
    """

    def __init__(self, fabric: Fabric, width: int, *, max_occupancy: int) -> None:
        self._fabric, self._width, self._depth = fabric, width, max_occupancy
        self._uses_ram = max_occupancy > MAX_REGISTER_DEPTH
        super().__init__({
            "i": In(stream.Signature(width, always_ready=self._uses_ram)),
            "o": Out(stream.Signature(width)),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        c = Circuit(Const(1))
        if self._uses_ram:
            self._build_in_ram(c)
        else:
            self._build_in_registers(c)
        return c.m

    def _build_in_registers(self, c: Circuit) -> None:
        valid, payload, ready = self.i.valid, self.i.payload, self.i.ready
        for _ in range(self._depth):
            full, next_ready = Signal(), Signal()
            c.m.d.comb += ready.eq(~full)
            c.m.d.sync += full.eq(full & ~next_ready | ~full & valid)
            valid, payload, ready = (
                full,
                c.register_value(payload, "queued", enable=~full),
                next_ready,
            )
        c.m.d.comb += [self.o.valid.eq(valid), self.o.payload.eq(payload), ready.eq(self.o.ready)]

    def _build_in_ram(self, c: Circuit) -> None:
        m, i, o = c.m, self.i, self.o
        ram = Ram(
            self._width,
            *_get_ram_geometry(self._fabric, self._width, self._depth),
            write_domain="writes",
        )
        # Writes have a separate domain only so that a stalled read does not disable them.
        m.submodules.ram = DomainRenamer({"writes": "sync"})(ram)
        read_pending = Signal()
        is_nonempty = ram.read_address != ram.write_address
        m.d.comb += [
            ram.write_en.eq(i.valid),
            ram.write_data.eq(i.payload),
            ram.en.eq(o.ready | ~o.valid),
            o.payload.eq(ram.read_data),
        ]
        with m.If(i.valid):
            m.d.sync += ram.write_address.eq(increment_value(ram.write_address))
        with m.If(ram.en):
            m.d.sync += [read_pending.eq(is_nonempty), o.valid.eq(read_pending)]
            with m.If(is_nonempty):
                m.d.sync += ram.read_address.eq(increment_value(ram.read_address))
