"""The nearest maximum of the smooth posterior, by the Levenberg-Marquardt method."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lensutils.imaging.observation import Observation
from lensutils.inference.levenberg_marquardt import run_levenberg_marquardt
from lensutils.modelling.real_lens.prior import GalaxyMacroModel
from lensutils.modelling.real_lens.psf_operator import ScalablePsf, replace_psf
from lensutils.modelling.real_lens.spline_evidence import (
    SourceSolution,
    SplineEvidence,
    WhitenedSplineSource,
)
from lensutils.physics.lens import Array, Lens

_FINITE_DIFFERENCE_STEP = 1e-5
_LOG_DET_STEP = 0.3  # in σ; the determinants' rounding errors need a large one
_MIN_GAIN = 0.1  # in χ²
_MAX_REFINEMENTS = 3
_MAX_REFINEMENT_CHI2 = 2.0  # after a longer move, the determinants' gradient is measured again


@dataclass(frozen=True, eq=False)
class MapEstimate:
    """A lens, as a `point` of its `model`, with its source and the posterior's `precision`.

    `log_det_gradient` is the gradient of the evidence's determinant terms, taken as constant.
    `source_prior_shift` is the change in `point` under another prior on the source, if measured.
    """

    evidence: SplineEvidence
    model: GalaxyMacroModel
    point: Array
    solution: SourceSolution
    precision: Array
    log_det_gradient: Array | float
    source_prior_shift: Array | float = 0.0

    @property
    def lens(self) -> Lens:
        return self.model.make_lens(self.point)

    @property
    def einstein_radius(self) -> float:
        return self.point[self.model.get_index("einstein_radius")]

    @property
    def psf_width(self) -> float:
        """The PSF's width, as a ratio to the given one's."""
        return self.solution.psf_width

    @cached_property
    def log_prior(self) -> float:
        return self.model.compute_log_density(self.point[None])[0]

    @property
    def log_posterior(self) -> float:
        """The log posterior, up to a constant that is common to all masks and lenses."""
        return self.solution.log_evidence + self.log_prior

    def solve_source(self, point: Array) -> SourceSolution:
        """Return the best source at another `point` of the model."""
        return _solve_source(self.evidence, self.model, point)

    def draw_source(self, point: Array, rng: np.random.Generator) -> WhitenedSplineSource:
        """Return a source from the posterior that is conditional on `point`."""
        return self.evidence.draw_source(self.solve_source(point), rng)

    def render_lens_light(self, observation: Observation) -> Array:
        """Return the corrected galaxy on the input's pixels, with the PSF of its last fit."""
        data = self.evidence.data
        kernel = ScalablePsf(self.evidence.scalable_psf.kernel).make_kernel(data.image.psf_width)
        coefficients = data.solve_corrections(self.solution.model)
        return data.image.render_galaxy(replace_psf(observation, kernel), coefficients)


class _Linearisation:
    """The Gauss-Newton approximation of the log posterior about `estimate`."""

    def __init__(self, estimate: MapEstimate) -> None:
        self._estimate = estimate
        evidence = estimate.evidence
        model = estimate.model
        offsets = _orient_steps(estimate, _FINITE_DIFFERENCE_STEP * np.eye(estimate.point.size))
        steps = offsets.diagonal()
        points = estimate.point + np.vstack([np.zeros(steps.size), offsets])
        brightness = evidence.trace_source(estimate.solution, model.make_lenses(points))
        widths = model.get_psf_widths(points)
        gradient, hessian = evidence.compute_derivatives(
            estimate.solution, brightness[1:] - brightness[0], widths[1:] - widths[0]
        )
        prior_gradient, prior_precision = model.linearise_prior(estimate.point)
        self._gradient = gradient / steps + estimate.log_det_gradient + prior_gradient
        self.precision = hessian / np.outer(steps, steps) + prior_precision
        step = self._find_point(0.0) - estimate.point
        self.predicted_gain = float(step @ (2 * self._gradient - self.precision @ step))

    def try_step(self, damping: float) -> MapEstimate | None:
        current = self._estimate
        point = self._find_point(damping)
        (log_prior,) = current.model.compute_log_density(point[None])
        if not np.isfinite(log_prior):
            return None
        solution = current.solve_source(point)
        log_det_change = (current.log_det_gradient * (point - current.point)).sum()
        if (
            solution.log_fit + log_prior + log_det_change
            > current.solution.log_fit + current.log_prior
        ):
            return replace(current, point=point, solution=solution)
        return None

    def _find_point(self, damping: float) -> Array:
        """Return the maximum of the damped quadratic, with coordinates held at their limits."""
        start = self._estimate.point
        low, high = self._estimate.model.coordinate_limits
        damped = self.precision + damping * np.diag(self.precision.diagonal())
        point = start.copy()
        is_free = np.ones(start.size, bool)
        while True:
            gradient = self._gradient - damped @ (point - start)
            point[is_free] += np.linalg.solve(damped[is_free][:, is_free], gradient[is_free])
            is_outside = (point < low) | (point > high)
            if not is_outside.any():
                return point
            point = point.clip(low, high)
            is_free &= ~is_outside


def find_map_estimate(
    evidence: SplineEvidence,
    model: GalaxyMacroModel,
    start: Array,
    max_iterations: int,
    log_det_gradient: Array | float = 0.0,
) -> MapEstimate:
    """Maximise the posterior; the evidence's determinants enter only as `log_det_gradient`."""
    solution = _solve_source(evidence, model, start)
    initial = MapEstimate(evidence, model, start, solution, np.empty(0), log_det_gradient)
    return _maximise_posterior(initial, max_iterations)


def refine_map_estimate(estimate: MapEstimate) -> MapEstimate:
    """Maximise the complete posterior, whose determinants change slowly near `estimate`."""
    for _ in range(_MAX_REFINEMENTS):
        start = estimate
        gradient = _differentiate_determinants(start)
        estimate = _maximise_posterior(replace(start, log_det_gradient=gradient), max_iterations=8)
        change = estimate.point - start.point
        if change @ estimate.precision @ change < _MAX_REFINEMENT_CHI2:
            break
    return estimate


def measure_shift(estimate: MapEstimate, evidence: SplineEvidence) -> Array:
    """Return the displacement of the posterior's maximum under a similar `evidence`."""
    solution = _solve_source(evidence, estimate.model, estimate.point)
    start = replace(estimate, evidence=evidence, solution=solution)
    start = replace(start, log_det_gradient=_differentiate_determinants(start))
    return _maximise_posterior(start, max_iterations=2).point - estimate.point


def _differentiate_determinants(estimate: MapEstimate) -> np.ndarray:
    axes = np.linalg.inv(np.linalg.cholesky(estimate.precision))
    steps = _orient_steps(estimate, _LOG_DET_STEP * axes)
    changes = np.zeros(len(steps))
    for index in np.flatnonzero(estimate.model.is_allowed(estimate.point + steps)):
        solution = estimate.solve_source(estimate.point + steps[index])
        changes[index] = solution.log_determinants - estimate.solution.log_determinants
    return np.linalg.solve(steps, changes)


def _maximise_posterior(initial: MapEstimate, max_iterations: int) -> MapEstimate:
    final, linearised = run_levenberg_marquardt(_Linearisation, initial, max_iterations, _MIN_GAIN)
    return replace(final, precision=linearised.precision)


def _solve_source(
    evidence: SplineEvidence, model: GalaxyMacroModel, point: Array
) -> SourceSolution:
    return evidence.solve_source(model.make_lens(point), float(model.get_psf_widths(point)))


def _orient_steps(estimate: MapEstimate, steps: Array) -> Array:
    """Reverse each row of `steps` that leaves the prior."""
    return np.where(estimate.model.is_allowed(estimate.point + steps)[:, None], steps, -steps)
