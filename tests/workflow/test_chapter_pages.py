"""Static checks of each chapter's page. Executing the whole notebook is left to nbval."""

import subprocess
import sys
from pathlib import Path

import jupytext
import pytest

SOURCES = sorted(Path(__file__).parents[2].glob("notebooks/*.py"))
REMOVED = {"remove-cell", "remove-input"}
FOLDED = {"hide-cell", "hide-input"}

pytestmark = pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)


def read_code_cells(source, excluded_tags=frozenset()):
    cells = [cell for cell in jupytext.read(source).cells if cell.cell_type == "code"]
    return [cell for cell in cells if not excluded_tags & set(cell.metadata.get("tags", ()))]


@pytest.mark.parametrize("excluded_tags", [REMOVED, REMOVED | FOLDED], ids=["all", "unfolded"])
def test_code_on_the_page_defines_every_name_that_it_uses(source, excluded_tags):
    code = "\n".join(cell.source for cell in read_code_cells(source, excluded_tags))
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", "-"]
    process = subprocess.run(
        [*command, "--output-format=concise"], input=code, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr


def test_every_image_has_a_caption_and_alt_text(source):
    for cell in read_code_cells(source.with_suffix(".ipynb"), {"remove-cell"}):
        if any("image/png" in output.get("data", ()) for output in cell.outputs):
            options = cell.metadata.get("mystnb", {})
            caption = options.get("figure", {}).get("caption")
            alt_text = options.get("image", {}).get("alt")
            assert caption and alt_text and alt_text != caption, cell.source
