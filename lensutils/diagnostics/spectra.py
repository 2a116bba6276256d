"""Azimuthally averaged power spectra of maps."""

import numpy as np
from scipy.signal.windows import tukey
from scipy.stats import binned_statistic

from lensutils.physics.lens import Array


def compute_power_spectrum(image: Array, pixel_scale: float, edges: Array) -> Array:
    r"""Return $P(k) = |\int w f e^{-2\pi i k \cdot x} d^2x|^2 / \int w^2 d^2x$, binned by `edges`.

    k is in cycles per arcsec. The window w tapers the outer quarter at each border, and the mean
    under it is removed. White noise of variance σ² has $P = \sigma^2$ times the pixel's area.
    """
    window = np.outer(*(tukey(size, 0.5) for size in image.shape))
    modes = np.fft.fft2(window * (image - np.average(image, weights=window)))
    power = np.abs(modes) ** 2 * pixel_scale**2 / (window**2).sum()
    k_y, k_x = (np.fft.fftfreq(size, pixel_scale) for size in image.shape)
    frequency = np.hypot(k_y[:, None], k_x)
    return binned_statistic(frequency.ravel(), power.ravel(), bins=edges).statistic
