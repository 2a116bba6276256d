"""Which switches of the paper's ABC fit decide whether a core is found.

Each lens is optimised in the small-core regime, from its stored coreless fit, and in the large-core
regime. An `AbcMethod` without a restart returns the first mode, and one with it the more probable.

The rules, fixed before the run:

- A core is *small* below a tenth of the true one, and *restored* within a factor of two of it. A
  fit is *at the noise level* if its χ² is not flagged.
- A method gives either outcome if it does so, at the noise level, for more than half of the lenses.
- A coreless control passes if its source has 0.9 to 1.1 of the true size.
- The fits with `PAPER_METHOD` carry the verdicts on cores, sizes and delays, with the same bands as
  our fits, if every lens is fitted, at most a quarter are flagged as not converged, and the mean
  size ratio of their coreless controls passes.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.diagnostics.bias import Comparison
from lensutils.inference.densities import Gaussian
from lensutils.inference.noisy_maximiser import maximise_noisy_density
from lensutils.modelling.fit import EvidenceFunction, Fit
from lensutils.modelling.flags import check_chi2
from lensutils.modelling.inversion import Inversion
from lensutils.modelling.method import (
    PAPER_METHOD,
    AbcMethod,
    has_small_core,
    propose_alternative_core,
    propose_from_posterior,
)
from lensutils.studies.halo.algorithm_checks import check_fit_algorithm
from lensutils.studies.halo.fits import FitConfig, select_coarse_step
from lensutils.workflow.tasks import Result, Stage, Task

CORE_MEDIANS = AbcMethod().core_median, PAPER_METHOD.core_median
# `scale_free` and `strength_refit`. A scale-free prior has nearly one best λ for both regimes.
SOURCE_PRIORS = (True, "each_phase"), (False, "once"), (False, "each_regime")
METHODS = [
    AbcMethod(restart, scale_free, strength_refit, core_median)
    for restart, (scale_free, strength_refit), core_median in product(
        (False, True), SOURCE_PRIORS, CORE_MEDIANS
    )
    if restart or strength_refit != "each_regime"
]


@serialised_as("CoreSwitches")
@dataclass(frozen=True)
class SwitchConfig:
    """A scene's stored fits without a core and with a free one, and the limit on Newton steps.

    The modes are found on the mesh that `vertex_count` selects, and judged on the fits' own.
    """

    coreless_fit: FitConfig
    free_fit: FitConfig
    max_steps: int
    vertex_count: int | None

    @property
    def task(self) -> Task:
        upstream = self.free_fit.task, *self.coreless_fit.input_tasks
        return Task(SWITCHES, f"core switches of {self.free_fit.scene.name}", self, upstream)


def _cross_switches(
    config: SwitchConfig, free_result: Result, coreless_result: Result, *upstream: Result
) -> dict[str, Any]:
    """Return arrays with one element for each of `METHODS`."""
    scene = config.free_fit.scene
    coreless = config.coreless_fit.restore_fit(coreless_result, *upstream)
    free = config.free_fit.restore_posterior(free_result)
    truth = scene.simulate_mock(*upstream)
    rng = make_rng(scene.noise_seed, scene.name, "core switches")
    models = {median: replace(free.model, core_median=median) for median in CORE_MEDIANS}
    large_starts = [Gaussian.from_points(free.points)]
    if has_small_core(free.best, free.model):
        large_starts = propose_alternative_core(large_starts[0], free.model) or large_starts

    observation = coreless.observation
    step = config.free_fit.step
    inversions = {
        name: Inversion(observation, step, name, True) for name in ("gradient", "vertex_gradient")
    }
    coarse_step = select_coarse_step(step, observation.mask.sum(), config.vertex_count)

    def optimise(evidence: EvidenceFunction, start: Gaussian) -> dict[str, Any]:
        model = evidence.model
        mode, log_posterior = maximise_noisy_density(evidence, model, start, rng, config.max_steps)
        points = mode.mean[None]
        inversion = inversions[evidence.inversion.regularisation]
        strength = inversion.best_strength(model.make_lens(mode.mean))
        fit = Fit(model, points, np.zeros(1), inversion, strength, np.zeros(1), 0)
        return {
            "point": mode.mean,
            "log_evidence": log_posterior - model.compute_log_density(points)[0],
            "strength": strength,
            "core": fit.samples["core"][0],
            "reduced_chi2": fit.reduced_chi2,
            "is_at_noise_level": not check_chi2(fit.reduced_chi2, fit.degrees_of_freedom),
            "size_ratio": Comparison(fit, *truth).size_ratio,
        }

    small_modes = {}
    large_modes = {}
    for scale_free, strength_refit in SOURCE_PRIORS:
        regularisation = AbcMethod(scale_free=scale_free).select_regularisation("gradient")
        inversion = Inversion(observation, coarse_step, regularisation, True)
        evidence = EvidenceFunction(inversion, free.model, inversion.best_strength(coreless.lens))
        if strength_refit == "each_regime":
            evidence.refit_strength(large_starts[0].mean)
        else:
            for median, model in models.items():
                (start,) = propose_from_posterior(coreless, model, rng, relative_width=1.0)
                small_modes[scale_free, median] = optimise(replace(evidence, model=model), start)
        # The data fix a large core, so its prior changes the mode's density but not its position.
        large_modes[scale_free, strength_refit] = optimise(evidence, large_starts[0])

    rows = []
    for method in METHODS:
        small = small_modes[method.scale_free, method.core_median]
        large = large_modes[method.scale_free, method.strength_refit]
        points = np.array([large["point"], small["point"]])
        log_prior_odds = np.subtract(*models[method.core_median].compute_log_density(points))
        log_odds = large["log_evidence"] - small["log_evidence"] + log_prior_odds
        selected = large if method.restart and log_odds > 0 else small
        rows.append(selected | {"log_odds": log_odds, "restart_core": large["core"]})
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _check_switches(
    config: SwitchConfig, result: Result, free_result: Result, *inputs: Result
) -> float:
    """Return the evidence, with the gradient per arcsec, of the last method's mode."""
    _, *upstream = inputs
    observation = config.free_fit.simulate_observation(*upstream)
    inversion = Inversion(observation, config.free_fit.step, "vertex_gradient", True)
    lens = config.free_fit.restore_posterior(free_result).model.make_lens(result["point"][-1])
    return inversion.log_evidence(lens, float(result["strength"][-1]))


SWITCHES = Stage(
    "core-switches",
    1,
    _cross_switches,
    _check_switches,
    tolerance=0.05,
    cpu_seconds=50,
    algorithm_check=check_fit_algorithm,
)
