import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import ConvexHull, Delaunay, KDTree

from lensutils.errors import DegenerateMesh
from lensutils.modelling.delaunay._mesh import locate_rays, triangulate
from lensutils.modelling.delaunay.source import MeshSource


def make_points(kind, count=300):
    """Return x and y, as the two rows of an array."""
    rng = np.random.default_rng(count)
    x, y = rng.standard_normal((2, count))
    return {
        "cloud": np.array([x + 0.3, 0.6 * y - 0.2]),
        "elongated": np.array([x + 0.002 * y, x - 0.002 * y]),
        "ring": np.array([x, y]) / np.hypot(x, y) * rng.uniform(1, 1.05, count),
        "cusp": np.array([x, y]) * 10 ** rng.uniform(-3, 0, count),
    }[kind]


def to_vertex_sets(triangles):
    return set(map(frozenset, triangles.reshape(-1, 3).tolist()))


def compute_areas(x, y, corner):
    ax, bx, cx = x[corner.reshape(-1, 3).T]
    ay, by, cy = y[corner.reshape(-1, 3).T]
    return ((bx - ax) * (cy - ay) - (by - ay) * (cx - ax)) / 2


@pytest.mark.parametrize("count", [3, 4, 17, 1500])
@pytest.mark.parametrize("kind", ["cloud", "elongated", "ring", "cusp"])
def test_triangles_match_scipy(kind, count):
    points = make_points(kind, count)
    corner, _ = triangulate(*points)
    expected = Delaunay(points.T).simplices
    assert corner.size == expected.size
    assert to_vertex_sets(corner) == to_vertex_sets(expected)
    assert (compute_areas(*points, corner) > 0).all()


@pytest.mark.parametrize("scale, shift", [(1e-9, 0), (1e9, 0), (1, 1e4)])
def test_triangles_do_not_depend_on_unit_or_origin(scale, shift):
    points = make_points("cloud")
    assert to_vertex_sets(triangulate(*points * scale + shift)[0]) == to_vertex_sets(
        Delaunay(points.T).simplices
    )


def test_twins_are_reversed_edges_and_unpaired_edges_match_scipys_hull():
    points = make_points("cloud")
    start, twin = triangulate(*points)
    end = np.roll(start.reshape(-1, 3), -1, axis=1).ravel()
    inner = twin >= 0
    assert_array_equal([start[twin[inner]], end[twin[inner]]], [end[inner], start[inner]])
    assert sorted(start[~inner]) == sorted(ConvexHull(points.T).vertices)


@pytest.mark.parametrize("angle", [0, 0.5, np.pi / 4])
def test_lattice_is_divided_into_half_squares(angle):
    """Every square's corners lie on a circle and every edge on a line, to rounding."""
    rows, columns = np.indices((9, 12)).reshape(2, -1)
    z = 0.12 * (columns + 1j * rows) * np.exp(1j * angle) - 0.3
    x, y = np.array([z.real, z.imag])
    assert_allclose(compute_areas(x, y, triangulate(x, y)[0]), np.full(2 * 8 * 11, 0.12**2 / 2))


@pytest.mark.parametrize("kind", ["cloud", "elongated", "ring", "cusp"])
def test_rays_interpolate_as_in_scipy_or_take_the_nearest_vertex(kind):
    points = make_points(kind)
    rng = np.random.default_rng(1)
    rays = make_points(kind, 2000) * rng.uniform(0.5, 1.5, 2000)
    values = rng.standard_normal(300)
    expected = LinearNDInterpolator(points.T, values)(rays.T)
    outside = np.isnan(expected)
    assert 10 < outside.sum() < 1900
    expected[outside] = values[KDTree(points.T).query(rays.T[outside])[1]]
    vertices, weights = locate_rays(
        *points, *triangulate(*points), *rays, rng.integers(300, size=2000)
    )
    assert_allclose((weights * values[vertices]).sum(axis=1), expected, atol=1e-8)


def test_ray_on_a_vertex_takes_that_vertex_alone():
    points = make_points("cloud")
    vertices, weights = locate_rays(*points, *triangulate(*points), *points, np.zeros(300, np.intp))
    assert_allclose((weights * (vertices == np.arange(300)[:, None])).sum(axis=1), 1, atol=1e-10)


@pytest.mark.parametrize("kind", ["cloud", "ring"])
def test_duplicate_of_any_vertex_is_degenerate(kind):
    points = make_points(kind, 60)
    for duplicate in points.T:
        with pytest.raises(DegenerateMesh, match="coincide"):
            triangulate(*np.column_stack([points, duplicate]))


@pytest.mark.parametrize("direction", [(1, 0), (0, 1), (0.6, -0.8), (0, 0)])
def test_collinear_vertices_are_degenerate(direction):
    points = np.outer(direction, np.random.default_rng(2).uniform(-1, 1, 40)) + 0.1
    with pytest.raises(DegenerateMesh, match="one line"):
        triangulate(*points)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("axis", [0, 1])
def test_non_finite_vertex_is_degenerate(axis, value):
    points = make_points("cloud")
    points[axis, 7] = value
    with pytest.raises(DegenerateMesh, match="finite"):
        triangulate(*points)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_too_few_vertices_are_degenerate(count):
    with pytest.raises(DegenerateMesh, match="three or more"):
        triangulate(*make_points("cloud", count))


def test_source_matches_scipys_interpolant_and_is_zero_outside():
    points = make_points("cloud")
    values = np.random.default_rng(3).uniform(1, 2, 300)
    x, y = np.meshgrid(np.linspace(-4, 4, 30), np.linspace(-3, 2, 20))
    expected = LinearNDInterpolator(points.T, values, fill_value=0)(x, y)
    assert_allclose(MeshSource(*points, values).brightness(x, y), expected, atol=1e-10)


def test_linear_source_integrates_to_its_central_value_times_the_area():
    inner = np.random.default_rng(4).uniform(0, 1, (2, 50))
    x, y = np.hstack([inner, [[0, 0, 1, 1], [0, 1, 0, 1]]]) * [[0.6], [0.4]]
    assert_allclose(MeshSource(x, y, 2 + 3 * x - y).flux, (2 + 3 * 0.3 - 0.2) * 0.6 * 0.4)
