"""For cocotb benches: a clock and reset, and a source and a sink for Amaranth's streams.

Stream ``i`` has the ports ``i__payload``, ``i__valid`` and ``i__ready``. Payloads are unsigned
integers. An undefined bit at a sampled port fails the test.
"""

import random
from collections.abc import Iterable
from typing import Any

from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge

PERIOD_NS = 10


async def reset_dut(dut: Any, *sources: str, sinks: Iterable[str] = ()) -> None:
    """Start ``clk`` and pulse ``rst``, with the named input and output streams idle."""
    for name in sources:
        dut[f"{name}__valid"].value = dut[f"{name}__payload"].value = 0
    for name in sinks:
        dut[f"{name}__ready"].value = 0
    dut.rst.value = 1
    Clock(dut.clk, PERIOD_NS, "ns", impl="gpi").start(start_high=False)
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0


async def send_beats(
    dut: Any, name: str, payloads: Iterable[int], idle_rate: float = 0, clock: str = "clk"
) -> None:
    """Send ``payloads``. A fraction ``idle_rate`` of the cycles are idle, with a random payload."""
    payload, valid, ready = _get_stream_ports(dut, name)
    edge = RisingEdge(dut[clock])
    for value in payloads:
        while random.random() < idle_rate:
            valid.value, payload.value = 0, random.getrandbits(len(payload))
            await edge
        valid.value, payload.value = 1, int(value)
        await edge
        while ready is not None and not ready.value:
            await edge
    valid.value = 0


async def receive_beats(
    dut: Any,
    name: str,
    count: int,
    stall_rate: float = 0,
    drain_cycles: int = 20,
    clock: str = "clk",
) -> list[int]:
    """Receive ``count`` payloads, stalling in a fraction ``stall_rate`` of the cycles.

    Asserts that a stalled payload is stable, and that no beat follows within ``drain_cycles``.
    """
    payload, valid, ready = _get_stream_ports(dut, name)
    edge = RisingEdge(dut[clock])
    payloads_received: list[int] = []
    stalled_payload = None
    while len(payloads_received) < count:
        is_ready = ready is None or random.random() >= stall_rate
        if ready is not None:
            ready.value = int(is_ready)
        await edge
        current_payload = int(payload.value) if valid.value else None
        assert stalled_payload in (None, current_payload), (
            f"{name}: payload {len(payloads_received)} changed while stalled"
        )
        stalled_payload = None if is_ready else current_payload
        if is_ready and current_payload is not None:
            payloads_received.append(current_payload)
    if ready is not None:
        ready.value = 0
    for _ in range(drain_cycles):
        await edge
        assert not valid.value, f"{name}: more than {count} payloads arrived"
    return payloads_received


def _get_stream_ports(dut: Any, name: str) -> tuple[Any, Any, Any]:
    """An always-ready stream has no ``ready`` port."""
    return dut[f"{name}__payload"], dut[f"{name}__valid"], getattr(dut, f"{name}__ready", None)
