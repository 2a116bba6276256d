"""Summary statistics of a lens's image, nearly invariant under reflection, for `Alarm`."""

from functools import cache

import numpy as np
from scipy import fft

from lensutils.physics.lens import Array

_RING_COUNT = 8
_ORDER_COUNT = 5
_BAND_COUNT = 6


def compute_image_statistics(images: np.ndarray, arc_radius: int) -> Array:
    """Summarise square images in units of the sky noise, whose arcs lie within `arc_radius` pixels.

    The columns are the border's mean and its noise at three lags; the peak and the flux; the flux
    and angular harmonics of rings; the harmonics' relative phases; and the power spectrum.
    """
    images = images.astype(np.float32)
    size = images.shape[1]
    border = np.hstack([images[:, [0, 1, -2, -1]], images[:, :, [0, 1, -2, -1]].swapaxes(1, 2)])
    noise = [np.log((border[..., lag:] - border[..., :-lag]).var(axis=(1, 2))) for lag in (1, 2, 4)]
    sky = [np.arcsinh(border.mean(axis=(1, 2))), *noise]

    central = slice(size // 2 - arc_radius, size // 2 + arc_radius)
    cropped = images[:, central, central]
    pixels = cropped.reshape(len(cropped), -1)
    harmonics = (pixels @ _make_harmonic_matrix(arc_radius)).view(np.complex64)
    harmonics = harmonics.reshape(-1, _RING_COUNT, _ORDER_COUNT)
    flux = np.maximum(harmonics[:, :, 0].real.sum(axis=1), 1)
    harmonics = harmonics / flux[:, None, None]
    light = [np.arcsinh(pixels.max(axis=1)), np.log(flux), *harmonics[:, :, 0].real.T]

    wide_rings = harmonics[:, ::2, 1:] + harmonics[:, 1::2, 1:]
    # Each product has a total angular order of zero, so it is invariant under rotation.
    dipole, quadrupole, third_order, fourth_order = wide_rings.sum(axis=1).T
    bispectrum = [
        dipole**2 * quadrupole.conj(),
        dipole * quadrupole * third_order.conj(),
        quadrupole**2 * fourth_order.conj(),
    ]
    adjacent_products = (wide_rings[:, 1:] * wide_rings[:, :-1].conj()).reshape(-1, 12)
    products = np.column_stack([adjacent_products, *bispectrum])
    products /= np.sqrt(np.abs(products)) + 1e-12
    shapes = np.hstack([np.abs(wide_rings).reshape(-1, 16), products.real, np.abs(products.imag)])

    mode_power = np.abs(fft.rfft2(cropped)).reshape(len(cropped), -1) ** 2
    band_power = mode_power @ _make_band_matrix(arc_radius)
    return np.column_stack([*sky, *light, shapes, np.log(band_power)]).astype(float)


@cache
def _make_harmonic_matrix(radius: int) -> np.ndarray:
    """Return the map from pixels to the real and imaginary parts of each ring's harmonics."""
    axis = np.arange(2 * radius) - radius + 0.5
    position = (axis + 1j * axis[:, None]).reshape(-1, 1, 1)
    in_ring = np.abs(position) * _RING_COUNT // radius == np.arange(_RING_COUNT)[:, None]
    basis = in_ring * (position / np.abs(position)) ** np.arange(_ORDER_COUNT)
    return basis.astype(np.complex64).reshape(len(position), -1).view(np.float32)


@cache
def _make_band_matrix(radius: int) -> np.ndarray:
    """Return the map from the modes of a real FFT to sums over annuli in frequency."""
    k_x = fft.rfftfreq(2 * radius)
    frequency = np.hypot(k_x, fft.fftfreq(2 * radius)[:, None])
    band = np.digitize(frequency, np.geomspace(0.4 / radius, 0.71, _BAND_COUNT + 1)) - 1
    # The zero and Nyquist columns hold each mode twice, and the others once.
    weight = np.where((k_x == 0) | (k_x == 0.5), 0.5, 1)
    matrix = (band[..., None] == np.arange(_BAND_COUNT)) * weight[:, None]
    return matrix.reshape(-1, _BAND_COUNT).astype(np.float32)
