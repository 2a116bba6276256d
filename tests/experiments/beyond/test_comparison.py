import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils import PowerLaw
from lensutils.experiments.beyond import SigmaSubLikelihoods, compute_f_sub_per_sigma_sub
from lensutils.experiments.beyond.comparison_evaluation import RescaledLens
from lensutils.modelling.substructure import EXTENDED_GRID


def test_a_rescaled_power_law_is_the_power_law_of_that_size():
    shape = {"slope": 1.8, "angle": 0.6}
    x, y = np.random.default_rng(0).normal(size=(2, 20))
    small = PowerLaw.from_einstein_radius(0.7, core=0.1, **shape)
    expected = PowerLaw.from_einstein_radius(1.4, core=0.2, x0=0.2, y0=-0.1, **shape)
    actual = RescaledLens.from_lens(small, 1.4, 0.2, -0.1)
    assert_allclose(actual.deflection(x, y), expected.deflection(x, y), atol=1e-6)
    assert_allclose(actual.convergence(x, y), expected.convergence(x, y), rtol=1e-6)
    assert_allclose(np.diff(actual.potential(x, y)), np.diff(expected.potential(x, y)), atol=1e-6)


def test_both_methods_give_the_mean_and_width_of_gaussian_lenses():
    """Each lens measures Σ_sub to 0.001, which is also the width of the network's prior."""
    measured = np.random.default_rng(0).normal(2.5e-3, 1e-3, 50)
    sigma_sub = EXTENDED_GRID / compute_f_sub_per_sigma_sub()
    explicit = SigmaSubLikelihoods.from_f_sub(-(((sigma_sub - measured[:, None]) / 1e-3) ** 2) / 2)
    network = SigmaSubLikelihoods.from_posteriors((measured + 2e-3) / 2, np.full(50, 1e-3 / 2**0.5))
    for likelihoods in explicit, network:
        actual = likelihoods.estimate
        assert actual.value == pytest.approx(measured.mean(), abs=7e-5)
        assert actual.high - actual.low == pytest.approx(3.92e-3 / 50**0.5, abs=6e-5)
        assert likelihoods.scatter == pytest.approx(measured.std() / 10**0.5, rel=0.2)
