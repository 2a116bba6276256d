"""The commands that fit images of lenses: `fit`, and `scan`, which takes the same options."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lensutils.cli.images import (
    BandOption,
    ExtensionOption,
    MaskOption,
    NoiseKindOption,
    NoiseOption,
    OversamplingOption,
    PixelScaleOption,
    PsfOption,
    get_read_options,
)
from lensutils.cli.options import SchedulerOption
from lensutils.errors import InputError, NotLensed, Refusal

if TYPE_CHECKING:
    from lensutils.studies.image.fit_job import FitJob

app = typer.Typer()


@app.command("scan", help="Fit lenses, and search each one for a single subhalo.")
@app.command("fit")
def run_fit(
    context: typer.Context,
    images: Annotated[list[Path], typer.Argument(help="FITS cutouts, each of one lens.")],
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The output directory; rerun to resume.")
    ],
    extension: ExtensionOption = None,
    band: BandOption = None,
    noise: NoiseOption = None,
    noise_kind: NoiseKindOption = None,
    psf: PsfOption = None,
    psf_oversampling: OversamplingOption = None,
    pixel_scale: PixelScaleOption = None,
    mask: MaskOption = None,
    lens_light: Annotated[bool, typer.Option(help="Whether the image includes it.")] = True,
    centre: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="COLUMN ROW", help="The lens's pixel, from 0; by default detected."),
    ] = None,
    reach: Annotated[float, typer.Option(help="The largest radius of arcs, in arcsec.")] = 4.0,
    multipoles: Annotated[
        bool, typer.Option("--multipoles", help="Add multipoles of order 3 and 4.")
    ] = False,
    deflector: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="COLUMN ROW", help="Add a second mass at this pixel, from 0."),
    ] = None,
    priors: Annotated[
        list[tuple[str, float, float]] | None,
        typer.Option("--prior", metavar="NAME MEAN SIGMA", help="A Gaussian prior; repeatable."),
    ] = None,
    subhaloes: Annotated[bool, typer.Option("--subhaloes", help="Add f_sub's likelihood.")] = False,
    z_lens: float | None = None,
    z_source: float | None = None,
    redshifts: Annotated[
        Path | None,
        typer.Option(metavar="TABLE", help="Has the columns name, z_lens and z_source."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Threads, or processes for many files; one per core.")
    ] = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Fit lenses: each one's mass, its galaxy's light and its source."""
    from lensutils.cli import replace_arguments
    from lensutils.studies.image.fit_job import FitJob

    if redshifts is not None and (z_lens, z_source) != (None, None):
        raise InputError("Give either --redshifts, or --z-lens and --z-source.")
    scan = context.command.name == "scan"
    if (scan or subhaloes) and redshifts is None and None in (z_lens, z_source):
        cause = "scan" if scan else "--subhaloes"
        raise InputError(f"{cause} needs --z-lens and --z-source, or --redshifts.")
    if z_lens is not None and z_source is not None:
        from lensutils.physics.cosmology import Geometry

        Geometry(z_lens, z_source)  # refuses an invalid pair once, and not for each image
    model_options = {
        "multipoles": multipoles,
        "deflector": deflector,
        "priors": _parse_priors(priors),
    }
    job = FitJob(
        image=images[0],
        read_options=get_read_options(context),
        model_options={name: value for name, value in model_options.items() if value},
        lens_light=lens_light,
        centre=centre,
        reach=reach,
        subhaloes=subhaloes,
        z_lens=z_lens,
        z_source=z_source,
        seed=seed,
        scan=scan,
    )
    options = {parameter.name: parameter.opts[0] for parameter in context.command.params}
    format_message = partial(replace_arguments, options=options)
    if len(images) > 1 or redshifts is not None:
        from lensutils.studies.image.batch import make_jobs

        jobs = make_jobs(job, images, redshifts)
        if len(images) > 1:
            return _fit_batch(jobs, output_directory, workers, scheduler, format_message)
        (job,) = jobs.values()
    _fit_one(job, output_directory, workers, scheduler, format_message)


def _parse_priors(triples: list[tuple[str, float, float]] | None) -> dict[str, tuple[float, float]]:
    priors = {}
    for name, mean, sigma in triples or ():
        if not (math.isfinite(mean) and 0 < sigma < math.inf):
            raise InputError(
                f"--prior {name} needs a finite mean and a positive sigma, got {mean:g} {sigma:g}."
            )
        if name in priors:
            raise InputError(f"--prior {name} is given twice.")
        priors[name] = mean, sigma
    return priors


def _fit_one(
    job: "FitJob",
    directory: Path,
    workers: int | None,
    scheduler: str | None,
    format_message: Callable[[str], str],
) -> None:
    from lensutils.core.reporting import format_fields
    from lensutils.studies.image.fit_job import write_result

    output = job.open_directory(directory)
    output.check_writable()
    if scheduler:
        from lensutils.studies.image.batch import make_paths_absolute
        from lensutils.workflow.executor import open_executor

        with open_executor(workers, scheduler) as executor:
            result = executor.submit(make_paths_absolute(job).run).result()
    else:
        result = job.run(workers)
    summary = write_result(output, result, format_message)
    if result.failure:
        raise NotLensed(result.failure)
    from lensutils.studies.lens_report import format_summary

    print(f"{format_fields(format_summary(summary))}\nWrote {directory}")


def _fit_batch(
    jobs: "dict[str, FitJob]",
    directory: Path,
    workers: int | None,
    scheduler: str | None,
    format_message: Callable[[str], str],
) -> None:
    from lensutils.core.reporting import format_fields
    from lensutils.studies.image.batch import run_batch
    from lensutils.studies.image.catalogue import CATALOGUE_FILE

    rows, joint = run_batch(jobs, directory, workers, scheduler, format_message)
    counts = Counter(row["status"] for row in rows)
    flagged_count = sum(row["status"] == "fitted" and bool(row["flags"]) for row in rows)
    lines = {
        "Fitted": f"{counts['fitted']} of {len(rows)}, {flagged_count} with flags",
        "Not lensed": counts["not lensed"],
        "Failed": counts["failed"],
    }
    if searches := [row["subhalo"] for row in rows if "subhalo" in row]:
        lines["Subhaloes"] = f"{sum(search['detected'] for search in searches)} of {len(searches)}"
    if joint is not None:
        from lensutils.studies.lens_report import format_likelihood

        lines["Joint f_sub"] = format_likelihood(joint)
    print(f"{format_fields(lines)}\nWrote {directory / CATALOGUE_FILE}")
    if counts["failed"] == len(rows):
        raise Refusal(f"All {len(rows)} inputs failed.")
