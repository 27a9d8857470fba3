"""The inner loop of an event-driven netlist simulator, compiled once for all designs.

Every gate, register and memory or multiplier port has a slot, whose word holds its input values.
A net's toggle flips one bit in the word of each slot that reads it. A gate or register is pending
while its table differs from its output; a port, once an input has changed. Gates are in
dependency order, so one pass over the pending ones settles the logic.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

GROUP_ALIGNMENT = 64 * 64  # slots under one word of the summary bitmap
READ, WRITE, MULTIPLY, WRITE_TABLE = range(4)
# Bit positions in a port's word. A multiplier's operands replace address and data.
ENABLE_BIT, RESET_BIT, ADDRESS_BIT, DATA_BIT = 0, 1, 2, 26
ADDRESS_WIDTH, OPERAND_WIDTH, DATA_WIDTH = 16, 24, 48

PORT = np.dtype(
    [
        ("kind", np.int64),
        ("base", np.int64),  # in memory_bits; or the slot of a LUT RAM's table
        ("first_output", np.int64),  # the nets that a port drives are consecutive
        ("width", np.int64),
        ("value", np.int64),
        ("siblings", np.int32, 20),  # the slots of the same memory's ports, then zeros
        ("strides", np.int32, ADDRESS_WIDTH),
        ("offsets", np.int32, DATA_WIDTH),
    ]
)
DOMAIN = np.dtype(
    [
        ("registers", np.int64, 2),  # ranges of words of the summary bitmap
        ("ports", np.int64, 2),
        ("period_s", np.float64),  # or 0, if logic drives the clock
        ("next_edge_s", np.float64),
        ("clock", np.int64),
        ("clock_level", np.int64),
    ]
)


class State(NamedTuple):
    """A gate's or register's slot is also the index of the net that it drives."""

    slots: np.ndarray  # (slot count, 2): the input word, and the table
    levels: np.ndarray  # by net
    pending: np.ndarray  # a bit for each slot
    summary: np.ndarray  # a bit for each word of ``pending`` that may be nonzero
    fanout_starts: np.ndarray  # by net
    fanouts: np.ndarray  # slot * 64 + bit position
    gate_summary_count: int
    first_port_slot: int
    port_indices: np.ndarray  # by slot, counted from first_port_slot
    ports: np.ndarray
    memory_bits: np.ndarray
    domains: np.ndarray
    toggles: np.ndarray  # a buffer for the nets that change at a clock edge


def _compile_inline[F: Callable[..., Any]](function: F) -> F:
    """Numba would otherwise count references to each of the state's arrays at every call."""
    return numba.njit(forceinline=True, _nrt=False)(function)


@_compile_inline
def _flip_pending(state: State, slot: int, flip: int) -> None:
    word = np.uint64(slot >> 6)
    state.pending[word] ^= flip << (slot & 63)
    state.summary[np.uint64(slot >> 12)] |= flip << (slot >> 6 & 63)


@_compile_inline
def _set_pending(state: State, slot: int) -> None:
    _flip_pending(state, slot, ~state.pending[np.uint64(slot >> 6)] >> (slot & 63) & 1)


@_compile_inline
def _toggle_net(state: State, net: int) -> None:
    # Unsigned indices avoid Numba's handling of negative ones.
    state.levels[np.uint64(net)] ^= 1
    for index in range(
        state.fanout_starts[np.uint64(net)], state.fanout_starts[np.uint64(net + 1)]
    ):
        fanout = np.int64(state.fanouts[np.uint64(index)])
        slot = fanout >> 6
        old, table = state.slots[np.uint64(slot), 0], state.slots[np.uint64(slot), 1]
        new = old ^ 1 << (fanout & 63)
        state.slots[np.uint64(slot), 0] = new
        if slot < state.first_port_slot:
            _flip_pending(state, slot, (table >> old ^ table >> new) & 1)
        else:
            _set_pending(state, slot)


@_compile_inline
def _settle_gates(state: State) -> None:
    for group in range(state.gate_summary_count):
        while state.summary[group]:
            word = group << 6 | trailing_zeros(state.summary[group])
            while state.pending[np.uint64(word)]:
                slot = word << 6 | trailing_zeros(state.pending[np.uint64(word)])
                state.pending[np.uint64(word)] ^= 1 << (slot & 63)
                _toggle_net(state, slot)
            state.summary[group] &= ~(1 << (word & 63))


@_compile_inline
def _take_pending(state: State, groups: np.ndarray, count: int) -> int:
    """Move the pending slots of a range of groups to ``toggles[count:]``; return the new count."""
    for group in range(groups[0], groups[1]):
        words, state.summary[group] = state.summary[group], 0
        while words:
            word = group << 6 | trailing_zeros(words)
            words &= words - 1
            bits, state.pending[np.uint64(word)] = state.pending[np.uint64(word)], 0
            while bits:
                state.toggles[np.uint64(count)] = word << 6 | trailing_zeros(bits)
                count, bits = count + 1, bits & bits - 1
    return count


@_compile_inline
def _clock_port(state: State, slot: int, count: int) -> int:
    """Append the outputs that change to ``toggles[count:]``, and return the new count."""
    port, word = state.ports[state.port_indices[slot - state.first_port_slot]], state.slots[slot, 0]
    address, data, value = word >> ADDRESS_BIT, word >> DATA_BIT, port.value
    if word >> RESET_BIT & 1:
        value = 0
    elif not word >> ENABLE_BIT & 1:
        return count
    elif port.kind == MULTIPLY:
        shift = 64 - OPERAND_WIDTH
        value = (address << shift >> shift) * (data << shift >> shift) & (1 << port.width) - 1
    elif port.kind == WRITE_TABLE:
        row, table = address & 15, state.slots[port.base, 1]
        flip = (table >> row ^ data) & 1
        state.slots[port.base, 1] = table ^ flip << row
        _flip_pending(state, port.base, flip * (state.slots[port.base, 0] == row))
    else:
        start = port.base
        for bit in range(ADDRESS_WIDTH):
            start += port.strides[bit] * (address >> bit & 1)
        stored = 0
        for bit in range(port.width):
            stored |= np.int64(state.memory_bits[np.uint64(start + port.offsets[bit])]) << bit
        if port.kind == READ:
            value = stored
        elif stored != data:
            for bit in range(port.width):
                state.memory_bits[np.uint64(start + port.offsets[bit])] = data >> bit & 1
            for sibling in port.siblings:
                if sibling:
                    _set_pending(state, sibling)
    changed, port.value = value ^ port.value, value
    while changed:
        state.toggles[np.uint64(count)] = port.first_output + trailing_zeros(changed)
        count, changed = count + 1, changed & changed - 1
    return count


@numba.njit(cache=True, _nrt=False)
def _clock_domain(state: State, domain_index: int) -> None:
    domain = state.domains[domain_index]
    count = _take_pending(state, domain.registers, 0)
    # Ports are ordered so that a read precedes a write, unless it is transparent.
    for group in range(domain.ports[0], domain.ports[1]):
        words, state.summary[group] = state.summary[group], 0
        while words:
            word = group << 6 | trailing_zeros(words)
            bits = state.pending[word]
            while bits:
                bit = trailing_zeros(bits)
                state.pending[word] &= ~(1 << bit)
                count = _clock_port(state, word << 6 | bit, count)
                bits = state.pending[word] & -2 << bit
            words = (words | state.summary[group]) & -2 << (word & 63)
    for index in range(count):
        _toggle_net(state, state.toggles[index])
    _settle_gates(state)


@_compile_inline
def _is_idle(state: State, domain_index: int) -> bool:
    domain = state.domains[domain_index]
    for groups in domain.registers, domain.ports:
        for group in range(groups[0], groups[1]):
            if state.summary[group]:
                return False
    return True


@numba.njit(cache=True, _nrt=False)
def run_until(
    state: State,
    end_s: float,
    input_times_s: np.ndarray,
    input_nets: np.ndarray,
    probed_net: int,
    probe_times_s: np.ndarray,
) -> int:
    """Simulate up to ``end_s``, toggling each of ``input_nets`` at its time, all before ``end_s``.

    Store the times at which ``probed_net`` toggles in ``probe_times_s``, and return their number.
    """
    input_index = probe_count = 0
    _settle_gates(state)
    while True:
        now_s = input_times_s[input_index] if input_index < len(input_nets) else end_s
        earliest, probed_level = -1, state.levels[probed_net]
        for index, domain in enumerate(state.domains):
            if domain.period_s and domain.next_edge_s < now_s and not _is_idle(state, index):
                earliest, now_s = index, domain.next_edge_s
        for index, domain in enumerate(state.domains):
            if index == earliest:
                domain.next_edge_s += domain.period_s
            elif domain.period_s and domain.next_edge_s < now_s:  # skip an idle domain's edges
                skipped = np.ceil((now_s - domain.next_edge_s) / domain.period_s)
                domain.next_edge_s += skipped * domain.period_s
        if earliest >= 0:
            _clock_domain(state, earliest)
        elif input_index < len(input_nets):
            _toggle_net(state, input_nets[input_index])
            _settle_gates(state)
            input_index += 1
        else:
            return probe_count
        for index, domain in enumerate(state.domains):
            if not domain.period_s and domain.clock_level != state.levels[domain.clock]:
                domain.clock_level ^= 1
                if domain.clock_level:
                    _clock_domain(state, index)
        if state.levels[probed_net] != probed_level and probe_count < len(probe_times_s):
            probe_times_s[probe_count] = now_s
            probe_count += 1
