"""Serialising and hashing settings, so that task keys do not depend on Python identifiers."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import Field, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lensutils.core.files import require_file

_Class = TypeVar("_Class", bound=type)
_MIN_CACHED_BYTES = 1e7  # hashing a large galaxy set for every task would dominate the run time


def serialised_as(name: str, /, **field_names: str) -> Callable[[_Class], _Class]:
    """Fix the names under which a dataclass of settings enters task keys.

    Parameters
    ----------
    name : the serialised class name. Subclasses do not inherit it.
    field_names : the serialised name of each field whose Python name differs. These are inherited.

    Returns
    -------
    A class decorator.
    """

    def decorate(cls: Any) -> Any:
        cls._serialised_name = name
        cls._serialised_fields = getattr(cls, "_serialised_fields", {}) | field_names
        return cls

    return decorate


def optional_field(default: Any, serialised_class: str | None = None) -> Any:
    """Declare a field that is omitted from task keys while it has its default value.

    Parameters
    ----------
    default : the default value. Adding such a field to a class preserves all existing keys.
    serialised_class : replaces the serialised class name when the field has another value.

    Returns
    -------
    A `dataclasses.field`.
    """
    return field(default=default, metadata={"optional": True, "class": serialised_class})


def hash_settings(settings: Any) -> str:
    """Return a machine-independent hash. A path is hashed by the contents of its file."""
    text = json.dumps(_to_json_value(settings), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of a file, in hexadecimal."""
    status = require_file(path).stat()
    compute = _hash_file if status.st_size > _MIN_CACHED_BYTES else _hash_file.__wrapped__
    return compute(path.expanduser(), status.st_ctime_ns)


@cache
def _hash_file(path: Path, _change_time: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _serialise_dataclass(settings: Any) -> dict[str, Any]:
    def is_included(setting: Field) -> bool:
        is_optional = setting.metadata.get("optional")
        return not is_optional or getattr(settings, setting.name) != setting.default

    cls = type(settings)
    name = vars(cls).get("_serialised_name", cls.__name__)
    field_names = getattr(cls, "_serialised_fields", {})
    values = {}
    for setting in filter(is_included, fields(settings)):
        name = setting.metadata.get("class") or name
        value = _to_json_value(getattr(settings, setting.name))
        values[field_names.get(setting.name, setting.name)] = value
    return {name: values}


def _to_json_value(value: Any) -> Any:
    if is_dataclass(value):
        return _serialise_dataclass(value)
    if isinstance(value, tuple | list):
        return [_to_json_value(item) for item in value]
    if isinstance(value, Path):
        if value.is_dir():
            return {path.name: _to_json_value(path) for path in value.iterdir() if path.is_file()}
        return {"sha256": hash_file(value)}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)  # 0 and 0.0 are the same setting
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(f"A value of type {type(value).__name__} cannot be part of a task's settings.")
