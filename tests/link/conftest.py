from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pytest

from patchwire.boards.board import Board
from patchwire.boards.catalog import find_board
from patchwire.boards.device import CoreDevice
from patchwire.boards.link.host.connection import Connection
from patchwire.hw.plan import Plan, PlanParameters
from patchwire.sim.virtual_board import VirtualBoard, compile_board
from support import factories


@dataclass
class LinkTestbench:
    """A design behind the link, as in a build, but with no bitstream."""

    board: Board
    plan: Plan
    core_hz: float = 50e6

    @cached_property
    def verilog(self):
        return CoreDevice(self.plan).generate_bridge_verilog(self.board.primitives)

    @cached_property
    def program(self):
        return compile_board(self.verilog, self.board.simulation_models)

    def open_board(self, latency_s=0):
        return VirtualBoard(
            self.program, self.board.link_hz, self.core_hz, self.board.baud, latency_s
        )

    def connect(self, transport=None, plan=None):
        source = transport or self.open_board
        return Connection(source, plan or self.plan, self.board.link_hz, self.core_hz)

    def create_images(self, count):
        return factories.create_test_images(
            self.plan.pipeline.input_spec, count, np.random.default_rng(1)
        )


def _create_filter_pipeline(shape, bits, filter_count, size, **options):
    pixels = factories.create_pixel_pipeline(shape, bits)
    return factories.append_filters(pixels, np.random.default_rng(0), filter_count, size, **options)


def _create_classifier(shape, bits, block, **options):
    histogram = factories.append_histogram(
        _create_filter_pipeline(shape, bits, 2, (2, 2), padded=False), 2, block, block
    )
    return factories.append_classifier(histogram, np.random.default_rng(0), **options)


@pytest.fixture(scope="session")
def get_testbench():
    """Returns a testbench by name. The images' sizes are not multiples of a byte."""
    designs = {
        # Two frames per image, and weights in SPRAM, which only the host can initialise.
        "folded": (
            "icebreaker",
            _create_classifier((27, 27, 1), 3, (3, 3), bias=True),
            PlanParameters(initiation_interval=2, spram_weights=True, loadable=True),
        ),
        "folded classes": (
            "icebreaker",
            _create_classifier((7, 7, 1), 3, (3, 3), class_count=40, bias=True),
            PlanParameters(
                initiation_interval=7, spram_weights=True, loadable=True, fold_classes=True
            ),
        ),
        "free-running": (
            "ulx3s-85f",
            _create_classifier((7, 7, 1), 1, (2, 2)),
            PlanParameters(loadable=True),
        ),
        "row-parallel": (
            "tang-nano-9k",
            _create_classifier((5, 5, 1), 7, (2, 2)),
            PlanParameters(lanes=5, loadable=True),
        ),
        "ice40": ("icebreaker", _create_classifier((5, 5, 1), 8, (2, 2)), PlanParameters()),
        "parallel": (
            "ulx3s-85f",
            _create_classifier((3, 5, 1), 3, (2, 2)),
            PlanParameters(lanes=15),
        ),
        # 4.6 kB in, through several banks of RAM, and 12 kB out.
        "features": (
            "icebreaker",
            _create_filter_pipeline((51, 49, 3), 5, 2, (1, 1)),
            PlanParameters(),
        ),
    }

    @cache
    def get_cached_testbench(name):
        board_name, pipeline, parameters = designs[name]
        board = find_board(board_name)
        return LinkTestbench(board, Plan.from_pipeline(pipeline, board.budget.fabric, parameters))

    return get_cached_testbench


@pytest.fixture
def data_path(tmp_path):
    """A data set for ``tiny_build``."""
    rng, labels = np.random.default_rng(0), np.array(["a", "b"] * 150)
    x_train, x_test = rng.integers(256, size=(2, 300, 8, 8), dtype=np.uint8)
    np.savez(tmp_path / "set.npz", x_train=x_train, y_train=labels, x_test=x_test, y_test=labels)
    return tmp_path / "set.npz"
