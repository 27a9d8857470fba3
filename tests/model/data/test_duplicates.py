import numpy as np
import pytest
from scipy import ndimage

from patchwire.model.data import from_arrays, load_data
from patchwire.model.labelled.duplicates import find_groups, select_groups
from patchwire.model.model import Model
from patchwire.model.training.validation import split_validation
from support.factories import create_small_pcanet


def create_clips(kind, clip_count, frame_count, seed):
    """Return frames, and the index of each frame's clip."""
    rng = np.random.default_rng(seed)
    scenes = ndimage.gaussian_filter(rng.normal(100, 300, (clip_count, 24, 90)), (0, 2, 2))
    clips, frames = np.repeat(range(clip_count), frame_count), []
    for clip, time in np.ndindex(clip_count, frame_count):
        offset = 0.4 * time if kind == "panning" else 0
        frame = ndimage.shift(scenes[clip], (0, -offset), order=1)[:, :24]
        frames.append(frame * (rng.uniform(0.4, 1.3) if kind == "exposures" else 1))
    return rng.normal(frames, 2).clip(0, 255).astype(np.uint8)[..., None], clips


@pytest.mark.parametrize("kind", ["static", "exposures", "panning"])
@pytest.mark.parametrize(("clip_count", "frame_count"), [(60, 3), (30, 8), (9, 60)])
def test_clips_stay_on_one_side_of_every_split(kind, clip_count, frame_count):
    images, clips = create_clips(kind, clip_count, frame_count, seed=frame_count)
    clip_indices = {image.tobytes(): clip for image, clip in zip(images, clips, strict=True)}
    data = from_arrays(images, clips % 3).training()
    train_clips = np.array([clip_indices[image.tobytes()] for image in data.images])
    assert 0 < len(set(train_clips)) < clip_count
    assert len(data) == frame_count * len(set(train_clips))
    train_indices, validation_indices = split_validation(data.labels, data.groups, 3000, seed=0)
    assert len(validation_indices)
    assert not set(train_clips[train_indices]) & set(train_clips[validation_indices])


def test_near_copies_are_grouped_in_a_class_that_exceeds_one_block():
    rng = np.random.default_rng(0)
    originals = rng.integers(1, 255, (1500, 12, 12, 1))
    images = np.r_[originals, originals + rng.integers(-1, 2, originals.shape)].astype(np.uint8)
    groups = find_groups(images, np.zeros(3000, int))
    assert np.mean(groups[:1500] == groups[1500:]) > 0.99
    assert len(set(groups)) >= 1500


def test_class_of_one_scene_is_still_split():
    images, clips = create_clips("panning", 2, 100, seed=0)
    assert len(from_arrays(images, clips).training()) == pytest.approx(160, abs=15)


def test_test_images_that_repeat_training_images_are_excluded_and_counted(tmp_path):
    images, clips = create_clips("static", 90, 1, seed=0)
    test_images = np.r_[images[:6], images[6:12] ^ 1, images[60:]]
    test_labels = np.r_[clips[:12], clips[60:]] % 3
    arrays = {"x_train": images[:60], "y_train": clips[:60] % 3}
    np.savez(tmp_path / "set.npz", **arrays, x_test=test_images, y_test=test_labels)
    data = load_data(tmp_path / "set.npz")
    model = Model(create_small_pcanet(), ("0", "1", "2"), seen=data.training().seen)
    test = data.scoring(model)
    assert len(test) == 30 and "Excluded 12 of 42 images" in test.notes[0]


def test_selection_favours_neither_large_groups_nor_single_images():
    groups, labels = np.r_[np.repeat(range(5), 10), 5:55], np.zeros(100, int)
    rng, is_grouped = np.random.default_rng(0), []
    for _ in range(400):
        shuffled = rng.permutation(groups)
        is_grouped += list(shuffled[select_groups(labels, shuffled, np.array([20]), 0.5)] < 5)
    assert np.mean(is_grouped) == pytest.approx(0.5, abs=0.06)


def test_independent_digits_are_rarely_grouped(digits):
    assert len(set(find_groups(digits[0][:500, ..., None], digits[1][:500]))) > 485
