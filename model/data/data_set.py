"""A data set's public interface: its images for training, retraining and evaluation."""

from dataclasses import dataclass, replace

import numpy as np

from patchwire.errors import InputError
from patchwire.model.labelled.duplicates import hash_images
from patchwire.model.labelled.images import Labelled
from patchwire.model.labelled.subsets import select_subset
from patchwire.model.model import Model
from patchwire.model.preprocessing.foreground import measure_foreground
from patchwire.model.preprocessing.intensity import IntensityRange
from patchwire.model.preprocessing.preprocessor import Preprocessor
from patchwire.model.training_hashes import TrainingHashes

from .class_matching import match_classes
from .input_format import learn_preprocessor
from .samples import Samples
from .splits import Splits
from .train_selection import read_train_split, select_training_images

_FOREGROUND_SAMPLE_SIZE = 1000
_MAX_CHANCE_OVERLAP = 0.05  # of sampled hashes, which two different sets may have in common


@dataclass(frozen=True)
class DataSet:
    """A source of labelled images. Each split is read on demand."""

    name: str
    splits: Splits

    def training(
        self,
        limit: int | None = None,
        size: tuple[int, int] | None = None,
        channels: int | None = None,
        intensity_range: tuple[float, float] | None = None,
        normalise: bool | None = None,
    ) -> Labelled:
        """Return the images to train a new model on. Omitted arguments are inferred from them.

        ``normalise`` is whether to segment, scale and centre the foreground, as for handwriting.
        """
        samples = read_train_split(self.splits, limit)
        preprocessor = learn_preprocessor(samples, self.name, size, channels, intensity_range)
        samples, images, training_hashes = select_training_images(
            samples, self.splits, preprocessor, limit, self.name
        )
        foreground = None
        if normalise is not False:
            foreground = measure_foreground(images[:: -(-len(images) // _FOREGROUND_SAMPLE_SIZE)])
        if normalise and not foreground:
            raise InputError(
                f"The foreground of {self.name} cannot be normalised: that needs grey images of "
                "one centred symbol each, of similar size, on a plain background."
            )
        if foreground:
            normaliser = replace(preprocessor, ink=foreground)
            if not normalise and (skip_reason := _find_skip_reason(normaliser, samples, images)):
                samples = samples.add_warnings(
                    f"The foreground is not normalised, because {skip_reason}."
                )
            else:
                preprocessor, images = normaliser, normaliser.of_all(samples.sources)
                training_hashes = training_hashes.merge_hashes(
                    TrainingHashes.from_hashes(training_hashes.listed, hash_images(images))
                )
        return _create_labelled(samples, images, preprocessor, training_hashes)

    def retraining(self, model: Model, limit: int | None = None) -> Labelled:
        """Return the training images, preprocessed for an existing model's filters."""
        samples = read_train_split(self.splits, limit)
        if set(samples.classes) == set(model.classes):
            samples = match_classes(samples, model, self.name)
        samples = _expand_binary_pixels(samples, model)
        samples, images, training_hashes = select_training_images(
            samples, self.splits, model.preparation, limit, self.name
        )
        return _create_labelled(
            samples, images, model.preparation, training_hashes.merge_hashes(model.seen)
        )

    def scoring(self, model: Model, limit: int | None = None) -> Labelled:
        """Return the test images, preprocessed for ``model`` and labelled with its classes.

        The model's training images and their near-duplicates are excluded.
        """
        samples = _expand_binary_pixels((self.splits.test or self.splits.train)(), model)
        training_hashes = model.seen or TrainingHashes.from_hashes(np.empty(0, np.uint64))
        hashes, total_count = samples.compute_hashes(model.intensity), len(samples)
        fraction = training_hashes.estimate_sampled_fraction(hashes)
        samples = samples.select_rows(~training_hashes.contains_hashes(hashes))
        excluded_count = total_count - len(samples)
        if len(samples):
            samples = samples.select_rows(select_subset(samples.labels, limit))
            samples = match_classes(samples, model, self.name)
            samples, images = samples.preprocess_images(model.preparation, self.name)
            # A training image that was saved again in another form has another source hash.
            is_new = ~training_hashes.contains_hashes(hash_images(images))
            samples, images = samples.select_rows(is_new), images[is_new]
            excluded_count += len(is_new) - len(samples)
        if not len(samples):
            raise InputError(
                f"The model was trained on every image of {self.name} that would score it, or on "
                "a near-duplicate. Give other images."
            )
        if fraction >= _MAX_CHANCE_OVERLAP:
            samples = samples.add_warnings(
                f"The model was trained on about {fraction:.0%} of the images of {self.name}, "
                "so they overstate its accuracy."
            )
        elif excluded_count:
            samples = samples.add_warnings(
                f"Excluded {excluded_count:,} of {total_count:,} images: the model was trained "
                "on them or on near-duplicates."
            )
        data = _create_labelled(samples, images, model.preparation)
        return replace(data, training_fraction=fraction * (fraction >= _MAX_CHANCE_OVERLAP))


def _create_labelled(
    samples: Samples,
    images: np.ndarray,
    preprocessor: Preprocessor,
    training_hashes: TrainingHashes | None = None,
) -> Labelled:
    if not samples.are_files and samples.sources.shape[1:] != preprocessor.shape:
        source_shape, input_shape = (
            "×".join(map(str, a.shape[1:])) for a in (samples.sources, images)
        )
        verb = "normalised" if preprocessor.ink else "resized"
        samples = samples.add_warnings(
            f"Images of {source_shape} are {verb} for the model's {input_shape}."
        )
    return Labelled(
        images,
        samples.labels,
        samples.classes,
        ink=preprocessor.ink,
        seen=training_hashes,
        files=tuple(map(str, samples.sources)) if samples.are_files else (),
        notes=samples.notes,
        intensity=preprocessor.intensity,
    )


def _find_skip_reason(normaliser: Preprocessor, samples: Samples, images: np.ndarray) -> str | None:
    from .foreground_check import find_normalisation_skip_reason  # Numba is slow to import

    return find_normalisation_skip_reason(
        normaliser, samples.sources, images, samples.labels, samples.classes
    )


def _expand_binary_pixels(samples: Samples, model: Model) -> Samples:
    """Read a whole set of 0s and 1s as black and white, for a model of all 8-bit levels."""
    pixels = samples.sources
    if pixels.dtype == np.uint8 and model.intensity == IntensityRange() and pixels.max() == 1:
        return replace(samples, sources=pixels.view(bool))
    return samples
