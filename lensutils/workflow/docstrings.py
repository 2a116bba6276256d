"""A Sphinx extension that converts the package's docstrings to reStructuredText.

Docstrings use dollar maths, single backticks, and NumPy-style sections with one line for each
parameter: `name : description`.
"""

import inspect
import re
from typing import Any

_SPAN = re.compile(r"(?<![:`])(``?)([^`]+)\1|:\w+:`[^`]+`|\$\$([^$]+)\$\$|\$([^$]+)\$")
_SECTION = re.compile(r"^([A-Z]\w+)\n-{3,}\n(.*?)(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)


def convert_to_rst(docstring: str) -> str:
    """Convert sections to field lists, and maths and code spans to roles."""
    text = _SECTION.sub(_convert_section, docstring)

    def convert_span(match: re.Match[str]) -> str:
        _, code, display_maths, inline_maths = match.groups()
        if display_maths:
            line = text[text.rfind("\n", 0, match.start()) + 1 :]
            separator = "\n\n" + line[: len(line) - len(line.lstrip(" "))]
            return f"{separator}.. math:: {' '.join(display_maths.split())}{separator}"
        # Escaped spaces are not rendered, and let a span touch the adjacent letters.
        if inline_maths:
            return rf"\ :math:`{inline_maths.strip()}`\ "
        return rf"\ ``{code}``\ " if code else match[0]

    return _SPAN.sub(convert_span, text)


def setup(app: Any) -> dict[str, bool]:
    """Register the conversion with Sphinx."""

    def convert_lines(app: Any, kind: str, name: str, obj: Any, options: Any, lines: list) -> None:
        lines[:] = convert_to_rst("\n".join(lines)).split("\n")

    def abbreviate_defaults(app: Any, obj: Any, bound_method: bool) -> None:
        function = getattr(obj, "__func__", obj)
        if inspect.isfunction(function) and function.__defaults__:
            signature = inspect.signature(function)
            parameters = map(_abbreviate_default, signature.parameters.values())
            function.__signature__ = signature.replace(parameters=parameters)  # type: ignore

    app.connect("autodoc-process-docstring", convert_lines)
    app.connect("autodoc-before-process-signature", abbreviate_defaults, priority=900)
    return {"parallel_read_safe": True}


class _Omitted:
    def __repr__(self) -> str:
        return "..."


def _abbreviate_default(parameter: inspect.Parameter) -> inspect.Parameter:
    is_long = parameter.default is not parameter.empty and len(repr(parameter.default)) > 50
    return parameter.replace(default=_Omitted()) if is_long else parameter


def _convert_section(match: re.Match[str]) -> str:
    title, body = match.groups()
    if title == "Returns":
        return f":returns: {' '.join(body.split())}"
    entries = [" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", body.strip())]
    items = [re.sub(r"^([\w*, ]+?) : ", r"`\1` – ", entry) for entry in entries]
    return f":{title}:\n" + "\n".join(f"    * {item}" for item in items)
