"""Small fixed problems on which the samplers and the f_sub estimators are checked for changes.

The Delaunay evidence is discontinuous, which amplifies rounding differences between CPUs. The
samplers therefore run on a smooth evidence, and the whole fit is checked only loosely.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lensutils.imaging.observation import Observation
from lensutils.inference.abc import AbcConfig, run_abc
from lensutils.inference.densities import Gaussian
from lensutils.inference.noisy_maximiser import maximise_noisy_density
from lensutils.mocks.hst import Mock, observe
from lensutils.modelling.fit import Budget, EvidenceFunction, Fit, fit_lens
from lensutils.modelling.macro_model import MacroModel
from lensutils.modelling.masks import make_arc_mask
from lensutils.modelling.mcmc import run_mcmc
from lensutils.modelling.method import AbcMethod
from lensutils.modelling.substructure.accept_half import accept_half, iterate_accept_half
from lensutils.modelling.substructure.residual_power import ResidualPower, make_enzi_population
from lensutils.physics.cosmology import Geometry
from lensutils.physics.lens import Array, Lens, make_circle
from lensutils.physics.light import Sersic

_GEOMETRY = Geometry(0.2, 0.6)
_TRUTH = {
    "einstein_radius": 0.5,
    "effective_slope": 2.0,
    "shape_cos": 0.05,
    "shape_sin": 0.03,
    "shear_cos": 0.02,
    "shear_sin": -0.02,
    "x0": 0.0,
    "y0": 0.0,
}
_DEFLECTION_SIGMA = 0.01  # arcsec


@dataclass(frozen=True)
class _SmoothInversion:
    """Replaces `Inversion` by a Gaussian likelihood of the deflections on two circles."""

    observation: Observation
    true_lens: Lens

    def log_evidence(self, lens: Lens, _strength: float) -> float:
        points = np.r_[make_circle(0.4)[::8], make_circle(0.7)[::8]]
        errors = np.subtract(
            lens.deflection(points.real, points.imag),
            self.true_lens.deflection(points.real, points.imag),
        )
        return -8 * float(np.mean(errors**2)) / _DEFLECTION_SIGMA**2


def make_check_problem(peak_signal_to_noise: float = 30.0) -> tuple[Fit, Mock]:
    """Return a fit with a smooth evidence and the true lens as its best point, and its mock."""
    rng = np.random.default_rng(0)
    model = MacroModel(_TRUTH["einstein_radius"], core=0.0)
    truth = model.stack_coordinates(_TRUTH)
    lens = model.make_lens(truth)
    source = Sersic(flux=1.0, half_light_radius=0.08, x0=0.03, y0=0.02)
    mock = observe(lens, source, rng, side=44, peak_signal_to_noise=peak_signal_to_noise)
    observation = mock.observation.with_mask(make_arc_mask(mock.observation))
    inversion: Any = _SmoothInversion(observation, lens)
    points = np.vstack([truth, rng.normal(truth, 0.003, (29, truth.size))])
    log_evidence = EvidenceFunction(inversion, model, 1.0)(points)
    return Fit(model, points, log_evidence, inversion, 1.0, log_evidence, failures=0), mock


def check_fit_algorithm() -> Array:
    """Run the maximiser and ABC on the smooth evidence, and `fit_lens` both ways on the mock."""
    fit, _ = make_check_problem()
    rng = np.random.default_rng(0)
    evidence = EvidenceFunction(fit.inversion, fit.model, fit.strength)
    start = Gaussian.from_points(fit.points + 0.01)
    proposal, _ = maximise_noisy_density(evidence, fit.model, start, rng, max_steps=2)
    config = AbcConfig(step_count=2, draw_count=60, min_accepted=15)
    steps = run_abc(evidence, fit.model, config, rng, proposal)
    budget = Budget(starts=4, ascent=3, first=replace(config, step_count=1), final=config)
    abc_fit = fit_lens(fit.observation, step=4, core=0.0, budget=budget, method=AbcMethod())
    radius, _, _ = abc_fit.interval("einstein_radius")
    default_fit = fit_lens(fit.observation, step=4, budget=budget)
    median, low, high = default_fit.interval("einstein_radius")
    means = np.r_[proposal.mean, steps[-1].points.mean(axis=0)]
    # The smooth results must agree to 5e-5, but those of `fit_lens` only loosely.
    loose = radius, np.log(abc_fit.reduced_chi2) / 10, 10 * median, np.log(high - low) / 5
    return np.r_[1000 * means, loose]


def check_chain_algorithm() -> Array:
    """Run a short MCMC chain on the smooth evidence."""
    fit, _ = make_check_problem()
    posterior, _ = run_mcmc(fit, 12, np.random.default_rng(0))
    return 1000 * np.r_[posterior.points.mean(axis=0), posterior.points.std(axis=0)]


def check_rejection_algorithm() -> Array:
    """Run the rejection ABC of Enzi et al. on the smooth evidence."""
    fit, _ = make_check_problem()
    population = make_enzi_population(fit, _GEOMETRY)
    rankings = accept_half(fit, population, 8, np.random.default_rng(0))
    iterated = iterate_accept_half(fit, population, 2, 80, np.random.default_rng(0))
    accepted_mean = iterated.counts[: iterated.counts.size // 2].mean()
    return np.concatenate([*(ranking.counts for ranking in rankings), [np.log(accepted_mean)]])


def check_fraction_algorithm() -> Array:
    """Run the f_sub estimator on the mock, with the linearised signal of subhaloes added."""
    fit, _ = make_check_problem(peak_signal_to_noise=100.0)
    population = make_enzi_population(fit, _GEOMETRY)
    estimator = ResidualPower(fit, population, np.random.default_rng(0))
    source = estimator.source
    subhaloes = population.draw(0.02, np.random.default_rng(1))
    data = source.data + source.compute_response(np.array(subhaloes.deflection(source.x, source.y)))
    likelihood = estimator.compute_likelihood(data)
    # The signs of eigenvectors depend on rounding and change the likelihood's Monte Carlo noise,
    # which the divisor brings below the stage's tolerance. The amplitudes have no such noise.
    amplitudes = abs(data @ estimator.modes)[:4] / 5
    return np.r_[amplitudes, np.log(likelihood.interval()) / 50]
