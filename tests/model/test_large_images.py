"""Memory is bounded for one large image, and row bands change no value."""

import tracemalloc

import numpy as np
import pytest

from patchwire.errors import InputError
from patchwire.model import batches, limits, load_model, load_recipe, save_model, train
from patchwire.model.data import from_arrays
from patchwire.model.model import Model
from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import (
    BlockHistogram,
    FilterBank,
    Linear,
    Rescale,
    SignHash,
    TensorSpec,
    Window,
)
from patchwire.model.training.pca import compute_patch_moments

MAX_PEAK_BYTES = 2**27


def create_images(count, *shape):
    return np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)


def create_pipeline(shape, filter_count, size, stride=(1, 1), padding=(0, 0)):
    pixels = Rescale(TensorSpec.from_image_shape(*shape), (4,) * shape[2], 0, 15)
    window = Window(pixels.output, size, stride, padding)
    weights = np.random.default_rng(0).integers(-2, 3, (filter_count, window.taps))
    bank = FilterBank(window.output, weights)
    return Pipeline((pixels, window, bank, SignHash(bank.output, 8)))


def measure_peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_golden_model_memory_is_bounded_at_the_size_limit():
    shape = (limits.MAX_IMAGE_SIDE, limits.MAX_IMAGE_SIDE, 1)
    pipeline = create_pipeline(shape, 64, (3, 3))
    assert measure_peak_bytes(pipeline.compute_batch, create_images(1, *shape)) < MAX_PEAK_BYTES


def test_patch_moments_memory_is_bounded_at_the_size_limit():
    images = create_images(1, limits.MAX_IMAGE_SIDE, limits.MAX_IMAGE_SIDE, 1)
    window = Window(TensorSpec.from_image_shape(*images.shape[1:]), (7, 7))
    assert measure_peak_bytes(compute_patch_moments, window, images) < MAX_PEAK_BYTES


@pytest.mark.parametrize("values_per_band", [1, 1000, 2500])
@pytest.mark.parametrize(
    "geometry", [((3, 3), (1, 1), (1, 1)), ((5, 2), (2, 3), (2, 0)), ((2, 4), (3, 1), (0, 1))]
)
def test_row_bands_change_no_value(monkeypatch, values_per_band, geometry):
    images, pipeline = create_images(3, 23, 17, 2), create_pipeline((23, 17, 2), 8, *geometry)
    *_, expected_codes = pipeline.trace_stages(images)
    expected_moments = compute_patch_moments(pipeline.stages[1], images)
    monkeypatch.setattr(batches, "_VALUES_PER_BAND", values_per_band)
    np.testing.assert_array_equal(pipeline.compute_batch(images), expected_codes)
    np.testing.assert_array_equal(
        compute_patch_moments(pipeline.stages[1], images), expected_moments
    )


def test_model_with_eight_maps_of_7x7_patches_loads_at_the_size_limit(tmp_path):
    shape = (limits.MAX_IMAGE_SIDE, limits.MAX_IMAGE_SIDE, 8)
    pipeline = create_pipeline(shape, 8, (7, 7), padding=(3, 3))
    pipeline = pipeline.append_stage(BlockHistogram(pipeline.output, shape[:2], shape[:2]))
    pipeline = pipeline.append_stage(
        Linear(pipeline.output, np.ones((pipeline.output.size, 2), "i1"), 2)
    )
    save_model(Model(pipeline, ("a", "b")), tmp_path / "model.npz")
    assert load_model(tmp_path / "model.npz").pipeline.input_spec.shape == shape


@pytest.mark.parametrize("recipe", ["pcanet", "sparse"])
def test_train_rejects_a_stage_that_load_model_would_reject(monkeypatch, recipe):
    data = from_arrays(create_images(10, 32, 32), np.arange(10) % 2).training()
    monkeypatch.setattr(limits, "MAX_STAGE_VALUE_COUNT", 10_000)
    with pytest.raises(InputError, match="smaller --size"):
        train(data, load_recipe(recipe))
