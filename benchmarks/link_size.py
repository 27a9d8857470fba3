"""The link's resources and maximum frequency, placed and routed around a stub core.

    python benchmarks/link_size.py BOARD [LANES]

The stub takes 28×28 pixels, gives 152 bits and, at one lane, has 40-bit words of weights.
"""

import sys

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from patchwire.boards.catalog import find_board
from patchwire.boards.link.gateware.device import MODULE, Bridge, estimate_bridge_resources
from patchwire.boards.link.parameters import LinkParameters
from patchwire.boards.toolchain.build_flow import open_build_flow
from patchwire.boards.toolchain.clocks import select_initial_clock
from patchwire.boards.top import generate_top_verilog
from patchwire.hw.chain import get_packet_layout
from patchwire.hw.has_logic.adders import estimate_register_resources
from patchwire.hw.resources import Resources
from patchwire.hw.verilog import to_verilog
from support.factories import create_pixel_pipeline

PIXEL_BITS, RESULT_BITS, WORD_BITS, ADDRESS_BITS = 2, 152, 40, 14


class StubCore(wiring.Component):
    """Uses every input and drives every output, so that none of the link is optimised away."""

    def __init__(self, parameters):
        self.parameters, self.resources = parameters, Resources()
        request = data.StructLayout(
            {"write": 1, "address": ADDRESS_BITS, "data": parameters.word_bits}
        )
        super().__init__({
            "i": In(stream.Signature(get_packet_layout(8 * parameters.samples_per_beat))),
            "o": Out(stream.Signature(get_packet_layout(RESULT_BITS))),
            "weights_i": In(stream.Signature(request, always_ready=True)),
            "weights_o": Out(stream.Signature(parameters.word_bits, always_ready=True)),
        })  # fmt: skip

    def elaborate(self, platform):
        m, beat, request = Module(), self.i.payload.as_value(), self.weights_i.payload

        def register_value(value, has_logic=False):
            register = Signal(len(value), reset_less=True)
            m.d.sync += register.eq(value)
            bits = len(value)
            self.resources += (
                Resources(bits, bits)
                if has_logic
                else estimate_register_resources(self.parameters.fabric, bits)
            )
            return register

        pixels = register_value(
            Cat(beat[offset - PIXEL_BITS : offset] for offset in range(8, len(beat), 8))
        )
        while len(pixels) > 32:
            pixels = register_value(
                Cat(pixels[offset : offset + 4].xor() for offset in range(0, len(pixels), 4)), True
            )
        result = self.o.payload.data
        m.d.comb += [
            result.eq(register_value(Cat(pixels, result)[:RESULT_BITS])),
            self.o.payload.last.eq(register_value(self.i.payload.last)),
            self.o.valid.eq(register_value(self.i.valid)),
            self.i.ready.eq(register_value(self.o.ready)),
            self.weights_o.valid.eq(register_value(self.weights_i.valid)),
            self.weights_o.payload.eq(
                register_value((request.data ^ request.address)[: len(request.data)])
            ),
        ]
        return m


def main(board_name, lanes="1"):
    board, lanes = find_board(board_name), int(lanes)
    pixels, cycles = create_pixel_pipeline((28, 28, 1), PIXEL_BITS).pixels, 784 // lanes
    weights = (WORD_BITS, ADDRESS_BITS, True) if lanes == 1 else (0, 0, False)
    parameters = LinkParameters(
        board.budget.fabric, pixels, lanes, RESULT_BITS, 1, cycles, cycles + 80, *weights, 3**35
    )
    core, estimate = StubCore(parameters), estimate_bridge_resources(parameters)
    sources = {
        "device.v": to_verilog(Bridge(core, parameters), MODULE, platform=board.primitives),
        "top.v": generate_top_verilog(board, select_initial_clock(board)),
    }
    with open_build_flow(board, sources, estimate.luts) as flow:
        _, timing = flow.build_bitstream(None, 1, False)
        print("Measured: ", (flow.read_used_resources() + core.resources * -1).counts())
    print("Estimated:", estimate.counts())
    print(f"Core's clock: {timing.routed_mhz:.0f} MHz. Link's: {timing.link_mhz:.0f} MHz.")


if __name__ == "__main__":
    main(*sys.argv[1:])
