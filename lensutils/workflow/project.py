"""A book's directory at one profile: finding, checking and computing its results."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from lensutils.core.files import remove_stale_locks, write_atomically
from lensutils.core.rng import get_book_seed
from lensutils.core.validation import check_choice, convert_integer
from lensutils.errors import (
    CorruptResultError,
    InputError,
    Refusal,
    StaleResultError,
    StoredResultError,
)
from lensutils.workflow import store
from lensutils.workflow.algorithm_checks import hash_code, make_reference_task
from lensutils.workflow.executor import compute_tasks, open_executor
from lensutils.workflow.sources import PACKAGED_BOOK, find_root
from lensutils.workflow.tasks import Result, Stage, Task, collect_dependencies

PROFILES = ("quick", "standard", "paper")


def check_profile(profile: str) -> str:
    """Return `profile`, or raise `InputError` if it is unknown."""
    check_choice("profile", profile, PROFILES)
    return profile


class Project:
    """The stored and computed results of a book.

    Parameters
    ----------
    profile : "quick", "standard" or "paper".
    root : the book's directory; by default the nearest one upwards that has a _config.yml.
    workers : the number of processes that compute missing tasks; by default one for each core.
    scheduler : the address of a Dask scheduler that computes them instead.
    """

    def __init__(
        self,
        profile: str = "standard",
        root: str | Path | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
    ):
        self.profile = check_profile(profile)
        workers = None if workers is None else convert_integer("workers", workers, 1)
        self.root = find_root() if root is None else Path(root).resolve()
        if not self.root.is_dir():
            raise InputError(f"`root` must be a directory, got {root}.")
        self.results = self.root / "results"
        self.cache = self.root / "_build" / "cache"
        self.published = profile == "standard" and not get_book_seed()
        self._checked_stages: set[Stage] = set()
        # The notebook runner sets these variables in its kernels. FRESH names a directory that
        # replaces every other store, UPDATE a file in which `load` lists what to publish, and
        # CHECKED a directory that lists the tasks whose regression checks passed in this command.
        self.workers = workers or int(os.environ.get("LENSUTILS_WORKERS") or 0) or None
        self.scheduler = scheduler or os.environ.get("LENSUTILS_SCHEDULER") or None
        self._fresh_run = os.environ.get("LENSUTILS_FRESH")
        self._manifest = os.environ.get("LENSUTILS_UPDATE")
        self._checked_directory = os.environ.get("LENSUTILS_CHECKED")
        self.may_compute = bool(not self.published or self._fresh_run or self._manifest)
        self._output_directory = self.cache
        if self._fresh_run:
            self._output_directory = get_fresh_directory(self.root, self._fresh_run)
            self._search_path = [self._output_directory]
        elif self._manifest:  # a newly computed result replaces a published one with the same key
            self._search_path = [self.cache, self.results]
        else:
            self._search_path = [self.results, self.cache]

    def load(self, tasks: Sequence[Task]) -> list[Result]:
        """Load results of the book. Missing ones are computed, except in the published book.

        Parameters
        ----------
        tasks : the tasks to load.

        Returns
        -------
        Each task's arrays, by name.
        """
        published = [task for task in collect_dependencies(tasks) if not task.stage.intermediate]
        self._ensure_results(published if self._manifest else tasks, self.may_compute)
        if self._manifest:
            with open(self._manifest, "a", encoding="utf-8") as manifest:
                for task in *published, *self._get_references(tasks).values():
                    self._read_record(task)  # never publish a corrupt file
                    print(self._find_path(task), file=manifest)
        return [self._read_result(task) for task in tasks]

    def compute(self, tasks: Sequence[Task]) -> list[Result]:
        """Load any results, computing the missing ones into _build/.

        Parameters
        ----------
        tasks : the tasks to load or compute.

        Returns
        -------
        Each task's arrays, by name.
        """
        self._ensure_results(tasks, may_compute=True)
        return [self._read_result(task) for task in tasks]

    def _ensure_results(self, tasks: Sequence[Task], may_compute: bool) -> None:
        missing = collect_dependencies(tasks, self._is_missing)
        input_keys = {parent.key for task in missing for parent in task.upstream}
        to_check: dict[str, Task] = {}  # one stored task of each stage
        for task in collect_dependencies(tasks):
            is_used = task.key in input_keys or not task.stage.intermediate
            if is_used and task.stage not in self._checked_stages and not self._is_missing(task):
                to_check.setdefault(task.stage.name, task)
        if not may_compute:
            check_inputs = [parent for task in to_check.values() for parent in task.check_inputs]
            self._refuse_missing(collect_dependencies([*tasks, *check_inputs], self._is_missing))
        # Checks come first, so that nothing is computed from a stale result.
        for task in to_check.values():
            self._compute_missing(task.check_inputs)
            self._check_once(task)
            self._checked_stages.add(task.stage)
        references = self._get_references(tasks)
        for stage, reference in references.items():
            if not self._is_missing(reference):
                self._run_algorithm_check(stage, reference)
        new_references = {s: task for s, task in references.items() if self._is_missing(task)}
        self._compute_missing([*tasks, *new_references.values()])
        for stage, reference in new_references.items():
            self._mark_as_passed(stage, reference)

    def _get_references(self, tasks: Sequence[Task]) -> dict[Stage, Task]:
        if self.root == PACKAGED_BOOK:  # a wheel's results were checked against the wheel's code
            return {}
        stages = dict.fromkeys(task.stage for task in collect_dependencies(tasks))
        return {stage: make_reference_task(stage) for stage in stages if stage.algorithm_check}

    def _compute_missing(self, tasks: Sequence[Task]) -> None:
        if not (missing := collect_dependencies(tasks, self._is_missing)):
            return
        try:
            with open_executor(self.workers, self.scheduler) as executor:
                compute_tasks(missing, self._output_directory, self._read_result, executor)
        except OSError as error:
            raise Refusal(
                f"Could not write to {self._output_directory}. {error}\nFinished tasks are kept."
            ) from error
        finally:
            remove_stale_locks(self._output_directory)

    def _refuse_missing(self, missing: Sequence[Task]) -> None:
        if missing:
            counts = Counter(task.stage.name for task in missing)
            listing = ", ".join(f"{count} of {stage}" for stage, count in counts.items())
            minutes = math.ceil(sum(task.stage.cpu_seconds for task in missing) / 60)
            raise StoredResultError(
                f"results/ lacks {listing} (first: {missing[0].name}), about {minutes} min of CPU."
                "\n`lensutils book --update` computes and stores the book's missing tasks; "
                "`--fresh` computes everything, also with -p."
            )

    def _check_once(self, task: Task) -> None:
        """Run a regression check, unless an earlier notebook of this command has passed it."""
        marker = Path(self._checked_directory, task.key) if self._checked_directory else None
        if not (marker and marker.exists()):
            self._run_regression_check(task)
        if marker:
            marker.touch()

    def _run_algorithm_check(self, stage: Stage, reference: Task) -> None:
        with suppress(OSError):
            if self._get_marker(reference).read_bytes() == self._describe_check(stage, reference):
                return
        self._run_regression_check(reference)
        self._mark_as_passed(stage, reference)

    def _mark_as_passed(self, stage: Stage, reference: Task) -> None:
        with suppress(OSError):  # in a read-only directory, the check runs every time
            write_atomically(self._get_marker(reference), self._describe_check(stage, reference))

    def _get_marker(self, reference: Task) -> Path:
        return store.get_path(self.cache, reference).with_suffix(".passed")

    def _describe_check(self, stage: Stage, reference: Task) -> bytes:
        return hash_code(stage).encode() + self._read_record(reference).check_values.tobytes()

    def _run_regression_check(self, task: Task) -> None:
        stage = task.stage
        record = self._read_record(task)
        upstream = [self._read_result(parent) for parent in task.check_inputs]
        actual = np.asarray(stage.regression_check(task.settings, record.result, *upstream), float)
        expected = record.check_values
        if actual.shape != expected.shape:
            fault = f"has shape {actual.shape}, not {expected.shape}"
        elif np.allclose(actual, expected, rtol=0, atol=stage.tolerance, equal_nan=True):
            return
        else:
            change = np.abs(actual - expected).max()
            fault = f"changed by {change:.3g} (tolerance {stage.tolerance:g})"
        if self._fresh_run:
            store.move_records(self._output_directory, self.cache)  # prevents resuming
            advice = "Repeat the command: it will recompute everything."
        elif self._find_path(task).is_relative_to(self.results):
            advice = "Recompute with `lensutils book --fresh --update`."
        else:
            advice = "Repeat the command with `--fresh`, or delete _build/cache."
        raise StaleResultError(
            f"The regression check of {stage.name} ({task.name}) {fault}.\n{advice}"
        )

    def _find_path(self, task: Task) -> Path:
        paths = (store.get_path(directory, task) for directory in self._search_path)
        return next(filter(Path.exists, paths), store.get_path(self._output_directory, task))

    def _is_missing(self, task: Task) -> bool:
        return not self._find_path(task).exists()

    def _read_result(self, task: Task) -> Result:
        return self._read_record(task).result

    def _read_record(self, task: Task) -> store.Record:
        path = self._find_path(task)
        try:
            return store.read_record(path, task)
        except CorruptResultError as error:
            is_published = path.is_relative_to(self.results)
            advice = "run `lensutils book --update`" if is_published else "repeat the command"
            raise CorruptResultError(
                f"{path.relative_to(self.root)} ({task.name}) {error}.\nDelete it and {advice}."
            ) from error


def get_fresh_directory(root: Path, run_name: str) -> Path:
    """Return the store that a `--fresh` run uses until it finishes."""
    return root / "_build" / "fresh" / run_name
