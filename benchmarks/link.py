"""The link's throughput and error recovery, on the virtual board.

    python benchmarks/link.py MODEL DATA [BOARD]

Rates are by the board's simulated clock, so they do not depend on this machine.
"""

import sys

from patchwire.boards.build import plan_for
from patchwire.boards.catalog import find_board
from patchwire.boards.device import CoreDevice
from patchwire.boards.link.host.connection import Connection
from patchwire.boards.link.protocol import BITS_PER_BYTE
from patchwire.model.data import load_data
from patchwire.model.model_file import load_model
from patchwire.sim.virtual_board import VirtualBoard, compile_board
from support.noisy_line import NoisyLine

CORE_HZ = 50e6
RUNS = [(0, 0, 1000), (0.016, 0, 1000), (0.016, 1e-4, 10_000)]  # latency, error rate, images


def main(model_name, data, board_name="ulx3s-85f"):
    model, board = load_model(model_name), find_board(board_name)
    plan, images = plan_for(model.pipeline, board), load_data(data).scoring(model).images
    program = compile_board(
        CoreDevice(plan).generate_bridge_verilog(board.primitives), board.simulation_models
    )
    for latency, error_rate, count in RUNS:
        port = VirtualBoard(program, board.link_hz, CORE_HZ, board.baud, latency)
        line = NoisyLine(port, error_rate)
        with Connection(lambda line=line: line, plan, board.link_hz, CORE_HZ) as connection:
            comparison = connection.compare(images[:count])
        pixel_bits = connection.parameters.beats_in * connection.parameters.beat_bits
        utilisation = comparison.images_per_s * pixel_bits / 8 / (board.baud / BITS_PER_BYTE)
        print(
            f"latency {1000 * latency:g} ms, error rate {error_rate:g}: "
            f"{comparison.images:,} images, {comparison.mismatches} mismatches, "
            f"{comparison.images_per_s:,.0f} per second; pixels fill "
            f"{utilisation:.1%} of the line; {line.tx_error_count} corrupted bytes sent and "
            f"{line.rx_error_count} received; {comparison.resent} retransmissions",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
