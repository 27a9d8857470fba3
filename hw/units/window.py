"""Line buffers and the sliding window."""

from dataclasses import replace
from typing import override

import numpy as np
from amaranth import Cat, Const, Mux, Signal, Value

from patchwire.hw.logic.adders import estimate_register_resources
from patchwire.hw.logic.circuit import (
    MAX_FANOUT,
    Beat,
    Circuit,
    Counter,
    build_lookup_table,
    increment_value,
    split_word,
    to_value_array,
)
from patchwire.hw.logic.memory import estimate_ram_resources
from patchwire.hw.logic.primitives import Ram, RamKind
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat, TileIndex, ceil_div
from patchwire.model.stages import Window

from .base import Architecture, Unit, UnsupportedError, format_count


class _AxisWindow:
    """The window along one axis: delay lines, then masks that implement the padding.

    A frame is ``step_count`` tiles along the axis, which are ``beats_per_step`` beats apart. Frames
    can follow with no gap, each shifting out the end of the previous one. Between frames the delay
    lines shift without input, which flushes the last frame.
    """

    def __init__(
        self, window: Window, axis: int, input_format: StreamFormat, fabric: Fabric
    ) -> None:
        self.input_format, self.fabric = input_format, fabric
        self.lanes, self.step_count = input_format.lanes[axis], input_format.tile_counts[axis]
        self.beats_per_step = input_format.tile_counts[1] if axis == 0 else 1
        stride, size = window.stride[axis], window.output.shape[axis]
        if self.step_count > 1 and self.lanes % stride and stride % self.lanes:
            raise UnsupportedError(f"{self.lanes} lanes are incompatible with a stride of {stride}")
        self.output_lanes = (
            size if self.step_count == 1 else min(ceil_div(self.lanes, stride), size)
        )
        self.output_stride = 1 if self.step_count == 1 else ceil_div(stride, self.lanes)
        self.output_steps = np.arange(ceil_div(size, self.output_lanes)) * self.output_stride

        # Offsets count positions from the start of the tile that an output beat belongs to.
        taps = np.arange(self.output_lanes)[:, None] * stride + np.arange(window.size[axis])
        taps -= window.padding[axis]
        offsets = np.unique(taps)
        positions = offsets[:, None] + self.output_steps * self.lanes
        inside = (positions >= 0) & (positions < window.input_spec.shape[axis])
        is_used = inside.any(axis=1)
        self.offsets, self.inside = offsets[is_used], inside[is_used]
        # For each output lane and tap, its offset's index, or -1 if it is always padding.
        self.taps = np.where(np.isin(taps, self.offsets), np.searchsorted(self.offsets, taps), -1)
        self.lookahead_steps = int(self.offsets[-1]) // self.lanes
        self.delay_steps = self.lookahead_steps - int(self.offsets[0]) // self.lanes
        self.is_wiring = self.step_count == 1 or window.size[axis] == stride == 1
        # Control signals take three cycles, and the row axis leaves that much lead for the column
        # axis.
        self._lead = 4 - axis
        self.latency = 0 if self.is_wiring else self._lead + 1

    @property
    def min_output_steps(self) -> int:
        """The minimum distance between consecutive output steps, also across frames."""
        steps_between_frames = self.step_count - int(self.output_steps[-1])
        return (
            min(self.output_stride, steps_between_frames)
            if len(self.output_steps) > 1
            else steps_between_frames
        )

    @property
    def _ram_kind(self) -> RamKind | None:
        if self.beats_per_step <= 4 or not self.delay_steps:
            return None
        return RamKind.LUT if self.fabric.lut_ram and self.beats_per_step <= 17 else RamKind.BLOCK

    def _group_streams(self, stream_count: int) -> list[range]:
        """Return the groups of streams that share control registers, and a RAM if there is one."""
        bits = self.input_format.spec.bits * self.lanes * max(self.delay_steps, 1)
        group_size = max(
            (self.fabric.ram_shapes[0][1] if self._ram_kind else 2 * MAX_FANOUT) // bits, 1
        )
        return [
            range(index, min(index + group_size, stream_count))
            for index in range(0, stream_count, group_size)
        ]

    def estimate_resources(self, stream_count: int) -> Resources:
        if self.is_wiring:
            return Resources()
        bits, mask_count = self.input_format.spec.bits, int((~self.inside.all(axis=1)).sum())
        counter_bits = (self.step_count * self.beats_per_step).bit_length()
        total = Resources(5 * counter_bits + 2 * mask_count + 8, 2 * counter_bits + 8)
        total += estimate_register_resources(self.fabric, stream_count * bits * len(self.offsets))
        for group in self._group_streams(stream_count):
            width = len(group) * self.lanes * bits * self.delay_steps
            total += estimate_register_resources(self.fabric, 1 + mask_count)
            if self._ram_kind:
                total += estimate_ram_resources(
                    self.fabric, width, self.beats_per_step - 1, self._ram_kind
                )
                total += Resources(
                    2 * self.beats_per_step.bit_length() + 4, 2 * self.beats_per_step.bit_length()
                )
            else:
                total += estimate_register_resources(self.fabric, width * self.beats_per_step)
        return total

    def build(self, c: Circuit, beat: Beat) -> Beat:
        """Map values (streams, lanes) to (streams, offsets)."""
        if self.is_wiring:
            return replace(beat, values=beat.values[:, self.offsets])
        beat = beat.with_lead(c, self._lead)
        values = beat.values
        shift, step, emit = self._build_control(c, beat.valid)
        shift = c.delay_data(shift, self._lead - 2)
        tap_values = np.empty((len(values), len(self.offsets)), object)
        outside = np.zeros((len(self.offsets), self.step_count), bool)
        outside[:, self.output_steps] = ~self.inside
        masks = [c.delay_data(build_lookup_table(steps, step), self._lead - 2) for steps in outside]
        for group in self._group_streams(len(values)):
            lines = self._build_delay_lines(
                c, values[group].ravel(), c.duplicate_register(shift, "shift")
            )
            lines = lines.reshape(-1, len(group), self.lanes)
            for index, offset in enumerate(self.offsets.tolist()):
                mask = c.duplicate_register(masks[index], "mask")
                line = lines[self.lookahead_steps - offset // self.lanes, :, offset % self.lanes]
                for stream, value in zip(group, line, strict=True):
                    masked_value = value if isinstance(mask, Const) else Mux(mask, 0, value)
                    tap_values[stream, index] = c.register_value(
                        masked_value, "tap", self.input_format.value_shape
                    )
        return Beat(c.delay_control(emit), tap_values, self._lead - 1)

    def _build_control(self, c: Circuit, valid: Value) -> tuple[Value, Value, Value]:
        """Return, a cycle after each beat, the shift enable, the output step and its valid flag."""
        m, interval = c.m, self.input_format.initiation_interval
        input_beat = Counter(c, self.step_count * self.beats_per_step, valid, "input_beat")
        idle_shift = input_beat.decode_count(0)
        if interval > 1:
            phase = Signal(range(interval))
            m.d.sync += phase.eq(
                Mux(valid, 1, Mux(phase == interval - 1, 0, increment_value(phase)))
            )
            idle_shift &= phase == 0
        shift = c.delay_control(valid | idle_shift, name="shift")
        start = c.delay_control(
            valid & input_beat.decode_count(self.lookahead_steps * self.beats_per_step),
            name="start",
        )
        running = Signal()
        advance = start | shift & running
        beat = Counter(c, self.beats_per_step, advance, "beat")
        step = Counter(c, self.step_count, beat.wraps, "step")
        m.d.sync += running.eq((start | running) & ~step.wraps)
        is_output_step = np.isin(np.arange(self.step_count), self.output_steps)
        return shift, step.value, advance & build_lookup_table(is_output_step, step.value)

    def _build_delay_lines(self, c: Circuit, newest: np.ndarray, shift: Value) -> np.ndarray:
        """Return ``newest`` and its value at each of the previous ``delay_steps`` steps."""
        if not self._ram_kind:
            lines = [newest]
            for _ in range(self.delay_steps * self.beats_per_step):
                lines.append(
                    to_value_array(
                        c.register_value(value, "line", enable=shift) for value in lines[-1]
                    )
                )
            return np.stack(lines[:: self.beats_per_step])
        shape = self.input_format.value_shape
        ram = Ram(
            len(newest) * shape.width * self.delay_steps, self.beats_per_step - 1, self._ram_kind
        )
        c.m.submodules += ram
        address = Counter(c, ram.depth, shift, "address").value
        write_address = Signal(range(ram.depth), init=ram.depth - 1)
        with c.m.If(shift):
            c.m.d.sync += write_address.eq(address)
        c.m.d.comb += [
            ram.en.eq(c.en & shift),
            ram.read_address.eq(address),
            ram.write_address.eq(write_address),
            ram.write_en.eq(1),
            ram.write_data.eq(Cat(*newest, ram.read_data)),
        ]
        return to_value_array([*newest, *split_word(ram.read_data, shape)])


class WindowUnit(Unit):
    """Slides vertically, then horizontally. Padding is implemented by masks, and takes no cycles.

    An axis that fits in one beat is only wiring.
    """

    architecture = Architecture.LINE_BUFFERS
    waits_for_rows = True

    def __init__(self, input_format: StreamFormat, fabric: Fabric, window: Window) -> None:
        super().__init__(input_format, fabric, window)
        self._window = window
        if input_format.depth % window.channels:
            raise UnsupportedError("a pass would split a window's channels")
        self._rows, self._columns = rows, columns = [
            _AxisWindow(window, axis, input_format, fabric) for axis in (0, 1)
        ]
        # Rows that the delay lines flush follow at the minimum beat interval.
        row_cycles = input_format.tile_counts[1] * input_format.initiation_interval
        self.output_format = replace(
            input_format,
            spec=window.output,
            lanes=(rows.output_lanes, columns.output_lanes),
            min_row_cycles=row_cycles * rows.min_output_steps,
            max_row_cycles=input_format.max_row_cycles * rows.output_stride,
            aliases=tuple(self._get_aliases().ravel().tolist()),
        )
        lookahead_cycles = (
            rows.lookahead_steps + (columns.lookahead_steps > 0)
        ) * input_format.max_row_cycles
        self.latency = lookahead_cycles + rows.latency + columns.latency

    @override
    def get_trigger_tile(self, tile: TileIndex) -> TileIndex:
        row, column = (
            int(axis.output_steps[index]) + axis.lookahead_steps
            for axis, index in zip((self._rows, self._columns), tile, strict=True)
        )
        last = self.input_format.last_tile
        return last if row > last[0] else (row, min(column, last[1]))

    def _get_aliases(self) -> np.ndarray:
        """Return each output value's index in the taps (depth, row offset, column offset)."""
        rows, columns = self._rows, self._columns
        depth = np.arange(self.input_format.depth).reshape(-1, 1, 1, self._window.channels)
        row = rows.taps[:, None, None, :, None, None]
        column = columns.taps[None, :, None, None, :, None]
        index = (depth * len(rows.offsets) + row) * len(columns.offsets) + column
        return np.where((row < 0) | (column < 0), -1, index)

    @property
    @override
    def parallelism(self) -> str:
        return format_count(self.output_format.values_per_beat // self._window.taps, "window")

    @override
    def estimate_resources(self) -> Resources:
        depth, rows = self.input_format.depth, self._rows
        vertical = rows.estimate_resources(depth * self.input_format.lanes[1])
        return vertical + self._columns.estimate_resources(depth * len(rows.offsets))

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        height, width, depth = self.input_format.beat_shape
        beat = self._rows.build(c, replace(beat, values=beat.values.T.reshape(-1, height)))
        strips = beat.values.reshape(depth, width, -1).transpose(0, 2, 1).reshape(-1, width)
        beat = self._columns.build(c, replace(beat, values=strips))
        sources = to_value_array([*beat.values.flat, Const(0, self.output_format.value_shape)])
        return beat.derive_beat(0, sources[self._get_aliases()].flat, self.output_format)
