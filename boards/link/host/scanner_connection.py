"""The host driver of a scanner."""

from collections.abc import Callable
from typing import override

import numpy as np

from patchwire.boards.link.parameters import LinkParameters
from patchwire.errors import HardwareError
from patchwire.hw.scanner import ScanPlan
from patchwire.hw.scanner.reference import find_frame_mismatch, validate_frames
from patchwire.hw.scanner.results import FrameResult
from patchwire.progress import track_task

from .driver import Driver
from .transport import TransportSource


class ScannerConnection(Driver):
    """Create one with ``patchwire.sim.connect.connect``."""

    def __init__(
        self,
        transport_source: TransportSource,
        plan: ScanPlan,
        parameters: LinkParameters,
        link_hz: float,
        core_hz: float,
    ) -> None:
        self.plan = plan
        super().__init__(transport_source, parameters, link_hz, core_hz)

    def scan(self, frame: np.ndarray) -> FrameResult:
        """Return the hits in a preprocessed frame (rows, columns, channels) of the build's size."""
        frames = validate_frames(self.plan, frame[None])
        with track_task("Scanning on the board"):
            return self.plan.results.decode(self.run_images(frames)[0])

    @override
    def get_test_vectors(self) -> np.ndarray:
        """Return one frame of fine plus coarse noise."""
        pixels, rng = self.parameters.pixels, np.random.default_rng(0)
        rows, columns, _ = pixels.input_spec.shape
        half_range = min(pixels.high + 1 << max(pixels.shifts), 256) // 2
        fine, coarse = rng.integers(half_range, size=(2, *pixels.input_spec.shape), dtype=np.uint8)
        return (fine + coarse[np.ix_(np.arange(rows) // 3, np.arange(columns) // 3)])[None]

    @override
    def check_test_vectors(self, run: Callable[[np.ndarray], list[bytes]]) -> str | None:
        frames = self.get_test_vectors()
        [data] = run(frames)
        try:
            return find_frame_mismatch(self.plan, frames[0], self.plan.results.decode(data))
        except HardwareError as error:
            return str(error).rstrip(".")
