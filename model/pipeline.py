"""The golden model: a chain of integer stages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, starmap, takewhile
from operator import attrgetter

import numpy as np

from patchwire import progress
from patchwire.errors import InputError

from .batches import create_batch_slices, get_band_row_count, map_in_threads
from .stages import (
    Linear,
    Rescale,
    Stage,
    TensorSpec,
    Values,
    Window,
    convert_to_dense,
)


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Integer stages from 8-bit images to features or, if the last is linear, to class scores.

    The first stage quantises the pixels to the model's width.
    """

    stages: tuple[Stage, ...]

    def __post_init__(self) -> None:
        if not self.stages or not isinstance(self.stages[0], Rescale):
            raise InputError("a pipeline starts by rescaling its pixels")
        if (
            self.input_spec != TensorSpec.from_image_shape(*self.input_spec.shape)
            or min(self.input_spec.shape) < 1
        ):
            raise InputError("a pipeline takes 8-bit images")
        for previous, stage in pairwise(self.stages):
            if previous.output != stage.input_spec:
                raise InputError(f"the {stage.name} stage cannot follow that {previous.name} stage")

    @property
    def input_spec(self) -> TensorSpec:
        return self.stages[0].input_spec

    @property
    def output(self) -> TensorSpec:
        return self.stages[-1].output

    @property
    def pixels(self) -> Rescale:
        first = self.stages[0]
        assert isinstance(first, Rescale)
        return first

    @property
    def classifier(self) -> Linear | None:
        last = self.stages[-1]
        return last if isinstance(last, Linear) else None

    @property
    def features(self) -> Pipeline:
        """The same pipeline without its classifier."""
        return Pipeline(self.stages[:-1]) if self.classifier else self

    def append_stage(self, stage: Stage) -> Pipeline:
        return Pipeline((*self.stages, stage))

    def validate_images(self, images: np.ndarray) -> np.ndarray:
        """Check the dtype and shape of ``images``, and return them with a channel axis."""
        batch = images[..., None] if images.ndim == 3 else images
        if images.dtype != np.uint8 or batch.shape[1:] != self.input_spec.shape:
            raise InputError(
                f"the model takes uint8 images of shape {self.input_spec.shape}, "
                f"not {images.dtype} of shape {images.shape[1:]}"
            )
        return batch

    def trace_stages(self, images: np.ndarray) -> Iterator[Values]:
        """Yield each stage's output for one batch."""
        values = self.validate_images(images)
        for stage in self.stages:
            values = stage.compute(values)
            yield values

    def compute_batch(self, images: np.ndarray) -> Values:
        """Return the last stage's output for one batch. Histograms stay sparse."""
        values, stages = self.validate_images(images), list(self.stages)
        while stages:
            stage = stages.pop(0)
            if isinstance(stage, Window):
                pointwise_stages = list(takewhile(attrgetter("is_pointwise"), stages))
                values = _compute_in_bands(stage, pointwise_stages, values)
                del stages[: len(pointwise_stages)]
            else:
                values = stage.compute(values)
        return values

    def get_batch_slices(self, image_count: int) -> list[slice]:
        return create_batch_slices(image_count, max(stage.output.size for stage in self.stages))

    def compute(self, images: np.ndarray) -> np.ndarray:
        """Return the scores (n, classes), or else the features (n, features), in batches."""
        images, output = self.validate_images(images), self.output
        results = np.empty(
            (len(images), output.size), np.int64 if self.classifier else output.dtype
        )

        def compute_slice(batch: slice) -> int:
            values = convert_to_dense(self.compute_batch(images[batch]), output)
            results[batch] = values.reshape(len(values), -1)
            return len(values)

        with progress.track_task("Running the golden model", len(images)) as advance:
            for image_count in map_in_threads(compute_slice, self.get_batch_slices(len(images))):
                advance(image_count)
        return results

    def predict(self, images: np.ndarray) -> np.ndarray:
        """Return the index of each image's highest score. A tie gives the lowest index."""
        return self.compute(images).argmax(axis=1)


def _compute_in_bands(window: Window, stages: Sequence[Stage], values: np.ndarray) -> np.ndarray:
    """Run ``window`` and the pointwise ``stages`` after it, a band of rows at a time.

    The patches and float responses of one large image would otherwise take gigabytes.
    """

    def compute_band(band_window: Window, band: np.ndarray) -> np.ndarray:
        return reduce(lambda result, stage: stage.compute(result), (band_window, *stages), band)

    max_depth = max(stage.output.depth for stage in (window, *stages))
    row_count = get_band_row_count(window.output.columns * max_depth)
    if row_count >= window.output.rows:
        return compute_band(window, values)
    return np.concatenate(list(starmap(compute_band, window.split_rows(values, row_count))), axis=1)
