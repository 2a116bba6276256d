"""The stages that infer f_sub from a stored fit: residual power and rejection ABC."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.cosmology import FlatLambdaCDM
from numpy.typing import ArrayLike

from lensutils.core.rng import make_rng
from lensutils.core.settings import optional_field, serialised_as
from lensutils.modelling.fit import EvidenceFunction
from lensutils.modelling.substructure.accept_half import Ranking, accept_half, iterate_accept_half
from lensutils.modelling.substructure.flexible_fit import DEFAULT_PRIORS, NuisancePriors
from lensutils.modelling.substructure.residual_power import infer_f_sub, make_enzi_population
from lensutils.modelling.substructure.spline_fit import AnyFit, convert_fit
from lensutils.physics.cosmology import Geometry
from lensutils.physics.lens import Array
from lensutils.studies.halo import algorithm_checks
from lensutils.studies.halo.fits import FitConfig, coarsen_mesh
from lensutils.workflow.tasks import Result, Stage, Task


@serialised_as("Rule", fit_config="fitting", draw_count="draws")
@dataclass(frozen=True)
class RejectionAbcConfig:
    """The rejection ABC of Enzi et al. on one fit, iterated if it has a `step_count`.

    `vertex_count` is as for `coarsen_mesh`.
    """

    fit_config: FitConfig
    draw_count: int
    step_count: int | None = optional_field(None)
    vertex_count: int | None = optional_field(None)

    @property
    def task(self) -> Task:
        name = f"rejection ABC on {self.fit_config.scene.name}"
        return Task(REJECTION_ABC, name, self, self.fit_config.input_tasks)


@serialised_as("Fraction")
@dataclass(frozen=True)
class FractionConfig:
    """A fit, with the redshifts, flat cosmology and nuisance priors of its `infer_f_sub`."""

    fit_config: FitConfig
    z_lens: float
    z_source: float
    hubble_constant: float
    matter_density: float
    priors: NuisancePriors

    @property
    def geometry(self) -> Geometry:
        cosmology = FlatLambdaCDM(self.hubble_constant, self.matter_density)
        return Geometry(self.z_lens, self.z_source, cosmology)


def make_fraction_task(
    config: FitConfig, geometry: Geometry | None = None, priors: NuisancePriors = DEFAULT_PRIORS
) -> Task:
    """Return the task that computes a fit's likelihood of f_sub from its residual power."""
    geometry = geometry or config.scene.geometry
    cosmology = geometry.cosmology
    settings = FractionConfig(
        config, geometry.z_lens, geometry.z_source, cosmology.H0.value, cosmology.Om0, priors
    )
    return Task(FRACTION, f"f_sub of {config.scene.name}", settings, config.input_tasks)


def pack_log_likelihood(values: ArrayLike) -> np.ndarray:
    """Round far below the Monte Carlo error, so that the stored file compresses."""
    return np.round(np.multiply(values, 256)).astype(np.float32) / 256


def measure_spline_source(fit: AnyFit) -> Array:
    """Return a cheap regression check of the data and the source that the estimator starts from."""
    estimate, _ = convert_fit(fit)
    return np.log([estimate.solution.log_evidence, estimate.evidence.parameter_count])


def restore_ranking(result: Result, adapted: bool) -> Ranking:
    """Return a ranking from the result of a `RejectionAbcConfig`. An iterated run has only one."""
    return Ranking(result["counts"][int(adapted)].astype(float), float(result["rate"]))


def _infer_fraction(config: FractionConfig, *inputs: Result) -> dict[str, Any]:
    fit = config.fit_config.restore_fit(*inputs)
    rng = make_rng(0, config.fit_config.scene.name, "f_sub")
    likelihood = infer_f_sub(fit, config.geometry, rng, priors=config.priors)
    return {"log_likelihood": likelihood.full_log_likelihood.astype(np.float32)}


def _check_fraction(config: FractionConfig, _: Result, *inputs: Result) -> Array:
    return measure_spline_source(config.fit_config.restore_fit(*inputs))


def _run_rejection_abc(config: RejectionAbcConfig, *inputs: Result) -> dict[str, Any]:
    fit = coarsen_mesh(config.fit_config.restore_fit(*inputs), config.vertex_count)
    rng = make_rng(0, config.fit_config.scene.name, "rule")
    population = make_enzi_population(fit, config.fit_config.scene.geometry)
    if config.step_count:
        rankings = [iterate_accept_half(fit, population, config.step_count, config.draw_count, rng)]
    else:
        rankings = [*accept_half(fit, population, config.draw_count, rng)]
    counts = np.array([ranking.counts for ranking in rankings], np.int32)
    return {"counts": counts, "rate": rankings[0].rate}


def _check_rejection_abc(config: RejectionAbcConfig, _: Result, *inputs: Result) -> float:
    fit = config.fit_config.restore_fit(*inputs)
    subhaloes = make_enzi_population(fit, config.fit_config.scene.geometry).draw(
        1e-3, np.random.default_rng(0)
    )
    evidence = EvidenceFunction(fit.inversion, fit.model, fit.strength)
    return evidence.evaluate_lens(fit.lens + subhaloes)


FRACTION = Stage(
    "fraction",
    4,
    _infer_fraction,
    _check_fraction,
    tolerance=0.01,
    cpu_seconds=2.5,
    algorithm_check=algorithm_checks.check_fraction_algorithm,
)
REJECTION_ABC = Stage(
    "rule",
    2,
    _run_rejection_abc,
    _check_rejection_abc,
    tolerance=0.05,
    cpu_seconds=8,
    algorithm_check=algorithm_checks.check_rejection_algorithm,
)
