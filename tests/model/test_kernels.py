"""Training's fast features must equal the golden model's."""

import numpy as np
import pytest

from patchwire.model.kernels.features import (
    compute_feature_matrix,
    convert_to_stage_order,
    run_stages,
)
from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import (
    BlockHistogram,
    ExtremaPool,
    FilterBank,
    Pyramid,
    Rescale,
    SignHash,
    TensorSpec,
    Window,
    convert_to_dense,
)


def create_random_pipeline(rng, pooling):
    def draw_pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    def append_filters(pipeline, channels, max_tap):
        size = draw_pair(1, 4)
        padding = tuple(int(rng.integers((side + 1) // 2)) for side in size)
        window = Window(pipeline.output, size, draw_pair(1, 2), padding, channels)
        taps = rng.integers(-max_tap, max_tap + 1, (rng.integers(1, 10), window.taps))
        return pipeline.append_stage(window).append_stage(FilterBank(window.output, taps))

    def append_rescale(pipeline):
        shifts = tuple(rng.integers(6, size=pipeline.output.depth).tolist())
        return pipeline.append_stage(Rescale(pipeline.output, shifts, -32, 31, nearest=True))

    image_spec = TensorSpec.from_image_shape(*draw_pair(19, 24), int(rng.choice([1, 3])))
    pipeline = Pipeline((Rescale(image_spec, (0,) * image_spec.depth, 0, 255),))
    pipeline = append_filters(pipeline, image_spec.depth, rng.choice([1, 100]))
    if rng.integers(2):
        pipeline = append_filters(append_rescale(pipeline), 1, 2)
    if pooling == "extrema":
        pipeline = append_rescale(pipeline) if rng.integers(2) else pipeline
        return pipeline.append_stage(ExtremaPool(pipeline.output, draw_pair(1, 3)))
    pipeline = pipeline.append_stage(SignHash(pipeline.output, len(pipeline.stages[-1].weights)))
    histogram = BlockHistogram(pipeline.output, draw_pair(1, 3), draw_pair(1, 3))
    pipeline = pipeline.append_stage(histogram)
    return (
        pipeline.append_stage(Pyramid.from_histogram(histogram, (2, 1)))
        if pooling == "pyramid"
        else pipeline
    )


def create_random_case(seed, pooling):
    rng = np.random.default_rng(seed)
    pipeline = create_random_pipeline(rng, pooling)
    images = rng.integers(256, size=(5, *pipeline.input_spec.shape), dtype=np.uint8)
    images[0], images[1] = 255, 255 * (images[1] > 127)
    return rng, pipeline, images


@pytest.mark.parametrize("pooling", ["extrema", "histogram", "pyramid"])
def test_fused_stages_equal_the_golden_model(pooling):
    for seed in range(15):
        _, pipeline, images = create_random_case(seed, pooling)
        actual = convert_to_dense(run_stages(pipeline, images), pipeline.output)
        np.testing.assert_array_equal(actual.reshape(5, -1), pipeline.compute(images))


@pytest.mark.parametrize("pooling", ["histogram", "pyramid"])
@pytest.mark.parametrize("class_count", [2, 16, 19])
def test_compact_rows_multiply_like_their_counts(class_count, pooling):
    rng, pipeline, images = create_random_case(class_count, pooling)
    counts, rows = pipeline.compute(images).astype(float), compute_feature_matrix(pipeline, images)
    weights = rng.integers(-9, 10, (pipeline.output.size, class_count))
    coefficients = rng.integers(-9, 10, (class_count, 2))
    np.testing.assert_array_equal(
        rows @ weights, counts @ convert_to_stage_order(pipeline, weights)
    )
    gradient = (coefficients @ rows[np.array([3, 1])]).T
    np.testing.assert_array_equal(
        convert_to_stage_order(pipeline, gradient).T, coefficients @ counts[[3, 1]]
    )
    squares = convert_to_stage_order(pipeline, rows.compute_mean_squares())
    np.testing.assert_allclose(squares, np.square(counts).mean(axis=0), rtol=1e-6)
