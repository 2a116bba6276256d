r"""Priors on the source: $-2\ln P(s) = \lambda\,s^T H s + \mathrm{constant}$.

Each is built from a graph Laplacian $K$, with $s^T K s = \sum_\mathrm{edges} w\,(s_i - s_j)^2$:

- `laplacian`: $H = K$ with $w = 1$.
- `gradient`: $H = K$ with cotangent weights, which is exactly $\int |\nabla s|^2\,dA$.
- `curvature`: $H = K^2$ with the same weights, the squared integral of $\nabla^2 s$ over each
  vertex's cell.
- `vertex_gradient`: $H = K$ with each triangle's cotangents multiplied by $\sum_v 1/A_v$ over its
  corners, where $A_v$ is the area of the triangles at vertex $v$. That is the sum over vertices of
  the mean $|\nabla s|^2$ in $A_v$.

The first three do not change when the source plane is rescaled, so they prefer no mass sheet. The
last scales as the inverse square of the source's size.
"""

import math

import numpy as np

from lensutils.core.jit import jit
from lensutils.core.simd import LANES, Indices
from lensutils.modelling.delaunay._cholesky import Panels, factorise, get_offset
from lensutils.modelling.delaunay._mesh import get_next_edge
from lensutils.physics.lens import Array

_ANCHOR_WEIGHT = 2.0**10

CooMatrix = tuple[Indices, Indices, Array]  # rows, columns, values; duplicate entries add


@jit(error_model="numpy", fastmath={"reassoc", "contract"})
def _sum_adjacent_areas(x: Array, y: Array, corner: Indices) -> Array:
    """Return the total area of the triangles at each vertex."""
    areas = np.zeros(x.size)
    for edge in range(corner.size):
        a = corner[edge]
        b = corner[get_next_edge(edge)]
        c = corner[get_next_edge(get_next_edge(edge))]
        areas[a] += abs((x[a] - x[c]) * (y[b] - y[c]) - (y[a] - y[c]) * (x[b] - x[c])) / 2
    return areas


@jit(error_model="numpy", fastmath={"reassoc", "contract"})
def build_laplacian(
    x: Array, y: Array, corner: Indices, twin: Indices, use_cotangents: bool, per_vertex: bool
) -> CooMatrix:
    """Return $K$, with both its upper and its lower triangle."""
    areas = _sum_adjacent_areas(x, y, corner) if per_vertex else np.empty(0)
    rows, columns = np.empty((2, 7 * x.size), np.intp)
    values = np.zeros(7 * x.size)
    rows[: x.size] = columns[: x.size] = np.arange(x.size)
    count = x.size
    for edge in range(corner.size):
        if twin[edge] > edge:
            continue
        a = corner[edge]
        b = corner[get_next_edge(edge)]
        weight = 0.0 if use_cotangents else 1.0
        for half_edge in (edge, twin[edge]):
            if use_cotangents and half_edge >= 0:
                c = corner[get_next_edge(get_next_edge(half_edge))]
                ax = x[a] - x[c]
                ay = y[a] - y[c]
                bx = x[b] - x[c]
                by = y[b] - y[c]
                factor = 1 / areas[a] + 1 / areas[b] + 1 / areas[c] if per_vertex else 1.0
                weight += factor * (ax * bx + ay * by) / abs(ax * by - ay * bx) / 2
        values[a] += weight
        values[b] += weight
        rows[count] = columns[count + 1] = a
        columns[count] = rows[count + 1] = b
        values[count] = values[count + 1] = -weight
        count += 2
    return rows[:count], columns[:count], values[:count]


@jit()
def group_by_key(keys: Indices, group_count: int) -> tuple[Indices, Indices]:
    """Counting-sort `keys`: `order[starts[g] : starts[g + 1]]` are the indices of key `g`."""
    starts = np.zeros(group_count + 2, np.intp)
    order = np.empty(keys.size, np.intp)
    for key in keys:
        starts[key + 2] += 1
    starts = np.cumsum(starts)
    for index, key in enumerate(keys):
        order[starts[key + 1]] = index
        starts[key + 1] += 1
    return order, starts[:-1]


@jit()
def square_matrix(matrix: CooMatrix, row_count: int) -> CooMatrix:
    """Return the square of a symmetric matrix."""
    rows, columns, values = matrix
    order, starts = group_by_key(rows, row_count)
    entry_count = ((starts[1:] - starts[:-1]) ** 2).sum()
    new_rows, new_columns = np.empty((2, entry_count), np.intp)
    products = np.empty(entry_count)
    count = 0
    for row in range(row_count):
        for i in order[starts[row] : starts[row + 1]]:
            for j in order[starts[row] : starts[row + 1]]:
                new_rows[count] = columns[i]
                new_columns[count] = columns[j]
                products[count] = values[i] * values[j]
                count += 1
    return new_rows, new_columns, products


@jit()
def add_sparse_matrix(
    panels: Panels, first_rows: Indices, matrix: CooMatrix, scale: float, row_count: int
) -> None:
    """Add `scale * matrix`, extending `first_rows` to include it, and pad with the identity."""
    rows, columns, values = matrix
    size = first_rows.size * LANES
    for k in range(rows.size):
        row = rows[k]
        column = columns[k]
        if row <= column:
            panel = column // LANES
            if row < first_rows[panel]:
                first_row = row - row % 8
                base = panel * size
                panels[(base + first_row) * LANES : (base + first_rows[panel]) * LANES] = 0
                first_rows[panel] = first_row
            panels[get_offset(size, row, column)] += scale * values[k]
    for padding in range(row_count, size):
        panels[get_offset(size, padding, padding)] = 1


@jit()
def compute_log_pseudo_determinant(
    laplacian: CooMatrix, row_count: int, anchor: int, scratch: Panels
) -> tuple[float, float]:
    r"""Return $\ln\mathrm{pdet}\,K$, and the amplification of rounding errors in it."""
    size = -(-row_count // LANES) * LANES
    first_rows = np.arange(0, size, LANES)
    for start in range(0, size, LANES):
        scratch[get_offset(size, start, start) : get_offset(size, start + LANES, start)] = 0
    add_sparse_matrix(scratch, first_rows, laplacian, 1.0, row_count)
    # Anchoring one vertex leaves a cofactor, and each cofactor is pdet / row_count (Kirchhoff).
    # A small anchor weight would leave the matrix nearly singular, which amplifies rounding.
    scratch[get_offset(size, anchor, anchor)] += _ANCHOR_WEIGHT
    log_determinant, amplification = factorise(scratch, first_rows)
    return log_determinant + math.log(row_count / _ANCHOR_WEIGHT), amplification


@jit()
def compute_penalty(laplacian: CooMatrix, power: int, source: Array) -> float:
    """Return $s^T H s$."""
    rows, columns, values = laplacian
    product = np.zeros(source.size)
    for k in range(rows.size):
        product[rows[k]] += values[k] * source[columns[k]]
    return (product * (product if power == 2 else source)).sum()
