"""Running maxima and minima of regions."""

from dataclasses import replace
from typing import override

import numpy as np
from amaranth import Const, Mux, Value

from patchwire.hw.logic.adders import estimate_register_resources
from patchwire.hw.logic.circuit import Beat, Circuit, Counter, build_lookup_table
from patchwire.hw.logic.comparators import (
    build_comparator_tree,
    compare_values,
    estimate_comparator_resources,
)
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat, TileIndex
from patchwire.model.stages import ExtremaPool

from .base import Architecture, Unit, format_count


class _AxisPooler:
    """Pools along one axis, on which consecutive steps are ``beats_per_step`` beats apart.

    With one lane, a single slot processes the regions sequentially. With more, each region has a
    slot. A slot's comparator is time-shared by ``beats_per_step`` running values in a circular
    shift register.
    """

    def __init__(
        self, pool: ExtremaPool, axis: int, input_format: StreamFormat, beats_per_step: int
    ) -> None:
        self.input_format, self.beats_per_step = input_format, beats_per_step
        lanes, self.step_count = input_format.lanes[axis], input_format.tile_counts[axis]
        regions, size = pool.regions[axis], pool.region[axis]
        region = np.arange(self.step_count * lanes).reshape(self.step_count, lanes).T // size
        step = np.arange(self.step_count)
        if lanes == 1:
            self.membership = (region < regions)[None]  # slot, lane, step
            self.first = (step % size == 0)[None]
            self.emit = self.membership[0, 0] & (step % size == size - 1)
        else:
            self.membership = region == np.arange(regions)[:, None, None]
            self.first = step == self.membership.any(axis=1).argmax(axis=1)[:, None]
            self.emit = step == (regions * size - 1) // lanes
        self.active = np.asarray(self.membership.any(axis=1))
        self.used = np.asarray(self.membership.any(axis=2))
        self.masked = self.used & (self.active[:, None] & ~self.membership).any(axis=2)
        self.level_count = int(self.used.sum(axis=1).max() - 1).bit_length()
        self.reduction_latency = int(self.masked.any()) + self.level_count
        self.latency = self.reduction_latency + 3

    @property
    def comparator_count(self) -> int:
        """The number of comparators per stream of values."""
        return int(self.used.sum()) - (len(self.used) if self.step_count == 1 else 0)

    def estimate_resources(self, fabric: Fabric, stream_count: int) -> Resources:
        bits, slot_count = self.input_format.spec.bits, len(self.membership)
        per_stream = estimate_comparator_resources(fabric, bits) * self.comparator_count
        if self.beats_per_step == 1 and self.step_count > 1:
            # A single running value needs only an enable, not a multiplexer.
            per_stream += Resources(luts=-bits) * slot_count
        per_stream += estimate_register_resources(
            fabric, bits * (slot_count * (self.beats_per_step - 1) + int(self.masked.sum()))
        )
        return per_stream * stream_count + Resources(25 + 4 * slot_count, 20)

    def build(self, c: Circuit, beat: Beat) -> Beat:
        """Map values (streams, lanes) to (beats_per_step, streams, slots).

        Even streams are pooled to maxima, and odd streams to minima.
        """
        beat = beat.with_lead(c, max(beat.lead, 2))
        step_phase = Counter(c, self.beats_per_step, beat.valid, "step_phase")
        step = Counter(c, self.step_count, step_phase.wraps, "step").value
        spec, shape, stream_count = (
            self.input_format.spec,
            self.input_format.value_shape,
            len(beat.values),
        )

        def build_control_fanout(control: Value, name: str, cycles: int) -> list[Value]:
            delayed = c.delay_data(control, beat.lead + cycles - 1, name)
            return c.build_fanout_registers(
                delayed, name, stream_count, shape.width * self.beats_per_step
            )

        pooled = np.empty((self.beats_per_step, stream_count, len(self.membership)), object)
        for slot, membership in enumerate(self.membership):
            updates = build_control_fanout(
                beat.valid & build_lookup_table(self.active[slot], step),
                "update",
                self.reduction_latency,
            )
            firsts = build_control_fanout(
                build_lookup_table(self.first[slot], step), "first", self.reduction_latency
            )
            outside = {
                lane: build_control_fanout(
                    build_lookup_table(~membership[lane], step), "outside", 0
                )
                for lane in np.flatnonzero(self.masked[slot])
            }
            for stream, values in enumerate(beat.values):
                is_minimum = bool(stream % 2)
                identity = Const(spec.high if is_minimum else spec.low, shape)
                operands = [
                    c.register_value(Mux(outside[lane][stream], identity, values[lane]), "operand")
                    if lane in outside
                    else c.delay_data(values[lane], self.reduction_latency - self.level_count)
                    for lane in np.flatnonzero(self.used[slot])
                ]
                reduced = build_comparator_tree(c, operands, self.level_count, is_minimum)
                running = [c.create_register(shape, "running") for _ in range(self.beats_per_step)]
                extremum = Mux(
                    firsts[stream] | compare_values(reduced, running[0], is_minimum),
                    reduced,
                    running[0],
                )
                for index, (register, value) in enumerate(
                    zip(running, [*running[1:], extremum], strict=True)
                ):
                    c.m.d.sync += register.eq(Mux(updates[stream], value, register))
                    pooled[index, stream, slot] = register
        return Beat(
            c.delay_control(step_phase.wraps & build_lookup_table(self.emit, step)),
            pooled,
            beat.lead + self.reduction_latency,
        )


class ExtremaUnit(Unit):
    """Pools horizontally, then vertically. An output beat holds whole rows of regions."""

    architecture = Architecture.COMPARATORS

    def __init__(self, input_format: StreamFormat, fabric: Fabric, pool: ExtremaPool) -> None:
        super().__init__(input_format, fabric, pool)
        self._columns = _AxisPooler(pool, 1, input_format, beats_per_step=1)
        self._rows = _AxisPooler(
            pool, 0, input_format, beats_per_step=int(self._columns.emit.sum())
        )
        is_single_row = input_format.lanes[0] == 1
        rows = pool.region[0] if is_single_row else input_format.tile_counts[0]
        self.output_format = replace(
            input_format,
            spec=pool.output,
            lanes=(1 if is_single_row else pool.regions[0], pool.regions[1]),
            min_row_cycles=rows * input_format.min_row_cycles,
            max_row_cycles=rows * input_format.max_row_cycles,
            aliases=None,
        )
        self.latency = self._columns.latency + self._rows.latency

    @override
    def get_trigger_tile(self, tile: TileIndex) -> TileIndex:
        rows, columns = (np.flatnonzero(axis.emit).tolist() for axis in (self._rows, self._columns))
        return rows[tile[0]], columns[-1]

    def _list_poolers(self) -> list[tuple[_AxisPooler, int]]:
        """Return each axis's pooler and its number of streams."""
        depth = self.output_format.depth
        row_lanes, column_slots = self.input_format.lanes[0], len(self._columns.membership)
        return [(self._columns, row_lanes * depth), (self._rows, column_slots * depth)]

    @property
    @override
    def parallelism(self) -> str:
        return format_count(
            sum(
                axis.comparator_count * stream_count for axis, stream_count in self._list_poolers()
            ),
            "comparator",
        )

    @override
    def estimate_resources(self) -> Resources:
        return sum(
            (
                axis.estimate_resources(self.fabric, stream_count)
                for axis, stream_count in self._list_poolers()
            ),
            Resources(),
        )

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        height, width, depth = *self.input_format.lanes, self.output_format.depth
        duplicated = beat.values.repeat(2, axis=2).swapaxes(1, 2).reshape(-1, width)
        beat = self._columns.build(c, replace(beat, values=duplicated))
        by_row = beat.values.reshape(height, depth, -1).T.reshape(-1, height)
        beat = self._rows.build(c, replace(beat, values=by_row))
        return beat.derive_beat(0, beat.values.transpose(2, 0, 1).flat, self.output_format)
