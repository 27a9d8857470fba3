"""Fast computation of a pipeline's features, which training repeats in every epoch.

A stage's own ``compute`` needs no compiler, so the golden model starts quickly. Here the slowest
sequences of stages are fused into one kernel each, with identical results. Any other stage runs its
own ``compute``.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numba import njit

from patchwire.model.batches import create_batch_slices
from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import (
    BlockHistogram,
    ExtremaPool,
    FilterBank,
    Pyramid,
    Rescale,
    SignHash,
    Stage,
    Values,
    Window,
)
from patchwire.model.subpipeline import StageChain

from .count_matrix import CountMatrix
from .filtering import filter_and_hash, filter_and_pool, filter_maps
from .implicit_histogram_matrix import ImplicitHistogramMatrix


def compute_feature_matrix(pipeline: Pipeline, images: np.ndarray) -> Values:
    """Return a matrix with a row of features for each image, as float32 or in a compact form.

    Weights for its columns go through :func:`convert_to_stage_order` on their way into a pipeline.
    """
    max_size = max(stage.output.size for stage in pipeline.stages if not isinstance(stage, Window))
    batches = [images[batch] for batch in create_batch_slices(len(images), max_size // 2)]
    match pipeline.stages:
        case [*prefix, BlockHistogram() as histogram]:
            parts = [run_stages(Pipeline(tuple(prefix)), batch) for batch in batches]
            return stack_rows(
                [ImplicitHistogramMatrix.from_codes(histogram, codes) for codes in parts]
            )
        case [*prefix, BlockHistogram() as histogram, Pyramid() as pyramid]:
            parts = [run_stages(Pipeline(tuple(prefix)), batch) for batch in batches]
            return create_pyramid_matrix(pool_histograms(histogram, pyramid, np.concatenate(parts)))
    return stack_rows([run_stages(pipeline, batch) for batch in batches])


def create_pyramid_matrix(pooled: np.ndarray) -> CountMatrix:
    return CountMatrix(np.ascontiguousarray(pooled.swapaxes(2, 3)).reshape(len(pooled), -1))


def convert_to_stage_order(pipeline: Pipeline, weights: np.ndarray) -> np.ndarray:
    """Reorder the weights of a feature matrix's columns to match ``pipeline.output``."""
    if not isinstance(pipeline.stages[-1], BlockHistogram | Pyramid):
        return weights
    by_table = weights.reshape(pipeline.output.depth, pipeline.output.columns, -1)
    return by_table.swapaxes(0, 1).reshape(weights.shape)


def stack_rows(parts: list[Values]) -> Values:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts, dtype=np.float32).reshape(-1, parts[0][0].size)
    return parts[0].stack_rows(parts)


def run_stages(pipeline: StageChain, images: np.ndarray) -> Values:
    """Return the same values as ``pipeline.compute_batch``, with fused kernels."""
    values, stages = images, list(pipeline.stages)
    while stages:
        match stages:
            case [Window() as window, FilterBank() as bank, SignHash() as sign_hash, *rest] if (
                sign_hash.bits == len(bank.weights)
            ):
                values = filter_and_hash(window, bank, sign_hash, values)
            case [Window() as window, FilterBank() as bank, ExtremaPool() as pool, *rest] if (
                window.channels == window.input_spec.depth
            ):
                values = filter_and_pool(window, bank, pool, values)
            case [Window() as window, FilterBank() as bank, Rescale(), ExtremaPool(), *rest]:
                rest = [window, bank, *_move_pooling_first(stages[2], stages[3]), *rest]
            case [Window() as window, FilterBank() as bank, *rest]:
                values = filter_maps(window, bank, values)
            case [BlockHistogram() as histogram, Pyramid() as pyramid, *rest]:
                values = pool_histograms(histogram, pyramid, values)
            case [stage, *rest]:
                values = stage.compute(values)
        stages = rest
    return values


@lru_cache(maxsize=4)
def _move_pooling_first(rescale: Stage, pool: Stage) -> tuple[ExtremaPool, Rescale]:
    """Rescaling is monotonic, so it can follow the pooling, where there are fewer values."""
    assert isinstance(rescale, Rescale) and isinstance(pool, ExtremaPool)
    pool = replace(pool, input_spec=rescale.input_spec)
    shifts = tuple(shift for shift in rescale.shifts for _ in ("max", "min"))
    return pool, replace(rescale, input_spec=pool.output, shifts=shifts)


def pool_histograms(histogram: BlockHistogram, pyramid: Pyramid, codes: np.ndarray) -> np.ndarray:
    """Compute both stages at once, without storing the counts of every image's blocks."""
    image_count, output = len(codes), pyramid.output
    pairs = sorted((block, cell) for cell, blocks in enumerate(pyramid.cells) for block in blocks)
    blocks, cells = np.array(pairs, np.uint32).reshape(-1, 2).T.copy()
    map_count = histogram.input_spec.depth
    code_indices = histogram.code_indices[: pyramid.blocks] // map_count  # the same for each map
    pooled = np.zeros((image_count, map_count, len(pyramid.cells), output.columns), output.dtype)
    by_map = np.ascontiguousarray(np.moveaxis(codes, -1, 1)).reshape(image_count * map_count, -1)
    code_indices = np.ascontiguousarray(code_indices.T, np.uint32)
    _pool_counts(
        by_map,
        code_indices,
        blocks,
        cells,
        pooled.reshape(image_count * map_count, -1, output.columns),
    )
    return pooled.reshape(image_count, 1, output.depth, -1).swapaxes(2, 3)


@njit(cache=True, nogil=True)
def _pool_counts(
    codes: np.ndarray,
    code_indices: np.ndarray,
    blocks: np.ndarray,
    cells: np.ndarray,
    pooled: np.ndarray,
) -> None:
    """``blocks`` and ``cells`` list every pair of a block and a cell that holds it."""
    counts = np.zeros((code_indices.shape[1], pooled.shape[2]), pooled.dtype)
    for map_index in range(len(codes)):
        counts[:] = 0
        map_codes = codes[map_index]
        # Interleaving the blocks avoids a store-to-load dependency on repeated codes.
        for position in range(len(code_indices)):
            for block in range(len(counts)):
                counts[block, map_codes[code_indices[position, block]]] += 1
        for pair in range(len(blocks)):
            cell, block = cells[pair], blocks[pair]
            for code in range(counts.shape[1]):
                pooled[map_index, cell, code] = np.maximum(
                    pooled[map_index, cell, code], counts[block, code]
                )
