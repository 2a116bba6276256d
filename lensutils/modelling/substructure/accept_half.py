"""The ABC acceptance criterion of Enzi et al., section 3.3; for inference, use `infer_f_sub`.

Each macro-model gets one draw of f_sub and one realisation of subhaloes, and the better half by
evidence is accepted. A random realisation does not resemble the true one, so more subhaloes fit
worse whatever the truth.

`iterate_accept_half` refits the macro-models' proposal at every step, as the paper does. The
cheaper `accept_half` takes them from the smooth fit's posterior.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammainc, logsumexp
from scipy.stats import gamma, rankdata

from lensutils.core.validation import check_type, convert_float, convert_integer
from lensutils.inference.abc import draw_from_mixture
from lensutils.inference.densities import Gaussian
from lensutils.modelling.fit import EvidenceFunction, Fit
from lensutils.modelling.masks import detect_arcs
from lensutils.modelling.substructure.likelihood import (
    F_SUB_GRID,
    MAX_F_SUB,
    MIN_F_SUB,
    FractionLikelihood,
    compute_prior_quantile,
)
from lensutils.physics.lens import Array, Lens
from lensutils.physics.perturbations import MassSheet, Shear
from lensutils.physics.subhaloes import EnziPopulation

PAPER_DRAW_COUNT = 40 * 4000
_MIN_STEP_DRAW_COUNT = 80  # so that enough draws are accepted to fit a Gaussian


@dataclass(frozen=True, eq=False)
class Ranking:
    """Realisations of subhaloes, ranked by their evidence.

    Parameters
    ----------
    counts : the number of subhaloes in each realisation, highest evidence first.
    rate : the expected number of subhaloes at f_sub = 1.
    """

    counts: Array
    rate: float

    def likelihood(self, accepted: float = 0.5) -> FractionLikelihood:
        """Evaluate eq. 14, divided by the prior.

        Two changes reduce the noise of few draws. The prior is replaced by the same sum over all
        draws, whose mean it is. Below the paper's number of draws, eq. 15's kernel widens as their
        fifth root.

        Parameters
        ----------
        accepted : the fraction of the draws that is accepted.

        Returns
        -------
        The likelihood of f_sub.
        """
        accepted = convert_float("accepted", accepted, "", 0, 1, "(]")
        thinning = min(1, self.counts.size / PAPER_DRAW_COUNT) ** 0.4
        log_kernels = compute_log_kernels(thinning * self.counts, thinning * self.rate)
        accepted_count = max(1, round(accepted * self.counts.size))
        log_accepted = logsumexp(log_kernels[:accepted_count], axis=0)
        return FractionLikelihood(log_accepted - logsumexp(log_kernels, axis=0))


def compute_log_kernels(counts: Array, rate: float) -> Array:
    """Return eq. 15 on the grid for each count: a gamma density, truncated to the prior's range."""
    shape = counts[:, None] + 0.5
    normalisation = gammainc(shape, rate * MAX_F_SUB) - gammainc(shape, rate * MIN_F_SUB)
    return gamma.logpdf(F_SUB_GRID, shape, scale=1 / rate) - np.log(normalisation)


def accept_half(
    fit: Fit, population: EnziPopulation, draws: int, rng: np.random.Generator
) -> tuple[Ranking, Ranking]:
    """Rank random realisations of subhaloes by their evidence.

    Parameters
    ----------
    fit : the smooth fit, whose samples are the macro-models.
    population : the subhaloes' distribution.
    draws : the number of realisations.
    rng : source of all random draws.

    Returns
    -------
    The ranking of the realisations as drawn, and that with their mean convergence and shear
    cancelled, as if the macro-model adapted to each realisation.
    """
    check_type("fit", fit, Fit)
    check_type("rng", rng, np.random.Generator)
    draws = convert_integer("draws", draws, 1)
    evidence = EvidenceFunction(fit.inversion, fit.model, fit.strength)
    x, y = (axis[detect_arcs(fit.observation)][::13] for axis in fit.observation.grid)
    f_sub = _draw_fractions(draws, rng)
    counts, log_evidence, adapted_log_evidence = np.empty((3, draws))
    for index, macro_lens in enumerate(fit.model.make_lenses(rng.choice(fit.points, draws))):
        subhaloes = population.draw(f_sub[index], rng)
        lens = macro_lens + subhaloes
        counts[index] = len(subhaloes)
        log_evidence[index] = evidence.evaluate_lens(lens)
        adapted_lens = lens + _fit_compensation(subhaloes, x, y)
        adapted_log_evidence[index] = evidence.evaluate_lens(adapted_lens)
    rate = population.expected_count(1)
    adapted = Ranking(counts[np.argsort(-adapted_log_evidence)], rate)
    return Ranking(counts[np.argsort(-log_evidence)], rate), adapted


def iterate_accept_half(
    fit: Fit, population: EnziPopulation, steps: int, draws: int, rng: np.random.Generator
) -> Ranking:
    """Rank realisations of subhaloes by the iterative ABC of Enzi et al.

    Each step draws macro-models from 0.75 G + 0.25 P, and accepts the half with the highest E P/Q.
    G is refitted to those accepted draws that came from G: a few from the prior P always beat the
    densest realisations, and with them G would lose the lens in one step.

    Parameters
    ----------
    fit : the smooth fit, whose samples give the first G.
    population : the subhaloes' distribution.
    steps, draws : the number of steps, and of realisations in each.
    rng : source of all random draws.

    Returns
    -------
    The realisations of all steps, in the order of their rank within their own step.
    """
    check_type("fit", fit, Fit)
    check_type("rng", rng, np.random.Generator)
    steps = convert_integer("steps", steps, 1)
    draws = convert_integer("draws", draws, _MIN_STEP_DRAW_COUNT)
    evidence = EvidenceFunction(fit.inversion, fit.model, fit.strength)
    proposal = Gaussian.from_points(fit.points)
    counts = []
    ranks = []
    for _ in range(steps):
        points, log_weights, is_from_prior = draw_from_mixture(fit.model, proposal, draws, rng)
        realisations = (
            population.draw(f_sub, rng)
            for f_sub in rng.permutation(_draw_fractions(len(points), rng))
        )
        for index, (lens, subhaloes) in enumerate(zip(fit.model.make_lenses(points), realisations)):
            log_weights[index] += evidence.evaluate_lens(lens + subhaloes)
            counts.append(len(subhaloes))
        ranks.append(rankdata(-log_weights) / len(points))
        proposal = Gaussian.from_points(points[(ranks[-1] <= 0.5) & ~is_from_prior])
    order = np.concatenate(ranks).argsort(kind="stable")
    return Ranking(np.array(counts, float)[order], population.expected_count(1))


def _draw_fractions(count: int, rng: np.random.Generator) -> Array:
    """Return a stratified sample of the prior on f_sub, in ascending order."""
    return compute_prior_quantile((np.arange(count) + rng.random(count)) / count)


def _fit_compensation(lens: Lens, x: Array, y: Array) -> Lens:
    """Return the mass sheet and shear that best cancel `lens` at (x, y), up to a constant."""
    terms = np.array([[x, y], [x, -y], [y, x], np.array(lens.deflection(x, y))])
    *columns, deflection = (terms - terms.mean(axis=2, keepdims=True)).reshape(4, -1)
    kappa, plus, cross = np.linalg.lstsq(np.transpose(columns), -deflection)[0]
    return MassSheet(kappa) + Shear.from_components(complex(plus, cross))
