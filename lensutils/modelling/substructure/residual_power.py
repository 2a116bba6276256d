r"""A likelihood of f_sub, from the power that subhaloes leave in a smooth fit's residuals.

A `LinearisedFit` marginalises the source, multipoles, errors of the PSF and residual lens light,
and whatever the macro-model could absorb is projected out. A `PowerStatistic` summarises the
remainder, and the likelihood is the density of that summary among simulated populations. That
measures $f / \lambda^2$, with λ the mass-sheet factor between the fit and the truth, which
`MassSheetPosterior` marginalises.
"""

from dataclasses import replace
from functools import cached_property
from typing import get_args

import numpy as np
from scipy import linalg
from scipy.interpolate import PchipInterpolator
from scipy.special import logsumexp
from scipy.stats import qmc

from lensutils.core.rng import convert_seed
from lensutils.core.validation import check_type
from lensutils.modelling.macro_model import MULTIPOLE_NAMES
from lensutils.modelling.posterior import PointEstimate
from lensutils.modelling.real_lens.map_estimate import MapEstimate
from lensutils.modelling.real_lens.prior import GalaxyMacroModel
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.modelling.substructure.flexible_fit import (
    CIRCULAR_NAMES,
    DEFAULT_PRIORS,
    NuisancePriors,
    refine_source,
)
from lensutils.modelling.substructure.halo_signals import compute_halo_deflections
from lensutils.modelling.substructure.likelihood import (
    EXTENDED_GRID,
    LOG_STEP,
    MIN_F_SUB,
    FractionLikelihood,
)
from lensutils.modelling.substructure.linearised_fit import LinearisedFit
from lensutils.modelling.substructure.mass_sheet import (
    MassSheetPosterior,
    SubhaloSignal,
    compute_source_plane_modes,
)
from lensutils.modelling.substructure.power_statistic import (
    MODE_COUNT,
    PIVOT_F_SUB,
    PowerStatistic,
    SummaryDensity,
)
from lensutils.modelling.substructure.spline_fit import AnyFit, convert_fit
from lensutils.physics.cosmology import Geometry
from lensutils.physics.lens import Array
from lensutils.physics.subhaloes import EnziPopulation, WeightedPopulation

_MIN_CORE = 1e-4  # arcsec; stands for zero, since a free core's coordinate is its logarithm
_POPULATION_MARGIN = 0.5  # arcsec beyond an image fit's mask; farther haloes act as a shear
_SUBSPACE_SIZE = 64  # modes before the macro-model's are projected out
_LIBRARY_SIZE = 2048  # single haloes, from which populations are assembled
_DENSE_F_SUB = 2.0  # of the one population that gives the mean signal
_DENSE_TOLERANCE = 0.02  # arcsec; at f_sub = 0.01 this leaves 0.1 mas
_SIMULATION_COUNT = 3000
_SIMULATED_F_SUB = np.r_[MIN_F_SUB, 1e-5, 3e-5, np.geomspace(1e-4, 3 * EXTENDED_GRID[-1], 31)]
_LOG_APPARENT_F_SUB = np.arange(np.log(MIN_F_SUB), np.log(_SIMULATED_F_SUB[-1]), LOG_STEP)


def make_enzi_population(fit: AnyFit, geometry: Geometry) -> EnziPopulation:
    """Create the subhalo population of Enzi et al. for a fit.

    Parameters
    ----------
    fit : a smooth fit.
    geometry : the redshifts and the cosmology.

    Returns
    -------
    A population that covers the whole of the fit's image.
    """
    check_type("fit", fit, *get_args(AnyFit))
    if isinstance(fit, ImageFit):
        return EnziPopulation(geometry, 2 * (fit.mask_radius + _POPULATION_MARGIN))
    return EnziPopulation(geometry, max(fit.observation.image.shape) * fit.observation.pixel_scale)


def infer_f_sub(
    fit: AnyFit,
    geometry: Geometry,
    seed: int | np.random.Generator = 0,
    correlation: Array | None = None,
    priors: NuisancePriors = DEFAULT_PRIORS,
) -> FractionLikelihood:
    """Infer the mass fraction in subhaloes from one lens.

    The source, multipoles, errors of the PSF and residual lens light are marginalised. Any other
    mass that the macro-model lacks counts as subhaloes.

    Parameters
    ----------
    fit : the result of `fit_image`, or another fit whose `observation` holds only the arcs.
    geometry : the redshifts and the cosmology.
    seed : seeds the simulated populations.
    correlation : the noise's autocorrelation along each axis, at lags of whole pixels with lag 0
        in the middle. By default it is measured on the background.
    priors : the expected sizes of the multipoles, of the PSF's errors and of the residual light.

    Returns
    -------
    The likelihood of f_sub, marginalised over all of those and the macro-model.
    """
    rng = convert_seed(seed)
    power = ResidualPower(fit, make_enzi_population(fit, geometry), rng, correlation, priors)
    return power.compute_likelihood(power.source.data)


class ResidualPower:
    """The summary statistic of one lens, and its simulated distribution at each f_sub.

    `source` is the linear model of the data about the refitted `estimate`. The columns of `modes`
    are filters on its pixels, and `statistic` summarises and simulates their amplitudes.

    Parameters
    ----------
    fit, correlation, priors : as for `infer_f_sub`.
    population : the subhaloes' distribution, whose abundance is f_sub.
    rng : source of all random draws.
    """

    def __init__(
        self,
        fit: AnyFit,
        population: WeightedPopulation,
        rng: np.random.Generator,
        correlation: Array | None = None,
        priors: NuisancePriors = DEFAULT_PRIORS,
    ) -> None:
        check_type("priors", priors, NuisancePriors)
        estimate, autocovariance = convert_fit(fit, correlation)
        self.estimate = estimate = refine_source(estimate, priors)
        names = *MULTIPOLE_NAMES, *CIRCULAR_NAMES
        self.source = source = LinearisedFit(estimate, names, autocovariance)
        haloes, rates = population.library(qmc.Sobol(3, rng=rng).random(_LIBRARY_SIZE))
        deflections = compute_halo_deflections(source, haloes)
        images = source.make_image_operator(deflections)
        # Two passes of subspace iteration find the filters in which the haloes vary most.
        weights = np.sqrt(rates)[:, None] * rng.standard_normal((rates.size, _SUBSPACE_SIZE))
        modes = source.make_filters(images @ weights)
        modes = source.make_filters(images @ (rates[:, None] * (images.T @ modes)))
        sensitivity = source.compute_sensitivity(modes)
        signals = -(deflections.T @ sensitivity.reshape(_SUBSPACE_SIZE, -1).T)
        # The library is too sparse for the mean, whose error would grow faster than the signal.
        dense = population.draw(_DENSE_F_SUB, rng).deflection(source.x, source.y, _DENSE_TOLERANCE)
        mean = source.compute_response(np.array(dense) / _DENSE_F_SUB) @ modes
        self.source_power = source.measure_source_power(rng)
        noise_covariance = source.compute_noise_covariance(modes)
        noise_covariance += (self.source_power - 1) * source.compute_source_covariance(modes)
        signal = SubhaloSignal(
            modes, sensitivity, mean, signals.T * rates @ signals, noise_covariance
        )
        self.signal = signal
        host = _extract_host(fit, estimate)
        self.mass_sheet_posterior = MassSheetPosterior(host, source, signal, PIVOT_F_SUB)

        rays = np.array(host.lens.trace(source.x, source.y))
        jacobian = host.model.compute_deflection_jacobian(host.best, source.x, source.y)
        fields = [*jacobian, *compute_source_plane_modes(rays)]
        nuisance = np.array([source.compute_response(field) for field in fields])
        nuisance = nuisance / np.linalg.norm(nuisance, axis=1, keepdims=True)
        complement = linalg.null_space(nuisance @ modes, 1e-6)
        _, axes = np.linalg.eigh(complement.T @ signal.covariance @ complement)
        axes = complement @ axes[:, ::-1][:, :MODE_COUNT]
        self.modes = modes @ axes
        self.statistic = statistic = PowerStatistic(
            signals @ axes, rates, haloes.mass, mean @ axes, axes.T @ noise_covariance @ axes
        )
        simulated = statistic.simulate_amplitudes(_SIMULATED_F_SUB, _SIMULATION_COUNT, rng)
        self._density = SummaryDensity(np.array([*map(statistic.compute_summary, simulated)]))

    @property
    def reduced_chi2(self) -> float:
        """χ² per degree of freedom of `estimate`, in white noise that matches on large scales."""
        evidence = self.estimate.evidence
        residuals = evidence.data.apply_weights(evidence.data.values - self.estimate.solution.model)
        return float(residuals @ residuals / (residuals.size - evidence.parameter_count))

    def compute_likelihood(self, data: Array) -> FractionLikelihood:
        """Compare the summary of `data` with the simulated ones.

        Parameters
        ----------
        data : values on the used pixels of `source`, in units of their noise.

        Returns
        -------
        The likelihood of f_sub, marginalised over the mass-sheet factor.
        """
        log_density = self._density(self.statistic.compute_summary(data @ self.modes))
        apparent = PchipInterpolator(np.log(_SIMULATED_F_SUB), log_density)(_LOG_APPARENT_F_SUB)
        posterior = self.mass_sheet_posterior
        weights = posterior.compute_weights(data, np.exp(_LOG_APPARENT_F_SUB[apparent.argmax()]))
        # The factors are binned with the grid's step, so that the sum over them is short.
        shifts = np.round(2 * posterior.log_sheet_factors / LOG_STEP).astype(int)
        bin_weights = np.bincount(shifts - shifts.min(), weights)
        (bins,) = np.nonzero(bin_weights)
        indices = np.arange(EXTENDED_GRID.size)[:, None] - bins - shifts.min()
        terms = apparent.take(indices, mode="clip") + np.log(bin_weights[bins])
        marginal = logsumexp(terms, axis=1)
        return FractionLikelihood(marginal - marginal.max())

    def draw_noise(self, rng: np.random.Generator) -> Array:
        """Draw data without subhaloes, with the noise and the nuisances of the linear model.

        Parameters
        ----------
        rng : source of all random draws.

        Returns
        -------
        Values on the used pixels of `source`, whose amplitudes in every filter have the model's
        covariance. They are no realistic image.
        """
        return self._noise_images @ rng.standard_normal(_SUBSPACE_SIZE)

    @cached_property
    def _noise_images(self) -> Array:
        modes = self.signal.modes
        factor = np.linalg.cholesky(self.signal.noise_covariance)
        return modes @ np.linalg.solve(modes.T @ modes, factor)


def _extract_host(fit: AnyFit, estimate: MapEstimate) -> PointEstimate:
    """Return the refitted lens without multipoles. An image fit's core, which was 0, is freed."""
    model = replace(fit.model, multipoles=False)
    if isinstance(model, GalaxyMacroModel):
        core = None if isinstance(fit, ImageFit) else model.core
        model = replace(model, core=core, free_psf_width=False)
    log_core = np.log(max(estimate.model.core or 0, _MIN_CORE))
    coordinates = estimate.model.split_coordinates(estimate.point) | {"log_core": log_core}
    return PointEstimate(fit.observation, model, model.stack_coordinates(coordinates))
