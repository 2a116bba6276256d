"""The summary of a fitted cutout that `lensutils fit` prints and writes."""

from typing import TYPE_CHECKING

from lensutils.core.reporting import Report, format_interval
from lensutils.imaging.cutouts import LensImage
from lensutils.modelling.macro_model import MULTIPOLE_NAMES
from lensutils.modelling.real_lens.outputs.summary import summarise_fit
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.modelling.substructure.likelihood import FractionLikelihood

if TYPE_CHECKING:  # astropy's cosmology is slow to import, and most fits have no redshifts
    from lensutils.physics.cosmology import Geometry

DETECTION_WARNING = (
    "the f_sub detection may not be subhaloes: it counts any mass that a power law with multipoles "
    "lacks, such as a satellite or a disc"
)
# The label, the format and the unit of each printed interval.
_INTERVAL_FORMATS = {
    "einstein_radius": ("Einstein radius", ".3f", " arcsec"),
    "einstein_radius_kpc": ("Einstein radius in kpc", ".2f", ""),
    "einstein_mass": ("Einstein mass", ".3e", " Msun"),
    "slope": ("Slope", ".3f", ""),
    "axis_ratio": ("Axis ratio", ".3f", ""),
    "shear": ("Shear", ".3f", ""),
    **{name: (f"Multipole {name}", ".4f", "") for name in MULTIPOLE_NAMES},
    "deflector_einstein_radius": ("Second deflector's radius", ".3f", " arcsec"),
    "psf_width": ("PSF width", ".3f", " of the given one"),
    "magnification": ("Magnification", ".1f", ""),
    "source_flux": ("Unlensed source flux", ".3g", " image units"),
    "source_size": ("Source half-light radius", ".3f", " arcsec"),
    "source_size_kpc": ("Source half-light radius in kpc", ".2f", ""),
}


def summarise(fit: ImageFit, read: LensImage, geometry: "Geometry | None" = None) -> Report:
    """Summarise a fit, and test which cores and mass sheets the image cannot exclude.

    Parameters
    ----------
    fit : the result of `fit_image`.
    read : the fitted file, from `read_lens_image`.
    geometry : the redshifts. If given, the Einstein mass, sizes in kpc and the likelihood of f_sub
        are added.

    Returns
    -------
    The contents of summary.json, without `input`, `input_sha256`, `version` and `run`.
    """
    report = summarise_fit(fit, read, geometry)
    if geometry is not None:
        from lensutils.modelling.substructure.residual_power import infer_f_sub  # a slow import

        likelihood = infer_f_sub(fit, geometry)
        report["f_sub"] = describe_likelihood(likelihood)
        background = fit.window.background
        if background.is_correlated:
            report["flags"].append(
                f"the noise is correlated ({background.correlation:.2f} between neighbours), and "
                "f_sub rests on a Gaussian form for that"
            )
        if likelihood.status == "detection":
            report["flags"].append(DETECTION_WARNING)
    return report


def format_summary(report: Report) -> dict[str, str]:
    """Format the main results of a fit.

    Parameters
    ----------
    report : the result of `summarise`.

    Returns
    -------
    One line of text for each result, keyed by its label.
    """
    lines = {
        label: format_interval(report[name], spec) + unit
        for name, (label, spec, unit) in _INTERVAL_FORMATS.items()
        if name in report
    }
    lines["Reduced chi-squared"] = f"{report['reduced_chi2']:.2f}"
    lines |= _format_cores(report["not_excluded"])
    max_factor = report["not_excluded"]["mass_sheet_factor"]["high"]
    lines["A mass sheet fits as well"] = f"always: source size and delays x 0 to {max_factor:.2f}"
    if "f_sub" in report:
        lines["f_sub"] = format_likelihood(report["f_sub"])
    if subhalo := report.get("subhalo"):
        lines["Subhalo"] = format_subhalo(subhalo)
        if subhalo["detected"]:
            lines["Its position"] = f"x = {subhalo['x']:.2f}, y = {subhalo['y']:.2f} arcsec"
    if report["notes"]:
        lines["Notes"] = "; ".join(note.rstrip(".") for note in report["notes"])
    return lines | {"Flags": "; ".join(report["flags"]) or "none"}


def describe_likelihood(likelihood: FractionLikelihood) -> Report:
    """Return the `f_sub` object of summary.json."""
    return {
        "status": likelihood.status,
        "limit_95": likelihood.limit_95,
        "significance": likelihood.significance,
        "grid": likelihood.grid.tolist(),
        "log_likelihood": likelihood.log_likelihood.tolist(),
        "full_log_likelihood": likelihood.full_log_likelihood.tolist(),
    }


def format_likelihood(f_sub: Report) -> str:
    """Format the result of `describe_likelihood` as one line."""
    if f_sub["status"] == "detection":
        return (
            f"detection at {f_sub['significance']:.1f} sigma, which may not be subhaloes: any "
            "mass that a power law with multipoles lacks gives the same signal"
        )
    if f_sub["status"] == "upper limit":
        return f"upper limit: below {f_sub['limit_95']:.2g} at 95%"
    return f"no constraint: the data exclude neither 0 nor {f_sub['grid'][-1]:g}"


def format_subhalo(subhalo: Report) -> str:
    """Format the `subhalo` object of summary.json as one line."""
    if not subhalo["detected"]:
        remark = "" if subhalo["residual_p_value"] is None else "; see the flags"
        return f"none detected (the best candidate has p = {subhalo['p_value']:.2g}{remark})"
    return (
        f"detected, with {subhalo['mass_within_1kpc']:.2g} Msun within 1 kpc, "
        f"ln B = {subhalo['log_bayes_factor']:.1f} and p = {subhalo['p_value']:.1g}"
    )


def _format_cores(not_excluded: Report) -> dict[str, str]:
    core = not_excluded["core"]
    _, *tried = not_excluded["cores_tried"]
    if not tried:
        return {"A core": "not tried: any core would take the slope beyond its prior"}
    if not core["core"]:
        return {"A core": f"fits worse, even at {tried[0]['core']:.3f} arcsec"}
    text = f"up to {core['core']:.2g} arcsec"
    if core["largest_tried"]:
        text += ", the largest tried"
    text += f": source size x {core['source_size']:.2f}"
    if core["time_delays"] is not None:
        text += f", delays x {core['time_delays']:.2f}"
    return {"A core fits as well": text}
