"""Fitting many files into one directory, with a subdirectory for each and one catalogue."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from lensutils.core.files import acquire_lock, write_atomically
from lensutils.core.reporting import Report
from lensutils.core.settings import hash_settings
from lensutils.errors import InputError, Refusal
from lensutils.imaging.files import split_extension
from lensutils.studies.image.catalogue import CATALOGUE_FILE, check_catalogue_path, encode_catalogue
from lensutils.studies.image.fit_job import FitJob, read_finished_summary, write_result
from lensutils.studies.image.redshifts import get_stem, read_redshifts
from lensutils.workflow.isolation import map_isolated

_JOINT_FILES = "joint_f_sub.json", "joint_f_sub.png"


def make_jobs(template: FitJob, images: Sequence[Path], table: Path | None) -> dict[str, FitJob]:
    """Return a job for each distinct image, by subdirectory, with its redshifts from `table`."""
    images_by_name = name_subdirectories(images)
    jobs = {name: replace(template, image=image) for name, image in images_by_name.items()}
    if table is not None:
        stems = {name: _get_image_stem(image) for name, image in images_by_name.items()}
        redshifts = read_redshifts(table, [*stems.values(), *stems])
        for name, job in jobs.items():
            z_lens, z_source = redshifts.get(name) or redshifts.get(stems[name], (None, None))
            jobs[name] = replace(job, z_lens=z_lens, z_source=z_source)
            if z_lens is None or z_source is None:
                print(f"{name}: {table} lacks one or both of its redshifts.", file=sys.stderr)
    return jobs


def name_subdirectories(images: Sequence[Path]) -> dict[str, Path]:
    """Return each distinct image by a name that is unique, even where case is ignored.

    The name is the file's stem, with any extension. Where names are equal, the parent directory's
    is prefixed, and where they still are, a hash of the path is appended.
    """
    by_path = {_make_absolute(image): image for image in images}
    names = {}
    for path in by_path:
        _, extension = split_extension(path)
        names[path] = _get_image_stem(path) + ("" if extension is None else f"_{extension}")

    def find_collisions() -> list[Path]:
        reserved = "", ".", "..", CATALOGUE_FILE, *_JOINT_FILES
        counts = Counter(name.casefold() for name in (*reserved, *names.values()))
        return [path for path, name in names.items() if counts[name.casefold()] > 1]

    names |= {path: f"{path.parent.name}_{names[path]}" for path in find_collisions()}
    names |= {path: f"{names[path]}_{hash_settings(str(path))[:8]}" for path in find_collisions()}
    return {names[path].replace(os.sep, "_"): image for path, image in by_path.items()}


def run_batch(
    jobs: dict[str, FitJob],
    directory: Path,
    workers: int | None,
    scheduler: str | None,
    format_message: Callable[[str], str],
) -> tuple[list[Report], Report | None]:
    """Run the unfinished jobs. Return the catalogue's rows, and any joint likelihood of f_sub."""
    rows: dict[str, Report] = {}

    def record_failure(name: str, error: BaseException) -> None:
        prefix = "" if isinstance(error, Refusal | OSError) else f"{type(error).__name__}: "
        rows[name] = {"status": "failed", "message": prefix + format_message(str(error))}
        tqdm.write(f"{name} failed: {rows[name]['message']}", file=sys.stderr)

    def record_summary(name: str, summary: Report) -> None:
        is_lens = summary["einstein_radius"] is not None
        rows[name] = summary | {"status": "fitted" if is_lens else "not lensed"}
        rows[name]["message"] = None if is_lens else summary["flags"][0]

    check_catalogue_path(directory / CATALOGUE_FILE)
    with acquire_lock(directory / CATALOGUE_FILE, wait=False):
        outputs = {}
        for name, job in jobs.items():
            try:
                output = job.open_directory(directory / name)
            except (InputError, OSError) as error:
                record_failure(name, error)
                continue
            output.check_writable()
            if summary := read_finished_summary(output):
                record_summary(name, summary)
            else:
                outputs[name] = output
        names = list(outputs)
        pending = [make_paths_absolute(jobs[name]) for name in names]
        results = map_isolated(FitJob.run, pending, workers, scheduler)
        progress = tqdm(results, total=len(jobs), initial=len(rows), unit="lens", disable=None)
        with closing(results), progress:
            for index, result in progress:
                name = names[index]
                if isinstance(result, BaseException):
                    record_failure(name, result)
                    continue
                try:
                    record_summary(name, write_result(outputs[name], result, format_message))
                except ValueError as error:  # such as a NaN in the summary; a full disk stops all
                    record_failure(name, error)
        for name, job in jobs.items():
            rows[name].update(name=name, input=str(job.image))
            rows[name].update(z_lens=job.z_lens, z_source=job.z_source)
        ordered = [rows[name] for name in jobs]
        write_atomically(directory / CATALOGUE_FILE, encode_catalogue(ordered))
        return ordered, _write_joint_likelihood(ordered, directory)


def make_paths_absolute(job: FitJob) -> FitJob:
    """Return the job for a worker whose working directory may differ."""
    paths = {k: _make_absolute(v) for k, v in job.read_options.items() if isinstance(v, Path)}
    return replace(job, image=_make_absolute(job.image), read_options={**job.read_options, **paths})


def _make_absolute(path: Path) -> Path:
    return path.expanduser().absolute()


def _get_image_stem(image: Path) -> str:
    path, _ = split_extension(image)
    return get_stem(path.name)


def _write_joint_likelihood(rows: Sequence[Report], directory: Path) -> Report | None:
    """Multiply the rows' likelihoods of f_sub, if there are any, and write `_JOINT_FILES`."""
    likelihoods = {row["name"]: row["f_sub"] for row in rows if "f_sub" in row}
    if not likelihoods:
        return None
    # These imports are slow, and most batches do not need them.
    from lensutils.core.plotting import render_png
    from lensutils.modelling.substructure.likelihood import FractionLikelihood, combine
    from lensutils.studies.image.plots import plot_subhalo_likelihood
    from lensutils.studies.lens_report import DETECTION_WARNING, describe_likelihood

    individual = list(likelihoods.values())
    joint = combine(
        FractionLikelihood(np.array(f_sub["full_log_likelihood"])) for f_sub in individual
    )
    f_sub = describe_likelihood(joint)
    flags = [DETECTION_WARNING] if joint.status == "detection" else []
    document = {"lenses": list(likelihoods), "flags": flags, "f_sub": f_sub}
    figure = render_png(plot_subhalo_likelihood(f_sub, individual))
    for name, content in zip(_JOINT_FILES, (json.dumps(document, indent=2).encode(), figure)):
        write_atomically(directory / name, content)
    return f_sub
