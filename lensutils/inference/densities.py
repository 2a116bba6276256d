"""Probability densities that the samplers share. Arrays of points have one point in each row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import solve_triangular

Array = NDArray[np.float64]
LogDensity = Callable[[Array], Array]


class Prior(Protocol):
    """A distribution that can be sampled and evaluated."""

    def draw_points(self, count: int, rng: np.random.Generator) -> Array: ...

    def compute_log_density(self, points: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A multivariate normal distribution.

    Parameters
    ----------
    mean : of shape (d,).
    cholesky_factor : the lower Cholesky factor of the covariance, of shape (d, d).
    """

    mean: Array
    cholesky_factor: Array

    @classmethod
    def from_points(cls, points: Array) -> "Gaussian":
        """Fit a Gaussian to samples.

        Parameters
        ----------
        points : samples of shape (n, d).

        Returns
        -------
        The Gaussian with their mean and unbiased covariance.
        """
        mean = points.mean(axis=0)
        return cls.from_deviations(mean, (points - mean) / np.sqrt(len(points) - 1))

    @classmethod
    def from_deviations(cls, mean: Array, deviations: Array) -> "Gaussian":
        """Build a Gaussian without forming its covariance, which may be too ill-conditioned.

        Parameters
        ----------
        mean, deviations : arrays of shapes (d,) and (n, d).

        Returns
        -------
        The Gaussian with covariance `deviations.T @ deviations`.
        """
        upper = np.linalg.qr(deviations).R
        return cls(mean, upper.T * np.sign(np.diag(upper)))

    def draw_points(self, count: int, rng: np.random.Generator) -> Array:
        """Sample the distribution.

        Parameters
        ----------
        count, rng : the number of samples, and the source of random draws.

        Returns
        -------
        An array of shape (count, d).
        """
        return self.mean + rng.standard_normal((count, self.mean.size)) @ self.cholesky_factor.T

    def compute_log_density(self, points: Array) -> Array:
        """Evaluate the distribution.

        Parameters
        ----------
        points : of shape (n, d).

        Returns
        -------
        The normalised log density at each point.
        """
        whitened = solve_triangular(self.cholesky_factor, (points - self.mean).T, lower=True)
        log_volume = np.log(np.diag(self.cholesky_factor) * np.sqrt(2 * np.pi)).sum()
        return -(whitened**2).sum(axis=0) / 2 - log_volume


def compute_log_posterior(log_evidence: LogDensity, prior: Prior, points: Array) -> Array:
    """Return the unnormalised log posterior, evaluating `log_evidence` only inside the prior."""
    log_posterior = prior.compute_log_density(points)
    inside = np.isfinite(log_posterior)
    log_posterior[inside] += log_evidence(points[inside])
    return log_posterior


def compute_credible_level(weights: Array, threshold: ArrayLike, axis: int | None = None) -> Any:
    """Find the level of the highest-density credible region whose boundary passes through a point.

    Parameters
    ----------
    weights : the probability of each cell of a uniform grid.
    threshold : the probability that a cell at the point would have; it broadcasts to `weights`.
    axis : the grid's axis, if `weights` holds several posteriors.

    Returns
    -------
    The total weight of the cells above `threshold`, for each posterior.
    """
    return weights.sum(axis=axis, where=np.greater(weights, threshold))
