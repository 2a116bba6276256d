r"""Cholesky factorisation of symmetric matrices in skyline storage.

A matrix is stored flat, in panels of `LANES` columns: see `get_offset`. Only the upper triangle is
read, and in each panel only the rows from `first_rows[panel]` on. LAPACK has no routine for such a
profile, and its dense one takes longer than all other steps of the evidence together.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lensutils.core.jit import jit
from lensutils.core.simd import (
    LANES,
    Indices,
    add_product,
    allocate_aligned,
    broadcast,
    broadcast_constant,
    dot,
    load,
    store,
    subtract_product,
)
from lensutils.physics.lens import Array

Panels = NDArray[Any]

_PROBES = np.random.default_rng(0).standard_normal(4099 + LANES)  # read in sliding windows


def allocate_panels(row_count: int, dtype: DTypeLike) -> Panels:
    """Allocate a matrix of `row_count` rows, with the extra panel that `factorise` needs."""
    return allocate_aligned((row_count + LANES) * (row_count + 2 * LANES), dtype)


@jit(inline="always")
def get_offset(size: int, row: int, column: int) -> int:
    """Return an element's flat index, in a matrix whose `size` is a multiple of `LANES`."""
    return (column // LANES * size + row) * LANES + column % LANES


@jit(inline="always")
def _eliminate_rows(matrix: Panels, left: int, right: int, first_row: int, row: int) -> None:
    """Eliminate the factor's rows `first_row` to `row` from the next eight rows of one panel."""
    offset = right + row * LANES
    # Unrolled, so that the eight accumulators stay in registers.
    t0 = load(matrix, offset)
    t1 = load(matrix, offset + LANES)
    t2 = load(matrix, offset + 2 * LANES)
    t3 = load(matrix, offset + 3 * LANES)
    t4 = load(matrix, offset + 4 * LANES)
    t5 = load(matrix, offset + 5 * LANES)
    t6 = load(matrix, offset + 6 * LANES)
    t7 = load(matrix, offset + 7 * LANES)
    for k in range(first_row, row):
        factor_row = load(matrix, right + k * LANES)
        i = left + k * LANES
        t0 = subtract_product(t0, factor_row, broadcast(matrix, i))
        t1 = subtract_product(t1, factor_row, broadcast(matrix, i + 1))
        t2 = subtract_product(t2, factor_row, broadcast(matrix, i + 2))
        t3 = subtract_product(t3, factor_row, broadcast(matrix, i + 3))
        t4 = subtract_product(t4, factor_row, broadcast(matrix, i + 4))
        t5 = subtract_product(t5, factor_row, broadcast(matrix, i + 5))
        t6 = subtract_product(t6, factor_row, broadcast(matrix, i + 6))
        t7 = subtract_product(t7, factor_row, broadcast(matrix, i + 7))
    for index, total in enumerate((t0, t1, t2, t3, t4, t5, t6, t7)):
        store(matrix, offset + index * LANES, total)


@jit()
def get_diagonal(matrix: Panels, size: int) -> Array:
    """Return a float64 copy of the diagonal."""
    diagonal = np.empty(size)
    for row in range(size):
        diagonal[row] = matrix[get_offset(size, row, row)]
    return diagonal


@jit(error_model="numpy")
def factorise(matrix: Panels, first_rows: Indices) -> tuple[float, float]:
    r"""Overwrite $A$ with $U$, where $A = U^T U$. Each of `first_rows` is a multiple of eight.

    Returns $\ln\det A$ and an estimate of $\sum_i A_{ii} (A^{-1})_{ii}$, the factor by which
    cancellation amplifies rounding errors in it. That is infinite if $A$ is not positive definite.
    The pivots alone would understate it fifty-fold on a mesh with a sliver triangle.
    """
    size = first_rows.size * LANES
    reciprocal = np.empty(size, matrix.dtype)
    zero = broadcast_constant(matrix, 0)
    # One more panel holds random vectors z. Elimination turns them into U⁻ᵀ diag(A)^½ z, whose
    # mean square length is that sum (Hutchinson's estimator).
    probes = _PROBES.astype(matrix.dtype)
    scale = np.sqrt(get_diagonal(matrix, size)).astype(matrix.dtype)
    for row in range(size):
        probe = load(probes, row * LANES % (probes.size - LANES))
        store(matrix, get_offset(size, row, size), add_product(zero, probe, broadcast(scale, row)))
    log_determinant = 0.0
    for panel in range(first_rows.size + 1):
        start = panel * LANES
        right = panel * size * LANES
        first_row = first_rows[panel] if start < size else 0
        for block in range(first_row, min(start + LANES, size), 8):
            left = get_offset(size, 0, block)
            _eliminate_rows(matrix, left, right, max(first_row, first_rows[block // LANES]), block)
            for i in range(8):
                row = block + i
                total = load(matrix, right + row * LANES)
                for k in range(i):
                    offset = (block + k) * LANES
                    factor_row = load(matrix, right + offset)
                    multiplier = broadcast(matrix, left + offset + i)
                    total = subtract_product(total, factor_row, multiplier)
                if row >= start:
                    store(matrix, right + row * LANES, total)
                    pivot = matrix[left + row * LANES + i]
                    if not pivot > 0:
                        return np.nan, np.inf
                    reciprocal[row] = 1 / math.sqrt(pivot)
                    log_determinant += math.log(np.float64(pivot))
                total = add_product(zero, total, broadcast(reciprocal, row))
                store(matrix, right + row * LANES, total)
    squares = zero
    for row in range(size):
        probe = load(matrix, get_offset(size, row, size))
        squares = add_product(squares, probe, probe)
    return log_determinant, dot(squares, broadcast_constant(matrix, 1)) / LANES


@jit(error_model="numpy", fastmath={"reassoc", "contract"})
def solve_factorised(factor: Panels, first_rows: Indices, vector: Array) -> Array:
    """Return $A^{-1}$ times `vector`, from the output of `factorise`."""
    size = first_rows.size * LANES
    x = vector.astype(factor.dtype)
    for panel in range(first_rows.size):
        start = panel * LANES
        base = panel * size * LANES
        total = load(x, start)
        for k in range(first_rows[panel], start):
            total = subtract_product(total, load(factor, base + k * LANES), broadcast(x, k))
        store(x, start, total)
        for k in range(start, start + LANES):
            x[k] /= factor[base + k * LANES + k - start]
            for j in range(k + 1, start + LANES):
                x[j] -= factor[base + k * LANES + j - start] * x[k]
    for panel in range(first_rows.size - 1, -1, -1):
        start = panel * LANES
        base = panel * size * LANES
        for k in range(start + LANES - 1, start - 1, -1):
            for j in range(k + 1, start + LANES):
                x[k] -= factor[base + k * LANES + j - start] * x[j]
            x[k] /= factor[base + k * LANES + k - start]
        solved = load(x, start)
        for k in range(first_rows[panel], start):
            x[k] -= dot(load(factor, base + k * LANES), solved)
    return x.astype(np.float64)
