"""Everything on the chip between the UART and the core."""

from typing import Any

from amaranth import ClockDomain, DomainRenamer, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from patchwire.boards.link.parameters import LinkParameters
from patchwire.boards.link.protocol import MAX_REPLY_DATA_BYTES
from patchwire.hw.logic.adders import estimate_register_resources
from patchwire.hw.logic.memory import estimate_ram_resources
from patchwire.hw.ports import LABEL_BITS
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import ceil_div
from patchwire.hw.units.class_fold import MIN_PERIOD_CYCLES
from patchwire.hw.units.classifier import MAX_WORD_BITS
from patchwire.model.pipeline import Pipeline

from .controller import Controller
from .core_side import CoreSide
from .framing import CobsEncoder, Receiver
from .reply_writer import ReplyWriter

MODULE = "patchwire_device"


class Bridge(wiring.Component):
    """Puts any ``core`` with the streams of ``hw.core.Core`` behind the link.

    The core is in domain ``sync``, and these members in domain ``link``. The clocks need not be
    related, but the two resets must be asserted together.

    Members
    -------
    i, o : bytes from and to the UART
    alive, busy, error : for LEDs: a heartbeat; a recent request; a lost frame or failed self-test
    link_working, core_working : while one is low, a simulator may stop that domain's clock
    """

    def __init__(self, core: Any, parameters: LinkParameters) -> None:
        self._core, self._parameters = core, parameters
        status_names = ("alive", "busy", "error", "link_working", "core_working")
        super().__init__({
            "link_clk": In(1),
            "link_rst": In(1),
            "i": In(stream.Signature(8)),
            "o": Out(stream.Signature(8)),
            **dict.fromkeys(status_names, Out(1)),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Module:
        m, parameters, to_link_domain = Module(), self._parameters, DomainRenamer("link")
        # Amaranth would add the ports of two undeclared domains in a different order each run.
        m.domains.link = link = ClockDomain()
        link.clk, link.rst = self.link_clk, self.link_rst
        receiver, controller = Receiver(parameters.frame_bytes), Controller(parameters)
        writer = ReplyWriter(
            max(parameters.result_bytes, parameters.word_bytes, MAX_REPLY_DATA_BYTES)
        )
        encoder = CobsEncoder()
        m.submodules.receiver = to_link_domain(receiver)
        m.submodules.controller = to_link_domain(controller)
        m.submodules.writer, m.submodules.encoder = to_link_domain(writer), to_link_domain(encoder)
        m.submodules.core_side = core_side = CoreSide(self._core, parameters)

        wiring.connect(m, wiring.flipped(self.i), receiver.i)
        wiring.connect(m, receiver.o, controller.i)
        wiring.connect(m, controller.core, core_side.link)
        wiring.connect(m, controller.o, writer.i)
        wiring.connect(m, controller.tag, writer.tag)
        wiring.connect(m, writer.o, encoder.i)
        wiring.connect(m, encoder.o, wiring.flipped(self.o))
        crossing = controller.core
        is_running = (crossing.start != crossing.finished) & (
            crossing.result_req == crossing.result_ack
        )
        m.d.comb += [
            writer.session.eq(controller.session),
            writer.overrun.eq(receiver.overrun),
            self.link_working.eq(~controller.idle | receiver.o.valid | writer.o.valid),
            self.core_working.eq(is_running | (crossing.access_req != crossing.access_ack)),
        ]

        blink_counter = Signal(24)
        m.d.link += blink_counter.eq(blink_counter + 1)
        m.d.comb += self.alive.eq(blink_counter[-1])
        recently_busy = Signal()  # stretches `busy` so that the shortest request is visible
        m.d.link += [
            recently_busy.eq(~controller.idle | recently_busy & blink_counter[19]),
            self.busy.eq(~controller.idle | self.busy & (recently_busy | ~blink_counter[19])),
        ]
        error_event = receiver.corrupt | receiver.overrun | controller.fail_received
        m.d.link += self.error.eq(error_event | self.error & ~controller.hello_received)
        return m


def estimate_link_resources(
    pipeline: Pipeline, lanes: int, fabric: Fabric, fold_classes: bool = False
) -> Resources:
    """Estimate the resources of the link, its UART and the resets, before the core is planned."""
    output, linear = pipeline.output, pipeline.classifier
    # The port of a core that sends features is rarely wider than this.
    value_count = output.depth if linear else min(output.depth, 64) * lanes
    word_bits = max(linear.class_count * linear.bits, output.bits) if linear and lanes == 1 else 0
    if linear and fold_classes:
        group_bits = ceil_div(linear.class_count, MIN_PERIOD_CYCLES) * linear.bits
        value_count, word_bits = 1, max(min(group_bits, MAX_WORD_BITS), output.bits)
    sample_count = lanes * pipeline.input_spec.depth
    bits_out = LABEL_BITS + value_count * output.bits
    cycles, can_stall = pipeline.input_spec.size // sample_count, lanes == 1 or not linear
    return estimate_bridge_resources(
        LinkParameters(
            fabric,
            pipeline.pixels,
            sample_count,
            bits_out,
            1,
            cycles,
            cycles,
            word_bits,
            0,
            can_stall,
        )
    )


def estimate_bridge_resources(parameters: LinkParameters) -> Resources:
    """Fitted to nextpnr's counts; benchmarks/link_size.py checks it."""
    fabric, beat_bits = parameters.fabric, parameters.beat_bits
    registered_luts = (
        0.8 * parameters.bits_out + parameters.word_bits + beat_bits * parameters.can_stall
    )
    flip_flops = max(beat_bits - parameters.word_bits, 0) + beat_bits * parameters.can_stall
    block_bytes = parameters.block_bytes
    control = Resources(
        720 + registered_luts,
        450 + registered_luts,
        brams=ceil_div(2 * parameters.frame_bytes, block_bytes),
    )
    if parameters.beats_in == 1:
        return (
            control
            + estimate_register_resources(fabric, flip_flops + 1.04 * beat_bits)
            + Resources(30)
        )
    # Each bank of the image buffer has its own output register, and a multiplexer joins them.
    bank_depth = min(parameters.bank_shape[0], parameters.row_count)
    bank_count = ceil_div(parameters.row_count, bank_depth)
    image_buffer = (
        estimate_ram_resources(fabric, beat_bits, bank_depth, parameters.ram_kind) * bank_count
    )
    image_buffer += Resources(0.8 * beat_bits + 4, beat_bits / 3 + 2) * (bank_count - 1)
    return (
        control
        + estimate_register_resources(fabric, flip_flops)
        + image_buffer
        + Resources(30 * fabric.shared_cells)
    )
