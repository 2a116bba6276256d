"""A real Dask scheduler and two workers, each a process of its own on 127.0.0.1."""

import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client

from lensutils.core.rng import get_book_seed
from lensutils.errors import Refusal
from lensutils.workflow import executor
from lensutils.workflow.project import Project
from lensutils.workflow.streams import reseeded

LOOPBACK = (
    "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file dask.json"
)


@pytest.fixture
def cluster(book, monkeypatch):
    """The scheduler's address, and the processes, the scheduler's first."""
    monkeypatch.setenv("NPROC", "7")
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(book.root))
    monkeypatch.setenv("DASK_LOGGING__DISTRIBUTED", "critical")  # their pipes are not drained
    commands = ["scheduler --port 0", *2 * ["worker --nthreads 1 --no-nanny"]]
    processes = [
        book.start_process("dask", *f"{command} {LOOPBACK}".split()) for command in commands
    ]
    try:
        book.wait_until(lambda: (book.root / "dask.json").exists())
        with Client(scheduler_file=book.root / "dask.json", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_cluster_gives_the_local_results_though_a_worker_dies(book, project, cluster):
    address, (scheduler, *workers) = cluster
    tasks = book.make_total_tasks(6)
    local = project.compute(tasks)
    shutil.rmtree(project.cache)
    all_tasks = book.pop_log()

    (book.root / "die3").touch()
    command = book.run_command(
        "run", "findings", "-p", "count", "6", "--fresh", "--scheduler", address
    )
    assert (command.returncode, command.stderr) == (0, "")
    assert {worker.poll() for worker in workers} == {-9, None}
    assert project.load(tasks) == local
    assert book.pop_log() == all_tasks and book.list_lock_files() == []

    names = ["NPROC", "NUMBA_NUM_THREADS"]
    with reseeded(5):
        assert list(executor.parallel_map(os.getenv, names, None, address)) == ["1", "1"]
        assert list(executor.parallel_map(lambda _: get_book_seed(), [0], None, address)) == [5]

    def raise_refusal(_):
        raise Refusal("The original message.")

    with pytest.raises(Refusal, match="^The original message.$"):
        list(executor.parallel_map(raise_refusal, [0], None, address))

    (book.root / "delay_seconds").write_text("100")
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(
            Project("quick", book.root, scheduler=address).load, book.make_total_tasks(9)
        )
        book.wait_until_task_starts()
        scheduler.terminate()
        with pytest.raises(Refusal, match="Lost the scheduler"):
            future.result(timeout=120)


def test_worker_that_cannot_see_the_directory_computes_nothing(book, tasks):
    with pytest.raises(Refusal, match="must share"):
        executor._compute_once(tasks[0].upstream[0], dict, book.root / "elsewhere/marker")
    assert book.pop_log() == []


def test_address_without_a_scheduler_is_refused(book, tasks, monkeypatch):
    monkeypatch.setattr("lensutils.workflow.cluster.CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unused_socket.getsockname()[1]}", "127.0.0.1:port"):
            with pytest.raises(Refusal, match="No Dask scheduler responds"):
                Project("quick", book.root, scheduler=address).load(tasks)
