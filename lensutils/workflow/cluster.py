"""A Dask cluster as a `concurrent.futures.Executor` whose workers behave like local ones."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager
from functools import partial
from typing import Any

import cloudpickle
import dask
from distributed import Client, KilledWorker
from threadpoolctl import threadpool_limits

from lensutils.core.rng import get_book_seed
from lensutils.errors import Refusal
from lensutils.workflow.streams import reseeded

CONNECT_TIMEOUT_SECONDS = 10.0
_PROCESS_LOCK = threading.Lock()  # thread limits, CPU time and the seed are process-wide
_DASK_CONFIG = {"distributed.admin.large-graph-warning-threshold": "1 TB"}  # images are arguments


@contextmanager
def open_cluster_executor(address: str, environment: Mapping[str, str]) -> Iterator[Executor]:
    """Connect to a scheduler. Exiting cancels pending calls; Dask retries a dead worker's calls."""
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refusal(f"No Dask scheduler responds at {address}: {error}") from error
    try:
        with client, dask.config.set(_DASK_CONFIG):
            yield _ClusterExecutor(client.get_executor(pure=False), environment)
    except KilledWorker as error:
        raise Refusal(
            "Several workers died while computing one task. Give them more memory or time."
        ) from error
    except CancelledError as error:
        raise Refusal(f"Lost the scheduler at {address}. Repeat the command.") from error


class _ClusterExecutor(Executor):
    def __init__(self, dask_executor: Executor, environment: Mapping[str, str]) -> None:
        self._executor = dask_executor
        self._environment = dict(environment)

    def submit(self, function: Callable, /, *arguments: Any, **options: Any) -> Future:
        # Pickled here, so that Dask does not traverse the arguments, and so that a worker sets its
        # environment before it imports JAX or Numba.
        call = cloudpickle.dumps(partial(function, *arguments, **options))
        return self._executor.submit(_run_call, call, self._environment, get_book_seed())


def _run_call(call: bytes, environment: Mapping[str, str], book_seed: int) -> Any:
    with _PROCESS_LOCK, reseeded(book_seed):
        os.environ.update(environment)
        function = cloudpickle.loads(call)
        with threadpool_limits(1):
            return function()
