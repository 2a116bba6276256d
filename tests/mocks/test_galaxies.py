import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils.errors import InputError
from lensutils.imaging.files import read_image
from lensutils.imaging.observation import make_pixel_grid
from lensutils.mocks.galaxies import clumpy_galaxy, galaxy_from_image
from lensutils.physics.light import Sersic


def measure_moments(light):
    """Return the flux, centroid and circular half-light radius, by summing over a grid."""
    x, y = (axis.ravel() for axis in make_pixel_grid((350, 350), 0.008))
    flux = light.brightness(x, y) * 0.008**2
    radius = np.hypot(x, y)
    order = np.argsort(radius)
    return flux.sum(), flux @ x, flux @ y, radius[order][np.argmax(flux[order].cumsum() > 0.5)]


@pytest.mark.parametrize("seed", range(3))
def test_clumpy_galaxy_is_compact_centred_and_asymmetric(seed):
    galaxy = clumpy_galaxy(np.random.default_rng(seed))
    *moments, radius = measure_moments(galaxy)
    assert_allclose(moments, [1, 0, 0], atol=1e-4)
    assert_allclose(radius, 0.15, rtol=0.1)
    image = galaxy.brightness(*make_pixel_grid((90, 90), 0.01))
    assert np.abs(image - image[::-1, ::-1]).sum() > 0.1 * image.sum()


def test_image_is_sky_subtracted_centred_and_rescaled():
    x, y = make_pixel_grid((90, 110), 0.26)
    profile = Sersic(900.0, 2.0, index=0.5, axis_ratio=0.6, angle=0.7, x0=2.3, y0=-1.1)
    image = profile.brightness(x, y) + 40
    image += np.random.default_rng(1).normal(0, 0.05, image.shape)
    galaxy = galaxy_from_image(image, 0.2)
    assert_allclose(measure_moments(galaxy), [1, 0, 0, 0.2], atol=2e-3)
    # An ellipse of this shape has a circular half-light radius 3% above its mean one.
    x, y = make_pixel_grid((30, 30), 0.03)
    expected = Sersic(1.0, 0.2 / 1.03, index=0.5, axis_ratio=0.6, angle=0.7).brightness(x, y)
    assert_allclose(galaxy.brightness(x, y), expected, atol=0.03 * expected.max())


def test_galaxy_larger_than_its_image_is_tapered_circularly():
    galaxy = galaxy_from_image(Sersic(1.0, 9.0, 1.0).brightness(*make_pixel_grid((64, 64), 0.26)))
    r = np.linspace(0, 1, 500)
    along_axis = galaxy.brightness(r, 0)
    along_diagonal = galaxy.brightness(r / 2**0.5, r / 2**0.5)
    assert_allclose(along_axis, along_diagonal, atol=2e-3 * along_axis[0])
    assert np.abs(np.diff(along_axis)).max() < 0.03 * along_axis[0]


@pytest.mark.parametrize(
    "image, message",
    [
        (np.full((40, 50), np.nan), "NaN"),
        (np.full((40, 50), 3.0), "no galaxy"),
        (np.random.default_rng(0).normal(3, 1, (40, 50)), "no galaxy"),
        (np.pad([[1.0]], 20), "not resolved"),
    ],
)
def test_image_without_a_galaxy_is_rejected(image, message):
    with pytest.raises(InputError, match=message):
        galaxy_from_image(image)


@pytest.mark.real_data
@pytest.mark.parametrize("index", range(4))
def test_real_spirals_are_normalised_and_centred(real_data, index):
    galaxy = galaxy_from_image(read_image(real_data / "probes.npz", index))
    assert_allclose(measure_moments(galaxy), [1, 0, 0, 0.15], atol=2e-3)
