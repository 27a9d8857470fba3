"""Online dictionary learning, after Mairal, Bach, Ponce and Sapiro."""

from math import prod

import numpy as np

from patchwire import progress
from patchwire.errors import InputError
from patchwire.model.stages.lasso_solver import compute_lasso_codes
from patchwire.model.training.pca import remove_channel_means

BATCH_COUNT, BATCH_SIZE = 150, 512
_MAX_TAP_COUNT = 2**25  # of all sampled patches
_LEARNING_TOLERANCE = 0.05
_DUPLICATE_CHECK_INTERVAL = 10  # batches
_DUPLICATE_CORRELATION = 0.9  # of two bases
_FORGETTING_EXPONENT = 8  # the statistics cover about the last 1/8 of the batches


def sample_patches(images: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return mean-removed patches (n, taps) at random positions, except constant ones."""
    patches = np.lib.stride_tricks.sliding_window_view(images, (size, size), axis=(1, 2))
    count = min(
        BATCH_COUNT * BATCH_SIZE,
        _MAX_TAP_COUNT // patches[0, 0, 0].size,
        4 * prod(patches.shape[:3]),
    )
    positions = rng.integers(patches.shape[:3], size=(count, 3))
    samples = patches[tuple(positions.T)].transpose(0, 2, 3, 1).reshape(count, -1)
    centred = remove_channel_means(samples.astype(np.float64), images.shape[3])
    is_varying = np.abs(centred).max(axis=1) > 1e-9
    if not is_varying.any():
        raise InputError("The images are blank, so there is no dictionary to learn from them.")
    return centred[is_varying]


def learn_dictionary(
    patches: np.ndarray, count: int, penalty: float, rng: np.random.Generator
) -> np.ndarray:
    """Return ``count`` bases of unit length, as rows, in which ``patches`` have sparse codes."""

    def draw_patches(n: int) -> np.ndarray:
        return patches[rng.integers(len(patches), size=n)]

    def normalise_rows(rows: np.ndarray) -> np.ndarray:
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(min=1e-12)

    bases = normalise_rows(draw_patches(count))
    code_gram, code_patch_products = np.zeros((count, count)), np.zeros_like(bases)
    with progress.track_task("Learning the dictionary", BATCH_COUNT) as advance:
        for step in range(BATCH_COUNT):
            batch = draw_patches(BATCH_SIZE)
            codes = compute_lasso_codes(batch, bases, penalty, _LEARNING_TOLERANCE)
            decay = (step / (step + 1)) ** _FORGETTING_EXPONENT
            code_gram = decay * code_gram + codes.T @ codes
            code_patch_products = decay * code_patch_products + codes.T @ batch
            for j in range(count):
                if code_gram[j, j] > 1e-9:
                    bases[j] = normalise_rows(
                        bases[j] + (code_patch_products[j] - code_gram[j] @ bases) / code_gram[j, j]
                    )
                else:
                    bases[j] = normalise_rows(draw_patches(1)[0])
            if (
                step % _DUPLICATE_CHECK_INTERVAL == _DUPLICATE_CHECK_INTERVAL - 1
                and step < BATCH_COUNT * 2 // 3
            ):
                # Reinitialise duplicate bases from the largest residuals.
                duplicates = np.flatnonzero(
                    np.abs(np.triu(bases @ bases.T, 1)).max(axis=0) > _DUPLICATE_CORRELATION
                )
                residuals = batch - codes @ bases
                worst_indices = np.argsort(-np.square(residuals).sum(axis=1))[: len(duplicates)]
                duplicates = duplicates[: len(worst_indices)]
                bases[duplicates] = normalise_rows(residuals[worst_indices])
                code_gram[duplicates] = 0
                code_gram[:, duplicates] = 0
                code_patch_products[duplicates] = 0
            advance(1)
    return bases


def create_averaging_filters(bases: np.ndarray, size: int, stride: int) -> np.ndarray:
    """Return larger filters that give the mean response of ``stride``×``stride`` neighbours."""
    kernels = bases.reshape(len(bases), size, size, -1) / stride**2
    filters = np.zeros((len(bases), size + stride - 1, size + stride - 1, kernels.shape[3]))
    for row, column in np.ndindex(stride, stride):
        filters[:, row : row + size, column : column + size] += kernels
    return filters.reshape(len(bases), -1)
