"""The cores and mass sheets that a fitted image cannot exclude."""

from dataclasses import dataclass, replace

import numpy as np

from lensutils.modelling.real_lens.map_estimate import MapEstimate, find_map_estimate
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.physics.images import Images, find_images
from lensutils.physics.transformation import compute_delay_ratio, compute_pair_delays

_CORES = 0.02, 0.05, 0.1, 0.17, 0.26, 0.4, 0.6  # in Einstein radii
MAX_LOG_POSTERIOR_DROP = 2.0  # of a core that is still allowed: 95% for one parameter
_STOPPING_DROP = 3.0  # in log posterior; larger cores are not tried
_MIN_PREFERENCE = 5.0  # in log posterior, for a core to be reported
_MAX_RADIUS_CHANGE = 0.03  # relative; independent analyses of one lens scatter by this much


@dataclass(frozen=True)
class CoredFit:
    """The best lens with a fixed core.

    Parameters
    ----------
    core : the core radius, in arcsec.
    log_posterior : its difference from the coreless fit's.
    einstein_radius, slope : those of the power law; the radius is in arcsec.
    source_size : the source's width, as a ratio to the coreless fit's.
    time_delays : the delays between the coreless fit's images, as a ratio to that fit's; the
        inferred H0 is proportional to it. NaN if the source's centre has only one image.
    """

    core: float
    log_posterior: float
    einstein_radius: float
    slope: float
    source_size: float
    time_delays: float


def fit_cored_lenses(fit: ImageFit) -> list[CoredFit]:
    """Refit a lens with increasing cores, until the fit is far worse or leaves the prior.

    Parameters
    ----------
    fit : the coreless fit.

    Returns
    -------
    One fit for each core, starting with no core.
    """
    x, y = fit.source.centre
    images = find_images(fit.lens, x, y, fit.window.reach).without_central()
    estimate = fit.peak
    cored_fits = [_compare_estimate(estimate, fit, images)]
    for relative_core in _CORES:
        model = replace(estimate.model, core=relative_core * fit.peak.einstein_radius)
        if not model.is_allowed(estimate.point[None])[0]:
            break
        estimate = find_map_estimate(
            estimate.evidence, model, estimate.point, 3, estimate.log_det_gradient
        )
        best = fit.peak.log_posterior + _select_best(cored_fits).log_posterior
        if estimate.log_posterior < best - MAX_LOG_POSTERIOR_DROP:
            estimate = _refit_source_prior(estimate)
        cored_fits.append(_compare_estimate(estimate, fit, images))
        if estimate.log_posterior < best - _STOPPING_DROP:
            break
    return cored_fits


def select_largest_core(cored_fits: list[CoredFit]) -> CoredFit:
    """Return the last fit that is within `MAX_LOG_POSTERIOR_DROP` of the best."""
    threshold = _select_best(cored_fits).log_posterior - MAX_LOG_POSTERIOR_DROP
    return [cored for cored in cored_fits if cored.log_posterior >= threshold][-1]


def check_core_preference(cored_fits: list[CoredFit]) -> tuple[list[str], list[str]]:
    """Return flags and notes. A preferred core is a flag only if it moves the Einstein radius."""
    best = _select_best(cored_fits)
    if best.log_posterior < _MIN_PREFERENCE:
        return [], []
    message = (
        f"a core of {best.core:.2f} arcsec fits better, by {best.log_posterior:.0f} in ln E; its "
        f"Einstein radius is {best.einstein_radius:.3f} arcsec, its slope {best.slope:.2f} and its "
        f"source {best.source_size:.2f} times as large"
    )
    change = best.einstein_radius / cored_fits[0].einstein_radius - 1
    return ([message], []) if abs(change) > _MAX_RADIUS_CHANGE else ([], [message])


def compute_max_sheet_factor(fit: ImageFit) -> float:
    """Return the λ of κ → λκ + 1 − λ beyond which κ is negative somewhere in the mask.

    Every λ gives exactly the same image, with the source's size and the delays multiplied by λ.
    """
    x, y = (axis[fit.observation.mask] for axis in fit.observation.grid)
    return float(1 / (1 - fit.lens.convergence(x, y).min()))


def _refit_source_prior(estimate: MapEstimate) -> MapEstimate:
    """Adapt the source's prior to this lens. One that suits a smaller core would disfavour it."""
    previous = estimate.evidence
    evidence = SplineEvidence(
        previous.data,
        estimate.lens,
        previous.spline_count,
        previous.scalable_psf,
        estimate.psf_width,
        is_adaptive=True,
        has_envelope=True,
    )
    refitted = find_map_estimate(evidence, estimate.model, estimate.point, max_iterations=2)
    return max(estimate, refitted, key=lambda candidate: candidate.log_posterior)


def _select_best(cored_fits: list[CoredFit]) -> CoredFit:
    return max(cored_fits, key=lambda cored: cored.log_posterior)


def _compare_estimate(estimate: MapEstimate, fit: ImageFit, images: Images) -> CoredFit:
    parameters = estimate.model.to_parameters(estimate.point[None])
    delay_ratio = np.nan
    if len(images):
        delays = (compute_pair_delays(lens, images) for lens in (estimate.lens, fit.lens))
        delay_ratio = compute_delay_ratio(*delays)
    return CoredFit(
        core=float(parameters["core"][0]),
        log_posterior=float(estimate.log_posterior - fit.peak.log_posterior),
        einstein_radius=float(estimate.einstein_radius),
        slope=float(parameters["slope"][0]),
        source_size=estimate.solution.source.width / fit.source.width,
        time_delays=delay_ratio,
    )
