"""The posterior of a scene. Every scene is judged on the same pixels, so all are comparable."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from lensutils.imaging.observation import Observation
from lensutils.modelling.real_lens.light_prior import SHAPE_RATIO, SHAPE_SIGMA
from lensutils.modelling.real_lens.masked_data import LightSubtractedImage, MaskedData
from lensutils.modelling.real_lens.scene import (
    CENTRE,
    GALAXY_SIZE,
    LOG_FLUX,
    POSITION,
    Scene,
    SceneRenderer,
)
from lensutils.physics.lens import Array

_MODEL_TOLERANCE = 0.1  # of the light in a pixel; a few Gaussians describe no galaxy better
# Near a brighter peak than this, a small error in the position of an edge would dominate χ², so a
# fraction of the excess counts as noise.
_MAX_SIGNAL_TO_NOISE = 20.0
_EDGE_TOLERANCE = 0.15
# Population priors. Galaxy-scale lenses have Einstein radii near 1.2″, nearly isothermal slopes and
# shears under 0.1.
_MEDIAN_RADIUS = 1.2
_LENS_SIGMAS = 0.4, 0.08, SHAPE_SIGMA, SHAPE_SIGMA, 0.06, 0.06
CENTRE_SIGMA = 0.03  # arcsec, about the light's centre
FREE_CENTRE_SIGMA = 0.2  # if no galaxy marks the centre
_GALAXY_MEAN = 0, 0, 0, np.log(0.1), 0, 0, 0
_GALAXY_SIGMA = 30, 30, np.inf, 0.9, 0.6, 0.6, 1.0
_SOURCE_SIGMA = 0.4  # of the first source's position about the lens's, in Einstein radii
_CLUMP_SIGMA = 0.3  # arcsec; of another source's position about the first's
# In ln E, for a galaxy's seven parameters. A source's position is known better beforehand.
NEIGHBOUR_PENALTY = 19.0
_SOURCE_PENALTY = 12.0
_MIN_PEAK_SIGNIFICANCE = 4.0  # in σ
_OUTLIER_SCALE = 2.0  # in σ
_MIN_GAIN = 0.3  # in ln E


def make_renderer(
    observation: Observation, mask: np.ndarray, sigma: Array | float
) -> SceneRenderer:
    """Return the renderer of the pixels in `mask`, in units of their `sigma`."""
    area = observation.pixel_scale**2
    # The core holds about 70% of a space telescope's PSF. A narrower one would be undersampled.
    variance = area * max(0.7 / (2 * np.pi * observation.psf.max()), 0.16)
    x, y = (axis[mask] for axis in observation.grid)
    return SceneRenderer(x, y, np.full(x.size, area) / sigma, variance)


def compute_robust_chi2(residuals: Array) -> tuple[Array, Array]:
    """Return χ² along the last axis, with Cauchy's loss for positive `residuals`, and weights."""
    excess = (residuals.clip(0) / _OUTLIER_SCALE) ** 2
    losses = residuals.clip(max=0) ** 2 + _OUTLIER_SCALE**2 * np.log1p(excess)
    return losses.sum(axis=-1), 1 / (1 + excess)


class ScenePosterior:
    """The posterior given `image`, with the corrections to the lens light marginalised.

    `values` are the used pixels in units of their noise, and `lens_mean` is the prior's mean.
    """

    def __init__(self, image: LightSubtractedImage) -> None:
        inflated = image.inflate_noise(_MODEL_TOLERANCE)
        original = image.observation
        peaks = ndimage.maximum_filter(ndimage.gaussian_filter(original.image, 0.7), 5)
        excess = (peaks - _MAX_SIGNAL_TO_NOISE * original.sigma).clip(0)
        sigma = np.hypot(inflated.observation.sigma, _EDGE_TOLERANCE * excess)
        self.observation = inflated.observation = observation = original.with_data(
            original.image, sigma
        )
        mask = observation.mask
        data = MaskedData(inflated, mask, np.zeros_like(mask))
        self.values = data.values
        self._outline = ndimage.binary_fill_holes(
            ~observation.bad
            & (np.hypot(*observation.grid) < np.hypot(*observation.grid)[mask].max())
        )
        eigenvalues, vectors = np.linalg.eigh(data.nuisance_basis @ data.nuisance_basis.T)
        self._nuisance = (vectors.T[eigenvalues > 0.03] @ data.nuisance_basis).astype(np.float32)
        self.renderer = make_renderer(observation, mask, observation.sigma[mask])
        galaxy = image.galaxy
        shape = SHAPE_RATIO * galaxy.measure_shape(_MEDIAN_RADIUS)
        self.lens_mean = np.r_[np.log(_MEDIAN_RADIUS), 0, shape, 0, 0, galaxy.centre]
        self.has_free_centre = galaxy.is_zero
        centre_sigma = FREE_CENTRE_SIGMA if galaxy.is_zero else CENTRE_SIGMA
        self.lens_sigma = np.r_[_LENS_SIGMAS, centre_sigma, centre_sigma]

    def __call__(self, scene: Scene) -> float:
        """Return the log posterior, up to a constant that is common to all scenes."""
        residuals = self.values - self.renderer.render_scene(scene)
        return self.compute_log_prior(scene) - residuals @ self.apply_weights(residuals) / 2

    def apply_weights(self, images: Array) -> Array:
        """Return `images` without the part that the lens light's corrections absorb."""
        return images - images.astype(np.float32) @ self._nuisance.T @ self._nuisance

    def compute_log_prior(self, scene: Scene) -> float:
        """Return the log prior, with the Occam penalty of each galaxy."""
        mean, sigma = self._compute_moments(scene)
        penalty = NEIGHBOUR_PENALTY * len(scene.neighbours) + _SOURCE_PENALTY * len(scene.sources)
        return -(((scene.vector - mean) / sigma) ** 2).sum() / 2 - penalty

    def compute_lens_chi2(self, lens: Array) -> float:
        """Return the χ² of `lens` under the population's prior."""
        return float((((lens - self.lens_mean) / self.lens_sigma) ** 2).sum())

    def covers(self, x: Array, y: Array) -> np.ndarray:
        """Return whether each position lies within the outline of the used pixels."""
        return self.observation.values_at(self._outline, x, y)

    def smooth_values(self, values: Array, width: float = 1.0) -> Array:
        """Return the significance, in σ, of `values` in a Gaussian of this `width` in pixels."""
        mask = self.observation.mask
        image = np.zeros(mask.shape)
        image[mask] = values
        return (
            2
            * np.sqrt(np.pi)
            * width
            * ndimage.gaussian_filter(image, width, mode="constant")[mask]
        )

    def find_peaks(self, residuals: Array) -> np.ndarray:
        """Return the indices of the maxima of the smoothed `residuals`, highest first."""
        mask = self.observation.mask
        significance = np.zeros(mask.shape)
        significance[mask] = np.maximum(
            *(self.smooth_values(residuals, width) for width in (0.8, 2))
        )
        is_peak = significance == ndimage.maximum_filter(significance, 5)
        peak_values = (significance * is_peak)[mask]
        return np.argsort(-peak_values)[: (peak_values > _MIN_PEAK_SIGNIFICANCE).sum()]

    def optimise_scene(
        self, scene: Scene, max_iterations: int, values: Array | None = None, robust: bool = False
    ) -> Scene:
        """Maximise the posterior by the Levenberg-Marquardt method.

        `values` replace the data. With `robust`, the lens light is fixed, and the loss is Cauchy's
        where they exceed the model, so that galaxies which `scene` lacks have little influence.
        """
        values = self.values if values is None else values
        mean, sigma = self._compute_moments(scene)
        precision = sigma**-2

        def evaluate(scene: Scene) -> tuple[float, Array, Array | None]:
            """Return the loss, its negative gradient by the image, and the pixels' weights."""
            residuals = values - self.renderer.render_scene(scene)
            prior = precision @ (scene.vector - mean) ** 2
            if not robust:
                weighted = self.apply_weights(residuals)
                return float(residuals @ weighted + prior) / 2, weighted, None
            chi2, weights = compute_robust_chi2(residuals)
            return float(chi2 + prior) / 2, residuals * weights, weights

        loss, weighted, weights = evaluate(scene)
        damping = 0.01
        for _ in range(max_iterations):
            jacobian = self.renderer.compute_jacobian(scene)
            gradient = jacobian @ weighted.astype(np.float32) - precision * (scene.vector - mean)
            if weights is None:
                absorbed = jacobian @ self._nuisance.T
                hessian = jacobian @ jacobian.T - absorbed @ absorbed.T
            else:
                hessian = jacobian * weights.astype(np.float32) @ jacobian.T
            hessian = hessian + np.diag(precision)
            for _ in range(6):
                damped = hessian + damping * np.diag(hessian.diagonal() + 1)
                trial = scene.with_vector(
                    scene.vector + np.linalg.solve(damped, gradient).clip(-1, 1)
                )
                result = evaluate(trial)
                if result[0] < loss:
                    break
                damping *= 6
            else:
                break
            gain = loss - result[0]
            scene = trial
            loss, weighted, weights = result
            damping /= 5
            if gain < _MIN_GAIN:
                break
        return scene

    def select_neighbours(self, scene: Scene, neighbours: Array) -> Scene:
        """Return `scene` with those of the `neighbours` that raise the posterior, rescaled."""
        images = self.renderer.render_galaxies(neighbours)
        weighted = self.apply_weights(images).astype(float)
        normal = weighted @ images.T + 1e-3 * np.eye(len(images))
        projections = weighted @ (self.values - self.renderer.render_arcs(scene))
        costs = NEIGHBOUR_PENALTY + (((neighbours - _GALAXY_MEAN) / _GALAXY_SIGMA) ** 2).sum(1) / 2
        kept = np.arange(len(images))
        amplitudes = np.empty(0)
        while kept.size:
            covariance = np.linalg.inv(normal[np.ix_(kept, kept)])
            amplitudes = covariance @ projections[kept]
            gains = amplitudes * abs(amplitudes) / abs(covariance.diagonal()) / 2 - costs[kept]
            if gains.min() > 0:
                break
            kept = np.delete(kept, gains.argmin())
        selected = neighbours[kept]
        selected[:, LOG_FLUX] += np.log(amplitudes[: kept.size])
        return replace(scene, neighbours=selected)

    def _compute_moments(self, scene: Scene) -> tuple[Array, Array]:
        """Return the prior's mean and sigma for each element of `scene.vector`."""
        source_count = len(scene.sources)
        shape = source_count + len(scene.neighbours), GALAXY_SIZE
        mean = np.full(shape, _GALAXY_MEAN)
        sigma = np.full(shape, _GALAXY_SIGMA)
        if source_count:
            mean[0, POSITION] = scene.lens[CENTRE]
            sigma[0, POSITION] = _SOURCE_SIGMA * scene.einstein_radius
            mean[1:source_count, POSITION] = scene.sources[0, POSITION]
            sigma[1:source_count, POSITION] = _CLUMP_SIGMA
        return np.r_[self.lens_mean, mean.ravel()], np.r_[self.lens_sigma, sigma.ravel()]
