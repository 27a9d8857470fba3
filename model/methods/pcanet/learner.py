"""PCANet's integer stages, up to its features."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import override

import numpy as np

from patchwire.model.limits import check_stage_size
from patchwire.model.methods.patch_window import create_patch_window
from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import FilterBank, Rescale, Stage, TensorSpec, Window
from patchwire.model.training.augmentation import Augmentation
from patchwire.model.training.calibration import (
    append_rescale,
    create_pixel_pipeline,
    sample_outputs,
)
from patchwire.model.training.colour_filters import create_centre_taps
from patchwire.model.training.filter_quantisation import quantise_filters
from patchwire.model.training.learner import Learner
from patchwire.model.training.pca import compute_leading_filters, compute_patch_moments

from .geometry import check_filter_count, create_pooling_stages
from .recipe import PCANetRecipe
from .selection import Selection, compute_probe_loss, search_swaps

_UNCLIPPED_FRACTION = 0.99
_MAX_SAMPLE_TAP_COUNT = 2**27
_MIN_SELECTION_IMAGE_COUNT = 24

# Returns a stage's taps, given its index, the pipeline before it and its window.
type _GetTaps = Callable[[int, Pipeline, Window], np.ndarray]


class PCANetLearner(Learner[PCANetRecipe]):
    """Learns each stage's filters as the principal components of its input's patches."""

    has_bias = False

    @override
    def adapt_recipe(self, recipe: PCANetRecipe) -> PCANetRecipe:
        rows, columns, channels = self.image_spec.shape
        max_size = max(min(rows, columns) // 3 | 1, 3)
        sizes = tuple(min(size, max_size) for size in recipe.get_stage_values("patch_sizes"))
        recipe = recipe.override_defaults(patch_sizes=sizes)
        sizes = recipe.get_stage_values("patch_sizes")
        ranks = [(size**2 - 1) * depth for size, depth in zip(sizes, (channels, 1), strict=False)]
        recipe = recipe.override_defaults(
            n_filters=tuple(map(min, recipe.n_filters, ranks, strict=False))
        )
        if not isinstance(recipe.padding, str):
            max_padding = [(size - 1) // 2 for size in sizes]
            padding = map(min, recipe.get_stage_values("padding"), max_padding, strict=False)
            recipe = recipe.override_defaults(padding=tuple(padding))
        first_maps = _create_window(recipe, 0, self.image_spec).output
        if len(sizes) > 1 and min(first_maps.rows, first_maps.columns) < sizes[1]:
            recipe = recipe.override_defaults(strides=(1,), padding="same")
        if not isinstance(recipe.block_size, str):
            shape = self._get_response_spec(recipe).shape
            recipe = recipe.override_defaults(
                block_size=tuple(map(min, recipe.block_size, shape, strict=False))
            )
        return recipe

    @override
    def get_feature_spec(self, recipe: PCANetRecipe) -> TensorSpec:
        return _list_pooling_stages(recipe, self._get_response_spec(recipe))[-1].output

    @override
    def learn_features(self, recipe: PCANetRecipe) -> Pipeline:
        return self._learn_banks(recipe, recipe.n_filters)[0]

    @override
    def select_filters(
        self, recipe: PCANetRecipe, features: Pipeline, is_usable: Callable[[Pipeline], bool]
    ) -> Pipeline:
        """Swap leading filters for other ``candidates`` while that lowers the validation loss."""
        counts = tuple(
            map(max, recipe.get_stage_values("candidates"), recipe.n_filters, strict=False)
        )
        if counts == recipe.n_filters or len(self.labels) < _MIN_SELECTION_IMAGE_COUNT:
            return features
        _, banks = self._learn_banks(recipe, counts)
        augmentation = Augmentation.from_recipe(recipe)

        def create_features(selection: Selection) -> Pipeline:
            return self._create_pipeline(recipe, lambda i, *_: banks[i][list(selection[i])])

        def compute_loss(selection: Selection) -> float:
            if not is_usable(candidate := create_features(selection)):
                return np.inf
            return compute_probe_loss(candidate, self.images, self.labels, augmentation, self.seed)

        leading = tuple(tuple(range(count)) for count in recipe.n_filters)
        return create_features(search_swaps(leading, list(map(len, banks)), compute_loss))

    @override
    def substitute_filters(
        self, recipe: PCANetRecipe, features: Pipeline, taps: np.ndarray
    ) -> Pipeline:
        banks = [stage.weights.copy() for stage in features.stages if isinstance(stage, FilterBank)]

        def get_taps(index: int, _: Pipeline, window: Window) -> np.ndarray:
            if index == 0:
                banks[0][-len(taps) :] = taps
            else:
                # A second-stage filter of one tap hashes the sign of each first-stage map.
                banks[1][-1] = create_centre_taps(window, np.ones(1), max_tap=1)
            return banks[index]

        return self._create_pipeline(recipe, get_taps)

    def _get_response_spec(self, recipe: PCANetRecipe) -> TensorSpec:
        spec = self.image_spec
        for index, count in enumerate(recipe.n_filters):
            window = _create_window(recipe, index, spec)
            spec = replace(window.output, depth=spec.depth // window.channels * count)
        return spec

    def _learn_banks(
        self, recipe: PCANetRecipe, counts: Sequence[int]
    ) -> tuple[Pipeline, list[np.ndarray]]:
        """Return the pipeline of the leading filters, and up to ``counts`` filters per stage."""
        banks: list[np.ndarray] = []

        def learn_taps(index: int, pipeline: Pipeline, window: Window) -> np.ndarray:
            check_stage_size(window.output.size // window.taps * max(window.taps, counts[index]))
            unpadded = replace(window, stride=(1, 1), padding=(0, 0))
            images = self.images[: max(_MAX_SAMPLE_TAP_COUNT // unpadded.output.size, 1)]
            gains = _compute_map_gains(pipeline) if index else np.ones(1)
            moments = compute_patch_moments(unpadded, sample_outputs(pipeline, images) / gains)
            taps = quantise_filters(
                compute_leading_filters(moments, min(counts[index], window.taps - window.channels)),
                moments,
                window.channels,
                recipe.get_stage_values("tap_bits")[index],
                recipe.get_stage_values("taps")[index],
            )
            banks.append(taps)
            return taps[: recipe.n_filters[index]]

        return self._create_pipeline(recipe, learn_taps), banks

    def _create_pipeline(self, recipe: PCANetRecipe, get_taps: _GetTaps) -> Pipeline:
        pipeline, counts = create_pixel_pipeline(self.images, recipe.pixel_bits), []
        for index in range(len(recipe.n_filters)):
            if index:
                responses = sample_outputs(pipeline, self.images[:256]).reshape(
                    -1, pipeline.output.depth
                )
                pipeline = append_rescale(pipeline, responses, recipe.map_bits, _UNCLIPPED_FRACTION)
            window = _create_window(recipe, index, pipeline.output)
            bank = FilterBank(window.output, get_taps(index, pipeline, window))
            pipeline = pipeline.append_stage(window).append_stage(bank)
            counts.append(len(bank.weights))
        pooling = _list_pooling_stages(replace(recipe, n_filters=tuple(counts)), pipeline.output)
        return Pipeline((*pipeline.stages, *pooling))


def _compute_map_gains(pipeline: Pipeline) -> np.ndarray:
    """Return the scale of each rescaled map, relative to that of a filter of unit length."""
    *_, bank, rescale = pipeline.stages
    assert isinstance(bank, FilterBank) and isinstance(rescale, Rescale)
    return np.linalg.norm(bank.weights, axis=1) / np.exp2(rescale.shifts)


def _create_window(recipe: PCANetRecipe, index: int, input_spec: TensorSpec) -> Window:
    window = create_patch_window(
        input_spec,
        1 if index else input_spec.depth,
        "patch_sizes",
        recipe.get_stage_values("patch_sizes")[index],
        recipe.get_stage_values("strides")[index],
        None if recipe.padding == "same" else recipe.get_stage_values("padding")[index],
    )
    check_filter_count(window, recipe.n_filters[index], index == len(recipe.n_filters) - 1)
    return window


def _list_pooling_stages(recipe: PCANetRecipe, response_spec: TensorSpec) -> tuple[Stage, ...]:
    sign_hash, histogram, pyramids = create_pooling_stages(response_spec, recipe)
    return sign_hash, histogram, *pyramids
