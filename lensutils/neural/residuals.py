"""The posterior network's input features: a smooth fit's parameters and its residual's power."""

from functools import cache

import numpy as np

from lensutils.mocks.surveys.hubble import CAMERA
from lensutils.neural.smooth_fit import LENS_CENTRE, PIXEL_COUNT, SmoothFit
from lensutils.physics.lens import Array

_SCALES = 1.0, 2.0, 4.0, 8.0  # pixels
# Pixels are ranked and binned. These are the bins' first ranks; each bin is about twice the last.
_BIN_STARTS = np.array([0, 1 / 16, 3 / 16, 7 / 16]) * PIXEL_COUNT
FEATURE_COUNT = 16 + _BIN_STARTS.size * (3 + 3 * len(_SCALES))


def extract_features(fit: SmoothFit) -> Array:
    """Return the eight lens parameters, eight of the source, and powers in four bins of pixels.

    The residual's power is binned by brightness. The power of a filter matched to a subhalo is
    binned by the sensitivity to a subhalo at that pixel.
    """
    rows = fit.rows - fit.rows.min()
    columns = fit.columns - fit.columns.min()
    height = rows.max() + 1
    width = columns.max() + 1
    pixels = rows * width + columns
    squared_gradient = (fit.gradient**2).sum(axis=0)
    maps = np.zeros((4, height, width), np.float32)
    maps[:, rows, columns] = fit.residual, *(fit.gradient * fit.residual), squared_gradient
    residual_map, x_response, y_response, sensitivity_map = maps
    brightness_order = np.argsort(-fit.model)
    powers = [
        _average_bins((fit.residual**2)[brightness_order]),
        _average_bins((np.abs(fit.model) + 1)[brightness_order]),
        _average_bins(squared_gradient[np.argsort(-squared_gradient)] + 1),
    ]
    for scale in _SCALES:
        y_kernel, y_derivative = _make_kernels(scale)[:, :height, :height]
        x_kernel, x_derivative = _make_kernels(scale)[:, :width, :width]
        smoothed = (y_kernel @ residual_map @ x_kernel.T).take(pixels)
        matched = y_kernel @ x_response @ x_derivative.T + y_derivative @ y_response @ x_kernel.T
        variance = (y_kernel @ sensitivity_map @ x_kernel.T).take(pixels) + 1
        power = (matched.take(pixels) ** 2 * scale**2 / variance)[np.argsort(-variance)]
        powers.append(_average_bins(smoothed[brightness_order] ** 2))
        # The logarithm weights many low-mass haloes above a single massive one.
        powers += [_average_bins(power), _average_bins(np.log1p(50 * power))]
    source_centre, ellipticity = np.split(fit.source, 2)
    source = np.hypot(*ellipticity), np.hypot(*(source_centre - fit.lens[LENS_CENTRE]))
    radial_profile = np.arcsinh(fit.splines[:30:5])  # the six innermost monopole coefficients
    return np.concatenate([fit.lens, source, radial_profile, np.log(np.ravel(powers) + 1e-6)])


def _average_bins(values: Array) -> Array:
    sums = np.add.reduceat(values, _BIN_STARTS.astype(int))
    return sums / np.diff(_BIN_STARTS, append=PIXEL_COUNT)


@cache
def _make_kernels(scale: float) -> np.ndarray:
    """Return the matrices that convolve one axis with a Gaussian and with its derivative."""
    offset = np.subtract.outer(np.arange(CAMERA.pixel_count), np.arange(CAMERA.pixel_count)) / scale
    kernel = np.exp(-(offset**2) / 2) / (scale * (2 * np.pi) ** 0.5) * (np.abs(offset) < 4)
    return np.array([kernel, -offset * kernel], np.float32)
