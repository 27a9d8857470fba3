from dataclasses import replace
from math import prod
from typing import override

import numpy as np
from amaranth import Cat, Const, Mux, Signal, Value

from patchwire.hw.logic.adders import estimate_adder_resources, estimate_register_resources
from patchwire.hw.logic.circuit import (
    Beat,
    Circuit,
    Counter,
    PositionCounter,
    build_lookup_table,
    build_pulse_train,
    split_word,
    to_value_array,
)
from patchwire.hw.logic.memory import BankedMemory
from patchwire.hw.logic.primitives import RamKind
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat
from patchwire.model.stages import BlockHistogram

from .base import Architecture, Unit, UnsupportedError, format_count


class HistogramUnit(Unit):
    """Counts one code per cycle for each map, then outputs the counts, one bin per beat.

    A RAM word holds one bin of every block, so a single update serves all the blocks that overlap
    at a pixel. The RAM is double-buffered: while one bank counts, the other is read out and
    cleared.
    """

    architecture = Architecture.COUNTERS
    max_lane_count = 1

    def __init__(
        self, input_format: StreamFormat, fabric: Fabric, histogram: BlockHistogram
    ) -> None:
        super().__init__(input_format, fabric, histogram)
        self._histogram, spec = histogram, histogram.output
        self.check_lane_count(prod(input_format.lanes))
        width = histogram.block_count * spec.bits
        self._ram = BankedMemory(fabric, width, spec.columns, RamKind.BLOCK)
        # Cycles from a code's arrival until its updated word can be read back.
        self._update_latency = self._ram.latency + 2
        interval = (input_format.min_pass_cycles - 2 * self._update_latency) // spec.columns
        if interval < 1:
            raise UnsupportedError(f"an image has too few cycles to read out {spec.columns} bins")
        readout_cycles = spec.columns * interval
        self.output_format = replace(
            input_format,
            spec=spec,
            initiation_interval=interval,
            min_row_cycles=readout_cycles,
            max_row_cycles=readout_cycles,
            aliases=None,
        )
        self.latency = self.startup_cycles = readout_cycles + 2 * self._update_latency + 2

    @property
    @override
    def parallelism(self) -> str:
        return format_count(self.input_format.depth * self._histogram.block_count, "counter")

    @override
    def estimate_resources(self) -> Resources:
        width, forwarded = (
            self._ram.width,
            (self._update_latency - 1) // self.input_format.initiation_interval,
        )
        counters = (
            estimate_adder_resources(self.fabric, self.output_format.spec.bits)
            * self._histogram.block_count
        )
        multiplexers = Resources(width * (2 + 1.1 * forwarded), 2 * width)
        per_map = (
            self._ram.estimate_resources(writable=True, address_count=2) * 2
            + counters
            + multiplexers
            + Resources(60, 80)
        )
        per_map += estimate_register_resources(self.fabric, width * forwarded)
        return per_map * self.input_format.depth + Resources(100 + self._histogram.block_count, 60)

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        m, beat, read_latency = c.m, beat.with_lead(c, 0), self._ram.latency
        position = PositionCounter(c, self.input_format, beat.valid)
        bank = Counter(c, 2, position.row.wraps, "bank").value
        rows, columns = (
            self._build_membership(c, 0, position.row.value),
            self._build_membership(c, 1, position.column.value),
        )
        increments = [
            c.delay_data(row & column, read_latency - 1) for column in columns for row in rows
        ]

        # A reset does not clear the RAMs, so a readout of both follows it.
        clearing = Signal(init=1)
        start = c.delay_control(Const(0), name="start", init=1) | c.delay_control(
            position.row.wraps, self._update_latency - 1
        )
        readout_valid, readout_bin = build_pulse_train(
            c, start, self.output_format.spec.columns, self.output_format.initiation_interval, "bin"
        )
        m.d.sync += clearing.eq(clearing & ~readout_bin.wraps)
        counting = [(bank == bank_index) & ~clearing for bank_index in (0, 1)]
        writes = [
            c.delay_control(Mux(is_counting, beat.valid, readout_valid), read_latency + 1)
            for is_counting in counting
        ]
        write_backs = [c.delay_data(is_counting, read_latency) for is_counting in counting]
        bank = c.delay_data(bank, read_latency - 1)

        outputs = []
        for code in beat.values.flat:
            updated = c.create_register(self._ram.width, "updated")
            words = []
            for is_counting, write, write_back in zip(counting, writes, write_backs, strict=True):
                address = Mux(is_counting, code, readout_bin.value)
                data = Mux(c.duplicate_register(write_back, "write_back"), updated, 0)
                words.append(
                    self._ram.build(
                        c, address, (), (write, c.delay_data(address, read_latency + 1), data)
                    )
                )
            stored = Mux(c.duplicate_register(bank, "bank"), words[1], words[0])
            current = self._build_forwarding(c, Cat(code, counting[1], beat.valid), updated, stored)
            blocks = split_word(current, self.output_format.value_shape)
            m.d.sync += updated.eq(
                Cat(
                    (count + increment)[: len(count)]
                    for count, increment in zip(blocks, increments, strict=True)
                )
            )
            final_counts = c.register_value(
                Mux(c.duplicate_register(bank, "bank"), words[0], words[1]), "counts"
            )
            outputs += split_word(final_counts, self.output_format.value_shape)
        return Beat(
            c.delay_control(readout_valid & ~clearing),
            to_value_array(outputs, self.output_format.beat_shape),
            read_latency,
        )

    def _build_membership(self, c: Circuit, axis: int, position: Value) -> list[Value]:
        """Return, one cycle later, whether each row or column of blocks contains ``position``."""
        size, positions = (
            self._histogram.block[axis],
            np.arange(self.input_format.tile_counts[axis]),
        )
        return [
            c.delay_data(
                build_lookup_table((start <= positions) & (positions < start + size), position),
                1,
                "member",
            )
            for start in self._histogram.get_block_starts(axis)
        ]

    def _build_forwarding(self, c: Circuit, key: Value, updated: Value, stored: Value) -> Value:
        """Return the bin's current word: ``stored``, unless a newer one is not yet written."""
        keys, words = [c.delay_data(key, 1)], [updated]
        for _ in range(self._update_latency):
            keys.append(c.delay_data(keys[-1], 1))
            words.append(c.delay_data(words[-1], 1))
        distances = range(
            self.input_format.initiation_interval,
            self._update_latency + 1,
            self.input_format.initiation_interval,
        )
        delay_cycles = self._ram.latency - 2
        hits = {
            distance: c.delay_data(keys[0] == keys[distance], delay_cycles, "hit")
            for distance in distances
        }
        # The multiplexer for all but the newest word is one cycle earlier.
        older = [distance for distance in distances if distance > 1]
        if older:
            word = words[older[-1] - 2]
            for distance in older[-2::-1]:
                word = Mux(hits[distance], words[distance - 2], word)
            any_hit = c.register_value(Cat(hits[distance] for distance in older).any(), "forward")
            stored = Mux(any_hit, c.register_value(word, "forwarded"), stored)
        return Mux(c.register_value(hits[1], "repeat"), updated, stored) if 1 in hits else stored
