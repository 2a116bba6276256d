"""A toy book with two stages, whose behaviour is controlled by files in its directory."""

import os
import runpy
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from lensutils.workflow.project import Project

REPOSITORY = Path(__file__).parents[2]

MODULE = r'''
r"""Draws $x_i \sim N(0, 1)$ into `Task`s, and sums them:

$$s = \sum_i |x_i| *
c$$

That is all.
"""
import os, signal, time
from dataclasses import dataclass
from pathlib import Path

from lensutils.core.rng import make_rng
from lensutils.workflow.tasks import Stage, Task

HERE = Path(__file__).parent

@dataclass(frozen=True)
class Settings:
    index: int

def write_log(line):
    with open(HERE / "log", "a") as file:
        print(line, file=file)

def draw_values(settings):
    write_log(f"draw{settings.index}")
    time.sleep(float((HERE / "delay_seconds").read_text()))
    return {"x": make_rng(1, str(settings.index), "x").normal(size=50), "label": "toy"}

def sum_values(settings, drawn):
    if (HERE / f"kill{settings.index}").exists():
        (HERE / f"kill{settings.index}").unlink()
        os.killpg(os.getpgid(os.getppid()), signal.SIGKILL)  # the kernel and its workers
    if (HERE / f"die{settings.index}").exists():
        (HERE / f"die{settings.index}").unlink()
        os.kill(os.getpid(), signal.SIGKILL)  # this worker alone
    write_log(f"total{settings.index}")
    return {"sum": abs(drawn["x"]).sum()}

def read_drift():
    return float((HERE / "drift").read_text())

DRAW = Stage("draw", 1, draw_values, lambda _, result: result["x"][:2] + read_drift(), 1e-3, 30)
TOTAL = Stage("total", 1, sum_values, lambda settings, result, drawn: drawn["x"].sum(), 1e-3, 90)

def make_total_tasks(count):
    draws = [Task(DRAW, f"draw {i}", Settings(i)) for i in range(count)]
    return [Task(TOTAL, f"total {i}", Settings(i), (draws[i],)) for i in range(count)]
'''

NOTEBOOK = """
# %% [markdown]
# # Findings

# %% tags=["parameters"]
profile = "standard"
root = None
count = 2  # count = 0 loads nothing

# %%
import toy
from lensutils.workflow.project import Project

project = Project(profile, root)
print(project.results)
len(project.load(toy.make_total_tasks(count))) / count
"""


@dataclass
class ToyBook:
    root: Path

    def start_process(self, program: str, *arguments: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [Path(sys.executable).with_name(program), *arguments],
            cwd=self.root,
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(self.root), str(REPOSITORY)])},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run_command(self, *arguments: str, workers: int = 1) -> subprocess.CompletedProcess[str]:
        process = self.start_process("lensutils", *arguments, "--workers", str(workers))
        output = process.communicate(timeout=600)
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def make_total_tasks(self, count: int) -> list:
        return runpy.run_path(str(self.root / "toy.py"))["make_total_tasks"](count)

    def wait_until_task_starts(self) -> None:
        """Return once a task has begun since the last call of `pop_log`."""
        self.wait_until((self.root / "log").read_text)

    def wait_until(self, condition) -> None:
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def list_lock_files(self) -> list[str]:
        return [
            file.name for suffix in ("lock", "partial") for file in self.root.rglob(f".*.{suffix}")
        ]

    def pop_log(self) -> list[str]:
        """Return the tasks computed since the last call."""
        lines = (self.root / "log").read_text().split()
        (self.root / "log").write_text("")
        return sorted(lines)


@pytest.fixture
def book(tmp_path) -> ToyBook:
    files = {
        "_toc.yml": "format: jb-book\nroot: notebooks/findings\nchapters: [file: book/reference]",
        "book/_static/book.css": "",
        "book/references.bib": "@misc{a, title={A}, author={B}, year={2000}}",
        "book/reference.md": "# Reference\n```{eval-rst}\n.. automodule:: toy\n```",
        "notebooks/findings.py": NOTEBOOK.lstrip(),
        "toy.py": MODULE,
        "drift": "0",
        "delay_seconds": "0",
        "log": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copy(REPOSITORY / "_config.yml", tmp_path)
    return ToyBook(tmp_path)


@pytest.fixture
def tasks(book):
    return book.make_total_tasks(2)


@pytest.fixture
def project(book):
    return Project("standard", book.root, workers=1)
