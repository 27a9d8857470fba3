"""Hardware for adder graphs and accumulators, and their resource estimates."""

from collections.abc import Sequence

from amaranth import Cat, Const, Shape, Signal, Value, unsigned

from patchwire.hw.resources import Fabric, Resources

from .adder_graph import AdderGraph, Node, Term
from .circuit import Circuit, resize_value


def _count_passthrough_bits(node: Node) -> int:
    """Return the number of low bits that come from a single operand, and so need no logic."""
    if len(node.operands) < 2:
        return 0
    first, second = node.operands
    return 0 if second.negative and first.shift else min(first.shift + second.shift, node.bits)


def build_adder_graph(c: Circuit, graph: AdderGraph, inputs: Sequence[Value]) -> list[Value]:
    """Return the graph's outputs, ``graph.latency`` cycles after its inputs of level 0."""
    history = [[value] for value in inputs]

    def get_operand(level: int, term: Term) -> Value:
        delayed_values, hold_cycles = history[term.node], level - graph.nodes[term.node].level
        while len(delayed_values) <= hold_cycles:
            delayed_values.append(c.delay_data(delayed_values[-1], 1, "operand"))
        return delayed_values[hold_cycles].shift_left(term.shift)

    for node in graph.nodes[graph.input_count :]:
        terms, passthrough_bits = node.operands, _count_passthrough_bits(node)
        values = [get_operand(node.level - 1, term) for term in terms]
        if len(terms) == 1:
            total = -values[0]
        else:
            first, second = (value.shift_right(passthrough_bits) for value in values)
            total = first - second if terms[1].negative else first + second
            if passthrough_bits:
                total = Cat(
                    resize_value(values[terms[0].shift > 0], unsigned(passthrough_bits)), total
                )
                total = total.as_signed() if node.values[0] < 0 else total
        history.append([c.register_value(total, "sum", Shape.cast(node.values))])
    latency = graph.latency
    return [get_operand(latency, term) if term else Const(0) for term in graph.outputs]


def estimate_adder_resources(fabric: Fabric, bits: int) -> Resources:
    """Estimate a ``bits``-bit adder or comparator, without its output register."""
    luts_per_bit, chain_end_luts = fabric.adder_luts
    return Resources(luts=bits * luts_per_bit + chain_end_luts if bits > 4 else bits * 1.3)


def estimate_register_resources(fabric: Fabric, bits: float) -> Resources:
    """Estimate ``bits`` flip-flops that have no logic at their inputs."""
    return Resources(luts=bits if fabric.shared_cells else 0, ffs=bits)


def estimate_graph_resources(fabric: Fabric, graph: AdderGraph) -> Resources:
    luts = ffs = passthrough_ffs = 0.0
    for node, hold_cycles in zip(graph.nodes, graph.get_hold_cycles(), strict=True):
        passthrough_ffs += node.bits * hold_cycles
        if node.operands:
            passthrough_bits = _count_passthrough_bits(node)
            luts += estimate_adder_resources(fabric, node.bits - passthrough_bits).luts
            if fabric.shared_cells and node.operands[-1].negative:
                # This fabric's carry chains cannot invert an operand.
                luts += graph.nodes[node.operands[-1].node].bits
            ffs = ffs + node.bits - passthrough_bits
            passthrough_ffs += passthrough_bits
    return Resources(luts, ffs) + estimate_register_resources(fabric, passthrough_ffs)


def build_accumulators(
    c: Circuit, values: Sequence[Value], valid: Value, last: Value, shape: Shape
) -> tuple[Value, list[Value]]:
    """Accumulate each of ``values`` up to ``last``. ``valid`` and ``last`` lead by one cycle.

    Return a done flag and the totals, which are valid from one cycle after the last values until
    the next totals.
    """
    done = c.delay_control(valid & last, name="done")
    enables = c.build_fanout_registers(valid, "enable_add", len(values), shape.width)
    # The reset value of 1 clears the accumulators.
    clear = c.delay_control(valid & last, name="clear", init=1)
    totals: list[Value] = []
    for value, enable_add in zip(values, enables, strict=True):
        accumulator = Signal(shape, reset_less=True)
        total = accumulator + value
        with c.m.If(clear):
            c.m.d.sync += accumulator.eq(0)
        with c.m.Elif(enable_add):
            c.m.d.sync += accumulator.eq(total)
        totals.append(c.register_value(total, "total", shape, enable=done))
    return c.delay_control(done), totals


def estimate_accumulator_resources(fabric: Fabric, bits: int) -> Resources:
    return estimate_adder_resources(fabric, bits) + estimate_register_resources(fabric, 2 * bits)
