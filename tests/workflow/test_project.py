import shutil
from dataclasses import replace

import loky
import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

from lensutils.errors import CorruptResultError, Refusal, StaleResultError, StoredResultError
from lensutils.workflow import algorithm_checks, store
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Stage, Task


def test_missing_standard_tasks_name_the_command_and_its_cost(book, project, tasks):
    with pytest.raises(
        StoredResultError, match=r"2 of draw, 2 of total.* 4 min.*\n`lensutils book --update"
    ):
        project.load(tasks)
    assert book.pop_log() == []


def test_only_missing_tasks_and_the_upstream_they_need_are_computed(book, project, tasks):
    project.compute(tasks)
    book.pop_log()
    store.get_path(project.cache, tasks[1].upstream[0]).unlink()
    project.load(tasks)
    assert book.pop_log() == []
    store.get_path(project.cache, tasks[1]).unlink()
    project.compute([*tasks, *tasks])
    assert book.pop_log() == ["draw1", "total1"]
    records = [store.read_record(store.get_path(project.cache, task), task) for task in tasks]
    assert all(0 < record.cpu_seconds < 1 for record in records)


def test_regression_check_applies_its_tolerance_to_upstream_stages(book, project, tasks):
    project.compute(tasks)
    (book.root / "drift").write_text("0.0009")
    project.load(tasks)
    for drift in ("0.0011", "nan"):
        (book.root / "drift").write_text(drift)
        with pytest.raises(
            StaleResultError, match="regression check of draw.*\n.*delete _build/cache"
        ):
            Project(project.profile, book.root).load(tasks)


def test_failed_regression_check_ends_a_fresh_run(book, tasks, monkeypatch):
    monkeypatch.setenv("LENSUTILS_FRESH", "run")
    project = Project("standard", book.root, workers=1)
    project.load(tasks)
    book.pop_log()
    (book.root / "drift").write_text("1")
    with pytest.raises(Refusal, match="recompute everything"):
        project.load(tasks)
    project.load(tasks)
    assert len(book.pop_log()) == 4


@pytest.mark.parametrize("corruption", ["truncated", "empty", "edited", "swapped"])
def test_corrupt_file_is_named_and_deleting_it_repairs_the_store(project, tasks, corruption):
    expected = project.compute(tasks)
    file = store.get_path(project.cache, tasks[1])
    if corruption == "edited":
        np.savez(file, **dict(np.load(file)) | {"sum": expected[1]["sum"] + 1e-9})
    elif corruption == "swapped":
        shutil.copy(store.get_path(project.cache, tasks[0]), file)
    else:
        file.write_bytes(file.read_bytes()[: 300 if corruption == "truncated" else 0])
    with pytest.raises(CorruptResultError, match=f"^_build/cache/total/{file.name}.*\nDelete it"):
        project.load(tasks)
    file.unlink()
    assert project.compute(tasks) == expected


def test_objects_are_never_pickled_into_a_result(project, tasks):
    stage = replace(tasks[0].stage, compute=lambda settings, drawn: {"sum": None})
    with pytest.raises(ValueError, match="allow_pickle"):
        project.compute([replace(tasks[0], stage=stage)])


def test_worker_count_changes_nothing(book, project, tasks):
    serial = project.compute(tasks)
    shutil.rmtree(project.cache)
    parallel = Project("quick", book.root, workers=3).load(tasks)
    assert serial == parallel and serial[0] != serial[1]


def test_workers_have_one_thread(project, monkeypatch):
    for library in ("OMP", "OPENBLAS", "NUMBA"):
        monkeypatch.setenv(f"{library}_NUM_THREADS", "2")
    loky.get_reusable_executor().shutdown()  # so that new workers start from that environment

    def count_threads(settings):
        pools = [pool["num_threads"] for pool in threadpool_info()]
        return {"threads": [numba.config.NUMBA_NUM_THREADS, max(pools)]}

    task = Task(Stage("threads", 1, count_threads, lambda *_: 0, 0, 1), "threads", None)
    assert_array_equal(project.compute([task])[0]["threads"], [1, 1])


def test_root_is_the_nearest_config_upwards(book, monkeypatch):
    monkeypatch.chdir(book.root / "notebooks")
    assert Project().root == book.root
    with pytest.raises(Refusal, match="quick, standard, paper"):
        Project("qiuck")


def test_intermediate_is_never_published_nor_needed_again(book, tasks, monkeypatch):
    (draw,) = tasks[0].upstream
    intermediate = replace(draw, stage=replace(draw.stage, intermediate=True))
    stage = replace(tasks[0].stage, regression_check=lambda settings, result: result["sum"])
    total = replace(tasks[0], stage=stage, upstream=(intermediate,))
    monkeypatch.setenv("LENSUTILS_UPDATE", str(book.root / "manifest"))
    for expected in (["draw0", "total0"], []):
        project = Project("standard", book.root, workers=1)
        project.load([total])
        assert sorted(book.pop_log()) == expected
        store.get_path(project.cache, intermediate).unlink(missing_ok=True)
    listed = set((book.root / "manifest").read_text().split())
    assert listed == {str(store.get_path(project.cache, total))}


def test_algorithm_check_detects_a_change_that_the_regression_check_misses(
    book, tasks, monkeypatch
):
    def load_with(algorithm_value, source_hash):
        monkeypatch.setattr(algorithm_checks, "_hash_package", lambda: source_hash)
        stage = replace(tasks[0].stage, algorithm_check=lambda: [algorithm_value])
        return Project("quick", book.root, workers=1).load([replace(tasks[0], stage=stage)])

    expected = load_with(1.0, b"original")
    assert load_with(1.0009, b"within tolerance") == expected
    for _ in range(2):
        with pytest.raises(StaleResultError, match="algorithm of total.* changed by 0.5"):
            load_with(1.5, b"changed")
    assert load_with(1.5, b"within tolerance") == expected  # the source passed, so it is not rerun


def test_a_regression_check_runs_once_in_a_command_and_again_in_the_next(book, tasks, monkeypatch):
    def load_in_command(name):
        (book.root / name).mkdir(exist_ok=True)
        monkeypatch.setenv("LENSUTILS_CHECKED", str(book.root / name))
        Project("quick", book.root, workers=1).load(tasks)

    load_in_command("computing")
    load_in_command("first")
    (book.root / "drift").write_text("0.002")
    load_in_command("first")
    for _ in range(2):  # a failure is not recorded as a pass
        with pytest.raises(Refusal, match="regression check of draw"):
            load_in_command("second")
