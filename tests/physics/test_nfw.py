import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

from lensutils.errors import InputError
from lensutils.physics.nfw import NFW, compute_spherical_mass, compute_total_mass

REFERENCE = json.loads(Path(__file__).with_name("subhalo_reference.json").read_text())
TAUS = [0.3, 1.0, 5.0, np.inf]
X, Y = np.random.default_rng(1).uniform(-2, 2, (2, 5, 8))


def make_halo(tau=np.inf):
    return NFW(0.02, 0.4, x0=0.3, y0=-0.1, tau=tau)


@pytest.mark.parametrize("case", REFERENCE["nfw"] + REFERENCE["tnfw"])
def test_profile_matches_mpmath(case):
    """The cases run from x = 1e-6 to 1e4, and include x = 1."""
    lens = NFW(0.02, 0.25, tau=case.get("tau", np.inf))
    x, y = 0.25 * case["x"] * np.array([-0.6, 0.8])
    alpha = 0.02 * 0.25 * case["alpha"] * np.array([-0.6, 0.8])
    assert_allclose(lens.deflection(x, y), alpha, rtol=1e-11)
    assert_allclose(lens.convergence(x, y), 0.02 * case["kappa"], rtol=1e-10, atol=1e-20)


@pytest.mark.parametrize("offset", [0, 1e-15, -1e-15, 1e-11, -1e-11])
def test_profile_matches_its_limit_at_the_scale_radius(offset):
    """Wright & Brainerd 2000 give both limits."""
    lens = NFW(0.02, 0.25)
    x = 0.25 * (1 + offset)
    assert_allclose(lens.convergence(x, 0), 0.02 * 2 / 3, rtol=1e-10)
    assert_allclose(lens.deflection(x, 0)[0], 0.02 * (1 - np.log(2)), rtol=1e-10)


@pytest.mark.parametrize("tau", TAUS)
def test_centre_is_finite(tau):
    assert make_halo(tau).deflection(0.3, -0.1) == (0, 0)
    assert_allclose(make_halo(tau).potential(0.3, -0.1), 0, atol=1e-30)
    assert 0 < make_halo(tau).convergence(0.3, -0.1) < np.inf


@pytest.mark.parametrize("tau", TAUS)
def test_potential_deflection_and_convergence_agree(tau):
    lens = make_halo(tau)
    h = 1e-5
    gradient = [
        lens.potential(X + h, Y) - lens.potential(X - h, Y),
        lens.potential(X, Y + h) - lens.potential(X, Y - h),
    ]
    assert_allclose(np.divide(gradient, 2 * h), lens.deflection(X, Y), atol=1e-11)
    divergence = lens.deflection(X + h, Y)[0] - lens.deflection(X - h, Y)[0]
    divergence += lens.deflection(X, Y + h)[1] - lens.deflection(X, Y - h)[1]
    assert_allclose(divergence / (4 * h), lens.convergence(X, Y), atol=1e-10)


@pytest.mark.parametrize("tau", TAUS)
@pytest.mark.parametrize("radius", [1e-7, 0.4, 30])
def test_potential_is_the_integral_of_the_deflection(tau, radius):
    lens = NFW(0.02, 0.4, tau=tau)
    expected = quad(lambda r: lens.deflection(r, 0)[0], 0, radius, epsabs=0, epsrel=1e-10)[0]
    assert_allclose(lens.potential(0, radius), expected, rtol=1e-9)


def test_large_tau_matches_no_truncation():
    for name in ("deflection", "convergence", "potential"):
        assert_allclose(
            getattr(make_halo(1e4), name)(X, Y), getattr(make_halo(), name)(X, Y), rtol=2e-5
        )


@pytest.mark.parametrize("tau", [0.3, 1.0, 5.0])
def test_masses_match_quadrature(tau):
    total = quad(lambda u: u / (1 + u) ** 2 * tau**2 / (tau**2 + u**2), 0, np.inf)[0]
    assert_allclose(compute_total_mass(tau), total, rtol=1e-8)
    assert_allclose(
        compute_spherical_mass(tau), quad(lambda u: u / (1 + u) ** 2, 0, tau)[0], rtol=1e-8
    )


@pytest.mark.parametrize("scale_radius, tau", [(0, 5), (np.nan, 5), (0.4, 0), (0.4, np.nan)])
def test_invalid_halo_raises_input_error(scale_radius, tau):
    with pytest.raises(InputError, match="positive"):
        NFW(0.02, scale_radius, tau=tau)
