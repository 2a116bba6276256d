"""JSON values, intervals and tables for reports. Text is always escaped in HTML."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from tabulate import tabulate

Report = dict[str, Any]
_GLUE_PREFIX = "application/papermill.record/"
QUOTE_MIME_TYPE = f"{_GLUE_PREFIX}text/plain"


def to_json_number(value: Any, digits: int | None = None) -> float | None:
    """Return a float, rounded to `digits` significant digits if given, or None if not finite."""
    if value is None or not math.isfinite(value):
        return None
    return float(value) if digits is None else float(f"{float(value):.{digits}g}")


def to_json_interval(median: Any, low: Any, high: Any, digits: int | None = None) -> Report:
    """Return the JSON object that reports use for a median and its interval."""
    values = {"median": median, "low": low, "high": high}
    return {name: to_json_number(value, digits) for name, value in values.items()}


def format_number(value: float | None, spec: str) -> str:
    """Format a JSON number; None becomes "none"."""
    return "none" if value is None else format(value, spec)


def format_interval(interval: Mapping[str, float | None], spec: str) -> str:
    """Format the result of `to_json_interval` as "median (low to high)"."""
    texts = {name: format_number(interval[name], spec) for name in ("median", "low", "high")}
    return "{median} ({low} to {high})".format(**texts)


def format_fields(fields: Mapping[str, object]) -> str:
    """Return one line for each field, with the values aligned in a second column."""
    width = max(map(len, fields))
    return "\n".join(f"{name:<{width}}  {value}" for name, value in fields.items())


def format_text_table(rows: Sequence[Mapping[str, object]], alignment: str = "left") -> str:
    """Return a plain-text table, headed by the keys of `rows`."""
    return tabulate(rows, "keys", "plain", disable_numparse=True, stralign=alignment)


@dataclass(frozen=True, repr=False)
class Table:
    """A table that a notebook displays as HTML, and that prints as text.

    Parameters
    ----------
    html, text : the two representations.
    """

    html: str
    text: str

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return self.text


def make_table(rows: Sequence[Mapping[str, object]]) -> Table:
    """Build a table for a notebook.

    Parameters
    ----------
    rows : one mapping from column heading to cell value for each row.

    Returns
    -------
    The table, with every heading and cell escaped.
    """
    cells = [[str(value) for value in row.values()] for row in rows]
    html = format_html_table(rows[0], [format_html_row(*map(escape, row)) for row in cells])
    return Table(html, "\n".join(" | ".join(row) for row in [list(rows[0]), *cells]))


def format_html_row(*cells: str) -> str:
    """Return a table row from cells that are already HTML."""
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def format_html_table(headings: Iterable[str], rows: Iterable[str]) -> str:
    """Return a table from plain-text headings and HTML rows."""
    head = "".join(f"<th>{escape(heading)}</th>" for heading in headings)
    body = "".join(rows)
    # The class keeps MathJax from interpreting a dollar sign in the user's text.
    return f'<table class="results tex2jax_ignore"><thead><tr>{head}</tr></thead>{body}</table>'


def quote(**values: object) -> None:
    """Make values available to a notebook's prose, through MyST's `glue:text` role.

    Parameters
    ----------
    values : the objects to quote, by name; each is converted with `str`.
    """
    from IPython.core.getipython import get_ipython
    from IPython.display import display

    # The output of `myst_nb.glue`, whose import of Sphinx would take a second in every notebook.
    for name, value in values.items() if get_ipython() else ():
        metadata = {"scrapbook": {"name": name, "mime_prefix": _GLUE_PREFIX}}
        display({QUOTE_MIME_TYPE: repr(str(value))}, raw=True, metadata=metadata)
