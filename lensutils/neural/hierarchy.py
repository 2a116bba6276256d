r"""Hierarchical inference of a Gaussian population from each lens's Gaussian posterior.

With precisions $K$ and signs $s = (+, +, -)$ for posterior, population and training prior, and
$L = \sum sK$, $\eta = \sum sK\mu$, each integral of Filipp et al.'s eq. 9 is

$$2 \ln I = \sum s (\ln K - K\mu^2) - \ln L + \eta^2 / L .$$
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lensutils.errors import InputError
from lensutils.inference.densities import compute_credible_level
from lensutils.inference.ensemble import run_ensemble
from lensutils.physics.lens import Array

_WALKER_COUNT = 32


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The posterior of a population's mean and scatter. All values have the parameter's unit.

    Parameters
    ----------
    mean, sigma : each lens's posterior mean and standard deviation.
    prior : the (mean, sigma) of the Gaussian prior of those posteriors.
    means : bounds of the uniform prior on the population's mean; by default for Σ_sub in kpc⁻².
    scatters : bounds of the log-uniform prior on the population's standard deviation.
    """

    mean: Array
    sigma: Array
    prior: tuple[float, float]
    means: tuple[float, float] = 0.0, 6e-3
    scatters: tuple[float, float] = 1e-5, 3e-3

    def __post_init__(self) -> None:
        _, prior_sigma = self.prior
        _, max_scatter = self.scatters
        diverges = self.sigma**-2 + max_scatter**-2 <= prior_sigma**-2
        if diverges.any():
            index = diverges.argmax()
            raise InputError(
                f"Eq. 9 diverges: `sigma` of lens {index}, {self.sigma[index]:g}, is too large for "
                f"a `prior` of width {prior_sigma:g} and `scatters` up to {max_scatter:g}."
            )

    def log_likelihood(self, mean: ArrayLike, scatter: ArrayLike) -> Array:
        """Evaluate the logarithm of eq. 9.

        Parameters
        ----------
        mean, scatter : the means and standard deviations of populations; they broadcast.

        Returns
        -------
        The log likelihood of each population, relative to that of the training prior.
        """
        mean = np.asarray(mean)[..., None]
        prior_mean, prior_sigma = self.prior
        # Relative to the population's mean, its large terms vanish instead of cancelling.
        lens_offset = self.mean - mean
        prior_offset = prior_mean - mean
        lens_k = self.sigma**-2
        population_k = np.asarray(scatter)[..., None] ** -2.0
        prior_k = prior_sigma**-2
        precision = lens_k + population_k - prior_k
        eta = lens_k * lens_offset - prior_k * prior_offset
        log_norm = np.log(lens_k * population_k / prior_k / precision)
        terms = log_norm - lens_k * lens_offset**2 + prior_k * prior_offset**2 + eta**2 / precision
        return terms.sum(axis=-1) / 2

    @cached_property
    def grid(self) -> tuple[Array, Array, Array]:
        """The quadrature's means and scatters, and the posterior probability of each pair."""
        means = np.linspace(*self.means, 601)[1::2]
        scatters = np.geomspace(*self.scatters, 61)[1::2]
        log_density = np.array([self.log_likelihood(means, scatter) for scatter in scatters]).T
        weights = np.exp(log_density - log_density.max())
        return means, scatters, weights / weights.sum()

    def share_below(self, mean: float) -> float:
        """Evaluate the marginal cumulative distribution of the population's mean.

        Parameters
        ----------
        mean : the upper limit.

        Returns
        -------
        The posterior probability that the population's mean is below `mean`.
        """
        means, _, weights = self.grid
        edges = np.linspace(*self.means, means.size + 1)
        return float(np.interp(mean, edges, np.r_[0, weights.sum(axis=1).cumsum()]))

    @property
    def estimate(self) -> tuple[float, float]:
        """The posterior mean of the population's mean, and its standard deviation."""
        means, _, weights = self.grid
        mean = weights.sum(axis=1) @ means
        return float(mean), float(np.sqrt(weights.sum(axis=1) @ (means - mean) ** 2))

    def level(self, mean: float, scatter: float) -> float:
        """Compute the credible level of one population.

        Parameters
        ----------
        mean, scatter : the population's mean and standard deviation.

        Returns
        -------
        The posterior probability of all points with a higher density in mean and ln scatter.
        """
        means, scatters, weights = self.grid
        row, column = np.unravel_index(weights.argmax(), weights.shape)
        peak = self.log_likelihood(means[row], scatters[column])
        threshold = weights.max() * np.exp(self.log_likelihood(mean, scatter) - peak)
        return float(compute_credible_level(weights, threshold))

    def sample(self, rng: np.random.Generator, most_steps: int = 30_000) -> Array:
        """Sample the posterior with emcee, until the chains span 50 autocorrelation times.

        Parameters
        ----------
        rng : source of all random draws.
        most_steps : the number of steps after which `ConvergenceError` is raised.

        Returns
        -------
        One row of (mean, scatter) for each sample.
        """
        low, high = np.transpose([self.means, np.log(self.scatters)])

        def compute_log_posterior(points: Array) -> Array:
            is_inside = ((low < points) & (points < high)).all(axis=1)
            mean, log_scatter = points.clip(low, high).T
            return np.where(is_inside, self.log_likelihood(mean, np.exp(log_scatter)), -np.inf)

        # Resample prior draws by their posterior density, so that no walker starts on a plateau.
        draws = rng.uniform(low, high, (100 * _WALKER_COUNT, 2))
        order = np.argsort(-compute_log_posterior(draws) - rng.gumbel(size=len(draws)))
        mean, log_scatter = run_ensemble(
            compute_log_posterior,
            draws[order[:_WALKER_COUNT]],
            np.random.RandomState(np.random.MT19937(rng.integers(2**63))),
            max_steps=most_steps,
            burn_in_divisor=10,
            thinning=3,
            check_interval=1000,
            min_chain_length=50,
        ).points.T
        return np.column_stack([mean, np.exp(log_scatter)])
