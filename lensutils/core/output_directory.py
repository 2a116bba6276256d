"""The output directory of one run, which no other run may overwrite."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from lensutils import __version__
from lensutils.core.files import write_atomically
from lensutils.errors import InputError

SUMMARY_FILE = "summary.json"


@dataclass(frozen=True)
class OutputDirectory:
    """`key` is a hash of the run's inputs and settings; `file_names` are the files it may write.

    Messages call the directory `argument`.
    """

    path: Path
    key: str
    file_names: Sequence[str]
    argument: str = "--out"

    def read_summary(self) -> dict[str, Any] | None:
        """Return the directory's summary.json if a run with this key wrote it, or else None."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            summary = json.loads((self.path / SUMMARY_FILE).read_bytes())
            if summary["run"] == self.key:
                return summary
        return None

    def check_writable(self) -> None:
        """Raise `InputError` if the directory is read-only or holds another run's files."""
        if self.read_summary():
            return
        for name in SUMMARY_FILE, *self.file_names:
            if (self.path / name).exists():
                raise InputError(
                    f"{self.path / name} exists, and is not from a run with this file and these "
                    f"settings. Choose another {self.argument}."
                )
        try:
            TemporaryFile(dir=next(filter(Path.exists, (self.path, *self.path.parents)))).close()
        except OSError as error:
            raise InputError(f"Cannot write into {self.path}: {error.strerror}.") from error

    def write(self, summary: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """Write summary.json, with the package's version and the run's key, and `files`."""
        self.check_writable()  # another run may have finished in the meantime
        summary = {**summary, "version": __version__, "run": self.key}
        text = json.dumps(summary, indent=2, allow_nan=False)
        # The summary is written first, since it marks the other files as this run's.
        for name, content in {SUMMARY_FILE: text.encode(), **files}.items():
            write_atomically(self.path / name, content)
