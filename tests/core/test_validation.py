import math

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Column

from lensutils.core.validation import (
    convert_array,
    convert_boolean,
    convert_float,
    convert_integer,
    convert_positive,
)
from lensutils.errors import InputError


@pytest.mark.parametrize(
    ("convert", "arguments", "expected"),
    [
        (convert_float, (np.float32(0.5),), 0.5),
        (convert_float, (np.array(2),), 2.0),
        (convert_float, (1 * u.arcmin, "arcsec"), 60.0),
        (convert_float, (50 * u.percent,), 0.5),
        (convert_float, (1, "", 0, 1), 1.0),
        (convert_positive, (80 * u.mas, "arcsec"), 0.08),
        (convert_integer, (np.int64(2), 1), 2),
        (convert_integer, (1e3,), 1000),
        (convert_integer, (2**64 + 1,), 2**64 + 1),
        (convert_boolean, ("FALSE",), False),
        (convert_boolean, (np.True_,), True),
    ],
)
def test_scalars_become_python_numbers(convert, arguments, expected):
    actual = convert("argument", *arguments)
    assert actual == expected and type(actual) is type(expected)


@pytest.mark.parametrize("convert", [convert_float, convert_positive, convert_integer])
@pytest.mark.parametrize(
    "value", [math.nan, math.inf, None, "1", True, 1j, [1], np.ones(2), 1 * u.kg, np.ma.masked]
)
def test_other_types_and_non_finite_values_are_refused(convert, value):
    with pytest.raises(InputError, match="`argument` must be"):
        convert("argument", value)


@pytest.mark.parametrize(
    ("convert", "arguments", "message"),
    [
        (convert_float, (1, "", 0, 1, "[)"), r"in \[0, 1\), got 1"),
        (convert_positive, (0,), "positive"),
        (convert_integer, (2.5,), "an integer, got 2.5"),
        (convert_integer, (0, 1), r"in \[1, inf\), got 0"),
        (convert_boolean, ("flase",), "true or false"),
        (convert_boolean, (None,), "true or false"),
        (convert_array, (["1"],), "real numbers"),
        (convert_array, ([1j],), "real numbers"),
        (convert_array, ([[1], [1, 2]],), "real numbers"),
        (convert_array, ([1, 2], "", 2), "2-D"),
        (convert_array, (np.ma.array([1, 2], mask=[0, 1]),), "1 of its 2"),
        (convert_array, ([1] * u.kpc, "arcsec"), "convertible to arcsec, got kpc"),
    ],
)
def test_refusal_names_the_cause(convert, arguments, message):
    with pytest.raises(InputError, match=message):
        convert("argument", *arguments)


@pytest.mark.parametrize(
    "value", [[1, 2] * u.arcmin, (1 * u.arcmin, 120), Column([1, 2], unit="arcmin"), [60, 120]]
)
def test_arrays_are_converted_to_the_unit(value):
    actual = convert_array("argument", value, "arcsec")
    assert type(actual) is np.ndarray and actual.tolist() == [60.0, 120.0]
