"""A quick test of whether any power law can fit a mock, before minutes go into its blind fit."""

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares

from lensutils.diagnostics.profiles import fit_power_law
from lensutils.errors import InputError
from lensutils.imaging.observation import Observation
from lensutils.modelling.macro_model import CENTRE_SIGMA, CORE_MEDIAN, MacroModel
from lensutils.modelling.masks import detect_arcs
from lensutils.modelling.real_lens.lens_light import MultiGaussianLight
from lensutils.modelling.real_lens.map_estimate import find_map_estimate
from lensutils.modelling.real_lens.masked_data import LightSubtractedImage, MaskedData
from lensutils.modelling.real_lens.prior import GalaxyMacroModel
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.physics.lens import Array, Lens
from lensutils.physics.mass_map import circular_einstein_radius
from lensutils.studies.halo.report import MAX_REDUCED_CHI2

_SPLINE_COUNTS = 20, 32  # along each axis; the coarser source has fewer local minima
_EXCESS_SMOOTHING = 0.1  # arcsec


def require_power_law_fit(lens: Lens, observation: Observation) -> None:
    """Raise `InputError` if a fit that starts from the true `lens` fails, as a blind one would.

    The true lens's own χ² is the baseline, so that a detailed source does not cause a refusal.
    Nothing from this fit reaches the blind one.
    """
    radius = circular_einstein_radius(lens)
    nearest = fit_power_law(lens, radius)
    model = GalaxyMacroModel(radius, None, centre_sigma=CENTRE_SIGMA)
    parameters: dict = vars(nearest) | {"einstein_radius": radius, "shear": 0.0, "shear_angle": 0.0}
    parameters["log_core"] = np.log(max(nearest.core, CORE_MEDIAN))
    (point,) = model.to_points(parameters)
    if not model.is_allowed(point[None])[0]:
        return  # only the blind fit can find a start inside the prior
    point = _match_rays(model, point, lens, observation)
    image = LightSubtractedImage(observation, MultiGaussianLight.zero(), oversampling=1)
    data = MaskedData(image, observation.mask, np.zeros_like(observation.mask))

    def compute_reduced_chi2(evidence: SplineEvidence, trial: Lens) -> float:
        residuals = data.values - evidence.solve_source(trial).model
        return residuals @ residuals / (residuals.size - evidence.parameter_count)

    for spline_count in _SPLINE_COUNTS:
        evidence = SplineEvidence(data, model.make_lens(point), spline_count, is_adaptive=True)
        point = find_map_estimate(evidence, model, point, max_iterations=20).point
        chi2 = compute_reduced_chi2(evidence, model.make_lens(point))
        if chi2 <= MAX_REDUCED_CHI2:
            return
    true_chi2 = compute_reduced_chi2(
        SplineEvidence(data, lens, spline_count, is_adaptive=True), lens
    )
    if chi2 - true_chi2 <= MAX_REDUCED_CHI2 - 1:
        return
    x, y = observation.grid
    excess = (lens.convergence(x, y) - nearest.convergence(x, y)) * (np.hypot(x, y) > radius / 2)
    peak = ndimage.gaussian_filter(excess, _EXCESS_SMOOTHING / observation.pixel_scale).argmax()
    raise InputError(
        "A power law with shear does not fit this lens, so it has no bias to measure: starting "
        f"from the truth, the reduced χ² is {chi2:.1f}, and a fit fails above "
        f"{MAX_REDUCED_CHI2:g}.\nThe densest mass that the model lacks is at "
        f"x = {x.flat[peak]:+.2f}″, y = {y.flat[peak]:+.2f}″ from the lens's centre. Remove any "
        "companion or black hole there, or lower `peak_signal_to_noise`."
    )


def _match_rays(model: MacroModel, start: Array, lens: Lens, observation: Observation) -> Array:
    """Return the point whose rays on the arcs are nearest to the true ones, up to a mass sheet."""
    arcs = detect_arcs(observation)
    x, y = np.array(observation.grid)[:, arcs]
    weights = np.sqrt(observation.image[arcs].clip(0))

    def trace_normalised(trial: Lens) -> Array:
        rays = np.array(trial.trace(x, y))
        rays = weights * (rays - np.average(rays, 1, weights**2, keepdims=True))
        return rays.ravel() / np.linalg.norm(rays)

    true_rays = trace_normalised(lens)

    def compute_residuals(point: Array) -> Array:
        is_allowed = model.is_allowed(point[None])[0]
        return trace_normalised(model.make_lens(point)) - true_rays if is_allowed else 9 * true_rays

    return least_squares(compute_residuals, start, max_nfev=30).x
