import ast
from pathlib import Path

import jupytext
import pytest

from lensutils.errors import InputError
from lensutils.workflow.notebooks import prepare_parameters
from lensutils.workflow.parameters import convert_parameters, find_converters

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
SOURCE = """# %% tags=["parameters"]
from lensutils.workflow import Positive

profile: str = "standard"
file: str = None
lens_light: bool = True
pixel_scale: Positive = None

# %%
from lensutils.workflow import convert_parameters

convert_parameters(globals())
print("converted:", [file, lens_light, pixel_scale])
"""


def read_printed_text(path):
    return jupytext.read(path).cells[-1].outputs[0].text


def convert_in_kernel(declaration, value):
    namespace = {"In": ["", "not Python", f"name: {declaration}"], "name": value}
    convert_parameters(namespace)
    return namespace["name"]


@pytest.mark.parametrize(
    ("declaration", "value", "expected"),
    [
        ("bool = True", "false", False),
        ("bool = False", 1, True),
        ("str = None", "0946", "0946"),
        ("str = None", "True", "True"),
        ("str = None", "None", None),
        ("float = 1.0", "-2", -2.0),
        ("NonNegative = None", 0, 0.0),
        ("PositiveOrInfinite = None", "inf", float("inf")),
        ("Count = None", "4.0", 4),
        ("IndexOrName = None", "1", 1),
        ("IndexOrName = None", "SCI", "SCI"),
    ],
)
def test_values_are_converted_by_their_declared_type(declaration, value, expected):
    actual = convert_in_kernel(declaration, value)
    assert actual == expected and type(actual) is type(expected)


@pytest.mark.parametrize(
    ("declaration", "value", "message"),
    [
        ("str = None", 946, "-r name VALUE"),
        ("str = None", "", "empty"),
        ("str = 'z'", None, "text"),
        ("bool = True", None, "true or false"),
        ("float = None", "nan", "finite"),
        ("float = None", "0,5", "a number"),
        ("Positive = None", 0, "positive"),
        ("Positive = None", True, "a number"),
        ("NonNegative = 0", -1, r"\[0, inf\)"),
        ("Count = None", 2.5, "an integer"),
        ("IndexOrName = None", "-1", r"\[0, inf\)"),
    ],
)
def test_invalid_values_are_refused(declaration, value, message):
    with pytest.raises(InputError, match=f"`name`.*{message}"):
        convert_in_kernel(declaration, value)


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.py")), ids=lambda path: path.stem)
def test_every_notebook_declares_and_converts_its_parameters(path):
    declarations, call, *_ = (c.source for c in jupytext.read(path).cells if c.cell_type == "code")
    nodes = [node for node in ast.parse(declarations).body if not isinstance(node, ast.ImportFrom)]
    assert len(find_converters([declarations])) == len(nodes)
    assert "convert_parameters(globals())" in call


def test_runner_converts_text_before_the_kernel_starts():
    values = {"lens_light": "false", "file": "0946"}
    expected = {"lens_light": False, "file": "0946"}
    assert prepare_parameters(NOTEBOOKS / "your_lens.py", values) == expected
    with pytest.raises(InputError, match="`pixel_scale` must be positive"):
        prepare_parameters(NOTEBOOKS / "your_lens.py", {"pixel_scale": "-0.05"})


def test_run_command_keeps_a_numeric_file_name(book):
    (book.root / "notebooks/typed.py").write_text(SOURCE)
    process = book.run_command(*["run", "typed", "-p", "file", "0946", "-p", "lens_light", "false"])
    assert process.returncode == 0, process.stderr
    actual = read_printed_text(book.root / "_build/notebooks/typed.ipynb")
    assert actual == "converted: ['0946', False, None]\n"


def test_plain_papermill_converts_too(book):
    jupytext.write(jupytext.reads(SOURCE, "py:percent"), book.root / "in.ipynb")
    arguments = "in.ipynb out.ipynb -k python3 -l python -p lens_light false -p pixel_scale 1"
    process = book.start_process("papermill", *arguments.split())
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 0 and "unknown parameter" not in errors, errors
    assert read_printed_text(book.root / "out.ipynb") == "converted: [None, False, 1.0]\n"
