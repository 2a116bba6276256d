"""The contents of summary.json and samples.csv."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

from lensutils.core.reporting import Report, to_json_interval, to_json_number
from lensutils.core.validation import check_type
from lensutils.errors import InputError
from lensutils.imaging.cutouts import LensImage
from lensutils.modelling.macro_model import Parameters
from lensutils.modelling.real_lens import degeneracies
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.modelling.real_lens.source_properties import SOURCE_PROPERTIES
from lensutils.physics.lens import Array

if TYPE_CHECKING:  # astropy's cosmology is slow to import, and most fits have no redshifts
    from lensutils.physics.cosmology import Geometry

_QUANTILES = 0.5, 0.1587, 0.8413  # the median and the central 68% interval
_MASS_PARAMETERS = "einstein_radius", "slope", "axis_ratio", "angle", "shear", "shear_angle"
_UNREPORTED_PARAMETERS = "core", "log_density"


def summarise_fit(
    fit: ImageFit, read: LensImage | None = None, geometry: "Geometry | None" = None
) -> Report:
    """Summarise a fit as `summarise` does, but without the slow likelihood of f_sub.

    Parameters
    ----------
    fit : the result of `fit_image`.
    read : the fitted file, from `read_lens_image`; it adds positions and angles on the sky.
    geometry : the redshifts, which add the Einstein mass and sizes in kpc.

    Returns
    -------
    The intervals, flags and degeneracies of summary.json.
    """
    _check_inputs(fit, read, geometry)
    report: Report = {
        name: to_json_interval(*np.quantile(values, _QUANTILES))
        for name, values in collect_samples(fit, read, geometry).items()
    }
    report |= {name: to_json_interval(*fit.interval(name)) for name in SOURCE_PROPERTIES}
    if geometry is not None:
        sizes = np.multiply(fit.interval("source_size"), geometry.source_kpc_per_arcsec)
        report["source_size_kpc"] = to_json_interval(*sizes)
        report |= {"z_lens": geometry.z_lens, "z_source": geometry.z_source}
    cored_fits = degeneracies.fit_cored_lenses(fit)
    largest = degeneracies.select_largest_core(cored_fits)
    core_flags, core_notes = degeneracies.check_core_preference(cored_fits)
    notes = [*(read.notes if read else ()), *core_notes]
    if fit.model.multipoles:
        notes.append("COOLEST has no multipole profile, so its files list them only under meta")
    background = fit.window.background
    ra, dec = get_sky_position(fit, read) or (None, None)
    return report | {
        "ra": ra,
        "dec": dec,
        "flux_unit": read and read.unit,
        "reduced_chi2": fit.reduced_chi2,
        "flags": fit.flags + core_flags,
        "notes": notes,
        "source_half_light_radius": fit.source_extent.radius,
        "not_excluded": {
            "core": _describe_core(largest) | {"largest_tried": largest is cored_fits[-1]},
            "cores_tried": [_describe_core(cored_fit) for cored_fit in cored_fits],
            "mass_sheet_factor": {"low": 0.0, "high": degeneracies.compute_max_sheet_factor(fit)},
        },
        "counter_image_significance": fit.counter_images,
        "sampler": {
            "method": fit.drawn.method,
            "effective_samples": fit.drawn.effective_sample_size,
        },
        "pixels": {
            "scale": fit.observation.pixel_scale,
            "used": int(fit.observation.mask.sum()),
            "bad": fit.input_observation.bad_pixels,
            "sigma_raised": fit.window.low_sigma_count,
            "hot": fit.window.hot_pixel_count,
            "binned_by": fit.bin_factor,
        },
        "noise": {
            "scatter_over_sigma": background.scatter,
            "neighbour_correlation": background.correlation,
            "sigma_multiplied_by": background.effective_scatter,
        },
    }


def collect_samples(
    fit: ImageFit, lens_image: LensImage | None, geometry: "Geometry | None"
) -> Parameters:
    """Return the columns of samples.csv, with positions measured from the input's centre."""
    samples = {name: fit.samples[name] for name in (*_MASS_PARAMETERS, "x0", "y0")}
    for name, sky_name in ("angle", "position_angle"), ("shear_angle", "shear_position_angle"):
        samples[name] = _unwrap_angles(samples[name], period=np.pi)
        if lens_image is not None and lens_image.to_sky is not None:
            degrees = np.array([lens_image.position_angle(angle) for angle in samples[name]])
            samples[sky_name] = _unwrap_angles(degrees, period=180)
    for name, values in fit.samples.items():
        if name not in (*samples, *_UNREPORTED_PARAMETERS):
            samples[name] = values
    for name, offset in zip(("x0", "y0"), compute_origin(fit)):
        samples[name] = samples[name] + offset
    if geometry is not None:
        radius = samples["einstein_radius"]
        samples["einstein_radius_kpc"] = radius * geometry.kpc_per_arcsec
        samples["einstein_mass"] = np.pi * radius**2 * geometry.critical_density
    return samples


def compute_origin(fit: ImageFit) -> Array:
    """Return x and y of the fit's origin, in arcsec from the input's centre."""
    y, x = np.array(fit.window.centre_pixel) - (np.array(fit.input_observation.image.shape) - 1) / 2
    return np.array([x, y]) * fit.observation.pixel_scale


def get_sky_position(fit: ImageFit, lens_image: LensImage | None) -> tuple[float, float] | None:
    """Return the J2000 right ascension and declination of the fit's origin, in degrees."""
    row, column = fit.window.centre_pixel
    return None if lens_image is None else lens_image.sky_position(column, row)


def _check_inputs(fit: ImageFit, lens_image: LensImage | None, geometry: "Geometry | None") -> None:
    check_type("fit", fit, ImageFit)
    if lens_image is not None:
        check_type("read", lens_image, LensImage)
        if (shape := lens_image.image.shape) != (expected := fit.input_observation.image.shape):
            raise InputError(f"`read` has shape {shape}, but the fitted image has {expected}.")
    if geometry is not None:
        from lensutils.physics.cosmology import Geometry

        check_type("geometry", geometry, Geometry)


def _unwrap_angles(angles: Array, period: float) -> Array:
    """Move each angle by whole periods to within half a period of the circular mean."""
    mean = np.angle(np.exp(2j * np.pi * angles / period).sum()) * period / (2 * np.pi) % period
    return (angles - mean + period / 2) % period + mean - period / 2


def _describe_core(cored_fit: degeneracies.CoredFit) -> Report:
    return {name: to_json_number(value) for name, value in asdict(cored_fit).items()}
