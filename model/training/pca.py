"""The second moments of patches, and their principal components."""

import numpy as np

from patchwire.model.batches import create_batch_slices, get_band_row_count
from patchwire.model.stages import Window


def compute_patch_moments(window: Window, values: np.ndarray) -> np.ndarray:
    """Return the mean outer product (taps, taps) of the patches, without their channel means."""
    moments = np.zeros((window.taps, window.taps))
    row_count = get_band_row_count(window.output.columns * window.output.depth)
    for batch in create_batch_slices(len(values), 8 * window.output.size):
        for band_window, band in window.split_rows(values[batch], row_count):
            patches = band_window.view_windows(band, np.float64).transpose(4, 1, 2, 3, 0)
            patches = patches.reshape(window.taps, -1)
            moments += patches @ patches.T
    count = len(values) * window.output.size // window.taps
    return (
        remove_channel_means(remove_channel_means(moments, window.channels).T, window.channels)
        / count
    )


def remove_channel_means(rows: np.ndarray, channels: int) -> np.ndarray:
    """Subtract each channel's mean from patches or filters (..., taps).

    A filter without its mean gives the same response as removing the mean of every patch.
    """
    by_channel = rows.reshape(*rows.shape[:-1], -1, channels)
    return (by_channel - by_channel.mean(axis=-2, keepdims=True)).reshape(rows.shape)


def compute_leading_filters(moments: np.ndarray, count: int) -> np.ndarray:
    """Return the leading eigenvectors as rows, each signed so that its largest tap is positive."""
    filters = np.linalg.eigh(moments)[1].T[::-1][:count]
    peak_taps = filters[np.arange(count), np.abs(filters).argmax(axis=1)]
    return filters * np.sign(peak_taps)[:, None]
