"""Tasks that store the output of a stage's `algorithm_check`, and hashes of the source code."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from lensutils.workflow.store import get_library_versions
from lensutils.workflow.streams import reseeded
from lensutils.workflow.tasks import Stage, Task


def make_reference_task(stage: Stage) -> Task:
    """Return a task with no arrays, whose regression check is the stage's `algorithm_check`."""
    algorithm_check = stage.algorithm_check
    assert algorithm_check is not None
    reference_stage = Stage(
        name="algorithm-check",
        version=1,
        compute=lambda _: {},
        regression_check=lambda *_: _run_check(algorithm_check),
        tolerance=stage.tolerance,
        cpu_seconds=2,
    )
    return Task(reference_stage, f"the algorithm of {stage.name}", (stage.name, stage.version))


def hash_code(stage: Stage) -> str:
    """Return a hash of the package's source, the check's own file and the libraries' versions."""
    module = inspect.getmodule(stage.algorithm_check)
    check_source = Path(module.__file__).read_bytes() if module and module.__file__ else b""
    return hashlib.sha256(_hash_package() + check_source).hexdigest()[:20]


@cache
def _run_check(algorithm_check: Callable[[], ArrayLike]) -> np.ndarray:
    with reseeded(0):
        return np.asarray(algorithm_check(), dtype=float)


@cache
def _hash_package() -> bytes:
    sources = map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(b"".join([*sources, str(get_library_versions()).encode()])).digest()
