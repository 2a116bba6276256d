import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

from lensutils.errors import InputError
from lensutils.physics.lens import make_pixel_centres
from lensutils.physics.light import Sersic
from lensutils.physics.power_law import Isothermal, PowerLaw
from lensutils.physics.sersic_mix import SersicMix
from lensutils.physics.stamp import Stamp


@pytest.mark.parametrize("seed", range(5))
def test_mix_is_the_sum_of_its_profiles_outside_their_centres(seed):
    rng = np.random.default_rng(seed)
    table = rng.uniform([1, 0.05, 0.8, 0.5, 0, -0.1, -0.1], [9, 1, 8, 1, 3, 0.1, 0.1], (7, 7)).T
    position = rng.uniform(0.3, 3, 3001) * np.exp(2j * np.pi * rng.random(3001))
    expected = sum(Sersic(*column).brightness(position.real, position.imag) for column in table.T)
    assert_allclose(
        SersicMix(table, 0.1).brightness(position.real, position.imag), expected, rtol=1e-3
    )


@pytest.mark.parametrize(("radius", "index"), [(0.05, 5.5), (0.05, 0.8), (0.5, 2.5), (1.5, 9.0)])
def test_smoothing_the_cusp_preserves_the_flux_inside_it(radius, index):
    """Against quadrature of the cusped profile."""
    parameters = 3.0, radius, index, 1.0, 0.0, 0.0, 0.0
    lights = Sersic(*parameters), SersicMix(np.transpose([parameters]), 0.11)
    cusped, smoothed = (
        quad(
            lambda r, light=light: 2 * np.pi * r * float(light.brightness(r, 0)),
            0,
            0.11,
            epsrel=1e-5,
        )[0]
        for light in lights
    )
    assert smoothed == pytest.approx(cusped, rel=5e-4)


def test_mix_with_zero_radius_raises_input_error():
    with pytest.raises(InputError, match="positive radii"):
        SersicMix(np.zeros((7, 2)), 0.1)


def test_stamp_is_translated_rotated_and_scaled():
    """A Gaussian's variance grows by the spline's quarter of a pixel²."""
    x, y = np.meshgrid(make_pixel_centres(80), make_pixel_centres(60))
    image = np.exp(-((x - 3) ** 2) / (2 * 5.0**2) - y**2 / (2 * 3.0**2))
    stamp = Stamp(image / image.sum(), 0.03, flux=7.0, angle=0.6, x0=0.1, y0=-0.2)
    x, y = np.meshgrid(make_pixel_centres(110, 0.02), make_pixel_centres(90, 0.02))
    z = (x - 0.1 + 1j * (y + 0.2)) * np.exp(-0.6j) / 0.03 - 3
    variances = 25.25, 9.25
    expected = np.exp(-(z.real**2) / (2 * variances[0]) - z.imag**2 / (2 * variances[1]))
    expected *= 7 / (2 * np.pi * np.sqrt(np.prod(variances)) * 0.03**2)
    assert_allclose(stamp.brightness(x, y), expected, atol=1e-3 * expected.max())
    assert stamp.brightness([9.0, np.nan], 0.0).tolist() == [0, 0]


@pytest.mark.parametrize("q", [0.5, 0.8, 1.0])
def test_isothermal_closed_form_is_the_power_law_of_slope_two(q):
    shape = {"axis_ratio": q, "angle": 0.7, "x0": 0.03, "y0": -0.1}
    x, y = np.random.default_rng(0).uniform(-3, 3, (2, 200))
    general = PowerLaw.from_einstein_radius(1.3, **shape)
    assert_allclose(Isothermal(1.3, **shape).deflection(x, y), general.deflection(x, y), atol=1e-6)
    assert Isothermal(1.3, **shape).deflection(0.03, -0.1) == (0, 0)


def test_stamp_of_fewer_than_three_pixels_is_empty():
    assert not Stamp(np.ones((2, 2)), 1.0).brightness(np.linspace(-2, 2, 41), 0.0).any()
