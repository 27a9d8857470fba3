"""PCANet in floating point, as Chan, Jia, Gao, Lu, Zeng and Ma published it in 2015."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, override

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from patchwire.errors import InputError
from patchwire.model.kernels.features import pool_histograms
from patchwire.model.kernels.filtering import filter_and_hash_real
from patchwire.model.methods.patch_window import create_patch_window
from patchwire.model.methods.transformer import (
    ImageTransformer,
    compute_responses,
    convert_to_filters,
    convert_to_images,
    map_batches,
)
from patchwire.model.recipe import apply_settings
from patchwire.model.stages import SignHash, TensorSpec, Window
from patchwire.model.training.pca import (
    compute_leading_filters,
    compute_patch_moments,
    remove_channel_means,
)

from .geometry import check_filter_count, create_pooling_stages
from .recipe import PCANetRecipe

# A response under this fraction of the largest possible one is rounding error, and counts as 0.
_ROUNDING_TOLERANCE = 2.0**-46


@dataclass(frozen=True)
class _Bank:
    window: Window
    filters: np.ndarray  # (count, taps), each without its mean

    @property
    def output(self) -> TensorSpec:
        spec = self.window.output
        return replace(spec, depth=spec.depth // self.window.taps * len(self.filters))


class PCANet(ImageTransformer):
    """One or two stages of PCA filters, a hash of their signs, and histograms of blocks.

    ``patch_sizes`` and ``n_filters`` have a value for each stage. ``block_size`` is (rows,
    columns). ``pyramid`` lists the levels of a spatial pyramid, or is empty for none.

    After ``fit``, ``filters_`` is a list with an array (filters, k, k, channels) for each stage.
    It may also be assigned.
    """

    def __init__(
        self,
        patch_sizes: Sequence[int] = (7, 7),
        n_filters: Sequence[int] = (8, 8),
        block_size: Sequence[int] = (7, 7),
        overlap: float = 0.5,
        pyramid: Sequence[int] = (),
    ) -> None:
        self.patch_sizes = patch_sizes
        self.n_filters = n_filters
        self.block_size = block_size
        self.overlap = overlap
        self.pyramid = pyramid

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each stage's filters from every patch of the images ``X``."""
        images, recipe = convert_to_images(X), self._create_recipe()
        banks: list[_Bank] = []
        spec = TensorSpec.from_image_shape(*images.shape[1:])
        for size, count in zip(
            recipe.get_stage_values("patch_sizes"), recipe.n_filters, strict=True
        ):
            window = create_patch_window(spec, 1 if banks else spec.depth, "patch_sizes", size)
            check_filter_count(window, count, is_last_stage=len(banks) + 1 == len(recipe.n_filters))
            compute_moments = partial(_sum_moments, banks, replace(window, padding=(0, 0)))
            moments = sum(map_batches(compute_moments, images, spec.size, "Learning filters"))
            filters = compute_leading_filters(np.divide(moments, len(images)), count)
            banks.append(_Bank(window, remove_channel_means(filters, window.channels)))
            spec = banks[-1].output
        create_pooling_stages(spec, recipe)
        self.filters_ = [
            bank.filters.reshape(-1, *bank.window.size, bank.window.channels) for bank in banks
        ]
        self._record_shape(images)
        return self

    def transform(self, X: Any) -> sparse.csr_matrix:
        """Return a row of features for each image, in the order of the authors' code.

        Slowest first, that is (bin, map, block) with blocks running down columns, or, with a
        pyramid, (cell, map, bin) with each level's cells running along rows.
        """
        return self._compute_features(self._validate_images(X))

    @override
    def _compute_features(self, images: np.ndarray) -> sparse.csr_matrix:
        banks = self._create_banks(images)
        recipe = replace(
            self._create_recipe(), n_filters=tuple(len(bank.filters) for bank in banks)
        )
        sign_hash, histogram, pyramids = create_pooling_stages(banks[-1].output, recipe)
        bin_count = sign_hash.output.high + 1

        def compute_batch(batch: np.ndarray) -> sparse.csr_matrix:
            codes = _compute_codes(banks, sign_hash, batch)
            if pyramids:
                pooled = pool_histograms(histogram, pyramids[0], codes)
                by_cell = pooled.reshape(
                    len(batch), bin_count, sign_hash.output.depth, -1
                ).swapaxes(1, 3)
                rows = sparse.csr_matrix(by_cell.reshape(len(batch), -1)).astype(np.float64)
                norms = np.sqrt(np.add.reduceat(rows.data**2, rows.indptr[:-1]))
                rows.data /= norms.repeat(np.diff(rows.indptr))
                return rows
            rows = sparse.csr_matrix(histogram.compute(codes))
            # Every entry is a 1, so sorting the indices alone is enough, and is much faster.
            rows.indices.reshape(len(batch), -1).sort(axis=1)
            rows.has_sorted_indices = True
            rows.sum_duplicates()
            return rows * (bin_count / histogram.output.high)

        parts = map_batches(compute_batch, images, banks[-1].output.size, "Extracting features")
        return sparse.vstack(list(parts), format="csr")

    def compute_codes(self, X: Any) -> np.ndarray:
        """Return the hashed signs (n, maps, rows, columns), with a map per first-stage filter."""
        images = self._validate_images(X)
        banks = self._create_banks(images)
        sign_hash = SignHash(banks[-1].output, len(banks[-1].filters))
        spec = sign_hash.output
        codes, offset = np.empty((len(images), *spec.shape), spec.dtype), 0
        for part in map_batches(
            partial(_compute_codes, banks, sign_hash), images, spec.size, "Hashing"
        ):
            codes[offset : (offset := offset + len(part))] = part
        return np.moveaxis(codes, -1, 1)

    def _create_recipe(self) -> PCANetRecipe:
        values = {key: np.asarray(value).tolist() for key, value in self.get_params().items()}
        return apply_settings(PCANetRecipe(), values)

    def _create_banks(self, images: np.ndarray) -> list[_Bank]:
        check_is_fitted(self, "filters_")
        if not 1 <= len(self.filters_) <= 2:
            raise InputError("filters_ must be a list of one or two arrays.")
        banks: list[_Bank] = []
        spec = TensorSpec.from_image_shape(*images.shape[1:])
        for index, values in enumerate(self.filters_):
            channels = 1 if index else spec.depth
            filters = convert_to_filters(values, f"filters_[{index}]", channels)
            window = create_patch_window(spec, channels, "patch_sizes", filters.shape[1])
            banks.append(
                _Bank(window, remove_channel_means(filters.reshape(len(filters), -1), channels))
            )
            spec = banks[-1].output
        return banks


def _compute_maps(banks: list[_Bank], values: np.ndarray) -> np.ndarray:
    for bank in banks:
        values = compute_responses(bank.window, bank.filters, values)
    return values


def _sum_moments(banks: list[_Bank], window: Window, images: np.ndarray) -> np.ndarray:
    return len(images) * compute_patch_moments(window, _compute_maps(banks, images))


def _compute_codes(banks: list[_Bank], sign_hash: SignHash, images: np.ndarray) -> np.ndarray:
    """Hash the signs of the last responses. A constant patch must give a code of 0."""
    gain = np.prod([np.abs(bank.filters).sum(axis=1).max() for bank in banks])
    *earlier_banks, last = banks
    return filter_and_hash_real(
        last.window,
        last.filters,
        sign_hash,
        _compute_maps(earlier_banks, images),
        _ROUNDING_TOLERANCE * 255 * gain,
    )
