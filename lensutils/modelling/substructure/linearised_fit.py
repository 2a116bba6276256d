r"""A Gaussian model of the residuals of a real image, linear in a small extra deflection.

Without subhaloes, the data have the covariance

$$C = N + B^T S B + T^T T,$$

with N the noise's, B the source's basis images, S their prior covariance, and T the images of 1σ
changes in the lens, the PSF and the lens light. The best filter for a signal s is $C^{-1}s$.
"""

from collections.abc import Collection
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, linalg, ndimage
from scipy.sparse.linalg import LinearOperator

from lensutils.imaging.noise import BackgroundNoise
from lensutils.modelling.real_lens.map_estimate import MapEstimate
from lensutils.physics.lens import Array

_STEP = 1e-5  # of finite differences, in arcsec or in the model's coordinates
_NEGLECTED_POWER = 1e-4  # of the response to a deflection, in the pixels that are omitted
_PROBE_COUNT = 16
_AFFINE_SIGMA = 0.3  # of the source plane's shift, in source widths, and of its distortion


class LinearisedFit:
    """The used pixels of `estimate`, with the coordinates `names` and linear terms marginalised.

    A deflection has one value for each pixel (`x`, `y`) that responds to it, which that pixel's
    rays share. `data` is in units of the fit's noise, and has zero mean if there are no subhaloes.
    `autocovariance` is the noise's along each axis, in the same units.
    """

    def __init__(
        self, estimate: MapEstimate, names: Collection[str], autocovariance: ArrayLike = (1.0,)
    ) -> None:
        solution = estimate.solution
        model = estimate.model
        self._masked = estimate.evidence.data
        self.psf = psf = solution.psf
        self._factor = solution.cholesky_factor
        self._images = solution.images
        self._basis = solution.images.to_dense()
        self._prior_precision = estimate.evidence.prior.precision
        self._autocovariance = autocovariance

        source = solution.source
        rays = np.array(estimate.lens.trace(psf.x, psf.y))
        shifted = [source.brightness(*rays + _STEP * unit[:, None]) for unit in np.eye(2)]
        gradient = (shifted - source.brightness(*rays)) / _STEP
        self._select_pixels(gradient.reshape(2, len(psf.stamps), -1))

        indices = [model.get_index(name) for name in names]
        steps = _STEP * np.eye(estimate.point.size)[indices]
        steps[~model.is_allowed(estimate.point + steps)] *= -1
        lenses = model.make_lenses(np.vstack([estimate.point, estimate.point + steps]))
        brightness = estimate.evidence.trace_source(solution, lenses)
        jacobian = psf((brightness[1:] - brightness[0]) / steps.sum(axis=1)[:, None])
        mean, sigma = model.moments[:, indices]
        self.data = self._masked.values + (estimate.point[indices] - mean) @ jacobian
        # The source's frame follows its light, so its prior carries no information on the lens.
        terms = np.vstack([np.ones(psf.x.size), solution.coordinates])
        affine = psf((gradient[:, None] * terms).reshape(6, -1))
        images = np.vstack([sigma[:, None] * jacobian, _AFFINE_SIGMA * source.width * affine])
        weighted = self._marginalise_source(images)
        factor = linalg.cholesky(images @ weighted.T + np.eye(len(images)), lower=True)
        self._nuisance_basis = linalg.solve_triangular(factor, weighted, lower=True)

    def make_filters(self, images: Array) -> Array:
        """Return columns that span C⁻¹ `images`, whose amplitudes have unit covariance.

        Here the noise is taken as white; see `compute_noise_covariance`.
        """
        rows = linalg.qr(images, mode="economic", check_finite=False)[0].T
        filters = self._marginalise_source(rows)
        filters -= rows @ self._nuisance_basis.T @ self._nuisance_basis
        variances, axes = np.linalg.eigh(rows @ filters.T)
        return filters.T @ (axes / np.sqrt(np.maximum(variances, 1e-8)))

    def compute_noise_covariance(self, modes: Array) -> Array:
        """Return the covariance of amplitudes in the filters `modes`, with the correlated noise."""
        images = self.psf.to_image(modes.T)
        for axis in 1, 2:
            images = ndimage.convolve1d(images, self._autocovariance, axis, mode="constant")
        correlated = images[:, self.psf.observation.mask]
        return np.eye(modes.shape[1]) + (correlated - modes.T) @ modes

    def compute_source_covariance(self, modes: Array) -> Array:
        """Return the part of the unit covariance of the filters `modes` that is the source's."""
        overlaps = self._images.project(modes.T)
        return overlaps.T @ linalg.solve(self._prior_precision, overlaps, assume_a="pos")

    def measure_source_power(self, rng: np.random.Generator) -> float:
        r"""Return the source's power on the scale that the data just resolve, over its prior's.

        Only that scale leaks into filters, whereas the prior's strength is an average over all the
        resolved ones. A source mode whose prior variance is p times the noise's has the weight
        $p / (1 + p)^2$ here, and sums over the modes are Hutchinson's estimates of traces.
        """
        solve = partial(linalg.solve_triangular, self._factor, lower=True, check_finite=False)

        def shrink(vectors: Array) -> Array:
            """Multiply each whitened source mode by 1 / (1 + p)."""
            return solve(self._prior_precision @ solve(vectors, trans="T"))

        actual = shrink(solve(self._images.project(self._masked.weighted_values[None])))
        probes = rng.choice([-1.0, 1.0], (len(self._factor), _PROBE_COUNT))
        shrunk = shrink(probes)
        images = solve(shrunk, trans="T").T.astype(np.float32) @ self._basis
        filters = self._masked.apply_weights(images)
        correction = np.trace(self.compute_noise_covariance(filters.T)) - _PROBE_COUNT
        noise = (np.vdot(filters, images) + correction) / _PROBE_COUNT
        source = np.vdot(shrunk - shrink(shrunk), probes - shrunk) / _PROBE_COUNT
        return float(max(np.vdot(actual, actual) - noise, 0) / source)

    def compute_response(self, deflection: Array) -> Array:
        """Return the change of the data from a small extra `deflection` of shape (2, pixels)."""
        brightness = np.zeros((len(self.psf.stamps), self.psf.corners.size))
        brightness[:, self._indices] = np.einsum("arp,ap->rp", self._gradient, deflection)
        return -self.psf(brightness)[0]

    def compute_sensitivity(self, modes: Array) -> Array:
        """Return each mode's derivative by the source position, with shape (modes, 2, pixels)."""
        gradient = (self._gradient * self.psf.weights.mean()).astype(np.float32)
        rays = (self._correlate_psf(mode, self._indices) for mode in modes.T)
        return np.array([np.einsum("arp,rp->ap", gradient, values) for values in rays], float)

    def make_image_operator(self, deflections: LinearOperator) -> LinearOperator:
        """Convert an operator whose columns are flattened deflections into that of their images."""

        def apply_forward(weights: Array) -> Array:
            fields = (deflections @ weights).T.reshape(-1, 2, self.x.size)
            return np.array([self.compute_response(field) for field in fields]).T

        def apply_adjoint(modes: Array) -> Array:
            return -(deflections.T @ self.compute_sensitivity(modes).reshape(-1, 2 * self.x.size).T)

        shape = self.data.size, deflections.shape[1]
        return LinearOperator(shape, None, matmat=apply_forward, rmatmat=apply_adjoint, dtype=float)

    def _select_pixels(self, gradient: Array) -> None:
        """Keep the pixels whose `gradient`, of shape (2, rays per pixel, pixels), has an effect."""
        coverage = self._correlate_psf(np.ones(self.psf.data.size), slice(None))
        power = ((gradient * coverage) ** 2).sum(axis=(0, 1))
        order = power.argsort()
        self._indices = np.sort(order[power[order].cumsum() >= _NEGLECTED_POWER * power.sum()])
        self._gradient = np.ascontiguousarray(gradient[..., self._indices])
        rays = np.reshape([self.psf.x, self.psf.y], gradient.shape)
        self.x, self.y = np.ascontiguousarray(rays.mean(axis=1)[:, self._indices])

    def _correlate_psf(self, values: Array, indices: np.ndarray | slice) -> np.ndarray:
        """Apply the PSF's transpose, over its mean weight, for the rays of the pixels `indices`."""
        shape, spectra, used_pixels, corners = self._adjoint_layout
        image = np.zeros(shape, np.float32)
        image.ravel()[used_pixels] = values * self.psf.weights / self.psf.weights.mean()
        correlated = fft.irfft2(fft.rfft2(image) * spectra, shape)
        return correlated.reshape(len(spectra), -1).take(corners[indices], axis=1)

    @cached_property
    def _adjoint_layout(self) -> tuple:
        """The smallest periodic grid, the stamps' spectra, and its used pixels and corners."""
        psf = self.psf
        used_pixels, corners = (
            np.array(np.unravel_index(indices, psf.padded_shape))
            for indices in (psf.used_pixels, psf.corners)
        )
        sizes = np.ptp(used_pixels, axis=1) + psf.stamps.shape[1:]
        shape = [fft.next_fast_len(size, real=True) for size in sizes]
        indices = (np.ravel_multi_index(p, shape, "wrap") for p in (used_pixels, corners))
        return shape, fft.rfft2(psf.stamps, shape).conj(), *indices

    def _marginalise_source(self, images: Array) -> Array:
        """Apply the inverse covariance of the noise, linear nuisances and source to each row."""
        projections = self._images.project(self._masked.apply_weights(images))
        coefficients = linalg.cho_solve((self._factor.T, False), projections, check_finite=False)
        return self._masked.apply_weights(images - coefficients.T.astype(np.float32) @ self._basis)


def compute_autocovariance(
    background: BackgroundNoise, bin_factor: int, correlation: Array | None = None
) -> Array:
    """Return the noise's autocovariance along an axis of binned pixels, over the fit's variance.

    The fit inflates sigma to match the noise on large scales. `correlation` replaces the measured
    autocorrelation of the input's pixels.
    """
    measured = background.autocorrelation
    box = np.ones(bin_factor)
    summed = np.convolve(measured if correlation is None else correlation, np.convolve(box, box))
    return summed[summed.size // 2 % bin_factor :: bin_factor] / bin_factor / measured.sum()
