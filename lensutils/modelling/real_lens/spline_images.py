"""The source's B-splines along rays, and their PSF-convolved images, stored by tile.

A spline has compact support, so a tile of the image holds only a fraction of the splines. Products
of the images then cost that fraction, squared, of the dense ones.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline

from lensutils.core.jit import jit
from lensutils.core.simd import Indices
from lensutils.modelling.real_lens.psf_operator import MIN_RAY_VALUE, PsfOperator, add_stamps
from lensutils.physics.lens import Array

_UNIFORM_HALF_WIDTH = 1.5  # knots are evenly spaced within about this many widths of the light
_BINS_PER_UNIT = 64  # of the table that locates a coordinate; a bin holds at most one knot


class SplineAxis(NamedTuple):
    """Cubic B-splines along one axis, without the two that are non-zero at its ends.

    `polynomials[c, k]` is spline c + k − 1 between knots c and c + 1, in rising powers of the
    distance from knot c. `intervals` has the c at the start of each bin.
    """

    knots: Array
    polynomials: Array
    intervals: Indices

    @property
    def positions(self) -> Array:
        """The centre of each spline, its Greville abscissa."""
        return np.convolve(np.pad(self.knots, 1, mode="edge"), np.ones(3) / 3, mode="valid")


@lru_cache
def make_spline_axis(spline_count: int, half_width: float) -> SplineAxis:
    """Return splines between ±`half_width`, with knots that are densest at the centre."""
    limit = np.arcsinh(half_width / _UNIFORM_HALF_WIDTH)
    knots = _UNIFORM_HALF_WIDTH * np.sinh(limit * np.linspace(-1, 1, spline_count))
    splines = BSpline(np.pad(knots, 3, mode="edge"), np.eye(spline_count + 2), 3)
    taylor = np.stack([splines(knots[:-1], n) / factor for n, factor in enumerate([1, 1, 2, 6])], 2)
    taylor[:, [0, -1]] = 0
    polynomials = np.array([row[c : c + 4] for c, row in enumerate(taylor)])
    bin_starts = np.arange(knots[0], knots[-1] + 0.5, 1 / _BINS_PER_UNIT)
    return SplineAxis(knots, polynomials, np.searchsorted(knots[1:-1], bin_starts, "right"))


def evaluate_splines(axis: SplineAxis, coefficients: Array, coordinates: Array) -> Array:
    """Return the sum of the splines, with square `coefficients`, at `coordinates` (2, n)."""
    cells, values = _evaluate_axes(coordinates, *axis)
    return _sum_splines(np.pad(coefficients, 1), cells, values)


class SplineImages:
    """The matrix B: each spline's image on the used pixels, for a peak brightness near `unit`."""

    def __init__(self, psf: PsfOperator, coordinates: Array, axis: SplineAxis, unit: float) -> None:
        spline_count = axis.knots.size
        self.shape = spline_count**2, psf.data.size
        order, starts, reached = psf.tiling
        self._order = order
        cells, values = _evaluate_axes(coordinates, *axis)
        is_active = _find_active_splines(cells, reached, starts.size - 1, spline_count)
        is_active = is_active[:, 1:-1, 1:-1].reshape(starts.size - 1, -1)
        ends = np.cumsum(is_active.sum(axis=1) * np.diff(starts))
        offsets = np.r_[0, ends[:-1]]
        blocks = np.empty(ends[-1], np.float32)
        layout = psf.corners, psf.stamps, psf.padded_shape, psf.used_pixels[order]
        weights = (unit * psf.weights[order]).astype(np.float32)
        ray_order, cell_starts = _sort_rays(cells, spline_count)
        rays = ray_order, cell_starts, values, spline_count
        _render_blocks(*rays, *layout, weights, starts, is_active, offsets.copy(), blocks)
        # Each tile's splines, its slice of the ordered pixels, and that block of B.
        self._tiles = [
            (row.nonzero()[0], slice(start, stop), blocks[offset:end].reshape(-1, stop - start))
            for row, start, stop, offset, end in zip(is_active, starts, starts[1:], offsets, ends)
            if end > offset
        ]

    def project(self, images: Array) -> Array:
        """Return B times the transpose of `images`, which has one image in each row."""
        return self.project_ordered(images.T[self._order])

    def project_ordered(self, columns: np.ndarray) -> Array:
        """Return B times `columns`, whose rows are the pixels in the order of the PSF's tiling."""
        products = np.zeros((self.shape[0], columns.shape[1]))
        for splines, pixels, block in self._tiles:
            _add_rows(products, splines, block @ columns[pixels])
        return products

    def combine(self, coefficients: Array) -> Array:
        """Return the image with these `coefficients`."""
        image = np.zeros(self.shape[1])
        for splines, pixels, block in self._tiles:
            image[self._order[pixels]] = coefficients[splines] @ block
        return image

    def to_dense(self) -> np.ndarray:
        """Return B, with one spline in each row."""
        images = np.zeros(self.shape, np.float32)
        for splines, pixels, block in self._tiles:
            images[splines[:, None], self._order[pixels]] = block
        return images

    def compute_gram_matrix(self, dtype: type, is_used: np.ndarray | None = None) -> Array:
        """Return the lower triangle of B Bᵀ, summed over the pixels where `is_used`."""
        products = np.zeros((self.shape[0], self.shape[0]))
        for splines, pixels, block in self._tiles:
            selected = block if is_used is None else block[:, is_used[self._order[pixels]]]
            selected = selected.astype(dtype, copy=False)
            _add_lower_triangle(products, splines, selected @ selected.T)
        return products


@jit(nogil=True, fastmath={"contract"})
def _evaluate_axes(
    coordinates: Array, knots: Array, polynomials: Array, intervals: Indices
) -> tuple[Indices, Array]:
    """Return each ray's knot intervals (−1 if outside), and its 4 splines along each axis."""
    ray_count = coordinates.shape[1]
    limit = knots[-1]
    cells = np.empty((ray_count, 2), np.intp)
    values = np.empty((ray_count, 2, 4))
    for ray in range(ray_count):
        if not (abs(coordinates[0, ray]) < limit and abs(coordinates[1, ray]) < limit):
            cells[ray, 0] = -1
            continue
        for axis in range(2):
            position = coordinates[axis, ray]
            cell = np.uintp(intervals[np.uintp((position + limit) * _BINS_PER_UNIT)])
            cell += np.uintp(position >= knots[cell + np.uintp(1)])
            cells[ray, axis] = cell
            t = position - knots[cell]
            for k in range(4):
                value = polynomials[cell, k, 2] + t * polynomials[cell, k, 3]
                value = polynomials[cell, k, 1] + t * value
                values[ray, axis, k] = polynomials[cell, k, 0] + t * value
    return cells, values


@jit(nogil=True, fastmath={"contract"})
def _sum_splines(coefficients: Array, cells: Indices, values: Array) -> Array:
    brightness = np.zeros(len(cells))
    for ray in range(len(cells)):
        if cells[ray, 0] >= 0:
            for i in range(4):
                row = np.uintp(cells[ray, 0] + i)
                total = 0.0
                for j in range(4):
                    total += coefficients[row, np.uintp(cells[ray, 1] + j)] * values[ray, 1, j]
                brightness[ray] += total * values[ray, 0, i]
    return brightness


@jit(nogil=True, fastmath=False)
def _find_active_splines(
    cells: Indices, reached: Indices, tile_count: int, spline_count: int
) -> np.ndarray:
    """Return whether each spline, including those at the ends, has light in each tile."""
    is_visited = np.zeros((tile_count, spline_count, spline_count), np.bool_)
    is_active = np.zeros((tile_count, spline_count + 2, spline_count + 2), np.bool_)
    for first_ray in range(0, len(cells), len(reached)):
        for pixel in range(len(reached)):
            row = cells[first_ray + pixel, 0]
            column = cells[first_ray + pixel, 1]
            for k in range(reached.shape[1]):
                tile = reached[pixel, k]
                if tile < 0 or row < 0:
                    break
                if not is_visited[np.uintp(tile), np.uintp(row), np.uintp(column)]:
                    is_visited[tile, row, column] = True
                    for i in range(16):
                        is_active[tile, row + i // 4, column + i % 4] = True
    return is_active


@jit(nogil=True, fastmath=False)
def _sort_rays(cells: Indices, size: int) -> tuple[Indices, Indices]:
    """Return the rays inside the support in order of their cell, and each cell's first index."""
    starts = np.zeros(size**2 + 2, np.intp)
    for ray in range(len(cells)):
        if cells[ray, 0] >= 0:
            starts[cells[ray, 0] * size + cells[ray, 1] + 2] += 1
    for cell in range(1, starts.size):
        starts[cell] += starts[cell - 1]
    order = np.zeros(len(cells), np.intp)
    for ray in range(len(cells)):
        if cells[ray, 0] >= 0:
            cell = cells[ray, 0] * size + cells[ray, 1] + 1
            order[starts[cell]] = ray
            starts[cell] += 1
    return order, starts


@jit(nogil=True, fastmath=False)
def _render_blocks(
    ray_order: Indices,
    cell_starts: Indices,
    values: Array,
    size: int,
    corners: Indices,
    stamps: np.ndarray,
    padded_shape: tuple[int, int],
    used_pixels: Indices,
    weights: np.ndarray,
    tile_starts: Indices,
    is_active: np.ndarray,
    offsets: Indices,
    blocks: np.ndarray,
) -> None:
    """Convolve each spline, and append its image to the block of each tile where `is_active`."""
    row_count, row_stride = padded_shape
    buffer = np.zeros(row_count * row_stride, np.float32)
    ray_values = np.zeros(4 * corners.size, np.float32)  # by pixel, then subpixel position
    ray_slots = np.zeros(ray_order.size, np.intp)
    for i in range(ray_order.size):
        ray_slots[i] = 4 * (i % corners.size) + i // corners.size
    last_spline = np.zeros(corners.size, np.intp)
    touched = np.zeros(corners.size + 1, np.intp)
    for spline in range(size**2):
        row = spline // size + 1
        column = spline % size + 1
        touched_count = 0
        for i in range(max(row - 3, 0), min(row + 1, size - 1)):
            for j in range(max(column - 3, 0), min(column + 1, size - 1)):
                for entry in range(cell_starts[i * size + j], cell_starts[i * size + j + 1]):
                    ray = np.uintp(ray_order[np.uintp(entry)])
                    value = values[ray, 0, np.uintp(row - i)] * values[ray, 1, np.uintp(column - j)]
                    ray_values[np.uintp(ray_slots[ray])] = value if value > MIN_RAY_VALUE else 0.0
                    pixel = np.uintp(ray_slots[ray] >> 2)
                    touched[np.uintp(touched_count)] = pixel
                    touched_count += last_spline[pixel] <= spline
                    last_spline[pixel] = spline + 1
        for entry in range(touched_count):
            slot = 4 * touched[entry]
            add_stamps(buffer, corners[touched[entry]], row_stride, stamps, ray_values, slot)
            for phase in range(4):
                ray_values[np.uintp(slot + phase)] = 0
        for tile in range(len(is_active)):
            if is_active[tile, spline]:
                offset = offsets[tile] - tile_starts[tile]
                for used in range(tile_starts[tile], tile_starts[tile + 1]):
                    index = np.uintp(used_pixels[np.uintp(used)])
                    # The addition rounds away values whose products would be subnormal.
                    rounded = (buffer[index] + np.float32(1e-6)) - np.float32(1e-6)
                    blocks[np.uintp(offset + used)] = rounded * weights[np.uintp(used)]
                    buffer[index] = 0
                offsets[tile] = offset + tile_starts[tile + 1]


@jit(nogil=True, fastmath=False)
def _add_rows(matrix: Array, indices: Indices, block: np.ndarray) -> None:
    for i in range(indices.size):
        row = np.uintp(indices[i])
        for j in range(block.shape[1]):
            matrix[row, j] += block[i, j]


@jit(nogil=True, fastmath=False)
def _add_lower_triangle(matrix: Array, indices: Indices, block: np.ndarray) -> None:
    for i in range(indices.size):
        row = np.uintp(indices[i])
        for j in range(i + 1):
            matrix[row, np.uintp(indices[j])] += block[i, j]
