r"""The summed deflection of many NFW haloes, at a cost of about √(haloes × rays).

A halo deflects by $\bar\kappa(r)\,(x, y)$, with $\bar\kappa$ its mean convergence inside $r$.
Beyond `_NEAR_RADIUS` mesh cells, every such profile is a fixed linear function of its values at a
few radii, so a population is a few convolutions, done by FFT. Inside that radius the mesh carries
a smooth quadratic in $r^2$, and the near-field correction is added ray by ray.
"""

import math
from bisect import bisect_left
from functools import cache
from typing import Any

import numpy as np
from numpy import float32, int32, uint64
from numpy.polynomial.polynomial import polyfit, polyval
from numpy.typing import NDArray
from scipy import fft, ndimage

from lensutils.core.convolution import Plan, build_plan, convolve_maps, get_padded_width
from lensutils.core.jit import jit
from lensutils.core.simd import LANES, convert, gather_pairs, load, load_masked, store, view
from lensutils.physics.lens import Array
from lensutils.physics.nfw import NFW, compute_mean_convergence

Table = NDArray[np.float32]

_KAPPA_S, _SCALE_RADIUS, _X0, _Y0, _TAU = range(5)  # the rows of a halo array

_MIN_TAU = 2.0**-6
_MAX_TAU = 2.0**14  # indistinguishable from no truncation
_ROWS_PER_OCTAVE = 24
# The table's columns are the values of x² whose mantissa has six bits, so that the leading bits
# of a float are its column and a look-up needs no logarithm.
_SHIFT = 23 - 6
_MIN_BITS = int(float32(2.0**-32).view(int32))
_MAX_BITS = int(float32(2.0**40).view(int32))

TOLERANCE = 5e-5  # arcsec rms, which the cheapest mesh usually meets
_NEAR_RADIUS = 1.5  # cells
_MESH_SIZES = (24, 32, 40, 48, 64, 80, 96, 128, 192, 256, 384, 512)
_CHECK_QUANTILES = np.arange(1, 13) * 0.618034 % 1  # golden-ratio steps avoid aliasing with rows
_ONES = np.ones(LANES)

_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
_kernel = jit(**_OPTIONS)
# Without its runtime Numba does no reference counting, which would cost five times a look-up.
_inline = jit(_nrt=False, forceinline=True, **_OPTIONS)


@cache
def _build_table(truncated: bool) -> Table:
    r"""Tabulate $\bar\kappa / \kappa_s$ by decreasing τ, starting at infinity, and by x²."""
    bits = np.arange(_MIN_BITS, _MAX_BITS + (2 << _SHIFT), 1 << _SHIFT, dtype=int32)
    x2 = bits.view(float32).astype(float)
    row_count = round(np.log2(_MAX_TAU / _MIN_TAU) * _ROWS_PER_OCTAVE) + 2 if truncated else 1
    taus = [np.inf, *_MAX_TAU * 2 ** (-np.arange(1, row_count) / _ROWS_PER_OCTAVE)]
    table = np.array([compute_mean_convergence(x2, tau) for tau in taus], np.float32)
    table[:, -2:] = 0  # look-ups at larger radii are clamped to these columns
    return table


@cache
def _build_mesh(size: int) -> tuple[Table, Array, Plan]:
    """Return the sampled r² in cells², and for each its quadratic and its deflection kernels."""
    radius_count = round(1.65 * np.log(size))  # a finer mesh spans more octaves
    spacing = np.sin(np.linspace(0, np.pi / 2, radius_count)) ** 2
    sampled_r2 = (_NEAR_RADIUS * (1.4 * size / _NEAR_RADIUS) ** spacing) ** 2
    scale_radii = np.geomspace(0.1, 10 * size, 24)
    taus = np.c_[[0.5, 2, 8, 32, np.inf, np.inf]]

    def evaluate_examples(r2: Array) -> Array:
        blocks = np.array_split(r2[:, None, None] / scale_radii**2, r2.size // 256 + 1)
        return np.vstack([compute_mean_convergence(x2, taus) for x2 in blocks]).reshape(r2.size, -1)

    # The least-squares predictor over example haloes of equal peak deflection.
    examples = evaluate_examples(sampled_r2)
    weight = 1 / (examples * np.sqrt(sampled_r2)[:, None]).max(axis=0)
    predictor = weight[:, None] * np.linalg.pinv(examples * weight)
    steps = np.array([0, 0.01, 0.02]) * _NEAR_RADIUS**2
    quadratic = polyfit(steps, evaluate_examples(_NEAR_RADIUS**2 + steps) @ predictor, 2)

    margin = 12  # cells, over which the spline filter's boundary effects decay
    offset = np.arange(-size - margin, size + margin)
    r2, index = np.unique(offset**2 + offset[:, None] ** 2, return_inverse=True)
    far_field = (evaluate_examples(np.maximum(r2, _NEAR_RADIUS**2)) @ predictor).T
    near_field = polyval(r2 - _NEAR_RADIUS**2, quadratic)
    kernel = np.where(r2 < _NEAR_RADIUS**2, near_field, far_field)[:, index] * offset
    for axis in (1, 2, 1, 2):  # deconvolves one B-spline at the halo and one at the ray
        kernel = ndimage.spline_filter1d(kernel, order=2, axis=axis)
    kernel = fft.ifftshift(kernel[:, margin:-margin, margin:-margin], axes=(1, 2))
    plan = build_plan(np.stack([kernel, kernel.swapaxes(1, 2)], axis=1))
    return sampled_r2.astype(float32), quadratic, plan


@_inline
def _interpolate_table(table: Table, row: float, x2: Any) -> Any:
    """Look up a float32 vector of x² in one fractional row."""
    bits = min(max(view(x2, int32), _MIN_BITS), _MAX_BITS) - _MIN_BITS
    columns = bits >> _SHIFT
    fraction = convert(bits & ((1 << _SHIFT) - 1), float32) * 2.0**-_SHIFT
    left, right = gather_pairs(table, int(row) * table.shape[1], columns)
    value = left + fraction * (right - left)
    if row > 0:
        left, right = gather_pairs(table, (int(row) + 1) * table.shape[1], columns)
        value += (row - int(row)) * (left + fraction * (right - left) - value)
    return value


@_inline
def _compute_spline_weights(position: float) -> tuple[int, tuple[Any, Any, Any]]:
    """Return the first of the three nodes in a quadratic B-spline's support, and their weights."""
    t = float32(position - np.floor(position))  # the nodes are the cells' centres
    s = float32(1) - t
    half = float32(0.5)
    return int(position) - 1, (half * s * s, half + t * s, half * t * t)


@_kernel
def _sum_directly(haloes: Array, table: Table, x: Array, y: Array) -> Array:
    stride = x.size + -x.size % LANES
    alpha = np.zeros((2, stride))
    for halo in range(haloes.shape[1]):
        kappa_s, scale_radius, x0, y0, row = haloes[:, halo]
        scale = 1 / scale_radius**2
        profiles = table
        if row > 0 and x.size > table.shape[1] // 4:  # then cheaper than two look-ups for each ray
            profiles = table[int(row) : int(row) + 1].copy()
            for column in range(table.shape[1]):
                change = table[int(row) + 1, column] - profiles[0, column]
                profiles[0, column] += float32(row - int(row)) * change
            row = 0.0
        for ray in range(0, x.size, LANES):
            dx = load_masked(x, ray, x.size) - x0
            dy = load_masked(y, ray, x.size) - y0
            x2 = convert((dx * dx + dy * dy) * scale, float32)
            mean_kappa = convert(kappa_s * _interpolate_table(profiles, row, x2), np.float64)
            store(alpha, ray, load(alpha, ray) + mean_kappa * dx)
            store(alpha, stride + ray, load(alpha, stride + ray) + mean_kappa * dy)
    return alpha[:, : x.size]


@_kernel
def _deposit_haloes(
    haloes: Array, table: Table, r2: Table, quadratic: Array, size: int
) -> tuple[Table, Array]:
    """Return a map of the mean convergence at each sampled `r2`, and each halo's quadratic."""
    maps = np.zeros((len(r2), size, get_padded_width(size)), float32)
    quadratics = np.zeros((haloes.shape[1], 3))
    values = np.empty(len(r2) + LANES, float32)
    for halo in range(haloes.shape[1]):
        kappa_s, scale_radius, x0, y0, row = haloes[:, halo]
        for k in range(0, len(r2), LANES):
            x2 = load_masked(r2, k, len(r2)) * (1 / scale_radius**2)
            store(values, k, kappa_s * _interpolate_table(table, row, x2))
        j0, weights_x = _compute_spline_weights(x0)
        i0, weights_y = _compute_spline_weights(y0)
        for k in range(len(r2)):
            value = values[k]
            for i in range(3):
                quadratics[halo, i] += value * quadratic[i, k]
                for j in range(3):
                    maps[k, uint64(i0 + i), uint64(j0 + j)] += value * weights_y[i] * weights_x[j]
    return maps, quadratics


@_kernel
def _gather_deflections(
    haloes: Array, table: Table, quadratics: Array, far_field: Table, x: Table, y: Table
) -> tuple[Table, NDArray[np.uint32]]:
    """Interpolate the mesh at each ray, and add the near-field corrections.

    Returns the deflections sorted by cell, and each ray's index in that order. In it, the rays near
    a halo in one row of the mesh are consecutive.
    """
    size = far_field.shape[1]
    indices = np.empty(x.size, np.uint32)
    starts = np.zeros(size * size + 1, np.uint32)
    for ray in range(x.size):
        indices[ray] = int32(y[ray]) * size + int32(x[ray])
    for ray_cell in indices:
        starts[ray_cell] += 1
    total = 0
    for cell in range(starts.size):
        total += starts[cell]
        starts[cell] = total
    stride = x.size + LANES
    nodes = far_field.reshape(-1)
    rays = np.empty((2, stride), float32)
    alpha = np.empty((2, stride), float32)
    rays[:, x.size :] = 0
    alpha[:, x.size :] = 0
    for ray in range(x.size):
        starts[indices[ray]] -= 1
        index = starts[indices[ray]]
        indices[ray] = index
        j0, (left, centre, right) = _compute_spline_weights(x[ray])
        i0, weights_y = _compute_spline_weights(y[ray])
        rays[0, index] = x[ray]
        rays[1, index] = y[ray]
        for axis in range(2):
            value = float32(0)
            for i in range(3):
                k = uint64((axis * size + i0 + i) * far_field.shape[2] + j0)
                row_value = left * nodes[k] + centre * nodes[k + uint64(1)]
                value += weights_y[i] * (row_value + right * nodes[k + uint64(2)])
            alpha[axis, index] = value
    ones = np.ones(LANES, float32)
    for halo in range(haloes.shape[1]):
        kappa_s, scale_radius, x0, y0, row = haloes[:, halo]
        scale = 1 / scale_radius**2
        c0, c1, c2 = quadratics[halo]
        for i in range(max(int(y0 - _NEAR_RADIUS), 0), min(int(y0 + _NEAR_RADIUS) + 1, size)):
            half_chord = np.sqrt(max(_NEAR_RADIUS**2 - max(abs(i + 0.5 - y0) - 0.5, 0) ** 2, 0))
            start = int(starts[uint64(i * size + max(int(x0 - half_chord), 0))])
            stop = int(starts[uint64(i * size + min(int(x0 + half_chord) + 1, size))])
            for n in range(start, stop, LANES):
                dx = load(rays, n) - x0
                dy = load(rays, stride + n) - y0
                r2 = min(dx * dx + dy * dy, _NEAR_RADIUS**2)  # where the correction vanishes
                t = r2 - _NEAR_RADIUS**2
                mean_kappa = kappa_s * _interpolate_table(table, row, r2 * scale)
                mask = load_masked(ones, 0, stop - n)
                correction = (mean_kappa - (c0 + t * (c1 + t * c2))) * mask
                store(alpha, n, load(alpha, n) + correction * dx)
                store(alpha, stride + n, load(alpha, stride + n) + correction * dy)
    return alpha, indices


@_kernel
def _find_range(rays: Array, haloes: Array) -> tuple[float, float]:
    """Return the minimum and maximum of both coordinate arrays, or NaN unless all are finite."""
    lanes = np.full((3, LANES), rays[0])
    low = load(lanes, 0)
    high = low
    zero = 0 * low
    for values in (rays, haloes):
        for i in range(0, values.size, LANES):
            # The lanes beyond the end repeat the first ray.
            vector = load_masked(values, i, values.size)
            vector += rays[0] * (1 - load_masked(_ONES, 0, values.size - i))
            low = min(low, vector)
            high = max(high, vector)
            zero += 0 * vector
    for row, vector in enumerate((low, high, zero)):
        store(lanes, row * LANES, vector)
    return lanes[0].min() + lanes[2].sum(), lanes[1].max()


@_kernel
def _sum_on_mesh(
    haloes: Array, table: Table, x: Array, y: Array, r2: Table, quadratic: Array, plan: Plan
) -> Array:
    size = plan.frequencies.size // 2
    min_x, max_x = _find_range(x, haloes[_X0])
    min_y, max_y = _find_range(y, haloes[_Y0])
    extent = np.maximum(max_x - min_x, max_y - min_y)
    if not 1e-6 < extent < np.inf:  # keeps NaN out of unchecked indices
        return np.full((2, x.size), np.nan)
    cell_width = extent / (size - 2.5)  # with a margin for the splines' support
    scale = 1 / cell_width
    scaled = haloes.copy()
    for i in range(scaled.shape[1]):
        scaled[_SCALE_RADIUS, i] *= scale
        scaled[_X0, i] = (scaled[_X0, i] - min_x) * scale + 1.25
        scaled[_Y0, i] = (scaled[_Y0, i] - min_y) * scale + 1.25
    rays = np.empty((2, x.size), float32)
    for ray in range(x.size):
        rays[0, ray] = (x[ray] - min_x) * scale + 1.25
        rays[1, ray] = (y[ray] - min_y) * scale + 1.25
    maps, quadratics = _deposit_haloes(scaled, table, r2, quadratic, size)
    far_field = convolve_maps(maps, plan)
    values, indices = _gather_deflections(scaled, table, quadratics, far_field, rays[0], rays[1])
    alpha = np.empty((2, x.size))
    for ray in range(x.size):
        alpha[0, ray] = cell_width * values[0, indices[ray]]
        alpha[1, ray] = cell_width * values[1, indices[ray]]
    return alpha


@_kernel
def _measure_error(haloes: Array, table: Table, x: Array, y: Array, alpha: Array) -> float:
    """Return the rms difference between `alpha` and the direct sum, on a few rays."""
    rays = np.empty((4, _CHECK_QUANTILES.size))
    for i in range(_CHECK_QUANTILES.size):
        ray = int(_CHECK_QUANTILES[i] * x.size)
        rays[:, i] = x[ray], y[ray], alpha[0, ray], alpha[1, ray]
    direct = _sum_directly(haloes, table, rays[0], rays[1])
    total = 0.0
    for i in range(_CHECK_QUANTILES.size):
        total += (rays[2, i] - direct[0, i]) ** 2 + (rays[3, i] - direct[1, i]) ** 2
    return math.sqrt(total / _CHECK_QUANTILES.size)


@_kernel
def _split_haloes(parameters: Array, max_mesh_strength: float) -> tuple[Array, Array, Array, bool]:
    """Return the weak haloes, the strong ones, those off the table, and whether any is truncated.

    The first two groups have the table's fractional row instead of τ.
    """
    haloes = np.empty((3, *parameters.shape))
    counts = np.zeros(3, np.intp)
    is_truncated = False
    for i in range(parameters.shape[1]):
        kappa_s, scale_radius, _, _, tau = parameters[:, i]
        group = 2 if tau < _MIN_TAU else int(abs(kappa_s) * scale_radius > max_mesh_strength)
        for field in range(_TAU):
            haloes[group, field, counts[group]] = parameters[field, i]
        row = _ROWS_PER_OCTAVE * math.log2(_MAX_TAU / tau) if tau < _MAX_TAU else 0.0
        haloes[group, _TAU, counts[group]] = tau if group == 2 else row
        counts[group] += 1
        is_truncated |= row > 0
    weak, strong, off_table = [haloes[i, :, : counts[i]].copy() for i in range(3)]
    return weak, strong, off_table, is_truncated


def _sum_adaptively(haloes: Array, table: Table, x: Array, y: Array, tolerance: float) -> Array:
    """Refine the mesh until a few rays agree with their direct sum, or else sum all directly."""
    pair_count = haloes.shape[1] * x.size
    # The FFTs' cost scales as size², and the near field's as pair_count / size².
    min_size = 0.9 * pair_count**0.25 * max(TOLERANCE / tolerance, 1)
    first_index = bisect_left(_MESH_SIZES[:-1], min_size)
    for size in _MESH_SIZES[first_index::3][:3]:
        if pair_count < 40 * size**2 + 15 * x.size + 60 * haloes.shape[1]:
            break  # the mesh would cost more than the direct sum
        alpha = _sum_on_mesh(haloes, table, x, y, *_build_mesh(size))
        if _measure_error(haloes, table, x, y, alpha) < tolerance:
            return alpha
    return _sum_directly(haloes, table, x, y)


def sum_deflections(
    parameters: Array, x: Array, y: Array, tolerance: float, max_mesh_strength: float
) -> Array:
    """Return deflections of shape (2, rays), for 1-D rays and `NFW` fields in shape (5, haloes).

    `Subhaloes.deflection` documents the two limits.
    """
    x = np.require(x, requirements=["C", "W"])  # so that the kernels compile once
    y = np.require(y, requirements=["C", "W"])
    weak, strong, off_table, is_truncated = _split_haloes(parameters, float(max_mesh_strength))
    table = _build_table(is_truncated)
    alpha = _sum_adaptively(weak, table, x, y, tolerance)
    if strong.size:
        alpha += _sum_directly(strong, table, x, y)
    for halo in off_table.T:
        alpha += NFW(*halo).deflection(x, y)
    return alpha
