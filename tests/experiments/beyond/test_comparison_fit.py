from dataclasses import replace

import numpy as np
import pytest
from astropy import constants, units
from astropy.cosmology import Planck18
from scipy.integrate import dblquad

from lensutils import PowerLaw, combine
from lensutils.experiments.beyond.comparison_evaluation import CustomHostHubble
from lensutils.experiments.beyond.comparison_fit import fit_point_estimate, make_observation
from lensutils.experiments.beyond.comparison_population import (
    TidalPopulation,
    compute_f_sub_per_sigma_sub,
)
from lensutils.mocks.surveys.distributions import Normal
from lensutils.mocks.surveys.hubble import CAMERA, Hubble
from lensutils.modelling.substructure import ResidualPower


@pytest.fixture(scope="module")
def mock():
    return Hubble(sigma_sub=Normal(0, 0)).shifted("blobs").simulate([4], seed=3)


@pytest.fixture(scope="module")
def estimate(mock):
    return fit_point_estimate(mock["images"][0])


def test_conversion_is_the_integral_of_equation_15():
    lens, source = Planck18.comoving_distance([0.5, 1.5])
    critical = constants.c**2 / (4 * np.pi * constants.G) * 1.5 * source / lens / (source - lens)
    mass = 1e10 * dblquad(lambda u, beta: u ** (beta + 1), -2.02, -1.92, 0.007, 1)[0] / 0.1
    expected = mass / critical.to_value(units.Msun / units.kpc**2)
    assert compute_f_sub_per_sigma_sub() == pytest.approx(expected, rel=1e-3)


def test_population_matches_the_count_and_lensing_strength_of_the_simulator():
    def compute_counts(haloes):
        return np.ones(len(haloes))

    def compute_strengths(haloes):
        return haloes.kappa_s * haloes.scale_radius**2 * haloes.tau

    simulator = Hubble(sigma_sub=Normal(3e-3, 0), einstein_radius=Normal(0.9, 0), members=(0,))
    realisations = [simulator.draw_system(1, index).subhaloes for index in range(300)]
    population = TidalPopulation(2.7, (0.3, -0.1))
    f_sub = 3e-3 * compute_f_sub_per_sigma_sub()
    rng = np.random.default_rng(0)
    library, rates = population.library(rng.random((200_000, 3)))
    dense = population.draw(300 * f_sub, rng)
    for measure in compute_counts, compute_strengths:
        expected = np.mean([measure(haloes).sum() for haloes in realisations])
        assert f_sub * rates @ measure(library) == pytest.approx(expected, rel=0.05)
        assert measure(dense).sum() / 300 == pytest.approx(expected, rel=0.05)
    # A quarter of a disc lies within half its radius.
    is_inner = np.hypot(library.x0 - 0.3, library.y0 + 0.1) < 1.35
    assert rates @ is_inner / rates.sum() == pytest.approx(0.25, abs=0.01)


def test_sigma_sub_of_the_simulator_is_recovered(estimate):
    """Its subhaloes are summed in full. The tolerance is 3σ: 300 lenses scatter by about 7%."""
    rng = np.random.default_rng(0)
    power = ResidualPower(estimate, TidalPopulation(3.3), rng)
    source = power.source
    centred = Hubble(x0=Normal(0, 0), y0=Normal(0, 0))
    simulator = replace(
        centred, sigma_sub=Normal(1.5e-3, 0), einstein_radius=Normal(1.1, 0), members=(0,)
    )

    def simulate_likelihood(index):
        deflection = simulator.draw_system(2, index).subhaloes.deflection(source.x, source.y)
        return power.compute_likelihood(
            power.draw_noise(rng) + source.compute_response(np.array(deflection))
        )

    f_sub = combine(map(simulate_likelihood, range(300))).limit(0.5)
    assert f_sub / compute_f_sub_per_sigma_sub() == pytest.approx(1.5e-3, rel=0.2)


def test_blind_fit_finds_a_lens_whose_source_has_blobs(mock, estimate):
    for name, tolerance in ("einstein_radius", 0.005), ("slope", 0.08), ("x0", 0.005):
        assert estimate.parameters[name] == pytest.approx(mock[name][0], abs=tolerance)


def test_blind_fit_finds_a_lens_far_from_the_centre():
    simulator = Hubble(sigma_sub=Normal(0, 0), x0=Normal(0.45, 0), y0=Normal(-0.3, 0))
    parameters = fit_point_estimate(simulator.simulate([0])["images"][0], max_steps=2).parameters
    assert (parameters["x0"], parameters["y0"]) == pytest.approx((0.45, -0.3), abs=0.01)


@pytest.mark.xfail(strict=True, reason="the blind fit overestimates this lens's core 2.6 times")
def test_core_is_recovered():
    host = PowerLaw.from_einstein_radius(2.2, slope=2.2, axis_ratio=0.8, angle=0.4, core=0.7)
    mock = CustomHostHubble(sigma_sub=Normal(0, 0), host=host).simulate([1], seed=3)
    estimate = fit_point_estimate(mock["images"][0])
    assert estimate.parameters["core"] == pytest.approx(
        0.7 * mock["einstein_radius"][0] / 2.2, rel=0.1
    )


def test_kernel_matches_the_blur_of_the_camera():
    def compute_brightness(x, y):
        return 1e6 * np.exp(-((x - 0.31) ** 2 + y**2 / 2) / (2 * 0.08**2))

    image = CAMERA.integrate_brightness(compute_brightness(*CAMERA.ray_grid))
    observation = make_observation(image, np.ones(image.shape, bool))
    unblurred = compute_brightness(*observation.grid) * CAMERA.pixel_scale**2
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(unblurred, 1), (3, 3))
    assert np.abs(np.tensordot(windows, observation.psf) - image).max() < 0.003 * image.max()
    assert np.abs(unblurred - image).max() > 0.03 * image.max()
