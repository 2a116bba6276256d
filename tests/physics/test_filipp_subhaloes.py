import numpy as np
import pytest
from astropy import constants, units
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import poisson

from lensutils.physics import filipp_subhaloes as filipp
from lensutils.physics.filipp_subhaloes import (
    GEOMETRY,
    HostFractionPopulation,
    Latents,
    NumberDensityPopulation,
    PeakHeightRelation,
)
from lensutils.physics.nfw import compute_total_mass

PRIOR = np.array([filipp.F_SUB_PRIOR, filipp.BETA_PRIOR])


def draw_latents(einstein_radius, f_sub, beta, lens_count, rng):
    population = HostFractionPopulation(einstein_radius, beta)
    rows = [population.compute_latents(population.draw(f_sub, rng)) for _ in range(lens_count)]
    return Latents(np.array(rows))


def test_host_mass_follows_from_the_isothermal_einstein_radius():
    cosmology = GEOMETRY.cosmology
    lens, source = cosmology.comoving_distance([0.5, 1.5])
    angle = 4 * np.pi * (250 * units.km / units.s / constants.c) ** 2 * (source - lens) / source
    radius = (angle * units.rad).to_value(units.arcsec)
    assert HostFractionPopulation(radius, beta=-1).host_mass == pytest.approx(
        10 ** (12.09 + 3.48 * np.log10(2.5)), rel=1e-4
    )


def test_drawn_mass_is_f_sub_times_the_host_mass_in_the_disc():
    rng = np.random.default_rng(0)
    population = HostFractionPopulation(1.2, beta=-1.2)
    draws = [population.draw(0.1, rng) for _ in range(400)]
    mean_mass = np.mean([haloes.mass.sum() for haloes in draws])
    assert mean_mass == pytest.approx(0.1 * population.mass_in_disc, rel=0.05)
    assert np.mean(draws[0].x0 ** 2 + draws[0].y0 ** 2) == pytest.approx(2.4**2 / 2, rel=0.05)


def test_truncation_preserves_the_density_or_the_mass():
    def draw_haloes(**truncation):
        return HostFractionPopulation(1.2, -0.9, **truncation).draw(0.05, np.random.default_rng(1))

    untruncated = draw_haloes()
    assert_allclose(draw_haloes(inverse_tau=0.2).kappa_s, untruncated.kappa_s)
    haloes = draw_haloes(inverse_tau=0.2, mass_conservation=1)
    total_mass = 4 * np.pi * haloes.kappa_s * haloes.scale_radius**2 * compute_total_mass(5.0)
    assert_allclose(total_mass * GEOMETRY.critical_density, untruncated.mass)


def test_joint_ratio_is_that_of_poisson_counts_and_power_law_masses():
    """The densities are normalised by quadrature."""
    population = HostFractionPopulation(1.1, beta=-0.8)
    haloes = population.draw(0.03, np.random.default_rng(2))
    latents = Latents(population.compute_latents(haloes)[None])

    def compute_log_likelihood(f_sub, beta):
        limits = np.log([1e7, 0.01 * population.host_mass])
        number, mass = (
            quad(lambda u, p=p: np.exp(p * u), *limits, epsabs=0)[0] for p in (beta, beta + 1)
        )
        count_term = poisson.logpmf(len(haloes), f_sub * population.mass_in_disc * number / mass)
        return count_term + np.log(haloes.mass ** (beta - 1) / number).sum()

    at_truth = compute_log_likelihood(0.03, -0.8)
    actual = latents.compute_log_ratio(np.array([[0.03, 0.05]]), np.array([[-0.8, -0.7]]))[0]
    expected = at_truth - compute_log_likelihood(0.05, -0.7)
    assert actual[0] - actual[1] == pytest.approx(expected, abs=1e-6)
    stepped = [compute_log_likelihood(0.03 + 1e-7, -0.8), compute_log_likelihood(0.03, -0.8 + 1e-7)]
    score = latents.compute_score(np.array([[0.03]]), np.array([[-0.8]]))[0, 0]
    assert_allclose(score, (stepped - at_truth) / 1e-7, rtol=2e-3)


@pytest.mark.parametrize("theta", [(0.002, -0.55), (0.05, -1.0), (0.19, -1.45)])
def test_joint_ratio_averages_to_one_over_the_prior(theta):
    latents = draw_latents(1.3, *theta, lens_count=1, rng=np.random.default_rng(3))
    f_sub, beta = np.meshgrid(*(np.linspace(*limits, 2001)[1::2] for limits in PRIOR))
    ratio = np.exp(latents.compute_log_ratio(f_sub.reshape(1, -1), beta.reshape(1, -1)))
    assert ratio.mean() == pytest.approx(1, abs=0.02)


def test_score_has_zero_mean():
    """The host is small, with few subhaloes, so that the average converges."""
    lens_count = 2000
    latents = draw_latents(
        0.25, f_sub=0.1, beta=-1.0, lens_count=lens_count, rng=np.random.default_rng(4)
    )
    shape = lens_count, 1
    score = latents.compute_score(np.full(shape, 0.1), np.full(shape, -1.0))[:, 0]
    assert (np.abs(score.mean(axis=0)) < 3.5 * score.std(axis=0) / lens_count**0.5).all()


def test_peak_height_follows_a_cold_dark_matter_spectrum():
    """σ(m) from the transfer function of Bardeen et al., and the growth by quadrature."""
    cosmology = GEOMETRY.cosmology
    k = np.geomspace(1e-3, 1e4, 20_000)
    q = k / (cosmology.Om0 * cosmology.h**2 * np.exp(-cosmology.Ob0 * (1 + 1.16 / cosmology.Om0)))
    series = 1 + 3.89 * q + (16.1 * q) ** 2 + (5.46 * q) ** 3 + (6.71 * q) ** 4
    power = k**3.966 * (np.log1p(2.34 * q) / q) ** 2 / np.sqrt(series)
    density = cosmology.Om0 * cosmology.critical_density0.to_value(units.Msun / units.Mpc**3)
    masses = np.array([1e8, 7e7, 1e9, 1e10])
    x = k * np.cbrt(masses / (4 / 3 * np.pi * density))[:, None]
    sigma = np.sqrt((power * ((np.sin(x) - x * np.cos(x)) / x**3) ** 2).sum(axis=1))
    lens_growth, present_growth = (
        cosmology.efunc(z) * quad(lambda u: (1 + u) / cosmology.efunc(u) ** 3, z, 300)[0]
        for z in (0.5, 0)
    )
    assert_allclose(
        filipp.compute_peak_height_ratio(masses),
        sigma[0] / sigma * present_growth / lens_growth,
        rtol=0.03,
    )


def test_number_density_gives_the_count_and_none_below_zero():
    rng = np.random.default_rng(5)
    population = NumberDensityPopulation(slope=-2.0, radius=3.0, relation=PeakHeightRelation())
    haloes = population.draw(0.2, rng)
    area = np.pi * (3.0 * GEOMETRY.kpc_per_arcsec) ** 2
    assert len(haloes) == pytest.approx(0.2 * area * (1e10 / 7e7 - 1), rel=0.02)
    # A halo lies between its projected radius and the host's, 370 kpc.
    tidal_radius = haloes.tau * haloes.scale_radius * GEOMETRY.kpc_per_arcsec
    distance = 50 * (tidal_radius / 1.4 / np.cbrt(haloes.mass / 1e7)) ** 1.5
    assert (np.hypot(haloes.x0, haloes.y0) * GEOMETRY.kpc_per_arcsec < distance + 1e-6).all()
    assert 350 < distance.max() < 390
    assert len(population.draw(-1e-3, rng)) == 0


def test_drawn_haloes_equal_those_of_the_halo_model():
    haloes = HostFractionPopulation(1.2, -0.9, inverse_tau=0.2).draw(0.05, np.random.default_rng(0))
    concentration = filipp.compute_field_concentration(haloes.mass)
    expected = filipp.HALO_MODEL.haloes(
        haloes.mass, concentration=concentration, tau=5, keep="density"
    )
    for name in "kappa_s", "scale_radius", "tau":
        assert_allclose(getattr(haloes, name), getattr(expected, name), rtol=1e-12)
