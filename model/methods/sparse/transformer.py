"""Sparse coding with local extrema in floating point, after Labusch, Barth and Martinetz (2008)."""

from dataclasses import replace
from typing import Any, Self, override

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from patchwire.errors import InputError
from patchwire.model.methods.transformer import (
    ImageTransformer,
    compute_responses,
    convert_to_filters,
    convert_to_images,
    map_batches,
)
from patchwire.model.recipe import apply_settings
from patchwire.model.stages import TensorSpec
from patchwire.model.stages.lasso_solver import compute_lasso_codes
from patchwire.model.training.pca import remove_channel_means

from .dictionary import create_averaging_filters, learn_dictionary, sample_patches
from .geometry import create_basis_window, create_extrema_pool
from .recipe import SparseRecipe


class SparseCoding(ImageTransformer):
    """A learned dictionary of patches, and the extrema of its coefficients in each region.

    With ``encoding="lasso"`` a position's coefficients a minimise ½‖a·bases − p‖² +
    ``penalty``·255·‖a‖₁ for its mean-removed patch p; with ``"filter"`` they are the patch's
    correlation with each basis. Only every ``stride``-th position is used, and with ``average``
    its value is the mean of the ``stride``×``stride`` positions that start there.

    After ``fit``, ``dictionary_`` is an array (bases, k, k, channels). It may also be assigned.
    """

    def __init__(
        self,
        patch_size: int = 13,
        n_bases: int = 169,
        regions: int = 3,
        stride: int = 1,
        encoding: str = "filter",
        average: bool = False,
        penalty: float = 0.5,
        random_state: Any = 0,
    ) -> None:
        self.patch_size = patch_size
        self.n_bases = n_bases
        self.regions = regions
        self.stride = stride
        self.encoding = encoding
        self.average = average
        self.penalty = penalty
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the dictionary from patches at random positions in the images ``X``."""
        images, recipe = convert_to_images(X), self._create_recipe()
        window = create_basis_window(TensorSpec.from_image_shape(*images.shape[1:]), recipe)
        create_extrema_pool(window.output, recipe.regions)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        patches = sample_patches(images, recipe.patch_size, rng)
        bases = learn_dictionary(patches, recipe.n_bases, 255 * recipe.penalty, rng)
        self.dictionary_ = bases.reshape(len(bases), recipe.patch_size, recipe.patch_size, -1)
        self._record_shape(images)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return features in grey levels, by region (row by row), basis, then (max, min)."""
        return self._compute_features(self._validate_images(X))

    @override
    def _compute_features(self, images: np.ndarray) -> np.ndarray:
        dictionary = self._validate_dictionary(images.shape[3])
        recipe = replace(self._create_recipe(), patch_size=dictionary.shape[1])
        window = create_basis_window(TensorSpec.from_image_shape(*images.shape[1:]), recipe)
        pool = create_extrema_pool(replace(window.output, depth=len(dictionary)), recipe.regions)
        bases = dictionary.reshape(len(dictionary), -1)
        if recipe.average:
            bases = create_averaging_filters(bases, recipe.patch_size, recipe.stride)

        def compute_batch(batch: np.ndarray) -> np.ndarray:
            if recipe.encoding == "filter":
                maps = compute_responses(window, bases, batch)
            else:
                patches = window.view_windows(batch, np.float64).reshape(-1, *dictionary.shape[1:])
                maps = self.encode(patches).reshape(len(batch), *pool.input_spec.shape)
            return pool.compute(maps).reshape(len(batch), -1)

        result, offset = np.empty((len(images), pool.output.size)), 0
        max_size = max(pool.input_spec.size, window.output.size)
        for part in map_batches(compute_batch, images, max_size, "Extracting features"):
            result[offset : (offset := offset + len(part))] = part
        return result

    def encode(self, patches: Any) -> np.ndarray:
        """Return the lasso codes (n, bases) of patches (n, k, k[, channels]), in grey levels.

        The optimality conditions hold to within 10⁻⁴ of the penalty.
        """
        bases = self._validate_dictionary()
        rows = self._centre_patches(patches)
        return compute_lasso_codes(
            rows, bases.reshape(len(bases), -1), 255 * self._create_recipe().penalty
        )

    def decode(self, codes: Any) -> np.ndarray:
        """Return the mean-removed patches (n, k, k, channels) that codes (n, bases) represent."""
        bases, codes = self._validate_dictionary(), np.asarray(codes, np.float64)
        if codes.shape[-1:] != (len(bases),):
            raise InputError(f"Codes must have the shape (n, {len(bases)}), not {codes.shape}.")
        return np.tensordot(codes, bases, 1)

    def reconstruct(self, patches: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the patches reconstructed from their codes and means, and each RMS error."""
        centred = self._centre_patches(patches)
        errors = self.decode(self.encode(patches)).reshape(centred.shape) - centred
        reconstructed = patches + errors.reshape(np.shape(patches))
        return reconstructed, np.sqrt(np.square(errors).mean(axis=1))

    def _create_recipe(self) -> SparseRecipe:
        settings = {key: value for key, value in self.get_params().items() if key != "random_state"}
        return apply_settings(
            SparseRecipe(), {k: np.asarray(v).tolist() for k, v in settings.items()}
        )

    def _validate_dictionary(self, channels: int | None = None) -> np.ndarray:
        check_is_fitted(self, "dictionary_")
        return convert_to_filters(
            self.dictionary_, "dictionary_", channels or np.shape(self.dictionary_)[-1]
        )

    def _centre_patches(self, patches: Any) -> np.ndarray:
        array, shape = np.asarray(patches, np.float64), self._validate_dictionary().shape[1:]
        if (*array.shape[1:], 1)[:3] != shape or array.ndim > 4 or not np.isfinite(array).all():
            raise InputError(
                f"Patches must be finite numbers, each of shape {shape}, not {array.shape[1:]}."
            )
        return remove_channel_means(array.reshape(len(array), -1), shape[2])
