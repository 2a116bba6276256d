import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose
from scipy.special import erf

from lensutils.errors import InputError
from lensutils.imaging.observation import make_pixel_grid
from lensutils.imaging.psf import Psf, make_wfc3_psf, read_psf

F814W = (700e-9, 950e-9)


def make_gaussian(shape, oversampling, width, x0=0.0, y0=0.0):
    x, y = make_pixel_grid(shape, 1 / oversampling)
    return np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / (2 * width**2))


def compute_encircled_energy(psf):
    """Return the energy in the peak pixel and within 0.08, 0.12 and 0.2″, over that within 0.4″."""
    kernel = psf.sample_kernel()
    radius = np.hypot(*make_pixel_grid(kernel.shape, 0.04)) - 1e-9
    energy = np.array([kernel[radius < r].sum() for r in (0, 0.08, 0.12, 0.2, 0.4)])
    return energy[:-1] / energy[-1]


def test_f606w_covers_thirteen_pixels():
    psf = make_wfc3_psf()
    assert psf.sample_kernel().shape == (13, 13) and psf.sample_kernel(4).shape == (52, 52)
    assert_allclose(psf.sample_kernel().sum(), 1)
    assert np.argmax(psf.sample_kernel()) == 84 and psf.sample_kernel().min() > 0


def test_f814w_matches_an_independent_calculation():
    """A separate pupil calculation with the same 0.016″ blur in place of charge diffusion."""
    psf = make_wfc3_psf(F814W, size=21, charge_diffusion=0, blur_sigma=0.016)
    assert_allclose(compute_encircled_energy(psf), [0.164, 0.685, 0.826, 0.949], atol=0.01)


def test_f814w_is_close_to_the_empirical_psf():
    """Numbers from STScI's WFC3/UVIS library; aberrations take 0.03 more out of the core."""
    actual = compute_encircled_energy(make_wfc3_psf(F814W, size=21))
    assert_allclose(actual, [0.158, 0.641, 0.794, 0.947], rtol=0.05)


@pytest.mark.parametrize("factor", [3, 4])
def test_pixel_area_is_counted_once(factor):
    """A Gaussian integrated over a pixel is a difference of error functions."""
    psf = Psf.from_optics(make_gaussian((121, 120), 10, 0.8), 10)
    for oversampling in 1, factor:
        kernel = psf.sample_kernel(oversampling)
        x, y = make_pixel_grid(kernel.shape, 1 / oversampling)
        integral_x, integral_y = (
            erf((axis + 0.5) / 0.8 / 2**0.5) - erf((axis - 0.5) / 0.8 / 2**0.5) for axis in (x, y)
        )
        assert_allclose(kernel * oversampling**2, integral_x * integral_y / 4, atol=1e-3)


@pytest.mark.parametrize("shape, oversampling", [((20, 21), 1), ((21, 21), 1), ((76, 80), 4)])
def test_file_is_centred_and_keeps_its_width(tmp_path, shape, oversampling):
    fits.writeto(tmp_path / "psf.fits", 25 * make_gaussian(shape, oversampling, 1.2, 0.7, -0.3))
    psf = read_psf(tmp_path / "psf.fits", oversampling)
    for factor in 1, 3, 4:
        kernel = psf.sample_kernel(factor)
        x, y = make_pixel_grid(kernel.shape, 1 / factor)
        moments = [(kernel * weight).sum() for weight in (x, y, x**2, y**2)]
        assert_allclose(moments, [0, 0, 1.2**2, 1.2**2], atol=1e-4)


def test_library_gives_its_most_typical_complete_plane(tmp_path):
    cube = np.array([0.16 * make_gaussian((101, 101), 4, width) for width in (1.2, 1.0, 1.2, 1.5)])
    cube[0, 0] = -0.1
    np.save(tmp_path / "library.npy", cube)
    assert_allclose(
        read_psf(tmp_path / "library.npy").sample_kernel().max(), 1 / (2 * np.pi * 1.2**2)
    )
    with pytest.raises(InputError, match="fill values"):
        read_psf(tmp_path / "library.npy", index=0)


def test_stack_without_index_and_zero_oversampling_are_rejected(tmp_path):
    np.save(tmp_path / "stack.npy", np.ones((3, 9, 9)))
    with pytest.raises(InputError, match="0 to 2"):
        read_psf(tmp_path / "stack.npy")
    with pytest.raises(InputError, match="`oversampling` must be"):
        read_psf(tmp_path / "stack.npy", 0, index=1)


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore::astropy.io.fits.verify.VerifyWarning")
def test_stsci_library_has_the_expected_encircled_energy(real_data):
    psf = read_psf(real_data / "psf/wfc3_uvis_f814w_empirical.fits")
    assert_allclose(compute_encircled_energy(psf), [0.158, 0.641, 0.794, 0.947], atol=0.005)
