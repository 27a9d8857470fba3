"""Checks a scanner's input and output against the golden model."""

import numpy as np

from patchwire.errors import InputError
from patchwire.model.scanning.detection import get_threshold, score_frame

from .plan import ScanPlan
from .results import FrameResult, describe_mismatch


def validate_frames(plan: ScanPlan, frames: np.ndarray) -> np.ndarray:
    """Return ``frames`` if it is uint8 (count, rows, columns, channels) of the scanner's size."""
    shape = plan.front_end.rescale.input_spec.shape
    if frames.dtype != np.uint8 or frames.shape[1:] != shape:
        raise InputError(
            f"This scanner takes uint8 frames of shape {shape}, "
            f"not {frames.dtype} of shape {frames.shape[1:]}."
        )
    return frames


def find_frame_mismatch(plan: ScanPlan, frame: np.ndarray, actual: FrameResult) -> str | None:
    """Describe how ``actual`` differs from the golden model's result for ``frame``, if it does."""
    model = plan.front_end.model
    windows = score_frame(model, frame, plan.front_end.search)
    expected = plan.results.compute_expected_result(windows, get_threshold(model))
    return describe_mismatch(actual, expected)
