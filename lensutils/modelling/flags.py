"""Quality checks of a fit. Each returns a list of warnings, which is empty if it passes."""

import numpy as np

from lensutils.imaging.observation import Observation
from lensutils.modelling.macro_model import MacroModel, Parameters
from lensutils.physics.images import compute_magnification
from lensutils.physics.lens import Array, Lens

# The prior limits that are not physical: 0 is the lower limit and 1 the upper.
_ARBITRARY_LIMITS = {"einstein_radius": (0, 1), "slope": (0, 1), "axis_ratio": (0,), "shear": (1,)}


def check_chi2(reduced_chi2: float, degrees_of_freedom: float) -> list[str]:
    """Warn if χ² lies more than five standard deviations above its mean."""
    if reduced_chi2 <= 1 + 5 * np.sqrt(2 / degrees_of_freedom):
        return []
    return [f"not fitted to the noise: the reduced chi-squared is {reduced_chi2:.2f}"]


def check_multiple_images(observation: Observation, lens: Lens, model_image: Array) -> list[str]:
    """Warn unless `model_image` has flux at both parities, as multiple images do."""
    x, y = (axis[observation.mask] for axis in observation.grid)
    is_saddle = compute_magnification(lens, x, y) < 0
    if 0.03 < np.average(is_saddle, weights=model_image[observation.mask] ** 2) < 0.97:
        return []
    return ["the arcs are not multiple images: the source copies them"]


def check_prior_edges(model: MacroModel, samples: Parameters) -> list[str]:
    """Warn of each median that is within 2% of the prior's range from a non-physical limit."""
    warnings = []
    for name, limits in _ARBITRARY_LIMITS.items():
        low, high = model.uniform_priors[name]
        quantile = (np.median(samples[name]) - low) / (high - low)
        if any(abs(quantile - limit) < 0.02 for limit in limits):
            warnings.append(f"{name} is at the edge of its prior, {low:.3g} to {high:.3g}")
    return warnings


def check_convergence(log_evidence_trace: Array) -> list[str]:
    """Warn if the median log evidence rose by more than 3 during the retained steps."""
    rise = log_evidence_trace[-1] - log_evidence_trace[len(log_evidence_trace) // 2]
    return [f"not converged: ln E was still rising, by {rise:.1f}"] if rise > 3 else []
