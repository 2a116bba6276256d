"""Parsing delimited text tables of predictions, as programs and spreadsheets save them."""

import csv
import io
import re
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from lensutils.errors import InputError

_NUMERIC_COLUMNS = "truth", "mean", "sigma"
_COLUMNS = "shift", *_NUMERIC_COLUMNS
_REQUIRED_COLUMNS = {"mean", "sigma"}
_MAX_PREAMBLE_LINES = 100
_MAX_BYTES = 10**8
_THOUSANDS_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")


def read_table(path: Path) -> dict[str, np.ndarray]:
    """Return the table's `shift`, `truth`, `mean` and `sigma` columns, and each row's `line`."""
    if (size := path.stat().st_size) > _MAX_BYTES:
        raise InputError(
            f"{path} has {size / 1e6:,.0f} MB; the maximum for a table is {_MAX_BYTES / 1e6:,.0f} "
            "MB. Save its columns as the arrays of an .npz."
        )
    try:
        text = normalize("NFC", path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not an .npz or UTF-8 text. Save it as CSV UTF-8.") from None
    except OSError as error:
        raise InputError(f"Could not read {path}. {error.strerror}.") from None
    lines = io.StringIO(text).readlines()
    try:
        start, delimiter, header = _find_header(path, lines)
        reader = _make_reader(lines[start + 1 :], delimiter)
        rows = [(start + 1 + reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}. Is a quote left open?") from None
    for name in _COLUMNS:
        if header.count(name) > 1:
            raise InputError(f"{path} has {header.count(name)} columns named {name}.")
    indices = {name: header.index(name) for name in _COLUMNS if name in header}
    min_cell_count = max(indices.values()) + 1
    data_rows = []
    line_numbers = []
    for line_number, row in rows:
        if len(row) != len(header) and row[0].startswith("#"):
            continue
        if len(row) < min_cell_count or "".join(row[len(header) :]).strip():
            message = f"Line {line_number} of {path} has {len(row)} cells; expected {len(header)}."
            if len(row) > len(header):
                message += " Decimal commas need semicolons between the cells."
            raise InputError(message)
        if _normalise_name(row[indices["mean"]]) != "mean":  # concatenated tables repeat the header
            data_rows.append(row)
            line_numbers.append(line_number)
    if not data_rows:
        raise InputError(f"{path} has no rows below its header.")
    columns = {name: [row[index].strip() for row in data_rows] for name, index in indices.items()}
    numeric = [columns[name] for name in _NUMERIC_COLUMNS if name in columns]
    _check_commas(path, numeric, line_numbers)
    return {"line": np.array(line_numbers)} | {
        name: np.array(cells) if name == "shift" else _parse_floats(path, name, cells, line_numbers)
        for name, cells in columns.items()
    }


def _make_reader(lines: list[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = [line.strip() for line in lines]
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _normalise_name(cell: str) -> str:
    return cell.strip().lstrip("#\ufeff").strip().lower()


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the line index and delimiter that match the most column names, and that header."""
    headers = {}
    for index, line in enumerate(lines[:_MAX_PREAMBLE_LINES]):
        for delimiter in ",;\t| ":
            cells: list[str] = next(_make_reader([line.lstrip("# ")], delimiter), [])
            headers[index, delimiter] = list(map(_normalise_name, cells))
    best = max(headers, key=lambda key: len(set(_COLUMNS) & set(headers[key])), default=(0, ""))
    if missing := _REQUIRED_COLUMNS - set(headers.get(best, [])):
        raise InputError(
            f"{path} has no column named {' or '.join(sorted(missing))}. A table needs the "
            "columns shift, truth, mean and sigma, as CSV UTF-8."
        )
    return *best, headers[best]


def _check_commas(path: Path, columns: list[list[str]], line_numbers: list[int]) -> None:
    """Raise `InputError` if commas in numbers could be thousands separators."""
    commas = [(n, cell) for cells in columns for n, cell in zip(line_numbers, cells) if "," in cell]
    if not commas:
        return
    has_decimal_points = any("." in cell for cells in columns for cell in cells)
    if has_decimal_points or all(_THOUSANDS_PATTERN.fullmatch(cell) for _, cell in commas):
        line_number, cell = commas[0]
        raise InputError(
            f"Line {line_number} of {path} has {cell[:40]!r}, whose comma could mark decimals or "
            "thousands. Write every number with a decimal point, and no other separator."
        )


def _parse_floats(path: Path, name: str, cells: list[str], line_numbers: list[int]) -> np.ndarray:
    values = np.empty(len(cells))
    for index, cell in enumerate(cells):
        try:
            values[index] = float(cell.replace(",", ".").replace("−", "-"))
        except ValueError:
            shown = repr(cell[:40]) if cell else "empty"
            where = f"Line {line_numbers[index]} of {path}"
            raise InputError(f"{where}: {name} is {shown}, not a number.") from None
    return values
