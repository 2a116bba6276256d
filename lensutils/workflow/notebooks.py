"""Executing one notebook from its .py source, with output that is independent of the machine."""

import ast
import json
import logging
import re
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from lensutils import errors
from lensutils.core.rng import get_book_seed
from lensutils.errors import InputError, Refusal
from lensutils.workflow.parameters import find_converters, parse_value

_KERNEL_SPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}


def prepare_parameters(source: Path, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the values by their declared types. Refuse an unknown name; papermill only warns."""
    cells = [cell for cell in jupytext.read(source).cells if _has_tag(cell, "parameters")]
    declared = [
        node.id
        for cell in cells
        for node in ast.walk(ast.parse(cell.source))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
    for name in parameters:
        if name not in declared:
            choices = ", ".join(declared) or "none"
            raise InputError(f"{source.stem} has no parameter {name!r}; it has {choices}.")
    converters = find_converters(cell.source for cell in cells)
    return {
        name: converters[name](name, value) if name in converters else parse_value(value)
        for name, value in parameters.items()
    }


def execute_notebook(
    source: Path,
    output: Path,
    parameters: Mapping[str, Any],
    root: Path,
    environment: Mapping[str, str],
) -> None:
    """Run `source` in the working directory, with `environment` set in its kernel alone."""
    notebook = jupytext.read(source)
    notebook.metadata.kernelspec = _KERNEL_SPEC
    output.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, output)
    logging.getLogger("papermill").setLevel(logging.ERROR)
    kernel_arguments = [
        "--log-level=CRITICAL",
        "--IPKernelApp.kernel_class=lensutils.workflow.kernel.BookKernel",
        f"--BookKernel.book_seed={get_book_seed()}",
        f"--BookKernel.environment_json={json.dumps(environment)}",
    ]
    try:
        with tempfile.TemporaryDirectory() as socket_directory:
            # Kernels that start together can pick the same TCP port.
            manager = {"transport": "ipc", "ip": f"{socket_directory}/k", "shutdown_wait_time": 20}
            notebook = papermill.execute_notebook(
                output,
                output,
                dict(parameters),
                progress_bar=False,
                request_save_on_cell_execute=False,
                extra_arguments=kernel_arguments,
                config=Config(KernelManager=manager),
            )
    except DeadKernelError:
        raise Refusal(
            f"The kernel of {source.stem} died, perhaps for lack of memory. Repeat the command."
        ) from None
    except papermill.PapermillExecutionError as error:
        error_class = getattr(errors, error.ename, None)
        if error_class is not None and issubclass(error_class, Refusal):
            raise error_class(error.evalue) from None
        trace = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(error.traceback))
        raise Refusal(f"{trace}\n{source.stem} failed; its cells so far are in {output}.") from None
    if parameters == {"profile": "standard"}:  # equal to the defaults in the source
        notebook.cells = [c for c in notebook.cells if not _has_tag(c, "injected-parameters")]
    _normalise_notebook(notebook, root)
    nbformat.write(notebook, output)


def _has_tag(cell: nbformat.NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", ())


def _normalise_notebook(notebook: nbformat.NotebookNode, root: Path) -> None:
    """Remove what changes from run to run: times, ids, versions and paths."""
    notebook.metadata.pop("papermill", None)
    notebook.metadata.pop("jupytext", None)
    notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
        for name in ("papermill", "execution", "lines_to_next_cell"):
            cell.metadata.pop(name, None)
        if not cell.metadata.get("tags"):
            cell.metadata.pop("tags", None)
    for count, cell in enumerate((c for c in notebook.cells if c.cell_type == "code"), start=1):
        cell.execution_count = count
        cell.outputs = _merge_streams(cell.outputs)
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
            texts = output.get("data", output)
            for mime_type in texts:
                if "text" in mime_type:
                    texts[mime_type] = _replace_paths(texts[mime_type], root)


def _merge_streams(outputs: list[nbformat.NotebookNode]) -> list[nbformat.NotebookNode]:
    # The kernel splits printed text wherever its flush timer happens to fire.
    merged: list[nbformat.NotebookNode] = []
    for output in outputs:
        if merged and output.output_type == "stream" and merged[-1].get("name") == output.name:
            merged[-1].text += output.text
        else:
            merged.append(output)
    return merged


def _replace_paths(text: str, root: Path) -> str:
    text = re.sub(re.escape(tempfile.gettempdir()) + r"/ipykernel_\d+/\d+\.py", "<cell>", text)
    aliases = {sys.prefix: "<python>", str(Path(__file__).parents[1]): "lensutils", str(root): "."}
    for directory in sorted(aliases, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(directory)}(?![\w-])", aliases[directory], text)
    return text
