"""A postage-stamp image of a galaxy as a source, fast to construct and to evaluate."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32, int32
from numpy.typing import ArrayLike

from lensutils.core.jit import jit
from lensutils.core.simd import (
    LANES,
    any_nonzero,
    broadcast_constant,
    compare_equal,
    convert,
    gather_pairs,
    load_masked,
    store,
)
from lensutils.physics.lens import Array, as_points
from lensutils.physics.light import Light


@dataclass(frozen=True, eq=False)
class Stamp(Light):
    """Each pixel's flux as a quadratic B-spline, rotated by `angle` radians about (x0, y0).

    Unlike `PixelatedLight` it needs no spline prefilter, and smooths by half a pixel. The outer
    two pixels should be zero, since the brightness is truncated there.
    """

    image: np.ndarray
    pixel_scale: float
    flux: float = 1.0
    angle: float = 0.0
    x0: float = 0.0
    y0: float = 0.0

    def brightness(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y, float32)
        rotation = np.array([math.cos(self.angle), math.sin(self.angle)]) / self.pixel_scale
        frame = np.array([self.x0, self.y0, *rotation, self.flux / self.pixel_scale**2], float32)
        image = np.ascontiguousarray(self.image, float32)
        return _sample_image(image, frame, x.ravel(), y.ravel()).reshape(x.shape)


@jit(fastmath={"contract"}, error_model="numpy")
def _sample_image(image: np.ndarray, frame: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x0, y0, cos, sin, scale = frame
    height, width = image.shape
    brightness = np.zeros(x.size + LANES, float32)
    for ray in range(0, x.size if min(height, width) >= 3 else 0, LANES):
        dx = load_masked(x, ray, x.size) - x0
        dy = load_masked(y, ray, x.size) - y0
        column, left, right, u_mask = _compute_weights(cos * dx + sin * dy, width)
        row, below, above, v_mask = _compute_weights(cos * dy - sin * dx, height)
        if any_nonzero(u_mask * v_mask):
            indices = row * width + column
            total = broadcast_constant(image, 0)
            for i, weight in enumerate((below, 1 - below - above, above)):
                a, b = gather_pairs(image, i * width, indices)
                _, c = gather_pairs(image, i * width + 1, indices)
                total += weight * (b + left * (a - b) + right * (c - b))
            store(brightness, ray, scale * u_mask * v_mask * total)
    return brightness[: x.size]


@jit(forceinline=True, fastmath={"contract"})
def _compute_weights(offset: Any, size: int) -> tuple[Any, Any, Any, Any]:
    """Return the first of three pixels, the outer two's weights, and 1 if all exist or else 0."""
    position = offset + size / 2
    clamped = min(max(position, 1), (size - 1) * (1 - 1e-7))
    index = convert(clamped, int32)
    t = clamped - convert(index, float32)
    return index - 1, 0.5 * (1 - t) * (1 - t), 0.5 * t * t, compare_equal(position, clamped)
