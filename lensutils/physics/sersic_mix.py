"""Sums of many Sérsic profiles, in single precision."""

import math
from typing import Any

import numpy as np
from numpy import float32, int32
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import ArrayLike

from lensutils.core.jit import jit
from lensutils.core.simd import LANES, convert, load, store, view
from lensutils.core.validation import check_positive
from lensutils.errors import InputError
from lensutils.physics.lens import Array, as_points
from lensutils.physics.light import Light

_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
_BLOCK_SIZE = 1024  # rays, which fit in the L1 cache
_POSITIVE_ROWS = slice(1, 4)  # half_light_radius, index and axis_ratio
_ONE_BITS = int(float32(1).view(int32))
_ROUNDING_SHIFT = 1.5 * 2**23  # adding it leaves a float32's nearest integer in its last bits
_MAX_OCTAVES = 60  # by which a profile falls from its peak, which avoids denormal numbers


def _fit_polynomial(function: Any, degree: int, low: float) -> tuple[float, ...]:
    fit = Chebyshev.interpolate(function, degree, [low, low + 1])
    return tuple(np.asarray(fit.convert(kind=Polynomial).coef, float).tolist())


# The C library's log and exp are scalar. These polynomials are accurate to 2e-5 and 5e-6.
_LOG2 = _fit_polynomial(lambda t: np.log2(1 + t) / t, 5, 0)
_EXP2 = _fit_polynomial(np.exp2, 4, -0.5)


class SersicMix(Light):
    """A sum of `Sersic` profiles: one per column of `table`, whose rows are its first seven fields.

    Rays undersample a cusp, so the flux within `smoothing_radius` arcsec of each centre is
    redistributed smoothly over that ellipse. The total flux and the outer profile are unchanged.
    """

    def __init__(self, table: ArrayLike, smoothing_radius: float) -> None:
        self.table = np.array(table, float)
        self.smoothing_radius = smoothing_radius
        check_positive(smoothing_radius=smoothing_radius)
        if len(self.table) != 7:
            raise InputError(f"`table` must have 7 rows, got shape {self.table.shape}.")
        if not (minimum := self.table[_POSITIVE_ROWS].min()) > 0:
            raise InputError(f"`table` needs positive radii, indices and ratios, got {minimum:g}.")

    def brightness(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y, float32)
        brightness = _compute_brightness(self.table, self.smoothing_radius, x.ravel(), y.ravel())
        return brightness.reshape(x.shape)


@jit(forceinline=True, **_OPTIONS)
def _exp2(x: Any, sign: float) -> Any:
    shifted = x + _ROUNDING_SHIFT
    t = x - (shifted - _ROUNDING_SHIFT)
    c0, c1, c2, c3, c4 = _EXP2
    series = sign * c0 + t * (sign * c1 + t * (sign * c2 + t * (sign * c3 + t * (sign * c4))))
    return view(view(series, int32) + (view(shifted, int32) << 23), float32)


@jit(**_OPTIONS)
def _compute_coefficients(component: Array, smoothing_radius: float) -> tuple[float, ...]:
    flux, radius, n, q, angle, x0, y0 = component
    b = 2 * n - 1 / 3 + 4 / (405 * n) + 46 / (25515 * n**2)  # Ciotti & Bertin 1999
    z = b * (smoothing_radius / radius) ** (1 / n)
    peak = flux * math.exp(2 * n * math.log(b) - math.lgamma(2 * n + 1)) / (math.pi * radius**2)
    # The mean brightness inside `smoothing_radius` minus that at it: an incomplete gamma series.
    term = peak * math.exp(-z)
    excess = 0.0
    k = 0
    while k < z or term > 1e-9 * excess:
        k += 1
        term *= z / (2 * n + k)
        excess += term
    # The Cholesky factor of the ellipse's quadratic form, in units of `smoothing_radius`.
    cos = math.cos(angle)
    sin = math.sin(angle)
    norm = math.sqrt(q * cos**2 + sin**2 / q)
    xx = norm / smoothing_radius
    xy = (q - 1 / q) * cos * sin / (norm * smoothing_radius)
    yy = 1 / (norm * smoothing_radius)
    frame = xx, xy, -xx * x0 - xy * y0, yy, -yy * y0
    return (*frame, 0.5 / n, math.log2(z / math.log(2)), peak, 3 * excess)


@jit(_nrt=False, **_OPTIONS)
def _add_component(coefficients: np.ndarray, block: np.ndarray, count: int) -> None:
    """Add to the rays of `block`, whose rows are x, y, the brightness and scratch space."""
    xx, xy, x_offset, yy, y_offset, power, log2_octaves, peak, core_amplitude = coefficients
    c0, c1, c2, c3, c4, c5 = _LOG2
    # Three short loops pipeline better than one long dependency chain.
    for i in range(0, count, LANES):
        y = load(block, _BLOCK_SIZE + i)
        u = xx * load(block, i) + (xy * y + x_offset)
        v = yy * y + y_offset
        r2 = u * u + v * v
        clamped_r2 = max(r2, 1)
        depth = clamped_r2 - r2
        total = load(block, 2 * _BLOCK_SIZE + i)
        store(block, 2 * _BLOCK_SIZE + i, total + core_amplitude * depth * depth)
        bits = view(clamped_r2, int32) - _ONE_BITS
        t = view(bits & (2**23 - 1) | _ONE_BITS, float32) - 1
        series = c0 + t * (c1 + t * (c2 + t * (c3 + t * (c4 + t * c5))))
        log2 = convert(bits >> 23, float32) + t * series
        store(block, 3 * _BLOCK_SIZE + i, power * log2 + log2_octaves)
    for i in range(3 * _BLOCK_SIZE, 3 * _BLOCK_SIZE + count, LANES):
        store(block, i, _exp2(min(load(block, i), math.log2(_MAX_OCTAVES)), -1.0))
    for i in range(2 * _BLOCK_SIZE, 2 * _BLOCK_SIZE + count, LANES):
        store(block, i, load(block, i) + peak * _exp2(load(block, _BLOCK_SIZE + i), 1.0))


@jit(**_OPTIONS)
def _compute_brightness(
    table: Array, smoothing_radius: float, x: np.ndarray, y: np.ndarray
) -> np.ndarray:
    components = np.empty((table.shape[1], 9), float32)
    for index in range(len(components)):
        components[index] = _compute_coefficients(table[:, index], smoothing_radius)
    total = np.empty(x.size, float32)
    block = np.zeros((4, _BLOCK_SIZE), float32)
    for start in range(0, x.size, _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, x.size - start)
        for i in range(count):
            block[0, i] = x[np.uint64(start + i)]
            block[1, i] = y[np.uint64(start + i)]
            block[2, i] = 0
        for coefficients in components:
            _add_component(coefficients, block, count)
        for i in range(count):
            total[np.uint64(start + i)] = block[2, i]
    return total
