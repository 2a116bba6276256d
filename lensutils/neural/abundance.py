r"""A likelihood of Σ_sub that is not Gaussian, and its hierarchical inference.

Its logarithm is $\sum_k c_k \mathrm{He}_k(u) / k!$ for $k$ = 1 to 3, with Hermite polynomials of
$u = 3 \sqrt{\max(\Sigma, 0) / 10^{-3} + 1/4} - 9/2$. A negative Σ_sub has no subhaloes, so the
likelihood is constant there. The root makes its width grow with Σ_sub, as Poisson noise does.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, ndtr, softmax

from lensutils.neural.hierarchy import Hierarchy
from lensutils.neural.posterior import PRIOR_MEAN, PRIOR_SIGMA, SIGMA_SUB_INDEX, GaussianPosteriors
from lensutils.physics.lens import Array

_PRIOR_MEAN = float(PRIOR_MEAN[SIGMA_SUB_INDEX])
_PRIOR_SIGMA = float(PRIOR_SIGMA[SIGMA_SUB_INDEX])
_RIDGE = 0.01  # the precision of a prior on the weights, which keeps a fit to few lenses finite
_NODES = _PRIOR_MEAN + _PRIOR_SIGMA * np.linspace(-5, 5, 201)  # a quadrature of the prior
_LOG_WEIGHTS = log_softmax(-(np.linspace(-5, 5, 201) ** 2) / 2)
_KNOTS = np.linspace(0, 7e-3, 71)  # kpc⁻²; a hierarchy takes the likelihood as constant beyond


def _evaluate_terms(sigma_sub: Array) -> Array:
    """Return the three polynomials on a new last axis."""
    u = 3 * np.sqrt(sigma_sub.clip(0) / 1e-3 + 0.25) - 4.5
    return np.stack([u, (u**2 - 1) / 2, (u**3 - 3 * u) / 6], axis=-1)


def _compute_log_evidence(coefficients: Array) -> Array:
    """Return the logarithm of each lens's likelihood, averaged over the training prior."""
    return logsumexp(coefficients @ _evaluate_terms(_NODES).T + _LOG_WEIGHTS, axis=1)


def compute_log_ratio(coefficients: Array, sigma_sub: Array) -> Array:
    """Return ln(likelihood / its prior mean) at `sigma_sub`, which has one row or one per lens."""
    log_likelihood = (_evaluate_terms(sigma_sub) @ coefficients[:, :, None])[..., 0]
    return log_likelihood - _compute_log_evidence(coefficients)[:, None]


@dataclass(frozen=True, eq=False)
class AbundancePosteriors(GaussianPosteriors):
    """Posteriors whose `mean` and `sigma` of Σ_sub are the moments of a skewed density."""

    coefficients: Array

    def compute_log_ratio(self, truth: Array) -> Array:
        log_ratio = super().compute_log_ratio(truth)
        sigma_sub = truth[:, SIGMA_SUB_INDEX, None]
        log_ratio[:, SIGMA_SUB_INDEX] = compute_log_ratio(self.coefficients, sigma_sub)[:, 0]
        return log_ratio


def _make_features(mean: Array, sigma: Array) -> Array:
    offset = (mean.astype(float) - _PRIOR_MEAN) / _PRIOR_SIGMA
    log_width = np.log(sigma.astype(float) / _PRIOR_SIGMA)
    return np.column_stack([np.ones_like(offset), offset, log_width, offset**2, offset * log_width])


@dataclass(frozen=True, eq=False)
class AbundanceCalibration:
    """A callable that maps Gaussian posteriors (mean, sigma) of Σ_sub to the coefficients c_k.

    Parameters
    ----------
    weights : the coefficients are linear in five polynomials of mean and ln sigma; shape (5, 3).
    """

    weights: Array

    @classmethod
    def from_predictions(cls, mean: Array, sigma: Array, truth: Array) -> Self:
        """Maximise the posterior density at the true values, which is a convex problem.

        Parameters
        ----------
        mean, sigma : a network's posteriors of held-out lenses from the training prior, in kpc⁻².
        truth : those lenses' Σ_sub, in kpc⁻².

        Returns
        -------
        The fitted calibration.
        """
        features = _make_features(mean, sigma)
        node_terms = _evaluate_terms(_NODES)
        true_terms = _evaluate_terms(truth.astype(float))

        def compute_loss(weights: Array) -> tuple[float, Array]:
            coefficients = features @ weights.reshape(-1, 3)
            losses = _compute_log_evidence(coefficients) - (coefficients * true_terms).sum(axis=1)
            posterior = softmax(coefficients @ node_terms.T + _LOG_WEIGHTS, axis=1)
            gradient = features.T @ (posterior @ node_terms - true_terms)
            return (
                losses.sum() + _RIDGE * weights @ weights / 2,
                gradient.ravel() + _RIDGE * weights,
            )

        solution = minimize(compute_loss, np.zeros(3 * features.shape[1]), jac=True)
        return cls(solution.x.reshape(-1, 3))

    def __call__(self, mean: Array, sigma: Array) -> Array:
        return _make_features(mean, sigma) @ self.weights

    def apply(self, posteriors: GaussianPosteriors) -> AbundancePosteriors:
        """Replace the Gaussian of Σ_sub by its calibrated density.

        Parameters
        ----------
        posteriors : those of the network to which this calibration was fitted.

        Returns
        -------
        A copy with that density's mean and standard deviation, and with its `coefficients`.
        """
        mean = posteriors.mean.copy()
        sigma = posteriors.sigma.copy()
        coefficients = self(mean[:, SIGMA_SUB_INDEX], sigma[:, SIGMA_SUB_INDEX])
        weights = softmax(coefficients @ _evaluate_terms(_NODES).T + _LOG_WEIGHTS, axis=1)
        mean[:, SIGMA_SUB_INDEX] = weights @ _NODES
        squared_errors = (_NODES - mean[:, SIGMA_SUB_INDEX, None]) ** 2
        sigma[:, SIGMA_SUB_INDEX] = np.sqrt((weights * squared_errors).sum(axis=1))
        return AbundancePosteriors(mean, sigma, coefficients)


@dataclass(frozen=True, eq=False, kw_only=True)
class AbundanceHierarchy(Hierarchy):
    """The posterior of the mean and scatter of Σ_sub, from likelihoods that are not Gaussian.

    Parameters
    ----------
    mean, sigma, prior, means, scatters : as for `Hierarchy`. The likelihood does not use `mean`,
        `sigma` or `prior`.
    coefficients : those from `AbundanceCalibration`, with one row for each lens.
    """

    coefficients: Array

    def __post_init__(self) -> None:
        """Accept any widths, since a bounded likelihood cannot make eq. 9 diverge."""

    def log_likelihood(self, mean: ArrayLike, scatter: ArrayLike) -> Array:
        populations = np.array(np.broadcast_arrays(mean, scatter), float)
        integrals = _compute_knot_weights(populations.tobytes()) @ self._ratios.T
        return np.log(integrals.clip(1e-300)).sum(axis=1).reshape(populations.shape[1:])

    @cached_property
    def _ratios(self) -> Array:
        return np.exp(compute_log_ratio(self.coefficients.astype(float), _KNOTS))


@lru_cache(100)  # every catalogue evaluates the same grid of populations
def _compute_knot_weights(populations: bytes) -> Array:
    """Return the weights that average a piecewise linear function over Gaussian populations."""
    mean, scatter = np.frombuffer(populations).reshape(2, -1, 1)
    t = (mean - _KNOTS) / scatter
    ramp_means = scatter * (t * ndtr(t) + np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi))
    slopes = np.diff(ramp_means) / np.diff(_KNOTS)
    weights = np.diff(slopes, prepend=-1, append=0)
    return np.where(weights > 1e-12, weights, 0)  # smaller values are rounding errors
