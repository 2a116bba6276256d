"""A cross-check of ABC: sampling the same posterior by ensemble MCMC."""

from functools import partial

import numpy as np

from lensutils.core.validation import check_type, convert_integer
from lensutils.inference.densities import compute_log_posterior
from lensutils.inference.ensemble import run_ensemble
from lensutils.modelling.fit import EvidenceFunction, Fit
from lensutils.modelling.posterior import Posterior

WALKER_COUNT = 24
_MAX_THINNING = 40


def run_mcmc(fit: Fit, steps: int, rng: np.random.Generator) -> tuple[Posterior, float]:
    """Sample a fit's posterior again, by MCMC.

    Parameters
    ----------
    fit : supplies the data, the model, the regularisation strength and the walkers' initial points.
    steps : the number of steps of each of the 24 walkers.
    rng : source of all random draws.

    Returns
    -------
    The last two thirds of the chains, thinned, and their longest autocorrelation time in steps.
    """
    check_type("fit", fit, Fit)
    check_type("rng", rng, np.random.Generator)
    steps = convert_integer("steps", steps, 3)
    model = fit.model
    log_evidence = EvidenceFunction(fit.inversion, model, fit.strength)
    # Walkers start with twice the dispersion of ABC's samples, so as not to inherit its width.
    overdispersed = 2 * rng.permutation(fit.points) - fit.points.mean(axis=0)
    chain = run_ensemble(
        partial(compute_log_posterior, log_evidence, model),
        np.vstack([overdispersed[model.is_allowed(overdispersed)], fit.points])[:WALKER_COUNT],
        np.random.RandomState(rng.integers(2**32)),
        max_steps=steps,
        burn_in_divisor=3,
        thinning=min(_MAX_THINNING, steps // 3),
        move_sigma=0.3,
    )
    log_evidences = chain.log_density - model.compute_log_density(chain.points)
    return Posterior(model, chain.points, log_evidences), chain.autocorrelation_time
