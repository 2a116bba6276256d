r"""The iterative Approximate Bayesian Computation of Enzi et al., eqs. 10-13.

Each step draws from $Q = 0.75\,G + 0.25\,P$, keeps the draws with the highest $E\,P/Q$, and refits
the Gaussian $G$ to them. $G$ follows the latest step alone, and early steps are burn-in: pooling
all of them, as eq. 12 is printed, would make the posterior many times too wide.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from lensutils.core.settings import serialised_as
from lensutils.errors import ConvergenceError
from lensutils.inference.densities import Array, Gaussian, LogDensity, Prior

PRIOR_FRACTION = 0.25


@serialised_as("Schedule", step_count="steps", draw_count="draws", min_accepted="accepted")
@dataclass(frozen=True)
class AbcConfig:
    """The size of an ABC run. The defaults are the paper's.

    Parameters
    ----------
    step_count : the number of steps.
    draw_count, min_accepted : the draws in each step, and the minimum number that it accepts.
    """

    step_count: int = 20
    draw_count: int = 4000
    min_accepted: int = 200


@dataclass(frozen=True, eq=False)
class AbcStep:
    """The result of one ABC step.

    Parameters
    ----------
    points, log_evidence : the accepted points, one in each row, and the log evidence of each.
    """

    points: Array
    log_evidence: Array

    @property
    def best(self) -> Array:
        """The point with the highest evidence."""
        return self.points[self.log_evidence.argmax()]


def compute_effective_sample_size(log_weights: Array) -> float:
    """Evaluate eq. 10 from logarithms, since the evidence itself overflows."""
    return float(np.exp(2 * logsumexp(log_weights) - logsumexp(2 * log_weights)))


def draw_from_mixture(
    prior: Prior, proposal: Gaussian | None, count: int, rng: np.random.Generator
) -> tuple[Array, Array, np.ndarray]:
    """Draw `count` points from Q, or from P without a `proposal`, and keep those that P allows.

    Returns the points, ln(P/Q) at each, and whether each was drawn from P.
    """
    prior_count = rng.binomial(count, PRIOR_FRACTION) if proposal else count
    points = prior.draw_points(prior_count, rng)
    if proposal:
        points = np.vstack([points, proposal.draw_points(count - prior_count, rng)])
    log_prior = prior.compute_log_density(points)
    (indices,) = np.nonzero(np.isfinite(log_prior))
    log_ratios = np.zeros(indices.size)
    if proposal:
        log_proposal = np.log(1 - PRIOR_FRACTION) + proposal.compute_log_density(points[indices])
        log_ratios -= np.logaddexp(log_proposal - log_prior[indices], np.log(PRIOR_FRACTION))
    return points[indices], log_ratios, indices < prior_count


def run_abc(
    log_evidence: LogDensity,
    prior: Prior,
    config: AbcConfig,
    rng: np.random.Generator,
    start: Gaussian | None = None,
) -> list[AbcStep]:
    """Sample a posterior by iterative ABC.

    Parameters
    ----------
    log_evidence : maps points of shape (n, d) to n values, with minus infinity for a failure.
    prior : an object with `draw_points` and `compute_log_density`, such as a `Gaussian`.
    config : the numbers of steps and draws.
    rng : source of all random draws.
    start : the first step's Gaussian proposal. Without it, that step draws only from the prior.

    Returns
    -------
    The accepted points of every step.
    """
    proposal = start
    draw_count = config.draw_count
    steps = []
    for _ in range(config.step_count):
        points, log_ratios, _ = draw_from_mixture(prior, proposal, draw_count, rng)
        log_evidences = log_evidence(points)
        log_weights = log_evidences + log_ratios
        if (finite_count := np.isfinite(log_weights).sum()) < config.min_accepted:
            raise ConvergenceError(
                f"Only {finite_count} of {draw_count} ABC draws have a finite log evidence; "
                f"`min_accepted={config.min_accepted}`."
            )
        accepted_count = max(config.min_accepted, int(compute_effective_sample_size(log_weights)))
        accepted = np.argsort(-log_weights)[:accepted_count]
        steps.append(AbcStep(points[accepted], log_evidences[accepted]))
        proposal = Gaussian.from_points(points[accepted])
    return steps
