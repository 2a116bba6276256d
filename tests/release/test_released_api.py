"""Every import path, member and parameter that the released reference shows still exists."""

import inspect
import json
import pkgutil
from pathlib import Path

import pytest

PARAMETERS_BY_NAME = json.loads(Path(__file__).with_name("released_api.json").read_bytes())


@pytest.mark.parametrize("name", PARAMETERS_BY_NAME)
def test_released_name_keeps_its_parameters_in_order(name):
    resolved = pkgutil.resolve_name(name)
    expected = PARAMETERS_BY_NAME[name].split()
    actual = list(inspect.signature(resolved).parameters) if expected else []
    assert [parameter for parameter in actual if parameter in expected] == expected
