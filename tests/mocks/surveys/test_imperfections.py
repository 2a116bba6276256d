from dataclasses import replace

import numpy as np
import pytest
from lenstronomy.LensModel.lens_model import LensModel
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.special import gammainc, gammaincinv

from lensutils.errors import InputError
from lensutils.imaging.observation import make_pixel_grid
from lensutils.mocks.surveys.distributions import Normal
from lensutils.mocks.surveys.hubble import Hubble
from lensutils.mocks.surveys.imperfections import (
    IMPERFECTION_SHIFTS,
    ImperfectHubble,
    ImperfectLsst,
)
from lensutils.mocks.surveys.lsst import FIDUCIAL, Lsst
from lensutils.physics.filipp_subhaloes import HALO_MODEL
from lensutils.studies.exchange import simulate

LSST = ImperfectLsst().at(*FIDUCIAL)
HUBBLE = ImperfectHubble()
BLANK = replace(LSST.at(0.001, -0.9), magnitude=Normal(40, 0))


@pytest.mark.parametrize("name", IMPERFECTION_SHIFTS)
@pytest.mark.parametrize(
    ("nominal", "imperfect"), [(Lsst().at(*FIDUCIAL), LSST), (Hubble(), HUBBLE)]
)
def test_a_shift_vanishes_at_zero_amplitude_and_acts_at_one(nominal, imperfect, name):
    unshifted, at_zero, at_one = (
        variant.simulate(1, seed=3)["images"]
        for variant in (nominal, imperfect.shifted(name, 0), imperfect.shifted(name))
    )
    assert_array_equal(at_zero, unshifted)
    assert np.abs(at_one - unshifted).max() > 0.05 * nominal.variance**0.5


def test_wider_psf_adds_its_variance_to_a_gaussian_source():
    """Variances add under convolution."""
    moments = []
    for camera in LSST.camera, LSST.shifted("psf").camera:
        image = camera.integrate_brightness(
            np.exp(-(camera.ray_grid**2).sum(axis=0) / (2 * 0.3**2))
        )
        moments.append(np.average(make_pixel_grid((64, 64), 0.2)[0] ** 2, weights=image))
    assert np.diff(moments)[0] == pytest.approx((1.02**2 - 1) * (0.87 / 2.35482) ** 2, rel=0.01)


def test_noise_correlation_matches_bilinear_resampling():
    expected = quad(lambda t: t * (1 - t), 0, 1)[0] / quad(lambda t: t**2 + (1 - t) ** 2, 0, 1)[0]
    noise = BLANK.shifted("correlated_noise").simulate(50)["images"] / LSST.variance**0.5
    lags = (0, 0), (0, 1), (1, 0), (1, 1), (0, 2)
    actual = [np.mean(noise[:, i:, j:] * noise[:, : 64 - i, : 64 - j]) for i, j in lags]
    assert_allclose(actual, [1, expected, expected, expected**2, 0], atol=0.012)


def test_residual_light_follows_de_vaucouleurs_curve_of_growth():
    simulator = replace(BLANK, axis_ratio=Normal(1, 0)).shifted("lens_light")
    residual = simulator.noise_free(simulator.draw_system(0, 0))
    total = 10 ** (0.4 * (28.13 - 20.5)) * 6900
    inside = residual[np.hypot(*make_pixel_grid((64, 64), 0.2)) < 4].sum()
    assert inside == pytest.approx(0.01 * total * gammainc(8, gammaincinv(8, 0.5) * 4**0.25), 0.01)
    # The whole galaxy's photons were counted, so their shot noise remains.
    centre = simulator.simulate(300)["images"][:, 30:34, 30:34] - residual[30:34, 30:34]
    expected = LSST.variance + 100 * residual[30:34, 30:34].mean()
    assert expected > 1.3 * LSST.variance and centre.var() == pytest.approx(expected, rel=0.06)


def test_residual_light_is_centred_on_the_lens():
    system = replace(HUBBLE, x0=Normal(0.3, 0)).shifted("lens_light").draw_system(0, 2)
    peak = np.reshape(make_pixel_grid((128, 128), 0.04), (2, -1))[:, system.foreground.argmax()]
    assert_allclose(peak, system.centre, atol=0.03)


@pytest.mark.parametrize("simulator", [LSST, HUBBLE])
def test_multipoles_match_lenstronomy(simulator):
    nominal, perturbed = (
        variant.draw_system(0, 1) for variant in (simulator, simulator.shifted("multipoles"))
    )
    parameters = {"a_m": 0.01 * nominal.truth["einstein_radius"]}
    parameters |= dict(zip(("center_x", "center_y"), nominal.centre))
    settings = [
        parameters | {"m": m, "phi_m": p.angle} for m, p in zip((3, 4), perturbed.host.parts[1:])
    ]
    x, y = np.random.default_rng(0).uniform(-2, 2, (2, 20))
    added = np.subtract(perturbed.host.deflection(x, y), nominal.host.deflection(x, y))
    assert_allclose(added, LensModel(2 * ["MULTIPOLE"]).alpha(x, y, settings), atol=1e-9)


@pytest.mark.parametrize("simulator", [LSST, HUBBLE])
def test_scattered_concentrations_keep_each_mass_and_tidal_radius(simulator):
    original, scattered = (
        variant.draw_system(0, 1).subhaloes for variant in (simulator, simulator.shifted("several"))
    )
    dex = np.log10(original.scale_radius / scattered.scale_radius)
    assert dex.std() == pytest.approx(0.15, abs=3 * 0.15 / (2 * dex.size) ** 0.5)
    assert_allclose(scattered.tau * scattered.scale_radius, original.tau * original.scale_radius)
    for kappa_s, radius, mass in zip(scattered.kappa_s[:5], scattered.scale_radius, scattered.mass):
        enclosed_mass = quad(lambda u: u / (1 + u) ** 2, 0, HALO_MODEL.radius(mass) / radius)[0]
        unit = 4 * np.pi * kappa_s * radius**2 * HALO_MODEL.geometry.critical_density
        assert unit * enclosed_mass == pytest.approx(mass, rel=1e-6)


def test_combined_imperfections_agree_with_a_direct_sum():
    simulator = LSST.shifted("several")
    system = simulator.draw_system(0, 0)
    error = simulator.noise_free(system) - simulator.direct_sum(system)
    assert (error**2).sum() / simulator.variance < 1


@pytest.mark.parametrize(("kind", "simulator"), [("nre", ImperfectLsst()), ("snpe", HUBBLE)])
def test_simulate_accepts_imperfection_shifts(kind, simulator):
    actual = simulate(kind, 1, shift="several", amplitude=0.5, workers=1)["images"]
    assert_array_equal(actual, simulator.shifted("several", 0.5).simulate(1)["images"])


@pytest.mark.parametrize(
    "settings", [{"correlation": 0.6}, {"psf_error": -1}, {"lens_light": np.nan}]
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(InputError, match=f"`{next(iter(settings))}` must be"):
        ImperfectLsst(**settings)
