import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from lensutils.errors import ConvergenceError, InputError
from lensutils.neural import Hierarchy

PRIOR_MEAN = 2e-3
PRIOR_SIGMA = 1e-3


def simulate_toy(rng, count=10, offset=0.0):
    """Return Gaussian measurements of a population, their noise, and their exact posteriors."""
    noise = rng.uniform(3e-4, 2e-3, count)
    data = rng.normal(rng.normal(1.5e-3, 2e-4, count), noise) + offset
    precision = noise**-2 + PRIOR_SIGMA**-2
    mean = (data / noise**2 + PRIOR_MEAN / PRIOR_SIGMA**2) / precision
    return data, noise, Hierarchy(mean, precision**-0.5, (PRIOR_MEAN, PRIOR_SIGMA))


@pytest.mark.parametrize(("mean", "scatter"), [(1.5e-3, 2e-4), (0.0, 1e-5), (6e-3, 3e-3)])
def test_eq_9_is_a_ratio_of_marginal_likelihoods(mean, scatter):
    data, noise, hierarchy = simulate_toy(np.random.default_rng(0))
    population = stats.norm.logpdf(data, mean, np.hypot(scatter, noise)).sum()
    prior = stats.norm.logpdf(data, PRIOR_MEAN, np.hypot(PRIOR_SIGMA, noise)).sum()
    assert hierarchy.log_likelihood(mean, scatter) == pytest.approx(population - prior, abs=1e-8)


def test_population_is_covered_unless_a_bias_is_injected():
    rng = np.random.default_rng(1)

    def measure_coverage(offset):
        toys = (simulate_toy(rng, offset=offset) for _ in range(100))
        return np.mean([hierarchy.level(1.5e-3, 2e-4) < 0.95 for *_, hierarchy in toys])

    assert measure_coverage(offset=0.0) >= 0.88
    assert measure_coverage(offset=1e-3) < 0.3


def test_emcee_agrees_with_quadrature():
    *_, hierarchy = simulate_toy(np.random.default_rng(2))
    means, _scatters = hierarchy.sample(np.random.default_rng(3)).T
    assert_allclose([means.mean(), means.std()], hierarchy.estimate, rtol=0.05)
    assert hierarchy.share_below(np.quantile(means, 0.2)) == pytest.approx(0.2, abs=0.02)


def test_short_chains_raise_convergence_error():
    *_, hierarchy = simulate_toy(np.random.default_rng(2))
    with pytest.raises(ConvergenceError, match="not converged"):
        hierarchy.sample(np.random.default_rng(3), most_steps=50)


def test_diverging_integral_raises_input_error():
    """A posterior of 1.2 under a prior of 1 diverges for scatters of (1 − 1/1.2²)^−½ = 1.809."""
    arguments = {"mean": np.zeros(2), "sigma": np.array([0.5, 1.2]), "prior": (0.0, 1.0)}
    hierarchy = Hierarchy(**arguments, means=(-1.0, 1.0), scatters=(0.1, 1.8))
    assert np.isfinite(hierarchy.log_likelihood(0.0, 1.8))
    with pytest.raises(InputError, match="diverges.*lens 1"):
        Hierarchy(**arguments, means=(-1.0, 1.0), scatters=(0.1, 1.82))
