"""Pipelined maxima and minima."""

from collections.abc import Sequence
from itertools import batched

from amaranth import Mux, Value

from patchwire.hw.resources import Fabric, Resources

from .adders import estimate_adder_resources
from .circuit import Circuit


def compare_values(candidate: Value, current: Value, is_minimum: bool = False) -> Value:
    """Return whether ``candidate`` is greater than ``current``, or less with ``is_minimum``.

    This is the sign of a difference: a signed ``>`` would be tapped from inside its carry chain.
    """
    return (candidate - current if is_minimum else current - candidate)[-1]


def build_comparator_tree(
    c: Circuit, values: Sequence[Value], level_count: int, is_minimum: bool = False
) -> Value:
    """Return the maximum or minimum of up to ``2**level_count`` values, with a cycle a level."""
    for _ in range(level_count):
        pairs = batched(values, 2, strict=False)
        values = [
            c.register_value(
                Mux(compare_values(pair[-1], pair[0], is_minimum), pair[-1], pair[0]), "extremum"
            )
            if len(pair) == 2
            else c.delay_data(pair[0], 1)
            for pair in pairs
        ]
    return values[0]


def estimate_comparator_resources(fabric: Fabric, bits: int) -> Resources:
    """Estimate a comparator and the registered multiplexer that selects one of its operands."""
    return estimate_adder_resources(fabric, bits) + Resources(bits + 1, bits)
