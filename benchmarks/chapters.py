"""Each chapter's time from stored results, and the recorded CPU time of the tasks that it adds."""

import io
import json
import multiprocessing
import runpy
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import yaml

from lensutils.workflow import store
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import collect_dependencies

ROOT = Path(__file__).parents[1]


def trace_tasks(call):
    """Return the wall time and each loaded task's CPU time, estimated if it is not stored."""
    tasks = []
    load = Project.load
    Project.load = lambda project, requested: tasks.extend(requested) or load(project, requested)
    start = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        call()
    Project.load = load
    wall_seconds = time.perf_counter() - start

    def read_cpu_seconds(task):
        files = (
            store.get_path(ROOT / directory, task) for directory in ("results", "_build/cache")
        )
        if file := next(filter(Path.exists, files), None):
            return json.loads(np.load(file)["__about__"].item())["cpu_seconds"]
        return task.stage.cpu_seconds

    return wall_seconds, {task.key: read_cpu_seconds(task) for task in collect_dependencies(tasks)}


def time_notebooks():
    toc = yaml.safe_load((ROOT / "_toc.yml").read_bytes())
    pages = [chapter["file"] for part in toc["parts"] for chapter in part["chapters"]]
    for page in *pages, toc["root"]:
        if (source := ROOT / f"{page}.py").exists():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                yield source.stem, *pool.submit(trace_tasks, partial(_run_source, source)).result()


def _run_source(source):
    runpy.run_path(str(source))


if __name__ == "__main__":
    seen_costs = {}
    print("| Chapter | From stored results | Adds, from nothing |\n|---|--:|--:|")
    for name, wall_seconds, costs in time_notebooks():
        added = sum(seconds for key, seconds in costs.items() if key not in seen_costs)
        seen_costs |= costs
        print(f"| {name} | {wall_seconds:.0f} s | {added / 60:.1f} min |", flush=True)
    print(f"| all | | {sum(seen_costs.values()) / 60:.0f} min |")
