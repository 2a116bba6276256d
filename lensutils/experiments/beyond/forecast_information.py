r"""How well one lens tells two populations of subhaloes apart, by the estimator of `infer_f_sub`.

In each test, the sparser population is the denser one with some of its haloes removed at random.
Both are simulated with the same common haloes, and with the same noise in both signs (antithetic
sampling), so that a small difference between them is not lost in Monte Carlo noise.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lensutils.modelling.substructure.power_statistic import (
    MODE_COUNT,
    PowerStatistic,
    SummaryDensity,
)
from lensutils.modelling.substructure.residual_power import ResidualPower
from lensutils.physics.lens import Array
from lensutils.physics.subhaloes import EnziPopulation, Subhaloes

QUANTILE_COUNT = 100  # equally probable values that represent a distribution of Δln L
_NODE_COUNT = 100  # summaries at which the likelihood ratio is tabulated
_CONTROL_NOISE_COUNT = 50  # draws of the noise for each population of explicit haloes

LogRatio = Callable[[Array], Array]


@dataclass(frozen=True)
class PopulationTest:
    """Cold dark matter with `f_sub`, against a population with fewer subhaloes.

    Parameters
    ----------
    f_sub : of the denser population.
    ratio : of the sparser population's abundance to the denser one's, at high masses.
    half_mode_mass : of the sparser population, in Msun; 0 is cold dark matter.
    """

    f_sub: float
    ratio: float = 1.0
    half_mode_mass: float = 0.0

    def compute_survival(self, mass: Array) -> Array:
        """Evaluate the sparser mass function over the denser, with Lovell's (2020) subhalo fit.

        Parameters
        ----------
        mass : halo masses, in Msun.

        Returns
        -------
        The probability that each halo is in both populations.
        """
        return self.ratio * (1 + (4.2 * self.half_mode_mass / mass) ** 2.5) ** -0.2


TESTS = {
    "abundance": PopulationTest(0.02, ratio=0.25),
    "warm": PopulationTest(0.01, half_mode_mass=1e9),
}


def simulate_summaries(
    statistic: PowerStatistic, test: PopulationTest, count: int, rng: np.random.Generator
) -> Array:
    """Return 2 × `count` summaries of the sparser population, the denser, and the denser again."""
    common_rates = statistic.rates * test.compute_survival(statistic.masses)
    (noise, common), (other_noise, extra) = (
        statistic.simulate_amplitudes([0, test.f_sub], count, rng, rates)
        for rates in (common_rates, statistic.rates - common_rates)
    )
    extra = extra - other_noise
    signals = common - noise + np.array([0 * extra, extra, np.roll(extra, 1, axis=0)])
    return _summarise_with_noise(statistic, signals, noise)


def fit_log_ratio(summaries: Array) -> LogRatio:
    """Return ln L of the denser population minus that of the sparser, as a function of summary."""
    density = SummaryDensity(summaries)
    levels = (1 - np.cos(np.linspace(0, np.pi, _NODE_COUNT))) / 2  # denser in the tails
    nodes = np.quantile(summaries, levels)
    sparse, dense = np.transpose([density(node) for node in nodes])
    return lambda values: np.interp(values, nodes, dense - sparse)


def favour_truth(log_ratios: Array) -> Array:
    """Convert log ratios for (sparser, denser) data to Δln L in favour of the true population."""
    return np.array([-log_ratios[0], log_ratios[1]])


def measure_information(
    power: ResidualPower,
    population: EnziPopulation,
    test: PopulationTest,
    simulation_count: int,
    control_count: int,
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Return the distribution of Δln L for each truth, its controls and its Gaussian mean.

    The ratio is fitted to one set of simulations and evaluated on another. "null" repeats that with
    the denser population as both hypotheses. "control" is the mean Δln L for explicit haloes.
    """
    statistic = power.statistic
    training, held_out = (
        simulate_summaries(statistic, test, simulation_count, rng) for _ in range(2)
    )
    log_ratio = fit_log_ratio(training[:2])
    values = np.sort(favour_truth(log_ratio(held_out[:2])))
    control = [_simulate_explicitly(power, population, test, rng) for _ in range(control_count)]
    return {
        "quantiles": values.reshape(2, QUANTILE_COUNT, -1).mean(axis=-1).astype(np.float32),
        "null": favour_truth(fit_log_ratio(training[1:])(held_out[1:])).mean(),
        "control": favour_truth(log_ratio(np.hstack(control))).mean(),
        "gaussian": compute_gaussian_information(statistic, test),
    }


def compute_gaussian_information(statistic: PowerStatistic, test: PopulationTest) -> Array:
    """Return the mean Δln L that a Gaussian signal with the same covariance would give."""
    noise = statistic.noise_factor.T @ statistic.noise_factor
    sparse, dense = (
        noise + test.f_sub * (statistic.signals.T * statistic.rates * weights) @ statistic.signals
        for weights in (test.compute_survival(statistic.masses), 1)
    )
    return np.trace((np.linalg.inv(sparse) - np.linalg.inv(dense)) @ (dense - sparse)) / 4


def _simulate_explicitly(
    power: ResidualPower, population: EnziPopulation, test: PopulationTest, rng: np.random.Generator
) -> Array:
    """Return summaries of both populations from individually drawn haloes, without the library."""
    haloes = population.draw(test.f_sub, rng)
    is_common = rng.random(len(haloes)) < test.compute_survival(haloes.mass)
    fields = np.array([haloes.kappa_s, haloes.scale_radius, haloes.x0, haloes.y0])
    source = power.source
    common, extra = (
        source.compute_response(np.array(Subhaloes(*part).deflection(source.x, source.y)))
        for part in (fields[:, is_common], fields[:, ~is_common])
    )
    signals = np.array([common, common + extra]) @ power.modes
    noise = rng.standard_normal((_CONTROL_NOISE_COUNT, MODE_COUNT)) @ power.statistic.noise_factor
    return _summarise_with_noise(power.statistic, signals[:, None], noise)


def _summarise_with_noise(statistic: PowerStatistic, signals: Array, noise: Array) -> Array:
    return np.hstack([statistic.compute_summary(signals + sign * noise) for sign in (1, -1)])
