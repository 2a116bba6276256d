"""Imports point down the list of layers only."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "lensutils"
LAYERS = [
    ("cli",),
    ("claims",),
    ("experiments",),
    ("studies",),
    ("workflow",),
    # The library:
    ("diagnostics",),
    ("modelling",),
    ("neural",),
    ("mocks",),
    ("imaging",),
    ("physics",),
    ("inference",),
    ("core",),
    ("errors", "__version__"),
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
MODULES = sorted(
    file.relative_to(PACKAGE) for file in PACKAGE.rglob("*.py") if file != PACKAGE / "__init__.py"
)


def find_upward_imports(module: Path, source: str) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = ".".join(["lensutils", *module.parent.parts])
            base = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{base}.{alias.name}" for alias in node.names]
    depth = DEPTH[module.with_suffix("").parts[0]]
    # The package's own top-level names may come from any layer, so they count as the top.
    internal_names = [name for name in names if name.startswith("lensutils.")]
    return [name for name in internal_names if DEPTH.get(name.split(".")[1], 0) < depth]


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_module_imports_nothing_above_it(module):
    assert find_upward_imports(module, (PACKAGE / module).read_text(encoding="utf-8")) == []


@pytest.mark.parametrize(
    "source",
    [
        "import lensutils.mocks",
        "from ..mocks import a",
        "from lensutils import fit_lens",
        "def f():\n    from lensutils.workflow import Project",
    ],
)
def test_planted_upward_import_is_found(source):
    assert find_upward_imports(Path("physics/lens.py"), source)
