"""The instruments, against closed forms, published values and real files."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose
from scipy.special import j1

from lensutils import PowerLaw, observe
from lensutils.errors import InputError
from lensutils.imaging import Psf, make_pixel_grid, read_psf
from lensutils.imaging.psf import Optics, make_optical_psf
from lensutils.mocks import INSTRUMENTS, get_instrument
from lensutils.physics import Sersic
from lensutils.studies.halo import ObservingConfig
from lensutils.studies.halo.scenes import RandomPowerLaw, Scene


def measure_fwhm(psf, pixel_scale):
    kernel = psf.sample_kernel(9)
    profile = kernel[len(kernel) // 2, len(kernel) // 2 :]
    outside = np.argmax(profile < profile[0] / 2)
    indices = [outside, outside - 1]
    return 2 * np.interp(profile[0] / 2, profile[indices], indices) * pixel_scale / 9


def test_open_pupil_gives_the_airy_pattern():
    actual = make_optical_psf(Optics(1.0, 0.0, (1e-6, 1e-6)), 0.02, 21).sample_kernel()
    phase = np.pi * 1e6 * np.radians(np.hypot(*make_pixel_grid((21, 21), 0.02)) / 3600) + 1e-9
    expected = (2 * j1(phase) / phase) ** 2
    margin = (len(actual) - 21) // 2
    actual = actual[margin : margin + 21, margin : margin + 21]
    assert_allclose(actual / actual.max(), expected, atol=0.01)


@pytest.mark.parametrize(("name", "expected_fwhm"), [("jwst", 0.05), ("euclid", 0.16)])
def test_model_psf_has_the_published_width(name, expected_fwhm):
    instrument = get_instrument(name)
    actual = measure_fwhm(instrument.psf, instrument.pixel_scale)
    assert actual == pytest.approx(expected_fwhm, rel=0.03)


@pytest.mark.parametrize("name", INSTRUMENTS)
@pytest.mark.parametrize("pixel_scale", [None, 0.06])
def test_mock_has_the_pixels_and_noise_of_its_instrument(name, pixel_scale):
    source = Sersic(1.0, 0.15, 1.0, x0=0.05)
    rng = np.random.default_rng(0)
    mock = observe(PowerLaw(0.6), source, rng, side=60, instrument=name, pixel_scale=pixel_scale)
    observation = mock.observation
    scale = pixel_scale or INSTRUMENTS[name].pixel_scale
    depth = INSTRUMENTS[name].depth
    sky_rate = 10 ** (0.4 * (depth.zero_point - depth.sky_magnitude)) * scale**2
    expected = depth.exposure_count * (sky_rate * depth.exposure_seconds + depth.read_noise**2)
    assert observation.pixel_scale == scale
    assert_allclose(observation.sigma**2 - mock.noise_free, expected, rtol=1e-6)
    ring_radius = np.average(np.hypot(*observation.grid), weights=mock.noise_free**2)
    assert ring_radius == pytest.approx(0.6, abs=0.03)


def test_scene_covers_the_same_field_with_every_instrument():
    for name in INSTRUMENTS:
        scene = ObservingConfig(name).make_scene("control", RandomPowerLaw(0))
        observation = scene.simulate_mock()[1].observation
        assert len(observation.image) * observation.pixel_scale == pytest.approx(4.2, abs=0.25)
        assert (scene == Scene("control", RandomPowerLaw(0))) == (name == "hst")


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: get_instrument("roman"), "`instrument` must be one of hst, jwst, euclid"),
        (lambda: get_instrument("hst", 2.0), r"`pixel_scale` must be in \[0.02, 0.2\], got 2"),
        (lambda: ObservingConfig(z_lens=0.599), "too close behind"),
        (lambda: ObservingConfig(peak_signal_to_noise=0), "`peak_signal_to_noise`"),
    ],
)
def test_invalid_settings_are_refused(create, message):
    with pytest.raises(InputError, match=message):
        create()


@pytest.mark.real_data
def test_euclid_matches_a_real_cutout(real_data):
    euclid = get_instrument("euclid")
    with fits.open(real_data / "euclid" / "q1_102018665.fits") as hdus:
        electrons_per_unit = euclid.depth.compute_electrons(hdus["VIS_BGSUB"].header["MAGZERO"])
        expected_sigma = np.median(hdus["VIS_RMS"].data) * electrons_per_unit
        expected_fwhm = measure_fwhm(Psf(hdus["VIS_PSF"].data.astype(float)), 0.1)
    assert euclid.background_variance**0.5 == pytest.approx(expected_sigma, rel=0.1)
    assert measure_fwhm(euclid.psf, euclid.pixel_scale) == pytest.approx(expected_fwhm, rel=0.1)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "band", "file", "pixel_scale", "tolerance"),
    [
        ("hst", (700e-9, 950e-9), "psf/wfc3_uvis_f814w_empirical.fits", 0.04, 0.05),
        # This PSF is that of a mosaic, which resampling has broadened.
        ("jwst", (3.881e-6, 4.982e-6), "jwst_ring/psf.fits", 0.06, 0.2),
    ],
)
def test_optics_match_a_real_psf_in_its_band(real_data, name, band, file, pixel_scale, tolerance):
    psf = make_optical_psf(replace(INSTRUMENTS[name].optics, band=band), pixel_scale, 13)
    expected = measure_fwhm(read_psf(real_data / file), pixel_scale)
    assert measure_fwhm(psf, pixel_scale) == pytest.approx(expected, rel=tolerance)
