"""An image with its lens light subtracted, and the uncertainty of that subtraction."""

from collections.abc import Callable
from copy import copy

import numpy as np
from scipy import linalg, ndimage

from lensutils.imaging.observation import Observation
from lensutils.modelling.real_lens.lens_light import ERROR_FLOOR, MultiGaussianLight, fit_lens_light
from lensutils.modelling.real_lens.psf_operator import PsfOperator, replace_psf
from lensutils.physics.lens import Array, Lens
from lensutils.physics.light import Light

_CUSP_RADIUS = 5  # pixels; farther out, the corrections need no oversampling
_RAY_BATCH_SIZE = 2000


class LightSubtractedImage:
    """An `observation` without the light of `galaxy`, and linear `corrections` to that light.

    The galaxy's `ERROR_FLOOR` is added to the noise. `psf_width` is the width of the observation's
    PSF, as a ratio to the input's. `error_scale` multiplies the floor and the corrections' prior.
    """

    def __init__(
        self,
        observation: Observation,
        galaxy: MultiGaussianLight,
        oversampling: int = 2,
        psf_width: float = 1.0,
        error_scale: float = 1.0,
    ) -> None:
        self.galaxy = galaxy
        self._error_scale = error_scale
        self.oversampling = oversampling
        self.psf_width = psf_width
        self._original = observation
        self._psf = PsfOperator(observation.with_mask(None), oversampling)
        # The galaxy's cusp always needs oversampling.
        psf = self._psf if oversampling > 1 else PsfOperator(observation.with_mask(None))
        pixel_area = observation.pixel_scale**2
        self.noise_brightness = float(np.median(observation.sigma[observation.mask])) / pixel_area
        light = psf.render_brightness(_evaluate_batched(galaxy.brightness, psf.x, psf.y))
        self.corrections = _render_cusped(self._evaluate_corrections, observation, galaxy.centre)
        starlight = light - galaxy.sky_brightness * pixel_area
        sigma = np.hypot(observation.sigma, error_scale * ERROR_FLOOR * starlight)
        self.observation = observation.with_data(observation.image - light, sigma)

    def fit_corrections(self, background_mask: np.ndarray) -> tuple[Array, Array]:
        """Return their posterior mean and precision, from pixels that hold only lens light."""
        mask = background_mask & self.observation.mask
        design = self.corrections[:, mask] / self.observation.sigma[mask]
        precision = design @ design.T + np.eye(len(design))
        data = (self.observation.image / self.observation.sigma)[mask]
        return np.linalg.solve(precision, design @ data), precision

    def inflate_noise(self, fraction: float) -> "LightSubtractedImage":
        """Return a copy whose noise includes this `fraction` of the remaining light."""
        light = ndimage.gaussian_filter(self.observation.image, 0.7).clip(0)
        sigma = np.hypot(self.observation.sigma, fraction * light)
        inflated = copy(self)
        inflated.observation = self.observation.with_data(self.observation.image, sigma)
        return inflated

    def render_arcs(self, lens: Lens, source: Light) -> Array:
        """Return the lensed source on every valid pixel."""
        return self._psf.render_arcs(lens, source)

    def render_galaxy(self, observation: Observation, coefficients: Array) -> Array:
        """Return the galaxy with this combination of corrections, on any `observation`'s pixels."""

        def evaluate_sum(x: Array, y: Array) -> Array:
            return coefficients[None] @ self._evaluate_corrections(x, y)

        psf = PsfOperator(observation.with_mask(None))
        light = psf.render_brightness(_evaluate_batched(self.galaxy.brightness, psf.x, psf.y))
        return light + _render_cusped(evaluate_sum, observation, self.galaxy.centre)[0]

    def refit_galaxy(
        self, kernel: Array, lens: Lens, source: Light, psf_width: float
    ) -> "LightSubtractedImage":
        """Return the image with the PSF `kernel`, whose galaxy is fitted without the arcs."""
        observation = replace_psf(self._original, kernel)
        galaxy = self.galaxy
        if not galaxy.is_zero:
            image = observation.image - self._psf.with_kernel(kernel).render_arcs(lens, source)
            galaxy = fit_lens_light(observation.with_data(image, observation.sigma), galaxy)
        return LightSubtractedImage(observation, galaxy, self.oversampling, psf_width)

    def _evaluate_corrections(self, x: Array, y: Array) -> Array:
        return self.galaxy.evaluate_corrections(x, y, self.noise_brightness, self._error_scale)


def _evaluate_batched(function: Callable, x: Array, y: Array) -> Array:
    batches = np.array_split(np.array([x, y]), x.size // _RAY_BATCH_SIZE + 1, axis=1)
    return np.concatenate([function(*batch) for batch in batches], axis=-1)


def _render_cusped(function: Callable, observation: Observation, centre: Array) -> Array:
    """Return an image for each row of the brightness `function`, oversampled near `centre`."""
    distance = np.hypot(*(observation.grid - centre[:, None, None])) / observation.pixel_scale
    is_central = distance < _CUSP_RADIUS
    psf = PsfOperator(observation.with_mask(None), oversampling=1)
    brightness = _evaluate_batched(function, psf.x, psf.y)
    images = psf.to_image(psf(brightness * ~psf.sample_at_rays(is_central)))
    is_reached = (distance < _CUSP_RADIUS + psf.stamps.shape[1]) & ~observation.bad
    if is_reached.any():
        psf = PsfOperator(observation.with_mask(is_reached))
        rays = psf.sample_at_rays(is_central)
        brightness = np.zeros((len(images), rays.size))
        brightness[:, rays] = function(psf.x[rays], psf.y[rays])
        images += psf.to_image(psf(brightness))
    return images * observation.sigma


class MaskedData:
    """The pixels of `image` in `mask`, with the corrections to the lens light marginalised.

    That changes the inverse covariance of the whitened `values` from 1 to $W = 1 - Q^T Q$, where Q
    is `nuisance_basis`. Pixels in `background_mask` hold only lens light, and so add to the
    corrections' prior.
    """

    def __init__(
        self, image: LightSubtractedImage, mask: np.ndarray, background_mask: np.ndarray
    ) -> None:
        self.image = image
        self.background_mask = background_mask
        self.mask = mask & image.observation.mask
        self.psf = PsfOperator(image.observation.with_mask(self.mask), image.oversampling)
        self._prior_mean, precision = image.fit_corrections(background_mask & ~mask)
        design = image.corrections[:, self.mask] / image.observation.sigma[self.mask]
        self.values = self.psf.data - self._prior_mean @ design
        self._cholesky_factor = linalg.cholesky(design @ design.T + precision, lower=True)
        self.nuisance_basis = linalg.solve_triangular(self._cholesky_factor, design, lower=True)
        self.weighted_values = self.apply_weights(self.values)

    def coarsen(self, max_pixel_count: int, tolerance: float) -> "MaskedData":
        """Return the data binned, with one ray a pixel and `tolerance` of the arcs as noise."""
        original = self.image._original
        binned = original.binned(int(np.ceil(np.sqrt(self.values.size / max_pixel_count))))
        image = LightSubtractedImage(binned, self.image.galaxy, oversampling=1)
        masks = (original.values_at(m, *binned.grid) for m in (self.mask, self.background_mask))
        return MaskedData(image.inflate_noise(tolerance), *masks)

    def apply_weights(self, images: Array) -> Array:
        """Return W times each row of `images`."""
        return images - images @ self.nuisance_basis.T @ self.nuisance_basis

    def solve_corrections(self, model: Array) -> Array:
        """Return the corrections' coefficients, given a `model` of the arcs on the used pixels."""
        projections = self.nuisance_basis @ (self.values - model)
        return self._prior_mean + linalg.solve_triangular(self._cholesky_factor.T, projections)
