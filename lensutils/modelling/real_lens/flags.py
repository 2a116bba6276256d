"""Reasons to distrust a fit's Einstein radius or its interval."""

from typing import TYPE_CHECKING

import numpy as np

from lensutils.modelling.flags import check_prior_edges
from lensutils.modelling.real_lens.lens_light import ERROR_FLOOR
from lensutils.modelling.real_lens.map_estimate import MapEstimate
from lensutils.modelling.real_lens.scene_moves import MIN_COUNTER_IMAGE_ANGLE, measure_arc_angles
from lensutils.modelling.real_lens.search import MAX_CLUTTER

if TYPE_CHECKING:
    from lensutils.modelling.real_lens.result import ImageFit

_MIN_SIGNIFICANCE = 4.0  # of the counter-images, in σ
_MAX_RADIUS_ERROR = 0.1  # as a fraction of the Einstein radius
_MIN_ESS = 40
_MAX_PRIOR_CHI2 = 26.0  # one galaxy in a thousand exceeds it
_MAX_NEGATIVE_FRACTION = 0.03  # of the power in the lensed source
_MAX_VARIANCE_RATIO = 1.5  # of the residuals to the noise; intervals are then a fifth too narrow


def collect_flags(fit: "ImageFit") -> list[str]:
    """Return a sentence for each reason to distrust `fit`."""
    return [*check_identification(fit), *_check_model(fit)]


def check_identification(fit: "ImageFit") -> list[str]:
    """Return the flags which say that `fit` may be the wrong lens, or no lens at all."""
    return [*_check_lensing(fit), *_check_radius(fit)]


def measure_counter_images(estimate: MapEstimate) -> float:
    """Return the significance, in σ, of the images that the brighter half predicts opposite.

    A source that only copies the arcs predicts nothing there. Counter-images with under half of
    the predicted flux count as undetected.
    """
    data = estimate.evidence.data
    arcs = estimate.solution.model
    x, y = (axis[data.mask] for axis in data.image.observation.grid)
    parameters = estimate.model.to_parameters(estimate.point[None])
    angle = measure_arc_angles(x - parameters["x0"], y - parameters["y0"], arcs)
    is_opposite = angle > MIN_COUNTER_IMAGE_ANGLE
    predicted = estimate.evidence.predict_arcs(estimate.solution, angle < np.pi / 2) * is_opposite
    residuals = data.values - arcs * ~is_opposite
    signal, power = np.array([residuals, predicted]) @ data.apply_weights(predicted)
    return float(signal / np.sqrt(power)) if signal > power / 2 > 0 else 0.0


def _check_lensing(fit: "ImageFit") -> list[str]:
    best = fit.candidates[0]
    causes = []
    if fit.counter_images < _MIN_SIGNIFICANCE:
        causes.append(f"the counter-images are seen at only {fit.counter_images:.1f} sigma")
    if not best.is_significant:
        causes.append("unlensed galaxies or spiral arms would explain the images about as well")
    if best.clutter > MAX_CLUTTER:
        causes.append(f"{best.clutter:.0%} of the structure around the ring is not lensed")
    return [f"{', and '.join(causes)}: this may not be a lens"] if causes else []


def _check_radius(fit: "ImageFit") -> list[str]:
    median, low, high = fit.interval("einstein_radius", level=0.95)
    flags = []
    if (high - low) / 2 > _MAX_RADIUS_ERROR * median:
        flags.append(f"the Einstein radius is barely constrained: {low:.2f} to {high:.2f} at 95%")
    for radius in fit.rival_radii:
        if abs(np.log(radius / median)) > _MAX_RADIUS_ERROR:
            return [*flags, f"a lens of Einstein radius {radius:.2f} fits about as well"]
    return flags


def _check_model(fit: "ImageFit") -> list[str]:
    flags = check_prior_edges(fit.model, fit.model.to_parameters(fit.best[None]))
    low, high = fit.peak.model.limits.get("psf_width", (0, np.inf))
    if not 1.02 * low < fit.peak.psf_width < high / 1.02:
        flags.append(f"psf_width is at the edge of its prior, {low:.3g} to {high:.3g}")
    observation = fit.observation
    sigma = np.hypot(
        fit.window.background.scatter * observation.sigma, ERROR_FLOOR * fit.lens_light
    )
    squares = ((observation.image - fit.arcs) / sigma)[observation.mask] ** 2
    if (ratio := squares.sum() / fit.degrees_of_freedom) > _MAX_VARIANCE_RATIO:
        flags.append(
            f"not fitted to the noise: residuals have {ratio:.2f} times blank sky's variance"
        )
    if -2 * fit.model.compute_log_density(fit.best[None])[0] > _MAX_PRIOR_CHI2:
        flags.append("the slope, shape, shear or centre is unlike that of other galaxies")
    arcs = fit.peak.solution.model
    if (arcs.clip(max=0) ** 2).sum() > _MAX_NEGATIVE_FRACTION * (arcs**2).sum():
        flags.append("the source has negative light: it is fitting the galaxy or a neighbour")
    if (ess := fit.drawn.effective_sample_size) < _MIN_ESS:
        flags.append(
            f"not converged: the effective sample size is {ess:.0f}, "
            f"below the minimum of {_MIN_ESS}"
        )
    return flags
