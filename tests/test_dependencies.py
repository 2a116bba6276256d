"""pyproject.toml declares every imported library, and requirements.txt satisfies it."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

REPOSITORY = Path(__file__).parents[1]
PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]


def collect_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_imported_library_is_declared():
    paths = [*REPOSITORY.glob("lensutils/**/*.py"), *REPOSITORY.glob("notebooks/*.py")]
    modules = {module for path in paths for module in collect_imports(path)}
    providers = packages_distributions()
    imported = {
        canonicalize_name(providers[module][0])
        for module in modules - sys.stdlib_module_names - {"lensutils"}
    }
    declared = {canonicalize_name(Requirement(text).name) for text in PROJECT["dependencies"]}
    assert imported - declared == set()


def test_locked_versions_are_within_the_declared_bounds():
    pins = list(map(Requirement, (REPOSITORY / "requirements.txt").read_text().splitlines()))
    for text in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["test"]:
        declared = Requirement(text)
        versions = [spec.version for p in pins if p.name == declared.name for spec in p.specifier]
        assert versions and all(version in declared.specifier for version in versions), text
