"""Ensemble MCMC with differential-evolution moves, by emcee."""

from dataclasses import dataclass

import emcee
import numpy as np

from lensutils.errors import ConvergenceError
from lensutils.inference.densities import Array, LogDensity


@dataclass(frozen=True, eq=False)
class EnsembleChain:
    """The samples of all walkers, after burn-in and thinning.

    Parameters
    ----------
    points, log_density : the samples, one in each row, and the log density at each.
    autocorrelation_time : the longest of any coordinate, in steps.
    """

    points: Array
    log_density: Array
    autocorrelation_time: float


def run_ensemble(
    log_density: LogDensity,
    start: Array,
    random_state: np.random.RandomState,
    *,
    max_steps: int,
    burn_in_divisor: int,
    thinning: int,
    move_sigma: float = 1e-5,
    check_interval: int | None = None,
    min_chain_length: float | None = None,
) -> EnsembleChain:
    """Run the walkers for `max_steps`, or until they converge if `min_chain_length` is given.

    Parameters
    ----------
    log_density : maps points of shape (n, d) to n unnormalised log densities.
    start : each walker's initial point, one in each row.
    random_state : source of all random draws, in the legacy form that emcee requires.
    max_steps : the limit on each walker's steps, rounded up to a multiple of `check_interval`.
    burn_in_divisor : the first `1 / burn_in_divisor` of the steps is discarded.
    thinning : the interval between retained samples, in steps.
    move_sigma : the relative standard deviation of the length of a move.
    check_interval : the steps between convergence checks; by default `max_steps`.
    min_chain_length : the length after burn-in that counts as converged, in autocorrelation times.
        `ConvergenceError` is raised if `max_steps` does not reach it.

    Returns
    -------
    The retained samples and their autocorrelation time.
    """
    moves = emcee.moves.DEMove(sigma=move_sigma)
    sampler = emcee.EnsembleSampler(*start.shape, log_density, moves=moves, vectorize=True)
    state = emcee.State(start, random_state=random_state.get_state())
    while True:
        state = sampler.run_mcmc(state, min(check_interval or max_steps, max_steps))
        burn_in = sampler.iteration // burn_in_divisor
        time = float(sampler.get_autocorr_time(discard=burn_in, tol=0).max())
        if min_chain_length is not None and min_chain_length * time < sampler.iteration - burn_in:
            break
        if sampler.iteration >= max_steps:
            if min_chain_length is None:
                break
            raise ConvergenceError(
                f"The chains have not converged in `max_steps={max_steps}`: they must span "
                f"{min_chain_length:g} autocorrelation times of {time:.0f} steps after burn-in."
            )
    selection = {"discard": burn_in, "thin": thinning, "flat": True}
    return EnsembleChain(sampler.get_chain(**selection), sampler.get_log_prob(**selection), time)
