import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

from lensutils.errors import InputError
from lensutils.physics.lens import make_pixel_centres
from lensutils.physics.light import PixelatedLight, Sersic


def make_grid(shape, pixel_scale):
    y, x = (make_pixel_centres(size, pixel_scale) for size in shape)
    return np.meshgrid(x, y)


def integrate_flux(light, radius):
    """Return the flux within an ellipse of mean `radius`, by quadrature along the major axis."""
    axis = np.exp(1j * light.angle) / np.sqrt(light.axis_ratio)

    def compute_annulus_flux(r):
        return 2 * np.pi * r * light.brightness(light.x0 + r * axis.real, light.y0 + r * axis.imag)

    return quad(compute_annulus_flux, 0, radius)[0]


@pytest.mark.parametrize("index", [0.5, 1.0, 4.0])
def test_sersic_has_its_flux_and_half_light_radius(index):
    light = Sersic(3.0, 0.2, index, axis_ratio=0.6, angle=0.7, x0=0.1, y0=-0.3)
    assert_allclose(
        [integrate_flux(light, 0.2), integrate_flux(light, np.inf)], [1.5, 3.0], rtol=1e-6
    )


def test_core_preserves_the_flux():
    light = Sersic(3.0, 0.2, index=1.5, axis_ratio=0.6, angle=0.7, core=0.08)
    x, y = make_grid((400, 400), 0.025)
    assert_allclose(light.brightness(x, y).sum() * 0.025**2, 3.0, rtol=1e-5)


def test_lights_translate_scale_and_add():
    x, y = make_grid((5, 7), 0.07)
    light = np.float64(2) * Sersic(1.0, 0.2).shifted(0.1, -0.2) + Sersic(3.0, 0.2, x0=0.1, y0=-0.2)
    assert_allclose(light.brightness(x, y), Sersic(5.0, 0.2, x0=0.1, y0=-0.2).brightness(x, y))


def test_pixelated_light_reproduces_a_smooth_galaxy():
    galaxy = Sersic(3.0, 0.12, index=0.5, axis_ratio=0.6, angle=0.7, x0=0.15, y0=-0.1)
    x, y = make_grid((41, 50), 0.03)
    light = PixelatedLight(galaxy.brightness(x + 0.1, y - 0.05) * 0.03**2, 0.03, 0.1, -0.05)
    x, y = make_grid((60, 70), 0.047)
    expected = galaxy.brightness(x, y)
    assert_allclose(light.brightness(x, y), expected, atol=5e-4 * expected.max())


def test_pixelated_light_preserves_the_flux_of_a_noisy_image():
    image = np.random.default_rng(0).exponential(size=(5, 8))
    x, y = make_grid((200, 200), 0.0071)
    flux = PixelatedLight(image, 0.03).brightness(x, y).sum() * 0.0071**2
    assert_allclose(flux, image.sum(), rtol=1e-4)


def test_invalid_lights_raise_input_error():
    with pytest.raises(InputError):
        Sersic(1.0, 0.0)
    with pytest.raises(InputError):
        PixelatedLight(np.full((3, 4), np.nan), 0.03)
