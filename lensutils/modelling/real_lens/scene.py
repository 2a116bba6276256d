r"""A parametric image of galaxies behind and beside a lens, which renders in microseconds.

A galaxy is three concentric Gaussians. Across the PSF's core, of variance $\sigma^2$, the lens
mapping is nearly linear, with Jacobian A. Convolving the image is then the same as adding
$\sigma^2 A A^T$ to each Gaussian's covariance in the source plane, so each pixel needs one ray and
no convolution (the elliptical weighted average of Greene & Heckbert 1986).
"""

import math
from dataclasses import dataclass, field

import numpy as np

from lensutils.core.jit import jit
from lensutils.physics.lens import Array

# A lens: ln of the Einstein radius, slope − 2, two components of (1 − q) / (1 + q), two of the
# shear, and the centre.
LENS_SIZE = 8
LOG_RADIUS = 0
SHAPE = slice(2, 4)
SHEAR = slice(4, 6)
CENTRE = slice(6, 8)
# A galaxy: its position, ln of its flux, ln of its middle Gaussian's width, two components of
# (1/q − q) / 2, and ln of the flux ratio of successive Gaussians.
GALAXY_SIZE = 7
POSITION = slice(0, 2)
LOG_FLUX = 2
LOG_WIDTH = 3
_WIDTH_RATIO = 2.2  # between successive Gaussians
_FINITE_DIFFERENCE_STEP = 1e-6
_POSITION_TOLERANCE = 0.15  # arcsec


def make_galaxy(x: float, y: float, flux: float, width: float) -> Array:
    """Return the parameters of a round galaxy, with `width` in arcsec."""
    return np.array([x, y, np.log(flux), np.log(width), 0, 0, 0])


def find_galaxies_at(galaxies: Array, position: Array | None) -> np.ndarray:
    """Return whether each of the `galaxies` is centred at `position`, in arcsec."""
    if position is None:
        return np.zeros(len(galaxies), bool)
    return np.hypot(*(galaxies[:, POSITION] - position).T) < _POSITION_TOLERANCE


def split_galaxies(galaxies: Array, indices: np.ndarray) -> Array:
    """Return `galaxies`, with those at `indices` split into a core and an envelope."""
    cores = galaxies.copy()
    cores[indices, LOG_FLUX : LOG_WIDTH + 1] += np.log([0.4, 0.5])
    envelopes = galaxies[indices]
    envelopes[:, LOG_FLUX : LOG_WIDTH + 1] += np.log([0.7, 1.6])
    return np.vstack([cores, envelopes])


@dataclass(frozen=True, eq=False)
class Scene:
    """Lensed `sources` and unlensed `neighbours`, one galaxy in each row."""

    lens: Array
    sources: Array = field(default_factory=lambda: np.empty((0, GALAXY_SIZE)))
    neighbours: Array = field(default_factory=lambda: np.empty((0, GALAXY_SIZE)))

    @property
    def einstein_radius(self) -> float:
        return math.exp(self.lens[LOG_RADIUS])

    @property
    def vector(self) -> Array:
        """All parameters, in the order of the fields."""
        return np.concatenate([self.lens, self.sources.ravel(), self.neighbours.ravel()])

    def with_vector(self, vector: Array) -> "Scene":
        """Return a scene with as many galaxies, and the parameters in `vector`."""
        galaxies = vector[LENS_SIZE:].reshape(-1, GALAXY_SIZE)
        return Scene(vector[:LENS_SIZE], *np.split(galaxies, [len(self.sources)]))


class SceneRenderer:
    """Surface brightness at `x` and `y` times `weights`, under a Gaussian PSF of `psf_variance`."""

    def __init__(self, x: Array, y: Array, weights: Array, psf_variance: float) -> None:
        self.x = x
        self.y = y
        self.weights = weights
        self.psf_variance = psf_variance
        variance = np.full(x.size, psf_variance)
        self._unlensed_rays = np.array([x, y, variance, 0 * variance, variance])

    def trace_rays(self, lens: Array) -> Array:
        """Return rows of the source position, then of the PSF's xx, xy and yy covariance there."""
        return _trace_rays(lens, self.x, self.y, self.psf_variance)

    def render_galaxies(self, galaxies: Array, rays: Array | None = None) -> Array:
        """Return a row for each of the `galaxies`, which are unlensed if there are no `rays`."""
        rays = self._unlensed_rays if rays is None else rays
        return _render_galaxies(galaxies, rays, self.weights, False)[0][:, 0]

    def render_arcs(self, scene: Scene) -> Array:
        """Return the sum of the lensed sources."""
        return self.render_galaxies(scene.sources, self.trace_rays(scene.lens)).sum(0, float)

    def render_scene(self, scene: Scene) -> Array:
        """Return the sum of the lensed sources and the neighbours."""
        return self.render_arcs(scene) + self.render_galaxies(scene.neighbours).sum(0, float)

    def compute_jacobian(self, scene: Scene) -> Array:
        """Return the image's derivative by each element of `scene.vector`, in float32."""
        rays = self.trace_rays(scene.lens)
        by_source, by_ray = _render_galaxies(scene.sources, rays, self.weights, True)
        by_neighbour, _ = _render_galaxies(
            scene.neighbours, self._unlensed_rays, self.weights, True
        )
        by_lens = np.zeros((LENS_SIZE, self.x.size), np.float32)
        steps = _FINITE_DIFFERENCE_STEP * np.eye(LENS_SIZE)
        for index, step in enumerate(steps if scene.sources.size else ()):
            change = self.trace_rays(scene.lens + step) - rays
            by_lens[index] = np.einsum("ij,ij->j", change, by_ray) / _FINITE_DIFFERENCE_STEP
        return np.vstack([by_lens, *by_source, *by_neighbour])


@jit(nogil=True, fastmath=True, error_model="numpy")
def _trace_rays(lens: Array, x: Array, y: Array, psf_variance: float) -> Array:
    """Trace through a power law with shear, to first order in its ellipticity and slope."""
    log_radius, slope, shape_cos, shape_sin, shear_cos, shear_sin, x0, y0 = lens
    einstein_radius = math.exp(log_radius)
    rays = np.empty((5, x.size))
    for i in range(x.size):
        dx = x[i] - x0
        dy = y[i] - y0
        radius = math.sqrt(dx * dx + dy * dy) + 1e-9
        cos = dx / radius
        sin = dy / radius
        even = shape_cos * (cos * cos - sin * sin) + shape_sin * 2 * cos * sin
        odd = shape_cos * 2 * cos * sin - shape_sin * (cos * cos - sin * sin)
        ratio = einstein_radius / (radius + einstein_radius)
        amplitude = einstein_radius * (1 - 2 * slope * (1 - 2 * ratio))
        alpha_radial = amplitude * (1 - even / 3)
        alpha_tangential = amplitude * odd * 2 / 3
        rays[0, i] = x[i] - alpha_radial * cos + alpha_tangential * sin
        rays[1, i] = y[i] - alpha_radial * sin - alpha_tangential * cos
        rays[0, i] -= shear_cos * dx + shear_sin * dy
        rays[1, i] -= shear_sin * dx - shear_cos * dy
        radial = 1 + 4 * slope * ratio * ratio
        tangential = 1 - amplitude * (1 + even) / math.sqrt(radius * radius + psf_variance)
        xx = radial * cos * cos + tangential * sin * sin - shear_cos
        yy = radial * sin * sin + tangential * cos * cos + shear_cos
        xy = (radial - tangential) * cos * sin - shear_sin
        rays[2, i] = psf_variance * (xx * xx + xy * xy)
        rays[3, i] = psf_variance * xy * (xx + yy)
        rays[4, i] = psf_variance * (yy * yy + xy * xy)
    return rays


@jit(nogil=True, fastmath=True, error_model="numpy")
def _render_galaxies(
    galaxies: Array, rays: Array, weights: Array, differentiate: bool
) -> tuple[np.ndarray, Array]:
    """Return each galaxy's image, or its derivatives and those of their sum by the `rays`."""
    output = np.zeros(
        (len(galaxies), GALAXY_SIZE if differentiate else 1, weights.size), np.float32
    )
    by_ray = np.zeros((5, weights.size if differentiate else 0))
    for galaxy in range(len(galaxies)):
        x0, y0, log_flux, log_width, shape_cos, shape_sin, log_ratio = galaxies[galaxy]
        trace = math.sqrt(1 + shape_cos**2 + shape_sin**2)
        norm = 1 + 2 * math.cosh(log_ratio)
        mean_order = 2 * math.sinh(log_ratio) / norm
        rows = output[galaxy]
        for order in range(-1, 2):
            variance = math.exp(2 * log_width) * _WIDTH_RATIO ** (2.0 * order)
            flux = math.exp(log_flux + order * log_ratio) / (2 * math.pi * norm)
            for i in range(weights.size):
                dx = rays[0, i] - x0
                dy = rays[1, i] - y0
                xx = rays[2, i] + variance * (trace + shape_cos)
                xy = rays[3, i] + variance * shape_sin
                yy = rays[4, i] + variance * (trace - shape_cos)
                determinant = xx * yy - xy * xy
                u = yy * dx - xy * dy
                v = xx * dy - xy * dx
                if not u * dx + v * dy < 18 * determinant:
                    continue
                inverse = 1 / determinant
                u *= inverse
                v *= inverse
                value = weights[i] * flux * math.sqrt(inverse) * math.exp(-(u * dx + v * dy) / 2)
                if not differentiate:
                    rows[0, i] += value
                    continue
                by_xx = value * (u * u - yy * inverse) / 2
                by_xy = value * (u * v + xy * inverse)
                by_yy = value * (v * v - xx * inverse) / 2
                by_trace = variance * (by_xx + by_yy)
                by_cos = variance * (by_xx - by_yy)
                by_sin = variance * by_xy
                rows[0, i] += value * u
                rows[1, i] += value * v
                rows[2, i] += value
                rows[3, i] += 2 * (by_trace * trace + by_cos * shape_cos + by_sin * shape_sin)
                rows[4, i] += by_cos + by_trace * shape_cos / trace
                rows[5, i] += by_sin + by_trace * shape_sin / trace
                rows[6, i] += value * (order - mean_order)
                by_ray[0, i] -= value * u
                by_ray[1, i] -= value * v
                by_ray[2, i] += by_xx
                by_ray[3, i] += by_xy
                by_ray[4, i] += by_yy
    return output, by_ray
