"""The lens galaxy's light: a multi-Gaussian expansion, and smooth linear corrections to it."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, ndimage
from scipy.optimize import least_squares, nnls

from lensutils.imaging.observation import Observation
from lensutils.modelling.masks import compute_significance
from lensutils.modelling.real_lens.psf_operator import PsfOperator
from lensutils.physics.lens import Array, as_points
from lensutils.physics.light import Light

ERROR_FLOOR = 0.02  # of the lens light in a pixel; no smooth model is better, so it counts as noise
_WIDTH_RATIO = 1.6  # between successive Gaussians
_CORRECTION_WIDTH = 0.6  # in ln r; arcs are narrower
# The prior's sigma, as a fraction of the light, for each angular order. Isophotes twist (2) and are
# boxy or discy (4), but are rarely lopsided.
_CORRECTION_SIGMAS = {0: 0.2, 1: 0.03, 2: 0.05, 3: 0.01, 4: 0.03, 6: 0.01}
_COORDINATE_OFFSET = 10  # SciPy's first step is relative to the coordinates, which may be zero
_GEOMETRY_STEP = 1e-6  # of the finite differences


@dataclass(frozen=True, eq=False)
class MultiGaussianLight(Light):
    """Two concentric sets of Gaussians, such as a bulge and a disc, on a flat sky.

    The rows of `geometry` are the centre, then each set's ln(1/q)·(cos 2φ, sin 2φ). `amplitudes`
    has a peak brightness for each of the `widths` in each set, then the sky's brightness.
    """

    geometry: Array
    widths: Array
    amplitudes: Array

    @classmethod
    def zero(cls) -> "MultiGaussianLight":
        """Return the model for an image whose lens light is already subtracted."""
        return cls(geometry=np.zeros((3, 2)), widths=np.zeros(0), amplitudes=np.zeros(1))

    @property
    def is_zero(self) -> bool:
        return not self.widths.size

    @property
    def centre(self) -> Array:
        return self.geometry[0]

    @property
    def sky_brightness(self) -> float:
        return self.amplitudes[-1]

    def brightness(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y)
        return (self.amplitudes @ self.evaluate_basis(x.ravel(), y.ravel())).reshape(x.shape)

    def measure_shape(self, radius: float) -> Array:
        """Return (1 − q) / (1 + q)·(cos 2φ, sin 2φ) of the light near `radius`, in arcsec."""
        scaled = (radius / self.widths) ** 2
        weights = self.amplitudes[:-1].reshape(2, -1) @ (scaled * np.exp(-scaled / 2))
        return np.tanh(weights @ self.geometry[1:] / (weights.sum() or 1) / 2)

    def measure_concentration(self, radius: float) -> float:
        """Return the fraction of the light within `radius`, in arcsec, that is within 0.3 of it."""
        fluxes = self.amplitudes[:-1].reshape(2, -1).sum(axis=0) * self.widths**2
        inner, outer = -np.expm1(-((np.outer([0.3, 1], radius / self.widths)) ** 2) / 2) @ fluxes
        return float(inner / outer) if outer else 1.0

    def evaluate_basis(self, x: Array, y: Array) -> Array:
        """Return a row for each Gaussian, with unit peak, then a row of ones for the sky."""
        squared_radii = self._compute_squared_radii(x, y)
        scales = (-0.5 / self.widths[:, None] ** 2).astype(np.float32)  # whose exp is far faster
        exponents = np.array(squared_radii, np.float32)[:, None] * scales
        return np.vstack([*np.exp(np.maximum(exponents, -80)), np.ones(x.size)])

    def compute_geometry_jacobian(self, x: Array, y: Array) -> Array:
        """Return the brightness's derivative by each element of `geometry`, in rows."""
        basis = self.evaluate_basis(x, y)[:-1].reshape(2, self.widths.size, -1)
        factors = -0.5 * self.amplitudes[:-1].reshape(2, 1, -1) / self.widths**2
        steps = _GEOMETRY_STEP * np.eye(6).reshape(6, 3, 2)
        moved = [replace(self, geometry=self.geometry + step) for step in steps]
        squared_radii = np.array([light._compute_squared_radii(x, y) for light in [self, *moved]])
        changes = (squared_radii[1:] - squared_radii[0]) / _GEOMETRY_STEP
        return (changes * (factors @ basis)[:, 0]).sum(axis=1)

    def evaluate_corrections(
        self, x: Array, y: Array, sky_sigma: float, error_scale: float = 1.0
    ) -> Array:
        """Return a row for each correction to the light, scaled to its prior's sigma.

        `error_scale` multiplies the sigmas of the corrections that are not circular.
        """
        offsets = self._compute_offsets(x, y)
        rows = [sky_sigma * term for term in (np.ones(x.size), offsets.real / 4, offsets.imag / 4)]
        if not self.is_zero:
            light = self.amplitudes[:-1] @ self.evaluate_basis(x, y)[:-1]
            log_radius = np.log(abs(offsets) ** 2 + self.widths[0] ** 2) / 2
            nodes = np.arange(np.log(self.widths[0]), np.log(self.widths[-1]), _CORRECTION_WIDTH)
            radial = light * np.exp(-(((log_radius - nodes[:, None]) / _CORRECTION_WIDTH) ** 2))
            for order, sigma in _CORRECTION_SIGMAS.items():
                angular = sigma * (offsets / np.exp(log_radius)) ** order
                angular *= error_scale if order else 1
                rows += [*(radial * angular.real), *(radial * angular.imag if order else ())]
        return np.array(rows)

    def _compute_squared_radii(self, x: Array, y: Array) -> list[Array]:
        offsets = self._compute_offsets(x, y)
        return [abs(_circularise(offsets, complex(*shape))) ** 2 for shape in self.geometry[1:]]

    def _compute_offsets(self, x: Array, y: Array) -> np.ndarray:
        x0, y0 = self.centre
        return x - x0 + 1j * (y - y0)


def _circularise(offsets: np.ndarray, shape: complex) -> np.ndarray:
    """Map complex `offsets` so that ellipses of this `shape` become circles of the same area."""
    stretch = abs(shape) / 2
    phase = np.exp(1j * np.angle(shape))
    return np.cosh(stretch) * offsets - np.sinh(stretch) * phase * offsets.conj()


def fit_lens_light(
    observation: Observation, start: MultiGaussianLight | None = None
) -> MultiGaussianLight:
    """Fit the galaxy near the origin, down-weighting positive outliers such as arcs."""
    pixel_scale = observation.pixel_scale
    mask = observation.mask
    smoothed = ndimage.gaussian_filter(observation.image, 1)
    sigma = np.hypot(observation.sigma, ERROR_FLOOR * smoothed)
    psf = PsfOperator(observation.with_data(observation.image, sigma))
    width_count = np.log(2 * max(mask.shape)) / np.log(_WIDTH_RATIO)
    widths = 0.35 * pixel_scale * _WIDTH_RATIO ** np.arange(width_count)
    geometry = np.array([[0, 0], [0.2, 0], [-0.2, 0.1]]) if start is None else start.geometry
    prior_weights = np.array([[0.3 / pixel_scale], [1.0], [1.0]])
    weights = np.ones(psf.data.size)
    unit = pixel_scale**2 / np.median(sigma[mask])

    @lru_cache(1)
    def build_design(*geometry: float) -> Array:
        light = MultiGaussianLight(np.reshape(geometry, (3, 2)), widths, np.empty(0))
        design = psf(light.evaluate_basis(psf.x, psf.y) / unit)
        return np.vstack([design, -design[-1]])  # the sky may be negative

    def solve_amplitudes(design: Array) -> tuple[Array, Array]:
        weighted = design * weights
        norms = np.linalg.norm(weighted, axis=1) + 1e-30
        weighted /= norms[:, None]
        factor = linalg.cholesky(weighted @ weighted.T + 1e-9 * np.eye(len(design)), lower=True)
        target = linalg.solve_triangular(factor, weighted @ (weights * psf.data), lower=True)
        amplitudes = nnls(factor.T, target, maxiter=100 * len(design))[0] / norms
        return amplitudes, psf.data - amplitudes @ design

    def compute_residuals(coordinates: Array) -> Array:
        geometry = coordinates.reshape(3, 2) - _COORDINATE_OFFSET
        _, residuals = solve_amplitudes(build_design(*geometry.flat))
        return np.r_[weights * residuals, (prior_weights * geometry).ravel()]

    def compute_jacobian(coordinates: Array) -> Array:
        """Differentiate at fixed amplitudes, and project out what the positive ones can absorb."""
        geometry = coordinates.reshape(3, 2) - _COORDINATE_OFFSET
        design = build_design(*geometry.flat)
        amplitudes, _ = solve_amplitudes(design)
        light = MultiGaussianLight(geometry, widths, amplitudes[:-1] / unit)
        changes = weights * psf(light.compute_geometry_jacobian(psf.x, psf.y))
        active = (weights * design[amplitudes > 0]).T
        absorbed = active @ linalg.lstsq(active, changes.T, lapack_driver="gelsy")[0]
        return np.vstack([absorbed - changes.T, np.diag(prior_weights.repeat(2))])

    # A poor initial model must not reject the galaxy's core as an outlier.
    outlier_scale = (sigma / np.hypot(sigma, 5 * ERROR_FLOOR * smoothed))[mask]
    outlier_scale *= np.hypot(*observation.grid)[mask] > 3 * pixel_scale
    for keep_symmetric in (True, True, False, False) if start is None else (False,):
        design = build_design(*geometry.flat)
        for _ in range(6):
            _, residuals = solve_amplitudes(design)
            excess = compute_significance(psf.to_image(residuals * outlier_scale)).clip(0)
            if keep_symmetric:  # a disc is an excess too, but a point-symmetric one
                centre, *_ = geometry
                opposite = 2 * centre[:, None, None] - observation.grid
                excess = (excess - observation.values_at(excess, *opposite)).clip(0)
            weights = 1 / np.sqrt(1 + (excess[mask] / 3) ** 4)
        initial = geometry.ravel() + _COORDINATE_OFFSET
        optimum = least_squares(compute_residuals, initial, compute_jacobian, ftol=3e-3, max_nfev=8)
        geometry = optimum.x.reshape(3, 2) - _COORDINATE_OFFSET
    design = build_design(*geometry.flat)
    *amplitudes, positive_sky, negative_sky = solve_amplitudes(design)[0] / unit
    return MultiGaussianLight(geometry, widths, np.r_[amplitudes, positive_sky - negative_sky])
