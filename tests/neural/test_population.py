import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from lensutils.diagnostics.estimators.coverage import (
    compute_tarp_levels,
    compute_uniformity_p_value,
    find_usable_lens_count,
)
from lensutils.diagnostics.resampling import wilson_interval
from lensutils.neural import BETA_INDEX, CATALOGUE_GRID, Grid, calibrate
from lensutils.neural.population import (
    ALL_TERMS,
    PRIOR,
    RAW_TERMS,
    SINGLE_LENS_GRID,
    evaluate_basis,
)

NOISE = np.array([0.15, 0.6])  # of a toy model's measurements of √f_sub and β


def compute_signal(theta):
    f_sub, beta = np.moveaxis(theta, -1, 0)
    return np.stack([f_sub**0.5, beta], axis=-1)


def simulate_data(theta, rng):
    return rng.normal(compute_signal(theta), NOISE)


def compute_exact_coefficients(data, terms=ALL_TERMS):
    """The toy's log likelihood is a quadratic in √f_sub and β, so the basis represents it."""
    means = compute_signal(SINGLE_LENS_GRID.points) / NOISE
    basis = evaluate_basis(SINGLE_LENS_GRID.points, terms)
    slopes = np.linalg.lstsq(basis, means)[0].T
    intercept = np.linalg.lstsq(basis, -(means**2).sum(axis=1) / 2)[0]
    return data / NOISE @ slopes + intercept


def test_large_catalogue_has_gaussian_moments_and_credible_levels():
    actual = CATALOGUE_GRID.posteriors(2000 * compute_exact_coefficients(np.array([0.3, -0.9])))
    sigma = NOISE / 2000**0.5
    assert_allclose(actual.mean[0], [0.09, -0.9], atol=1e-4)
    assert_allclose(actual.sigma[0], sigma * [2 * 0.3, 1], rtol=0.01)
    two_sigma_point = 0.09, -0.9 + 2 * sigma[BETA_INDEX]
    assert actual.level(two_sigma_point)[0] == pytest.approx(stats.chi2.cdf(4, 2), abs=0.02)
    assert np.exp(actual.log_ratio(CATALOGUE_GRID.points[None])).mean() == pytest.approx(1)


def test_calibration_corrects_an_overconfident_and_biased_ratio():
    rng = np.random.default_rng(0)
    theta = rng.uniform(*PRIOR.T, (40_000, 2))

    def compute_miscalibrated(data, terms=RAW_TERMS):
        return 1.8 * compute_exact_coefficients(data + [0.03, 0], terms)

    def measure_coverage(coefficients):
        posteriors = Grid(100, 50).posteriors(coefficients.sum(axis=1))
        return np.mean(posteriors.level([0.05, -0.9]) < 0.95)

    calibration = calibrate(compute_miscalibrated(simulate_data(theta, rng)), theta)
    data = simulate_data(np.broadcast_to([0.05, -0.9], (300, 100, 2)), rng)
    assert measure_coverage(compute_miscalibrated(data, ALL_TERMS)) < 0.5
    assert measure_coverage(calibration(compute_miscalibrated(data))) > 0.88


def test_tarp_accepts_exact_posteriors_and_rejects_a_one_sigma_bias():
    rng = np.random.default_rng(1)
    truth, references = rng.uniform(*PRIOR.T, (2, 1000, 2))
    data = simulate_data(np.repeat(truth[:, None], 50, axis=1), rng)
    posteriors = Grid(100, 50).posteriors(compute_exact_coefficients(data).sum(axis=1))

    def compute_p_value(points):
        levels = compute_tarp_levels(posteriors.weights, posteriors.grid.points, points, references)
        return compute_uniformity_p_value(levels)

    assert compute_p_value(truth) > 0.01
    assert compute_p_value(truth + posteriors.sigma) < 1e-6


@pytest.mark.parametrize(("offset", "expected"), [(0.1, 599), (0.01, np.inf), (5, 1)])
def test_usable_lens_count_is_where_chi2_reaches_its_95th_percentile(offset, expected):
    actual = find_usable_lens_count(lambda count: stats.chi2.cdf(count * offset**2, 2), 2500)
    assert actual == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("success_count", [0, 7, 20])
def test_wilson_interval_matches_scipy(success_count):
    actual = wilson_interval(success_count / 20, 20)
    expected = stats.binomtest(success_count, 20).proportion_ci(method="wilson")
    assert_allclose([actual.low, actual.high], expected, atol=1e-4)
