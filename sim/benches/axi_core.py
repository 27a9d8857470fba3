"""The exported core, driven by cocotbext-axi. The case is its plan and a batch of images."""

import random
from collections.abc import Iterator
from typing import Any

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource

from patchwire.hw.ports import WRONG_LENGTH
from patchwire.sim.harness import load_bench_case

_TIMEOUT: dict[str, Any] = {"timeout_time": 5, "timeout_unit": "ms"}


def _generate_pauses(rate: float) -> Iterator[bool]:
    while True:
        yield random.random() < rate


class _Testbench:
    def __init__(self, dut: Any, idle_rate: float = 0, stall_rate: float = 0) -> None:
        self.dut, (self.plan, self.images) = dut, load_bench_case()
        if self.plan.parameters.loadable:
            for name in ("valid", "write", "address", "data"):
                dut[f"weights_{name}"].value = 0
        Clock(dut.clk, 10, "ns", impl="gpi").start(start_high=False)
        self.source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.clk, dut.rst)
        self.sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), dut.clk, dut.rst)
        for port, rate in (self.source, idle_rate), (self.sink, stall_rate):
            port.log.disabled = True
            port.set_pause_generator(_generate_pauses(rate))

    async def reset_dut(self) -> None:
        self.dut.rst.value = 1
        await ClockCycles(self.dut.clk, 1)
        self.dut.rst.value = 0

    async def expect_results(self, images: np.ndarray) -> None:
        frames = [bytes((await self.sink.recv()).tdata) for _ in images]
        raw = np.frombuffer(b"".join(frames), np.uint8).reshape(len(images), -1)
        labels, actual = self.plan.ports.decode(raw)
        expected = self.plan.pipeline.compute(images)
        np.testing.assert_array_equal(actual, expected)
        if labels is not None:
            np.testing.assert_array_equal(labels, expected.argmax(axis=1))

    async def check_images(self, images: np.ndarray) -> None:
        for image in images:
            self.source.send_nowait(image.tobytes())
        await self.expect_results(images)
        await ClockCycles(self.dut.clk, self.plan.latency)
        assert self.sink.empty(), "received more results than images were sent"


@cocotb.test(**_TIMEOUT)
@cocotb.parametrize(
    (("idle_rate", "stall_rate"), [(0.0, 0.0), (0.5, 0.0), (0.0, 0.99), (0.3, 0.6)])
)
async def results_match_model(dut: Any, idle_rate: float, stall_rate: float) -> None:
    bench = _Testbench(
        dut,
        idle_rate,
        stall_rate if load_bench_case()[0].ports.has_scores else min(stall_rate, 0.8),
    )
    await bench.reset_dut()
    await bench.check_images(bench.images)


@cocotb.test(**_TIMEOUT)
async def wrong_length_affects_only_its_own_image(dut: Any) -> None:
    bench = _Testbench(dut, 0.2, 0.2)
    await bench.reset_dut()
    image, ports = bench.images[:1], bench.plan.ports
    beat_counts = {1, ports.beats_in - 1, ports.beats_in + 1, 2 * ports.beats_in}
    for beats in beat_counts - {0, ports.beats_in}:
        bench.source.send_nowait(random.randbytes(beats * ports.bits_in // 8))
        bench.source.send_nowait(image.tobytes())
        last_beat = (await bench.sink.recv()).tdata[-ports.bits_out // 8 :]
        assert int.from_bytes(last_beat[:2], "little") == WRONG_LENGTH
        await bench.expect_results(image)


@cocotb.test(**_TIMEOUT)
async def reset_clears_all_state(dut: Any) -> None:
    bench = _Testbench(dut)
    await bench.reset_dut()
    for _ in range(4):
        for image in bench.images[:3]:
            bench.source.send_nowait(image.tobytes())
        await ClockCycles(dut.clk, random.randrange(1, bench.plan.latency))
        bench.source.clear()
        await bench.reset_dut()
        bench.sink.clear()
        await bench.check_images(bench.images[:2])


@cocotb.test(**_TIMEOUT)
async def weights_read_back_as_written(dut: Any) -> None:
    bench = _Testbench(dut)
    await bench.reset_dut()
    writes, words = bench.plan.weight_store.list_writes(), []

    async def collect_words() -> None:
        while True:
            await RisingEdge(dut.clk)
            if dut.word_valid.value:
                words.append(int(dut.word_data.value))

    async def send_requests(write: int, pairs: list[tuple[int, int]]) -> None:
        for address, word in pairs:
            dut.weights_valid.value, dut.weights_write.value = 1, write
            dut.weights_address.value, dut.weights_data.value = address, word
            await RisingEdge(dut.clk)
        dut.weights_valid.value = 0
        await ClockCycles(dut.clk, 100)

    cocotb.start_soon(collect_words())
    for contents in [(address, word ^ 1) for address, word in writes], writes:
        await send_requests(1, contents)
        words.clear()
        await send_requests(0, contents)
        assert words == [word for _, word in contents]
    await bench.check_images(bench.images)
