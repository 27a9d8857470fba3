"""Labelled image sources as a reader returns them, before any preprocessing."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from patchwire.errors import InputError
from patchwire.model.labelled.duplicates import hash_images
from patchwire.model.labelled.subsets import interleave_indices
from patchwire.model.limits import MAX_CLASS_COUNT
from patchwire.model.messages import format_names
from patchwire.model.preprocessing.image_io import hash_image_file
from patchwire.model.preprocessing.intensity import IntensityRange
from patchwire.model.preprocessing.preprocessor import Preprocessor


@dataclass(frozen=True, eq=False)
class Samples:
    sources: np.ndarray  # (n, rows, columns, channels), or n of ImageFile
    labels: np.ndarray  # (n,) indices into classes
    classes: tuple[str, ...]
    notes: tuple[str, ...] = ()  # warnings about how they were read

    @classmethod
    def from_raw_labels(cls, sources: np.ndarray, labels: np.ndarray, subject: object) -> Samples:
        """Create samples from a number or a class name for each source."""
        if len(sources) != len(labels):
            raise InputError(f"{subject} has {len(sources):,} images but {len(labels):,} labels.")
        if not len(labels):
            raise InputError(f"{subject} contains no images.")
        unique_labels, inverse = np.unique(labels, return_inverse=True)
        if len(unique_labels) > MAX_CLASS_COUNT:
            raise InputError(
                f"{subject} has {len(unique_labels):,} classes, "
                f"over the limit of {MAX_CLASS_COUNT:,}."
            )
        names = [format_class_name(label) for label in unique_labels.tolist()]
        classes = sort_naturally(set(names))
        indices_by_name = {name: index for index, name in enumerate(classes)}
        return cls(sources, np.array([indices_by_name[name] for name in names])[inverse], classes)

    @classmethod
    def from_labels(
        cls, sources: np.ndarray, labels: np.ndarray, subject: object, names: Sequence[str] = ()
    ) -> Samples:
        """As `from_raw_labels`, but apply `names`, and skip the label -1 if it means unlabelled."""
        samples = cls.from_raw_labels(sources, labels, subject)
        if "-1" in samples.classes and (names or _is_minus_one_unlabelled(samples, subject)):
            is_labelled = samples.labels != samples.classes.index("-1")
            if not is_labelled.any():
                raise InputError(f"{subject} has no labelled images: every label is -1.")
            samples = cls.from_raw_labels(
                sources[is_labelled], labels[is_labelled], subject
            ).add_warnings(
                f"Skipped {(~is_labelled).sum():,} image(s) whose label is -1, for unlabelled."
            )
        return samples.rename_classes(dict(enumerate(names)), subject) if names else samples

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def are_files(self) -> bool:
        return self.sources.ndim == 1

    def select_rows(self, rows: np.ndarray | slice) -> Samples:
        return replace(self, sources=self.sources[rows], labels=self.labels[rows])

    def add_warnings(self, *warnings: str) -> Samples:
        return replace(self, notes=(*self.notes, *warnings))

    def rename_classes(self, names: Mapping[int, str], subject: object) -> Samples:
        """Replace numeric class names with those in `names`."""
        names_by_label = {str(label): name for label, name in names.items()}
        name_count = len(set(names.values()))
        if not names_by_label.keys() >= set(self.classes) or name_count < len(names):
            raise InputError(
                f"{subject} lists {name_count} different class names, which do not match "
                f"labels from {self.classes[0]} to {self.classes[-1]}."
            )
        return replace(self, classes=tuple(names_by_label[label] for label in self.classes))

    def interleave_classes(self) -> Samples:
        """Distribute each class evenly, so that any prefix is a stratified sample."""
        return self.select_rows(interleave_indices(self.labels))

    def preprocess_images(
        self, preprocessor: Preprocessor, subject: str
    ) -> tuple[Samples, np.ndarray]:
        """Return the samples that can be decoded, and their preprocessed images."""
        images, errors = preprocessor.preprocess_readable(self.sources)
        if not (messages := [str(error) for error in errors.values()]):
            return self, images
        if len(messages) > len(self) / 2:
            raise InputError(f"Most images in {subject} cannot be read. {messages[0]}")
        warning = "\n  ".join([f"Skipped {len(messages):,} unreadable file(s):", *messages[:5]])
        readable_indices = np.delete(np.arange(len(self)), list(errors))
        return self.select_rows(readable_indices).add_warnings(warning), images

    def compute_hashes(self, intensity: IntensityRange) -> np.ndarray:
        """Return a 64-bit hash of each file's bytes, or of each array's pixels in 8 bits."""
        if self.are_files:
            return np.frombuffer(b"".join(hash_image_file(f)[:8] for f in self.sources), "<u8")
        batches = np.array_split(self.sources, min(self.sources.size // 2**22 + 1, len(self)))
        return np.concatenate([hash_images(intensity.map_images(batch)) for batch in batches])


def _is_minus_one_unlabelled(samples: Samples, subject: object) -> bool:
    """-1 is a class if it is one of two labels, as in -1 and 1, or if others are negative."""
    others = set(samples.classes) - {"-1"}
    if others == {"0", "1"}:
        raise InputError(
            f"{subject} has the labels -1, 0 and 1, so -1 may be a class or mean unlabelled. "
            "Replace -1 with a class name, or remove the images that have it."
        )
    return len(others) != 1 and not any(re.match(r"-\d", name) for name in others)


def format_class_name(label: object) -> str:
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return unicodedata.normalize("NFC", text)


def sort_naturally(names: Iterable[str]) -> tuple[str, ...]:
    """Sort so that 2 comes before 10."""

    def get_sort_key(name: str) -> tuple[str, str]:
        return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name

    return tuple(sorted(names, key=get_sort_key))


def describe_skipped(reason: str, names: Sequence[object], unit: str = "file") -> list[str]:
    """Return a warning that counts `names` and gives `reason`, or none if `names` is empty."""
    examples = format_names([str(name) for name in names], 3)
    return [f"Skipped {len(names):,} {unit}(s) {reason}: {examples}."] if names else []
