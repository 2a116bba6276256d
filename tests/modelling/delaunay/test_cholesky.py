import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lensutils.core.simd import LANES
from lensutils.modelling.delaunay._cholesky import (
    allocate_panels,
    factorise,
    get_diagonal,
    solve_factorised,
)

TOLERANCES = {np.float32: 2e-5, np.float64: 1e-12}


def make_matrix(shape, panel_count=7):
    """Return a positive definite matrix, and the first row of each panel that is not all zero."""
    rng = np.random.default_rng(panel_count)
    starts = LANES * np.arange(panel_count)
    first_rows = {
        "dense": 0 * starts,
        "blocks": starts,
        "banded": np.maximum(starts - 24, 0),
        "ragged": 8 * rng.integers(starts // 8 + 1),
    }[shape]
    size = LANES * panel_count
    upper = np.triu(rng.standard_normal((size, size)), 1)
    upper[np.arange(size)[:, None] < np.repeat(first_rows, LANES)] = 0
    matrix = upper + upper.T
    return matrix + (1 - np.linalg.eigvalsh(matrix)[0]) * np.eye(size), first_rows


def pack_panels(matrix, first_rows, dtype):
    """Return the panels, with NaN outside the skyline profile, which must not be read."""
    size = len(matrix)
    panels = allocate_panels(size, dtype)
    panels[:] = np.nan
    view = panels[: size**2].reshape(-1, size, LANES)
    for panel, first in enumerate(first_rows):
        end = (panel + 1) * LANES
        view[panel, first:end] = matrix[first:end, end - LANES : end]
    return panels


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("count", [1, 2, 11])
@pytest.mark.parametrize("shape", ["dense", "blocks", "banded", "ragged"])
def test_factor_determinant_and_solution_match_lapack(shape, count, dtype):
    matrix, first_rows = make_matrix(shape, count)
    size = len(matrix)
    panels = pack_panels(matrix, first_rows, dtype)
    tolerance = TOLERANCES[dtype]
    assert_array_equal(get_diagonal(panels, size), np.diag(matrix).astype(dtype))
    assert_allclose(factorise(panels, first_rows)[0], np.linalg.slogdet(matrix)[1], rtol=tolerance)
    factor = np.triu(np.hstack(panels[: size**2].reshape(-1, size, LANES)))
    assert_allclose(np.nan_to_num(factor), np.linalg.cholesky(matrix).T, atol=tolerance)
    vector = np.random.default_rng(1).standard_normal(size)
    assert_allclose(
        solve_factorised(panels, first_rows, vector),
        np.linalg.solve(matrix, vector),
        atol=tolerance,
    )


@pytest.mark.parametrize("min_eigenvalue", [1, 1e-3, 1e-7])
def test_amplification_matches_the_inverse_for_any_row_scaling(min_eigenvalue):
    """Against NumPy's inverse. With eight or more probes it is accurate to a factor of about 2."""
    matrix, first_rows = make_matrix("ragged")
    matrix -= (1 - min_eigenvalue) * np.eye(len(matrix))
    expected = np.diag(matrix) @ np.diag(np.linalg.inv(matrix))
    scales = np.geomspace(1e-3, 1e3, len(matrix))
    _, actual = factorise(
        pack_panels(matrix * np.outer(scales, scales), first_rows, np.float64), first_rows
    )
    assert expected / 3 < actual < 3 * expected


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("row", [0, 29, -1])
@pytest.mark.parametrize("value", [0, -1, np.nan])
def test_matrix_that_is_not_positive_definite_has_no_determinant(value, row, dtype):
    matrix, first_rows = make_matrix("banded")
    matrix[row, row] = value
    assert_array_equal(
        factorise(pack_panels(matrix, first_rows, dtype), first_rows), [np.nan, np.inf]
    )


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("count", [3, LANES, LANES + 1, 452])
def test_allocation_is_aligned_and_holds_the_padded_matrix_and_one_more_panel(count, dtype):
    """The kernels do not check their indices."""
    panels = allocate_panels(count, dtype)
    size = LANES * int(np.ceil(count / LANES))
    assert panels.size >= size * (size + LANES)
    assert panels.ctypes.data % 64 == 0
