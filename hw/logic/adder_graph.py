"""Constant matrix products as graphs of shifts and additions. This module builds no hardware."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Term(NamedTuple):
    """A node's value times ±2**shift."""

    negative: bool
    shift: int
    node: int

    @property
    def factor(self) -> int:
        return -(1 << self.shift) if self.negative else 1 << self.shift


class Node(NamedTuple):
    values: range
    level: int  # the cycle in which its value is available
    coefficients: dict[int, int]  # of the graph's inputs
    operands: tuple[Term, ...] = ()  # empty for an input; the first of two is never negative

    @property
    def bits(self) -> int:
        low, high = self.values[0], self.values[-1]
        return 1 + max(~low, high).bit_length() if low < 0 else high.bit_length()


class AdderGraph:
    """Sums of shifted inputs, with a register after each adder and an exact range for each."""

    def __init__(self, inputs: Sequence[range], levels: Sequence[int] | None = None) -> None:
        self.input_count = len(inputs)
        self.nodes = [
            Node(values, levels[index] if levels else 0, {index: 1})
            for index, values in enumerate(inputs)
        ]
        self.outputs: list[Term | None] = []  # None is zero

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, values: range) -> AdderGraph:
        """Return a graph for ``matrix @ inputs`` in which rows share common subexpressions."""
        graph = cls([values] * matrix.shape[1])
        rows = [
            {
                term
                for index in np.flatnonzero(row).tolist()
                for term in get_signed_digits(int(row[index]), index)
            }
            for row in matrix
        ]
        _SubexpressionExtractor(graph, rows).extract_pairs()
        for row in rows:
            graph.add_output(list(row))
        return graph

    @property
    def latency(self) -> int:
        return max((self.nodes[term.node].level for term in self.outputs if term), default=0)

    @property
    def adder_count(self) -> int:
        return len(self.nodes) - self.input_count

    def add_terms(self, left: Term, right: Term) -> Term:
        """Append a node for ``left + right``. The result holds their common sign and shift."""
        negative, shift = left.negative and right.negative, min(left.shift, right.shift)
        operands = (Term(t.negative ^ negative, t.shift - shift, t.node) for t in (left, right))
        return Term(negative, shift, self._append_node(*sorted(operands)))

    def add_output(self, terms: list[Term]) -> None:
        """Sum ``terms`` with minimum latency, pairing similar terms to keep the adders narrow."""
        level = 0
        while len(terms) > 1:
            ready = sorted(
                (term for term in terms if self.nodes[term.node].level <= level),
                key=lambda term: (term.negative, term.shift, self.nodes[term.node].bits, term.node),
            )
            terms = [term for term in terms if self.nodes[term.node].level > level]
            if len(ready) % 2:
                terms.append(ready.pop())
            terms += [self.add_terms(*pair) for pair in zip(ready[::2], ready[1::2], strict=True)]
            level += 1
        total = terms[0] if terms else None
        if total and total.negative:
            total = Term(False, total.shift, self._append_node(Term(True, 0, total.node)))
        self.outputs.append(total)

    def get_hold_cycles(self) -> list[int]:
        """Return, for each node, the number of cycles from its level to its last use."""
        last_use = [node.level for node in self.nodes]
        uses = [(term, node.level - 1) for node in self.nodes for term in node.operands]
        latency = self.latency
        for term, level in uses + [(term, latency) for term in self.outputs if term]:
            last_use[term.node] = max(last_use[term.node], level)
        return [last - node.level for last, node in zip(last_use, self.nodes, strict=True)]

    def _append_node(self, *operands: Term) -> int:
        coefficients: Counter[int] = Counter()
        for term in operands:
            for index, coefficient in self.nodes[term.node].coefficients.items():
                coefficients[index] += coefficient * term.factor
        low = high = 0
        for index, coefficient in coefficients.items():
            values = self.nodes[index].values
            extremes = coefficient * values[0], coefficient * values[-1]
            low, high = low + min(extremes), high + max(extremes)
        level = 1 + max(self.nodes[term.node].level for term in operands)
        self.nodes.append(Node(range(low, high + 1), level, coefficients, operands))
        return len(self.nodes) - 1


def get_signed_digits(constant: int, node: int) -> Iterator[Term]:
    """Yield ``constant × node`` in the minimum of signed binary digits; 3 is 2 + 1, not 4 − 1."""
    negative, constant, shift = constant < 0, abs(constant), 0
    while constant:
        if constant & 1:
            digit = -1 if constant & 2 and constant != 3 else 1
            yield Term(negative ^ (digit < 0), shift, node)
            constant -= digit
        constant, shift = constant >> 1, shift + 1


def count_signed_digits(matrix: np.ndarray) -> np.ndarray:
    """Return each row's number of terms before subexpressions are shared."""
    magnitudes = np.abs(matrix.astype(np.int64))
    return np.bitwise_count(magnitudes ^ 3 * magnitudes).sum(axis=1)


class _TermPair(NamedTuple):
    """``first ± second × 2**distance``, in any row and with any common sign and shift."""

    first: int
    second: int
    distance: int
    has_opposite_sign: bool


class _SubexpressionExtractor:
    """Greedily replaces the most frequent pair of terms by a new node."""

    def __init__(self, graph: AdderGraph, rows: list[set[Term]]) -> None:
        self.graph, self.rows = graph, rows
        # A node's terms are bits of two integers, one for each sign, with a field for each row.
        # Fields are twice as wide as any shift, so that no distance reaches into the next one.
        self.field_bits = 2 * max((term.shift for row in rows for term in row), default=0) + 1
        self.masks = [[0, 0] for _ in graph.nodes]
        for index, row in enumerate(rows):
            for term in row:
                self.masks[term.node][term.negative] |= 1 << index * self.field_bits + term.shift
        self.queue: list[tuple[int, int, _TermPair]] = []

    def extract_pairs(self) -> None:
        for node in range(len(self.masks)):
            self._enqueue_pairs(node)
        while self.queue:
            queued_priority, cost, pair = heapq.heappop(self.queue)
            # Counts only decrease, so an entry is re-evaluated only at the top of the heap.
            occurrences = self._find_occurrences(pair)
            count = occurrences.bit_count()
            if count == -queued_priority:
                self._replace_pair(pair, occurrences)
            elif count > 1:
                heapq.heappush(self.queue, (-count, cost, pair))

    def _iterate_terms(self, node: int, occurrences: int = -1) -> Iterator[tuple[int, Term]]:
        for negative, mask in enumerate(self.masks[node]):
            mask &= occurrences
            while mask:
                bit = mask.bit_length() - 1
                mask ^= 1 << bit
                yield bit // self.field_bits, Term(bool(negative), bit % self.field_bits, node)

    def _enqueue_pairs(self, node: int) -> None:
        counts = Counter(
            (other, other_shift - shift, other_negative != negative)
            for row, (negative, shift, _) in self._iterate_terms(node)
            for other_negative, other_shift, other in self.rows[row]
            if other < node or (other == node and other_shift > shift)
        )
        first = self.graph.nodes[node]
        for (other, distance, has_opposite_sign), count in counts.items():
            if count > 1:
                second = self.graph.nodes[other]
                # Break ties in favour of a narrow adder whose operands need no delay.
                cost = 2 * abs(first.level - second.level) + abs(distance) + first.level
                heapq.heappush(
                    self.queue, (-count, cost, _TermPair(node, other, distance, has_opposite_sign))
                )

    def _find_occurrences(self, pair: _TermPair) -> int:
        """Return the mask of ``pair.first``'s terms that have a matching ``pair.second`` term."""
        first, second = self.masks[pair.first], self.masks[pair.second]
        left, right = max(-pair.distance, 0), max(pair.distance, 0)
        occurrences = first[0] & second[pair.has_opposite_sign] << left >> right
        occurrences |= first[1] & second[not pair.has_opposite_sign] << left >> right
        # A term cannot be both the second of one pair and the first of another.
        return occurrences & ~(occurrences << right) if pair.first == pair.second else occurrences

    def _replace_pair(self, pair: _TermPair, occurrences: int) -> None:
        base = max(-pair.distance, 0)
        shared = self.graph.add_terms(
            Term(False, base, pair.first),
            Term(pair.has_opposite_sign, base + pair.distance, pair.second),
        )
        self.masks.append([0, 0])
        for row, first in list(self._iterate_terms(pair.first, occurrences)):
            second = Term(
                first.negative ^ pair.has_opposite_sign, first.shift + pair.distance, pair.second
            )
            for term in (first, second, Term(first.negative, first.shift - base, shared.node)):
                self.rows[row] ^= {term}
                self.masks[term.node][term.negative] ^= 1 << row * self.field_bits + term.shift
        self._enqueue_pairs(shared.node)
