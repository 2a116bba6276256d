r"""The posterior of a `MacroModel` under the smooth evidence of a spline source.

At a fixed core the posterior is nearly Gaussian in the model's coordinates, so Laplace's method
gives its mean, covariance and integral. The core is poorly constrained and far from Gaussian, so
those three are computed on a grid of cores, and interpolated.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import softmax

from lensutils.imaging.observation import Observation
from lensutils.inference.importance import WeightedSamples
from lensutils.modelling.macro_model import CENTRE_SIGMA, CORE_SIGMA, MacroModel, Parameters
from lensutils.modelling.posterior import Posterior
from lensutils.modelling.real_lens.lens_light import MultiGaussianLight
from lensutils.modelling.real_lens.map_estimate import (
    MapEstimate,
    find_map_estimate,
    measure_shift,
    refine_map_estimate,
)
from lensutils.modelling.real_lens.masked_data import LightSubtractedImage, MaskedData
from lensutils.modelling.real_lens.prior import GalaxyMacroModel
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.physics.lens import Array, Lens

_COARSE_SPLINE_COUNT = 16
_INITIAL_SPLINE_COUNTS = 14, 24  # the limits, along each axis
_SPLINE_COUNT_INCREMENTS = 8, 16
_MIN_REFINEMENT_GAIN = 30.0  # in ln E; a smooth source gains up to about 20 from more splines
_TRIAL_ITERATIONS = 4  # for each start, and for each core of a grid
_MAX_INITIAL_CORE = 0.3  # in ring radii
_COARSE_CORES = 0, 0.1, 0.2, 0.3, 0.4, 0.5  # in ring radii
_CORES = np.r_[0, 0.01, 0.03, np.arange(0.06, 0.9, 0.05)]  # in ring radii
_MAX_DROP = 8.0  # in ln E; the grid of cores ends at the first node this far below the best
_FLAT_SIGMA = 3.0  # of a Gaussian that only keeps the optimiser's equations regular
_DRAW_COUNT = 4000
_SAMPLE_COUNT = 400


@dataclass(frozen=True)
class _FixedCoreModel(GalaxyMacroModel):
    """The lenses of a `MacroModel` with one core, under a nearly flat prior without cusps."""

    @cached_property
    def moments(self) -> Array:
        flat = [(mean, _FLAT_SIGMA) for mean in (self.ring_radius, 2, 0, 0, 0, 0)]
        return np.array([*flat, *self.gaussian_priors.values()]).T

    def build_lenses(self, parameters: Parameters) -> list[Lens]:
        base = MacroModel if self.multipoles else GalaxyMacroModel  # whose multipoles differ
        return base.build_lenses(self, parameters)


def sample_smooth_posterior(
    observation: Observation,
    model: MacroModel,
    starts: Sequence[Array],
    vertex_count: int,
    max_iterations: int,
    rng: np.random.Generator,
) -> tuple[Posterior, Array]:
    """Return samples about the best mode that is reached from the points `starts`.

    The source starts with about `vertex_count` splines, and gains more while the evidence rises.
    The array holds the mode's ln E after each of its last three optimisations.
    """
    max_iterations = max(max_iterations, 1)
    estimate = _find_coarse_mode(observation, model, starts, max_iterations)
    data = _mask_data(observation, oversampling=2)

    def adapt_source(previous: MapEstimate, spline_count: int) -> SplineEvidence:
        """Fit the source's prior to the arcs, as traced through the previous lens."""
        return SplineEvidence(
            data, previous.lens, spline_count, is_adaptive=True, has_envelope=True
        )

    def optimise(evidence: SplineEvidence, previous: MapEstimate) -> MapEstimate:
        arguments = previous.model, previous.point, max_iterations, previous.log_det_gradient
        return find_map_estimate(evidence, *arguments)

    cores = _CORES * model.ring_radius if model.core is None else np.array([model.core])
    spline_count = int(np.clip(np.sqrt(vertex_count), *_INITIAL_SPLINE_COUNTS))
    estimate = optimise(adapt_source(estimate, spline_count), estimate)
    estimate = max(_scan_cores(estimate, cores[::2], 0), key=_integrate_posterior)
    evidence = adapt_source(estimate, spline_count)
    for increment in _SPLINE_COUNT_INCREMENTS:
        finer = adapt_source(estimate, spline_count + increment)
        if finer(estimate.lens) < evidence(estimate.lens) + _MIN_REFINEMENT_GAIN:
            break
        evidence = finer
    initial = optimise(evidence, estimate)
    refined = refine_map_estimate(initial)
    final = optimise(evidence, refined)
    other_prior = SplineEvidence(data, final.lens, evidence.spline_count, has_envelope=True)
    nodes = _scan_cores(final, cores, _MAX_DROP)
    trace = np.array([mode.solution.log_evidence for mode in (initial, refined, final)])
    return _draw_samples(nodes, model, measure_shift(final, other_prior), rng), trace


def _mask_data(observation: Observation, oversampling: int) -> MaskedData:
    image = LightSubtractedImage(observation, MultiGaussianLight.zero(), oversampling)
    return MaskedData(image, observation.mask, np.zeros_like(observation.mask))


def _find_coarse_mode(
    observation: Observation, model: MacroModel, starts: Sequence[Array], max_iterations: int
) -> MapEstimate:
    """Return the best of the starts, and then of its cores, with few splines and few rays."""
    data = _mask_data(observation, oversampling=1)

    def fit_from(fixed: GalaxyMacroModel, point: Array, iteration_count: int) -> MapEstimate:
        evidence = SplineEvidence(data, fixed.make_lens(point), _COARSE_SPLINE_COUNT)
        return find_map_estimate(evidence, fixed, point, iteration_count)

    modes = []
    for start in starts:
        coordinates = model.split_coordinates(start)
        core = float(model.get_core(coordinates))
        fixed = _FixedCoreModel(
            model.ring_radius, core, model.multipoles, centre_sigma=CENTRE_SIGMA
        )
        point = fixed.stack_coordinates(coordinates)
        # The search's largest cores have slopes at the prior's edge, where the optimiser stalls.
        smaller = replace(fixed, core=min(core, _MAX_INITIAL_CORE * model.ring_radius))
        if model.core is None and smaller.is_allowed(point[None])[0]:
            fixed = smaller
        if fixed.is_allowed(point[None])[0]:  # rounding can move a start off the prior's edge
            modes.append(fit_from(fixed, point, _TRIAL_ITERATIONS))
    best = max(modes, key=_integrate_posterior)
    best = fit_from(best.model, best.point, max_iterations)
    if model.core is not None:
        return best
    cores = np.multiply(_COARSE_CORES, model.ring_radius)
    return max(_scan_cores(best, cores, 4 * _MAX_DROP), key=_integrate_posterior)


def _scan_cores(start: MapEstimate, cores: Array, max_drop: float) -> list[MapEstimate]:
    """Optimise each of the increasing `cores`, outwards from the nearest to that of `start`.

    Each direction ends `max_drop` in ln E below the best so far. Cores that the prior does not
    allow with the other coordinates are skipped.
    """
    first = int(abs(cores - np.array(start.model.core)).argmin())
    nodes: dict[int, MapEstimate] = {}
    for indices in range(first, -1, -1), range(first + 1, cores.size):
        previous = nodes.get(first, start)
        for index in indices:
            model = replace(start.model, core=float(cores[index]))
            if not model.is_allowed(previous.point[None])[0]:
                continue
            previous = nodes[index] = find_map_estimate(
                start.evidence, model, previous.point, _TRIAL_ITERATIONS, start.log_det_gradient
            )
            highest = max(map(_integrate_posterior, nodes.values()))
            if _integrate_posterior(previous) < highest - max_drop:
                break
    return [nodes[index] for index in sorted(nodes)] or [start]


def _integrate_posterior(estimate: MapEstimate) -> float:
    """Return the logarithm of Laplace's approximation of the integral, up to a constant."""
    return estimate.log_posterior - np.linalg.slogdet(estimate.precision)[1] / 2


def _draw_samples(
    nodes: list[MapEstimate], model: MacroModel, shift: Array, rng: np.random.Generator
) -> Posterior:
    """Draw from the interpolated Gaussians, and resample them to have the prior of `model`.

    The error of the source's prior, of covariance `shift`² / 2, is added as in `fit_image`.
    """
    fixed = nodes[0].model
    node_cores = np.array([node.model.core for node in nodes], float)

    def interpolate(measure: Callable[[MapEstimate], Array | float], degree: int) -> Array:
        values = np.array([measure(node) for node in nodes])
        return make_interp_spline(node_cores, values, min(degree, len(nodes) - 1))(cores)

    cores = np.full(_DRAW_COUNT, node_cores[0])
    if model.core is None:
        low = max(node_cores[0], model.core_median * np.exp(-4 * CORE_SIGMA))
        cores = np.geomspace(low, max(node_cores[-1], low), _DRAW_COUNT)
        log_prior = -((np.log(cores / model.core_median) / CORE_SIGMA) ** 2) / 2
        weights = softmax(interpolate(_integrate_posterior, 2) + log_prior)
        mode = cores[weights.argmax()]
        cores = np.r_[mode, rng.choice(cores, _DRAW_COUNT - 1, p=weights)]
    normals = rng.standard_normal((_DRAW_COUNT, shift.size + 1))
    normals[0] = 0  # the first draw is the mode
    factors = interpolate(lambda node: np.linalg.cholesky(np.linalg.inv(node.precision)), 1)
    offsets = (factors @ normals[:, 1:, None])[..., 0] + normals[:, :1] * shift / np.sqrt(2)
    fixed_points = interpolate(lambda node: node.point, 2) + offsets
    log_cores = {} if model.core is not None else {"log_core": np.log(cores)}
    points = model.stack_coordinates(fixed.split_coordinates(fixed_points) | log_cores)

    # The draws already have the Gaussian factors of the prior, so the weights are the rest of it.
    log_weights = model.compute_log_density(points)
    for name, (mean, sigma) in model.gaussian_priors.items():
        log_weights += ((points[:, model.get_index(name)] - mean) / sigma) ** 2 / 2
    log_evidence = interpolate(lambda node: node.solution.log_evidence, 2)
    log_evidence -= (normals**2).sum(axis=1) / 2
    samples = WeightedSamples(points, log_evidence, softmax(log_weights))
    indices = samples.resample_systematic(_SAMPLE_COUNT, rng)
    if np.isfinite(log_weights[0]):
        indices[0] = 0
    return Posterior(model, points[indices], log_evidence[indices])
