"""Buffers a strip of the shared feature map, and crops the windows from it."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from patchwire.hw.chain import get_packet_layout
from patchwire.hw.logic.circuit import Circuit, Counter, build_lookup_table

from .front_end import SETTLING_CYCLES, ScannerFrontEnd
from .results import ResultFormat


def get_window_tag_layout(result_format: ResultFormat) -> data.StructLayout:
    """Return the layout of a window's position and a flag for its frame's last window."""
    return data.StructLayout({"position": result_format.position, "is_last_window": 1})


class Cropper(wiring.Component):
    """Outputs the windows in index order, with no gap between those of a row.

    Members
    -------
    i : the canvas's shared feature positions, in raster order
    credit_available, consume_credit : flow control for the :class:`Downscaler`;
        ``credit_available`` is up to date three cycles after ``consume_credit``
    o : each window's positions, ``lanes`` per beat
    window_tags : a tag for each window that starts
    enable : while low, it pauses; up to three more windows may start
    """

    def __init__(self, front_end: ScannerFrontEnd, result_format: ResultFormat) -> None:
        self._front_end = front_end
        tag_layout = get_window_tag_layout(result_format)
        super().__init__({
            "i": In(stream.Signature(front_end.strip.width // front_end.lanes, always_ready=True)),
            "credit_available": Out(1),
            "consume_credit": In(1),
            "o": Out(stream.Signature(get_packet_layout(front_end.strip.width))),
            "window_tags": Out(stream.Signature(tag_layout, always_ready=True)),
            "enable": In(1),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        c, front_end = Circuit(Const(1)), self._front_end
        m, window, levels = c.m, front_end.window, front_end.search.levels
        position = Signal(self.window_tags.payload.position.shape())
        reading, running, settling = Signal(), Signal(), Signal()
        row_done, last_column, last_row = Signal(), Signal(), Signal()

        def look_up_by_level(values: list[int]) -> Value:
            return c.delay_data(build_lookup_table(values, level.value), 1)

        level = Counter(c, len(levels), row_done & last_row, "level")
        word = Counter(c, window.columns // front_end.lanes, reading, "word")
        line = Counter(c, window.rows, word.wraps, "line")
        m.d.comb += position.level.eq(level.value)
        m.d.sync += last_row.eq(
            position.row == look_up_by_level([level.window_counts[0] - 1 for level in levels])
        )
        with m.If(row_done):
            m.d.sync += position.row.eq(Mux(last_row, 0, position.row + 1))

        left_word = c.create_register(range(front_end.strip_row_words + 1), "left_word")
        remaining_columns = c.create_register(position.column.shape(), "remaining_columns")
        last_column_index = look_up_by_level([level.window_counts[1] - 1 for level in levels])
        with m.If(settling):
            m.d.sync += [
                position.column.eq(0),
                left_word.eq(0),
                remaining_columns.eq(last_column_index),
            ]
            m.d.sync += last_column.eq(last_column_index == 0)
        with m.Elif(line.wraps):
            m.d.sync += [
                position.column.eq(position.column + 1),
                left_word.eq(left_word + front_end.window_strides[1] // front_end.lanes),
                remaining_columns.eq(remaining_columns - 1),
                last_column.eq(remaining_columns == 1),
            ]

        step = Signal(range(front_end.level_step + 1))
        m.d.sync += step.eq(
            Mux(row_done, Mux(last_row, front_end.level_step, front_end.window_strides[0]), 0)
        )
        top_row = Signal(range(front_end.strip_row_count))
        m.d.sync += top_row.eq(top_row + step)
        write, rows_written = self._build_write_port(c)
        has_rows = self._build_credit_counter(c, -window.rows, rows_written - step, "has_rows")
        has_space = self._build_credit_counter(
            c,
            front_end.strip_row_count + front_end.lag_rows - 1,
            step - self.consume_credit,
            "has_space",
        )
        m.d.comb += self.credit_available.eq(has_space)

        strip_address = Cat((top_row + line.value)[: len(top_row)], left_word + word.value)
        address = c.register_value(strip_address, "address", range(front_end.strip.depth))
        positions = front_end.strip.build(c, address, write=write)
        read_latency = 1 + front_end.strip.latency
        m.submodules.fifo = fifo = SyncFIFOBuffered(
            width=len(positions) + 1, depth=read_latency + 9
        )
        m.d.comb += [
            fifo.w_en.eq(c.delay_control(reading, read_latency + 1)),
            fifo.w_data.eq(
                c.delay_data(Cat(positions, c.delay_data(word.last & line.last, read_latency)), 1)
            ),
            self.o.valid.eq(fifo.r_rdy),
            self.o.payload.eq(fifo.r_data),
            fifo.r_en.eq(self.o.ready),
            self.window_tags.valid.eq(
                c.delay_control(reading & word.decode_count(0) & line.decode_count(0))
            ),
            self.window_tags.payload.eq(
                c.delay_data(Cat(position, last_column & last_row & level.last), 1)
            ),
        ]

        fifo_has_space, settled = (
            c.delay_control(fifo.level < 5),
            Counter(c, SETTLING_CYCLES, settling, "settled"),
        )
        row_ends = line.wraps & last_column
        m.d.sync += reading.eq(running & ~row_ends & fifo_has_space & self.enable)
        with m.FSM():
            with m.State("settle"):
                m.d.comb += settling.eq(1)
                with m.If(settled.last):
                    m.next = "wait"
            with m.State("wait"), m.If(has_rows):
                m.next = "run"
            with m.State("run"):
                m.d.comb += running.eq(1)
                with m.If(row_ends):
                    m.next = "done"
            with m.State("done"):
                m.d.comb += row_done.eq(1)
                m.next = "settle"
        return m

    def _build_write_port(self, c: Circuit) -> tuple[tuple[Value, Value, Value], Value]:
        """Return the strip's write port, and the number of rows that it has just completed.

        A frame's last row also counts for the ``lag_rows`` rows that the filters omit between two
        canvases.
        """
        front_end, valid = self._front_end, self.i.valid
        lanes = [c.register_value(self.i.payload, "lane", enable=valid)]
        for _ in range(front_end.lanes - 1):
            lanes.append(c.register_value(lanes[-1], "lane", enable=valid))
        word_complete = c.delay_control(
            Counter(c, front_end.lanes, valid, "lane_index").wraps, name="word_complete"
        )
        word = Counter(c, front_end.strip_row_words, word_complete, "write_word")
        row = Counter(c, front_end.shared_plan.pipeline.output.rows, word.wraps, "input_row")
        rows = Mux(row.last, 1 + front_end.lag_rows, 1)
        write_row, rows_written = Signal(range(front_end.strip_row_count)), Signal(rows.shape())
        c.m.d.sync += rows_written.eq(Mux(word.wraps, rows, 0))
        with c.m.If(word.wraps):
            c.m.d.sync += write_row.eq(write_row + rows)
        return (word_complete, Cat(write_row, word.value), Cat(reversed(lanes))), rows_written

    def _build_credit_counter(
        self, c: Circuit, initial_count: int, change: Value, name: str
    ) -> Value:
        """Accumulate ``change`` into a row count, and return whether that is non-negative."""
        front_end = self._front_end
        max_count = 2 * (front_end.strip_row_count + front_end.lag_rows + front_end.level_step)
        count, delayed_change = (
            Signal(range(-max_count, max_count + 1), init=initial_count, name=name),
            Signal(change.shape()),
        )
        c.m.d.sync += [delayed_change.eq(change), count.eq(count + delayed_change)]
        return ~count[-1]
