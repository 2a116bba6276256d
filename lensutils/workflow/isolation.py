"""Mapping a function over items in parallel, so that one call's crash affects no other."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, as_completed, wait
from typing import Any

import loky

from lensutils.core.rng import get_book_seed
from lensutils.workflow.executor import WORKER_ENVIRONMENT, open_executor
from lensutils.workflow.startup import initialise_worker


def map_isolated(
    function: Callable[[Any], Any], items: Sequence[Any], workers: int | None, scheduler: str | None
) -> Generator[tuple[int, Any], None, None]:
    """Yield each item's index with its result, or with its exception, in order of completion."""
    if not scheduler:
        yield from _map_locally(function, items, workers or loky.cpu_count())
    elif items:
        with open_executor(workers, scheduler) as executor:
            indices = {executor.submit(function, item): index for index, item in enumerate(items)}
            for future in as_completed(indices):
                yield indices.pop(future), future.exception() or future.result()


def _map_locally(
    function: Callable[[Any], Any], items: Sequence[Any], worker_count: int
) -> Iterator[tuple[int, Any]]:
    """Give each process a pool of its own, since a dead process breaks its whole pool."""
    pending = deque(enumerate(items))
    idle: list[loky.ProcessPoolExecutor] = []
    running: dict[Future, tuple[int, loky.ProcessPoolExecutor]] = {}
    try:
        while pending or running:
            while pending and len(running) < worker_count:
                pool = idle.pop() if idle else _start_process()
                index, item = pending.popleft()
                running[pool.submit(function, item)] = index, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index, pool = running.pop(future)
                if not isinstance(future.exception(), loky.BrokenProcessPool):
                    idle.append(pool)
                yield index, future.exception() or future.result()
    finally:
        for pool in idle:
            pool.shutdown()
        for _, pool in running.values():
            pool.shutdown(kill_workers=True)


def _start_process() -> loky.ProcessPoolExecutor:
    arguments = os.getpid(), get_book_seed()
    return loky.ProcessPoolExecutor(
        1, initializer=initialise_worker, initargs=arguments, env=WORKER_ENVIRONMENT
    )
