"""Making an executed notebook readable in Jupyter, which does not interpret MyST's roles."""

import ast
import json
import re
from pathlib import Path

from pybtex.database import Entry, parse_file

from lensutils.core.files import write_atomically
from lensutils.core.reporting import QUOTE_MIME_TYPE

_ROLE = re.compile(r"\{(glue:text|cite(?::\w+)?)\}`([^`]+)`")
_LABEL = re.compile(r"^\([\w-]+\)=$", re.MULTILINE)
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>$&|]")


def resolve_roles(path: Path, bibliography: Path) -> None:
    """Rewrite a notebook with its quoted values and citations as text, and captions as cells."""
    notebook = json.loads(path.read_bytes())
    entries = parse_file(bibliography).entries if bibliography.is_file() else {}
    values = {
        output["metadata"]["scrapbook"]["name"]: "".join(output["data"][QUOTE_MIME_TYPE])
        for cell in notebook["cells"]
        for output in cell.get("outputs", ())
        if QUOTE_MIME_TYPE in output.get("data", ())
    }

    def resolve(match: re.Match[str]) -> str:
        role, content = match.groups()
        if role == "glue:text":
            value = str(ast.literal_eval(values[content])) if content in values else content
            return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", value)
        keys = map(str.strip, content.split(","))
        text = "; ".join(_format_citation(entries[key]) if key in entries else key for key in keys)
        return text if role == "cite:t" else f"[{text}]"

    cells = []
    for cell in notebook["cells"]:
        cells.append(cell)
        if caption := cell["metadata"].get("mystnb", {}).get("figure", {}).pop("caption", ""):
            fields = {"cell_type": "markdown", "id": f"{cell['id']}-caption", "metadata": {}}
            cells.append(fields | {"source": caption})
    for cell in cells:
        if cell["cell_type"] == "markdown":
            cell["source"] = _ROLE.sub(resolve, _LABEL.sub("", "".join(cell["source"])))
    text = json.dumps(notebook | {"cells": cells}, indent=1, ensure_ascii=False)
    write_atomically(path, f"{text}\n".encode())


def _format_citation(entry: Entry) -> str:
    names = [
        re.sub(r"[{}]|\\\W", "", " ".join(person.prelast_names + person.last_names))
        for person in entry.persons["author"]
    ]
    authors = f"{names[0]} et al." if len(names) > 2 else " and ".join(names)
    return f"{authors} ({entry.fields['year']})"
