"""The base class and helpers of the methods' floating-point scikit-learn transformers."""

from collections.abc import Callable, Iterator
from typing import Any, override

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from patchwire import progress
from patchwire.errors import InputError
from patchwire.model.batches import create_batch_slices, map_in_threads
from patchwire.model.stages import Values, Window
from patchwire.model.stages.filter_bank import correlate_windows


class ImageTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Takes uint8 images of shape (n, rows, columns) or (n, rows, columns, channels).

    After ``fit``, ``image_shape_`` is the one shape that it takes, and ``n_features_in_`` its size.
    """

    image_shape_: tuple[int, ...]

    @property
    def _n_features_out(self) -> int:
        """Derived on each use, as users may assign other filters after ``fit``."""
        return self._compute_features(np.zeros((1, *self.image_shape_), np.uint8)).shape[1]

    def _compute_features(self, images: np.ndarray) -> Any:
        """``transform`` without the container of ``set_output``."""
        raise NotImplementedError

    def _record_shape(self, images: np.ndarray) -> None:
        self.image_shape_, self.n_features_in_ = images.shape[1:], images[0].size

    def _validate_images(self, X: Any) -> np.ndarray:
        """Require ``image_shape_``. Another shape can give as many features, but not the same."""
        images = convert_to_images(X)
        if (expected := getattr(self, "image_shape_", images.shape[1:])) != images.shape[1:]:
            raise InputError(
                f"{type(self).__name__} was fitted on images of shape {expected}, "
                f"not {images.shape[1:]}."
            )
        return images

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


def convert_to_images(values: Any) -> np.ndarray:
    """Return uint8 (n, rows, columns, channels), from integers from 0 to 255 of any dtype."""
    array = np.asarray(values)
    if array.ndim not in (3, 4) or not array.size:
        raise InputError(
            "Images must have the shape (n, rows, columns) or (n, rows, columns, channels), "
            f"not {array.shape}."
        )
    if array.dtype != np.uint8 and not np.isin(array, range(256)).all():
        raise InputError(f"Images must hold integers from 0 to 255; these {array.dtype} do not.")
    return array.astype(np.uint8, copy=False).reshape(*array.shape[:3], -1)


def convert_to_filters(values: Any, name: str, channels: int) -> np.ndarray:
    """Check filters (count, size, size, channels), which users may have assigned themselves."""
    filters = np.asarray(values, np.float64)
    if filters.ndim != 4 or filters.shape[1] != filters.shape[2] or not filters.size:
        raise InputError(
            f"{name} must have the shape (count, k, k, channels), not {filters.shape}."
        )
    if filters.shape[3] != channels:
        raise InputError(f"{name} takes {filters.shape[3]} channel(s), but is given {channels}.")
    if not np.isfinite(filters).all():
        raise InputError(f"{name} holds values that are not finite.")
    return filters


def compute_responses(window: Window, filters: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Correlate real maps with real filters (count, taps)."""
    return correlate_windows(window.view_windows(values, np.float64), filters)


def map_batches(
    function: Callable[[np.ndarray], Values],
    images: np.ndarray,
    values_per_image: int,
    description: str,
) -> Iterator[Values]:
    """Yield ``function`` of each batch, sized for ``values_per_image`` float64 results."""
    batches = [images[batch] for batch in create_batch_slices(len(images), 8 * values_per_image)]
    with progress.track_task(description, len(images)) as advance:
        for result, batch in zip(map_in_threads(function, batches), batches, strict=True):
            yield result
            advance(len(batch))
