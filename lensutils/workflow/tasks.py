"""Stages, tasks, and the keys under which their results are stored."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lensutils.core.rng import append_book_seed, get_book_seed
from lensutils.core.settings import hash_settings

Result = dict[str, np.ndarray]


@dataclass(frozen=True)
class Stage:
    """One kind of computation, from settings and upstream results to named arrays.

    Parameters
    ----------
    name : the directory of its results in the store.
    version : part of every task key. Raise it whenever the stage's numbers change.
    compute : `compute(settings, *upstream_results)` returns the named arrays.
    regression_check : `regression_check(settings, result, *upstream_results)` recomputes a few
        numbers from a stored result. It is not given intermediate upstream results.
    tolerance : the largest absolute change allowed in the numbers of either check.
    cpu_seconds : the approximate cost of one `standard` task, in seconds.
    intermediate : whether the results, such as training images, stay out of results/.
    algorithm_check : runs the stage's sampler, optimiser or trainer on a small fixed problem, and
        returns a few numbers. They are recomputed whenever the source code changes.
    streams_inputs : whether `compute` receives, in place of each intermediate upstream result, a
        function without arguments that reads it. They then need not fit in memory together.
    """

    name: str
    version: int
    compute: Callable[..., Mapping[str, ArrayLike]]
    regression_check: Callable[..., ArrayLike]
    tolerance: float
    cpu_seconds: float
    intermediate: bool = False
    algorithm_check: Callable[[], ArrayLike] | None = None
    streams_inputs: bool = False


@dataclass(frozen=True)
class Task:
    """A stage applied to settings.

    Parameters
    ----------
    stage : the computation.
    name : a label for messages, which is not part of the key.
    settings : a frozen dataclass, a tuple or a scalar.
    upstream : the tasks whose results the stage receives, in order.
    """

    stage: Stage
    name: str
    settings: Any
    upstream: tuple["Task", ...] = ()
    _keys: dict[int, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def check_inputs(self) -> tuple["Task", ...]:
        """The upstream tasks whose results the regression check receives."""
        return tuple(task for task in self.upstream if not task.stage.intermediate)

    @property
    def key(self) -> str:
        """A hash of the stage's name and version, the settings, the upstream keys and the seed."""
        if (seed := get_book_seed()) not in self._keys:
            upstream_keys = [task.key for task in self.upstream]
            identifier = [self.stage.name, self.stage.version, self.settings, upstream_keys]
            self._keys[seed] = hash_settings(append_book_seed(identifier))
        return self._keys[seed]


def collect_dependencies(
    tasks: Iterable[Task], predicate: Callable[[Task], bool] | None = None
) -> list[Task]:
    """Return `tasks` and their ancestors in topological order, stopping where `predicate` fails."""
    collected: dict[str, Task] = {}

    def visit(task: Task) -> None:
        if task.key not in collected and (predicate is None or predicate(task)):
            for parent in task.upstream:
                visit(parent)
            collected[task.key] = task

    for task in tasks:
        visit(task)
    return list(collected.values())
