"""`lensutils scan` and its linearised model, on a lens with multipoles and a wrong PSF."""

import json
from functools import partial

import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose
from scipy import integrate, ndimage
from typer.testing import CliRunner

from lensutils import (
    Geometry,
    InputError,
    Multipole,
    Observation,
    cli,
    find_subhalo,
    fit_image,
    infer_f_sub,
    observe,
)
from lensutils.imaging.cutouts import read_lens_image
from lensutils.imaging.noise import BackgroundNoise
from lensutils.imaging.psf import make_wfc3_psf
from lensutils.mocks.galaxies import clumpy_galaxy
from lensutils.modelling.real_lens import fit as fit_module
from lensutils.modelling.substructure import flexible_fit
from lensutils.modelling.substructure.flexible_fit import DEFAULT_PRIORS, refine_source
from lensutils.modelling.substructure.linearised_fit import LinearisedFit, compute_autocovariance
from lensutils.modelling.substructure.outliers import fit_outliers
from lensutils.physics.subhaloes import HaloModel

GEOMETRY = Geometry(0.2, 0.6)
fit_quickly = partial(fit_image, effort=fit_module.FAST)


def simulate_observation(lens):
    """Return an image whose stated PSF is wider than the true one."""
    rng = np.random.default_rng(0)
    lens = lens + Multipole(3, 0.01, 0.4, 0.9) + Multipole(4, 0.01, 1.1, 0.9)
    source = clumpy_galaxy(rng).shifted(0.06, -0.03)
    mock = observe(lens, source, rng, side=71, peak_signal_to_noise=75).observation
    psf = make_wfc3_psf(blur_sigma=0.02).sample_kernel()
    return Observation(mock.image, mock.sigma, psf, mock.pixel_scale)


@pytest.fixture(scope="module")
def smooth_fit(true_lens):
    return fit_quickly(simulate_observation(true_lens), lens_light=False, workers=1)


def test_multipoles_and_a_wrong_psf_are_not_subhaloes(smooth_fit):
    assert infer_f_sub(smooth_fit, GEOMETRY).significance < 2.5
    search = find_subhalo(smooth_fit, GEOMETRY)
    assert not search.detected
    assert search.p_value > 0.01
    assert search.log_bayes_factor < 1


def test_sensitivity_is_the_adjoint_of_the_response(smooth_fit):
    linearised = LinearisedFit(refine_source(smooth_fit.peak, DEFAULT_PRIORS), ["einstein_radius"])
    rng = np.random.default_rng(0)
    deflection = rng.standard_normal((2, linearised.x.size))
    modes = rng.standard_normal((linearised.data.size, 3))
    expected = linearised.compute_response(deflection) @ modes
    actual = -np.tensordot(linearised.compute_sensitivity(modes), deflection)
    assert_allclose(actual, expected, rtol=1e-3)


def test_outliers_recover_a_planted_spot_and_ignore_noise(smooth_fit):
    estimate = refine_source(smooth_fit.peak, DEFAULT_PRIORS)
    linearised = LinearisedFit(estimate, estimate.model.coordinate_names)
    observation = estimate.solution.psf.observation
    assert fit_outliers(linearised, observation).chi2_gain < 5
    x, y = np.array(observation.grid)[:, observation.mask]
    spot = 15 * np.exp(-((x - 0.2) ** 2 + (y + 0.4) ** 2) / (2 * 0.06**2))
    linearised.data = linearised.data + spot
    outliers = fit_outliers(linearised, observation)
    assert_allclose(outliers.galaxies, [[0.2, -0.4]], atol=0.05)
    assert 0.5 < outliers.chi2_gain / (spot @ spot) < 1  # the source absorbs a part of the spot
    assert np.linalg.norm(linearised.data - spot - outliers.data) < 0.4 * np.linalg.norm(spot)


def test_dust_on_an_arc_is_not_a_subhalo(true_lens, monkeypatch):
    monkeypatch.setattr(flexible_fit, "SPLINE_COUNTS", (24,))
    observation = simulate_observation(true_lens)
    x, y = observation.grid
    peak = np.unravel_index(observation.image.argmax(), x.shape)
    absorption = 0.4 * np.exp(-((x - x[peak] - 0.08) ** 2 + (y - y[peak]) ** 2) / (2 * 0.08**2))
    dusty = observation.with_data(observation.image * (1 - absorption), observation.sigma)
    search = find_subhalo(fit_quickly(dusty, lens_light=False, workers=1), GEOMETRY)
    assert not search.detected
    assert "is rejected, because unlensed light" in search.flags[0]


@pytest.mark.real_data
def test_scan_locates_the_published_subhalo_of_j0946(real_data):
    """Vegetti et al. 2010 give (−0.651″, 1.040″), and this file is rotated by 90° from theirs."""
    directory = real_data / "slacs" / "J0946+1006"
    files = {"noise": directory / "noise_map.fits", "psf": directory / "psf.fits"}
    image = read_lens_image(directory / "data.fits", pixel_scale=0.05, **files)
    search = find_subhalo(fit_image(image.observation(), workers=1), Geometry(0.222, 0.609))
    assert search.detected
    assert np.hypot(search.x + 1.040, search.y + 0.651) < 0.1
    assert 2.2e9 / 2 < search.mass_within_1kpc < 3.4e9 * 2


@pytest.mark.parametrize("bin_factor", [1, 2, 3])
def test_autocovariance_matches_that_of_binned_noise(bin_factor):
    noise = np.random.default_rng(0).standard_normal(600_000)
    noise = ndimage.convolve(noise, [0.17, 0.97, 0.17])
    background = BackgroundNoise(scatter=1.0, correlation=0.33)
    binned = noise.reshape(-1, bin_factor).sum(axis=1)
    fitted_variance = bin_factor * background.effective_scatter  # the factor of one axis
    expected = [np.mean(binned * np.roll(binned, lag)) / fitted_variance for lag in (0, 1)]
    actual = compute_autocovariance(background, bin_factor)
    assert_allclose(actual[actual.size // 2 :][:2], expected, atol=0.02)


def test_scan_finds_a_planted_subhalo_in_an_off_centre_image(true_lens, tmp_path, monkeypatch):
    (halo,) = HaloModel(GEOMETRY, "200c").haloes(5e9, 0.55, 0.75, concentration=25)
    observation = simulate_observation(true_lens + halo)
    file = tmp_path / "lens.fits"
    planes = observation.image[4:], observation.sigma[4:], observation.psf
    for name, plane in zip(("SCI", "ERR", "PSF"), planes):
        fits.append(file, plane, fits.Header({"EXTNAME": name}))
    monkeypatch.setattr(fit_module, "fit_image", fit_quickly)
    options = "--pixel-scale 0.04 --no-lens-light --centre 35 31 --z-lens 0.2 --z-source 0.6"
    arguments = ["scan", str(file), "--out", str(tmp_path / "out"), *options.split()]
    result = CliRunner().invoke(cli.app, [*arguments, "--workers", "1"], catch_exceptions=False)
    assert "detected, with" in result.output

    subhalo = json.loads((tmp_path / "out" / "summary.json").read_text())["subhalo"]
    assert subhalo["detected"] is True
    assert subhalo["log_bayes_factor"] > 5
    assert subhalo["residual_p_value"] > 0.001
    assert np.hypot(subhalo["x"] - 0.55, subhalo["y"] - (0.75 - 2 * 0.04)) < 0.1
    integral, _ = integrate.quad(
        lambda r: r * halo.convergence(halo.x0 + r, halo.y0), 0, 1 / GEOMETRY.kpc_per_arcsec
    )
    expected_mass = 2 * np.pi * integral * GEOMETRY.critical_density
    assert subhalo["mass_within_1kpc"] == pytest.approx(expected_mass, rel=0.3)
    with fits.open(tmp_path / "out" / "sensitivity.fits") as hdus:
        significance = hdus["SIGNIFICANCE"].data
        assert hdus[0].data.shape == significance.shape == (67, 71)
        assert not (hdus[0].data < hdus["DETECTION"].data).any()
        row, column = np.unravel_index(np.nanargmax(significance), significance.shape)
    assert np.hypot(column - 35 - 0.55 / 0.04, row - 31 - 0.75 / 0.04) < 4
    assert (tmp_path / "out" / "scan.png").exists()


def test_scan_without_redshifts_is_refused(tmp_path):
    with pytest.raises(InputError, match="scan needs --z-lens and --z-source"):
        CliRunner().invoke(
            cli.app, ["scan", "a.fits", "--out", str(tmp_path)], catch_exceptions=False
        )
