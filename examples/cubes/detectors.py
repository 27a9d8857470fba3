"""The three detectors. Each learns from the same scenes, and gives a score for every window."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scenes import HEIGHT, MAX_SCALE, MIN_BOX_SIDE, WIDTH, render_scene
from skimage.feature import hog
from sklearn.metrics import average_precision_score
from sklearn.svm import LinearSVC

from patchwire.model import load_recipe
from patchwire.model.scanning.pyramid import FramePyramid
from patchwire.model.scanning.scoring import WindowScorer, WindowScores
from patchwire.model.scanning.search import Search
from patchwire.model.scanning.training import Course
from patchwire.model.scanning.window_sampler import WindowSampler
from patchwire.model.stages import Rescale, TensorSpec

STRIDE = 4  # also HOG's cell
MINING_ROUNDS = 2
PENALTIES = (0.003, 0.01, 0.03, 0.1)


@dataclass(frozen=True)
class Experiment:
    window: int
    scales: tuple[float, ...] | int
    frames: int = 2000

    @cached_property
    def search(self):
        return Search.of((HEIGHT, WIDTH), (self.window,) * 2, self.scales, STRIDE)

    def get_scene(self, seed, is_holdout=False):
        scene = render_scene(seed, is_holdout)
        is_single_scale = len(self.search.levels) == 1
        return scene.resize_boxes(MIN_BOX_SIDE * MAX_SCALE) if is_single_scale else scene

    def sample_training_scene(self, rng):
        return self.get_scene(int(rng.integers(2**32, 2**62)))


def train_patchwire_detector(experiment, recipe):
    """``Course`` is what `patchwire train` uses, here on rendered scenes instead of pasted ones."""
    search, scenes = experiment.search, experiment.sample_training_scene
    settings = [f"frames={experiment.frames}", f"mining={MINING_ROUNDS}"]
    model = Course(scenes, scenes, ["cube"], search).train(load_recipe(recipe, settings))
    scorer = WindowScorer(model.pipeline, search, compiled=True)
    return lambda frame: scorer.score_windows(
        FramePyramid.from_frame(frame, search, model.pipeline.pixels, 0)
    )


def train_hog_detector(experiment):
    """9 orientations in cells of 4×4 pixels, blocks of 2×2 cells, and 8-bit pixels."""
    search, sampler = experiment.search, WindowSampler(experiment.search, background=1)
    # One cell of padding, so that an extracted window has the same gradients as in its level.
    padded_search = replace(search, window=(experiment.window + 2 * STRIDE,) * 2)
    pixels, block_count = (
        Rescale(TensorSpec.from_image_shape(1, 1), (0,), 0, 255),
        experiment.window // STRIDE - 1,
    )

    def compute_descriptors(image):
        cells = hog(image[..., 0], 9, (STRIDE,) * 2, (2, 2), feature_vector=False)[1:-1, 1:-1]
        return cells.reshape(*cells.shape[:2], -1).astype(np.float32)

    def score_frame(frame):
        weights, scores = -svm.coef_.reshape(block_count**2, -1).T.astype(np.float32), []
        for level in FramePyramid.from_frame(frame, padded_search, pixels, 0).levels:
            block_scores = sliding_window_view(
                compute_descriptors(level) @ weights, (block_count,) * 2, axis=(0, 1)
            )
            rows, columns = np.divmod(np.arange(block_count**2), block_count)
            scores.append(
                block_scores[:, :, np.arange(block_count**2), rows, columns].sum(axis=2).ravel()
            )
        scores = np.concatenate(scores) - svm.intercept_[0]
        return WindowScores(np.arange(len(search)), np.zeros(len(search), int), scores)

    features, labels = [], []
    for round_index, frames in enumerate(
        [experiment.frames] + [experiment.frames // 5] * MINING_ROUNDS
    ):
        for frame_index in range(frames):
            # This seed gives the scenes that `Course` samples.
            rng = np.random.default_rng([0, round_index, frame_index])
            scene = experiment.sample_training_scene(rng)
            window_indices, window_labels = sampler.sample_windows(
                scene, rng, score_frame(scene.frame).scores if round_index else None
            )
            windows = FramePyramid.from_frame(
                scene.frame, padded_search, pixels, 0
            ).extract_windows(window_indices)
            features += [compute_descriptors(window).ravel() for window in windows]
            labels += window_labels.tolist()
        examples = np.array(features, float), np.array(labels)
        penalty = _select_penalty(*examples) if round_index == MINING_ROUNDS else PENALTIES[1]
        svm = _fit_svm(*examples, penalty)
    return score_frame


def _fit_svm(features, labels, penalty):
    return LinearSVC(C=penalty, dual=True, tol=0.01, random_state=0).fit(features, labels)


def _select_penalty(features, labels):
    """Return the C with the best average precision on a held-out fifth of the windows."""
    # Consecutive runs of windows, so that a scene is not divided between the splits.
    is_validation = np.arange(len(labels)) * 50 // len(labels) % 5 == 0

    def measure_precision(penalty):
        svm = _fit_svm(features[~is_validation], labels[~is_validation], penalty)
        return average_precision_score(
            labels[is_validation] == 0, -svm.decision_function(features[is_validation])
        )

    return max(PENALTIES, key=measure_precision)
