r"""The posterior of the mass-sheet factor between a fit and the true lens.

Trading slope against core is nearly a mass sheet of factor λ, which scales the deflections of
subhaloes by λ and their f_sub by λ². Subhaloes also bias a smooth fit along that degeneracy, so λ
is inferred again, with their signal treated as Gaussian noise. The image stays linear in the
deflection, since subhaloes compensate for a change of macro-model. The deflection is not linear
in the core, so the other parameters are fitted on a grid of cores.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtr, softmax

from lensutils.inference.finite_differences import compute_jacobian
from lensutils.modelling.macro_model import CORE_MEDIAN, CORE_SIGMA, MacroModel
from lensutils.modelling.posterior import PointEstimate
from lensutils.modelling.substructure.linearised_fit import LinearisedFit
from lensutils.physics.lens import Array

_CORE_STEP = 0.04  # in Einstein radii
_MAX_CORE = 0.8  # in Einstein radii
_SLOPE_STEP = 0.005
_SLOPE_OFFSETS = _SLOPE_STEP * np.arange(-80, 81)


@dataclass(frozen=True)
class SubhaloSignal:
    """Subhaloes' `mean` and `covariance` per unit of f_sub, in the filters `modes` of the data."""

    modes: Array
    sensitivity: Array  # of the modes, from `LinearisedFit.compute_sensitivity`
    mean: Array
    covariance: Array
    noise_covariance: Array

    def compute_whitening(self, f_sub: float) -> Array:
        """Return the matrix that gives the sum of subhaloes and noise unit variance."""
        return np.linalg.inv(np.linalg.cholesky(self.noise_covariance + f_sub * self.covariance))

    def compute_residuals(self, data: Array, f_sub: float) -> Array:
        """Return the amplitudes of `data` in the modes, minus the subhaloes' mean."""
        return data @ self.modes - f_sub * self.mean


class MassSheetPosterior:
    """A grid of lenses around a fit, with ln λ in `log_sheet_factors`. `f_sub` only positions it.

    The prior is an equal mixture of the fit's and one that is uniform in the core. Alone, the
    fit's would bias a cored lens's f_sub down, and the uniform one a coreless lens's up.
    """

    def __init__(
        self, fit: PointEstimate, source: LinearisedFit, signal: SubhaloSignal, f_sub: float
    ) -> None:
        self._signal = signal
        fitted_factor = fit.model.compute_sheet_factor(fit.best[None])[0]
        rays = np.array(fit.lens.trace(source.x, source.y))
        response = signal.sensitivity
        ray_axes = [1, 2], [1, 2]
        nuisance = np.tensordot(response, compute_source_plane_modes(rays), ray_axes)
        residuals = signal.compute_residuals(source.data, f_sub)
        whitening = signal.compute_whitening(f_sub)

        def predict_amplitudes(model: MacroModel, points: Array) -> Array:
            lenses = model.make_lenses(points)
            traced = np.array([lens.trace(source.x, source.y) for lens in lenses])
            traced *= (fitted_factor / model.compute_sheet_factor(points))[:, None, None]
            return np.tensordot(traced - rays, response, ray_axes)

        def linearise(core: float, point: Array) -> _FixedCoreModel:
            return _FixedCoreModel(
                replace(fit.model, core=core), predict_amplitudes, nuisance, point
            )

        fitted_core = float(fit.model.to_parameters(fit.best[None])["core"][0])
        einstein_radius = fit.best[fit.model.get_index("einstein_radius")]
        core_step = _CORE_STEP * einstein_radius
        central = linearise(
            fitted_core, fit.best[np.not_equal(fit.model.coordinate_names, "log_core")]
        )
        central = linearise(fitted_core, central.take_step(residuals, whitening))
        nodes = {fitted_core: central}
        if fit.model.core is None:
            for stop, step in (0, -core_step), (_MAX_CORE * einstein_radius, core_step):
                node = central
                for core in np.arange(fitted_core + step, stop, step):
                    point = node.take_step(residuals, whitening)  # the best for the previous core
                    if not replace(fit.model, core=core).is_allowed(point[None])[0]:
                        break
                    nodes[core] = node = linearise(core, point)
        cores = sorted(nodes)
        self._nodes = [nodes[core] for core in cores]
        self._log_priors = np.log(_compute_core_priors(np.array(cores), core_step))
        sheet_factors = np.concatenate([node.sheet_factors for node in self._nodes])
        self.log_sheet_factors = np.log(sheet_factors / fitted_factor)

    def compute_weights(self, data: Array, f_sub: float) -> Array:
        """Return the probability of each of `log_sheet_factors`, given the apparent `f_sub`."""
        residuals = self._signal.compute_residuals(data, f_sub)
        whitening = self._signal.compute_whitening(f_sub)
        log_posteriors = [
            log_prior + node.compute_log_posterior(residuals, whitening)
            for log_prior, node in zip(self._log_priors, self._nodes, strict=True)
        ]
        return softmax(np.concatenate(log_posteriors))


def compute_source_plane_modes(rays: Array) -> Array:
    """Return the deflections that rescale and shift the source plane, which any source absorbs."""
    return np.array([rays, *(np.broadcast_to(unit[:, None], rays.shape) for unit in np.eye(2))])


def _compute_core_priors(cores: Array, step: float) -> Array:
    """Return the prior's weight in the bin around each of the increasing `cores`."""
    # The first bin includes all smaller cores, unless the grid ends above them.
    edges = np.r_[cores[0] - step / 2 if cores[0] > step else 1e-30, cores + step / 2]
    return np.diff(ndtr(np.log(edges / CORE_MEDIAN) / CORE_SIGMA)) + _CORE_STEP / _MAX_CORE


class _FixedCoreModel:
    """The lenses of one core, linearised about `point`."""

    def __init__(
        self,
        model: MacroModel,
        predict_amplitudes: Callable[[MacroModel, Array], Array],
        nuisance: Array,
        point: Array,
    ) -> None:
        self.model = model
        self.point = point
        self._amplitudes, jacobian = compute_jacobian(
            partial(predict_amplitudes, model), point, 1e-5, model.is_allowed
        )
        self._design = np.column_stack([jacobian.T, nuisance])
        self._slope_index = model.get_index("effective_slope")
        points = point + np.outer(_SLOPE_OFFSETS, np.eye(point.size)[self._slope_index])
        log_prior = model.compute_log_density(points)
        is_allowed = np.isfinite(log_prior)
        self._slope_offsets = _SLOPE_OFFSETS[is_allowed]
        self._log_prior = log_prior[is_allowed]
        self.sheet_factors = model.compute_sheet_factor(points[is_allowed])

    def take_step(self, data: Array, whitening: Array) -> Array:
        """Return the point after a Gauss-Newton step, shortened to stay inside the prior."""
        step, _, _ = self._solve_step(data, whitening)
        points = self.point + np.outer([1, 0.5, 0.25, 0], step[: self.point.size])
        return points[self.model.is_allowed(points).argmax()]

    def compute_log_posterior(self, data: Array, whitening: Array) -> Array:
        """Return the log posterior along the slope, with the other parameters marginalised."""
        step, variance, log_evidence = self._solve_step(data, whitening)
        variance += _SLOPE_STEP**2 / 4  # so that no peak falls between the grid's points
        chi2 = (self._slope_offsets - step[self._slope_index]) ** 2 / variance + np.log(variance)
        return self._log_prior + log_evidence - chi2 / 2

    def _solve_step(self, data: Array, whitening: Array) -> tuple[Array, float, float]:
        """Return the Gauss-Newton step, the slope's variance and the log evidence."""
        design = whitening @ self._design
        residuals = whitening @ (data - self._amplitudes)
        # A unit prior keeps unconstrained directions finite.
        precision = design.T @ design + np.eye(design.shape[1])
        covariance = np.linalg.inv(precision)
        step = covariance @ (residuals @ design)
        chi2 = residuals @ (residuals - design @ step) + np.linalg.slogdet(precision)[1]
        return step, covariance.diagonal()[self._slope_index], -chi2 / 2
