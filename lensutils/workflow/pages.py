"""A Sphinx extension that adds what every chapter's page has in common."""

import json
from pathlib import Path
from typing import Any

from docutils import nodes

from lensutils.workflow.standalone import resolve_roles

_RERUN_SECTION = """## Rerun this chapter

[Install the package](../book/running.md#installing), and run these commands in the book's \
directory. They write only under `_build/`. The code on this page also runs there, if you paste \
its cells into Python in order. The first cell holds the chapter's parameters: `profile` selects \
the [sample sizes](../book/running.md#profiles), and `root` can name the book's directory. \
`-p NAME VALUE` sets one on the command line.

```bash
source .venv/bin/activate  # or wherever you created it
# Execute the chapter on the stored results, into _build/notebooks:
lensutils run {name}
# Or compute all its results again:
lensutils run {name} --fresh
```"""


def setup(app: Any) -> dict[str, bool]:
    """Register the handlers with Sphinx."""
    app.connect("source-read", _append_rerun_section)
    app.connect("doctree-read", _link_images)
    app.connect("build-finished", _resolve_downloads)
    return {"parallel_read_safe": True}


def _append_rerun_section(app: Any, docname: str, source: list[str]) -> None:
    """End each chapter with its commands, if the book has the page that they link to."""
    is_notebook = Path(app.env.doc2path(docname)).suffix == ".ipynb"
    if is_notebook and docname != app.config.root_doc and "book/running" in app.env.found_docs:
        notebook = json.loads(source[0])
        text = _RERUN_SECTION.format(name=Path(docname).name)
        cell = {"cell_type": "markdown", "id": "rerun", "metadata": {}, "source": text}
        notebook["cells"].append(cell)
        source[0] = json.dumps(notebook)


def _link_images(app: Any, doctree: nodes.document) -> None:
    """Give each image a `scale`, which makes Sphinx link it to its own file."""
    for image in doctree.findall(nodes.image):
        image.setdefault("scale", 100)


def _resolve_downloads(app: Any, error: Exception | None) -> None:
    for path in Path(app.outdir, "_sources").rglob("*.ipynb"):
        resolve_roles(path, Path(app.srcdir, app.config.bibtex_bibfiles[0]))
