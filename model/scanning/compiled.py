"""A part of a pipeline on training's compiled kernels: the same values, after Numba has loaded."""

from collections.abc import Callable

import numpy as np

from patchwire.model.kernels.features import run_stages
from patchwire.model.kernels.implicit_histogram_matrix import ImplicitHistogramMatrix, pad_to_lanes
from patchwire.model.stages import BlockHistogram, Linear
from patchwire.model.stages.base import get_exact_float_type
from patchwire.model.subpipeline import Subpipeline


def compile_subpipeline(part: Subpipeline) -> Callable[[np.ndarray], np.ndarray]:
    match part.stages:
        case [*front, BlockHistogram() as histogram, Linear(bias=None) as linear] if (
            get_exact_float_type(linear.largest_sum) is np.float32
        ):
            by_code = linear.weights.reshape(histogram.output.columns, -1, linear.class_count)
            tables = pad_to_lanes(by_code.swapaxes(0, 1).reshape(linear.weights.shape))

            def compute_scores(values: np.ndarray) -> np.ndarray:
                rows = ImplicitHistogramMatrix.from_codes(
                    histogram, run_stages(Subpipeline(part.input_spec, tuple(front)), values)
                )
                return (rows @ tables)[:, : linear.class_count].astype(np.int64)

            return compute_scores
    return lambda values: run_stages(part, values)
