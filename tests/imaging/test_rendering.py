import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import convolve

from lensutils.errors import InputError
from lensutils.imaging.observation import make_pixel_grid
from lensutils.imaging.psf import Psf, make_wfc3_psf
from lensutils.imaging.rendering import render
from lensutils.physics.light import Sersic
from lensutils.physics.perturbations import MassSheet
from lensutils.physics.power_law import PowerLaw

LENS = PowerLaw(1.1, slope=2.0, axis_ratio=0.75, angle=0.4, x0=0.02, y0=-0.03)
SOURCE = Sersic(7.0, 0.15, index=1.0, axis_ratio=0.7, angle=1.0, x0=0.06, y0=0.03, core=0.04)


@pytest.mark.parametrize("oversampling", [3, 4])
def test_gaussian_through_a_sheet_and_an_off_centre_psf(oversampling):
    """A sheet magnifies lengths by 1/(1 - κ); convolution adds means and variances."""
    x, y = make_pixel_grid((61, 61), 0.01)
    psf = Psf(np.exp(-((x - 0.03) ** 2 + (y + 0.01) ** 2) / (2 * 0.05**2)), 5)
    source = Sersic(3.0, 0.1 * np.sqrt(2 * np.log(2)), 0.5, x0=0.1, y0=-0.2)
    image = render(MassSheet(0.6), source, (35, 40), 0.05, psf, oversampling)
    x, y = make_pixel_grid((35, 40), 0.05)
    variance = 0.25**2 + 0.05**2
    expected = np.exp(-((x - 0.28) ** 2 + (y + 0.51) ** 2) / (2 * variance))
    expected *= 3.0 / 0.4**2 * 0.05**2 / (2 * np.pi * variance)
    # The galaxy overlaps the image's edge, so this also needs the padding.
    assert_allclose(image, expected, atol=2e-4 * expected.max())


@pytest.mark.parametrize("pixel_scale", [0.04, 0.1, 0.2])
def test_flux_does_not_depend_on_the_pixel_scale(pixel_scale):
    x, y = make_pixel_grid((400, 400), 0.0125)
    flux = SOURCE.brightness(*LENS.trace(x, y)).sum() * 0.0125**2
    shape = round(5 / pixel_scale), round(5.2 / pixel_scale)
    psf = make_wfc3_psf().crop_to_size(
        3
    )  # wings of six large pixels would carry light out of the field
    assert_allclose(render(LENS, SOURCE, shape, pixel_scale, psf).sum(), flux, rtol=3e-3)


@pytest.mark.parametrize("offset", [0.0, 0.025, 0.013])
def test_steep_cusp_keeps_its_flux(offset):
    source = Sersic(2.0, 0.05, index=5.5, axis_ratio=0.7, angle=0.3, x0=offset, y0=offset)
    assert_allclose(render(None, source, (61, 64), 0.2, None).sum(), 2.0, rtol=0.01)


def test_pixel_kernel_gives_the_same_image():
    """The kernel includes the pixel's area, so it applies to the brightness at pixel centres."""
    x, y = make_pixel_grid((90, 96), 0.04)
    model = convolve(
        SOURCE.brightness(*LENS.trace(x, y)) * 0.04**2, make_wfc3_psf().sample_kernel()
    )
    image = render(LENS, SOURCE, (90, 96), 0.04, make_wfc3_psf())
    assert_allclose(image, model, atol=3e-3 * image.max())
    integrated_twice = convolve(
        render(LENS, SOURCE, (90, 96), 0.04, None), make_wfc3_psf().sample_kernel()
    )
    assert np.abs(integrated_twice - image).max() > 5e-3 * image.max()


def test_singular_centre_makes_no_image():
    image = render(PowerLaw(1.2), Sersic(1.0, 0.1, 0.5), (71, 73), 0.04, None, 3)
    assert image[35, 36] < 1e-9 * image.max()


def test_nan_is_rejected():
    class NanLens(MassSheet):
        def deflection(self, x, y):
            return x * np.nan, y * np.nan

    with pytest.raises(InputError, match="not finite"):
        render(NanLens(0.0), SOURCE, (8, 9), 0.04, None)


@pytest.mark.parametrize(
    "changes",
    [{"shape": 30}, {"shape": (30, 2.5)}, {"psf": np.ones((3, 3))}, {"lens": 1.2}, {"source": 1}],
)
def test_render_names_an_argument_of_the_wrong_type(changes):
    arguments = {"lens": None, "source": Sersic(1.0, 0.3), "shape": (30, 30), "psf": None}
    with pytest.raises(InputError, match=f"`{next(iter(changes))}`"):
        render(**arguments | changes, pixel_scale=0.05)
