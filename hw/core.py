from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, unsigned
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from patchwire.hw.logic.circuit import Circuit, Counter, resize_value, split_word, subtract_bits
from patchwire.hw.logic.fifo import Fifo

from .chain import Chain, get_packet_layout, get_weight_members
from .framer import Framer
from .plan import Plan
from .ports import LABEL_BITS, WRONG_LENGTH


class Core(wiring.Component):
    """Bit-exact hardware for a plan's whole pipeline.

    Images may follow each other with no gap, one every ``plan.cycles_per_image`` cycles, and each
    result comes within ``plan.latency`` cycles of its image's first beat. A classifier's pipeline
    never stalls: the beat that triggers an image's result waits for a credit in the result FIFO.

    Members
    -------
    i : stream of 8-bit samples in raster order, the first lowest; ``last`` ends an image
    o : stream of results: a 16-bit class index, then the scores, class 0 first. The index is 65535
        for an image of the wrong length. Features take several beats, whose index is otherwise 0.
        Folded over classes, each score takes a beat, whose index is that of the best score so far.
    weights_i : if loadable, requests to write or read a word, only while no image is in flight
    weights_o : if loadable, the word for each read request
    """

    def __init__(self, plan: Plan, probes: bool = False) -> None:
        self._plan = plan
        self._chain = Chain(plan.units, stalls=not plan.ports.has_scores, probes=probes)
        self.probes = self._chain.probes
        super().__init__({
            "i": In(stream.Signature(get_packet_layout(plan.ports.bits_in))),
            "o": Out(stream.Signature(get_packet_layout(plan.ports.bits_out))),
            **get_weight_members(plan.units),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        c = Circuit(Const(1))
        m, plan, ports = c.m, self._plan, self._plan.ports
        m.submodules.framer = framer = Framer(
            ports.bits_in, ports.beats_in, plan.trigger_beat_index
        )
        m.submodules.chain = chain = self._chain
        wiring.connect(m, wiring.flipped(self.i), framer.i)
        if "weights_i" in self.signature.members:
            wiring.connect(m, wiring.flipped(self.weights_i), chain.weights_i)
            wiring.connect(m, chain.weights_o, wiring.flipped(self.weights_o))

        m.submodules.length_errors = length_errors = Fifo(
            plan.fabric, 1, max_occupancy=plan.max_images_in_flight
        )
        in_flight_count = Signal(range(plan.max_images_in_flight + 1))
        credit_available = c.delay_control(
            in_flight_count < plan.max_images_in_flight - plan.uncounted_image_count,
            name="credit_available",
        )
        can_accept = credit_available | ~framer.is_trigger_beat
        image_ended = chain.i.valid & chain.i.ready & chain.i.payload.last
        m.d.comb += [
            chain.i.payload.eq(framer.o.payload),
            chain.i.valid.eq(framer.o.valid & can_accept),
            framer.o.ready.eq(chain.i.ready & can_accept),
            length_errors.i.valid.eq(c.delay_control(image_ended, name="image_ended")),
            length_errors.i.payload.eq(c.register_value(framer.wrong_length, "wrong_length")),
        ]

        results = self._build_score_stream(c) if ports.has_scores else self._build_feature_stream(c)
        label_bits = plan.label_bits * ports.has_scores
        label, values = results.payload[:label_bits], results.payload[label_bits:]
        output_beat = Counter(c, ports.beats_out, self.o.valid & self.o.ready, "output_beat")
        label = resize_value(
            Mux(output_beat.last & length_errors.o.payload, WRONG_LENGTH, label),
            unsigned(LABEL_BITS),
        )
        has_length_status = length_errors.o.valid | ~output_beat.last
        m.d.comb += [
            self.o.valid.eq(results.valid & has_length_status),
            results.ready.eq(self.o.ready & has_length_status),
            self.o.payload.data.eq(Cat(label, values)),
            self.o.payload.last.eq(output_beat.last),
            length_errors.o.ready.eq(output_beat.wraps),
        ]
        result_sent = c.delay_control(output_beat.wraps, name="result_sent")
        m.d.sync += in_flight_count.eq(
            in_flight_count + subtract_bits(length_errors.i.valid, result_sent)
        )
        return m

    def _build_score_stream(self, c: Circuit) -> Any:
        """Return a stream of labels and scores that can buffer those of every image in flight."""
        m, plan, chain = c.m, self._plan, self._chain
        label, *scores = split_word(chain.o.payload, plan.units[-1].output_format.value_shape)
        word: Value = Cat(
            label[: plan.label_bits], *(score[: plan.ports.score_bits] for score in scores)
        )
        results = stream.Signature(len(word)).create(path=("results",))
        m.d.comb += [results.payload.eq(word), results.valid.eq(chain.o.valid)]
        if plan.result_fifo_depth < plan.max_images_in_flight:
            is_pending = Signal()
            m.d.sync += is_pending.eq(chain.o.valid | is_pending & ~results.ready)
            m.d.comb += results.valid.eq(is_pending)
        if not plan.result_fifo_depth:
            return results
        m.submodules.result_fifo = fifo = Fifo(
            plan.fabric, len(word), max_occupancy=plan.result_fifo_depth
        )
        wiring.connect(m, results, fifo.i)
        return fifo.o

    def _build_feature_stream(self, c: Circuit) -> Any:
        """Return the features. An early last beat is buffered, so that the chain does not stall."""
        features = self._chain.o
        if self._plan.trigger_beat_index == self._plan.ports.beats_in - 1:
            return features
        buffered = stream.Signature(len(features.payload)).create(path=("buffered",))
        c.m.d.comb += features.ready.eq(buffered.ready | ~buffered.valid)
        with c.m.If(features.ready):
            c.m.d.sync += buffered.valid.eq(features.valid)
        c.m.d.comb += buffered.payload.eq(
            c.register_value(features.payload, "buffered", enable=features.ready)
        )
        return buffered
