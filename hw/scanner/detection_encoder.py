"""Encodes the windows' class scores as a frame's hits and summary."""

from dataclasses import replace
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from patchwire.hw.chain import get_packet_layout
from patchwire.hw.logic.circuit import (
    Beat,
    Circuit,
    get_mux_tree_latency,
    split_word,
    to_value_array,
)
from patchwire.hw.logic.comparators import compare_values
from patchwire.hw.units.argmax import ArgmaxUnit

from .cropper import get_window_tag_layout
from .plan import ScanPlan
from .results import CHECKSUM_BITS

_MAX_LATE_TAGS = 5  # tags that can still arrive after the FIFO reaches its limit


class DetectionEncoder(wiring.Component):
    """Enables a window only if the FIFOs have space for its detection, so no hit is dropped.

    Members
    -------
    window_tags, enable : from and to the :class:`Cropper`
    i : the scores of each window
    threshold : a window is a hit if its score is greater
    length_errors : for each frame, whether it was padded or truncated
    o : as for the scanner
    """

    def __init__(self, plan: ScanPlan) -> None:
        self._plan, result_format = plan, plan.results
        score_format = plan.per_window_plan.units[-1].input_format
        tag_layout = get_window_tag_layout(result_format)
        super().__init__({
            "window_tags": In(stream.Signature(tag_layout, always_ready=True)),
            "enable": Out(1),
            "i": In(stream.Signature(score_format.beat_bits, always_ready=True)),
            "threshold": In(result_format.detection["score"].shape),
            "length_errors": In(stream.Signature(1)),
            "o": Out(stream.Signature(get_packet_layout(result_format.bits))),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        c, result_format = Circuit(Const(1)), self._plan.results
        m, o = c.m, self.o
        depth = self._plan.max_windows_in_flight + _MAX_LATE_TAGS + 1
        oldest_tag, detection = (
            Signal(self.window_tags.payload.shape()),
            Signal(result_format.detection),
        )
        m.submodules.tags = tags = SyncFIFOBuffered(width=oldest_tag.shape().size, depth=depth)
        m.submodules.detections = detections = SyncFIFOBuffered(
            width=result_format.detection.size + 1, depth=depth
        )
        detection_valid, word = self._build_detection(c)
        is_hit, pop, is_frame_ending = Signal(), Signal(), Signal()
        m.d.sync += self.enable.eq(tags.level < depth - _MAX_LATE_TAGS)
        m.d.comb += [
            tags.w_en.eq(self.window_tags.valid),
            tags.w_data.eq(self.window_tags.payload),
            detections.w_en.eq(detection_valid),
            detections.w_data.eq(word),
            oldest_tag.eq(tags.r_data),
            Cat(detection, is_hit).eq(detections.r_data),
            pop.eq(detections.r_rdy & ~o.valid & ~is_frame_ending),
            tags.r_en.eq(pop),
            detections.r_en.eq(pop),
        ]

        summary, running_sum = Signal(result_format.summary), Signal(CHECKSUM_BITS)
        term = c.register_value(detection.as_value().as_signed(), "term", CHECKSUM_BITS)
        popped = c.delay_control(pop)
        hit_popped, sum_updated = c.delay_control(pop & is_hit), c.delay_control(popped)
        summary_sent = c.delay_control(self.length_errors.ready, name="summary_sent")
        for total, addend, update in (
            (summary.hits, 1, hit_popped),
            (running_sum, term, popped),
            (summary.checksum, running_sum, sum_updated),
        ):
            with m.If(summary_sent):
                m.d.sync += total.eq(0)
            with m.Elif(update):
                m.d.sync += total.eq(total + addend)

        summary_pending = Signal()  # set once the checksum includes the last window
        m.d.comb += [
            summary.wrong_length.eq(self.length_errors.payload),
            self.length_errors.ready.eq(summary_pending & ~o.valid & self.length_errors.valid),
        ]
        m.d.sync += [
            is_frame_ending.eq(pop & oldest_tag.is_last_window | is_frame_ending & ~summary_sent),
            summary_pending.eq(
                c.delay_control(pop & oldest_tag.is_last_window, 2)
                | summary_pending & ~self.length_errors.ready
            ),
            o.valid.eq(o.valid & ~o.ready | pop & is_hit | self.length_errors.ready),
        ]
        with m.If(~o.valid):
            m.d.sync += o.payload.data.eq(
                Mux(summary_pending, summary.as_value(), Cat(oldest_tag.position, detection))
            )
            m.d.sync += o.payload.last.eq(summary_pending)
        return m

    def _build_detection(self, c: Circuit) -> tuple[Value, Value]:
        """Return a valid flag, and a word of a window's detection with a hit flag above it."""
        per_window_plan, layout = self._plan.per_window_plan, self._plan.results.detection
        score_format = per_window_plan.units[-1].input_format
        *scores, background = split_word(self.i.payload, score_format.value_shape)
        valid, best = self.i.valid, scores[0]
        label: Value = Const(0)
        if len(scores) > 1:
            argmax = ArgmaxUnit(
                replace(score_format, spec=replace(score_format.spec, depth=len(scores))),
                per_window_plan.fabric,
            )
            beat = argmax.build(
                c, Beat(valid, to_value_array(scores, argmax.input_format.beat_shape))
            )
            label, *scores = beat.values.flat
            label, mux_latency = label[: layout["label"].width], get_mux_tree_latency(len(scores))
            best = c.build_mux_tree(scores, label, "best")
            background = c.delay_data(
                background, mux_latency + (0 if argmax.holds_result else argmax.latency)
            )
            valid, label = (
                c.delay_control(beat.valid, beat.lead + mux_latency),
                c.delay_data(label, mux_latency),
            )
        score = c.register_value(best - background, "score", layout["score"].shape)
        is_hit = c.register_value(compare_values(score, self.threshold), "is_hit")
        label = c.register_value(c.delay_data(label, 1), "label", layout["label"].shape)
        return c.delay_control(valid, 2), Cat(label, c.delay_data(score, 1), is_hit)
