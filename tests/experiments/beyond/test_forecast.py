"""The forecast, against closed forms and against the estimator that it describes."""

from dataclasses import fields

import numpy as np
import pytest
from scipy.stats import binom, norm

from lensutils import Geometry
from lensutils.errors import InputError
from lensutils.experiments.beyond import ForecastExperiment, ForecastLens
from lensutils.experiments.beyond.forecast_experiment import STEPS, ForecastSample
from lensutils.experiments.beyond.forecast_information import (
    TESTS,
    PopulationTest,
    compute_gaussian_information,
    favour_truth,
    fit_log_ratio,
    measure_information,
)
from lensutils.mocks import get_instrument
from lensutils.modelling.substructure import NO_NUISANCES, ResidualPower, make_enzi_population
from lensutils.modelling.substructure.power_statistic import MODE_COUNT, PowerStatistic
from lensutils.workflow import Project


def test_information_of_shifted_gaussians_is_half_their_squared_distance():
    training, held_out = np.random.default_rng(0).normal([[0], [0.5]], 1, (2, 2, 20_000))
    actual = favour_truth(fit_log_ratio(training)(held_out)).mean()
    assert actual == pytest.approx(0.5**2 / 2, rel=0.15)


def test_gaussian_information_is_the_mean_of_both_divergences():
    """Each halo moves one mode, whose variance is 1 + f_sub × rate."""
    rates = np.linspace(300, 1, MODE_COUNT)
    identity = np.eye(MODE_COUNT)
    statistic = PowerStatistic(identity, rates, 0 * rates + 1e9, 0 * rates, identity)
    x = np.linspace(-30, 30, 2001)[:, None]
    sparse, dense = (norm.pdf(x, 0, np.sqrt(1 + f_sub * rates)) for f_sub in (0.005, 0.02))
    expected = np.trapezoid((dense - sparse) * np.log(dense / sparse), x, axis=0).sum() / 2
    assert compute_gaussian_information(statistic, TESTS["abundance"]) == pytest.approx(expected)


def test_warm_dark_matter_removes_only_light_subhaloes():
    """Lovell (2020): far below the half-mode mass the ratio is (m / 4.2 M_hm)^0.5."""
    actual = TESTS["warm"].compute_survival(np.array([4.2e5, 4.2e9, 1e13]))
    assert actual == pytest.approx([0.01, 2**-0.2, 1], rel=1e-4)


def test_forecast_predicts_the_likelihood_of_explicit_populations():
    fit = ForecastLens(1, get_instrument("hst", 0.06), source_magnitude=22.5).simulate_fit()
    population = make_enzi_population(fit, Geometry(0.2, 0.6))
    rng = np.random.default_rng(0)
    power = ResidualPower(fit, population, rng, priors=NO_NUISANCES)
    source = power.source

    def draw_log_ratio(f_sub):
        deflection = np.array(population.draw(f_sub, rng).deflection(source.x, source.y))
        data = power.draw_noise(rng) + source.compute_response(deflection)
        likelihood = power.compute_likelihood(data)
        return np.diff(np.interp([0.005, 0.02], likelihood.grid, likelihood.log_likelihood)).item()

    draws = favour_truth(np.array([[draw_log_ratio(f) for _ in range(120)] for f in (0.005, 0.02)]))
    error = draws.std() / np.sqrt(draws.size)
    result = measure_information(power, population, TESTS["abundance"], 2000, 60, rng)
    information = result["quantiles"].mean()
    assert 4 * error < information == pytest.approx(draws.mean(), abs=3 * error)
    assert result["control"] == pytest.approx(information, rel=0.3)
    assert abs(result["null"]) < 0.05 * information
    equal = measure_information(power, population, PopulationTest(0.02), 500, 1, rng)
    assert equal["quantiles"] == pytest.approx(0, abs=1e-6)


def test_sample_size_and_power_of_a_two_valued_ratio():
    """One lens in ten gives Δln L = 1, so 45 lenses reach 4.5 with a binomial probability."""
    sample = ForecastSample([{"warm/quantiles": np.tile(np.arange(10) == 9, (2, 1))}])
    assert sample.estimate_lens_count("warm").value == 45
    assert sample.compute_power("warm", 45) == pytest.approx(binom.sf(4, 45, 0.1), abs=0.05)


def test_each_step_changes_one_setting():
    lenses = list(STEPS.values())
    for before, after in zip(lenses, lenses[1:]):
        names = {f.name for f in fields(before) if vars(before)[f.name] != vars(after)[f.name]}
        assert len(names) == 1 or names == {"z_lens", "z_source"}
    assert ForecastLens() in lenses


def test_default_mocks_match_the_real_arcs():
    experiment = ForecastExperiment(Project("standard"))
    mocks = experiment.load_default_sample()
    for name in "total_signal_to_noise", "gradient_length":
        expected = np.median(experiment.slacs_lenses[name])
        assert np.median(mocks[name]) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    "arguments", [{"depth": 1e-3}, {"source_magnitude": 35}, {"z_lens": 0.599}]
)
def test_settings_beyond_the_limits_are_refused(arguments):
    with pytest.raises(InputError, match=f"{next(iter(arguments))}|too close"):
        ForecastLens(**arguments)
