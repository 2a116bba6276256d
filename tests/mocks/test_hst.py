import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lensutils.errors import InputError
from lensutils.imaging.psf import Psf, make_wfc3_psf
from lensutils.imaging.rendering import render
from lensutils.mocks.hst import observe
from lensutils.physics.light import Sersic
from lensutils.physics.power_law import PowerLaw

LENS = PowerLaw(1.1, slope=2.0, axis_ratio=0.75, angle=0.4, x0=0.02, y0=-0.03, core=0.05)
SOURCE = Sersic(7.0, 0.15, index=1.0, axis_ratio=0.7, angle=1.0, x0=0.06, y0=0.03)


def test_noise_follows_equation_2_at_the_requested_depth():
    mock = observe(LENS, SOURCE, np.random.default_rng(1), peak_signal_to_noise=35)
    image = mock.observation.image
    sigma = mock.observation.sigma
    assert_allclose((mock.noise_free / sigma).max(), 35)
    # 0.0429 sky electrons a second for 2200 s, and four reads of 3.1.
    assert_allclose(sigma**2 - mock.noise_free, 94.3 + 38.4, rtol=1e-3)
    for pixels in mock.noise_free > 100, mock.noise_free < 100:
        chi = ((image - mock.noise_free) / sigma)[pixels]
        assert_allclose([chi.mean(), chi.std()], [0, 1], atol=3 / np.sqrt(chi.size))
    rerendered = render(LENS, mock.source, (100, 100), 0.04, make_wfc3_psf())
    assert_allclose(rerendered, mock.noise_free, atol=1e-8)


def test_seed_fixes_the_noise_and_a_custom_psf_is_used():
    psf = Psf(np.outer([1, 2, 1], [1, 4, 6, 4, 1]))
    first, same, other = (
        observe(LENS, SOURCE, np.random.default_rng(seed), side=71, psf=psf).observation
        for seed in (1, 1, 2)
    )
    assert_array_equal(first.image, same.image)
    assert (first.image != other.image).all()
    assert_allclose(first.psf, np.outer([1, 2, 1], [1, 4, 6, 4, 1]) / 64)


def test_source_outside_the_field_is_rejected():
    with pytest.raises(InputError, match="reaches"):
        observe(LENS, Sersic(1.0, 0.05, 0.5, x0=30.0), np.random.default_rng(1), side=20)
