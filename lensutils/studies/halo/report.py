"""The report of a halo study, as JSON values and as table rows; see book/halo_outputs.md."""

import math
from functools import partial

import numpy as np

from lensutils.core.reporting import Report, format_number, to_json_interval, to_json_number
from lensutils.diagnostics.bias import Comparison
from lensutils.modelling.substructure.likelihood import PRIOR, FractionLikelihood
from lensutils.physics.cosmology import Geometry
from lensutils.physics.mass_map import MassMap, circular_einstein_radius
from lensutils.studies.halo.biases import PARAMETERS
from lensutils.workflow.tasks import Result

HALO_KIND = "halo"
SMOOTH_TWIN = "smooth_twin"
NOISE_TWIN = "noise_twin"
LENS_KINDS = HALO_KIND, SMOOTH_TWIN, NOISE_TWIN
_TWIN_RADIUS_TOLERANCE = 0.1  # relative to the halo's Einstein radius
_MIN_RADIUS_PIXELS = 5  # a map's pixels in one Einstein radius
_MIN_EDGE_DISTANCE = 2  # Einstein radii from the lens to a map's edge: the range of a twin's fit
MAX_REDUCED_CHI2 = 1.5  # the unmodelled variance is then half that of the noise
_DIGITS = 6
_round_number = partial(to_json_number, digits=_DIGITS)


def has_fit_failed(fit_flags: list[str], reduced_chi2: float) -> bool:
    """Return whether a fit has any flag but that of a small excess of χ², which subhaloes cause."""
    other_flags = [flag for flag in fit_flags if not flag.startswith("not fitted to the noise")]
    return bool(other_flags) or not reduced_chi2 <= MAX_REDUCED_CHI2


def summarise_lens(comparison: Comparison, bias: Result, fraction: Result | None = None) -> Report:
    """Return one lens's report, from the results of its bias and fraction tasks.

    A failed fit has no biases and no f_sub. Its values measure the failure,
    and are kept under "failed_fit" only for diagnosis.
    """
    flags = bias["flags"].tolist()
    has_failed = has_fit_failed(flags, float(bias["reduced_chi2"]))
    delay_ratio = _round_number(bias["delay_ratio"])
    if delay_ratio is None:
        flags.append("the source's centre has one image, so there are no delays")
    results = {
        "size_ratio": _round_number(bias["size_ratio"]),
        "delay_ratio": delay_ratio,
        "h0_bias": _round_number(bias["delay_ratio"] - 1),
        "h0_bias_interval": [_round_number(bound - 1) for bound in bias["delay_ratio_interval"]],
        "arc_delay_error": _round_number(bias["arc_delay_error"]),
        "mass_sheet": _round_number(bias["sheet_factor"]),
        "f_sub": None if fraction is None else _summarise_fraction(fraction),
    }
    return {
        "flags": flags,
        "reduced_chi2": _round_number(bias["reduced_chi2"]),
        "true_einstein_radius": _round_number(circular_einstein_radius(comparison.true)),
        **{name: _round_interval(*bias[name]) for name in PARAMETERS},
        "nearest_power_law": {name: _round_number(bias[f"true_{name}"]) for name in PARAMETERS},
        **(dict.fromkeys(results) if has_failed else results),
        "failed_fit": results if has_failed else None,
    }


def summarise_study(
    lenses: dict[str, dict[str, Report]],
    geometry: Geometry | None,
    notes: list[str],
    mass_map: MassMap | None,
) -> Report:
    """Return the reports of `lenses` by projection and kind, with all their flags in one list."""
    report: Report = {"flags": [], "notes": list(notes)}
    if geometry:
        report |= {"z_lens": geometry.z_lens, "z_source": geometry.z_source}
        report["hubble_constant"] = _round_number(geometry.cosmology.H0.value)
        report["matter_density"] = _round_number(geometry.cosmology.Om0)
    report_by_projection = {}
    for projection, unordered in lenses.items():
        by_kind = {kind: unordered[kind] for kind in LENS_KINDS if kind in unordered}
        report_by_projection[projection] = by_kind
        radius = by_kind[HALO_KIND].get("true_einstein_radius")
        if mass_map is not None:
            _add_map_report(report, mass_map, by_kind[HALO_KIND])
        for kind, lens in by_kind.items():
            label = f"{projection}, {format_kind(kind)}"
            if "skipped" in lens:
                report["notes"].append(f"{label}: not fitted. {lens['skipped']}")
                continue
            if abs(lens["true_einstein_radius"] / radius - 1) > _TWIN_RADIUS_TOLERANCE:
                lens["flags"].append(f"a poor twin: the halo's Einstein radius is {radius:.2f}″")
            if lens["failed_fit"]:
                report["notes"].append(f"{label}: the fit failed, so it has no biases or f_sub.")
            elif lens["f_sub"] and lens["f_sub"]["limit_95"] is None:
                report["notes"].append(f"{label}: the data set no upper limit on f_sub.")
            report["flags"] += [f"{label}: {flag}" for flag in lens["flags"]]
    return report | {"projections": report_by_projection}


def make_table_rows(report: Report) -> list[dict[str, str]]:
    """Format a study's report as the rows of table.csv.

    Parameters
    ----------
    report : the `report` of a `HaloStudyResult`, or the content of summary.json.

    Returns
    -------
    One mapping from column heading to text for each lens that was fitted.
    """
    return [
        {
            "Projection": projection,
            "Lens": format_kind(kind),
            "Einstein radius (″)": format_number(lens["true_einstein_radius"], ".2f"),
            "Reduced χ²": format_number(lens["reduced_chi2"], ".2f"),
            "Size ratio": format_number(lens["size_ratio"], ".2f"),
            "Delay ratio": format_number(lens["delay_ratio"], ".2f"),
            "H₀ bias": format_number(lens["h0_bias"], "+.0%"),
            "f_sub, 95% limit": format_number((lens["f_sub"] or {}).get("limit_95"), ".2g"),
            "f_sub, σ": format_number((lens["f_sub"] or {}).get("significance"), ".1f"),
            "f_sub, status": (lens["f_sub"] or {}).get("status", "none"),
            "Flags": "; ".join(lens["flags"]) or "none",
        }
        for projection, by_kind in report["projections"].items()
        for kind, lens in by_kind.items()
        if "skipped" not in lens
    ]


def format_kind(kind: str) -> str:
    """Return the label of one of `LENS_KINDS`."""
    return kind.replace("_", " ")


def _round_interval(median: float, low: float, high: float) -> Report:
    return to_json_interval(median, low, high, _DIGITS)


def _summarise_fraction(result: Result) -> Report:
    likelihood = FractionLikelihood(result["log_likelihood"].astype(float))
    limit_95 = likelihood.limit_95
    return {
        "status": likelihood.status,
        "limit_68": None if limit_95 is None else _round_number(likelihood.limit()),
        "limit_95": None if limit_95 is None else _round_number(limit_95),
        "prior_limit_95": _round_number(PRIOR.limit(0.95)),
        "significance": _round_number(likelihood.significance),
        "grid": list(map(_round_number, likelihood.grid)),
        "log_likelihood": list(map(_round_number, likelihood.log_likelihood)),
    }


def _add_map_report(report: Report, mass_map: MassMap, lens: Report) -> None:
    """Add the lens's position in the map to `report`, and flag a small or coarse map in `lens`."""
    row_count, column_count = mass_map.kappa.shape
    scale = mass_map.pixel_scale
    radius = lens["true_einstein_radius"]
    column = (column_count - 1) / 2 - mass_map.x0 / scale
    row = (row_count - 1) / 2 - mass_map.y0 / scale
    shear = mass_map.truncation_shear()
    report["map"] = {
        "shape": [row_count, column_count],
        "pixel_scale": scale,
        "centre": {"column": _round_number(column), "row": _round_number(row)},
        "truncation_shear": _round_number(shear),
    }
    report["notes"].append(
        f"The lens is at column {column:.1f}, row {row:.1f}. "
        f"The map's edge adds a false shear of about {shear:.3f}."
    )
    peak_row, peak_column = np.unravel_index(mass_map.kappa.argmax(), mass_map.kappa.shape)
    if math.hypot(peak_column - column, peak_row - row) * scale > radius / 2:
        argument = f"`centre=({peak_column}, {peak_row})`"
        report["notes"].append(f"The highest pixel is elsewhere; {argument} makes it the lens.")
    edge_distance = scale * min(column, row, column_count - 1 - column, row_count - 1 - row)
    flags = lens["flags"]
    if edge_distance < _MIN_EDGE_DISTANCE * radius:
        flags.append(f"the map ends {edge_distance / radius:.1f} Einstein radii from the centre")
    if radius < _MIN_RADIUS_PIXELS * scale:
        flags.append(f"the Einstein radius spans {radius / scale:.1f} of the map's pixels")
