"""The board's image buffer. It is read on the core's clock, so its logic is shallow."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from patchwire.boards.link.parameters import LEAF_BITS, LinkParameters
from patchwire.hw.chain import get_packet_layout
from patchwire.hw.logic.circuit import Circuit, get_mux_tree_latency
from patchwire.hw.logic.primitives import Ram
from patchwire.hw.stream_format import ceil_div

_MAX_FANOUT = 8  # of each register in a fan-out tree
_BANKS_PER_LEAF = 4


class SkidBuffer(wiring.Component):
    """Forwards a stream at full throughput with 1 cycle of latency. Every output is registered."""

    def __init__(self, shape: Any) -> None:
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: Any) -> Module:
        m, i, o = Module(), self.i, self.o
        skid_data = Signal.like(i.payload, reset_less=True)
        output_data = Signal.like(i.payload, reset_less=True)
        skid_empty = Signal(init=1)
        m.d.comb += [i.ready.eq(skid_empty), o.payload.eq(output_data)]
        with m.If(skid_empty):
            m.d.sync += skid_data.eq(i.payload)
        with m.If(o.ready | ~o.valid):
            m.d.sync += [
                output_data.eq(Mux(skid_empty, i.payload, skid_data)),
                o.valid.eq(i.valid | ~skid_empty),
                skid_empty.eq(1),
            ]
        with m.Elif(i.valid):
            m.d.sync += skid_empty.eq(0)
        return m


class ImageReplayBuffer(wiring.Component):
    """Stores images, and streams them at one beat per cycle.

    Members
    -------
    write_en, write_address, write_data : in domain ``link``; a row for each beat. An image of one
        beat is read directly from ``write_data``, which must be stable; the second image is black.
    start : a pulse plays the first image or, with ``all_images``, all of them
    repeat : while high, the sequence repeats with no idle cycle
    playing : high from the cycle after ``start`` until the last beat has been fetched
    fetched : pulses in the cycle after an image's last beat has been fetched
    o : if ``parameters.can_stall`` is false, ``ready`` is assumed to be high
    """

    def __init__(self, parameters: LinkParameters) -> None:
        self._parameters = parameters
        super().__init__({
            "write_en": In(1),
            "write_address": In(range(parameters.row_count)),
            "write_data": In(parameters.beat_bits),
            "start": In(1),
            "all_images": In(1),
            "repeat": In(1),
            "playing": Out(1),
            "fetched": Out(1),
            "o": Out(stream.Signature(get_packet_layout(parameters.beat_bits))),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        parameters, beat_count = self._parameters, self._parameters.beats_in
        skid = SkidBuffer(self.o.payload.shape()) if parameters.can_stall else None
        c = Circuit(skid.i.ready if skid else Const(1, 1))
        m, o = c.m, skid.i if skid else self.o
        if skid:
            m.submodules.skid = skid
            wiring.connect(m, skid.o, wiring.flipped(self.o))

        # Whether a row ends an image, and whether it ends the run, are known a cycle early.
        row, advance = Signal(range(parameters.row_count)), self.playing & c.en
        image_ends, buffer_ends = Signal(init=beat_count == 1), Signal()
        wraps = (
            Mux(self.all_images, buffer_ends, image_ends)
            if parameters.slot_count > 1
            else image_ends
        )
        with m.If(advance):
            m.d.sync += [
                row.eq(Mux(wraps, 0, row + 1)),
                buffer_ends.eq(~wraps & (row == parameters.row_count - 2)),
                self.playing.eq(self.repeat | ~wraps),
            ]
            if beat_count > 1:
                m.d.sync += image_ends.eq(
                    row.matches(*range(beat_count - 2, parameters.row_count, beat_count))
                )
        with m.If(self.start):
            m.d.sync += self.playing.eq(1)
        m.d.sync += self.fetched.eq(advance & image_ends)

        word, latency = (
            self._build_ram_source(c, row)
            if beat_count > 1
            else self._build_register_source(c, row)
        )
        with m.If(c.en):
            valid = c.delay_control(self.playing, latency)
            last = c.delay_data(image_ends, latency, "last")
        m.d.comb += [o.valid.eq(valid), o.payload.eq(Cat(word, last))]
        return m

    def _build_register_source(self, c: Circuit, row: Value) -> tuple[Value, int]:
        """Blanking uses the flip-flops' own reset, so the widest beats cost no LUT."""
        parts = [
            self.write_data[offset : offset + LEAF_BITS]
            for offset in range(0, len(self.write_data), LEAF_BITS)
        ]
        with c.m.If(c.en):
            blanks, latency = _build_fanout_tree(
                c, c.register_value(row | ~self.playing, "blank"), len(parts)
            )
            gated_parts = [
                c.register_value(Mux(blank, 0, part), "gated")
                for blank, part in zip(blanks, parts, strict=True)
            ]
        return Cat(gated_parts), latency + 2

    def _build_ram_source(self, c: Circuit, row: Value) -> tuple[Value, int]:
        m, parameters = c.m, self._parameters
        depth, width = parameters.bank_shape
        bank_address_bits = (depth - 1).bit_length()
        banks, slices = range(0, parameters.row_count, depth), range(0, parameters.beat_bits, width)
        with m.If(c.en):
            leaf_count = len(slices) * ceil_div(len(banks), _BANKS_PER_LEAF)
            addresses, latency = _build_fanout_tree(c, row[:bank_address_bits], leaf_count)
        words = []
        for bank, first_row in enumerate(banks):
            bank_row_count, parts = max(min(depth, parameters.row_count - first_row), 2), []
            for slice_index, offset in enumerate(slices):
                slice_data = self.write_data[offset : offset + width]
                ram = Ram(len(slice_data), bank_row_count, parameters.ram_kind, write_domain="link")
                m.submodules[f"bank{bank}_{slice_index}"] = ram
                m.d.comb += [
                    ram.write_en.eq(
                        self.write_en & (self.write_address[bank_address_bits:] == bank)
                    ),
                    ram.write_address.eq(self.write_address),
                    ram.write_data.eq(slice_data),
                    ram.en.eq(c.en),
                    ram.read_address.eq(
                        addresses[bank // _BANKS_PER_LEAF * len(slices) + slice_index]
                    ),
                ]
                parts.append(ram.read_data)
            words.append(Cat(parts))
        latency += Ram.latency
        with m.If(c.en):
            word = c.build_mux_tree(
                words, c.delay_data(row[bank_address_bits:], latency, "bank"), "word"
            )
        return word, latency + get_mux_tree_latency(len(words))


def _build_fanout_tree(c: Circuit, value: Value, count: int) -> tuple[list[Value], int]:
    """Return ``count`` copies of ``value``, for distant loads, and the tree's latency."""
    if count == 1:
        return [value], 0
    parents, latency = _build_fanout_tree(c, value, ceil_div(count, _MAX_FANOUT))
    copies = [c.duplicate_register(parents[i // _MAX_FANOUT], "fanout") for i in range(count)]
    return copies, latency + 1
