from typing import Any

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from patchwire.hw.chain import Chain, get_packet_layout
from patchwire.hw.framer import Framer
from patchwire.hw.logic.circuit import Circuit
from patchwire.hw.stream_format import StreamFormat
from patchwire.hw.units.rescale import RescaleUnit
from patchwire.model.scanning.detection import get_threshold

from .cropper import Cropper
from .detection_encoder import DetectionEncoder
from .downscaler import Downscaler
from .plan import ScanPlan

_FRAME_GAP_CYCLES = 6  # from a frame's last pixel until it is in the frame buffer


class Scanner(wiring.Component):
    """Bit-exact hardware for ``score_frame`` that outputs the windows above a threshold.

    It accepts a frame every ``plan.cycles_per_frame`` cycles, for any content. Once a frame has
    begun, ``i.ready`` stays high to its end. Back-pressure on ``o`` stalls the scan.

    Members
    -------
    i : stream of pixels in raster order, 8 bits per channel; ``last`` ends a frame. A frame of
        another length is truncated or padded, and its summary has ``wrong_length`` set
    o : stream of ``plan.results.hit``, then for each frame a ``plan.results.summary`` with ``last``
    threshold : defaults to the model's threshold
    """

    def __init__(self, plan: ScanPlan) -> None:
        self._plan = plan
        score_range = plan.results.detection["score"].shape
        threshold = min(max(get_threshold(plan.front_end.model), score_range[0]), score_range[-1])
        pixel_bits = 8 * plan.front_end.rescale.input_spec.depth
        super().__init__({
            "i": In(stream.Signature(get_packet_layout(pixel_bits))),
            "o": Out(stream.Signature(get_packet_layout(plan.results.bits))),
            "threshold": In(score_range, init=threshold),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        c, plan, front_end = Circuit(Const(1)), self._plan, self._plan.front_end
        m = c.m
        rescale_unit = RescaleUnit(
            StreamFormat.from_spec(front_end.rescale.input_spec),
            front_end.fabric,
            front_end.rescale,
        )
        m.submodules.framer = framer = Framer(
            len(self.i.payload.data), front_end.frame_pixel_count, 0
        )
        m.submodules.rescaler = rescaler = Chain([rescale_unit], stalls=False)
        m.submodules.downscaler = downscaler = Downscaler(front_end)
        m.submodules.shared = shared = Chain(front_end.shared_plan.units, stalls=False)
        m.submodules.cropper = cropper = Cropper(front_end, plan.results)
        m.submodules.per_window = per_window = Chain(plan.per_window_plan.units[:-1], stalls=False)
        m.submodules.encoder = encoder = DetectionEncoder(plan)
        m.submodules.length_errors = length_errors = SyncFIFO(width=1, depth=front_end.buffers + 2)

        wiring.connect(m, wiring.flipped(self.i), framer.i)
        wiring.connect(m, rescaler.o, downscaler.i)
        wiring.connect(m, shared.o, cropper.i)
        wiring.connect(m, cropper.o, per_window.i)
        wiring.connect(m, cropper.window_tags, encoder.window_tags)
        wiring.connect(m, per_window.o, encoder.i)
        wiring.connect(m, length_errors.r_stream, encoder.length_errors)
        wiring.connect(m, encoder.o, wiring.flipped(self.o))

        is_transfer, frame_gap = framer.o.valid & framer.o.ready, Signal(_FRAME_GAP_CYCLES)
        frame_ends = is_transfer & framer.o.payload.last
        can_start = ~frame_gap.any() & downscaler.has_free_buffer & length_errors.w_rdy
        m.d.sync += [
            frame_gap.eq(Cat(frame_ends, frame_gap)),
            framer.o.ready.eq(~frame_ends & (framer.o.ready | can_start)),
        ]
        m.d.comb += [
            rescaler.i.valid.eq(c.delay_control(is_transfer)),
            rescaler.i.payload.data.eq(c.register_value(framer.o.payload.data, "pixel")),
            length_errors.w_en.eq(frame_gap[0]),
            length_errors.w_data.eq(c.register_value(framer.wrong_length, "wrong_length")),
            shared.i.valid.eq(downscaler.o.valid),
            shared.i.payload.data.eq(downscaler.o.payload),
            downscaler.credit_available.eq(cropper.credit_available),
            cropper.consume_credit.eq(downscaler.consume_credit),
            cropper.enable.eq(encoder.enable),
            encoder.threshold.eq(self.threshold),
        ]
        return m
