"""Options and argument handling that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from lensutils.core.files import open_atomic
from lensutils.errors import InputError, Refusal

ProfileOption = Annotated[str, typer.Option(help="quick, standard or paper.")]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, help="Number of processes; by default one for each core.")
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Compute on the Dask cluster with this scheduler."),
]
SeedOption = Annotated[
    int, typer.Option(min=0, help="Any seed but 0 recomputes everything, into _build/cache.")
]
FreshOption = Annotated[
    bool, typer.Option("--fresh", help="Ignore stored results. Resumes if it was interrupted.")
]
UpdateOption = Annotated[
    bool,
    typer.Option("--update", help="Compute what is missing; rewrite results/ and the .ipynb."),
]
OutputFileOption = Annotated[
    Path, typer.Option("--out", metavar="FILE", help="The .npz file to write.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")]
# Typer has no repeatable option with two values, so such options arrive among the arguments.
PAIR_OPTION_SETTINGS = {"ignore_unknown_options": True}


def parse_pairs(arguments: list[str], flag: str) -> tuple[list[str], dict[str, str]]:
    """Return the positional arguments, and the text of each `flag NAME VALUE`."""
    positional = []
    values = {}
    while arguments:
        match arguments:
            case [option, name, value, *remaining] if option == flag:
                values[name] = value
            case [option, *_] if option.startswith("-"):
                raise InputError(f"Cannot parse {option}; expected {flag} NAME VALUE.")
            case [argument, *remaining]:
                positional.append(argument)
        arguments = remaining
    return positional, values


def parse_fixed_values(arguments: list[str], usage: str) -> tuple[list[str], dict[str, float]]:
    """Return the positional arguments that `usage` lists, and each `--fix NAME VALUE`."""
    from lensutils.workflow.parameters import parse_value  # imports NumPy, which --help must not

    positional, texts = parse_pairs(arguments, "--fix")
    values = {name: parse_value(text) for name, text in texts.items()}
    if len(positional) != len(usage.split()):
        raise InputError(f"Expected {usage}, but got {' '.join(positional) or 'nothing'}.")
    for name, value in values.items():
        if type(value) not in (int, float):
            raise InputError(f"--fix takes a name and a number, got {name} {value}.")
    return positional, values


@contextmanager
def open_output_file(path: Path, force: bool, option: str = "--out") -> Iterator[BinaryIO]:
    """Open an atomic output file before the computation, so that a bad path is refused at once."""
    if path.exists() and not (force and path.is_file()):
        raise InputError(f"{path} exists. Choose another {option}, or replace a file with --force.")
    try:
        with open_atomic(path, wait=False) as file:
            yield file
    except OSError as error:
        raise Refusal(f"Could not write {path}. {error}") from error
    print(f"Wrote {path}")
