"""The core's clock domain: the core, its image buffer and counters, and the CDC handshakes."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from patchwire.boards.link.parameters import LinkParameters
from patchwire.hw.logic.circuit import Circuit, subtract_bits

from .performance_counters import PerformanceCounters
from .replay_buffer import ImageReplayBuffer


def create_crossing_signature(parameters: LinkParameters) -> wiring.Signature:
    """Return the signals between the two clock domains, with directions from the link's side.

    Only the handshakes and modes are synchronised. Every other signal is stable from before its
    request until after the acknowledgement.
    """
    return wiring.Signature({
        "store": Out(1),  # write `beat` to row `address` of the image buffer
        "address": Out(parameters.address_bits),
        "beat": Out(parameters.beat_bits),

        "start": Out(1),  # toggles to start a run, which ends when `finished` equals it
        "finished": In(1),
        "measure": Out(1),  # replay every image, and send the results only to the counters
        "repeat": Out(1),
        "readout": In(parameters.readout_bits),

        "result_req": In(1),  # toggles for each beat, which is stable until `result_ack` equals it
        "result_ack": Out(1),
        "result": In(parameters.bits_out),

        "access_req": Out(1),  # a four-phase handshake for one word of weights
        "access_ack": In(1),
        "write": Out(1),
        "word": Out(parameters.word_bits),
        "read_word": In(parameters.word_bits),
    })  # fmt: skip


def synchronise_signal(m: Module, signal: Signal) -> Signal:
    synchronised = Signal(name=f"{signal.name}_sync")
    m.submodules += FFSynchronizer(signal, synchronised, reset_less=False)
    return synchronised


class CoreSide(wiring.Component):
    """Everything that runs on the core's clock. ``core`` has the streams of ``hw.core.Core``."""

    def __init__(self, core: Any, parameters: LinkParameters) -> None:
        self._core, self._parameters = core, parameters
        super().__init__({"link": In(create_crossing_signature(parameters))})

    def elaborate(self, platform: Any) -> Module:
        c, parameters, link = Circuit(Const(1, 1)), self._parameters, self.link
        m = c.m
        m.submodules.core = core = self._core
        m.submodules.replay_buffer = replay_buffer = ImageReplayBuffer(parameters)
        m.submodules.counters = counters = PerformanceCounters(parameters)
        measure = synchronise_signal(m, link.measure)
        m.d.comb += [
            replay_buffer.write_en.eq(link.store & (link.address < parameters.row_count)),
            replay_buffer.write_address.eq(link.address),
            replay_buffer.write_data.eq(link.beat),
            replay_buffer.all_images.eq(measure),
            replay_buffer.repeat.eq(synchronise_signal(m, link.repeat)),
            replay_buffer.o.ready.eq(core.i.ready),
            core.i.valid.eq(replay_buffer.o.valid),
            core.i.payload.data.eq(self._expand_samples(replay_buffer.o.payload.as_value())),
            core.i.payload.last.eq(replay_buffer.o.payload.last),
            counters.beat_valid.eq(core.o.valid & core.o.ready),
            counters.beat.eq(core.o.payload),
            link.readout.eq(counters.readout),
        ]
        self._build_run_control(c, replay_buffer, counters)
        self._build_result_handshake(c, measure)
        if parameters.word_bits:
            self._build_weight_handshake(c)
        return m

    def _expand_samples(self, packed: Value) -> Value:
        """Return the 8-bit pixels that the core rescales to the ``packed`` samples."""
        bits, shifts = self._parameters.sample_bits, self._parameters.shifts
        samples = (
            packed[offset : offset + bits] for offset in range(0, self._parameters.beat_bits, bits)
        )
        return Cat(
            Cat(Const(0, shifts[index % len(shifts)]), sample, Const(0, 8))[:8]
            for index, sample in enumerate(samples)
        )

    def _build_run_control(
        self, c: Circuit, replay_buffer: ImageReplayBuffer, counters: PerformanceCounters
    ) -> None:
        m, parameters = c.m, self._parameters
        start = synchronise_signal(m, self.link.start)
        started, launch = Signal(), Signal()
        # A core that never stalls may still need time after a reset.
        core_ready = (
            Const(1)
            if parameters.can_stall
            else c.delay_control(self._core.i.ready, name="core_ready")
        )
        m.d.sync += [
            started.eq(Mux(core_ready, start, started)),
            launch.eq(core_ready & (start != started)),
        ]
        images_in_flight = Signal(range(parameters.latency // parameters.cycles_per_image + 12))
        m.d.sync += images_in_flight.eq(
            images_in_flight + subtract_bits(replay_buffer.fetched, counters.finished)
        )
        empty = c.delay_control(
            ~(launch | replay_buffer.playing | replay_buffer.fetched | images_in_flight.any()),
            name="empty",
        )

        finished = Signal()
        m.d.comb += [replay_buffer.start.eq(launch), counters.clear.eq(launch)]
        with m.If(launch):
            m.d.sync += counters.running.eq(1)
        with m.Elif(counters.running & empty):
            m.d.sync += [counters.running.eq(0), finished.eq(~finished)]
        m.d.comb += self.link.finished.eq(c.delay_control(finished, counters.latency, "finished"))

    def _build_result_handshake(self, c: Circuit, measure: Value) -> None:
        """The core holds each beat at its output for as long as the link takes to read it."""
        m, link, o = c.m, self.link, self._core.o
        ack = synchronise_signal(m, link.result_ack)
        ack_delayed = c.delay_control(ack, name="ack_delayed")
        ack_delayed_twice = c.delay_control(ack_delayed, name="ack_delayed_twice")
        m.d.sync += o.ready.eq(measure | (ack != ack_delayed))
        with m.If(o.valid & ~measure):
            m.d.sync += link.result_req.eq(~ack_delayed_twice)
        m.d.comb += link.result.eq(o.payload.data)

    def _build_weight_handshake(self, c: Circuit) -> None:
        """The request repeats while ``access_req`` is high, so ``read_word`` is stable."""
        m, link = c.m, self.link
        request, response = self._core.weights_i, self._core.weights_o
        m.d.comb += [
            request.valid.eq(synchronise_signal(m, link.access_req)),
            request.payload.write.eq(link.write),
            request.payload.address.eq(link.address),
            request.payload.data.eq(link.word),
            link.read_word.eq(Value.cast(response.payload)),
        ]
        m.d.sync += link.access_ack.eq(request.valid & link.write | response.valid)
