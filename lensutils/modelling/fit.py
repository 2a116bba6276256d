"""Fitting a smooth lens to an image, without an initial guess."""

from dataclasses import dataclass, field
from functools import cached_property
from types import NoneType

import numpy as np

from lensutils.core.rng import convert_seed
from lensutils.core.settings import serialised_as
from lensutils.core.validation import (
    check_type,
    convert_boolean,
    convert_float,
    convert_integer,
    set_fields,
)
from lensutils.errors import DegenerateMesh
from lensutils.imaging.observation import Observation, check_observation
from lensutils.inference.abc import AbcConfig, run_abc
from lensutils.inference.densities import Gaussian
from lensutils.inference.noisy_maximiser import maximise_noisy_density
from lensutils.modelling import flags
from lensutils.modelling.delaunay.search import find_initial_proposals
from lensutils.modelling.inversion import Inversion, Reconstruction
from lensutils.modelling.macro_model import CORE_MEDIAN, MacroModel
from lensutils.modelling.masks import make_arc_mask, measure_ring_radius
from lensutils.modelling.method import (
    AbcMethod,
    propose_alternative_core,
    propose_from_posterior,
)
from lensutils.modelling.posterior import Posterior
from lensutils.modelling.smooth_posterior import sample_smooth_posterior
from lensutils.physics.lens import Array, Lens


@serialised_as("Budget")
@dataclass(frozen=True)
class Budget:
    """The computational cost of each phase of `fit_lens`.

    Parameters
    ----------
    starts : the number of random lenses from which the search begins.
    ascent : the maximum number of Newton steps in each optimisation of its result.
    first : with an `AbcMethod`, the first run, after which the regularisation strength is refitted.
    final : with an `AbcMethod`, the last run, whose second half is the posterior.
    """

    starts: int = 24
    ascent: int = 30
    first: AbcConfig = AbcConfig(step_count=1, draw_count=600, min_accepted=60)
    final: AbcConfig = AbcConfig(step_count=6, draw_count=700, min_accepted=70)

    def __post_init__(self) -> None:
        set_fields(self, starts=convert_integer("starts", self.starts, 1))
        set_fields(self, ascent=convert_integer("ascent", self.ascent, 0))
        check_type("first", self.first, AbcConfig)
        check_type("final", self.final, AbcConfig)


STANDARD_BUDGET = Budget()
BRIEF_BUDGET = Budget(
    first=AbcConfig(step_count=1, draw_count=300, min_accepted=50),
    final=AbcConfig(step_count=4, draw_count=350, min_accepted=50),
)
PAPER_BUDGET = Budget(first=AbcConfig(), final=AbcConfig())


@dataclass
class EvidenceFunction:
    """The log evidence of points in a model's coordinates. A degenerate mesh gives -∞."""

    inversion: Inversion
    model: MacroModel
    strength: float
    failure_count: int = 0

    def __call__(self, points: Array) -> Array:
        return np.array([self.evaluate_lens(lens) for lens in self.model.make_lenses(points)])

    def evaluate_lens(self, lens: Lens) -> float:
        """Return the log evidence of any lens, counting a degenerate mesh as a failure."""
        try:
            return self.inversion.log_evidence(lens, self.strength)
        except DegenerateMesh:
            self.failure_count += 1
            return -np.inf

    def refit_strength(self, point: Array) -> None:
        """Set `strength` to the value that maximises the evidence at `point`."""
        self.strength = self.inversion.best_strength(self.model.make_lens(point))


@dataclass(frozen=True, eq=False)
class Fit(Posterior):
    """The result of `fit_lens`: a posterior, with its data and its source.

    Parameters
    ----------
    model : the lens model and its prior.
    points, log_evidence : the samples in `model`'s coordinates, one in each row, and their ln E.
    inversion : the masked data, with the mesh's settings.
    strength : the regularisation strength λ, in (image unit)⁻².
    climb : the log evidence after each of the last optimisations, or its median at each ABC step.
    failures : the number of evaluated lenses whose mesh was degenerate.
    """

    inversion: Inversion
    strength: float
    climb: Array = field(repr=False)
    failures: int

    @cached_property
    def reconstruction(self) -> Reconstruction:
        """The source, model image and residuals of `lens`."""
        return self.inversion.reconstruct(self.lens, self.strength)

    @property
    def observation(self) -> Observation:
        """The data, with the mask that was used."""
        return self.inversion.observation

    @cached_property
    def degrees_of_freedom(self) -> float:
        r"""Used pixels minus the source's effective parameters, $\lambda s^T H s$ at the best λ."""
        source = self.reconstruction.source.values * self.observation.pixel_scale**2
        penalty = source @ self.reconstruction.prior @ source
        # Away from the best λ the penalty can exceed the number of parameters, and even of pixels.
        return self.observation.mask.sum() - min(penalty, source.size)

    @property
    def reduced_chi2(self) -> float:
        """χ² per degree of freedom."""
        return float((self.reconstruction.residuals**2).sum() / self.degrees_of_freedom)

    @cached_property
    def flags(self) -> list[str]:
        """A warning for each quality check that the fit fails."""
        return [
            *flags.check_chi2(self.reduced_chi2, self.degrees_of_freedom),
            *flags.check_multiple_images(self.observation, self.lens, self.reconstruction.model),
            *flags.check_prior_edges(self.model, self.samples),
            *flags.check_convergence(self.climb),
        ]


def fit_lens(
    observation: Observation,
    *,
    step: int = 3,
    regularisation: str = "gradient",
    core: float | None = None,
    multipoles: bool = False,
    budget: Budget = STANDARD_BUDGET,
    start: Posterior | None = None,
    seed: int | np.random.Generator = 0,
    method: AbcMethod | None = None,
) -> Fit:
    """Fit a cored power law with shear to an image of arcs without lens light.

    By default the lens is inferred with a smooth spline source, and the mesh only reconstructs the
    source. ABC uses the mesh throughout, and its intervals are too narrow.

    Parameters
    ----------
    observation : the data. If it uses all of its good pixels, `make_arc_mask` is applied.
    step : the spacing of the source mesh's vertices, in image pixels.
    regularisation : "gradient", "curvature" or "laplacian".
    core : a fixed core radius, in arcsec; None fits it.
    multipoles : whether to fit multipoles of order 3 and 4.
    budget : the numbers of starts, Newton steps and ABC draws.
    start : a fit of similar data, which shortens the optimisation.
    seed : an integer or a generator, for all random draws.
    method : selects ABC. `PAPER_METHOD` follows Enzi et al., and tends to keep its initial core.

    Returns
    -------
    The posterior, with the reconstructed source and any warnings in `flags`.
    """
    check_observation(observation)
    check_type("budget", budget, Budget)
    check_type("method", method, AbcMethod, NoneType)
    if start is not None:
        check_type("start", start, Posterior)
    core = None if core is None else convert_float("core", core, "arcsec", 0)
    multipoles = convert_boolean("multipoles", multipoles)
    rng = convert_seed(seed)
    if (observation.mask | observation.bad).all():
        observation = observation.with_mask(make_arc_mask(observation))
    ring_radius = measure_ring_radius(observation)
    core_median = method.core_median if method else CORE_MEDIAN
    model = MacroModel(ring_radius, core, multipoles, core_median=core_median)
    regularisation = method.select_regularisation(regularisation) if method else regularisation
    inversion = Inversion(observation, step, regularisation, fill_holes=True)
    if method:
        return _fit_by_abc(EvidenceFunction(inversion, model, np.nan), method, budget, start, rng)
    proposals = find_initial_proposals(observation, model, budget.starts, rng)
    if start is not None:
        proposals += propose_from_posterior(start, model, rng, relative_width=0.1)
    starts = [proposal.mean for proposal in proposals]
    posterior, trace = sample_smooth_posterior(
        observation, model, starts, inversion.vertex_count, budget.ascent, rng
    )
    strength = inversion.best_strength(posterior.lens)
    return Fit(model, posterior.points, posterior.log_evidence, inversion, strength, trace, 0)


def _fit_by_abc(
    evidence: EvidenceFunction,
    method: AbcMethod,
    budget: Budget,
    start: Posterior | None,
    rng: np.random.Generator,
) -> Fit:
    model = evidence.model
    proposal = _find_mode(evidence, method, budget, start, rng)
    if method.strength_refit != "once":
        evidence.refit_strength(proposal.mean)
    last_step = run_abc(evidence, model, budget.first, rng, proposal)[-1]
    evidence.refit_strength(last_step.best)
    abc_steps = run_abc(evidence, model, budget.final, rng, Gaussian.from_points(last_step.points))
    retained = abc_steps[len(abc_steps) // 2 :]
    return Fit(
        model=model,
        points=np.vstack([abc_step.points for abc_step in retained]),
        log_evidence=np.concatenate([abc_step.log_evidence for abc_step in retained]),
        inversion=evidence.inversion,
        strength=evidence.strength,
        climb=np.array([np.median(abc_step.log_evidence) for abc_step in abc_steps]),
        failures=evidence.failure_count,
    )


def _find_mode(
    evidence: EvidenceFunction,
    method: AbcMethod,
    budget: Budget,
    start: Posterior | None,
    rng: np.random.Generator,
) -> Gaussian:
    """Return ABC's first proposal, and set the strength of `evidence` on the way."""
    model = evidence.model
    observation = evidence.inversion.observation
    proposals = []
    if start is not None and not method.restart:
        proposals = propose_from_posterior(start, model, rng, relative_width=1.0)
    if not proposals:
        proposals = find_initial_proposals(observation, model, budget.starts, rng, method.restart)
    if start is not None and method.restart:
        proposals += propose_from_posterior(start, model, rng, relative_width=0.1)
    evidence.refit_strength(proposals[0].mean)
    initial = [proposals[evidence(np.array([proposal.mean for proposal in proposals])).argmax()]]
    if method.restart and start is None and model.core is None:
        initial += propose_alternative_core(initial[0], model)
    modes = []
    for guess in initial:
        if method.strength_refit == "each_regime":
            evidence.refit_strength(guess.mean)
        modes.append(maximise_noisy_density(evidence, model, guess, rng, budget.ascent))
    proposal, _ = max(modes, key=lambda mode: mode[1])
    return proposal
