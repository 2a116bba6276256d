"""Auditing an estimator that is a Python function, on the book's simulators."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from lensutils.core.validation import check_type, convert_integer
from lensutils.diagnostics.estimators.audit_report import Audit
from lensutils.diagnostics.estimators.bias_tests import UNSHIFTED, evaluate_shifts
from lensutils.diagnostics.estimators.predictions import MIN_LENSES_PER_SHIFT, group_by_shift
from lensutils.diagnostics.estimators.priors import convert_prior
from lensutils.errors import InputError
from lensutils.mocks.surveys.hubble import TABLE_4
from lensutils.mocks.surveys.lsst import TABLE_3
from lensutils.studies.exchange import get_simulator, simulate


def audit(
    estimator: Callable[[np.ndarray], Any],
    kind: str = "nre",
    shifts: Iterable[str] | None = None,
    count: int = 1000,
    prior: tuple[float, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    seed: int = 0,
    uniform_prior: tuple[float, float] | None = None,
) -> Audit:
    """Test an estimator for bias on simulated lenses, with no shift and with each of `shifts`.

    Parameters
    ----------
    estimator : maps images, in electrons, to the pair (mean, sigma) of each lens's posterior, to
        an array or tensor of posterior samples, or to a mapping with `grid` and `log_ratio`.
    kind : "nre" for LSST images and f_sub, or "snpe" for HST images and Σ_sub in kpc⁻².
    shifts : the shifts' names; by default those of the paper's table for `kind`.
    count : the number of lenses for each shift.
    prior : the mean and sigma of the posteriors' Gaussian prior, in the parameter's unit.
    fixed : values of `f_sub`, `beta` or `sigma_sub`, which otherwise come from the training prior.
    seed : the seed of the simulations.
    uniform_prior : in place of `prior`, the lower and upper bounds of a uniform prior.

    Returns
    -------
    A verdict for each shift.
    """
    if not callable(estimator):
        raise InputError(f"`estimator` must be a function, got {type(estimator).__name__}.")
    simulator = get_simulator(kind)
    count = convert_integer("count", count, MIN_LENSES_PER_SHIFT)
    training_prior = convert_prior(prior, uniform_prior)
    if shifts is None:
        shifts = TABLE_3 if kind == "nre" else TABLE_4
    check_type("shifts", shifts, Iterable)
    names = dict.fromkeys([UNSHIFTED, *map(str, [shifts] if isinstance(shifts, str) else shifts)])
    for name in names:  # validates every name before the first simulation
        simulator.shifted(name)
    likelihoods = {}
    for name in names:
        lenses = simulate(kind, count, seed, name, fixed=fixed)
        output = _convert_output(estimator(lenses.pop("images")))
        inputs = {f"the estimator's output for {name!r}": (output, lenses)}
        likelihoods[name] = group_by_shift(inputs, training_prior)[name]
    return Audit(evaluate_shifts(likelihoods))


def _convert_output(output: Any) -> Mapping[str, Any]:
    """Return an estimator's output with the names that a file of predictions has."""
    if isinstance(output, Mapping):
        return output
    if isinstance(output, tuple | list) and len(output) == 2:
        return dict(zip(("mean", "sigma"), output))
    if hasattr(output, "detach"):  # a PyTorch tensor, which may be on a GPU
        output = output.detach().cpu()
    with suppress(ValueError):  # rows of unequal length
        if (samples := np.asarray(output)).ndim > 1:
            return {"samples": samples}
    raise InputError(
        "`estimator` must return (mean, sigma), posterior samples for every lens, or a mapping "
        f"with `grid` and `log_ratio`, got {type(output).__name__}."
    )
