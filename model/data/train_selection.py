"""Selecting the images to train on, and the hashes that keep them out of later evaluations."""

from contextlib import suppress

import numpy as np

from patchwire.errors import InputError
from patchwire.model.labelled.duplicates import (
    find_groups,
    find_repeats,
    hash_images,
    select_groups,
)
from patchwire.model.labelled.subsets import select_subset
from patchwire.model.messages import format_names
from patchwire.model.preprocessing.preprocessor import Preprocessor
from patchwire.model.training_hashes import TrainingHashes

from .samples import Samples
from .splits import SplitReader, Splits

_HOLDOUT_FRACTION, _MAX_HOLDOUT_GROUP_FRACTION = 0.2, 1 / 3


def read_train_split(splits: Splits, limit: int | None) -> Samples:
    samples = splits.train()
    if (np.diff(samples.labels) >= 0).all():
        samples = samples.interleave_classes()
    return samples.select_rows(select_subset(samples.labels, limit)) if splits.test else samples


def select_training_images(
    samples: Samples, splits: Splits, preprocessor: Preprocessor, limit: int | None, subject: str
) -> tuple[Samples, np.ndarray, TrainingHashes]:
    """Return the samples to train on, their images, and the hashes that must not be scored."""
    samples, images = samples.preprocess_images(preprocessor, subject)
    hashes = samples.compute_hashes(preprocessor.intensity)
    if splits.test:
        repeats = _hash_repeated_test_images(splits.test, samples, images, preprocessor)
        # The user may later give the training directory alone as the test set.
        excluded_hashes = np.r_[repeats, hashes] if samples.are_files else repeats
        training_hashes = TrainingHashes.from_hashes(
            excluded_hashes, np.r_[hashes, hash_images(images)]
        )
    else:
        groups = find_groups(images, samples.labels)
        is_holdout = _select_holdout(hashes, samples.labels, groups)
        indices = np.flatnonzero(~is_holdout)
        indices = indices[select_subset(samples.labels[indices], limit)]
        samples, images = samples.select_rows(indices), images[indices]
        training_hashes = TrainingHashes.from_hashes(
            hashes[np.isin(groups, groups[indices])], hash_images(images)
        )
        samples = samples.add_warnings(
            f"{subject} has no test split: {is_holdout.sum():,} of its {len(hashes):,} "
            "images are held out for scoring."
        )
    if len(labels := np.unique(samples.labels)) < 2:
        names = format_names([samples.classes[label] for label in labels]) or "none"
        raise InputError(
            f"Training needs at least two classes, but the {len(samples):,} training "
            f"image(s) of {subject} have only: {names}."
        )
    return samples, images, training_hashes


def _hash_repeated_test_images(
    read_test: SplitReader, samples: Samples, images: np.ndarray, preprocessor: Preprocessor
) -> np.ndarray:
    # An invalid test split does not prevent training; `DataSet.scoring` reports it.
    with suppress(InputError):
        test, test_images = read_test().preprocess_images(preprocessor, "the test split")
        indices = {name: index for index, name in enumerate(samples.classes)}
        labels = np.array([indices.get(name, len(indices)) for name in test.classes])
        is_repeat = find_repeats(test_images, labels[test.labels], images, samples.labels)
        is_repeat |= np.isin(hash_images(test_images), hash_images(images))
        return test.compute_hashes(preprocessor.intensity)[is_repeat]
    return np.empty(0, np.uint64)


def _select_holdout(hashes: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a mask of a fifth of each class, by the images' contents and not their order."""
    indices = np.unique(hashes, return_index=True)[1]
    target_counts = (_HOLDOUT_FRACTION * np.bincount(labels[indices])).round()
    is_selected = select_groups(
        labels[indices], groups[indices], target_counts, _MAX_HOLDOUT_GROUP_FRACTION
    )
    return np.isin(groups, groups[indices[is_selected]])
