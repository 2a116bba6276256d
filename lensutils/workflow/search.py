"""A Sphinx extension that indexes symbols by name, and stores each page's prose for snippets.

Sphinx's own snippets include code and raw TeX, and need a web server.
"""

import json
import re
from functools import partial
from html.entities import html5
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.search.en import SearchEnglish

_HUBBLE_CONSTANT = re.compile(r"\bH(?:0|₀|_0|_\{0\})|Hubble\s+constant")
_TEX_SYMBOLS = {"ln": "ln ", "log": "log ", "exp": "exp", "sqrt": "√", "to": "→", "propto": "∝"}


class _SearchLanguage(SearchEnglish):
    def split(self, input: str) -> list[str]:
        return super().split(_HUBBLE_CONSTANT.sub("H0 Hubble constant", input))


def setup(app: Any) -> dict[str, bool]:
    """Register the handlers with Sphinx."""
    paragraphs: dict[str, list[str]] = {}
    app.add_search_language(_SearchLanguage)
    app.connect("doctree-resolved", partial(_collect_paragraphs, paragraphs))
    app.connect("html-page-context", _add_scripts)
    app.connect("build-finished", partial(_write_paragraphs, paragraphs))
    return {"parallel_read_safe": True}


def _collect_paragraphs(paragraphs: dict, app: Any, doctree: nodes.document, docname: str) -> None:
    blocks = doctree.findall(lambda node: isinstance(node, nodes.paragraph | nodes.caption))
    paragraphs[docname] = [" ".join(_extract_text(block).split()) for block in blocks]


def _extract_text(node: nodes.Node) -> str:
    """Return the text of `node`, with inline TeX reduced to Unicode symbols."""
    if isinstance(node, nodes.math):
        text = re.sub(r"\\([A-Za-z]+|.)", _convert_command, node.astext())
        return re.sub(r"[{}]", "", text).replace("_0", "₀").replace("_ ", "_")
    if isinstance(node, nodes.Text):
        return node.astext()
    return "" if isinstance(node, nodes.raw) else "".join(map(_extract_text, node.children))


def _convert_command(match: re.Match[str]) -> str:
    # HTML's entities share most of TeX's names. A command with no symbol is a font or a space.
    return _TEX_SYMBOLS.get(match[1], html5.get(f"{match[1]};", ""))


def _add_scripts(app: Any, page_name: str, *_: Any) -> None:
    if page_name == "search":
        app.add_js_file("paragraphs.js")
        app.add_js_file("search.js")


def _write_paragraphs(paragraphs: dict, app: Any, error: Exception | None) -> None:
    if error is None:
        script = f"const PARAGRAPHS = {json.dumps(paragraphs)};\n"
        Path(app.outdir, "_static", "paragraphs.js").write_text(script)
