"""For each kind of device: how its output is decoded and compared with the golden model's."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from math import inf
from typing import ClassVar, override

import numpy as np

from patchwire.boards.board import Board
from patchwire.boards.device import CoreDevice, Device, ScannerDevice
from patchwire.hw.plan import MAX_PORT_BITS
from patchwire.hw.scanner.reference import find_frame_mismatch, validate_frames
from patchwire.model.scanning.scoring import WindowScores
from patchwire.model.stages import Linear, convert_to_dense

from .core_program import StreamOutput, StreamProgram, decode_core_output
from .mismatch import (
    FrameMismatch,
    Mismatch,
    find_output_mismatch,
    find_unit_mismatch,
    mark_wrong_images,
)

_MAX_BATCH_CYCLES = 200_000
_MAX_BATCH_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class BatchResult:
    mismatch_count: int
    first_mismatch: Mismatch | FrameMismatch | None
    labels: np.ndarray | None = None
    hits: list[WindowScores] = field(default_factory=list)


class Scoreboard[T: Device](ABC):
    max_waveform_cycles_per_image: ClassVar[float] = inf

    def __init__(self, device: T, board: Board | None, netlist: bool) -> None:
        self.device, self._board, self._netlist = device, board, netlist

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The number of images in each run of the simulator."""

    @property
    @abstractmethod
    def steady_state_image_count(self) -> int:
        """The number of consecutive images that reach the longest interval between results."""

    @abstractmethod
    def validate_images(self, images: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def check_batch(self, images: np.ndarray, output: StreamOutput, start: int) -> BatchResult:
        """``start`` is the index of ``images[0]``. Results beyond ``images`` are ignored."""

    def locate_mismatch(self, images: np.ndarray, image_index: int) -> Mismatch | None:
        """Return the first wrong internal value for the last of ``images``, if it is visible."""
        return None


class CoreScoreboard(Scoreboard[CoreDevice]):
    """If the core outputs features, ``classifier`` labels them."""

    def __init__(
        self, device: CoreDevice, board: Board | None, netlist: bool, classifier: Linear | None
    ) -> None:
        super().__init__(device, board, netlist)
        self._classifier = classifier

    @property
    @override
    def batch_size(self) -> int:
        by_cycles = _MAX_BATCH_CYCLES // self.device.cycles_per_image
        by_values = _MAX_BATCH_VALUES // self.device.plan.pipeline.output.size
        return max(min(by_cycles, by_values, 2000), 4)

    @property
    @override
    def steady_state_image_count(self) -> int:
        return 2 * self.device.plan.max_images_in_flight + 1  # enough to fill the FIFOs

    @override
    def validate_images(self, images: np.ndarray) -> np.ndarray:
        return self.device.plan.pipeline.validate_images(images)

    @override
    def check_batch(self, images: np.ndarray, output: StreamOutput, start: int) -> BatchResult:
        plan, pipeline = self.device.plan, self.device.plan.pipeline
        actual = decode_core_output(plan, output)
        expected = np.concatenate(
            [
                convert_to_dense(pipeline.compute_batch(images[rows]), pipeline.output)
                for rows in pipeline.get_batch_slices(len(images))
            ]
        ).reshape(len(images), -1)
        wrong_rows = np.flatnonzero(mark_wrong_images(actual, expected)).tolist()
        mismatch = None
        if wrong_rows:
            row = wrong_rows[0]
            mismatch = find_output_mismatch(plan, actual, expected, row, start + row)
        labels = actual.labels
        if labels is None and self._classifier:
            scores = self._classifier.compute(actual.values)
            labels = scores.reshape(len(actual.values), -1).argmax(axis=1)
        return BatchResult(
            len(wrong_rows), mismatch, None if labels is None else labels[: len(images)]
        )

    @override
    def locate_mismatch(self, images: np.ndarray, image_index: int) -> Mismatch | None:
        plan = self.device.plan
        if plan.probe_bits > MAX_PORT_BITS:
            return None
        program = StreamProgram(self.device, self._board, self._netlist, probes=True, optimise=0)
        probes = program.run_images(images).probes
        assert probes is not None
        return find_unit_mismatch(plan, images, probes, image_index)


class ScannerScoreboard(Scoreboard[ScannerDevice]):
    """Compares each hit, and the checksum that covers the windows below the threshold."""

    max_waveform_cycles_per_image = 200_000  # a VCD file takes about 1.5 kB per cycle

    @property
    @override
    def batch_size(self) -> int:
        return max(_MAX_BATCH_CYCLES // self.device.cycles_per_image, 2)

    @property
    @override
    def steady_state_image_count(self) -> int:
        return 2

    @override
    def validate_images(self, images: np.ndarray) -> np.ndarray:
        return validate_frames(self.device.plan, images[..., None] if images.ndim == 3 else images)

    @override
    def check_batch(self, images: np.ndarray, output: StreamOutput, start: int) -> BatchResult:
        plan, mismatches, hits = self.device.plan, [], []
        packets = np.split(output.data, output.last_indices + 1)
        for index, (frame, packet) in enumerate(zip(images, packets, strict=False), start):
            actual = plan.results.decode(packet.tobytes())
            hits.append(actual.hits)
            if description := find_frame_mismatch(plan, frame, actual):
                mismatches.append(FrameMismatch(index, description))
        return BatchResult(len(mismatches), next(iter(mismatches), None), hits=hits)
