"""Posterior samples, from an emulator of the evidence if it is accurate, or else by importance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lensutils.inference.densities import compute_log_posterior
from lensutils.inference.emulator import MAX_DIVERGENCE, draw_emulated_samples
from lensutils.inference.importance import WeightedSamples, draw_importance_samples
from lensutils.modelling.real_lens.map_estimate import MapEstimate
from lensutils.physics.lens import Array

_SAMPLE_COUNT = 1000


@dataclass(frozen=True, eq=False)
class PosteriorSamples:
    """Equally weighted points. `method` is "emulator" or "importance"."""

    points: Array
    log_posterior: Array
    effective_sample_size: float
    method: str


def sample_posterior(
    estimate: MapEstimate,
    target_ess: int,
    rng: np.random.Generator,
    parallel_map: Callable = map,
    use_emulator: bool = True,
) -> PosteriorSamples:
    """Sample the posterior around `estimate`, until the effective sample size is `target_ess`.

    No prior describes a real source. If two have independent errors of equal variance, and their
    maxima differ by Δ, then each error has the covariance ΔΔᵀ / 2, which is added to the samples.
    """
    model = estimate.model
    prior_gradient, prior_precision = model.linearise_prior(estimate.point)
    data_precision = estimate.precision - prior_precision

    def compute_log_evidence(points: Array) -> Array:
        lenses = model.make_lenses(points)
        return np.array(list(parallel_map(estimate.evidence, lenses, model.get_psf_widths(points))))

    def evaluate_posterior(points: Array) -> Array:
        return compute_log_posterior(compute_log_evidence, model, points)

    def approximate_posterior(points: Array) -> Array:
        """Return the exact prior, plus the evidence's expansion about the posterior's maximum."""
        offsets = points - estimate.point
        change = -((prior_gradient + offsets @ data_precision / 2) * offsets).sum(axis=1)
        return model.compute_log_density(points) + change

    def resample_points(samples: WeightedSamples, ess: float, method: str) -> PosteriorSamples:
        indices = samples.resample_systematic(_SAMPLE_COUNT, rng)
        points = samples.points[indices]
        errors = rng.normal(0, np.sqrt(0.5), (_SAMPLE_COUNT, 1)) * estimate.source_prior_shift
        shifted = np.where(model.is_allowed(points + errors)[:, None], points + errors, points)
        prior_change = model.compute_log_density(shifted) - model.compute_log_density(points)
        return PosteriorSamples(shifted, samples.log_density[indices] + prior_change, ess, method)

    proposal: tuple[np.ndarray, np.ndarray] = estimate.point, estimate.precision
    if use_emulator:
        slope_index = model.get_index("effective_slope")
        emulated = draw_emulated_samples(
            evaluate_posterior, approximate_posterior, *proposal, slope_index, target_ess, rng
        )
        if emulated.divergence < MAX_DIVERGENCE:
            return resample_points(emulated.samples, emulated.effective_sample_size, "emulator")
        samples = emulated.samples
        covariance = np.cov(samples.points.T, aweights=samples.weights, ddof=0)
        covariance = 0.8 * covariance + 0.2 * np.linalg.inv(estimate.precision)
        proposal = samples.weights @ samples.points, np.linalg.inv(covariance)
        target_ess //= 2  # which halves the limit on the number of draws
    samples = draw_importance_samples(evaluate_posterior, *proposal, target_ess, rng)
    return resample_points(samples, samples.effective_sample_size, "importance")
