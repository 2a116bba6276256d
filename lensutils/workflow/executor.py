"""Computing tasks in parallel, on any `concurrent.futures.Executor`."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any
from uuid import uuid4

import loky
import numpy as np
from loky.process_executor import TerminatedWorkerError
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from lensutils.core.files import acquire_lock
from lensutils.core.rng import get_book_seed
from lensutils.errors import Refusal
from lensutils.workflow import store
from lensutils.workflow.startup import initialise_worker
from lensutils.workflow.tasks import Result, Task

WORKER_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")},
    "VECLIB_MAXIMUM_THREADS": "1",
    "NPROC": "1",  # XLA's thread count
    "LOKY_MAX_MEMORY_LEAK_SIZE": "2e9",  # compiled networks and cached galaxies are not leaks
}


@contextmanager
def open_local_executor(workers: int | None) -> Iterator[Executor]:
    """Yield a pool of single-threaded processes, by default one for each available core."""
    # The pool is reused between calls, so that each worker loads its compiled code once.
    executor = loky.get_reusable_executor(
        workers or loky.cpu_count(),
        timeout=120,
        initializer=initialise_worker,
        initargs=(os.getpid(), get_book_seed()),
        env=WORKER_ENVIRONMENT,
    )
    try:
        yield executor
    except BaseException as error:
        executor.shutdown(kill_workers=True)
        if isinstance(error, TerminatedWorkerError):
            raise Refusal(
                "A worker died, perhaps for lack of memory. Repeat the command to resume;\n"
                "fewer `workers` need less memory."
            ) from error
        raise


def open_executor(workers: int | None, scheduler: str | None) -> AbstractContextManager[Executor]:
    """Return the Dask cluster at the address `scheduler`, or else a pool of local processes."""
    if not scheduler:
        return open_local_executor(workers)
    from lensutils.workflow.cluster import open_cluster_executor  # Dask takes a second to import

    return open_cluster_executor(scheduler, WORKER_ENVIRONMENT)


def parallel_map(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    workers: int | None,
    scheduler: str | None = None,
) -> Iterator:
    """Map over a cluster, or over local processes if there are enough items to start them for."""
    is_serial = not scheduler and (workers == 1 or len(items) < (2 if workers else 6))
    pool = nullcontext() if is_serial else open_executor(workers, scheduler)
    with pool as executor, threadpool_limits(1):
        results = executor.map(function, items) if executor else map(function, items)
        yield from tqdm(results, total=len(items), unit="batch", disable=None, leave=False)


def compute_tasks(
    tasks: Sequence[Task], directory: Path, read: Callable[[Task], Result], executor: Executor
) -> None:
    """Compute each task into `directory`, starting it as soon as its upstream tasks are done."""
    tasks_by_key = {task.key: task for task in tasks}
    graph: TopologicalSorter[str] = TopologicalSorter()
    for task in tasks:
        graph.add(task.key, *(parent.key for parent in task.upstream if parent.key in tasks_by_key))
    graph.prepare()
    running: dict[Future[None], str] = {}
    # A kernel's stderr is the notebook's output, so the runner passes its own terminal.
    terminal = os.environ.get("LENSUTILS_TERMINAL")
    with (
        acquire_lock(directory / uuid4().hex) as marker,
        open(terminal, "w") if terminal else nullcontext(sys.stderr) as file,
        tqdm(total=len(tasks), unit="task", file=file, disable=None, leave=False) as progress,
    ):
        while graph.is_active():
            for key in graph.get_ready():
                future = executor.submit(_compute_once, tasks_by_key[key], read, Path(marker.name))
                running[future] = key
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                graph.done(running.pop(future))
                progress.update()


def _compute_once(task: Task, read: Callable[[Task], Result], marker: Path) -> None:
    """Compute into the directory of `marker`, unless another command already has."""
    if not marker.exists():
        raise Refusal(f"A worker cannot see {marker.parent}. All must share the book's directory.")
    path = store.get_path(marker.parent, task)
    with acquire_lock(path):
        if not path.exists():
            store.write_record(path, task, _compute_record(task, read))


def _compute_record(task: Task, read: Callable[[Task], Result]) -> store.Record:
    def get_input(parent: Task) -> Any:
        is_streamed = task.stage.streams_inputs and parent.stage.intermediate
        return partial(read, parent) if is_streamed else read(parent)

    upstream = {parent.key: get_input(parent) for parent in task.upstream}
    start_time = time.process_time()
    values = task.stage.compute(task.settings, *(upstream[parent.key] for parent in task.upstream))
    cpu_seconds = time.process_time() - start_time
    result = {name: np.asarray(value) for name, value in values.items()}
    check_inputs = (upstream[parent.key] for parent in task.check_inputs)
    check_values = task.stage.regression_check(task.settings, result, *check_inputs)
    return store.Record(result, np.asarray(check_values, dtype=float), cpu_seconds)
