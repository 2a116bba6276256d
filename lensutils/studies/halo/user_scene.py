"""A scene made from the user's files, and a description of its fit's errors."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from lensutils.core.files import require_file
from lensutils.core.validation import (
    check_choice,
    check_type,
    convert_array,
    convert_float,
    convert_integer,
    convert_positive,
)
from lensutils.diagnostics.bias import Comparison
from lensutils.diagnostics.profiles import fit_power_law
from lensutils.errors import InputError
from lensutils.imaging.files import split_extension
from lensutils.mocks.galaxy_files import select_galaxy_extension
from lensutils.mocks.instruments import MAX_PIXEL_SCALE, MIN_PIXEL_SCALE, Instrument, get_instrument
from lensutils.physics.mass_map import MassMap, circular_einstein_radius
from lensutils.studies.halo.haloes import AXES, Z_SOURCE, Analogue, Cutout
from lensutils.studies.halo.profiles import ProfileConfig
from lensutils.studies.halo.report import has_fit_failed
from lensutils.studies.halo.scenes import Deflector, GalaxyFile, Projection, Scene
from lensutils.studies.halo.user_lenses import ConvergenceFile


def create_scene(
    config: ProfileConfig,
    *,
    cutout: str | Path | None = None,
    axis: str = "z",
    z_source: float = Z_SOURCE,
    kappa_map: str | Path | None = None,
    index: int | str | None = None,
    pixel_scale: float | None = None,
    source: str | Path | None = None,
    source_index: int | str | None = None,
    psf: str | Path | None = None,
    peak_signal_to_noise: float = 30.0,
    z_lens: float | None = None,
    centre: tuple[float, float] | None = None,
    instrument: str | Instrument = "hst",
    mock_pixel_scale: float | None = None,
) -> tuple[Scene, str]:
    """Define a mock whose lens is a cutout, a convergence map, or else an Illustris analogue.

    `kappa_map`, `source` and `psf` also take `FILE[EXT]`, for one extension of a FITS file.

    Parameters
    ----------
    config : an entry of `PROFILE_CONFIGS`, which selects the analogue.
    cutout, axis : a file that `read_cutout` reads, and the line of sight: "x", "y" or "z".
    z_source, z_lens : redshifts. `z_lens` moves a halo from its snapshot, at its physical size.
    kappa_map, index : a FITS, .npy or .npz file, and the map's number or name in it.
    pixel_scale : of the map, in arcsec.
    source, source_index : an image file of a galaxy, and its number or name in the file.
    psf : a PSF file on the mock's pixels, unless its header states others; by default a model.
    peak_signal_to_noise : of the mock's brightest pixel.
    centre : the lens's (column, row) in the map, in pixels from 0; by default its main galaxy's.
    instrument : "hst", "jwst" or "euclid"; see `get_instrument`.
    mock_pixel_scale : replaces the instrument's pixel scale, in arcsec.

    Returns
    -------
    The scene, and a note that names the origin of its lens and source.
    """
    check_type("config", config, ProfileConfig)
    if cutout and kappa_map:
        raise InputError("Give `cutout` or `kappa_map`, not both.")
    if bool(kappa_map) != (pixel_scale is not None):
        raise InputError("`kappa_map` and `pixel_scale`, in arcsec, must be given together.")
    check_choice("axis", axis, AXES)
    peak_signal_to_noise = convert_positive("peak_signal_to_noise", peak_signal_to_noise)
    z_source = convert_positive("z_source", z_source)
    z_lens = None if z_lens is None else convert_positive("z_lens", z_lens)
    if mock_pixel_scale is not None:
        limits = MIN_PIXEL_SCALE, MAX_PIXEL_SCALE
        mock_pixel_scale = convert_float("mock_pixel_scale", mock_pixel_scale, "arcsec", *limits)
    instrument = get_instrument(instrument, mock_pixel_scale)
    deflector: Deflector
    # The scene's name seeds the source's position and the noise.
    if kappa_map and pixel_scale is not None:
        if centre is not None:
            if np.shape(centre) != (2,) or None in centre:
                raise InputError(f"`centre` needs both a column and a row, got {centre}.")
            centre = tuple(convert_array("centre", centre).tolist())
        path, extension = _resolve_image("kappa_map", kappa_map)
        pixel_scale = convert_positive("pixel_scale", pixel_scale, "arcsec")
        index = _convert_index("index", index)
        deflector = ConvergenceFile(path, pixel_scale, index, centre, extension)
        name = "your map"
        note = "The lens is your convergence map."
    elif cutout:
        check_type("cutout", cutout, str, PathLike)
        path = require_file(cutout).resolve()
        deflector = Projection(Cutout.from_file(path, z_source, z_lens), axis)
        name = f"your halo, {axis}"
        note = "The lens is your cutout."
    else:
        halo = Analogue(config.fof_ids[-1], thinning=config.thinning, z_source=z_source)
        deflector = Projection(replace(halo, z_lens=z_lens or halo.z_lens), axis)
        name = halo.name + axis
        note = "No halo was given, so the lens is a mock: an Illustris analogue."
    note += f" The source is {'your picture' if source else 'a generated galaxy'}."
    scene = Scene(name, deflector, peak_signal_to_noise, instrument=instrument)
    if source:
        path, extension = _resolve_image("source", source)
        if extension is None:
            extension = select_galaxy_extension(path, "source")
        galaxy = GalaxyFile(path, _convert_index("source_index", source_index), extension)
        scene = replace(scene, galaxy=galaxy)
    if psf:
        path, extension = _resolve_image("psf", psf)
        scene = replace(scene, psf=path, psf_extension=extension)
    return scene, note


def describe_fit(comparison: Comparison) -> dict[str, str]:
    """Format a fit's flags and, unless it failed, its biases.

    Parameters
    ----------
    comparison : the fit and its truth.

    Returns
    -------
    The text of each quantity, by its label.
    """
    fit = comparison.fit
    true_lens = comparison.true
    power_law = fit_power_law(true_lens, circular_einstein_radius(true_lens))
    texts = {"Flags": "; ".join(fit.flags) or "none", "Reduced χ²": f"{fit.reduced_chi2:.2f}"}
    labels = {"einstein_radius": "Einstein radius (″)", "slope": "Slope", "core": "Core (″)"}
    for name, label in labels.items():
        median, low, high = fit.interval(name)
        texts[label] = (
            f"{median:.3f} ({low:.3f} to {high:.3f}); "
            f"the power law nearest to the truth has {getattr(power_law, name):.3f}"
        )
    if has_fit_failed(fit.flags, fit.reduced_chi2):
        return texts | {"Biases": "none, because the fit failed"}
    texts["Source size, fitted / true"] = f"{comparison.size_ratio:.2f}"
    if len(comparison.images) > 1:
        ratio = comparison.delay_ratio()
        texts["Delays between images, fitted / true"] = f"{ratio:.2f}"
        texts["Bias of H₀"] = f"{ratio - 1:+.0%}"
        texts["Delay error over the arcs"] = f"{comparison.arc_delay_error:.0%}"
    else:
        texts["Delays"] = "none: the source's centre has one image"
    factor, fraction = comparison.mass_sheet
    texts["Nearest mass sheet"] = (
        f"a factor of {factor:.2f}, with {fraction:.0%} of the rays' error"
    )
    if isinstance(true_lens, MassMap):
        texts["False shear from the map's edge"] = f"about {true_lens.truncation_shear():.3f}"
    return texts


def _resolve_image(name: str, specification: str | Path) -> tuple[Path, int | str | None]:
    check_type(name, specification, str, PathLike)
    path, extension = split_extension(specification)
    return require_file(path).resolve(), extension


def _convert_index(name: str, index: int | str | None) -> int | str | None:
    return index if index is None or isinstance(index, str) else convert_integer(name, index)
