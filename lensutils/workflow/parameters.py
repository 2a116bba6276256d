"""Converting notebook parameters to the types that the `parameters` cell declares.

A declaration is an annotated assignment, such as `pixel_scale: Positive = None`. A parameter whose
default is None also accepts None.
"""

import ast
import math
import os
from collections.abc import Callable, Iterable, MutableMapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from lensutils.core.validation import (
    convert_boolean,
    convert_float,
    convert_integer,
    convert_positive,
)
from lensutils.errors import InputError

Positive: TypeAlias = float
PositiveOrInfinite: TypeAlias = float
NonNegative: TypeAlias = float
Count: TypeAlias = int  # at least 1
IndexOrName: TypeAlias = int | str  # an integer from 0, or text

Converter = Callable[[str, Any], Any]


def convert_parameters(namespace: MutableMapping[str, Any]) -> None:
    """Convert each declared parameter in place, or refuse it. Call it after the `parameters` cell.

    The types are `str`, `bool`, `int`, `float`, `Positive`, `PositiveOrInfinite`, `NonNegative`,
    `Count` and `IndexOrName`.

    Parameters
    ----------
    namespace : the notebook's `globals()`.
    """
    # IPython's input history still has the defaults, which papermill's own cell has overwritten.
    for name, convert in find_converters(namespace.get("In", ())).items():
        namespace[name] = convert(name, namespace[name])


def find_converters(cell_sources: Iterable[str]) -> dict[str, Converter]:
    """Return the converter of each parameter that the cells annotate with a known type."""
    converters: dict[str, Converter] = {}
    for source in cell_sources:
        with suppress(SyntaxError):  # an interactive session's history includes failed cells
            for node in ast.parse(source).body:
                match node:
                    case ast.AnnAssign(ast.Name(name), ast.Name(kind), ast.expr() as default):
                        if kind in _CONVERTERS:
                            is_optional = ast.unparse(default) == "None"
                            converters[name] = partial(_convert, kind, is_optional)
    return converters


def parse_value(value: Any) -> Any:
    """Convert text to a number, a boolean or None where possible, as `papermill -p` does."""
    if not isinstance(value, str):
        return value
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(value)
    return {"True": True, "False": False, "None": None}.get(value, value)


def _convert(kind: str, is_optional: bool, name: str, value: Any) -> Any:
    parsed = parse_value(value)
    if parsed is None and is_optional:
        return None
    is_text = kind == "str" or (kind == "IndexOrName" and not isinstance(parsed, int))
    return _CONVERTERS[kind](name, value if is_text else parsed)


def _convert_text(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(
            f"`{name}` must be text, got {value!r}. papermill's -p converts a value that looks "
            f"like a number; its -r {name} VALUE keeps the text."
        )
    if not value:
        raise InputError(f"`{name}` must not be empty.")
    return os.fspath(value)


def _convert_positive_or_infinite(name: str, value: Any) -> float:
    return value if value == math.inf else convert_positive(name, value)


def _convert_index_or_name(name: str, value: Any) -> int | str:
    return _convert_text(name, value) if isinstance(value, str) else convert_integer(name, value, 0)


_CONVERTERS: dict[str, Converter] = {
    "str": _convert_text,
    "bool": convert_boolean,
    "int": convert_integer,
    "float": convert_float,
    "Positive": convert_positive,
    "PositiveOrInfinite": _convert_positive_or_infinite,
    "NonNegative": partial(convert_float, low=0),
    "Count": partial(convert_integer, low=1),
    "IndexOrName": _convert_index_or_name,
}
