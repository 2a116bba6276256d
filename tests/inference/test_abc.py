import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from lensutils.errors import ConvergenceError
from lensutils.inference import AbcConfig, Gaussian, maximise_noisy_density, run_abc
from lensutils.inference.abc import compute_effective_sample_size

MEAN = np.array([3.0, -7.0, 0.5])
DEVIATIONS = np.array([[0.2, 0.1, 0.0], [0.0, 0.02, 0.05], [0.0, 0.0, 0.3]])
POSTERIOR = multivariate_normal(MEAN, DEVIATIONS.T @ DEVIATIONS)
SIGMAS = np.sqrt(np.diag(POSTERIOR.cov))


class UniformPrior:
    def draw_points(self, count, rng):
        return rng.uniform(-20, 20, (count, 3))

    def compute_log_density(self, points):
        return np.where((abs(points) <= 20).all(axis=1), -3 * np.log(40), -np.inf)


def test_gaussian_density_matches_scipy():
    points = POSTERIOR.rvs(20, random_state=0)
    actual = Gaussian.from_deviations(MEAN, DEVIATIONS).compute_log_density(points)
    assert_allclose(actual, POSTERIOR.logpdf(points))


def test_effective_sample_size_does_not_overflow():
    """Eq. 10 for weights 1, 1 and 2 is 16/6."""
    assert compute_effective_sample_size(3000 + np.log([1, 1, 2])) == pytest.approx(16 / 6)


def test_abc_recovers_a_known_gaussian_from_the_prior():
    steps = run_abc(POSTERIOR.logpdf, UniformPrior(), AbcConfig(), np.random.default_rng(1))
    points = np.vstack([step.points for step in steps[10:]])
    assert_allclose(points.mean(axis=0), MEAN, atol=0.03)
    assert_allclose(points.std(axis=0), SIGMAS, rtol=0.15)


def test_failed_draws_are_never_accepted():
    def compute_truncated_density(points):
        return np.where(points[:, 2] > 0.5, -np.inf, POSTERIOR.logpdf(points))

    config = AbcConfig(step_count=8, draw_count=1000, min_accepted=50)
    steps = run_abc(compute_truncated_density, UniformPrior(), config, np.random.default_rng(2))
    assert max(step.points[:, 2].max() for step in steps) <= 0.5


def test_abc_raises_when_too_few_draws_succeed():
    def compute_zero_density(points):
        return np.full(len(points), -np.inf)

    with pytest.raises(ConvergenceError, match="Only 0 of 4000 .* `min_accepted=200`"):
        run_abc(compute_zero_density, UniformPrior(), AbcConfig(), np.random.default_rng(0))


def test_maximiser_finds_the_mode_of_a_noisy_density_from_a_distant_start():
    rng = np.random.default_rng(3)

    def compute_noisy_density(points):
        return POSTERIOR.logpdf(points) + rng.normal(0, 0.7, len(points))

    start = Gaussian(MEAN + [4, 1, -5], 0.05 * np.eye(3))
    actual, _ = maximise_noisy_density(compute_noisy_density, UniformPrior(), start, rng, 30)
    assert POSTERIOR.logpdf(MEAN) - POSTERIOR.logpdf(actual.mean) < 2
    assert_allclose(np.linalg.norm(actual.cholesky_factor, axis=1), SIGMAS, rtol=0.4)
