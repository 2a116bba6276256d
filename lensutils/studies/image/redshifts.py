"""The user's table of redshifts, whose names match the stems of image files."""

import re
from collections.abc import Collection
from pathlib import Path
from unicodedata import normalize

import numpy as np
from astropy.table import Table

from lensutils.core.files import require_file
from lensutils.errors import InputError

Redshifts = tuple[float | None, float | None]

# Headings are compared in lower case, without spaces and punctuation; the first match is used.
_HEADINGS = {
    "name": ("name", "lensname", "file", "filename", "lens", "id"),
    "z_lens": ("zlens", "zl", "zd", "lensredshift"),
    "z_source": ("zsource", "zs", "zsrc", "sourceredshift"),
}
_DELIMITERS = ",;\t|"
_MISSING_CELLS = "", "-", "--", "nan", "na", "n/a", "#n/a", "none", "null"
_SELF_DESCRIBING_SUFFIXES = ".ecsv", ".fits", ".fit", ".vot", ".xml"
_MAX_PREAMBLE_LINES = 100


def get_stem(file_name: str) -> str:
    """Return a file's name without its directory and its FITS and compression suffixes."""
    return re.sub(r"(\.(fits|fit|fts))?(\.(gz|fz|bz2))?$", "", Path(file_name).name, flags=re.I)


def normalise_name(name: str) -> str:
    """Return the form in which a table's name and a file's name are compared."""
    return normalize("NFKC", get_stem(name.strip())).casefold().replace("−", "-")


def read_redshifts(path: Path, names: Collection[str]) -> dict[str, Redshifts]:
    """Return the lens's and the source's redshift for each of `names` that the table lists.

    A blank, NaN, zero or negative redshift is unknown, as catalogues mark them, and becomes None.
    """
    table = _read_table(require_file(path))
    headings = {_normalise_heading(heading): heading for heading in table.colnames}
    columns = []
    for role, candidates in _HEADINGS.items():
        if not (matches := [headings[name] for name in candidates if name in headings]):
            raise InputError(f"{path} has no column {role}; it has {', '.join(table.colnames)}.")
        column = table[matches[0]]
        columns.append(np.where(np.ma.getmaskarray(column), "", np.asarray(column).astype(str)))
    rows: dict[str, list[list[str]]] = {}
    for name, *cells in np.transpose(columns).tolist():
        rows.setdefault(normalise_name(name), []).append(cells)
    redshifts = {}
    for name in names:
        pairs = {_parse_row(path, name, cells) for cells in rows.get(normalise_name(name), [])}
        if len(pairs) > 1:
            raise InputError(f"{path} has {len(pairs)} different pairs of redshifts for {name}.")
        if pairs:
            redshifts[name] = pairs.pop()
    if not redshifts:
        raise InputError(
            f"No name in {path} matches an image's file name, such as {next(iter(names))}; its "
            f"first names are {', '.join(columns[0][:3]) or 'missing'}."
        )
    return redshifts


def _read_table(path: Path) -> Table:
    try:
        if path.suffix.lower() in _SELF_DESCRIBING_SUFFIXES:
            return Table.read(path)
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        start, delimiter = _find_header(path, lines)
        # Cells stay text, so that a name keeps its leading zeros.
        options = {"delimiter": delimiter, "converters": {"*": str}, "fast_reader": False}
        rows = [line for line in lines[start + 1 :] if line.strip(_DELIMITERS + " ")]
        header = lines[start].lstrip("# ")
        table_format = "ascii.basic" if delimiter == " " else "ascii.csv"
        return Table.read([header, *rows], format=table_format, comment="#", guess=False, **options)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, ECSV or FITS.") from None
    except InputError:
        raise
    except Exception as error:  # each of astropy's readers has its own exception classes
        raise InputError(f"{path} is not a table that astropy reads: {error}"[:500]) from error


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """Return the index of the first line that has both redshifts' headings, and its delimiter."""
    for index, line in enumerate(lines[:_MAX_PREAMBLE_LINES]):
        for delimiter in *_DELIMITERS, " ":
            cells = set(map(_normalise_heading, line.split(delimiter)))
            if all(cells.intersection(_HEADINGS[role]) for role in ("z_lens", "z_source")):
                return index, delimiter
    raise InputError(f"{path} needs a header line with the columns name, z_lens and z_source.")


def _normalise_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def _parse_row(path: Path, name: str, cells: list[str]) -> Redshifts:
    values = []
    for cell in (normalize("NFKC", cell).strip() for cell in cells):
        # No redshift reaches 1000, so a comma can only be a decimal mark.
        text = "0" if cell.lower() in _MISSING_CELLS else cell.replace(",", ".").replace("−", "-")
        try:
            values.append(float(text) if float(text) > 0 else None)
        except ValueError:
            raise InputError(f"{path} gives {name} the redshift {cell!r}, not a number.") from None
    z_lens, z_source = values
    if z_lens and z_source and not z_lens < z_source < 30:
        raise InputError(
            f"{path} gives {name} z_lens={z_lens:g} and z_source={z_source:g}; lensing needs "
            "z_lens < z_source < 30. Leave an unknown redshift blank."
        )
    return z_lens, z_source
