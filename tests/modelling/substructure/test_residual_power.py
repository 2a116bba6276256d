import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from lensutils import (
    Geometry,
    InputError,
    MassSheet,
    Multipole,
    Observation,
    Shear,
    combine,
    infer_f_sub,
    observe,
)
from lensutils.imaging.psf import make_wfc3_psf
from lensutils.inference.abc import draw_from_mixture
from lensutils.mocks.galaxies import clumpy_galaxy
from lensutils.modelling.posterior import PointEstimate
from lensutils.modelling.substructure import (
    NO_NUISANCES,
    NuisancePriors,
    ResidualPower,
    make_enzi_population,
)
from lensutils.modelling.substructure.accept_half import (
    _fit_compensation,
    accept_half,
    iterate_accept_half,
)
from lensutils.modelling.substructure.linearised_fit import LinearisedFit
from lensutils.modelling.substructure.power_statistic import PowerStatistic
from lensutils.modelling.substructure.spline_fit import convert_fit, measure_correlation

GEOMETRY = Geometry(0.2, 0.6)


@pytest.fixture(scope="module")
def population(blind_fit):
    return make_enzi_population(blind_fit, GEOMETRY)


@pytest.fixture(scope="module")
def power(blind_fit, population):
    return ResidualPower(blind_fit, population, np.random.default_rng(0))


def test_library_matches_the_count_and_mass_of_the_population(population):
    haloes, rates = population.library(np.random.default_rng(0).random((400_000, 3)))
    expected_mass = population.side**2 * GEOMETRY.critical_density
    assert rates @ haloes.mass == pytest.approx(expected_mass, rel=0.02)
    is_heavy = population.draw(10.0, np.random.default_rng(1)).mass > 1e8
    assert rates[haloes.mass > 1e8].sum() == pytest.approx(is_heavy.sum() / 10, rel=0.05)


def test_clumpy_source_and_smooth_lens_leave_no_power_in_the_modes(power, quad):
    observation = quad.observation
    noise = ((observation.image - quad.noise_free) / observation.sigma)[
        power.source.psf.observation.mask
    ]
    noise_free = power.source.data - noise
    assert noise_free @ noise_free > 50_000
    # Noise alone scatters the power in 40 modes by 9.
    assert ((noise_free @ power.modes) ** 2).sum() < 4


def test_response_matches_that_of_the_true_source(power, quad, true_lens):
    source = power.source
    multipole = Multipole(5, 0.002, 0.3, 0.9)
    x, y = quad.observation.grid
    change = np.subtract(
        *(quad.source.brightness(*lens.trace(x, y)) for lens in (true_lens + multipole, true_lens))
    )
    expected = ndimage.convolve(change, quad.observation.psf) * 0.04**2 / quad.observation.sigma
    actual = source.compute_response(np.array(multipole.deflection(source.x, source.y)))
    assert expected[source.psf.observation.mask] @ actual / (actual @ actual) == pytest.approx(
        1, abs=0.15
    )


@pytest.mark.parametrize("f_sub", [0.0, 0.04, 0.2])
def test_f_sub_of_complete_populations_is_recovered(power, population, f_sub):
    """The populations are summed halo by halo, independently of the library."""
    source = power.source
    rng = np.random.default_rng(4)

    def simulate_likelihood():
        deflection = np.array(population.draw(f_sub, rng).deflection(source.x, source.y))
        return power.compute_likelihood(power.draw_noise(rng) + source.compute_response(deflection))

    joint = combine(simulate_likelihood() for _ in range(60 if f_sub > 0.1 else 300))
    if f_sub:
        assert joint.limit(0.5) == pytest.approx(f_sub, rel=0.25)
    else:
        assert joint.limit(0.95) < 6e-3
    assert joint.status == ("detection" if f_sub else "upper limit")


def test_simulated_amplitudes_have_the_moments_of_campbells_theorem():
    rng = np.random.default_rng(0)
    signals = rng.standard_normal((500, 40)) * rng.lognormal(0, 0.5, (500, 1))
    rates = rng.uniform(0, 2, 500)
    statistic = PowerStatistic(signals, rates, np.ones(500), rates @ signals, np.eye(40))
    *_, amplitudes = statistic.simulate_amplitudes([0.001, 0.01, 0.1], 20_000, rng)
    expected = np.eye(40) + 0.1 * signals.T * rates @ signals
    assert_allclose(amplitudes.mean(axis=0), 0.1 * rates @ signals, atol=0.3)
    assert_allclose(np.cov(amplitudes.T), expected, atol=0.05 * expected.max())


def test_multipoles_and_a_wrong_psf_are_subhaloes_only_without_their_priors(blind_fit, true_lens):
    rng = np.random.default_rng(0)
    lens = true_lens + Multipole(3, 0.01, 0.4, 0.9) + Multipole(4, 0.01, 1.1, 0.9)
    source = clumpy_galaxy(rng).shifted(0.06, -0.03)
    mock = observe(lens, source, rng, side=76, peak_signal_to_noise=75).observation
    psf = make_wfc3_psf(blur_sigma=0.02).sample_kernel()
    observation = Observation(mock.image, mock.sigma, psf, mock.pixel_scale)
    fit = PointEstimate(observation, blind_fit.model, blind_fit.best)
    assert infer_f_sub(fit, GEOMETRY).significance < 2.5
    assert infer_f_sub(fit, GEOMETRY, priors=NO_NUISANCES).significance > 4


@pytest.mark.parametrize(("taps", "expected"), [([1.0], 0.0), ([0.17, 0.97, 0.17], 0.33)])
def test_correlation_is_measured_beside_the_arcs(quad, taps, expected):
    """The correlation of neighbours is 2ab / (b² + 2a²) for the taps (a, b, a)."""
    noise = np.random.default_rng(0).standard_normal((120, 120))
    values = np.pad(quad.noise_free / quad.observation.sigma, 22)
    values += ndimage.convolve(noise, np.outer(taps, taps))
    actual = measure_correlation(values, np.ones(values.shape, bool))
    assert actual.sum() == pytest.approx(1 + 2 * expected + 2 * expected**4, abs=0.05)


def test_noise_covariance_matches_that_of_correlated_draws(blind_fit):
    taps = np.array([0.17, 0.97, 0.17])
    estimate, autocovariance = convert_fit(blind_fit, np.convolve(taps, taps) / (taps @ taps))
    source = LinearisedFit(estimate, ["einstein_radius"], autocovariance)
    rng = np.random.default_rng(0)
    modes = np.linalg.qr(rng.standard_normal((source.data.size, 4))).Q
    observation = source.psf.observation
    draws = ndimage.convolve(rng.standard_normal((1000, 76, 76)), np.outer(taps, taps)[None])
    draws = (draws * blind_fit.observation.sigma / observation.sigma)[:, observation.mask]
    assert_allclose(source.compute_noise_covariance(modes), np.cov((draws @ modes).T), atol=0.05)


def test_invalid_priors_are_refused(blind_fit):
    with pytest.raises(InputError, match="`psf`"):
        NuisancePriors(psf=-0.1)
    with pytest.raises(InputError, match="`priors`"):
        infer_f_sub(blind_fit, GEOMETRY, priors={"psf": 0.1})


def test_acceptance_criterion_prefers_few_subhaloes(blind_fit, population):
    for ranking in accept_half(blind_fit, population, 200, np.random.default_rng(0)):
        assert ranking.counts.mean() == pytest.approx(ranking.rate * 0.1 / 3, rel=0.02)
        assert ranking.counts[:100].mean() < 0.5 * ranking.counts[100:].mean()


def test_iterated_criterion_keeps_the_lens_and_prefers_few_subhaloes(
    blind_fit, population, monkeypatch
):
    proposals = []

    def record_proposal(prior, proposal, *arguments):
        proposals.append(proposal)
        return draw_from_mixture(prior, proposal, *arguments)

    target = "lensutils.modelling.substructure.accept_half.draw_from_mixture"
    monkeypatch.setattr(target, record_proposal)
    ranking = iterate_accept_half(blind_fit, population, 3, 80, np.random.default_rng(0))
    radii = [proposal.mean[0] for proposal in proposals]
    assert len(set(radii)) == 3 and radii == pytest.approx([0.9] * 3, abs=0.01)
    assert proposals[-1].cholesky_factor[0, 0] < 0.01
    assert ranking.counts.mean() == pytest.approx(ranking.rate * 0.1 / 3, rel=0.02)
    accepted, rejected = np.array_split(ranking.counts, 2)
    assert accepted.mean() < 0.7 * rejected.mean()


def test_mass_sheet_and_shear_are_cancelled_exactly():
    lens = MassSheet(0.03) + Shear(0.02, 2.1)
    x, y = np.random.default_rng(0).random((2, 30))
    assert_allclose((lens + _fit_compensation(lens, x, y)).deflection(x, y), 0, atol=1e-12)


def test_mass_sheet_factor_of_a_steeper_lens_is_recovered(blind_fit, power):
    """A coreless power law has 1 − κ = (slope − 1) / 2 at its ring."""
    model = blind_fit.model
    point = model.stack_coordinates(power.estimate.model.split_coordinates(power.estimate.point))
    index = model.get_index("effective_slope")
    host = PointEstimate(blind_fit.observation, model, point)
    biased = point + 0.2 * (np.arange(point.size) == index)
    source = power.source
    scale = (point[index] - 1) / (biased[index] - 1)
    rays = [
        np.array(lens.trace(source.x, source.y)) for lens in (host.lens, model.make_lens(biased))
    ]
    data = source.compute_response(rays[0] - scale * rays[1])
    posterior = power.mass_sheet_posterior
    weights = posterior.compute_weights(data, 1e-3)
    assert np.exp(weights @ posterior.log_sheet_factors) == pytest.approx(1 / scale, rel=0.05)
