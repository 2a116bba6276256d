"""The explicit likelihood on an HST mock of Part II, with a blind fit that takes a second."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from lensutils.experiments.beyond.comparison_population import TidalPopulation
from lensutils.imaging.observation import Observation
from lensutils.mocks.surveys.hubble import CAMERA, PARAMETERS, Hubble
from lensutils.modelling.macro_model import CENTRE_SIGMA, CORE_MEDIAN, MacroModel
from lensutils.modelling.posterior import PointEstimate
from lensutils.modelling.real_lens.map_estimate import MapEstimate, find_map_estimate
from lensutils.modelling.real_lens.prior import GalaxyMacroModel
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.modelling.substructure.residual_power import ResidualPower
from lensutils.modelling.substructure.spline_fit import mask_arcs
from lensutils.neural.smooth_fit import SmoothFit, fit_smooth_model
from lensutils.physics.ellipticity import decompose_ellipticity
from lensutils.physics.lens import Array, make_pixel_centres

_SPLINE_COUNTS = 16, 30  # along each axis; the estimator refines the source afterwards
_MAX_MEAN_SQUARE = 1.2  # of the residuals, in σ², above which the second count is used
_CENTRE_GRID = np.linspace(-0.56, 0.56, 15)  # arcsec, of the trial centres along each axis
_CENTRE_PENALTY = 2.0  # in ln(source variance) per arcsec²
_MIN_PEAK_FRACTION = 0.25  # of the pixels that are focused
_RIDGE = 0.1  # on the shear, in arcsec²
_START_COUNT = 16
_POLISHED_COUNT = 3


def fit_point_estimate(image: np.ndarray, max_steps: int = 8) -> PointEstimate:
    """Fit a cored power law with shear, on the brightest pixels.

    Parameters
    ----------
    image : a mock of the `Hubble` simulator, in electrons.
    max_steps : the maximum number of Levenberg-Marquardt steps with a spline source, from each of a
        small and a large core. They follow `fit_smooth_model`, whose source is elliptical.

    Returns
    -------
    The lens with the highest posterior density.
    """
    smooth_fit = _search_smooth_model(image)
    mask = np.zeros(image.shape, bool)
    mask[smooth_fit.rows, smooth_fit.columns] = True
    observation = make_observation(image, mask)
    data = mask_arcs(observation, oversampling=1)
    host = dict(zip(PARAMETERS, smooth_fit.lens))
    coreless = MacroModel(host["einstein_radius"], core=0.0)
    model = GalaxyMacroModel(coreless.ring_radius, centre_sigma=CENTRE_SIGMA)
    starts = _propose_cored_starts(_convert_host(coreless, host)[0])

    def fit_splines(start: Array, spline_count: int, is_adaptive: bool) -> MapEstimate:
        evidence = SplineEvidence(
            data, model.make_lens(start), spline_count, is_adaptive=is_adaptive
        )
        return find_map_estimate(evidence, model, start, max_steps)

    coarse_count, fine_count = _SPLINE_COUNTS
    fits = [fit_splines(start, coarse_count, False) for start in starts[model.is_allowed(starts)]]
    best = max(fits, key=lambda fit: fit.log_posterior)
    if np.mean(data.apply_weights(data.values - best.solution.model) ** 2) > _MAX_MEAN_SQUARE:
        fits = [fit_splines(fit.point, fine_count, True) for fit in fits]
        best = max(fits, key=lambda fit: fit.log_posterior)
    return PointEstimate(observation, replace(coreless, core=None), best.point)


def make_tidal_estimator(estimate: PointEstimate, rng: np.random.Generator) -> ResidualPower:
    """Create the estimator of `infer_f_sub` for the simulator's subhaloes.

    Parameters
    ----------
    estimate : the smooth fit. The subhaloes extend to three Einstein radii from its centre.
    rng : source of the simulated populations.

    Returns
    -------
    The estimator, with its default priors on the nuisances.
    """
    radius, x0, y0 = (estimate.parameters[name] for name in ("einstein_radius", "x0", "y0"))
    return ResidualPower(estimate, TidalPopulation(3 * radius, (x0, y0)), rng)


def make_observation(image: np.ndarray, mask: np.ndarray) -> Observation:
    """Estimate the noise from `image`, and attach a kernel with the variance of PSF and pixel."""
    light = np.maximum(ndimage.gaussian_filter(image.astype(float), 1.0), 0)
    sigma = np.sqrt(Hubble().variance + light)
    taps = [CAMERA.blur_variance / 2, 1 - CAMERA.blur_variance, CAMERA.blur_variance / 2]
    return Observation(image, sigma, np.outer(taps, taps), CAMERA.pixel_scale, mask)


def _search_smooth_model(image: np.ndarray) -> SmoothFit:
    """Return the best `fit_smooth_model`, from many starts and then from the best few results."""

    def rank_fits(starts: Iterable[Array]) -> list[SmoothFit]:
        fits = (fit_smooth_model(image, start) for start in starts)
        return sorted(fits, key=lambda fit: fit.residual @ fit.residual)

    fits = rank_fits(_propose_starts(image))
    for _ in range(3):
        fits = rank_fits(fit.lens for fit in fits[:_POLISHED_COUNT])
    return fits[0]


def _propose_starts(image: np.ndarray) -> list[Array]:
    r"""Return the isothermal lenses that best focus the brightest pixels onto one source position.

    For a given centre, the source position $\beta = z - \theta_E u - \gamma \bar z$, with u the
    direction from that centre, is linear in the Einstein radius and the shear.
    """
    light = ndimage.gaussian_filter(image.astype(float), 1.0)
    is_bright = light > _MIN_PEAK_FRACTION * light.max()
    axis = make_pixel_centres(len(image), CAMERA.pixel_scale)
    z = (axis + 1j * axis[:, None])[is_bright]
    weights = light[is_bright] / light[is_bright].sum()
    scored = []
    for centre in (_CENTRE_GRID + 1j * _CENTRE_GRID[:, None]).flat:
        direction = np.exp(1j * np.angle(z - centre))
        terms = np.array([direction, z.conj(), 1j * z.conj(), z])
        terms -= (terms @ weights)[:, None]
        moments = (terms * weights @ terms.conj().T).real
        radius, *shear = np.linalg.solve(
            moments[:3, :3] + np.diag([0, _RIDGE, _RIDGE]), moments[3, :3]
        )
        variance = moments[3, 3] - moments[3, :3] @ [radius, *shear]
        start = np.array([radius, 2, centre.real, centre.imag, 0, 0, *shear])
        scored.append((np.log(variance) + abs(centre) ** 2 * _CENTRE_PENALTY, start))
    return [start for _, start in sorted(scored, key=lambda pair: pair[0])[:_START_COUNT]]


def _convert_host(model: MacroModel, host: dict) -> Array:
    """Return the simulator's `host` parameters as one row of coordinates inside the prior."""
    axis_ratio, angle = decompose_ellipticity(complex(host["e1"], host["e2"]))
    shear = complex(host["shear1"], host["shear2"])
    parameters = host | {"axis_ratio": axis_ratio, "angle": angle % np.pi}
    parameters |= {"shear": abs(shear), "shear_angle": np.angle(shear) / 2 % np.pi}
    for name in "slope", "axis_ratio", "shear":
        low, high = model.uniform_priors[name]
        parameters[name] = np.clip(parameters[name], low + 1e-3, high - 1e-3)
    return model.to_points(parameters)


def _propose_cored_starts(point: Array) -> Array:
    """Return a coreless `point` with a small core, and its counterpart with a large core.

    A coreless fit imitates a core by a shallow slope, and an ellipticity that the shear cancels.
    """
    radius, slope, shape_cos, shape_sin, shear_cos, shear_sin, x0, y0 = point
    net_shape = shape_cos - shear_cos, shape_sin - shear_sin
    small_shear = 1e-3, 0
    large = radius, np.clip(slope, 1.6, 1.75), *net_shape, *small_shear, x0, y0, np.log(radius / 3)
    return np.array([[*point, np.log(CORE_MEDIAN)], large])
