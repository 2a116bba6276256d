import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import norm

from lensutils.experiments.filipp import make_hierarchy
from lensutils.neural import AbundanceCalibration, GaussianPosteriors

COEFFICIENTS = np.array([[0.8, -0.7, 0.1], [-1.5, -0.4, -0.2]])


def compute_likelihood(sigma_sub, coefficients):
    """The definition in the module's docstring, for Σ_sub in 0.001 kpc⁻²."""
    u = 3 * np.sqrt(max(sigma_sub, 0) + 0.25) - 4.5
    return np.exp(np.polynomial.hermite_e.hermeval(u, np.r_[0, coefficients / [1, 2, 6]]))


def integrate_likelihood(coefficients, mean, sigma):
    def compute_integrand(x):
        return compute_likelihood(x, coefficients) * norm.pdf(x, mean, sigma)

    return quad(compute_integrand, mean - 6 * sigma, mean + 6 * sigma)[0]


@pytest.mark.parametrize(("mean", "scatter"), [(1.5, 0.2), (1.03, 0.01), (0.3, 1.0)])
def test_hierarchy_matches_quadrature_of_eq_9(mean, scatter):
    expected = sum(
        np.log(integrate_likelihood(row, mean, scatter) / integrate_likelihood(row, 2, 1))
        for row in COEFFICIENTS
    )
    hierarchy = make_hierarchy(np.zeros(2), np.ones(2), COEFFICIENTS)
    assert hierarchy.log_likelihood(mean / 1e3, scatter / 1e3) == pytest.approx(expected, abs=0.02)


def test_calibration_recovers_the_likelihood_of_each_network_output():
    """The lenses that give one output are the quantiles of its likelihood × the prior."""
    grid = np.linspace(-3, 7, 3001)
    truth = []
    for row in COEFFICIENTS:
        density = norm.pdf(grid, 2, 1) * [compute_likelihood(x, row) for x in grid]
        cdf = (density.cumsum() - density / 2) / density.sum()
        truth += list(np.interp((np.arange(4000) + 0.5) / 4000, cdf, grid) / 1e3)
    mean, sigma = np.array([[2.5e-3, 1.2e-3], [8e-4, 6e-4]])
    outputs = mean.repeat(4000), sigma.repeat(4000)
    calibration = AbundanceCalibration.from_predictions(*outputs, np.array(truth))
    assert_allclose(calibration(mean, sigma), COEFFICIENTS, atol=0.02)


def test_calibrated_posterior_has_the_moments_and_density_of_quadrature():
    row = COEFFICIENTS[1]
    calibration = AbundanceCalibration(np.vstack([row, np.zeros((4, 3))]))
    posteriors = calibration.apply(GaussianPosteriors(np.full((1, 9), 2e-3), np.ones((1, 9))))
    grid = np.linspace(-4, 8, 2401)
    weights = norm.pdf(grid, 2, 1) * [compute_likelihood(x, row) for x in grid]
    assert 1e3 * posteriors.mean[0, -1] == pytest.approx(np.average(grid, weights=weights), 1e-3)
    assert 1e6 * posteriors.sigma[0, -1] ** 2 == pytest.approx(np.cov(grid, aweights=weights), 0.01)
    expected = np.log(compute_likelihood(1.2, row) / integrate_likelihood(row, 2, 1))
    log_ratio = posteriors.compute_log_ratio(np.full((1, 9), 1.2e-3))
    assert log_ratio[0, -1] == pytest.approx(expected, abs=1e-3)
