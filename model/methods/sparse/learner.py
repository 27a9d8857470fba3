"""Sparse coding's integer stages, up to its features."""

from dataclasses import replace
from typing import override

import numpy as np
from scipy import linalg

from patchwire import progress
from patchwire.errors import InputError
from patchwire.model.batches import create_batch_slices
from patchwire.model.kernels.features import compute_feature_matrix
from patchwire.model.limits import check_stage_size
from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import FilterBank, Lasso, TensorSpec
from patchwire.model.training.calibration import (
    append_rescale,
    create_pixel_pipeline,
    sample_outputs,
)
from patchwire.model.training.filter_quantisation import quantise_filters
from patchwire.model.training.learner import Learner
from patchwire.model.training.pca import compute_patch_moments

from .dictionary import create_averaging_filters, learn_dictionary, sample_patches
from .geometry import create_basis_window, create_extrema_pool
from .recipe import SparseRecipe

_UNCLIPPED_FRACTION = 0.99  # of the extrema
_RIDGE_PENALTY = 0.01
_MAX_RANKED_FEATURE_COUNT = 3072
_MAX_SAMPLE_TAP_COUNT = 2**26


class SparseLearner(Learner[SparseRecipe]):
    """Learns a dictionary, and keeps the bases that are most useful for classification."""

    has_bias = True

    def __init__(self, images: np.ndarray, labels: np.ndarray, seed: int) -> None:
        super().__init__(images, labels, seed)
        self._ranked_pipelines: dict[SparseRecipe, Pipeline] = {}

    @override
    def adapt_recipe(self, recipe: SparseRecipe) -> SparseRecipe:
        side = min(self.images.shape[1:3])
        recipe = recipe.override_defaults(patch_size=min(recipe.patch_size, max(side // 2 | 1, 3)))
        window_spec = create_basis_window(self.image_spec, recipe).output
        return recipe.override_defaults(
            regions=min(recipe.regions, window_spec.rows, window_spec.columns),
            keep=min(recipe.keep, recipe.n_bases),
        )

    @override
    def get_feature_spec(self, recipe: SparseRecipe) -> TensorSpec:
        if recipe.keep > recipe.n_bases and "keep" in recipe.fixed:
            raise InputError(f"The setting keep is {recipe.keep}, but n_bases is {recipe.n_bases}.")
        window = create_basis_window(self.image_spec, recipe)
        return create_extrema_pool(replace(window.output, depth=recipe.keep), recipe.regions).output

    @override
    def learn_features(self, recipe: SparseRecipe) -> Pipeline:
        # Sizing for a board tries many values of `keep` on the same bases.
        cache_key = replace(recipe, keep=recipe.n_bases, weight_bits=1)
        if cache_key not in self._ranked_pipelines:
            self._ranked_pipelines[cache_key] = self._learn_ranked_bases(recipe)
        *prefix, encoder = self._ranked_pipelines[cache_key].stages
        return self._append_pooling(
            Pipeline((*prefix, _select_bases(encoder, np.arange(recipe.keep)))), recipe
        )

    @override
    def substitute_filters(
        self, recipe: SparseRecipe, features: Pipeline, taps: np.ndarray
    ) -> Pipeline:
        pixels, window, bank = features.stages[:3]
        assert isinstance(bank, FilterBank)
        bank = replace(bank, weights=np.r_[bank.weights[: -len(taps)], taps])
        return self._append_pooling(Pipeline((pixels, window, bank)), recipe)

    def _learn_ranked_bases(self, recipe: SparseRecipe) -> Pipeline:
        """Return the pixel, window and encoder stages, with all bases in order of usefulness."""
        pixels = create_pixel_pipeline(self.images, recipe.pixel_bits)
        window = create_basis_window(pixels.output, recipe)
        pixel_values = pixels.compute_batch(self.images)
        check_stage_size(window.output.size // window.taps * max(window.taps, recipe.keep))
        rng = np.random.default_rng(self.seed)
        patches = sample_patches(pixel_values, recipe.patch_size, rng)
        penalty = recipe.penalty * max(int(pixel_values.max()), 1)
        bases = learn_dictionary(patches, recipe.n_bases, penalty, rng)
        if recipe.encoding == "lasso":
            encoder: FilterBank | Lasso = Lasso(window.output, bases, penalty, 64 / penalty)
        else:
            if recipe.average:
                bases = create_averaging_filters(bases, recipe.patch_size, recipe.stride)
            moments = compute_patch_moments(
                window, pixel_values[: max(_MAX_SAMPLE_TAP_COUNT // window.output.size, 1)]
            )
            taps = quantise_filters(bases, moments, window.channels, recipe.tap_bits, recipe.taps)
            encoder = FilterBank(window.output, taps)
        prefix = pixels.append_stage(window)
        return prefix.append_stage(
            _select_bases(encoder, self._rank_bases(prefix.append_stage(encoder), recipe))
        )

    def _rank_bases(self, pipeline: Pipeline, recipe: SparseRecipe) -> np.ndarray:
        count = pipeline.output.depth
        if recipe.keep == count:
            return np.arange(count)
        regions = int(np.clip((_MAX_RANKED_FEATURE_COUNT / (2 * count)) ** 0.5, 1, recipe.regions))
        pooled = pipeline.append_stage(create_extrema_pool(pipeline.output, regions))
        parts = []
        with progress.track_task("Selecting bases", len(self.images)) as advance:
            for batch in create_batch_slices(len(self.images), pipeline.output.size):
                parts.append(compute_feature_matrix(pooled, self.images[batch]))
                advance(len(parts[-1]))
        features = np.concatenate(parts).reshape(len(self.images), -1, count, 2).swapaxes(1, 2)
        return rank_groups(features.reshape(len(features), count, -1), self.labels)

    def _append_pooling(self, pipeline: Pipeline, recipe: SparseRecipe) -> Pipeline:
        pool = create_extrema_pool(pipeline.output, recipe.regions)
        map_count = pipeline.output.depth
        extrema = pool.compute(sample_outputs(pipeline, self.images[:256])).reshape(
            -1, map_count, 2
        )
        by_map = extrema.swapaxes(1, 2).reshape(-1, map_count)
        pipeline = append_rescale(pipeline, by_map, recipe.map_bits, _UNCLIPPED_FRACTION)
        return pipeline.append_stage(replace(pool, input_spec=pipeline.output))


def rank_groups(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the groups of ``features`` (n, groups, group size), the most useful first.

    This is backward elimination: ridge regression on ``labels`` repeatedly drops the group whose
    removal raises its error least.
    """
    n, group_count, group_size = features.shape
    columns = features - features.mean(axis=0)
    columns /= np.sqrt(np.einsum("ngm,ngm->g", columns, columns) / group_size + 1e-9)[:, None]
    columns = columns.reshape(n, -1)
    gram = (columns.T @ columns).astype(np.float64)
    inverse = np.linalg.inv(gram + _RIDGE_PENALTY * np.eye(len(gram)))
    weights = inverse @ (columns.T @ (labels[:, None] == np.unique(labels)).astype(np.float32))
    remaining, dropped = list(range(group_count)), []
    while remaining:
        blocks = inverse.reshape(group_count, group_size, group_count, group_size)[
            remaining, :, remaining
        ]
        group_weights = weights.reshape(group_count, group_size, -1)[remaining]
        drop_index = int(
            (group_weights * np.linalg.solve(blocks, group_weights)).sum(axis=(1, 2)).argmin()
        )
        dropped.append(remaining.pop(drop_index))
        rows = inverse[dropped[-1] * group_size :][:group_size].copy()
        update = np.linalg.solve(blocks[drop_index], rows).T
        weights -= update @ group_weights[drop_index]
        inverse = linalg.blas.dgemm(-1, rows.T, update.T, 1, inverse.T, overwrite_c=True).T
    return np.array(dropped[::-1])


def _select_bases(encoder: object, indices: np.ndarray) -> FilterBank | Lasso:
    if isinstance(encoder, Lasso):
        return replace(encoder, bases=encoder.bases[indices])
    assert isinstance(encoder, FilterBank)
    return replace(encoder, weights=encoder.weights[indices])
