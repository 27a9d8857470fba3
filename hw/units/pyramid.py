from dataclasses import replace
from typing import override

from amaranth import Const, Value

from patchwire.hw.logic.adders import estimate_register_resources
from patchwire.hw.logic.circuit import Beat, Circuit
from patchwire.hw.logic.comparators import build_comparator_tree, estimate_comparator_resources
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat
from patchwire.model.stages import Pyramid

from .base import Architecture, Unit, UnsupportedError, format_count

type BlockSet = frozenset[int]


class PyramidUnit(Unit):
    """Computes the maximum over each cell's blocks. A cell reuses the smaller cells inside it."""

    architecture = Architecture.COMPARATORS

    def __init__(self, input_format: StreamFormat, fabric: Fabric, pyramid: Pyramid) -> None:
        super().__init__(input_format, fabric, pyramid)
        if input_format.depth % pyramid.blocks:
            raise UnsupportedError("a pass would split a map's blocks")
        self._block_count, self._cells = pyramid.blocks, [frozenset(cell) for cell in pyramid.cells]
        self._cell_latencies = {frozenset([block]): 0 for block in range(pyramid.blocks)}
        self._parts: dict[BlockSet, list[BlockSet]] = {}
        for cell in sorted(self._cells, key=len):
            if cell and cell not in self._cell_latencies:
                parts, uncovered = [], cell
                for part in sorted(self._cell_latencies, key=len, reverse=True):
                    if part <= uncovered:
                        parts.append(part)
                        uncovered -= part
                self._parts[cell] = parts
                level_count = (len(parts) - 1).bit_length()
                self._cell_latencies[cell] = (
                    max(self._cell_latencies[part] for part in parts) + level_count
                )
        self.latency = max(self._cell_latencies.values())
        self.output_format = replace(input_format, spec=pyramid.output, aliases=None)

    @property
    def _comparator_count(self) -> int:
        return (
            sum(len(parts) - 1 for parts in self._parts.values())
            * self.input_format.values_per_beat
            // self._block_count
        )

    @property
    @override
    def parallelism(self) -> str:
        return format_count(self._comparator_count, "comparator")

    @override
    def estimate_resources(self) -> Resources:
        bits = self.input_format.spec.bits
        delay_registers = estimate_register_resources(
            self.fabric, self.output_format.values_per_beat * bits * self.latency * 0.7
        )
        return (
            estimate_comparator_resources(self.fabric, bits) * self._comparator_count
            + delay_registers
        )

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        outputs: list[Value] = []
        for counts in beat.values.reshape(-1, self._block_count):
            maxima = {frozenset([block]): count for block, count in enumerate(counts)}
            for cell, parts in self._parts.items():
                start = max(self._cell_latencies[part] for part in parts)
                values = [
                    c.delay_data(maxima[part], start - self._cell_latencies[part]) for part in parts
                ]
                maxima[cell] = build_comparator_tree(c, values, self._cell_latencies[cell] - start)
            outputs += [
                c.delay_data(maxima[cell], self.latency - self._cell_latencies[cell])
                if cell
                else Const(0, self.output_format.value_shape)
                for cell in self._cells
            ]
        return beat.derive_beat(self.latency, outputs, self.output_format)
