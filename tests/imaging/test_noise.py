import numpy as np
from numpy.testing import assert_allclose

from lensutils.imaging.noise import compute_noise_sigma, compute_required_signal


def test_sigma_is_that_of_counted_electrons():
    rng = np.random.default_rng(3)
    signal = np.array([0.0, 40.0, 900.0])
    counts = rng.poisson(signal + 95, (40_000, 3)) + rng.normal(0, 6, (40_000, 3))
    assert_allclose(compute_noise_sigma(signal, 95 + 6**2), counts.std(axis=0), rtol=0.015)


def test_required_signal_gives_the_signal_to_noise_ratio():
    """300 / sqrt(100 + 300) = 15."""
    assert_allclose(compute_required_signal(15, 100), 300)
