"""The prior of an estimator's posteriors, and the likelihoods that dividing by it gives."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from lensutils.core.validation import convert_array
from lensutils.errors import InputError
from lensutils.physics.lens import Array

_MAX_DRAW_Z_SCORE = 4  # of the truths' first two moments, if they are draws from the prior
_WINDOW_SIGMAS = 12  # a posterior is integrated this far from its mean
_NODE_COUNT = 48
_MAX_ITERATIONS = 60
_LENSES_PER_BLOCK = 4096


@dataclass(frozen=True)
class Prior:
    """A Gaussian prior, or a uniform one if it has `bounds`. An infinite `sigma` is flat."""

    mean: float
    sigma: float
    bounds: tuple[float, float] | None = None

    def matches_draws(self, truth: Array) -> bool:
        """Return whether the mean and variance of `truth` are those of draws from this prior."""
        standardised = (truth - self.mean) / self.sigma
        deviation = max(abs(standardised.mean()), abs(np.mean(standardised**2) - 1) / 2**0.5)
        is_dispersed = standardised.std() > 0.5
        return bool(is_dispersed and deviation * truth.size**0.5 < _MAX_DRAW_Z_SCORE)

    def fit_likelihoods(self, truth: Array, mean: Array, sigma: Array) -> Array:
        """Find the Gaussian likelihoods that give posteriors with these moments, one per column.

        The result stacks their score at `truth` and their information, then those posteriors'
        skewness and kurtosis. It is NaN where no posterior within `bounds` has the moments.
        """
        if self.bounds is None:
            score = (mean - truth) / sigma**2 - (self.mean - truth) / self.sigma**2
            return np.array([score, sigma**-2 - self.sigma**-2, 0 * mean, 0 * mean + 3])
        limits = (np.array(self.bounds)[:, None] - mean.ravel()) / sigma.ravel()
        blocks = np.array_split(limits, -(-mean.size // _LENSES_PER_BLOCK), axis=1)
        coefficients = np.vstack([_fit_truncated_gaussians(*block) for block in blocks])
        linear, quadratic, *shape = coefficients.T.reshape(4, *mean.shape)
        score = (linear + 2 * quadratic * (truth - mean) / sigma) / sigma
        return np.array([score, -2 * quadratic / sigma**2, *shape])


def convert_prior(prior: Any, uniform_prior: Any) -> Prior | None:
    """Return the prior given as (mean, sigma) or as (low, high), if there is one."""
    if prior is not None and uniform_prior is not None:
        raise InputError("Give either `prior` or `uniform_prior`, not both.")
    if uniform_prior is not None:
        low, high = _convert_pair("uniform_prior", uniform_prior)
        if not -math.inf < low < high < math.inf:
            raise InputError(f"`uniform_prior` needs finite low < high, got {low:g} and {high:g}.")
        return Prior((low + high) / 2, (high - low) / 12**0.5, (low, high))
    if prior is None:
        return None
    mean, sigma = _convert_pair("prior", prior)
    if not (math.isfinite(mean) and sigma > 0):
        raise InputError(
            f"`prior` needs a finite mean and a positive sigma (inf if flat), got {mean:g} and "
            f"{sigma:g}."
        )
    return Prior(mean, sigma)


def _convert_pair(name: str, value: Any) -> list[float]:
    if (numbers := convert_array(name, value, finite=False)).size != 2:
        raise InputError(f"`{name}` must be two numbers, got {numbers.size}.")
    return numbers.ravel().tolist()


def _fit_truncated_gaussians(low: Array, high: Array) -> Array:
    """Return rows (a, b, skewness, kurtosis) of exp(a u + b u²) with mean 0 and variance 1.

    This is the maximum-entropy density from `low` to `high`. Damped Newton steps solve its convex
    dual problem.
    """
    nodes, weights = leggauss(_NODE_COUNT)
    start, stop = np.clip([low, high], -_WINDOW_SIGMAS, _WINDOW_SIGMAS)[..., None]
    u = start + (stop - start) * (nodes + 1) / 2
    terms = np.stack([u, u**2 - 1], axis=1)
    is_feasible = (low < 0) & (u[:, 0] * u[:, -1] < -1.01)
    coefficients = np.where(is_feasible[:, None], [0, -0.5], np.nan)
    active = np.flatnonzero(is_feasible)
    shapes = np.full((low.size, 2), np.nan)
    for _ in range(_MAX_ITERATIONS):
        if not active.size:
            break
        active_terms = terms[active]
        log_density = (coefficients[active, None] @ active_terms)[:, 0]
        density = weights * np.exp(log_density - log_density.max(axis=1, keepdims=True))
        weighted = active_terms * (density / density.sum(axis=1, keepdims=True))[:, None]
        # E[u³] = E[u · u²], and E[u⁴] = E[(u² − 1) u²] + 1.
        shapes[active] = (weighted @ u[active, :, None] ** 2)[..., 0] + [0, 1]
        gradient = weighted.sum(axis=2, keepdims=True)
        hessian = weighted @ active_terms.mT - gradient * gradient.mT + 1e-9 * np.eye(2)
        step = np.linalg.solve(hessian, gradient)[..., 0]
        # No step changes the log density by much more than 2, wherever that is not negligible.
        change = (step[:, None] @ active_terms)[:, 0]
        growth = (log_density - change).max(axis=1) - log_density.max(axis=1)
        coefficients[active] -= step / np.maximum(1, np.abs(growth) / 2)[:, None]
        active = active[np.abs(gradient).max(axis=(1, 2)) > 1e-6]
    return np.hstack([coefficients, shapes])
