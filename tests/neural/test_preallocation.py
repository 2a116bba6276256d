import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lensutils

VARIABLE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.mark.parametrize(("setting", "expected"), [({}, "false"), ({VARIABLE: "true"}, "true")])
def test_preallocation_is_off_before_jax_loads_unless_the_user_sets_it(setting, expected):
    environment = {name: value for name, value in os.environ.items() if name != VARIABLE} | setting
    code = f"import os, sys, lensutils.neural; print(os.getenv('{VARIABLE}'), 'jax' in sys.modules)"
    actual = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert actual.split() == [expected, "False"]


def test_only_the_neural_package_imports_jax():
    pattern = re.compile(r"^\s*(import|from) (jax|equinox|optax)\b", re.MULTILINE)
    package = Path(lensutils.__file__).parent
    importers = [path for path in package.rglob("*.py") if pattern.search(path.read_text())]
    assert {path.relative_to(package).parts[0] for path in importers} == {"neural"}
