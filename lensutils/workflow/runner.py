"""Running a book's notebooks under _build/, rendering them, and updating the tracked results."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import as_completed
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any, BinaryIO

import yaml
from loky import cpu_count
from sphinx_external_toc.parsing import parse_toc_yaml

from lensutils.core.files import acquire_lock, remove_stale_locks, write_atomically
from lensutils.core.rng import append_book_seed, get_book_seed
from lensutils.errors import InputError, Refusal
from lensutils.workflow import notebooks, sources, standalone, store
from lensutils.workflow.executor import open_local_executor
from lensutils.workflow.project import Project, get_fresh_directory

QUICK_BANNER = "Built with the quick profile, which is too small for conclusions."
SEED_BANNER = "Built with another seed than the one that the sentences were written for."
# Sphinx keeps nearly every object that it creates, so garbage collection only costs it time.
_JUPYTER_BOOK = """import atexit, gc
gc.disable()
atexit.register(gc.freeze)
from jupyter_book.cli.main import main
main()"""


def build_book(project: Project, fresh: bool = False, update: bool = False) -> Path:
    """Run every notebook in _toc.yml and render the book; return its first page."""
    staging = project.root / "_build" / "stage"
    html = project.root / "_build" / "html"
    with acquire_lock(html, wait=False) as lock:
        shutil.rmtree(staging, ignore_errors=True)
        sources.copy_entries(project.root, staging, sources.PAGE_SOURCES)
        toc = parse_toc_yaml(staging / "_toc.yml")
        # The first page summarises the others, so it runs last.
        pages = sorted(toc, key=lambda page: page == toc.root.docname)
        jobs = {
            source: staging / source.relative_to(project.root).with_suffix(".ipynb")
            for source in ((project.root / page).with_suffix(".py") for page in pages)
            if source.parent == project.root / "notebooks"
        }
        _run_jobs(project, jobs, {}, fresh, update, whole_book=True)
        _render_html(project, staging, html, lock)
    return html / "index.html"


def run_notebooks(
    project: Project,
    names: Sequence[str],
    parameters: Mapping[str, Any],
    fresh: bool = False,
    update: bool = False,
) -> list[Path]:
    """Run notebooks, given by name or path; return the executed copies."""
    jobs = {}
    for name in names:
        source = Path(name if os.sep in name else project.root / "notebooks" / name)
        jobs[source.with_suffix(".py")] = project.root / f"_build/notebooks/{source.stem}.ipynb"
    _run_jobs(project, jobs, parameters, fresh, update, whole_book=False)
    for output in jobs.values():
        standalone.resolve_roles(output, project.root / "book" / "references.bib")
    return list(jobs.values())


def _run_jobs(
    project: Project,
    jobs: Mapping[Path, Path],
    parameters: Mapping[str, Any],
    fresh: bool,
    update: bool,
    whole_book: bool,
) -> None:
    if update and (not project.published or parameters):
        raise InputError(
            "--update stores the published book: it needs `standard`, seed 0 and no -p."
        )
    parameters = {**parameters, "profile": project.profile}
    converted = {}
    for source in jobs:
        if not source.is_file():
            raise InputError(f"There is no notebook {source}.")
        converted[source] = notebooks.prepare_parameters(source, parameters)

    # Named after the command, so that only the same command resumes or ends this fresh run.
    names = ["book"] if whole_book else sorted(source.stem for source in jobs)
    run_name = "-".join(map(str, append_book_seed([project.profile, *names])))
    # Long computations fill every core by themselves, and a second pool would double their memory.
    is_short = project.profile == "quick" or (project.published and not (fresh or update))
    is_parallel = whole_book and is_short and len(jobs) > 1 and (project.workers or cpu_count()) > 1
    with NamedTemporaryFile() as manifest, ExitStack() as stack:
        stack.callback(remove_stale_locks, project.cache)
        for output in set() if whole_book else set(jobs.values()):
            stack.enter_context(acquire_lock(output, wait=False))
        environment = {
            "LENSUTILS_WORKERS": str(project.workers or ""),
            "LENSUTILS_SCHEDULER": project.scheduler or "",
            "LENSUTILS_FRESH": run_name if fresh else "",
            "LENSUTILS_UPDATE": manifest.name if update else "",
            "LENSUTILS_CHECKED": stack.enter_context(TemporaryDirectory()),
            "LENSUTILS_TERMINAL": os.ttyname(2) if os.isatty(2) else "",
        }
        execute = partial(_run_job, converted, project.root, environment)
        if is_parallel:
            _run_in_parallel(execute, list(jobs.items()))
        else:
            for job in jobs.items():
                execute(*job)
        if update:
            loaded_paths = {Path(line) for line in manifest.read().decode().splitlines()}
            _publish_results(loaded_paths, project.results, prune=whole_book)
            for source, output in jobs.items():
                write_atomically(source.with_suffix(".ipynb"), output.read_bytes())
        if fresh:
            store.move_records(get_fresh_directory(project.root, run_name), project.cache)


def _run_job(
    parameters: Mapping[Path, Mapping[str, Any]],
    root: Path,
    environment: Mapping[str, str],
    source: Path,
    output: Path,
) -> None:
    print(
        f"Running {source.stem}\n", end="", flush=True
    )  # one write, so that parallel jobs cannot interleave
    notebooks.execute_notebook(source, output, parameters[source], root, environment)


def _run_in_parallel(
    execute: Callable[[Path, Path], None], jobs: Sequence[tuple[Path, Path]]
) -> None:
    # Adjacent chapters need the same tasks, so jobs alternate between the halves of the book.
    *chapters, summary = jobs
    half = (len(chapters) + 1) // 2
    order = [job for first in range(half) for job in chapters[first::half]]
    with open_local_executor(2) as executor:
        for future in as_completed([executor.submit(execute, *job) for job in (*order, summary)]):
            future.result()


def _publish_results(loaded_paths: set[Path], results: Path, prune: bool) -> None:
    targets = {results / file.parent.name / file.name: file for file in loaded_paths}
    for target, file in targets.items():
        write_atomically(target, file.read_bytes())
    if prune:
        for stale in set(results.glob("*/*.npz")) - set(targets):
            stale.unlink()
    remove_stale_locks(results)


def _render_html(project: Project, staging: Path, html: Path, lock: BinaryIO) -> None:
    # Sphinx's caches would keep old pages and glued values, and hide old warnings.
    for name in ("html", ".doctrees", "jupyter_execute"):
        shutil.rmtree(html.with_name(name), ignore_errors=True)
    conditions = {QUICK_BANNER: project.profile == "quick", SEED_BANNER: get_book_seed() != 0}
    if banners := [banner for banner, applies in conditions.items() if applies]:
        config = yaml.safe_load((staging / "_config.yml").read_bytes())
        config.setdefault("html", {})["announcement"] = " ".join(banners)
        (staging / "_config.yml").write_text(yaml.safe_dump(config))
    jupyter_book = [sys.executable, "-c", _JUPYTER_BOOK]
    options = ["-W", "-n", "--keep-going", "-q", "--path-output", str(project.root)]
    build = subprocess.run(
        [*jupyter_book, "build", str(staging), *options],
        capture_output=True,
        text=True,
        pass_fds=[lock.fileno()],  # Sphinx outlives us if we are killed
    )
    if build.returncode:
        # Sphinx's own report comes before jupyter-book's traceback, and names the staged copies.
        report = build.stderr.rsplit("Traceback (most recent call last)", 1)[0] or build.stderr
        report = report.replace(f"{staging}{os.sep}", "")
        raise Refusal(f"{report}The book did not render cleanly.")
