"""The stages that fit a scene's image, and check ABC by MCMC, without access to its truth."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lensutils.core.rng import make_rng
from lensutils.core.settings import optional_field, serialised_as
from lensutils.imaging.observation import Observation
from lensutils.modelling.fit import Budget, Fit, fit_lens
from lensutils.modelling.inversion import Inversion
from lensutils.modelling.macro_model import CORE_MEDIAN, MacroModel
from lensutils.modelling.masks import make_arc_mask
from lensutils.modelling.mcmc import run_mcmc
from lensutils.modelling.method import AbcMethod
from lensutils.modelling.posterior import Posterior
from lensutils.studies.halo.algorithm_checks import check_chain_algorithm, check_fit_algorithm
from lensutils.studies.halo.haloes import AXES
from lensutils.studies.halo.scenes import Scene
from lensutils.workflow.tasks import Result, Stage, Task


@serialised_as("Fitting", include_centre="centre")
@dataclass(frozen=True)
class FitConfig:
    """A scene and the arguments of its `fit_lens`.

    `include_centre` fits the pixels in the middle of the ring too. A variant starts from the fit
    of its `parent`; without a parent the fit is blind.
    """

    scene: Scene
    budget: Budget
    include_centre: bool = False
    step: int = 3
    regularisation: str = "gradient"
    core: float | None = None
    multipoles: bool = False
    parent: "FitConfig | None" = None
    method: AbcMethod | None = optional_field(None)

    @property
    def halo_name(self) -> str:
        """The label that the three projections of one halo have in common."""
        return self.scene.name.rstrip(AXES)

    @property
    def task(self) -> Task:
        parents = (self.parent.task,) if self.parent else ()
        return Task(FIT, f"fit of {self.scene.name}", self, parents + self.scene.deflector.upstream)

    @property
    def input_tasks(self) -> tuple[Task, ...]:
        """The tasks whose results `restore_fit` takes."""
        return self.task, *self.scene.deflector.upstream

    def make_variant(self, budget: Budget, **changes: Any) -> "FitConfig":
        """Return a fit that starts from this one, with `changes` to its fields."""
        return replace(self, budget=budget, parent=self, **changes)

    def simulate_observation(self, *upstream: Result) -> Observation:
        """Return the scene's image with the fit's mask."""
        _, mock = self.scene.simulate_mock(*upstream)
        return mock.observation.with_mask(make_arc_mask(mock.observation, self.include_centre))

    def restore_posterior(self, result: Result) -> Posterior:
        """Return the stored samples, without rendering the image."""
        points = result["points"].astype(float)
        points[(result["points"] == result["best"].astype(np.float32)).all(axis=1)] = result["best"]
        settings = float(result["ring_radius"]), self.core, self.multipoles
        model = MacroModel(
            *settings, core_median=self.method.core_median if self.method else CORE_MEDIAN
        )
        log_evidence = result["highest"] - result["below_best"].astype(float)
        # Single precision can move a sample on the prior's edge outside it.
        is_allowed = model.is_allowed(points)
        return Posterior(model, points[is_allowed], log_evidence[is_allowed])

    def restore_fit(self, result: Result, *upstream: Result) -> Fit:
        """Return the stored fit, with its image rendered again."""
        posterior = self.restore_posterior(result)
        observation = self.simulate_observation(*upstream)
        regularisation = self.regularisation
        if self.method:
            regularisation = self.method.select_regularisation(regularisation)
        return Fit(
            posterior.model,
            posterior.points,
            posterior.log_evidence,
            Inversion(observation, self.step, regularisation, fill_holes=True),
            strength=float(result["strength"]),
            climb=result["climb"],
            failures=int(result["failures"]),
        )


@serialised_as("Chain", fit_config="fitting", step_count="steps")
@dataclass(frozen=True)
class ChainConfig:
    """An MCMC run on a fit's data, at its regularisation parameter."""

    fit_config: FitConfig
    step_count: int

    @property
    def task(self) -> Task:
        name = f"chain of {self.fit_config.scene.name}"
        return Task(CHAIN, name, self, self.fit_config.input_tasks)


def select_coarse_step(step: int, pixel_count: int, vertex_count: int | None) -> int:
    """Return `step`, or the larger one that gives about `vertex_count` vertices, if that is set."""
    return max(step, round((pixel_count / vertex_count) ** 0.5)) if vertex_count else step


def coarsen_mesh(fit: Fit, vertex_count: int | None) -> Fit:
    """Return `fit` with the mesh of `select_coarse_step`, and that mesh's best strength."""
    step = select_coarse_step(fit.inversion.step, fit.observation.mask.sum(), vertex_count)
    inversion = Inversion(fit.observation, step, fit.inversion.regularisation, fill_holes=True)
    return replace(fit, inversion=inversion, strength=inversion.best_strength(fit.lens))


def _pack_posterior(posterior: Posterior) -> dict[str, Any]:
    """Return the samples in single precision, except for the best point and the top ln E."""
    max_log_evidence = posterior.log_evidence.max()
    return {
        "ring_radius": posterior.model.ring_radius,
        "points": posterior.points.astype(np.float32),
        "best": posterior.best,
        "highest": max_log_evidence,
        "below_best": (max_log_evidence - posterior.log_evidence).astype(np.float32),
    }


def _select_scene_results(config: FitConfig, upstream: tuple[Result, ...]) -> tuple[Result, ...]:
    return upstream[1:] if config.parent else upstream


def _run_fit(config: FitConfig, *upstream: Result) -> dict[str, Any]:
    fit = fit_lens(
        config.simulate_observation(*_select_scene_results(config, upstream)),
        step=config.step,
        regularisation=config.regularisation,
        core=config.core,
        multipoles=config.multipoles,
        budget=config.budget,
        start=config.parent.restore_posterior(upstream[0]) if config.parent else None,
        seed=make_rng(config.scene.noise_seed, config.scene.name, "fit"),
        method=config.method,
    )
    return _pack_posterior(fit) | {
        "strength": fit.strength,
        "climb": fit.climb,
        "failures": fit.failures,
        "reduced_chi2": fit.reduced_chi2,
        "flags": np.array(fit.flags, str),
        "pixels": fit.observation.mask.sum(),
        "vertices": fit.inversion.vertex_count,
    }


def _check_fit(config: FitConfig, result: Result, *upstream: Result) -> float:
    fit = config.restore_fit(result, *_select_scene_results(config, upstream))
    return fit.reconstruction.log_evidence


def _run_chain(config: ChainConfig, *inputs: Result) -> dict[str, Any]:
    fit = config.fit_config.restore_fit(*inputs)
    rng = make_rng(0, config.fit_config.scene.name, "chain")
    posterior, correlation_time = run_mcmc(fit, config.step_count, rng)
    return _pack_posterior(posterior) | {"correlation_time": correlation_time}


def _check_chain(config: ChainConfig, result: Result, *inputs: Result) -> float:
    fit = config.fit_config.restore_fit(*inputs)
    lens = config.fit_config.restore_posterior(result).lens
    return fit.inversion.log_evidence(lens, fit.strength)


FIT = Stage(
    "fit",
    3,
    _run_fit,
    _check_fit,
    tolerance=0.05,
    cpu_seconds=8,
    algorithm_check=check_fit_algorithm,
)
CHAIN = Stage(
    "chain",
    1,
    _run_chain,
    _check_chain,
    tolerance=0.05,
    cpu_seconds=120,
    algorithm_check=check_chain_algorithm,
)
