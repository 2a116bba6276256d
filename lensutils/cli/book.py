"""The commands that run and copy the book."""

import json
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from lensutils.cli.options import (
    PAIR_OPTION_SETTINGS,
    FreshOption,
    JsonOption,
    ProfileOption,
    SchedulerOption,
    SeedOption,
    UpdateOption,
    WorkersOption,
    parse_pairs,
)
from lensutils.errors import InputError

app = typer.Typer()


@app.command("book")
def build_html(
    profile: ProfileOption = "standard",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    seed: SeedOption = 0,
    fresh: FreshOption = False,
    update: UpdateOption = False,
) -> None:
    """Run the notebooks and render _build/html."""
    from lensutils.workflow.project import Project
    from lensutils.workflow.runner import build_book
    from lensutils.workflow.streams import reseeded

    with reseeded(seed):
        print(f"Wrote {build_book(Project(profile, None, workers, scheduler), fresh, update)}")


@app.command("run", context_settings=PAIR_OPTION_SETTINGS)
def run_chapters(
    arguments: Annotated[list[str], typer.Argument(metavar="NOTEBOOK", help="A name or a path.")],
    profile: ProfileOption = "standard",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    seed: SeedOption = 0,
    fresh: FreshOption = False,
    update: UpdateOption = False,
) -> None:
    """Run notebooks into _build/notebooks. Each `-p NAME VALUE` sets a parameter."""
    from lensutils.workflow.project import Project
    from lensutils.workflow.runner import run_notebooks
    from lensutils.workflow.streams import reseeded

    notebooks, values = parse_pairs(arguments, "-p")
    if not notebooks:
        raise InputError("Name a notebook to run.")
    with reseeded(seed):
        root = None if values.get("root") == "None" else values.get("root")
        project = Project(values.pop("profile", profile), root, workers, scheduler)
        for output in run_notebooks(project, notebooks, values, fresh, update):
            print(f"Wrote {output}")
    if update:
        print("Updated results/ and the executed notebooks")


@app.command("claims")
def print_findings(
    chapters: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None,
    as_json: JsonOption = False,
    profile: ProfileOption = "standard",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    seed: SeedOption = 0,
    update: Annotated[
        bool, typer.Option("--update", help="Record that seed's verdicts in results/.")
    ] = False,
) -> None:
    """Print the findings: each claim of the papers, our number and the verdict."""
    from lensutils.claims import evaluate_claims, findings
    from lensutils.claims.repeats import record_repeats
    from lensutils.workflow.project import Project
    from lensutils.workflow.sources import find_installed_book, find_root
    from lensutils.workflow.streams import reseeded

    if update and (profile != "standard" or not seed):
        raise InputError(
            "--update records a repeat of `standard`, and needs a --seed other than 0."
        )
    # Any other profile or seed computes, which must not happen inside the installed package.
    root = find_root(default=find_installed_book() if profile == "standard" and not seed else None)
    chapters = chapters or []
    book = Project(profile, root, workers, scheduler)
    published = evaluate_claims(book, *chapters) if update else []
    with reseeded(seed):
        rows = findings(Project(profile, root, workers, scheduler), *chapters)
    if update:
        record_repeats(book, published, seed, rows)
    if as_json:
        print(json.dumps(list(map(asdict, rows)), indent=2))
        return
    for row in rows:
        print(f"{row.id}: {row.verdict}")
        names = ["paper", "where", "claim", "published", "ours", "substituted", "rule"]
        lines = {name: getattr(row, name) for name in names}
        lines |= {f"seed {run.seed}": f"{run.ours}: {run.verdict}" for run in row.seeds}
        for name, text in lines.items():
            print(textwrap.fill(f"  {name:<12}{text}", 100, subsequent_indent=" " * 14))
        print()


@app.command("new")
def create_directory(directory: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write the book's sources and stored results into a new directory."""
    from lensutils.workflow.sources import create_book

    create_book(directory)
    print(f"Wrote {directory}. Run `lensutils book` there.")
