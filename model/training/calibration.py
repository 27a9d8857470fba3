"""Calibration of the rescaling stages on sample images."""

import numpy as np

from patchwire.model.batches import create_batch_slices
from patchwire.model.kernels.features import run_stages
from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import Rescale, TensorSpec

_MAX_SAMPLE_VALUE_COUNT = 2**24


def create_pixel_pipeline(images: np.ndarray, bits: int) -> Pipeline:
    """Return a pipeline that keeps the top ``bits`` of the range that ``images`` use."""
    image_spec = TensorSpec.from_image_shape(*images.shape[1:])
    shift = max(int(images.max()).bit_length() - bits, 0)
    return Pipeline((Rescale(image_spec, (shift,) * image_spec.depth, 0, 2**bits - 1),))


def sample_outputs(pipeline: Pipeline, images: np.ndarray) -> np.ndarray:
    """Return the output (n, rows, columns, depth) for as many ``images`` as fit a memory limit."""
    sample = images[: max(_MAX_SAMPLE_VALUE_COUNT // pipeline.output.size, 1)]
    batches = create_batch_slices(len(sample), pipeline.output.size)
    return np.concatenate([run_stages(pipeline, sample[batch]) for batch in batches])


def append_rescale(
    pipeline: Pipeline, values: np.ndarray, bits: int, unclipped_fraction: float
) -> Pipeline:
    """Append a stage that quantises each map to ``bits``.

    About ``unclipped_fraction`` of each map's non-zero ``values`` (samples, maps) do not saturate.
    """
    limit, shifts = 2 ** (bits - 1), []
    for magnitudes in np.abs(values.T, order="C"):
        quantile = (
            np.quantile(magnitudes[magnitudes > 0], unclipped_fraction)
            if magnitudes.any()
            else limit
        )
        shifts.append(max(round(float(np.log2(quantile / limit))), 0))
    return pipeline.append_stage(
        Rescale(pipeline.output, tuple(shifts), -limit, limit - 1, nearest=True)
    )
