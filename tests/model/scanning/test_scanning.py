import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from patchwire.errors import InputError
from patchwire.model.scanning import Search, scan
from patchwire.model.scanning.boxes import (
    Detections,
    compute_intersection,
    compute_iou,
    suppress_non_maxima,
)
from patchwire.model.scanning.downscale import UNIT_RATIO, downscale_frame
from patchwire.model.scanning.matching import match_detections
from patchwire.model.scanning.partition import find_pipeline_splits
from patchwire.model.scanning.pyramid import FramePyramid
from patchwire.model.scanning.scoring import WindowScorer, WindowScores
from patchwire.model.scanning.synthesis import AnnotatedFrame
from patchwire.model.subpipeline import Subpipeline
from patchwire.model.task import Task
from support.detector_factories import create_pcanet_detector, create_sparse_detector

FAST_SETTINGS = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def create_noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def test_downscaling_matches_a_worked_example():
    frame = np.array([[0, 160, 32, 7], [0, 160, 32, 7], [16, 0, 255, 7]], np.uint8)[..., None]
    assert downscale_frame(frame, UNIT_RATIO // 2)[..., 0].tolist() == [[80, 20]]  # 19.5 rounds up
    # At 3/4, output pixels are 12 + 4, 8 + 8 and 4 + 12 sixteenths of source pixels.
    assert downscale_frame(frame, 3 * UNIT_RATIO // 4)[0, :, 0].tolist() == [40, 96, 13]


@FAST_SETTINGS
@given(st.floats(1, 40), st.integers(41, 90), st.integers(41, 90))
def test_downscaling_preserves_constants_and_approximates_the_mean(scale, rows, columns):
    ratio = round(UNIT_RATIO / scale)
    assert (downscale_frame(np.full((rows, columns, 3), 255, np.uint8), ratio) == 255).all()
    ramp = (np.arange(rows)[:, None] + np.arange(columns)).astype(np.uint8)[..., None]
    downscaled = downscale_frame(ramp, ratio)[..., 0]
    centres = (np.indices(downscaled.shape) + 0.5).sum(axis=0) * UNIT_RATIO / ratio - 1
    assert abs(downscaled - centres).max() <= 1 + scale / 8


DETECTORS = {
    "pcanet": (create_pcanet_detector((9, 12, 1)), 2, 7),
    "strided": (create_pcanet_detector((13, 12, 3), strides=(2, 2)), 4, 7),
    "stride that limits sharing": (create_pcanet_detector((13, 12, 1), strides=(2, 2)), 2, 4),
    "padded": (create_pcanet_detector((7, 8, 1), padded=True), 3, 1),
    "sparse": (create_sparse_detector((8, 7, 1), class_count=2), 1, 4),
    "sparse in odd regions": (create_sparse_detector((15, 11, 1)), 4, 4),
    "padded sparse": (create_sparse_detector((8, 7, 3), padded=True), 7, 1),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", DETECTORS)
def test_window_scores_equal_the_pipeline_on_each_window(name, compiled):
    model, stride, split_index = DETECTORS[name]
    pipeline = model.pipeline
    assert find_pipeline_splits(pipeline, stride)[0].stage_index == split_index
    frame = create_noise(41, 75, pipeline.input_spec.depth)
    frame[5:30, 20:60] = 0
    search = Search.of(frame.shape, pipeline.input_spec.shape, [1, 1.7, 9], stride)
    pyramid = FramePyramid.from_frame(frame, search, pipeline.pixels, 0)
    window_scores = WindowScorer(pipeline, search, compiled, threads=True).score_windows(pyramid)

    windows = pyramid.extract_windows(np.arange(len(search)))
    assert 0 < windows.any(axis=(1, 2, 3)).sum() < len(search)
    scores = pipeline.compute(windows << pipeline.pixels.shifts[0])
    assert window_scores.labels.tolist() == scores[:, :-1].argmax(axis=1).tolist()
    assert window_scores.scores.tolist() == (scores[:, :-1].max(axis=1) - scores[:, -1]).tolist()


def test_window_contains_the_pixels_of_its_box():
    frame, pixels = create_noise(30, 41, 1), create_pcanet_detector((9, 12, 1)).pipeline.pixels
    search = Search.of(frame.shape, (9, 12), [1, 2], 3)
    pyramid, indices = FramePyramid.from_frame(frame, search, pixels, 255), np.arange(len(search))
    for box, window in zip(
        search.compute_boxes(indices), pyramid.extract_windows(indices), strict=True
    ):
        x, y, width, height = box.astype(int) + np.array([24, 24, 0, 0])
        scale = width // 12
        quantised = (frame >> 5)[:, : 41 // scale * scale]
        padded = np.pad(quantised, ((24, 24), (24, 24), (0, 0)), constant_values=7)[y:, x:]
        assert (window == downscale_frame(padded[:height, :width], UNIT_RATIO // scale)).all()


def test_default_search():
    search = Search.of((240, 320), (28, 28))
    assert search.stride == 4 and search.scales[:5:4] == (1, 3)
    assert 240 / 1.15 < 28 * search.scales[-1] < 240 * 1.15
    assert len(Search.of((1, 1), (28, 28))) == 1


@pytest.mark.parametrize(
    "frame, scales, stride",
    [
        ((0, 9), 1, 4),
        ((99, 99), 0, 4),
        ((99, 99), 10**9, 4),
        ((99, 99), [0.5], 4),
        ((99, 99), [math.nan], 4),
        ((99, 99), [100], 4),
        ((99, 99), 1, 29),
        ((10**4, 10**4), 1, 1),
    ],
)
def test_invalid_search_raises_input_error(frame, scales, stride):
    with pytest.raises(InputError):
        Search.of(frame, (28, 28), scales, stride)


@FAST_SETTINGS
@given(st.integers(0, 1000))
def test_suppression_equals_the_all_pairs_reference(seed):
    rng, search = np.random.default_rng(seed), Search.of((50, 70), (9, 12), [1, 1.3, 2.9], 2)
    indices = np.sort(rng.choice(len(search), 150, replace=False))
    window_scores = WindowScores(indices, rng.integers(3, size=150), rng.permutation(150))
    boxes, kept_indices = search.compute_boxes(indices), []
    for index in np.argsort(-window_scores.scores)[:139]:
        min_areas = np.minimum(
            boxes[kept_indices, 2] * boxes[kept_indices, 3], boxes[index, 2] * boxes[index, 3]
        )
        if not (compute_intersection(boxes[kept_indices], boxes[index]) > 0.6 * min_areas).any():
            kept_indices.append(index)
    detections = suppress_non_maxima(window_scores, search, 10)
    assert detections.scores.tolist() == window_scores.scores[kept_indices].tolist()
    assert (compute_iou(detections.boxes, boxes[kept_indices]) > 0.5).all()


def test_label_and_box_are_a_weighted_vote_of_overlapping_windows():
    search = Search.of((40, 40), (20, 20), 1, 2)
    window_scores = WindowScores(
        np.array([209, 210, 211]), np.array([1, 0, 1]), np.array([9, 10, 9])
    )
    detections = suppress_non_maxima(window_scores, search, 0)
    assert (detections.labels.tolist(), detections.scores.tolist()) == ([1], [10])
    assert detections.boxes.tolist() == search.compute_boxes(np.array([210])).tolist()


def test_object_matches_one_detection_with_its_label():
    annotated_frame = AnnotatedFrame(
        None, np.array([[0, 0, 10, 10], [50, 0, 10, 10]]), np.array([3, 4])
    )
    boxes = np.array([[1, 0, 10, 10], [0, 0, 10, 10], [50, 0, 10, 10], [54, 0, 10, 10]])
    detections = Detections(boxes, np.array([3, 3, 3, 4]), None)
    assert match_detections(detections, annotated_frame).tolist() == [0, -1, -1, -1]


def test_every_image_source_type_gives_the_same_detections(tmp_path):
    model, grey = DETECTORS["pcanet"][0], create_noise(30, 40)
    Image.fromarray(grey).save(tmp_path / "a.png")
    detections = scan(model, grey)
    assert detections and all(
        x + w <= 40 and y + h <= 30 for x, y, w, h in (detection.box for detection in detections)
    )
    for source in (tmp_path / "a.png", grey[..., None], np.dstack([grey] * 3), grey / 255):
        assert scan(model, source) == detections
    for source in (grey / 128 - 1, grey[0], create_noise(9, 9, 5), grey[:0]):
        with pytest.raises(InputError, match="An image"):
            scan(model, source)
    with pytest.raises(InputError, match="--recipe detector"):
        scan(replace(model, task=Task.CLASSIFICATION, threshold=None), grey)


@pytest.mark.parametrize("name", DETECTORS)
def test_subpipelines_partition_the_stages_after_the_first(name):
    model, stride, _ = DETECTORS[name]
    pipeline = model.pipeline
    images = create_noise(3, *pipeline.input_spec.shape)
    for split in find_pipeline_splits(pipeline, stride):
        shared = split.create_shared(images.shape[1:3])
        assert len(shared.stages) + len(split.per_window.stages) == len(pipeline.stages) - 1
        maps = shared.compute_batch(pipeline.pixels.compute(images))
        actual = split.per_window.compute_batch(maps)
        np.testing.assert_array_equal(actual, pipeline.compute_batch(images))


def test_subpipeline_of_incompatible_stages_raises_value_error():
    pipeline = DETECTORS["pcanet"][0].pipeline
    with pytest.raises(ValueError, match="takes"):
        Subpipeline(pipeline.input_spec, pipeline.stages[1:])
