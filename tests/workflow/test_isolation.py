"""One call's exception or crash affects no other call."""

import logging
import os

from distributed import LocalCluster

from lensutils.workflow.isolation import map_isolated


def test_a_crash_and_an_exception_affect_only_their_own_items():
    def compute_inverse(value):
        if value < 0:
            os._exit(1)
        return 1 / value

    results = dict(map_isolated(compute_inverse, [2, -1, 0, 4, 5], workers=2, scheduler=None))
    assert [results[index] for index in (0, 3, 4)] == [0.5, 0.25, 0.2]
    assert type(results[1]).__name__ == "TerminatedWorkerError"
    assert isinstance(results[2], ZeroDivisionError)


def test_a_cluster_returns_exceptions_as_results():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        results = dict(map_isolated(float, ["2", "x", "4"], None, cluster.scheduler_address))
    assert (results[0], type(results[1]), results[2]) == (2, ValueError, 4)
