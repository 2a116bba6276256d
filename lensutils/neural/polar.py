"""Resampling an HST image in polar coordinates that follow its ring of arcs.

No lens or source is modelled. Lengths are in pixels, and positions are from the image's centre.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lensutils.mocks.surveys.hubble import CAMERA, Hubble
from lensutils.neural.training import apply_batched

ANGLE_COUNT = 64
ANGLES = 2 * np.pi * np.arange(ANGLE_COUNT) / ANGLE_COUNT
HARMONICS = np.arange(ANGLE_COUNT // 2 + 1)
RADIAL = np.array([np.cos(ANGLES), np.sin(ANGLES)], np.float32).T  # unit vectors
TANGENTIAL = np.array([-np.sin(ANGLES), np.cos(ANGLES)], np.float32).T
SKY_VARIANCE = Hubble().variance
_SIZE = CAMERA.pixel_count
_AXIS = np.arange(_SIZE, dtype=np.float32) - (_SIZE - 1) / 2
_CIRCLE_OFFSETS = np.linspace(-23.625, 23.625, 28, dtype=np.float32)
RIDGE_OFFSETS = 8 * np.sinh(np.linspace(-1.5, 1.5, 15, dtype=np.float32))
PROFILE_CHANNEL_COUNT = RIDGE_OFFSETS.size + 1  # the brightnesses, and the ridge's radius
# A GPU's default TF32 would round bright pixels by a large fraction of their noise.
multiply_matrices = partial(jnp.matmul, precision="highest")


def filter_harmonics(values: jax.Array, response: np.ndarray) -> jax.Array:
    """Multiply the `HARMONICS` of `values`, of shape (..., angle, channel), by `response`."""
    matrix = np.fft.irfft(np.fft.rfft(np.eye(ANGLE_COUNT)) * response)
    return multiply_matrices(matrix.astype(np.float32), values)


def unroll_images(images: np.ndarray, follows_ridge: bool = True) -> np.ndarray:
    """Return the inputs of a `RingNetwork`, for images in electrons."""
    inputs = apply_batched(_unroll_batch, follows_ridge, np.asarray(images, np.float32))
    return inputs.astype(np.float32)


def unroll_ring(image: Any, follows_ridge: bool) -> tuple[jax.Array, jax.Array]:
    """Return the channels of each angle, and the (x, y) of the ring's ridge at that angle.

    The channels are the stretched brightness at 15 offsets from the ridge, the ridge's radius, and
    the centre's radial and tangential components. Without `follows_ridge`, the ridge is a circle.
    """
    offsets = np.subtract.outer(_AXIS, _AXIS)
    kernel = np.exp(-(offsets**2) / 2) * (np.abs(offsets) < 4.5)
    kernel /= kernel.sum(axis=1, keepdims=True)
    blurred = multiply_matrices(multiply_matrices(kernel, image), kernel.T)  # prevents aliasing
    centre, radius = _fit_circle(blurred)
    points = centre[:, None, None] + RADIAL.T[:, :, None] * (radius + _CIRCLE_OFFSETS)
    profiles = _sample_spline(blurred, points)
    sky_sigma = SKY_VARIANCE**0.5
    weights = (profiles.clip(0) + sky_sigma) ** 3 * np.exp(-((_CIRCLE_OFFSETS / 14) ** 2) / 2)
    centroid = ((weights * _CIRCLE_OFFSETS).sum(axis=1) / weights.sum(axis=1))[:, None]
    ridge = follows_ridge * filter_harmonics(centroid, np.exp(-((HARMONICS / 10) ** 2) / 2))
    widths = np.maximum(0.6 * np.gradient(RIDGE_OFFSETS), 1.3)[:, None]
    distances = ((ridge + RIDGE_OFFSETS)[..., None] - _CIRCLE_OFFSETS) / widths
    windows = jnp.exp(-jnp.minimum(distances**2 / 2, 30))
    brightness = (windows * profiles[:, None]).sum(axis=-1) / windows.sum(axis=-1)
    channels = [  # each is scaled to a mean near 0 and a spread near 1
        jnp.arcsinh(brightness / (4 * sky_sigma)) - 3,
        (radius + ridge) / 4 - 7,
        (np.stack([RADIAL, TANGENTIAL], axis=1) * centre).sum(axis=-1) / 5,
    ]
    return jnp.hstack(channels), centre + RADIAL * (radius + ridge)


def _unroll_batch(follows_ridge: bool, images: jax.Array) -> jax.Array:
    inputs, _ = jax.vmap(partial(unroll_ring, follows_ridge=follows_ridge))(images)
    return inputs


def _fit_circle(image: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the centre of an algebraic least-squares circle, and the light's mean distance."""
    cells = sum(image[row::4, column::4] for row in (1, 2) for column in (1, 2))
    brightness = jnp.ravel(cells).clip(0)
    # The weights saturate, so that a faint counter-image counts. The floor is for a blank image.
    weights = (brightness / (brightness + 0.2 * brightness.max() + 1)) ** 2 + 1e-12
    weights /= weights.sum()
    axis = _AXIS.reshape(-1, 4).mean(axis=1)
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    centroid = multiply_matrices(weights, points)
    offsets = points - centroid
    weighted = offsets.T * weights
    (xx, xy), (_, yy) = multiply_matrices(weighted, offsets) + 1e-2 * np.eye(2)
    u, v = multiply_matrices(weighted, (offsets**2).sum(axis=1)) / 2
    centre = centroid + jnp.array([yy * u - xy * v, xx * v - xy * u]) / (xx * yy - xy**2)
    return centre, (weights * jnp.linalg.norm(points - centre, axis=1)).sum()


def _sample_spline(image: jax.Array, points: jax.Array) -> jax.Array:
    """Evaluate the cubic B-spline whose coefficients are `image`, at (x, y) on the first axis."""
    coordinates = (points - _AXIS[0]).clip(1, _SIZE - 2.001)
    t = coordinates % 1
    column, row = coordinates.astype(int) - 1
    weights = (1 - t) ** 3, 3 * t**3 - 6 * t**2 + 4, 3 * (t + t**2 - t**3) + 1, t**3
    pixels = image.ravel().at
    values = jnp.zeros(row.shape)
    for i, j in np.ndindex(4, 4):
        indices = (row + i) * _SIZE + column + j
        samples = pixels[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
        values += weights[i][1] * weights[j][0] * samples
    return values / 36
