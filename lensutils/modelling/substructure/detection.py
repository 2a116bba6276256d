"""The search for one subhalo: a linear scan, then a full refit of its best candidates."""

import math
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import threadpool_limits

from lensutils.core.rng import convert_seed
from lensutils.core.validation import check_type
from lensutils.modelling.real_lens.flags import check_identification
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.modelling.substructure.flexible_fit import DEFAULT_PRIORS, refine_source
from lensutils.modelling.substructure.halo_fit import (
    HaloFit,
    fit_halo,
    make_halo,
    repeat_comparison,
)
from lensutils.modelling.substructure.halo_scan import (
    MAX_MASS,
    MAX_P_VALUE,
    HaloScan,
    select_search_region,
)
from lensutils.modelling.substructure.linearised_fit import LinearisedFit
from lensutils.modelling.substructure.outliers import fit_outliers
from lensutils.physics.cosmology import Geometry
from lensutils.physics.lens import Array
from lensutils.physics.nfw import NFW
from lensutils.physics.subhaloes import HaloModel

_MIN_REFIT_RATIO = 0.75  # of the best significance and of the threshold
_OUTLIER_ERROR = 0.1  # the fraction of a bright outlier's χ² that Gaussian spots may misattribute
_MAX_LIGHT_OFFSET = 0.25  # arcsec; nearer light is taken as the halo's own


@dataclass(frozen=True, eq=False)
class SubhaloSearch:
    """The best candidate for a subhalo, whether or not it is `detected`, and the search's maps.

    The maps cover the pixels of the fit's `observation`, and are NaN outside the searched area.

    Parameters
    ----------
    detected : whether `p_value` is below 0.001, `log_bayes_factor` is positive, the halo is lighter
        than 10¹² Msun and lies in the searched area, and the lens itself is not in doubt.
    x, y : the position, in arcsec, in the frame of the fit's x0 and y0.
    mass : M200c of the untruncated NFW halo, in Msun. It depends strongly on `concentration`.
    concentration : r200c over the scale radius.
    mass_within_1kpc : the projected mass within 1 kpc of the halo's centre, in Msun.
    significance : √(2 Δln E) between the best fits with and without the halo, in σ. It is lowered
        if unlensed light explains the same residuals, or if other residuals exceed the noise.
    log_bayes_factor : ln of the ratio of the evidences with one halo anywhere and with none.
    p_value : the probability of that `significance` anywhere in the search, without a subhalo.
    residual_p_value : that of a second scan, with the halo in the lens; None for a weak candidate.
    flags : a sentence for each reason to distrust a strong candidate.
    halo : the candidate, as a lens.
    significance_map : that of a halo at each pixel, in σ, to first order in its deflection.
    sensitivity : the lowest M200c that is detected and located within 0.1″ with 90% probability,
        at twice the concentration of Duffy et al. 2008; NaN where it exceeds 10¹² Msun.
    detection_limit : the same, without the condition on the position.
    """

    detected: bool
    x: float
    y: float
    mass: float
    concentration: float
    mass_within_1kpc: float
    significance: float
    log_bayes_factor: float
    p_value: float
    residual_p_value: float | None
    flags: list[str]
    halo: NFW = field(repr=False)
    significance_map: Array = field(repr=False)
    sensitivity: Array = field(repr=False)
    detection_limit: Array = field(repr=False)


@dataclass
class _Candidate:
    """The `parameters` of `make_halo`, with their evidence and the reasons to distrust it."""

    parameters: Array
    significance: float
    log_bayes_factor: float
    residual_p_value: float | None = None
    warnings: list[str] = field(default_factory=list)


def find_subhalo(
    fit: ImageFit, geometry: Geometry, seed: int | np.random.Generator = 0
) -> SubhaloSearch:
    """Search a fitted image for one NFW subhalo in the lens plane.

    The source, the lens with multipoles, errors of the PSF and the lens light are marginalised.

    Parameters
    ----------
    fit : the result of `fit_image`.
    geometry : the redshifts and the cosmology.
    seed : seeds the simulated noise that gives the p-value.

    Returns
    -------
    The best candidate, with maps of the significance and of the lowest detectable mass.
    """
    check_type("fit", fit, ImageFit)
    halo_model = HaloModel(geometry, "200c")
    rng = convert_seed(seed)
    with threadpool_limits(1):
        smooth = refine_source(fit.peak, DEFAULT_PRIORS)
        scan = HaloScan(smooth, select_search_region(smooth), halo_model, rng)
        starts, scores, log_bayes_factor = scan.find_candidates()
        candidate = _Candidate(starts[0], max(float(scores.max()), 0), log_bayes_factor)
        minimum = _MIN_REFIT_RATIO * max(scores[0], scan.threshold)
        if starts := [start for start, score in zip(starts, scores) if score > minimum]:
            candidate = _assess_candidate(fit_halo(smooth, halo_model, starts), fit, scan, rng)
        limits = scan.compute_mass_limits()

    def resample_map(values: Array) -> Array:
        is_searched = scan.observation.values_at(scan.region, *fit.observation.grid)
        return np.where(
            is_searched, scan.observation.values_at(values, *fit.observation.grid), np.nan
        )

    halo = make_halo(halo_model, candidate.parameters)
    mass = float(10 ** candidate.parameters[2])
    p_value = scan.compute_p_value(candidate.significance)
    vetoes = _collect_vetoes(candidate, fit, scan) if p_value < MAX_P_VALUE else []
    radius = 1 / geometry.kpc_per_arcsec
    deflection, _ = halo.deflection(halo.x0 + radius, halo.y0)
    return SubhaloSearch(
        detected=p_value < MAX_P_VALUE and not vetoes,
        x=halo.x0,
        y=halo.y0,
        mass=mass,
        concentration=float(halo_model.radius(mass)) / halo.scale_radius,
        mass_within_1kpc=float(np.pi * radius * deflection * geometry.critical_density),
        significance=candidate.significance,
        log_bayes_factor=candidate.log_bayes_factor,
        p_value=p_value,
        residual_p_value=candidate.residual_p_value,
        flags=[*vetoes, *candidate.warnings],
        halo=halo,
        significance_map=resample_map(scan.significance.max(axis=0)),
        sensitivity=resample_map(limits[0]),
        detection_limit=resample_map(limits[1]),
    )


def _assess_candidate(
    halo_fit: HaloFit, fit: ImageFit, scan: HaloScan, rng: np.random.Generator
) -> _Candidate:
    """Test a significant halo against other explanations, and keep its lowest significance."""
    observation = scan.observation
    area = scan.region.sum() * observation.pixel_scale**2
    initial = math.sqrt(max(halo_fit.chi2_gain, 0))
    if initial <= scan.threshold:
        return _Candidate(halo_fit.parameters, initial, halo_fit.compute_log_bayes_factor(area))

    halo_fit = repeat_comparison(halo_fit, scan.estimate, scan.linearised)
    gain = max(halo_fit.chi2_gain, 0)
    second = HaloScan(halo_fit.estimate, scan.region, scan.halo_model, rng)
    smooth = LinearisedFit(halo_fit.smooth, halo_fit.smooth.model.coordinate_names)
    outliers = fit_outliers(second.linearised, observation)
    loss = fit_outliers(smooth, observation).chi2_gain
    loss -= (1 - _OUTLIER_ERROR) * outliers.chi2_gain
    peak, variance_ratio = second.measure_residuals(outliers.data)
    gains = {
        "higher multipoles or the source explain the same residuals": gain,
        "unlensed light or bad pixels explain the same residuals": max(gain - loss, 0),
        "other residuals exceed the noise": gain / variance_ratio,
    }
    lowest = min(gains.values())
    log_bayes_factor = halo_fit.compute_log_bayes_factor(area) - (gain - lowest) / 2
    candidate = _Candidate(halo_fit.parameters, math.sqrt(lowest), log_bayes_factor)
    candidate.residual_p_value = second.compute_p_value(peak)
    if causes := [cause for cause, value in gains.items() if value <= scan.threshold**2]:
        candidate.warnings.append(
            f"a subhalo candidate of {initial:.1f} sigma is rejected, because {causes[0]}"
        )
        return candidate
    if candidate.residual_p_value < MAX_P_VALUE:
        candidate.warnings.append(
            "one subhalo does not explain the residuals: a second scan also passes the threshold, "
            "so the model of the lens or of the source may be at fault"
        )
    is_neighbour = fit.window.neighbour_light > 3 * fit.window.input_observation.sigma
    neighbours = np.array(fit.window.input_observation.grid)[:, is_neighbour].T
    offsets = np.vstack([outliers.galaxies, neighbours]) - halo_fit.parameters[:2]
    if (np.hypot(*offsets.T) < _MAX_LIGHT_OFFSET).any():
        candidate.warnings.append(
            "there is unlensed light at the subhalo's position, so it may be a visible galaxy"
        )
    return candidate


def _collect_vetoes(candidate: _Candidate, fit: ImageFit, scan: HaloScan) -> list[str]:
    """Return a sentence for each reason why a significant `candidate` is not a detection."""
    x, y, log_mass, _ = candidate.parameters[:, None]
    causes = []
    if candidate.log_bayes_factor <= 0:
        causes.append("its Bayes factor favours no subhalo")
    if fit.candidates and check_identification(fit):
        causes.append("the lens itself is in doubt")
    if (mass := 10 ** log_mass[0]) > MAX_MASS:
        causes.append(f"its mass of {mass:.1e} Msun is that of a galaxy")
    if not scan.observation.values_at(scan.region, x, y)[0]:
        causes.append("it lies far from the arcs, where the galaxy's own structure imitates it")
    return [f"a significant subhalo candidate is not a detection: {cause}" for cause in causes]
