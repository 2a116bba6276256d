import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lensutils.errors import ConvergenceError
from lensutils.inference import Gaussian, run_ensemble

SIGMAS = np.array([0.5, 2.0])
DENSITY = Gaussian(np.array([3.0, -7.0]), np.diag(SIGMAS))
WALKER_COUNT = 16


def run_chain(**options):
    """Start the walkers near the origin, several standard deviations from the mode."""
    start = np.random.default_rng(0).normal(0, 0.1, (WALKER_COUNT, 2))
    density = DENSITY.compute_log_density
    random_state = np.random.RandomState(0)
    return run_ensemble(density, start, random_state, burn_in_divisor=4, thinning=5, **options)


def test_chain_stops_once_converged_and_has_the_moments_of_the_density():
    chain = run_chain(max_steps=100_000, check_interval=200, min_chain_length=50)
    assert 50 * chain.autocorrelation_time < 5 * len(chain.points) / WALKER_COUNT < 2000
    assert_allclose((chain.points.mean(axis=0) - DENSITY.mean) / SIGMAS, 0, atol=0.15)
    assert_allclose(chain.points.std(axis=0), SIGMAS, rtol=0.1)
    assert_allclose(chain.log_density, DENSITY.compute_log_density(chain.points))


def test_fixed_length_chain_is_thinned_after_burn_in_and_is_reproducible():
    points = run_chain(max_steps=40).points
    assert points.shape == (WALKER_COUNT * 30 // 5, 2)
    assert_array_equal(run_chain(max_steps=40).points, points)


def test_chain_that_is_too_short_raises():
    with pytest.raises(ConvergenceError, match="not converged in `max_steps=40`"):
        run_chain(max_steps=40, check_interval=1000, min_chain_length=50)
