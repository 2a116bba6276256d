"""The disk cache of compiled functions follows edits to other files."""

import os
import subprocess
import sys

CALLEE = """
from lensutils.core.jit import jit
OFFSET = {offset}

@jit()
def scale(x):
    return {factor} * x
"""
CALLER = """
from callee import OFFSET, scale
from lensutils.core.jit import jit

@jit()
def transform(x):
    return scale(x) + OFFSET
"""
SCRIPT = "from caller import transform; print(transform(1), len(transform.stats.cache_hits))"


def test_cache_is_reused_until_a_callee_or_a_constant_changes(tmp_path):
    def run_with(factor, offset):
        (tmp_path / "callee.py").write_text(CALLEE.format(factor=factor, offset=offset))
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    (tmp_path / "caller.py").write_text(CALLER)
    assert run_with(factor=2, offset=0) == ["2", "0"]
    assert run_with(factor=2, offset=0) == ["2", "1"]
    assert run_with(factor=3, offset=0) == ["3", "0"]
    assert run_with(factor=3, offset=10) == ["13", "0"]
