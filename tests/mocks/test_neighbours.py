import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import KDTree

from lensutils.mocks.neighbours import compute_neighbour_distances

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(3000, 3))
POINT_SETS = {
    "a cusp over six decades": POINTS * 10 ** RNG.uniform(-3, 3, (3000, 1)),
    "far from the origin": POINTS / 100 + 7e4,
    "outliers": np.r_[POINTS, 1e4 * POINTS[:5]],
    "a lattice, full of ties": np.indices((12, 12, 12)).reshape(3, -1).T * 0.3,
    "a plane": POINTS * [1, 1, 0],
    "a line": POINTS * [0, 1, 0],
    "repeated points": np.repeat(
        POINTS[:300], RNG.integers(1, 150, 300) ** 3 // 30_000 + 1, axis=0
    ),
    "one point": np.ones((200, 3)),
    "k + 1 points": POINTS[:65],
}


@pytest.mark.parametrize("k", [1, 64])
@pytest.mark.parametrize("name", POINT_SETS)
def test_distances_match_scipy(name, k):
    points = POINT_SETS[name]
    expected = KDTree(points).query(points, k=[k + 1])[0][:, 0]
    assert_allclose(compute_neighbour_distances(points, k), expected, rtol=1e-5)


def test_selected_points_count_all_others_as_neighbours():
    mask = np.arange(len(POINTS)) % 700 == 3
    expected = KDTree(POINTS).query(POINTS[mask], k=[65])[0][:, 0]
    assert_allclose(compute_neighbour_distances(POINTS, 64, mask)[mask], expected)
