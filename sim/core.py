"""Checks a device's Verilog against the golden model on many images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from patchwire import progress
from patchwire.boards.board import Board
from patchwire.boards.device import CoreDevice, ScannerDevice
from patchwire.errors import InputError
from patchwire.hw.plan import Plan
from patchwire.hw.scanner import ScanPlan
from patchwire.model.batches import map_in_threads
from patchwire.model.scanning.scoring import WindowScores
from patchwire.model.stages import Linear
from patchwire.outputs import check_replaceable_file, write_atomically

from .core_program import StreamProgram
from .mismatch import FrameMismatch, Mismatch
from .scoreboard import BatchResult, CoreScoreboard, ScannerScoreboard, Scoreboard

# Above this many cycles, optimising the simulator saves more time than it takes.
_MIN_OPTIMISED_CYCLES = 1_000_000
_TYPICAL_IMAGE_COUNT = 10_000
_WAVEFORM_IMAGE_COUNT = 2


@dataclass(frozen=True, eq=False)
class SimulationResult:
    image_count: int
    mismatches: int  # the number of images with any wrong output
    cycles_per_image: int  # the longest interval between results, with images back to back
    labels: np.ndarray | None  # a core's, if it or the caller has a classifier
    hits: list[WindowScores]  # a scanner's, for each frame
    first_mismatch: Mismatch | FrameMismatch | None


def is_waveform(path: Path) -> bool:
    with path.open("rb") as file:
        return b"VerilatedVcd" in file.read(100)


def simulate(
    plan: Plan | ScanPlan,
    images: np.ndarray,
    board: Board | None = None,
    netlist: bool = False,
    waveform: Path | None = None,
    classifier: Linear | None = None,
) -> SimulationResult:
    """Stream ``images`` through the plan's Verilog, and compare every output for equality.

    A scanner's images are preprocessed frames. With a ``board`` the design uses that chip's blocks,
    and with ``netlist`` it is synthesised first. ``waveform`` is a VCD file to write, of the first
    mismatch or else the first images. If a core outputs features, ``classifier`` labels them.
    """
    scoreboard: Scoreboard = (
        CoreScoreboard(CoreDevice(plan), board, netlist, classifier)
        if isinstance(plan, Plan)
        else ScannerScoreboard(ScannerDevice(plan), board, netlist)
    )
    device, batch_size = scoreboard.device, scoreboard.batch_size
    images = scoreboard.validate_images(images)
    if not len(images):
        raise InputError("There are no images to simulate.")
    if netlist and board is None:
        raise InputError("A netlist is specific to one chip, so it needs a board.")
    if waveform:
        check_replaceable_file(waveform, is_waveform)
        if device.cycles_per_image > scoreboard.max_waveform_cycles_per_image:
            raise InputError(
                f"At {device.cycles_per_image:,} cycles per {device.input_name}, the waveform "
                f"would be too large; the limit is {scoreboard.max_waveform_cycles_per_image:,}. "
                f"Use {device.input_size_hint}."
            )
    # The cached program serves any number of images, but optimising a netlist rarely saves time.
    planned_count = len(images) if netlist else _TYPICAL_IMAGE_COUNT
    optimise = int(planned_count * device.cycles_per_image > _MIN_OPTIMISED_CYCLES)
    program = StreamProgram(device, board, netlist, optimise=optimise)

    def run_batch(start: int) -> tuple[BatchResult, int]:
        batch = images[start : start + batch_size]
        count = max(len(batch), scoreboard.steady_state_image_count if start == 0 else 0)
        output = program.run_images(np.resize(batch, (count, *batch.shape[1:])))
        interval = int(np.diff(output.cycles).max(initial=0))
        return scoreboard.check_batch(batch, output, start), interval

    results, max_interval = [], 0
    starts = range(0, len(images), batch_size)
    with progress.track_task(f"Simulating the {device.name}", len(images)) as advance:
        for start, (result, interval) in zip(
            starts, map_in_threads(run_batch, starts), strict=True
        ):
            results.append(result)
            max_interval = max(max_interval, interval)
            advance(min(batch_size, len(images) - start))

    mismatch = next(filter(None, (result.first_mismatch for result in results)), None)
    last_index = mismatch.image if mismatch else _WAVEFORM_IMAGE_COUNT - 1
    # Include the previous image of the same batch, whose state may have caused the mismatch.
    traced_images = images[
        max(last_index - 1, last_index - last_index % batch_size) : last_index + 1
    ]
    if mismatch:
        mismatch = scoreboard.locate_mismatch(traced_images, last_index) or mismatch
    if waveform:
        with write_atomically(waveform, is_waveform) as path:
            traced_program = StreamProgram(device, board, netlist, trace=True, optimise=0)
            traced_program.run_images(traced_images, waveform=path)
    labels = [result.labels for result in results if result.labels is not None]
    return SimulationResult(
        len(images),
        sum(result.mismatch_count for result in results),
        max_interval,
        np.concatenate(labels) if labels else None,
        [hits for result in results for hits in result.hits],
        mismatch,
    )
