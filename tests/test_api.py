"""Every exported name is documented, and notebooks use only exported names."""

import ast
import inspect
import re
from enum import Enum
from importlib import import_module
from pathlib import Path

import pytest

import lensutils

REPOSITORY = Path(__file__).parents[1]
PACKAGES = sorted(
    ".".join(stub.parent.relative_to(REPOSITORY).parts)
    for stub in (REPOSITORY / "lensutils").rglob("__init__.pyi")
)


def collect_callables(package_name):
    """Yield each exported function and class, and each public method that a class introduces."""
    package = import_module(package_name)
    for name in package.__all__:
        exported = getattr(package, name)
        assert not inspect.ismodule(exported), f"A submodule shadows {package_name}.{name}."
        if inspect.isfunction(exported) or inspect.isclass(exported):
            yield exported
        if inspect.isclass(exported):
            for method_name in vars(exported):
                is_override = any(hasattr(base, method_name) for base in exported.__mro__[1:])
                method = getattr(exported, method_name)
                is_method = inspect.isfunction(method) or inspect.ismethod(method)
                if is_method and not method_name.startswith("_") and not is_override:
                    yield method


def find_omissions(function):
    """Return the parameters, and the sections, that the docstring of `function` lacks."""
    if not function.__doc__:
        return ["docstring"]
    if inspect.isclass(function):
        is_abstract = inspect.isabstract(function) or getattr(function, "_is_protocol", False)
        if is_abstract or issubclass(function, Enum) or not inspect.isfunction(function.__init__):
            return []
        docstring = "\n".join(inspect.cleandoc(cls.__doc__ or "") for cls in function.__mro__)
    else:
        docstring = inspect.cleandoc(function.__doc__)
    signature = inspect.signature(function)
    entries = re.findall(r"^([\w*, ]+?) : \S", docstring, re.MULTILINE)
    documented = {name.strip("* ") for entry in entries for name in entry.split(",")}
    parameters = [name for name in signature.parameters if name != "self" and name[0] != "_"]
    omissions = [name for name in parameters if name not in documented]
    returns_value = not inspect.isclass(function) and signature.return_annotation is not None
    if parameters and returns_value and "Returns\n-------" not in docstring:
        omissions.append("Returns")
    return omissions


@pytest.mark.parametrize("package_name", PACKAGES)
def test_exported_names_document_their_parameters_and_results(package_name):
    omissions = {f.__qualname__: find_omissions(f) for f in collect_callables(package_name)}
    assert {name: missing for name, missing in omissions.items() if missing} == {}


def test_planted_omissions_are_found():
    def convolve(image: list, kernel: list) -> list:
        """Convolve `image` with `kernel`.

        Parameters
        ----------
        image : in electrons.
        """

    assert find_omissions(convolve) == ["kernel", "Returns"]


def test_top_level_names_are_listed_for_tab_completion():
    assert {"fit_image", "simulate", "NFW", "Refusal"} <= set(dir(lensutils))


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("notebooks/*.py")), ids=lambda p: p.stem)
def test_notebook_imports_from_packages(path):
    nodes = ast.walk(ast.parse(path.read_bytes()))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    # That function has its module's name, so its package cannot export it.
    allowed = {*PACKAGES, "lensutils.modelling.substructure.accept_half"}
    assert {module for module in modules if module.startswith("lensutils")} <= allowed
