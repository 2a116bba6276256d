"""Any kind of smooth fit as a `MapEstimate` with a spline source, which the estimators refine."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from lensutils.core.validation import convert_array
from lensutils.errors import InputError
from lensutils.imaging.noise import BackgroundNoise
from lensutils.imaging.observation import Observation
from lensutils.modelling.fit import Fit
from lensutils.modelling.macro_model import CENTRE_SIGMA
from lensutils.modelling.masks import compute_significance, detect_arcs, detect_sources
from lensutils.modelling.posterior import PointEstimate
from lensutils.modelling.real_lens.lens_light import MultiGaussianLight
from lensutils.modelling.real_lens.map_estimate import MapEstimate
from lensutils.modelling.real_lens.masked_data import LightSubtractedImage, MaskedData
from lensutils.modelling.real_lens.prior import GalaxyMacroModel
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.modelling.substructure.flexible_fit import SPLINE_COUNTS
from lensutils.modelling.substructure.linearised_fit import compute_autocovariance
from lensutils.physics.lens import Array

AnyFit = Fit | ImageFit | PointEstimate

# Light below both limits is omitted: the information on subhaloes grows as its square.
_MIN_PEAK_FRACTION = 0.05
_BRIGHT_SIGNIFICANCE = 10.0  # of the smoothed image, in σ; about 2σ in one pixel
_MASK_MARGIN = 3  # pixels around the arcs
_MIN_PAIR_COUNT = 500  # of adjacent blank pixels
_MIN_CORRELATION_SIGNIFICANCE = 3.0  # in σ; below it the noise is taken as white
_SKY_WIDTH = 6  # pixels; the σ of the smoothing that removes undetected light


def convert_fit(fit: AnyFit, correlation: Array | None = None) -> tuple[MapEstimate, Array]:
    """Return the fit's best lens with a spline source, and the `autocovariance` of its noise.

    A free core is fixed at its best value. `correlation` is as for `infer_f_sub`.
    """
    observation = fit.observation
    if correlation is not None:
        correlation = _convert_correlation(correlation)
    elif isinstance(fit, ImageFit):
        original = fit.window.input_observation
        correlation = measure_correlation(fit.residuals, original.mask & (original.image != 0))
    else:  # bad pixels and padding hold zero
        values = observation.image / observation.sigma
        correlation = measure_correlation(values, values != 0)
    if isinstance(fit, ImageFit):
        return fit.peak, compute_autocovariance(fit.window.background, fit.bin_factor, correlation)
    correlation = np.ones(1) if correlation is None else correlation
    # As in `fit_image`, the fit's white noise matches the real one on large scales.
    inflation = max(correlation.sum(), 1)
    data = mask_arcs(observation.with_data(observation.image, inflation * observation.sigma))
    core = float(fit.model.to_parameters(fit.best[None])["core"][0])
    model = GalaxyMacroModel(
        fit.model.ring_radius, core, fit.model.multipoles, centre_sigma=CENTRE_SIGMA
    )
    if isinstance(fit.model, GalaxyMacroModel):
        model = replace(fit.model, core=core, free_psf_width=False)
    # A `MacroModel`'s multipoles are circular and these are elliptical, so they are only a start.
    point = model.stack_coordinates(fit.model.split_coordinates(fit.best))
    evidence = SplineEvidence(data, fit.lens, SPLINE_COUNTS[0])
    solution = evidence.solve_source(fit.lens)
    return MapEstimate(evidence, model, point, solution, np.empty(0), 0.0), correlation / inflation


def mask_arcs(observation: Observation, oversampling: int = 2) -> MaskedData:
    """Return the used pixels near the bright arcs of an `observation` without lens light."""
    significance = compute_significance(observation.mask * observation.image / observation.sigma)
    is_bright = significance > min(_MIN_PEAK_FRACTION * significance.max(), _BRIGHT_SIGNIFICANCE)
    mask = ndimage.distance_transform_edt(~(is_bright & detect_arcs(observation))) <= _MASK_MARGIN
    image = LightSubtractedImage(observation, MultiGaussianLight.zero(), oversampling)
    return MaskedData(image, mask, background_mask=np.zeros_like(mask))


def measure_correlation(signal_to_noise: Array, is_valid: np.ndarray) -> Array | None:
    """Return the blank sky's autocorrelation, as a Gaussian in lag, or None for too little sky.

    Products of adjacent pixels are three times as precise as the fit's robust estimate.
    """
    values = np.where(is_valid, signal_to_noise, 0)
    has_light = detect_sources(values) | detect_sources(-values)
    is_blank = is_valid & ~ndimage.binary_dilation(has_light, iterations=_MASK_MARGIN)
    pair_count = (is_blank[1:] & is_blank[:-1]).sum() + (is_blank[:, 1:] & is_blank[:, :-1]).sum()
    if pair_count < _MIN_PAIR_COUNT:
        return None
    total, weight = ndimage.gaussian_filter(
        is_blank * [values, np.ones_like(values)], _SKY_WIDTH, axes=(1, 2)
    )
    noise = is_blank * (values - total / np.maximum(weight, 1e-9))
    noise = noise.clip(*np.quantile(noise[is_blank], [0.001, 0.999]))  # limits hot pixels
    covariance = (
        np.vdot(noise[1:], noise[:-1]) + np.vdot(noise[:, 1:], noise[:, :-1])
    ) / pair_count
    variance = noise[is_blank].var()
    if covariance <= _MIN_CORRELATION_SIGNIFICANCE * variance / np.sqrt(pair_count):
        return np.ones(1)
    return BackgroundNoise(scatter=1.0, correlation=covariance / variance).autocorrelation


def _convert_correlation(correlation: Array) -> Array:
    values = convert_array("correlation", correlation, ndim=1)
    is_normalised = values.size % 2 and np.isclose(values[values.size // 2], 1)
    if not (is_normalised and np.allclose(values, values[::-1]) and abs(values).max() < 1.001):
        raise InputError(
            "`correlation` must be symmetric about a central peak of 1, such as [0.2, 1, 0.2]; "
            f"got {values.tolist()}."
        )
    return values
