import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import exp1

from lensutils.errors import InputError
from lensutils.physics.lens import make_pixel_centres
from lensutils.physics.mass_map import MassMap, circular_einstein_radius

SCALE = 0.07
WIDTH = 0.25
CENTRE = 0.43 - 0.26j


def make_grid(shape):
    return make_pixel_centres(shape[1], SCALE) + 1j * make_pixel_centres(shape[0], SCALE)[:, None]


def make_gaussian_map(shape=(64, 81), peak=3.0):
    """The array's centre is off the origin, and the Gaussian off both."""
    offset = make_grid(shape) + (0.1 + 0.2j) - CENTRE
    return MassMap(peak * np.exp(-(abs(offset) ** 2) / (2 * WIDTH**2)), SCALE, x0=0.1, y0=0.2)


@pytest.mark.parametrize("shape", [(65, 65), (64, 64), (64, 81), (91, 56)])
def test_gaussian_matches_its_closed_form_inside_and_outside_the_map(shape):
    offset = np.geomspace(0.01, 60, 400) * np.exp(1j * np.arange(400))
    x = (CENTRE + offset).real
    y = (CENTRE + offset).imag
    u = abs(offset) ** 2 / (2 * WIDTH**2)
    mass = 6 * WIDTH**2
    lens = make_gaussian_map(shape)
    alpha_x, alpha_y = lens.deflection(x, y)
    assert_allclose(alpha_x + 1j * alpha_y, -mass * np.expm1(-u) / offset.conj(), rtol=1e-3)
    assert_allclose(lens.convergence(x, y), 3 * np.exp(-u), atol=1e-3)
    assert np.ptp(lens.potential(x, y) - mass * (np.log(u) + exp1(u)) / 2) < 1e-4


def test_potential_deflection_and_convergence_agree():
    lens = make_gaussian_map()
    step = 1e-4
    x, y = np.random.default_rng(0).normal(0.2, 0.5, (2, 300))

    def compute_gradient(f):
        differences = [np.subtract(f(x + a, y + b), f(x - a, y - b)) for a, b in np.eye(2) * step]
        return np.array(differences) / (2 * step)

    assert_allclose(compute_gradient(lens.potential), lens.deflection(x, y), atol=3e-4)
    assert_allclose(
        np.trace(compute_gradient(lens.deflection)) / 2, lens.convergence(x, y), atol=3e-3
    )


def test_deflection_outside_the_map_sums_every_pixel():
    """Against a direct sum over point masses, on both sides of the switch to multipoles."""
    kappa = np.random.default_rng(1).random((20, 31))
    z = np.geomspace(1.6, 5, 50) * np.exp(1j * np.arange(50))
    direct = (kappa.ravel() / np.conj(z[:, None] - make_grid(kappa.shape).ravel())).sum(axis=1)
    alpha_x, alpha_y = MassMap(kappa, SCALE).deflection(z.real, z.imag)
    assert_allclose(alpha_x + 1j * alpha_y, direct * SCALE**2 / np.pi, rtol=1e-4)


@pytest.mark.parametrize("x", [0.3, 40.0, np.nan])
def test_scalar_ray_matches_an_array_of_length_one(x):
    lens = make_gaussian_map()
    for method in lens.deflection, lens.potential, lens.convergence:
        assert_allclose(method(x, 0.1), np.squeeze(method([x], [0.1])))
        assert np.isnan(method(x, 0.1)).all() == np.isnan(x)


def test_einstein_radius_about_the_peak_matches_the_closed_form():
    u = brentq(lambda u: -3 * np.expm1(-u) / u - 1, 0.1, 10)
    lens = make_gaussian_map().centred_on_peak()
    assert abs(complex(0.1 - lens.x0, 0.2 - lens.y0) - CENTRE) < 0.2 * SCALE
    assert_allclose(circular_einstein_radius(lens), WIDTH * np.sqrt(2 * u), rtol=1e-3)


def test_einstein_radius_is_the_outermost_crossing():
    """A ring's mean convergence crosses 1 twice; outside it, it is its mass over πr²."""
    kappa = 9 * np.exp(-((abs(make_grid((64, 64))) - 1) ** 2) / (2 * 0.1**2))
    expected = np.sqrt(2 * 9 * 0.1 * np.sqrt(2 * np.pi))
    assert_allclose(circular_einstein_radius(MassMap(kappa, SCALE)), expected, rtol=1e-4)


def test_a_subcritical_map_does_not_lens():
    with pytest.raises(InputError, match="does not lens"):
        circular_einstein_radius(make_gaussian_map(peak=0.9).centred_on_peak())


def test_truncation_shear_of_an_isothermal_sphere_on_a_rectangular_map():
    """The untruncated sphere has no shear at its centre, so the map's shear there is spurious."""
    lens = MassMap(0.6 / np.hypot(abs(make_grid((61, 121))), 0.2), SCALE)
    alpha_x = lens.deflection(0.01, 0)[0]
    alpha_y = lens.deflection(0, 0.01)[1]
    assert_allclose(lens.truncation_shear(), abs(alpha_x - alpha_y) / 0.02, rtol=0.05)


def test_truncation_shear_of_an_ellipse_matches_quadrature():
    z = make_grid((100, 100))

    def compute_integrand(angle):
        cos = np.cos(angle)
        sin = np.sin(angle)
        return 0.6 / np.hypot(cos, sin / 0.7) * max(cos, sin) / z.real.max() * np.cos(2 * angle)

    lens = MassMap(0.6 / np.hypot(z.real, z.imag / 0.7), SCALE)
    assert_allclose(
        lens.truncation_shear(), 4 / np.pi * quad(compute_integrand, 0, np.pi / 2)[0], rtol=1e-3
    )


@pytest.mark.parametrize(
    ("kappa", "scale", "message"),
    [
        (np.diag([1, 1, np.nan, 1]), 0.1, "1 NaN"),
        (np.ones((4, 8, 8)), 0.1, "2-D"),
        (np.ones((8, 8)), 0.0, "pixel_scale"),
    ],
)
def test_invalid_maps_raise_input_error(kappa, scale, message):
    with pytest.raises(InputError, match=message):
        MassMap(kappa, scale)
