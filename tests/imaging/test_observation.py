import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lensutils.errors import InputError
from lensutils.imaging.observation import Observation, make_pixel_grid


def make_gaussian(shape, width, x0=0.0, y0=0.0):
    x, y = make_pixel_grid(shape, 1.0)
    return np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / (2 * width**2))


VALID = {
    "image": np.ones((6, 9)),
    "sigma": 0.3,
    "psf": make_gaussian((5, 3), 1.0),
    "pixel_scale": 0.05,
}


def test_x_runs_along_columns_from_the_centre():
    x, y = make_pixel_grid((2, 3), 0.04)
    assert_allclose(x, [[-0.04, 0, 0.04]] * 2)
    assert_allclose(y, [[-0.02] * 3, [0.02] * 3])


@pytest.mark.parametrize("dtype", [">f4", "float64"])
def test_arrays_are_frozen_native_copies(dtype):
    image = np.ones((6, 9), dtype)
    observation = Observation(**VALID | {"image": image})
    image[0, 0] = 7
    assert observation.image.dtype == np.float64 and observation.image[0, 0] == 1
    assert observation.mask.all()
    with pytest.raises(ValueError, match="read-only"):
        observation.sigma[0, 0] = 2
    with pytest.raises(AttributeError):
        observation.pixel_scale = 0.1


def test_bad_pixels_are_counted_and_stay_masked():
    image = np.ones((6, 9))
    image[0, 1] = np.nan
    sigma = np.full((6, 9), 0.3)
    sigma[2, :4] = np.nan, 0, -1, np.inf
    original = Observation(**VALID | {"image": image, "sigma": sigma})
    for observation in original, original.with_mask(np.ones((6, 9))):
        assert (observation.bad_pixels, observation.mask.sum()) == (5, 49)
        assert np.isfinite(observation.image).all()
        assert_allclose(observation.sigma, 0.3)
    assert original.binned(3).bad_pixels == 2


def test_odd_psf_is_only_normalised():
    psf = make_gaussian((5, 7), 1.1, 0.4)
    assert_allclose(Observation(**VALID | {"psf": 25 * psf}).psf, psf / psf.sum())


@pytest.mark.parametrize("shape, x0", [((16, 16), 0), ((16, 18), 0.5), ((17, 18), -0.3)])
def test_even_psf_neither_moves_nor_widens_a_star(shape, x0):
    psf = Observation(**VALID | {"psf": make_gaussian(shape, 1.3, x0)}).psf
    x, y = make_pixel_grid(psf.shape, 1.0)
    assert psf.size % 2 == 1
    moments = [(psf * weight).sum() for weight in (1, x, y, x**2, y**2)]
    assert_allclose(moments, [1, 0, 0, 1.3**2, 1.3**2], atol=1e-6)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"image": np.ones(9)}, "2-D"),
        ({"sigma": np.ones((9, 6))}, "`sigma` has"),
        ({"mask": np.ones((6, 8))}, "`mask` has"),
        ({"mask": np.zeros((6, 9))}, "No pixel"),
        ({"sigma": 0}, "No pixel"),
        ({"pixel_scale": np.nan}, "`pixel_scale` must be positive"),
        ({"pixel_scale": -0.04}, "`pixel_scale` must be positive"),
        ({"psf": np.zeros((3, 3))}, "PSF"),
        ({"psf": [[1, np.nan, 1]]}, "PSF"),
    ],
)
def test_bad_input_is_rejected(change, message):
    with pytest.raises(InputError, match=message):
        Observation(**VALID | change)


@pytest.mark.parametrize("shape", [(20, 24), (21, 26), (23, 19)])
@pytest.mark.parametrize("factor", [2, 3])
def test_binning_keeps_sky_positions(shape, factor):
    """A plane sums to its central value, and box binning adds about f²/12 to a PSF's variance."""
    x, y = make_pixel_grid(shape, 0.04)
    binned = Observation(2 * x - 5 * y, 0.3, make_gaussian((21, 21), 2.0), 0.04).binned(factor)
    x, y = binned.with_mask(None).grid
    assert_allclose(binned.image, factor**2 * (2 * x - 5 * y), atol=1e-10)
    assert_allclose(binned.sigma, 0.3 * factor)
    x, _ = make_pixel_grid(binned.psf.shape, factor)
    assert_allclose((binned.psf * x**2).sum(), 4 + factor**2 / 12, rtol=0.04)


def test_binned_pixel_is_used_only_if_its_whole_block_is():
    mask = np.ones((6, 9), bool)
    mask[4, 2] = False
    assert_array_equal(Observation(**VALID, mask=mask).binned(3).mask, [[1, 1, 1], [0, 1, 1]])
