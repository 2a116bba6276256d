"""One .npz file for each task: its arrays, `__probe__` (check values) and `__about__` (JSON)."""

import hashlib
import io
import json
import platform
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from lensutils.core.files import open_atomic
from lensutils.errors import CorruptResultError
from lensutils.workflow.tasks import Result, Task

FORMAT_VERSION = 1
_LIBRARIES = ("lensutils", "numpy", "scipy", "numba", "astropy", "emcee", "jax")


@dataclass(frozen=True)
class Record:
    """The contents of a task's file."""

    result: Result
    check_values: np.ndarray
    cpu_seconds: float


def get_path(directory: Path, task: Task) -> Path:
    """Return the path of a task's file in the store at `directory`."""
    return directory / task.stage.name / f"{task.key}.npz"


def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of the numerical libraries."""
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def write_record(path: Path, task: Task, record: Record) -> None:
    """Write a task's file atomically."""
    arrays: dict[str, Any] = {**record.result, "__probe__": record.check_values}
    metadata = {
        "format": FORMAT_VERSION,
        "stage": task.stage.name,
        "version": task.stage.version,
        "name": task.name,
        "checksum": _compute_checksum(task.key, arrays),
        "cpu_seconds": record.cpu_seconds,
        "libraries": get_library_versions(),
    }
    save = np.savez if task.stage.intermediate else np.savez_compressed
    with open_atomic(path) as file:
        save(file, allow_pickle=False, __about__=json.dumps(metadata), **arrays)


def read_record(path: Path, task: Task) -> Record:
    """Read a task's file, or raise `CorruptResultError` with a predicate such as "is empty"."""
    content = io.BytesIO(path.read_bytes())
    try:
        arrays = dict(np.load(content, allow_pickle=False))
        metadata = json.loads(arrays.pop("__about__").item())
    except Exception as error:  # zipfile, zlib and NumPy each raise several exception types
        raise CorruptResultError("cannot be read") from error
    if metadata["format"] != FORMAT_VERSION:
        raise CorruptResultError(f"has format {metadata['format']}, not {FORMAT_VERSION}")
    if metadata["checksum"] != _compute_checksum(task.key, arrays):
        raise CorruptResultError("does not match its checksum")
    check_values = arrays.pop("__probe__")
    return Record(arrays, check_values, metadata["cpu_seconds"])


def move_records(source: Path, target: Path) -> None:
    """Move every record from one store to another, replacing those with the same key."""
    for path in list(source.glob("*/*.npz")):
        (target / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.replace(target / path.relative_to(source))
    shutil.rmtree(source, ignore_errors=True)


def _compute_checksum(key: str, arrays: Mapping[str, np.ndarray]) -> str:
    # Including the key detects a file that was copied over another task's.
    digest = hashlib.sha256(key.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
