"""Factories for pipelines with random weights, which need no training."""

import numpy as np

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
)
from patchwire.model.stages.linear import get_weight_range

type RandomGenerator = np.random.Generator


def create_pixel_pipeline(shape: tuple[int, int, int], bits: int) -> Pipeline:
    input_spec = TensorSpec.from_image_shape(*shape)
    return Pipeline((Rescale(input_spec, (8 - bits,) * input_spec.depth, 0, 2**bits - 1),))


def append_filters(
    pipeline: Pipeline,
    rng: RandomGenerator,
    filter_count: int,
    size: tuple[int, int],
    stride: tuple[int, int] = (1, 1),
    padded: bool = True,
    tap_bits: int = 3,
) -> Pipeline:
    """Append a window and a bank. The first bank spans all channels; later ones filter each map."""
    channels = pipeline.output.depth if len(pipeline.stages) == 1 else 1
    padding = ((size[0] - 1) // 2, (size[1] - 1) // 2) if padded else (0, 0)
    window = Window(pipeline.output, size, stride, padding, channels)
    max_tap = 2 ** (tap_bits - 1) - 1
    weights = rng.integers(-max_tap, max_tap + 1, (filter_count, window.taps))
    weights[0, 0], weights[-1, -1] = max_tap, -max_tap
    return pipeline.append_stage(window).append_stage(FilterBank(window.output, weights))


def append_rescale(pipeline: Pipeline, rng: RandomGenerator, bits: int = 4) -> Pipeline:
    input_spec = pipeline.output
    shifts = rng.integers(0, 2, input_spec.depth) + max(input_spec.bits - bits - 2, 0)
    limit = 2 ** (bits - 1)
    return pipeline.append_stage(
        Rescale(input_spec, tuple(shifts.tolist()), -limit, limit - 1, bool(rng.integers(2)))
    )


def append_histogram(
    pipeline: Pipeline,
    bits: int,
    block: tuple[int, int],
    stride: tuple[int, int],
    levels: tuple[int, ...] = (),
) -> Pipeline:
    pipeline = pipeline.append_stage(SignHash(pipeline.output, bits))
    histogram = BlockHistogram(pipeline.output, block, stride)
    pipeline = pipeline.append_stage(histogram)
    return pipeline.append_stage(Pyramid.from_histogram(histogram, levels)) if levels else pipeline


def append_classifier(
    pipeline: Pipeline,
    rng: RandomGenerator,
    class_count: int = 3,
    bits: int = 3,
    bias: bool = False,
) -> Pipeline:
    weights = rng.choice(get_weight_range(bits), (pipeline.output.size, class_count))
    biases = (
        rng.integers(-1, 2, class_count) * rng.integers(pipeline.output.high + 1) if bias else None
    )
    return pipeline.append_stage(Linear(pipeline.output, weights, bits, biases))


def create_small_pcanet(seed: int = 0, shape: tuple[int, int, int] = (8, 8, 1)) -> Pipeline:
    rng = np.random.default_rng(seed)
    pipeline = append_rescale(append_filters(create_pixel_pipeline(shape, 4), rng, 2, (3, 3)), rng)
    pipeline = append_histogram(append_filters(pipeline, rng, 3, (3, 3)), 3, (4, 4), (4, 4))
    return append_classifier(pipeline, rng)


def create_small_sparse(seed: int = 0, shape: tuple[int, int, int] = (8, 8, 1)) -> Pipeline:
    rng = np.random.default_rng(seed)
    pipeline = append_rescale(
        append_filters(create_pixel_pipeline(shape, 4), rng, 4, (3, 3)), rng, 5
    )
    pipeline = pipeline.append_stage(ExtremaPool(pipeline.output, (2, 2)))
    return append_classifier(pipeline, rng, bits=4, bias=True)


def create_test_images(input_spec: TensorSpec, count: int, rng: RandomGenerator) -> np.ndarray:
    """Return uniform and binary noise, alternately. Image 2 is white and image 4 is black."""
    images = rng.integers(256, size=(count, *input_spec.shape), dtype=np.uint8)
    images[1::2] = np.where(images[1::2] > 127, 255, 0)
    images[2:3], images[4:5] = 255, 0
    return images
