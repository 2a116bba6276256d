"""The report of `lensutils inspect`: how an image or a particle cutout is read."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lensutils.core.files import require_file
from lensutils.core.reporting import Report
from lensutils.errors import InputError, Refusal
from lensutils.imaging.cutouts import LensImage, read_lens_image
from lensutils.imaging.files import split_extension
from lensutils.imaging.kernels import centre_kernel, normalise_kernel
from lensutils.imaging.psf import Psf
from lensutils.mocks.illustris import describe_cutout, read_cutout_with_origin
from lensutils.mocks.particles import Particles, Species
from lensutils.physics.cosmology import Geometry
from lensutils.physics.lens import Array, make_pixel_centres
from lensutils.studies.halo.haloes import AXES, Z_SOURCE

_MIN_PARTICLES = 30  # inside an Einstein radius; a single particle always has a tiny ring
_UNITS = {
    "pixel_scale": "arcsec",
    "north": "degrees from +y towards −x",
    "centroid": "pixels from the array's centre, in x and y",
    "peak": "of the flux, in the central pixel",
    "masses": "Msun",
    "centre": "in the file's coordinates",
    "length_unit": "physical kpc",
    "half_mass_radius": "physical kpc",
    "einstein_radius": "arcsec",
}


def inspect_file(path: str | Path, z_source: float | None = None, **options: Any) -> Report:
    """Report how a file is read.

    Parameters
    ----------
    path : a FITS image, as `FILE` or `FILE[EXT]`, or an Illustris or TNG cutout in HDF5.
    z_source : the source's redshift, for particles only; 0.6 by default.
    options : the keywords of `read_lens_image`, for images only.

    Returns
    -------
    The JSON values that `lensutils inspect --json` prints.
    """
    file_path, extension = split_extension(path)
    if extension is not None or not h5py.is_hdf5(require_file(file_path)):
        if z_source is not None:
            raise InputError(f"`z_source` is for particles, and {path} is not an HDF5 file.")
        return _describe_image(read_lens_image(path, **options))
    path = require_file(path)
    for name, value in options.items():
        if value is not None:
            raise InputError(f"`{name}` is for images, and {path} contains particles.")
    particles, origin, length_unit = read_cutout_with_origin(path)
    report = {"kind": "particles", "centre": origin.tolist(), "length_unit": length_unit}
    report |= describe_cutout(path)
    return report | _describe_particles(particles, Z_SOURCE if z_source is None else z_source)


def format_inspection(report: Report, default_unit: str = "") -> dict[str, str]:
    """Format each value of a report with its unit.

    Parameters
    ----------
    report : the result of `inspect_file`, or an object nested in it.
    default_unit : the unit of values whose key does not determine one.

    Returns
    -------
    One line of text for each value, keyed by its label.
    """
    lines: dict[str, str] = {}
    for name, value in report.items():
        label = name.replace("_", " ")
        unit = _UNITS.get(name, default_unit)
        if isinstance(value, dict):
            nested = format_inspection(value, unit)
            lines |= {f"{label}, {sublabel}": text for sublabel, text in nested.items()}
        elif name == "extensions":
            lines |= {"{file}[{index}] {name}".format(**row).strip(): row["use"] for row in value}
        elif name == "notes":
            lines |= {f"note {number}": note for number, note in enumerate(value, start=1)}
        else:
            items = value if isinstance(value, list) else [value]
            texts = [f"{item:.6g}" if isinstance(item, float) else str(item) for item in items]
            lines[label] = "none" if value is None else f"{', '.join(texts)} {unit}".strip()
    return lines


def _describe_image(lens_image: LensImage) -> Report:
    north = None
    is_mirrored = None
    if lens_image.to_sky is not None:
        x, y = np.linalg.solve(lens_image.to_sky, [0, 1])
        north = _round_for_display(np.degrees(np.arctan2(-x, y)))
        # An unmirrored image has east to the left of north.
        is_mirrored = bool(np.linalg.det(lens_image.to_sky) > 0)
    psf = lens_image.psf
    sky = lens_image.sky
    scatter_key = "scatter" if lens_image.sigma is None else "scatter_over_sigma"
    return {
        "kind": "image",
        "shape": list(lens_image.image.shape),
        "pixel_scale": lens_image.pixel_scale,
        "north": north,
        "mirrored": is_mirrored,
        "bad_pixels": int(lens_image.bad.sum()),
        "masked_pixels": int((~lens_image.mask).sum()),
        "psf": None if psf is None else _describe_psf(psf, lens_image.oversampling),
        "blank_sky": {scatter_key: sky.scatter, "neighbour_correlation": sky.correlation},
        "sky_level": lens_image.sky_level,
        "extensions": list(lens_image.extensions),
        "notes": _collect_notes(lens_image),
    }


def _collect_notes(lens_image: LensImage) -> list[str]:
    notes = [f"A fit also needs {description}." for description in lens_image.missing]
    notes += lens_image.notes
    if lens_image.sky.is_correlated:
        notes.append(
            "The noise is correlated. `lensutils fit` allows for that; `fit_lens` does not."
        )
    if lens_image.sigma is not None:
        sigma = lens_image.sigma[~lens_image.bad]
        if count := int((sigma < np.median(sigma) / 10).sum()):
            notes.append(
                f"{count} pixels have under a tenth of the median sigma, and would dominate a fit."
            )
    if (fraction := lens_image.mask.mean()) < 0.5:
        notes.append(f"The mask uses only {fraction:.0%} of the image; true must mean used.")
    return notes


def _describe_psf(psf: Array, oversampling: int) -> Report:
    kernel = normalise_kernel(psf)
    centroid = [
        _round_for_display(make_pixel_centres(len(profile)) @ profile / oversampling)
        for profile in (kernel.sum(axis=0), kernel.sum(axis=1))
    ]
    sampling = {"shape": list(psf.shape), "oversampling": oversampling}
    peak = _round_for_display(Psf(centre_kernel(kernel), oversampling).sample_kernel().max())
    return sampling | {"sum": float(psf.sum()), "centroid": centroid, "peak": peak}


def _round_for_display(value: Any) -> float:
    return round(float(value), 4) + 0.0  # adding zero converts -0.0 to 0.0


def _describe_particles(particles: Particles, z_source: float) -> Report:
    present = {kind.name.lower(): kind for kind in Species if (particles.species == kind).any()}
    report: Report = {
        "redshift": particles.redshift,
        "z_source": z_source,
        "hubble_constant": float(particles.cosmology.H0.value),
        "counts": {name: int((particles.species == kind).sum()) for name, kind in present.items()},
        "masses": {name: float(particles.sum_mass(kind)) for name, kind in present.items()},
        "half_mass_radius": float(particles.half_mass_radius()),
    }
    try:
        # A snapshot at z = 0 stores a redshift of the size of a rounding error.
        geometry = Geometry(round(particles.redshift, 8), z_source, particles.cosmology)
    except Refusal as error:
        return report | {"einstein_radius": dict.fromkeys(AXES), "notes": [str(error)]}
    radii = {axis: _measure_einstein_radius(particles, geometry, axis) for axis in AXES}
    notes = [f"Along {axis} it does not lens." for axis, radius in radii.items() if radius is None]
    return report | {"einstein_radius": radii, "notes": notes}


def _measure_einstein_radius(particles: Particles, geometry: Geometry, axis: str) -> float | None:
    """Return the radius of the largest circle whose point masses reach the critical density."""
    projected = np.delete(particles.positions, AXES.index(axis), axis=1) / geometry.kpc_per_arcsec
    radii_squared = (projected**2).sum(axis=1)
    order = np.argsort(radii_squared)
    theta_squared = np.cumsum(particles.masses[order]) / (np.pi * geometry.critical_density)
    supercritical = theta_squared >= radii_squared[order]
    supercritical[:_MIN_PARTICLES] = False
    return float(np.sqrt(theta_squared[supercritical][-1])) if supercritical.any() else None
