"""Adaptive importance sampling of a smooth posterior near its mode."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from lensutils.inference.densities import Array, LogDensity

_DEGREES_OF_FREEDOM = 10  # of the Student-t proposals
_SHRINKAGE_COUNT = 30  # a proposal counts as this many samples when the next is fitted


@dataclass(frozen=True, eq=False)
class WeightedSamples:
    """The result of importance sampling.

    Parameters
    ----------
    points : the samples, one in each row.
    log_density : the unnormalised log density of the target at each point.
    weights : the importance weights, which sum to one.
    """

    points: Array
    log_density: Array
    weights: Array

    @property
    def effective_sample_size(self) -> float:
        """The equivalent number of independent samples."""
        return _compute_ess(self.weights)

    def resample_systematic(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Select equally weighted samples.

        Parameters
        ----------
        count : the number of samples to select, with repetition.
        rng : shuffles the selection.

        Returns
        -------
        Indices of `points`, in random order.
        """
        quantiles = (np.arange(count) + 0.5) / count
        return rng.permutation(np.searchsorted(self.weights.cumsum(), quantiles))


def draw_importance_samples(
    log_density: LogDensity,
    mode: Array,
    precision: Array,
    target_ess: int,
    rng: np.random.Generator,
    batch_size: int = 60,
) -> WeightedSamples:
    """Sample `log_density` by adaptive multiple importance sampling (Cornuet et al. 2012).

    Every draw is weighted against the mixture of all proposals, so none is discarded.

    Parameters
    ----------
    log_density : maps points of shape (n, d) to n unnormalised log densities.
    mode, precision : location and inverse scale matrix of the first Student-t proposal.
    target_ess : sampling stops at this effective sample size, or after `4 * target_ess` draws.
    rng : source of all random draws.
    batch_size : the number of draws from each proposal.

    Returns
    -------
    All draws, with their weights.
    """
    scale = np.linalg.inv(np.linalg.cholesky(precision))
    mean = np.zeros(mode.size)
    covariance = np.eye(mode.size)
    proposals: list[tuple[np.ndarray, np.ndarray]] = []
    whitened = np.empty((0, mode.size))
    log_target = np.empty(0)
    while True:
        factor = np.linalg.cholesky(covariance)
        proposals.append((mean, factor))
        radii = np.sqrt(_DEGREES_OF_FREEDOM / rng.chisquare(_DEGREES_OF_FREEDOM, (batch_size, 1)))
        batch = mean + radii * rng.standard_normal((batch_size, mode.size)) @ factor.T
        whitened = np.vstack([whitened, batch])
        log_target = np.r_[log_target, log_density(mode + batch @ scale)]
        log_mixture = logsumexp(
            [_evaluate_student_t(whitened, *proposal) for proposal in proposals], axis=0
        )
        log_weights = log_target - log_mixture
        samples = WeightedSamples(mode + whitened @ scale, log_target, softmax(log_weights))
        if samples.effective_sample_size >= target_ess or len(log_target) >= 4 * target_ess:
            return samples
        weights = _temper_weights(log_weights)
        fraction = 1 / (1 + _SHRINKAGE_COUNT / _compute_ess(weights))
        mean = weights @ whitened
        sample_covariance = (whitened - mean).T * weights @ (whitened - mean)
        covariance = fraction * sample_covariance + (1 - fraction) * covariance


def _evaluate_student_t(points: Array, mean: Array, factor: Array) -> Array:
    """Return the log density, up to a constant, for the scale matrix `factor @ factor.T`."""
    chi2 = (np.linalg.solve(factor, (points - mean).T) ** 2).sum(axis=0)
    exponent = (_DEGREES_OF_FREEDOM + mean.size) / 2
    return -exponent * np.log1p(chi2 / _DEGREES_OF_FREEDOM) - np.log(factor.diagonal()).sum()


def _compute_ess(weights: Array) -> float:
    return float(1 / (weights**2).sum())


def _temper_weights(log_weights: Array) -> Array:
    """Return weights whose effective sample size is at least a tenth of the non-zero ones."""
    min_ess = max(np.isfinite(log_weights).sum() / 10, 1)

    def compute_excess(exponent: float) -> float:
        return _compute_ess(softmax(exponent * log_weights)) - min_ess

    return softmax(log_weights * (1 if compute_excess(1) >= 0 else brentq(compute_excess, 1e-9, 1)))
