"""The command line. Each command imports what it needs, so that --help is fast."""

import re
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from lensutils import __version__
from lensutils.cli import audit, book, estimators, fit, haloes, images
from lensutils.errors import Refusal
from lensutils.workflow.startup import configure_garbage_collector


class _CommandGroup(TyperGroup):
    """Rewrites the Python arguments in a `Refusal` as the options of the running command."""

    def invoke(self, context: Any) -> Any:
        try:
            return super().invoke(context)
        except Refusal as refusal:
            parameters = self.commands[context.invoked_subcommand].params
            options = {p.name: p.opts[0] for p in parameters if p.opts[0].startswith("--")}
            refusal.args = (replace_arguments(str(refusal), options),)
            raise


def replace_arguments(message: str, options: dict[Any, str]) -> str:
    """Replace each `name` or `name=value` in backticks with `options[name]` and the value."""

    def replace(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in options:
            return match[0]
        if value in (None, "True"):
            return options[name]
        if value == "False":
            return options[name] if "--no-" in options[name] else f"--no-{options[name][2:]}"
        arguments = re.sub(r"""["'(),]""", "", value)
        return f"{options[name]} {arguments}"

    return re.sub(r"`(\w+)(?:=([^`]+))?`", replace, message)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"lensutils {__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=_CommandGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (book, images, fit, haloes, estimators, audit):
    app.add_typer(module.app)


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """An executable book on systematic errors in strong gravitational lensing."""


def main() -> None:
    """Run the command line, printing a `Refusal` without a traceback."""
    configure_garbage_collector()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        app()
    except (Refusal, OSError) as error:  # a full disk needs no traceback either
        sys.exit(str(error))
