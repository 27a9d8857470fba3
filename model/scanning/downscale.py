"""The scanner's area mean: one binary ratio for both axes, and weights in sixteenths."""

from fractions import Fraction

import numpy as np

from patchwire.model.preprocessing.resize import AxisScale, average_areas

RATIO_BITS = 16
UNIT_RATIO = 1 << RATIO_BITS
WEIGHT_BITS = 4


def get_downscaled_length(length: int, ratio: int) -> int:
    """A last pixel that is only partly covered is dropped."""
    return length * ratio >> RATIO_BITS


def downscale_frame(frame: np.ndarray, ratio: int) -> np.ndarray:
    """Downscale uint8 ``frame`` (rows, columns, channels) by ``ratio / UNIT_RATIO``."""
    scale = AxisScale(Fraction(int(ratio), UNIT_RATIO), WEIGHT_BITS)
    return frame if ratio == UNIT_RATIO else average_areas(frame, scale, scale)
