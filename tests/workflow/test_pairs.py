from pathlib import Path

import jupytext
import pytest

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
NAMES = sorted({file.stem for file in NOTEBOOKS.iterdir() if file.suffix in (".py", ".ipynb")})


def read_cells(file):
    return [(c.cell_type, c.source, c.metadata.get("tags")) for c in jupytext.read(file).cells]


@pytest.mark.parametrize("name", NAMES)
def test_executed_notebook_matches_its_source(name):
    executed = NOTEBOOKS / f"{name}.ipynb"
    assert read_cells(executed) == read_cells(NOTEBOOKS / f"{name}.py"), (
        f"lensutils run {name} --update"
    )
    assert executed.stat().st_size < 1.5e6
