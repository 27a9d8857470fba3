"""Processing many images in batches, on every core, in bounded memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

_VALUES_PER_BATCH = 2**24
_VALUES_PER_BAND = 2**22
_MAX_BATCH_SIZE = 64
_MAX_WORKER_COUNT = 8


def create_batch_slices(image_count: int, values_per_image: int) -> list[slice]:
    """Split ``image_count`` images into batches whose largest intermediate result is bounded."""
    size = min(max(_VALUES_PER_BATCH // values_per_image, 1), _MAX_BATCH_SIZE)
    return [slice(start, min(start + size, image_count)) for start in range(0, image_count, size)]


def get_band_row_count(values_per_row: int) -> int:
    """Return how many rows to process at once, where one image can exceed a batch's budget."""
    return max(_VALUES_PER_BAND // values_per_row, 1)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Like ``map``, in a thread pool that prefetches a bounded number of results."""
    worker_count = min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(worker_count) as pool:
        yield from pool.map(function, items, buffersize=2 * worker_count)
