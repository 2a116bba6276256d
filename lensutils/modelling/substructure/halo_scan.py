r"""A matched filter for one NFW halo, at every pixel and for a range of scale radii.

In the modes of a `LinearisedFit`, the data y have unit covariance and a halo adds a signal s. Its
significance is $z = s \cdot y / |s|$, and the same search of pure noise gives the p-value.
"""

import numpy as np
from scipy import fft, ndimage
from scipy.optimize import brentq
from scipy.special import logsumexp, ndtri

from lensutils.modelling.masks import compute_significance
from lensutils.modelling.real_lens.map_estimate import MapEstimate
from lensutils.modelling.substructure.halo_fit import (
    CONCENTRATION_RATIO,
    LOG_CONCENTRATION_PRIOR,
    LOG_MASS_PRIOR,
)
from lensutils.modelling.substructure.halo_signals import (
    compute_halo_deflections,
    compute_leading_modes,
)
from lensutils.modelling.substructure.linearised_fit import LinearisedFit
from lensutils.physics.lens import Array
from lensutils.physics.subhaloes import HaloModel, Subhaloes

MAX_P_VALUE = 1e-3  # of a detection
TEMPLATE_MASSES = np.geomspace(5e7, 5e12, 6)  # Msun
MAX_MASS = 1e12  # Msun; a heavier halo is no small perturbation
_AMPLITUDES = np.geomspace(0.01, 100, 41)  # of κ_s, as ratios to a template's
_MAX_ARC_DISTANCE = 0.3  # in Einstein radii; a farther halo resembles the galaxy's own structure
_MIN_ARC_FRACTION = 0.05  # of the arcs' peak significance
_MAX_CANDIDATES = 3
_MIN_SEPARATION = 0.3  # arcsec, between candidates
_COMPLETENESS = 0.9  # of haloes at the sensitivity limit
_POSITION_TOLERANCE = 0.1  # arcsec
_MODE_COUNT = 112
_LIBRARY_SIZE = 768  # random haloes, which choose the modes
_LIBRARY_SCALE_RADII = 0.1, 1.0  # arcsec
_NULL_COUNT = 1000  # searches of pure noise
_TAIL_PROBABILITY = 0.05  # smaller p-values are extrapolated


def select_search_region(estimate: MapEstimate) -> np.ndarray:
    """Return the fitted pixels that are on or near the arcs."""
    psf = estimate.solution.psf
    significance = compute_significance(psf.to_image(estimate.solution.model))
    peak = significance.max()
    is_arc = significance >= np.clip(3, _MIN_ARC_FRACTION * peak, peak / 2)
    distance = ndimage.distance_transform_edt(~is_arc, psf.observation.pixel_scale)
    is_near = distance <= _MAX_ARC_DISTANCE * estimate.einstein_radius
    return is_near & ndimage.binary_fill_holes(psf.observation.mask)


class HaloScan:
    """The `significance` of each of `TEMPLATE_MASSES` in the residuals of `estimate`.

    It has the shape (templates, rows, columns), and is zero outside `region`.
    """

    def __init__(
        self,
        estimate: MapEstimate,
        region: np.ndarray,
        halo_model: HaloModel,
        rng: np.random.Generator,
    ) -> None:
        self.observation = estimate.solution.psf.observation
        self.region = region
        self.estimate = estimate
        self.linearised = linearised = LinearisedFit(estimate, estimate.model.coordinate_names)
        self.halo_model = halo_model
        x, y = np.array(self.observation.grid)[:, region]
        indices = rng.integers(x.size, size=_LIBRARY_SIZE)
        radii = np.geomspace(*_LIBRARY_SCALE_RADII, _LIBRARY_SIZE)
        library = Subhaloes(0.01 / radii, radii, x[indices] + 1e-4, y[indices])
        images = linearised.make_image_operator(compute_halo_deflections(linearised, library))
        rates = np.ones(_LIBRARY_SIZE)
        self._modes = compute_leading_modes(images, rates, linearised, _MODE_COUNT, rng)
        self._signals = self._convolve_templates()
        self._norms = np.linalg.norm(self._signals, axis=-1)
        self.significance = self._filter_data(linearised.data)
        noise = rng.standard_normal((_MODE_COUNT, _NULL_COUNT), np.float32)
        filters = self._signals[:, region] / self._norms[:, region, None]
        self._null_maxima = np.max([(rows @ noise).max(axis=0) for rows in filters], axis=0)

    def find_candidates(self) -> tuple[list[Array], Array, float]:
        """Return the posterior's highest peaks, their significance, and the log Bayes factor.

        Each peak has the parameters of `make_halo`. All are to first order in the deflection.
        """
        # At a fixed scale radius, κ_s grows about as c^2.5 and the mass exactly as c³.
        ratios = _AMPLITUDES[:, None] ** 0.4
        masses = TEMPLATE_MASSES * ratios**3
        ratios = ratios * CONCENTRATION_RATIO * self.halo_model.concentration(TEMPLATE_MASSES)
        shapes = np.log10([masses, ratios / self.halo_model.concentration(masses)])
        mean, sigma = np.transpose([LOG_MASS_PRIOR, LOG_CONCENTRATION_PRIOR])[..., None, None]
        log_prior = -(((shapes - mean) / sigma) ** 2).sum(axis=0) / 2
        log_prior -= logsumexp(log_prior) + np.log(self.region.sum())
        significance = self.significance[:, self.region]
        expected = _AMPLITUDES[:, None, None] * self._norms[:, self.region]
        log_posterior = expected * (significance - expected / 2) + log_prior[..., None]

        profile = np.full(self.region.shape, -np.inf)
        profile[self.region] = log_posterior.max(axis=(0, 1))
        width = 2 * int(_MIN_SEPARATION / self.observation.pixel_scale) + 1
        (peaks,) = np.nonzero((profile == ndimage.maximum_filter(profile, width))[self.region])
        peaks = peaks[np.argsort(-profile[self.region][peaks])[:_MAX_CANDIDATES]]
        best = log_posterior[..., peaks].reshape(log_prior.size, -1).argmax(axis=0)
        positions = np.array(self.observation.grid)[:, self.region][:, peaks]
        candidates = np.vstack([positions, shapes.reshape(2, -1)[:, best]]).T
        scores = significance[:, peaks].max(axis=0)
        return list(candidates), scores, float(logsumexp(log_posterior))

    def measure_residuals(self, data: Array) -> tuple[float, float]:
        """Return the highest significance in `data`, and the variance ratio that it implies.

        The noise's variance must grow by that ratio, at least 1, to explain both the power in the
        modes and the highest peak, at `_TAIL_PROBABILITY`.
        """
        peak = float(self._filter_data(data).max())
        variance = float(np.mean((data @ self._modes) ** 2))
        return peak, max(1.0, variance, (peak / self._pivot) ** 2)

    def compute_p_value(self, significance: float) -> float:
        """Return the probability that noise reaches `significance` anywhere in the search.

        The tail follows the Euler characteristic of a Gaussian field in three dimensions, position
        and scale (Gross & Vitells 2010).
        """
        pivot = self._pivot
        if significance <= pivot:
            return float(np.mean(self._null_maxima >= significance))
        ratio = (significance**2 - 1) / (pivot**2 - 1) * np.exp((pivot**2 - significance**2) / 2)
        return float(_TAIL_PROBABILITY * ratio)

    @property
    def threshold(self) -> float:
        """The significance whose p-value is `MAX_P_VALUE`."""
        return brentq(lambda z: self.compute_p_value(z) - MAX_P_VALUE, 0, 20)

    def compute_mass_limits(self) -> tuple[Array, Array]:
        """Return maps of the lowest mass that is detected and located, and that is just detected.

        Both are NaN outside `region`, and above `MAX_MASS`.
        """
        detection = self._norms / (self.threshold + ndtri(_COMPLETENESS))
        location = np.ones_like(detection)
        for index, signal in enumerate(self._signals):
            # The neighbouring template stands for a change of scale radius.
            neighbour = self._signals[abs(index - 1)]
            derivatives = np.gradient(signal, self.observation.pixel_scale, axis=(0, 1))
            design = np.stack([*derivatives, signal, neighbour], axis=-2)[self.region].astype(float)
            covariance = np.linalg.inv(design @ design.swapaxes(-1, -2))
            error = np.sqrt(abs(covariance[..., 0, 0] + covariance[..., 1, 1]))
            error *= ndtri((1 + _COMPLETENESS) / 2)
            location[index, self.region] = _POSITION_TOLERANCE / error
        return self._solve_mass(np.minimum(detection, location)), self._solve_mass(detection)

    @property
    def _pivot(self) -> float:
        return float(np.quantile(self._null_maxima, 1 - _TAIL_PROBABILITY))

    def _filter_data(self, data: Array) -> Array:
        return self.region * (self._signals @ (data @ self._modes).astype(np.float32)) / self._norms

    def _solve_mass(self, ratios: Array) -> Array:
        """Return the lowest mass at which `ratios`, given for each template, reaches 1."""
        logs = np.log(ratios)
        upper = (logs >= 0).argmax(axis=0).clip(1)
        below, above = (np.take_along_axis(logs, index[None], 0)[0] for index in (upper - 1, upper))
        fraction = np.where(below < 0, below / (below - above), 0)
        step = TEMPLATE_MASSES[1] / TEMPLATE_MASSES[0]
        masses = TEMPLATE_MASSES[upper - 1] * step ** fraction.clip(0, 1)
        return np.where(self.region & (masses < MAX_MASS) & (above >= 0), masses, np.nan)

    def _convolve_templates(self) -> np.ndarray:
        """Return the signal of each halo, with shape (templates, rows, columns, modes)."""
        linearised = self.linearised
        modes = self._modes
        halo_model = self.halo_model
        pixel_scale = self.observation.pixel_scale
        origin = np.array(self.observation.grid)[:, 0, :1]
        pixels = np.rint((np.array([linearised.x, linearised.y]) - origin) / pixel_scale)
        columns, rows = pixels.astype(int)
        height, width = self.region.shape
        # Any offset between a ray and a pixel must be below half of the periodic grid.
        max_offset = max(rows.max(), columns.max(), height - rows.min(), width - columns.min())
        size = fft.next_fast_len(2 * max_offset + 1, real=True)
        offsets = np.meshgrid(*[fft.fftfreq(size) * size * pixel_scale] * 2)
        concentrations = CONCENTRATION_RATIO * halo_model.concentration(TEMPLATE_MASSES)
        haloes = halo_model.haloes(TEMPLATE_MASSES, concentration=concentrations)
        kernels = fft.rfft2(np.array([halo.deflection(*offsets) for halo in haloes], np.float32))
        signals = np.empty((modes.shape[1], len(haloes), height, width), np.float32)
        field = np.zeros((2, size, size), np.float32)
        for signal, sensitivity in zip(signals, linearised.compute_sensitivity(modes)):
            field[:, rows, columns] = sensitivity
            # The deflection is odd, which cancels the sign in the lens equation.
            spectra = (kernels * fft.rfft2(field)).sum(axis=1)
            signal[:] = fft.irfft2(spectra, (size, size))[:, :height, :width]
        return np.ascontiguousarray(np.moveaxis(signals, 0, -1))
