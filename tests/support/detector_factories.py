"""Factories for tiny detectors with random weights, which need no training."""

import numpy as np

from patchwire.model.model import Model
from patchwire.model.pipeline import Pipeline
from patchwire.model.stages import ExtremaPool
from patchwire.model.task import Task

from .factories import (
    append_classifier,
    append_filters,
    append_histogram,
    append_rescale,
    create_pixel_pipeline,
)

type ImageShape = tuple[int, int, int]


def create_detector(pipeline: Pipeline) -> Model:
    names = (*map(str, range(pipeline.output.depth - 1)), "background")
    return Model(pipeline, names, task=Task.DETECTION, threshold=0)


def create_pcanet_detector(
    shape: ImageShape, strides: tuple[int, int] = (1, 1), padded: bool = False, class_count: int = 4
) -> Model:
    rng, (first_stride, second_stride) = np.random.default_rng(0), strides
    maps = append_filters(
        create_pixel_pipeline(shape, 3), rng, 2, (3, 3), (first_stride, first_stride), padded
    )
    maps = append_filters(
        append_rescale(maps, rng), rng, 3, (2, 3), (second_stride, second_stride), padded
    )
    return create_detector(
        append_classifier(append_histogram(maps, 3, (2, 2), (2, 1)), rng, class_count)
    )


def create_sparse_detector(shape: ImageShape, padded: bool = False, class_count: int = 4) -> Model:
    rng = np.random.default_rng(0)
    maps = append_filters(create_pixel_pipeline(shape, 4), rng, 2, (3, 3), padded=padded)
    maps = append_rescale(maps, rng, 5)
    pooled = maps.append_stage(ExtremaPool(maps.output, (2, 2)))
    return create_detector(append_classifier(pooled, rng, class_count, bits=4, bias=True))
