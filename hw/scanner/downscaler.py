"""The frame buffer, and the downscaler that computes every pyramid level from it."""

from typing import Any

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value, unsigned
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from patchwire.hw.logic.circuit import Circuit, Counter, build_lookup_table, split_word

from .averaging import PixelWeights, build_horizontal_sums, build_vertical_sums
from .front_end import SETTLING_CYCLES, ScannerFrontEnd


class Downscaler(wiring.Component):
    """Stores frames, and converts each to the canvas: the levels of ``FramePyramid``, stacked.

    Members
    -------
    i : rescaled pixels; a frame may start only while ``has_free_buffer`` is high
    has_free_buffer : up to date from the second cycle after a frame's last pixel
    o : the canvas in raster order
    credit_available, consume_credit : each row of shared feature positions waits for one credit,
        and consumes it
    """

    def __init__(self, front_end: ScannerFrontEnd) -> None:
        self._front_end = front_end
        pixels = stream.Signature(front_end.frame_buffer.width, always_ready=True)
        super().__init__({
            "i": In(pixels),
            "has_free_buffer": Out(1),
            "o": Out(pixels),
            "credit_available": In(1),
            "consume_credit": Out(1),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        c, front_end = Circuit(Const(1)), self._front_end
        m, search = c.m, front_end.search
        (top, left), levels = search.margin, search.levels
        new_level, new_line, row_done = Signal(), Signal(), Signal()
        reading, draining, filling, settling = Signal(), Signal(), Signal(), Signal()

        def look_up_by_level(values: list[int]) -> Value:
            return c.delay_data(build_lookup_table(values, level.value), 1)

        row, last_row = Signal(range(max(front_end.level_row_counts))), Signal()
        level = Counter(c, len(levels), row_done & last_row, "level")
        slot = Counter(c, front_end.buffers, level.wraps, "slot")
        pitch_phase = Counter(c, front_end.split.pitch[0], row_done, "pitch_phase")
        m.d.sync += last_row.eq(
            row == look_up_by_level([rows - 1 for rows in front_end.level_row_counts])
        )
        with m.If(row_done):
            m.d.sync += row.eq(Mux(last_row, 0, row + 1))
        end_row = look_up_by_level([top + level.size[0] for level in levels])
        in_image = c.delay_control((row >= top) & (row < end_row), name="in_image")

        address = c.create_register(range(front_end.frame_buffer.depth), "address")
        origin = build_lookup_table(
            np.arange(front_end.buffers) * front_end.frame_pixel_count, slot.value
        )
        with m.If(new_level):
            m.d.sync += address.eq(origin)
        with m.Elif(reading):
            m.d.sync += address.eq(address + 1)
        word, has_frame = self._build_frame_buffer(c, address, c.delay_control(level.wraps))

        ratio, read_latency = (
            look_up_by_level([level.ratio for level in levels]),
            front_end.frame_buffer.latency + 1,
        )
        horizontal_weights = PixelWeights.from_ratio(
            c,
            ratio,
            *(
                c.delay_control(control, read_latency - PixelWeights.latency)
                for control in (new_line, reading)
            ),
        )
        vertical_weights = PixelWeights.from_ratio(c, ratio, new_level, new_line)
        samples = split_word(
            c.register_value(word, "pixel"), unsigned(front_end.rescale.output.bits)
        )
        horizontal_sums = build_horizontal_sums(
            c, c.delay_control(reading, read_latency), samples, horizontal_weights
        )
        pixel_valid, pixels = build_vertical_sums(
            c, *horizontal_sums, vertical_weights, new_line, front_end.row_sum_buffer
        )

        fill = Cat(Const(value, len(pixels[0])) for value in front_end.fill_values)
        pixel_valid, pixel = (
            c.delay_control(pixel_valid),
            c.register_value(Cat(pixels), "scaled_pixel"),
        )
        column = Counter(c, front_end.columns, pixel_valid | filling, "column")
        m.d.comb += self.o.valid.eq(c.delay_control(pixel_valid | filling))
        m.d.comb += self.o.payload.eq(c.register_value(Mux(pixel_valid, pixel, fill), "canvas"))

        first_row, starts_shared_row = (
            c.delay_control(row == 0, name="first_row"),
            pitch_phase.decode_count(0),
        )
        margin_ends, is_row_complete = column.decode_count(max(left - 1, 0)), column.decode_count(0)
        read = Counter(c, search.frame[1], reading, "read")
        drained = Counter(c, front_end.drain_cycles, draining, "drained")
        settled = Counter(c, SETTLING_CYCLES, settling, "settled")
        with m.FSM():
            with m.State("settle"):
                m.d.comb += settling.eq(1)
                with m.If(settled.last):
                    m.next = "wait"
            with m.State("wait"), m.If(has_frame & (self.credit_available | ~starts_shared_row)):
                m.next = "start"
            with m.State("start"):
                m.d.comb += self.consume_credit.eq(starts_shared_row)
                m.d.comb += new_level.eq(first_row)
                m.next = "right"
                with m.If(in_image):
                    m.next = "left" if left else "line"
            with m.State("left"):
                m.d.comb += filling.eq(1)
                with m.If(margin_ends):
                    m.next = "line"
            with m.State("line"):
                m.d.comb += new_line.eq(1)
                m.next = "read"
            with m.State("read"):
                m.d.comb += reading.eq(1)
                with m.If(read.last):
                    m.next = "drain"
            with m.State("drain"):
                m.d.comb += draining.eq(1)
                with m.If(drained.last & ~vertical_weights.completes):
                    m.next = "line"
                with m.Elif(drained.last & is_row_complete):
                    m.next = "done"
                with m.Elif(drained.last):
                    m.next = "right"
            with m.State("right"):
                m.d.comb += filling.eq(1)
                with m.If(column.last):
                    m.next = "done"
            with m.State("done"):
                m.d.comb += row_done.eq(1)
                m.next = "settle"
        return m

    def _build_frame_buffer(
        self, c: Circuit, address: Value, frame_consumed: Value
    ) -> tuple[Value, Value]:
        """Return the pixel at ``address``, and whether a complete frame is stored."""
        front_end, valid = self._front_end, self.i.valid
        write_address = Counter(
            c, front_end.buffers * front_end.frame_pixel_count, valid, "write_address"
        )
        end_addresses = [
            (slot + 1) * front_end.frame_pixel_count - 1 for slot in range(front_end.buffers)
        ]
        frame_stored = valid & Cat(map(write_address.decode_count, end_addresses)).any()
        frame_count = Signal(range(front_end.buffers + 1))
        c.m.d.sync += frame_count.eq(frame_count + frame_stored - frame_consumed)
        c.m.d.comb += self.has_free_buffer.eq(frame_count < front_end.buffers)
        word = front_end.frame_buffer.build(
            c, address, write=(valid, write_address.value, self.i.payload)
        )
        return word, c.delay_control(frame_count.any(), name="has_frame")
