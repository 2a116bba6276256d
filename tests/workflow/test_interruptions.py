"""A kill, a failed write or a second command ends in the uninterrupted result or a refusal."""

import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil
import pytest

from lensutils.cli.options import open_output_file
from lensutils.core.files import acquire_lock, open_atomic, remove_stale_locks
from lensutils.core.rng import make_rng
from lensutils.errors import Refusal
from lensutils.workflow import store
from lensutils.workflow.project import Project
from lensutils.workflow.runner import build_book, run_notebooks

COMPUTE = (
    "import toy; from lensutils.workflow.project import Project;"
    "Project(workers=2).compute(toy.make_total_tasks(60))"
)


def compute_expected_sums(count):
    return [abs(make_rng(1, str(index), "x").normal(size=50)).sum() for index in range(count)]


def get_sums(results):
    return [result["sum"] for result in results]


def stop_process(process, signal_number):
    """Signal only that process, wait for its descendants to exit, and return its stderr."""
    children = psutil.Process(process.pid).children(recursive=True)
    assert children
    process.send_signal(signal_number)
    try:
        return process.communicate(timeout=60)[1]  # each of them holds this pipe open
    finally:
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()


def test_kills_at_random_points_lose_only_the_tasks_in_progress(book, project):
    (book.root / "delay_seconds").write_text("0.2")
    for delay in np.random.default_rng(0).uniform(0, 0.6, 3):
        process = book.start_process("python", "-c", COMPUTE)
        book.wait_until_task_starts()
        time.sleep(delay)
        stop_process(process, signal.SIGKILL)
        book.pop_log()
    (book.root / "delay_seconds").write_text("0")
    finished = len(list(project.cache.glob("*/*.npz")))
    assert book.list_lock_files()
    assert get_sums(project.compute(book.make_total_tasks(60))) == compute_expected_sums(60)
    assert len(book.pop_log()) == 120 - finished and book.list_lock_files() == []


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_stopped_command_takes_its_kernel_and_workers_with_it(book, signal_number):
    (book.root / "delay_seconds").write_text("100")
    process = book.start_process(
        "lensutils", "run", "findings", "--profile", "quick", "--workers", "1"
    )
    book.wait_until_task_starts()
    assert "Traceback" not in stop_process(process, signal_number) and process.returncode != 0


def test_kill_inside_a_write_leaves_no_half_file(book, project, tasks):
    def die_writing(settings, drawn):
        store.np.savez_compressed = lambda file, **_: (
            file.write(b"half" * 10**4),
            os.kill(os.getpid(), signal.SIGKILL),
        )
        return {"sum": 0}

    with pytest.raises(Refusal, match="A worker died"):
        project.compute([replace(tasks[0], stage=replace(tasks[0].stage, compute=die_writing))])
    assert book.list_lock_files() == []
    assert get_sums(project.compute(tasks)) == compute_expected_sums(2)


def test_full_disk_is_named_and_the_run_resumes(book, project, tasks):
    def fill_disk(settings, drawn):
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
        return {"sum": 0}

    with pytest.raises(Refusal, match="Could not write to .*cache.*too large"):
        project.compute([replace(tasks[0], stage=replace(tasks[0].stage, compute=fill_disk))])
    assert book.list_lock_files() == [] and book.pop_log() == ["draw0"]
    assert get_sums(project.compute(tasks)) == compute_expected_sums(2)
    assert "draw0" not in book.pop_log()


def test_directory_that_cannot_be_written_is_refused_in_one_line(book):
    (book.root / "_build").touch()  # permissions would not stop root
    process = book.run_command("book")
    assert (
        process.returncode == 1 and "_build" in process.stderr and process.stderr.count("\n") == 1
    )


def test_two_commands_share_the_work(book):
    (book.root / "delay_seconds").write_text("0.2")
    other = book.start_process("python", "-c", COMPUTE.replace("60", "8"))
    book.wait_until_task_starts()
    assert get_sums(
        Project("standard", book.root, workers=1).compute(book.make_total_tasks(8))
    ) == compute_expected_sums(8)
    assert other.communicate() == ("", "") and other.returncode == 0
    assert len(book.pop_log()) == 16 and book.list_lock_files() == []


def test_writers_of_one_file_never_mix(tmp_path):
    file = tmp_path / "file"

    def write_repeatedly(byte_value):
        for _ in range(10):
            with open_atomic(file) as opened:
                for _ in range(byte_value):
                    opened.write(bytes([byte_value]) * 10**4)
            remove_stale_locks(tmp_path)
            content = file.read_bytes()
            assert content == content[:1] * content[0] * 10**4

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write_repeatedly, [1, 2, 3, 4]))
    assert os.listdir(tmp_path) == ["file"]


def test_second_writer_of_a_book_a_notebook_or_an_output_is_refused(book, project):
    raises_lock_error = pytest.raises(Refusal, match="Another command is writing")
    with acquire_lock(book.root / "_build/html"), raises_lock_error:
        build_book(project, update=True)
    with acquire_lock(book.root / "_build/notebooks/findings.ipynb"), raises_lock_error:
        run_notebooks(project, ["findings"], {}, fresh=True)
    with open_output_file(book.root / "out", force=False) as first:
        with raises_lock_error, open_output_file(book.root / "out", force=True):
            pass
        first.write(b"first")
    assert (book.root / "out").read_bytes() == b"first" and book.pop_log() == []
