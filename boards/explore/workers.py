"""Where trials run: in joblib's processes, or on a Dask cluster."""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

import joblib

from patchwire.errors import InputError, ToolError
from patchwire.hw.tools.watchdog import exit_with_parent
from patchwire.model.labelled.images import Labelled
from patchwire.model.recipe import Recipe

from .trials import Trial

type Job = Callable[[Recipe, Labelled], Trial]

_CORES_PER_TRIAL = 2
_CONNECT_TIMEOUT_S = 20.0


class WorkerPool(NamedTuple):
    worker_count: int
    run_trials: Callable[[Sequence[Recipe]], Iterable[Trial]]  # in completion order


@contextmanager
def open_local_pool(job: Job, data: Labelled, jobs: int | None) -> Iterator[WorkerPool]:
    worker_count = jobs or max(joblib.cpu_count() // _CORES_PER_TRIAL, 1)
    with joblib.Parallel(
        worker_count,
        return_as="generator_unordered",
        batch_size=1,
        initializer=exit_with_parent,
        initargs=(os.getpid(),),
    ) as parallel:
        yield WorkerPool(
            worker_count,
            lambda recipes: parallel(joblib.delayed(job)(recipe, data) for recipe in recipes),
        )


@contextmanager
def open_cluster_pool(job: Job, data: Labelled, address: str) -> Iterator[WorkerPool]:
    try:
        dask = import_module("distributed")
    except ImportError as error:
        raise ToolError("A scheduler needs Dask: pip install 'patchwire[cluster]'.") from error
    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already runs an event loop
            thread.submit(asyncio.run, _probe_scheduler(dask, address)).result()
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler responds at {address}. {error}".strip()) from error
    with dask.Client(address, timeout=_CONNECT_TIMEOUT_S) as client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_S)
        except TimeoutError as error:
            raise InputError(f"The Dask scheduler at {address} has no workers.") from error
        remote_data = client.scatter(data, hash=False)

        def run_trials(recipes: Sequence[Recipe]) -> Iterator[Trial]:
            futures = [client.submit(job, recipe, remote_data, pure=False) for recipe in recipes]
            return (future.result() for future in dask.as_completed(futures))

        yield WorkerPool(len(client.nthreads()), run_trials)


async def _probe_scheduler(dask: Any, address: str) -> None:
    """A client would wait indefinitely on a port that accepts the connection and sends nothing."""
    connection = await asyncio.wait_for(dask.comm.connect(address), _CONNECT_TIMEOUT_S)
    await connection.close()
