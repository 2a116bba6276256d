import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from lensutils.inference.importance import draw_importance_samples


def test_skewed_target_is_recovered_from_a_poor_proposal():
    target = stats.skewnorm(4, 1, 2)
    rng = np.random.default_rng(0)
    samples = draw_importance_samples(
        lambda points: target.logpdf(points).sum(axis=1), np.zeros(4), np.eye(4), 600, rng
    )
    assert samples.effective_sample_size >= 600
    levels = 0.16, 0.5, 0.84
    actual = np.quantile(samples.points[samples.resample_systematic(2000, rng)], levels)
    assert_allclose(actual, target.ppf(levels), atol=0.1)


def test_narrow_distant_target_gives_a_low_effective_sample_size():
    def compute_log_density(points):
        return -1e6 * ((points - 3) ** 2).sum(axis=1)

    rng = np.random.default_rng(0)
    samples = draw_importance_samples(compute_log_density, np.zeros(8), np.eye(8), 60, rng)
    assert samples.effective_sample_size < 20
