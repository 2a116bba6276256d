"""Finding and copying the files of a book."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from lensutils.errors import InputError

PAGE_SOURCES = ("_config.yml", "_toc.yml", "book")
PACKAGED_BOOK = Path(__file__).resolve().parents[1] / "_book"  # exists only in a wheel


def find_root(default: Path | None = None) -> Path:
    """Find the book's directory: the nearest one upwards that has a _config.yml.

    Parameters
    ----------
    default : returned if there is none; otherwise that raises `InputError`.

    Returns
    -------
    The directory.
    """
    for directory in (Path.cwd(), *Path.cwd().parents):
        if (directory / "_config.yml").is_file():
            return directory
    if default is None:
        raise InputError("No _config.yml in this directory or above. Run `lensutils new DIR`.")
    return default


def find_installed_book() -> Path:
    """Return the book inside the wheel, or the checkout of an editable install."""
    return PACKAGED_BOOK if PACKAGED_BOOK.is_dir() else PACKAGED_BOOK.parents[1]


def create_book(target: Path) -> None:
    """Copy the installed book's sources and results into a new or empty directory."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} exists and is not an empty directory.")
    copy_entries(find_installed_book(), target, (*PAGE_SOURCES, "notebooks", "results"))


def copy_entries(source: Path, target: Path, names: Iterable[str]) -> None:
    """Copy the named files and directories that exist in `source` into `target`."""
    target.mkdir(parents=True, exist_ok=True)
    for name in names:
        if (source / name).is_dir():
            ignore = shutil.ignore_patterns("__pycache__", ".ipynb_checkpoints")
            shutil.copytree(source / name, target / name, ignore=ignore)
        elif (source / name).exists():
            shutil.copyfile(source / name, target / name)
