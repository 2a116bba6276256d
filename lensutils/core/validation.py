"""Conversion and checks of arguments, with messages that name the argument and its value.

A `unit` is astropy's name for it, such as "arcsec". A quantity is converted to it, and a plain
number is taken to be in it already. The default, "", is dimensionless.
"""

import math
import reprlib
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np

from lensutils.errors import InputError

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def check_range(name: str, value: float, low: float, high: float, bounds: str = "[]") -> None:
    """Raise `InputError` unless `value` is in the interval, whose brackets are `bounds`."""
    above_low = value >= low if bounds[0] == "[" else value > low
    below_high = value <= high if bounds[1] == "]" else value < high
    if not (above_low and below_high):
        closing = ")" if high == math.inf else bounds[1]
        raise InputError(
            f"`{name}` must be in {bounds[0]}{low:g}, {high:g}{closing}, got {value:g}."
        )


def check_positive(**values: float) -> None:
    """Raise `InputError` unless every keyword's value is a positive, finite number."""
    for name, value in values.items():
        convert_positive(name, value)


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    """Raise `InputError` unless `value` is one of `choices`."""
    if value not in (allowed := list(choices)):
        raise InputError(f"`{name}` must be one of {', '.join(map(str, allowed))}; got {value!r}.")


def check_type(name: str, value: Any, *classes: type) -> None:
    """Raise `InputError` unless `value` is an instance of one of `classes`."""
    if not isinstance(value, classes):
        expected = " or ".join(cls.__name__ for cls in classes)
        raise InputError(f"`{name}` must be of type {expected}, got {type(value).__name__}.")


def get_unit(*values: Any) -> Any:
    """Return the astropy unit of the first value that has one, or else "" for dimensionless."""
    return next((value.unit for value in values if getattr(value, "unit", None) is not None), "")


def convert_quantity(name: str, value: Any, unit: str = "") -> Any:
    """Return the numbers of an astropy quantity or column in `unit`; any other value unchanged."""
    if isinstance(value, list | tuple) and any(hasattr(item, "unit") for item in value):
        return [convert_quantity(name, item, unit) for item in value]
    if getattr(value, "unit", None) is None:
        return value
    try:
        return value.unit.to(unit, np.asarray(value))
    except ValueError:
        expected = f"in units convertible to {unit}" if str(unit) else "dimensionless"
        actual = str(value.unit) or "a dimensionless quantity"
        raise InputError(f"`{name}` must be {expected}, got {actual}.") from None


def convert_float(
    name: str,
    value: Any,
    unit: str = "",
    low: float = -math.inf,
    high: float = math.inf,
    bounds: str = "[]",
) -> float:
    """Return a finite float in `unit`, from `low` to `high`. Text and booleans are refused."""
    if isinstance(value, float):
        number = float(value)
    else:
        number = float(_convert_scalar(name, convert_quantity(name, value, unit), "a number"))
    if low < number < high:
        return number
    if not math.isfinite(number):
        raise InputError(f"`{name}` must be finite, got {number}.")
    check_range(name, number, low, high, bounds)
    return number


def convert_positive(name: str, value: Any, unit: str = "") -> float:
    """Return a positive, finite float in `unit`."""
    if not isinstance(value, float):
        value = _convert_scalar(name, convert_quantity(name, value, unit), "a number")
    if not 0 < value < math.inf:
        raise InputError(f"`{name}` must be positive and finite, got {value:g}.")
    return float(value)


def convert_integer(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    """Return an int from `low` to `high`, inclusive, from any number with an integer value."""
    number = _convert_scalar(name, convert_quantity(name, value), "an integer")
    if not math.isfinite(number) or number != int(number):
        raise InputError(f"`{name}` must be an integer, got {number}.")
    check_range(name, number, low, high)
    return int(number)


def convert_boolean(name: str, value: Any) -> bool:
    """Return a bool from a boolean, 0 or 1, or the text true, false, yes or no in any case."""
    if (text := str(value).lower()) not in _BOOLEANS:
        raise InputError(f"`{name}` must be true or false, got {reprlib.repr(value)}.")
    return _BOOLEANS[text]


def convert_array(
    name: str, value: Any, unit: str = "", ndim: int | None = None, finite: bool = True
) -> np.ndarray:
    """Return a float64 array in `unit`, copied only if necessary. Masked elements become NaN."""
    mask = np.ma.getmask(value)
    numbers = convert_quantity(name, value, unit)
    try:
        array = np.asarray(numbers).astype(float, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise InputError(f"`{name}` must hold real numbers, got {reprlib.repr(value)}.") from None
    if mask is not None and mask is not np.ma.nomask:
        array = np.where(mask, np.nan, array)
    if ndim is not None and array.ndim != ndim:
        raise InputError(f"`{name}` must be a {ndim}-D array, got shape {array.shape}.")
    if finite and (count := array.size - np.count_nonzero(np.isfinite(array))):
        raise InputError(f"`{name}` must be finite; {count} of its {array.size} values are not.")
    return array


def convert_positive_array(name: str, value: Any, unit: str = "") -> np.ndarray:
    """Return a float64 array in `unit`, all of whose values are positive and finite."""
    array = convert_array(name, value, unit)
    convert_positive(name, array.min(initial=1.0))
    return array


def convert_fields(
    instance: Any, convert: Callable[[str, Any, str], Any] = convert_float, /, **units: str
) -> None:
    """Convert the named fields of a frozen dataclass, each to its unit, in `__post_init__`."""
    values = vars(instance)
    for name, unit in units.items():
        values[name] = convert(name, values[name], unit)


def set_fields(instance: Any, **values: Any) -> None:
    """Store converted values in a frozen dataclass, from its `__post_init__`."""
    vars(instance).update(values)


def _convert_scalar(name: str, value: Any, expected: str) -> Any:
    """Return a Python number from one of Python, NumPy or JAX."""
    if getattr(value, "shape", None) == () and not np.ma.is_masked(value):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputError(f"`{name}` must be {expected}, got {reprlib.repr(value)}.")
    return value
