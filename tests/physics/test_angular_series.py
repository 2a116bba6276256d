import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from lensutils import InputError, PowerLaw
from lensutils.physics.angular_series import EllipticalMultipoles, SingularPowerLaw
from lensutils.physics.perturbations import Multipole

X, Y = np.random.default_rng(0).uniform(-2, 2, (2, 3, 100))
FRAME = {"angle": 0.6, "x0": 0.1, "y0": -0.05}
AMPLITUDES = 0.02, -0.01, 0.03, 0.015


@pytest.mark.parametrize("slope", [1.05, 2.0, 2.9])
@pytest.mark.parametrize("axis_ratio", [0.3, 0.8, 1.0])
def test_series_agrees_with_the_power_law_quadrature(slope, axis_ratio):
    expected = PowerLaw(1.3, slope, axis_ratio, **FRAME).deflection(X, Y)
    lens = SingularPowerLaw(1.3, slope, axis_ratio, **FRAME)
    assert_allclose(lens.deflection(X, Y), expected, rtol=1e-6, atol=1e-6)
    assert_allclose(lens.deflection(FRAME["x0"], FRAME["y0"]), 0)


def test_singular_power_law_refuses_a_core():
    with pytest.raises(InputError, match="core"):
        SingularPowerLaw(1.0, core=0.1)


@pytest.mark.parametrize("axis_ratio", [0.3, 0.5, 1.0])
def test_multipole_potential_deflection_and_convergence_are_consistent(axis_ratio):
    lens = EllipticalMultipoles(AMPLITUDES, 1.2, axis_ratio, **FRAME)
    step = 1e-6

    def differentiate(function):
        pairs = [(X + step, Y), (X - step, Y)], [(X, Y + step), (X, Y - step)]
        return np.array([np.subtract(function(*a), function(*b)) / (2 * step) for a, b in pairs])

    assert_allclose(differentiate(lens.potential), lens.deflection(X, Y), atol=1e-8)
    assert_allclose(np.trace(differentiate(lens.deflection)) / 2, lens.convergence(X, Y), atol=1e-7)


def test_round_multipoles_are_the_circular_closed_form():
    lens = EllipticalMultipoles((0.02, 0, 0, 0.03), 1.2, 1.0, **FRAME)
    third = Multipole(3, 0.02, 0.6, 1.2, 0.1, -0.05)
    fourth = Multipole(4, 0.03, 0.6 + np.pi / 8, 1.2, 0.1, -0.05)
    assert_allclose(lens.deflection(X, Y), (third + fourth).deflection(X, Y), atol=1e-12)


@pytest.mark.parametrize("anomaly", [0.0, np.pi / 4, 1.0, np.pi / 2])
def test_multipole_displaces_a_flattened_contour_by_its_amplitude(anomaly):
    """The isothermal ellipsoid has κ = 1/2 on the ellipse of its Einstein radius."""
    lens = PowerLaw.from_einstein_radius(1.2, axis_ratio=0.5)
    lens += EllipticalMultipoles((0, 0, 0.02, 0), 1.2, 0.5)
    point = 1.2 * np.array([np.cos(anomaly) / np.sqrt(0.5), np.sin(anomaly) * np.sqrt(0.5)])
    scale = brentq(lambda scale: lens.convergence(*scale * point) - 0.5, 0.5, 2)
    assert scale == pytest.approx(1 + 0.02 * np.cos(4 * anomaly))
