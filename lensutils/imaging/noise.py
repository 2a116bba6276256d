"""Detector noise: its expected level in electrons, and its measurement on the background."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from lensutils.core.validation import check_positive
from lensutils.errors import InputError
from lensutils.physics.lens import Array

_MIN_PIXEL_PAIRS = 50
_GAUSSIAN_MAD = 0.6745  # the median absolute deviation of a unit Gaussian


@dataclass(frozen=True)
class Depth:
    """The depth of a stack of equal exposures.

    Parameters
    ----------
    zero_point : the magnitude that gives one electron per second.
    sky_magnitude : the sky's brightness, in magnitudes per arcsec².
    exposure_count, exposure_seconds : the number of exposures, and the duration of each.
    read_noise : the standard deviation per pixel and exposure, in electrons.
    """

    zero_point: float
    sky_magnitude: float
    exposure_count: int
    exposure_seconds: float
    read_noise: float

    def compute_electrons(self, magnitude: float) -> float:
        """Return the electrons that a source of this `magnitude` gives in the whole stack."""
        rate = 10 ** (0.4 * (self.zero_point - magnitude))
        return rate * self.exposure_count * self.exposure_seconds

    def compute_sky_level(self, pixel_scale: float) -> float:
        """Return the sky's electrons in a pixel of `pixel_scale` arcsec."""
        return self.compute_electrons(self.sky_magnitude) * pixel_scale**2

    def compute_variance(self, pixel_scale: float) -> float:
        """Return the variance of a background pixel of `pixel_scale` arcsec, in electrons²."""
        return self.compute_sky_level(pixel_scale) + self.exposure_count * self.read_noise**2


def compute_noise_sigma(noise_free: Array, background_variance: float) -> Array:
    r"""Return $\sigma = \sqrt{b + p * I}$, eq. 2 of Enzi et al.

    It holds for detected electrons, not rates. The image must be the noise-free one: weights
    taken from a noisy image bias a fit low by one electron per pixel.
    """
    return np.sqrt(background_variance + np.maximum(noise_free, 0))


def compute_required_signal(signal_to_noise: float, background_variance: float) -> float:
    r"""Return the signal I, in electrons, at which $I / \sqrt{b + I}$ is `signal_to_noise`."""
    check_positive(signal_to_noise=signal_to_noise)
    square = signal_to_noise**2
    return float(square + np.sqrt(square**2 + 4 * square * background_variance)) / 2


@dataclass(frozen=True)
class BackgroundNoise:
    """The noise that an image's background shows.

    Parameters
    ----------
    scatter : its standard deviation, in units of sigma, or of the image if there is no sigma.
    correlation : the correlation coefficient of adjacent pixels.
    """

    scatter: float
    correlation: float

    @property
    def is_correlated(self) -> bool:
        """Whether `correlation` exceeds 0.1."""
        return self.correlation > 0.1

    @property
    def autocorrelation(self) -> Array:
        """The correlation along one axis at lags from −3 to 3 pixels, assumed Gaussian in lag."""
        return np.clip(self.correlation, 0, 0.8) ** (np.arange(-3, 4) ** 2)

    @property
    def effective_scatter(self) -> float:
        """The scatter of white noise whose sums over many pixels vary as much as this noise's."""
        return self.scatter * float(self.autocorrelation.sum())


def measure_background_noise(image: Array, sigma: Array | None) -> BackgroundNoise:
    """Measure the noise from pixel differences, which a galaxy's smooth light barely affects.

    Only the half of the image with the lowest gradient is used. Pixels that are NaN (bad) or
    exactly zero (padding) are excluded.
    """
    valid = np.isfinite(image) & (image != 0)
    filled = np.where(valid, image, np.median(image[valid]) if valid.any() else 0)
    gradient = ndimage.uniform_filter(ndimage.gaussian_gradient_magnitude(filled, 4), 9)
    is_flat = valid & (gradient <= (np.median(gradient[valid]) if valid.any() else 0))
    background = np.where(is_flat, image, np.nan)
    variance_map = np.ones(image.shape) if sigma is None else sigma**2

    def measure_scatter(lag: int) -> float:
        by_axis = [
            ((values[lag:] - values[:-lag]) / np.sqrt(variance[lag:] + variance[:-lag])).ravel()
            for values, variance in ((background, variance_map), (background.T, variance_map.T))
        ]
        differences = np.concatenate(by_axis)
        differences = np.abs(differences[np.isfinite(differences)])
        if differences.size < _MIN_PIXEL_PAIRS or not np.median(differences):
            raise InputError(
                f"The image has too little blank sky to measure its noise: {differences.size} "
                f"pixel pairs. At least {_MIN_PIXEL_PAIRS} are required, and most must differ."
            )
        return float(np.median(differences) / _GAUSSIAN_MAD)

    scatter = measure_scatter(lag=4)  # beyond the correlation length of drizzling
    return BackgroundNoise(scatter, correlation=1 - (measure_scatter(lag=1) / scatter) ** 2)
