import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import chi2

from lensutils.inference import compute_credible_level


def test_credible_level_of_a_gaussian_is_the_chi_squared_cdf():
    x, y = np.meshgrid(*[np.linspace(-6, 6, 401)] * 2)
    density = np.exp(-(x**2 + y**2) / 2).ravel()
    weights = density / density.sum()
    radii = np.array([0.5, 1.0, 2.5])
    thresholds = np.exp(-(radii**2) / 2) / density.sum()
    expected = chi2.cdf(radii**2, 2)
    assert_allclose(compute_credible_level(weights, thresholds[0]), expected[0], atol=3e-3)
    actual = compute_credible_level(np.tile(weights, (3, 1)), thresholds[:, None], axis=1)
    assert_allclose(actual, expected, atol=3e-3)
