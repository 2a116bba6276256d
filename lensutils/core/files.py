"""Input paths, lock files and atomic writes. The system releases the locks of a killed process."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from lensutils.errors import InputError, Refusal


def require_file(name: str | Path) -> Path:
    """Return the path of an existing file, with `~` expanded, or raise `InputError`."""
    if not (path := Path(name).expanduser()).is_file():
        raise InputError(f"There is no file {name}.")
    return path


@contextmanager
def acquire_lock(target: Path, suffix: str = "lock", wait: bool = True) -> Iterator[BinaryIO]:
    """Yield an empty, exclusively locked file beside `target`; delete it unless it is renamed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    path = target.with_name(f".{target.name}.{suffix}")
    while True:
        with open(path, "r+b", opener=_open_or_create) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise Refusal(f"Another command is writing {target}. Wait for it.") from None
            if not _is_same_file(file, path):  # the previous holder deleted or renamed it
                continue
            try:
                file.truncate()
                yield file
            finally:
                if _is_same_file(file, path):
                    path.unlink()
            return


def remove_stale_locks(directory: Path) -> None:
    """Delete the lock files of killed processes in `directory` and its direct subdirectories."""
    for path in [*directory.glob(".*.*"), *directory.glob("*/.*.*")]:
        name, _, suffix = path.name[1:].rpartition(".")
        if name and suffix in ("lock", "partial"):
            with suppress(OSError, Refusal), acquire_lock(path.with_name(name), suffix, wait=False):
                pass


@contextmanager
def open_atomic(path: Path, wait: bool = True) -> Iterator[BinaryIO]:
    """Yield a locked temporary file that replaces `path` once it is completely written."""
    with acquire_lock(path, "partial", wait) as file:
        yield file
        file.flush()
        os.fsync(file)  # a network file system reports a full disk only here
        os.replace(file.name, path)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file at `path` with `content` in one step."""
    with open_atomic(path) as file:
        file.write(content)


def _open_or_create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


def _is_same_file(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
