"""The commands for simulated haloes."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lensutils.cli.options import ProfileOption, SchedulerOption, WorkersOption
from lensutils.core.files import require_file
from lensutils.errors import InputError

app = typer.Typer()
fetch_app = typer.Typer(help="Download the papers' data.", no_args_is_help=True)
app.add_typer(fetch_app, name="fetch")


@app.command("halo")
def run_halo(
    file: Annotated[
        Path,
        typer.Argument(help="Particles in HDF5, or a map in FITS, .npy or .npz."),
    ],
    z_source: Annotated[float, typer.Option(metavar="Z", help="The source's redshift.")],
    output_directory: Annotated[
        Path,
        typer.Option("--out", metavar="DIR", help="Output directory; rerun to resume."),
    ],
    z_lens: Annotated[
        float | None,
        typer.Option(metavar="Z", help="The lens's redshift, for a map or to move a snapshot."),
    ] = None,
    axes: Annotated[
        str | None, typer.Option(help="A cutout's projection axes; xyz by default.")
    ] = None,
    pixel_scale: Annotated[float | None, typer.Option(help="A map's pixel size in arcsec.")] = None,
    index: Annotated[str | None, typer.Option(help="A map's number or name in the file.")] = None,
    centre: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="COLUMN ROW", help="The lens's pixel; by default the main galaxy's."),
    ] = None,
    particle_mass: Annotated[
        float | None, typer.Option(help="In Msun, for a map's noise twin.")
    ] = None,
    smoothing: Annotated[float, typer.Option(help="Those particles' Gaussian σ, in kpc.")] = 0.0,
    core: Annotated[float | None, typer.Option(help="Fix the fitted core, in arcsec.")] = None,
    instrument: Annotated[
        str, typer.Option(metavar="hst|jwst|euclid", help="The mocks' pixels, PSF and noise.")
    ] = "hst",
    peak_signal_to_noise: Annotated[
        float, typer.Option(help="The mocks' depth: the S/N of the brightest pixel.")
    ] = 30.0,
    psf: Annotated[
        str | None, typer.Option(metavar="FILE[EXT]", help="Replaces the instrument's model PSF.")
    ] = None,
    mock_pixel_scale: Annotated[
        float | None, typer.Option(help="Replaces the instrument's pixel size, in arcsec.")
    ] = None,
    profile: ProfileOption = "standard",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Make mocks of a simulated halo and its twins, fit them, and report the biases."""
    import h5py

    from lensutils.cli import replace_arguments
    from lensutils.core.validation import check_choice
    from lensutils.imaging.files import split_extension
    from lensutils.studies.halo.export import export_study
    from lensutils.studies.halo.haloes import AXES
    from lensutils.studies.halo.profiles import PROFILE_CONFIGS
    from lensutils.studies.halo.study import HaloStudy
    from lensutils.studies.halo.user_scene import create_scene

    path, extension = split_extension(file)
    path = require_file(path)
    check_choice("profile", profile, PROFILE_CONFIGS)
    config = PROFILE_CONFIGS[profile]
    create_mock_scene = partial(
        create_scene,
        config,
        instrument=instrument,
        peak_signal_to_noise=peak_signal_to_noise,
        psf=psf,
        mock_pixel_scale=mock_pixel_scale,
    )
    scenes = {}
    if h5py.is_hdf5(path) or path.suffix.lower() in (".h5", ".hdf5"):
        if (pixel_scale, index, centre, extension) != (None, None, None, None):
            raise InputError(
                "--pixel-scale, --index, --centre and [EXT] are for a map in FITS, .npy or .npz, "
                f"and {file} is read as a cutout of particles. For the mocks' pixels, use "
                "--mock-pixel-scale."
            )
        for axis in sorted(set(axes or AXES)):
            check_choice("axes", axis, AXES)
            scenes[axis], _ = create_mock_scene(
                cutout=file, axis=axis, z_source=z_source, z_lens=z_lens
            )
    else:
        if pixel_scale is None or z_lens is None:
            raise InputError(f"{file} is read as a map, which needs --pixel-scale and --z-lens.")
        if axes:
            raise InputError(f"--axes is for particles, and {file} is read as a map.")
        scenes["map"], _ = create_mock_scene(
            kappa_map=file, index=index, pixel_scale=pixel_scale, centre=centre
        )
    study = HaloStudy(
        scenes,
        config,
        z_lens,
        z_source,
        particle_mass=particle_mass,
        smoothing=smoothing,
        core=core,
    )
    options = {"centre": "--centre", "particle_mass": "--particle-mass"}
    text = export_study(
        study,
        path,
        output_directory,
        profile=profile,
        workers=workers,
        scheduler=scheduler,
        format_note=partial(replace_arguments, options=options),
    )
    print(text)


@fetch_app.command("illustris")
def fetch_illustris(
    url: Annotated[
        str | None,
        typer.Option(envvar="ILLUSTRIS_API_URL", help="The API's address, if not tng-project.org."),
    ] = None,
) -> None:
    """Download the ten haloes of Enzi et al. into this book. Part I then runs on them.

    The API key is read from ILLUSTRIS_API_KEY, or else prompted for. Repeat the command to resume.
    """
    from lensutils.mocks.illustris_service import API_KEY_VARIABLE, API_URL, IllustrisClient
    from lensutils.mocks.paper_haloes import CUTOUT_DIRECTORY, fetch_haloes, format_download_record
    from lensutils.workflow.sources import find_root

    root = find_root()
    api_key = os.environ.get(API_KEY_VARIABLE, "")
    if not api_key and sys.stdin.isatty():
        api_key = typer.prompt("Your API key", hide_input=True)
    for record in fetch_haloes(root, IllustrisClient(api_key, API_URL if url is None else url)):
        print(format_download_record(record), flush=True)
    print(
        "Part I now runs on these haloes. The next `lensutils book` fits them, in about three "
        f"hours of CPU.\nMove {root / CUTOUT_DIRECTORY} away to return to the analogues."
    )
