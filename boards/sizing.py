"""The predicate that training uses to size a recipe for a board."""

from collections.abc import Callable

from patchwire.errors import HardwareError
from patchwire.hw.planner import Lanes
from patchwire.model.model import Model
from patchwire.model.pipeline import Pipeline
from patchwire.model.task import Task

from .board import Board
from .catalog import find_board
from .device import CoreDevice, Device, ScannerSpec
from .planning import plan_for


def fits_board(
    board: Board | str, lanes: Lanes = 1, frame: tuple[int, int] | None = None
) -> Callable[[Pipeline], float]:
    """For ``train(..., fits=fits_board("icebreaker"))``.

    The result returns a pipeline's rate in beats per cycle, or 0 if the pipeline does not fit.
    With ``frame`` (rows, columns), the pipeline is a detector's, and its whole scanner must fit.
    """
    board = find_board(board)
    lane_count = 1 if lanes == "max" else lanes  # "max" fits whenever one lane does

    def plan_device(pipeline: Pipeline) -> Device:
        if frame is None:
            return CoreDevice(plan_for(pipeline, board, lane_count))
        classes = tuple(map(str, range(pipeline.output.depth)))
        model = Model(pipeline, classes, task=Task.DETECTION, threshold=0)
        return ScannerSpec.from_model(model, frame).plan_device(model, board, lane_count)

    def get_rate(pipeline: Pipeline) -> float:
        try:
            return 1 / plan_device(pipeline).parameters.cycles_per_beat
        except HardwareError:
            return 0

    return get_rate
