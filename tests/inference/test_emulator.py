import numpy as np
from numpy.testing import assert_allclose

from lensutils.inference.emulator import MAX_DIVERGENCE, draw_emulated_samples

SCALES = np.array([3.0, 0.01, 1.0, 20.0, 0.5])


def emulate_density(compute_log_density):
    def approximate_density(points):
        return -((points / SCALES) ** 2).sum(axis=1) / 2

    return draw_emulated_samples(
        lambda points: 1e4 + compute_log_density(*(points / SCALES).T),
        approximate_density,
        mode=np.zeros(5),
        precision=np.diag(SCALES**-2),
        curved_index=1,
        target_ess=200,
        rng=np.random.default_rng(0),
    )


def test_emulator_recovers_the_moments_of_a_curved_and_displaced_density():
    """For unit normals b and z, a = 0.4 b² + z has mean 0.4 and variance 1.32."""

    def compute_log_density(a, b, c, d, e):
        return -((a - 0.4 * b**2) ** 2 + b**2 + (c - 1) ** 2 + (d / 1.3) ** 2 + (e / 0.7) ** 2) / 2

    result = emulate_density(compute_log_density)
    points = result.samples.points / SCALES
    mean = result.samples.weights @ points
    std = np.sqrt(result.samples.weights @ (points - mean) ** 2)
    assert_allclose(mean, [0.4, 0, 1, 0, 0], atol=0.12)
    assert_allclose(std, [np.sqrt(1.32), 1, 1, 1.3, 0.7], rtol=0.1)
    assert result.evaluation_count < 120
    assert result.effective_sample_size > 200


def test_emulator_reports_a_density_that_it_cannot_follow():
    def compute_log_density(*columns):
        return 4 * np.sin(6 * columns[2]) - np.square(columns).sum(axis=0) / 2

    assert emulate_density(compute_log_density).divergence > MAX_DIVERGENCE
