"""Tables of the biases of several fits."""

import numpy as np
import pytest
from scipy.stats import norm

from lensutils.studies.halo.biases import BiasTable


@pytest.mark.parametrize(("offset", "expected"), [(0, 0.683), (1, 0.477)])
def test_coverage_falls_for_an_offset_posterior(offset, expected):
    """A 68% interval that is offset by 1σ covers with probability Φ(2) - Φ(0)."""
    ranks = norm.cdf(np.random.default_rng(0).normal(offset, 1, 2000))
    biases = BiasTable([], [{"rank_slope": rank} for rank in ranks])
    assert biases.count_covered("slope", 0.6827) / 2000 == pytest.approx(expected, abs=0.03)
