"""Normalising, centring and binning convolution kernels."""

import numpy as np
from numpy.typing import ArrayLike

from lensutils.errors import InputError
from lensutils.physics.lens import Array, make_pixel_centres


def normalise_kernel(kernel: ArrayLike) -> Array:
    """Return a float64 copy that sums to one."""
    kernel = np.array(kernel, float)
    if kernel.ndim != 2 or not np.isfinite(kernel).all() or kernel.sum() <= 0:
        with np.errstate(invalid="ignore"):
            actual = f"shape {kernel.shape} and sum {kernel.sum():g}"
        raise InputError(f"The PSF must be a finite 2-D array with a positive sum, got {actual}.")
    return kernel / kernel.sum()


def compute_cubic_weights(targets: Array, nodes: Array) -> Array:
    """Return the matrix that interpolates from `nodes`, with unit spacing, to `targets`.

    Cubic Lagrange weights preserve moments up to the third; linear ones would widen the core.
    """
    s = np.abs(targets[:, None] - nodes)
    return (1 - s) * (2 - s) * np.where(s < 1, (1 + s) / 2, (3 - s) / 6) * (s < 2)


def centre_kernel(kernel: Array) -> Array:
    """Return an odd-sized kernel with its centroid on the central pixel."""
    for _axis in range(2):
        position = make_pixel_centres(len(kernel))
        position -= np.average(position, weights=kernel.sum(axis=1))
        position = position.round(9)  # an already centred kernel keeps its size
        half_size = int(np.ceil(np.abs(position).max())) + int(position[0] % 1 != 0)
        kernel = (compute_cubic_weights(make_pixel_centres(2 * half_size + 1), position) @ kernel).T
    return kernel


def compute_box_overlap(distance: Array, width: float) -> Array:
    """Return the fraction of a unit cell inside a box of this `width` at this `distance`."""
    return np.clip((width + 1) / 2 - np.abs(distance), 0, 1)


def bin_kernel(kernel: Array, factor: int) -> Array:
    """Sum an odd-sized kernel over pixels `factor` times as wide, keeping it centred."""
    for _axis in range(2):
        half_size = int(np.ceil((len(kernel) / factor - 1) / 2))
        bin_centres = factor * make_pixel_centres(2 * half_size + 1)
        distance = bin_centres[:, None] - make_pixel_centres(len(kernel))
        kernel = (compute_box_overlap(distance, factor) @ kernel).T
    return kernel


def resample_kernel(kernel: Array, step: float, width: float) -> Array:
    """Integrate a kernel over boxes `width` cells wide and `step` cells apart, about its centroid.

    Each cell holds the integral over its own area. The boxes are differences of the interpolated
    cumulative sum, so their area replaces the cell's and is not added to it. The sum is preserved.
    """
    from scipy.interpolate import CubicSpline

    total = kernel.sum()
    for _axis in range(2):
        edges = make_pixel_centres(len(kernel) + 1)
        edges -= np.average(make_pixel_centres(len(kernel)), weights=kernel.sum(axis=1))
        cumulative = CubicSpline(edges, np.pad(kernel.cumsum(axis=0), ((1, 0), (0, 0))))
        centres = make_pixel_centres(2 * round(np.abs(edges).max() / step) + 1, step)
        lower = cumulative(np.clip(centres - width / 2, edges[0], edges[-1]))
        upper = cumulative(np.clip(centres + width / 2, edges[0], edges[-1]))
        kernel = (upper - lower).T
    return kernel * total / kernel.sum()


def estimate_kernel_size(kernel: Array) -> int:
    """Return an odd number of pixels that spans about five times a normalised kernel's core."""
    return 2 * int(np.ceil(2.5 / np.sqrt(kernel.max()))) + 1
