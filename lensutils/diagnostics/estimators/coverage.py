"""Coverage tests of posteriors, and the catalogue size at which a bias becomes significant."""

from collections.abc import Callable

import numpy as np
from scipy.stats import chisquare

from lensutils.physics.lens import Array

_BIN_COUNT = 10


def compute_tarp_levels(weights: Array, points: Array, truth: Array, references: Array) -> Array:
    """Return each posterior's probability of being nearer to its reference point than its truth.

    This is TARP (Lemos et al. 2023). `weights` holds one posterior on `points` per row. With
    random `references`, the levels of calibrated posteriors are uniform.
    """
    scale = np.ptp(points, axis=0)
    points, truth, references = (array / scale for array in (points, truth, references))
    # Squared distances, minus the squared norm of the reference.
    distances = (points**2).sum(axis=1) - 2 * references @ points.T
    limits = (truth * (truth - 2 * references)).sum(axis=1, keepdims=True)
    return weights.sum(axis=1, where=distances < limits)


def compute_uniformity_p_value(levels: Array) -> float:
    """Test whether credible levels are uniformly distributed.

    Parameters
    ----------
    levels : probabilities, from 0 to 1.

    Returns
    -------
    The p-value of a χ² test in ten equal bins.
    """
    counts, _ = np.histogram(levels.clip(0, 1), _BIN_COUNT, (0, 1))
    return float(chisquare(counts).pvalue)


def find_usable_lens_count(
    compute_levels: Callable[[np.ndarray], Array], max_lens_count: int
) -> float:
    """Return the catalogue size at which the truth leaves the 95% region; inf if beyond the limit.

    `compute_levels` maps catalogue sizes to the median credible level of the truth.
    """
    counts = np.unique(np.geomspace(1, max_lens_count, 20).round().astype(int))
    # For a Gaussian in two parameters, this is proportional to the number of lenses.
    surprisal = np.maximum.accumulate(-np.log(np.maximum(1 - compute_levels(counts), 1e-12)))
    return float(np.interp(-np.log(0.05), surprisal, counts, right=np.inf))
