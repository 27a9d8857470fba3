"""Quantisation of real filters to a few small integer taps."""

import numpy as np

from .pca import remove_channel_means

_SCALE_COUNT = 24
_RIDGE_FRACTION = 0.02  # keeps taps near the real filter in directions that no patch spans


def quantise_filters(
    filters: np.ndarray, moments: np.ndarray, channels: int, bits: int, max_tap_count: int | None
) -> np.ndarray:
    """Return integer filters whose responses correlate best with those of ``filters``.

    The correlation is over patches with the given ``moments``, so a few taps can approximate a
    smooth lobe. Each filter has its own scale, at most ``max_tap_count`` non-zero taps, and a sum
    of exactly zero in each channel. With 2 ``bits`` the taps are -1, 0 and 1.
    """
    size = filters.shape[1]
    metric = moments / (np.trace(moments) or 1) + np.eye(size) * _RIDGE_FRACTION / size
    max_tap, max_tap_count = 2 ** (bits - 1) - 1, max_tap_count or size
    rounded = []
    for target in remove_channel_means(filters, channels):
        candidates = _list_roundings(target, channels, max_tap, max_tap_count)
        correlations = (
            candidates
            @ (metric @ target)
            / np.sqrt(((candidates @ metric) * candidates).sum(axis=1) + 1e-12)
        )
        rounded.append(
            _refine_taps(
                candidates[correlations.argmax()], target, metric, channels, max_tap, max_tap_count
            )
        )
    taps = np.array(rounded, np.int16)
    return taps // np.maximum(np.gcd.reduce(taps, axis=1, keepdims=True), 1)


def _list_roundings(
    target: np.ndarray, channels: int, max_tap: int, max_tap_count: int
) -> np.ndarray:
    """Return the zero filter, and zero-sum roundings at several scales within the limits."""
    peak = np.abs(target).max() or 1
    scales = np.geomspace(0.5, 3 * max_tap, _SCALE_COUNT) / peak
    scaled = (scales[:, None] * target).reshape(len(scales), -1, channels).clip(-max_tap, max_tap)
    taps = scaled.round()
    while (excess := np.sign(taps.sum(axis=1, keepdims=True))).any():
        gain = np.where(taps * excess > -max_tap, (taps - scaled) * excess, -np.inf)
        indices = gain.argmax(axis=1, keepdims=True)
        np.put_along_axis(taps, indices, np.take_along_axis(taps, indices, 1) - excess, 1)
    taps = taps.reshape(len(scales), -1)
    return np.vstack([taps[np.count_nonzero(taps, axis=1) <= max_tap_count], np.zeros_like(target)])


def _refine_taps(
    taps: np.ndarray,
    target: np.ndarray,
    metric: np.ndarray,
    channels: int,
    max_tap: int,
    max_tap_count: int,
) -> np.ndarray:
    """Move one unit between two taps of a channel, while that raises the correlation."""
    taps, target_products, diagonal = taps.copy(), metric @ target, metric.diagonal()
    tap_indices = np.arange(len(taps)).reshape(-1, channels).T
    incremented, decremented = tap_indices[:, :, None], tap_indices[:, None, :]
    product_changes = target_products[incremented] - target_products[decremented]
    energy_changes = (
        diagonal[incremented] + diagonal[decremented] - 2 * metric[incremented, decremented]
    )
    best_correlation = (
        taps @ target_products / np.sqrt(taps @ metric @ taps) if taps.any() else -np.inf
    )
    for _ in range(len(taps)):
        tap_products = metric @ taps
        energy = (
            taps @ tap_products
            + 2 * (tap_products[incremented] - tap_products[decremented])
            + energy_changes
        )
        correlations = (taps @ target_products + product_changes) / np.sqrt(energy.clip(min=1e-12))
        # What incrementing or decrementing each tap adds to the count of non-zero taps.
        increment_costs, decrement_costs = (
            np.where(taps == step * max_tap, np.inf, 1.0 * (taps == 0) - (taps == -step))
            for step in (1, -1)
        )
        free_tap_count = max_tap_count - np.count_nonzero(taps)
        correlations[
            (increment_costs[incremented] + decrement_costs[decremented] > free_tap_count)
            | (incremented == decremented)
        ] = -np.inf
        channel, first, second = np.unravel_index(correlations.argmax(), correlations.shape)
        if correlations[channel, first, second] <= best_correlation + 1e-9:
            break
        best_correlation = correlations[channel, first, second]
        taps[tap_indices[channel, first]] += 1
        taps[tap_indices[channel, second]] -= 1
    return taps
