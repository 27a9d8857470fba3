"""Signs of constant dot products as networks of single LUT4s. This module builds no hardware.

For inputs of one or two bits, a carry-chain adder is mostly overhead. Each sum is instead a bit
heap with columns of weight 1, 2, 4, …, which full adders compress until one LUT4 can compare the
remaining bits with a threshold.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .adder_graph import get_signed_digits

LUT_INPUTS = 4
type Literal = int  # twice a cell's index, plus 1 if it is inverted
type Heap = list[set[Literal]]  # by column


class Cell(NamedTuple):
    """A LUT4 and its flip-flop."""

    level: int  # the cycle in which its value is available
    operands: tuple[int, ...] = ()  # empty for an input
    table: tuple[int, ...] = ()  # the truth table; the first operand is the lowest index bit


class SignNetwork:
    """Computes whether each row of ``matrix @ values`` is positive, for ``bits``-bit values.

    The first ``input_count`` cells are the values' bits. Rows share common full adders.
    """

    def __init__(self, matrix: np.ndarray, bits: int, signed: bool) -> None:
        self.input_count = matrix.shape[1] * bits
        self.cells = [Cell(0)] * self.input_count
        heaps, thresholds = zip(*(_create_heap(row, bits, signed) for row in matrix), strict=True)
        self._share_full_adders(heaps)
        self.outputs = [
            self._append_comparator(*row) for row in zip(heaps, thresholds, strict=True)
        ]
        self.latency = max(self.cells[output].level for output in self.outputs)

    def get_hold_cycles(self) -> list[int]:
        """Return, for each cell, the number of cycles from its level to its last use."""
        last_use = [cell.level for cell in self.cells]
        uses = [(operand, cell.level - 1) for cell in self.cells for operand in cell.operands]
        for cell_index, level in uses + [(output, self.latency) for output in self.outputs]:
            last_use[cell_index] = max(last_use[cell_index], level)
        return [last - cell.level for last, cell in zip(last_use, self.cells, strict=True)]

    def _get_level(self, literal: Literal) -> int:
        return self.cells[literal >> 1].level

    def _append_cell(
        self,
        literals: Sequence[Literal],
        function: Callable[[int], int],
        weights: Sequence[int] = (),
    ) -> Literal:
        """Append a cell that computes ``function`` of the (optionally weighted) sum of literals."""
        sums = [0]
        for literal, weight in zip(literals, weights or [1] * len(literals), strict=True):
            when_low, when_high = (weight, 0) if literal & 1 else (0, weight)
            sums = [total + step for step in (when_low, when_high) for total in sums]
        level = 1 + max(map(self._get_level, literals), default=0)
        operands = tuple(literal >> 1 for literal in literals)
        self.cells.append(Cell(level, operands, tuple(int(function(total)) for total in sums)))
        return 2 * len(self.cells) - 2

    def _append_full_adder(self, triple: Sequence[Literal]) -> tuple[Literal, Literal]:
        return self._append_cell(triple, lambda total: total & 1), self._append_cell(
            triple, lambda total: total >> 1
        )

    def _share_full_adders(self, heaps: Sequence[Heap]) -> None:
        """Greedily add a full adder for the triple of literals that occurs in the most columns.

        Inverting a full adder's inputs inverts its outputs, so only relative signs have to match.
        """
        occurrences: dict[Literal, set[tuple[int, int]]] = defaultdict(set)
        for row, heap in enumerate(heaps):
            for column, literals in enumerate(heap):
                for literal in literals:
                    occurrences[literal].add((row, column))

        def find_columns(*literals: Literal) -> list[set[tuple[int, int]]]:
            return [
                set.intersection(*(occurrences[literal ^ inversion] for literal in literals))
                for inversion in (0, 1)
            ]

        def count_cooccurrences(*literals: Literal) -> list[tuple[Literal, int]]:
            counters: list[Counter[Literal]] = [Counter(), Counter()]
            for counter, columns in zip(counters, find_columns(*literals), strict=True):
                for row, column in columns:
                    counter.update(heaps[row][column])
            counters[0].update({literal ^ 1: count for literal, count in counters[1].items()})
            return [
                best
                for best in counters[0].most_common(len(literals) + 2)
                if best[0] not in literals
            ]

        def find_best_triple(first: Literal) -> tuple[int, tuple[Literal, ...]]:
            options = [
                (count, (first, second, third))
                for second, pair_count in count_cooccurrences(first)
                if pair_count > 1
                for third, count in count_cooccurrences(first, second)[:1]
            ]
            return max(options, default=(0, ()))

        queue = [
            (-find_best_triple(first)[0], first) for first in range(0, 2 * self.input_count, 2)
        ]
        heapq.heapify(queue)
        while queue:
            queued_priority, first = heapq.heappop(queue)
            count, triple = find_best_triple(first)
            if count > 1:
                heapq.heappush(queue, (-count, first))
            if count < max(-queued_priority, 2):
                continue
            outputs = self._append_full_adder(triple)
            for inversion, columns in enumerate(find_columns(*triple)):
                for row, column in columns:
                    for literal in triple:
                        heaps[row][column].remove(literal ^ inversion)
                        occurrences[literal ^ inversion].remove((row, column))
                    for index, literal in enumerate(outputs, column):
                        heaps[row][index].add(literal ^ inversion)
                        occurrences[literal ^ inversion].add((row, index))
            for literal in outputs:
                heapq.heappush(queue, (-count, literal))

    def _append_comparator(self, heap: Heap, threshold: int) -> int:
        """Return the index of a new cell that is 1 if the heap's sum is at least ``threshold``."""
        columns = [sorted(column, key=self._get_level) for column in heap]
        while sum(map(len, columns)) > LUT_INPUTS:
            lowest, next_column = columns[:2]
            if len(lowest) > LUT_INPUTS:
                total, carry = self._append_full_adder(lowest[:3])
                lowest[:3] = [total]
                next_column.append(carry)
            else:
                # Only the lowest column's carries matter; an odd threshold rounds them up.
                for min_ones in range(2 - threshold % 2, len(lowest) + 1, 2):
                    is_single_bit = len(lowest) == 1
                    next_column.append(
                        lowest[0] if is_single_bit else self._append_cell(lowest, min_ones.__le__)
                    )
                columns, threshold = [*columns[1:], []], (threshold + 1) // 2
            columns[0].sort(key=self._get_level)
        literals = [literal for column in columns for literal in column]
        weights = [1 << index for index, column in enumerate(columns) for _ in column]
        return self._append_cell(literals, threshold.__le__, weights) >> 1


def _create_heap(row: np.ndarray, bits: int, signed: bool) -> tuple[Heap, int]:
    """Return a row's bit heap, and the heap's minimum sum for a positive dot product."""
    heap: Heap = [set() for _ in range(int(np.abs(row).sum()).bit_length() + bits + 2)]
    threshold = 1
    for index in np.flatnonzero(row).tolist():
        for term in get_signed_digits(int(row[index]), index):
            for bit in range(bits):
                # −x is (1 − x) − 1, and the constant moves to the threshold.
                negative = term.negative ^ (signed and bit == bits - 1)
                heap[term.shift + bit].add(2 * (index * bits + bit) + negative)
                threshold += negative << term.shift + bit
    return heap, threshold
