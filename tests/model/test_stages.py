"""The golden model against worked examples, and against a scalar reference of each stage."""

from itertools import pairwise, product

import numpy as np
import pytest

from patchwire.errors import InputError
from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import (
    BlockHistogram,
    ExtremaPool,
    FilterBank,
    Linear,
    Pyramid,
    Rescale,
    SignHash,
    TensorSpec,
    Window,
    convert_to_dense,
)
from support import factories
from support.random_designs import create_random_plan


def compute_reference(stage, image):
    """Compute ``stage`` for one int64 image (rows, columns, depth), value by value."""
    output = np.zeros(stage.output.shape, np.int64)
    for row, column, index in np.ndindex(output.shape):
        match stage:
            case Rescale():
                exact = image[row, column, index] / 2 ** stage.shifts[index] + 0.5 * stage.nearest
                value = min(max(np.floor(exact), stage.low), stage.high)
            case Window():
                shape = (image.shape[2] // stage.channels, *stage.size, stage.channels)
                map_index, tap_row, tap_column, channel = np.unravel_index(index, shape)
                y = row * stage.stride[0] + tap_row - stage.padding[0]
                x = column * stage.stride[1] + tap_column - stage.padding[1]
                inside = 0 <= y < image.shape[0] and 0 <= x < image.shape[1]
                value = image[y, x, map_index * stage.channels + channel] if inside else 0
            case FilterBank():
                map_index, filter_index = divmod(index, len(stage.weights))
                window = image[row, column].reshape(-1, stage.weights.shape[1])[map_index]
                value = sum(window * stage.weights[filter_index])
            case SignHash():
                responses = image[row, column].reshape(-1, stage.bits)[index]
                value = int("".join("01"[int(response > 0)] for response in responses), 2)
            case BlockHistogram():
                map_index, block = divmod(index, stage.block_count)
                x, y = list(product(stage.get_block_starts(1), stage.get_block_starts(0)))[block]
                codes = image[y : y + stage.block[0], x : x + stage.block[1], map_index]
                value = (codes == column).sum()
            case Pyramid():
                map_index, cell = divmod(index, len(stage.cells))
                counts = [image[0, column, map_index * stage.blocks + b] for b in stage.cells[cell]]
                value = max(counts, default=0)
            case ExtremaPool():
                height, width = stage.region
                region = image[row * height :, column * width :, index // 2][:height, :width]
                value = region.min() if index % 2 else region.max()
            case Linear():
                value = sum(image.ravel() * stage.weights[:, index])
                value += 0 if stage.bias is None else stage.bias[index]
        output[row, column, index] = value
    return output


@pytest.mark.parametrize("seed", range(25))
def test_every_stage_matches_reference_loops_and_its_range(seed):
    pipeline = create_random_plan(seed).pipeline
    images = factories.create_test_images(pipeline.input_spec, 3, np.random.default_rng(seed))
    expected = images[seed % 3].astype(np.int64)
    for stage, values in zip(pipeline.stages, pipeline.trace_stages(images), strict=True):
        expected = compute_reference(stage, expected)
        assert stage.output.low <= expected.min() <= expected.max() <= stage.output.high
        np.testing.assert_array_equal(convert_to_dense(values, stage.output)[seed % 3], expected)


@pytest.mark.parametrize("seed", range(10))
def test_pointwise_stages_compute_any_crop_of_their_input(seed):
    pipeline = create_random_plan(seed).pipeline
    images = factories.create_test_images(pipeline.input_spec, 2, np.random.default_rng(seed))
    inputs = pairwise([pipeline.validate_images(images), *pipeline.trace_stages(images)])
    for stage, (values, expected) in zip(pipeline.stages, inputs, strict=True):
        if stage.is_pointwise and isinstance(values, np.ndarray):
            np.testing.assert_array_equal(stage.compute(values[:, -1:, :2]), expected[:, -1:, :2])


def test_rescale_rounds_halves_up_and_saturates():
    values = np.array([-9, -6, -2, -1, 2, 5, 6, 40]).reshape(1, 1, -1, 1)
    spec = TensorSpec(1, 8, 1, -9, 40)
    assert Rescale(spec, (2,), -2, 3).compute(values).ravel().tolist() == [
        -2,
        -2,
        -1,
        -1,
        0,
        1,
        1,
        3,
    ]
    nearest = Rescale(spec, (2,), -2, 3, nearest=True)
    assert nearest.compute(values).ravel().tolist() == [-2, -1, 0, 0, 1, 1, 2, 3]


def test_zero_is_not_positive_and_the_first_filter_is_the_top_bit():
    assert (
        SignHash(TensorSpec(1, 1, 3, -5, 5), 3).compute(np.array([[[[4, 0, -1]]]])).item() == 0b100
    )


def test_sums_too_wide_for_single_precision_stay_exact():
    weights = np.full((1, 1025), 32767)
    windows = np.full((1, 1, 1, 1025), 255)
    assert (
        FilterBank(TensorSpec(1, 1, 1025, 0, 255), weights).compute(windows).item()
        == 1025 * 32767 * 255
    )


def test_score_range_depends_on_weight_format_not_values():
    spec = TensorSpec(1, 1, 4, 0, 9)
    zeros, largest = (Linear(spec, np.full((4, 2), value), 3) for value in (0, -4))
    assert zeros.output == largest.output
    assert largest.compute(np.full((1, 4), 9)).min() == largest.output.low


def test_batches_match_single_images():
    pipeline = factories.create_small_pcanet()
    images = factories.create_test_images(pipeline.input_spec, 150, np.random.default_rng(0))
    expected = [pipeline.compute(image[None])[0] for image in images[::7]]
    np.testing.assert_array_equal(pipeline.compute(images)[::7], expected)


@pytest.mark.parametrize(
    ("create_invalid", "message"),
    [
        (lambda spec: Window(spec, (9, 3)), "does not fit"),
        (lambda spec: Window(spec, (3, 3), stride=(0, 1)), "stride"),
        (lambda spec: ExtremaPool(spec, (9, 2)), "regions"),
        (lambda spec: BlockHistogram(spec, (9, 9), (1, 1)), "block"),
        (lambda spec: Linear(spec, np.full((64, 2), 4), 3), "3 bits"),
        (lambda spec: Pipeline((Window(spec, (3, 3)),)), "rescaling"),
        (lambda spec: factories.create_small_pcanet().compute(np.zeros((1, 8, 8))), "uint8"),
    ],
)
def test_invalid_stage_error_names_the_parameter(create_invalid, message):
    with pytest.raises(InputError, match=message):
        create_invalid(TensorSpec.from_image_shape(8, 8))
