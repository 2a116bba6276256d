"""Two calibration methods, compared on a Gaussian toy model whose ratio is already exact."""

import numpy as np

from lensutils.inference.densities import compute_credible_level
from lensutils.neural.calibration import calibrate
from lensutils.neural.population import (
    CATALOGUE_GRID,
    PRIOR,
    RAW_TERMS,
    Grid,
    draw_prior,
    evaluate_basis,
)
from lensutils.physics.lens import Array

_GRID = Grid(25, 25)
_BIN_COUNT = 50
_DRAWS_PER_POINT = 5000
_CATALOGUE_COUNT = 100
_CATALOGUE_SIZE = 500


def _compute_signal(theta: Array) -> Array:
    """Return the data's mean over their noise; one lens correlates about 0.5 with `theta`."""
    return 2 * (theta - PRIOR.mean(axis=1)) / np.ptp(PRIOR, axis=1)


def compute_toy_coverages(simulation_count: int, rng: np.random.Generator) -> dict[str, float]:
    """Measure how often the 95% region of 500 lenses contains the truth.

    The histograms are those of Brehmer et al.: 50 bins of equal counts at each of 25×25 points, for
    5,000 simulations at that point and 5,000 from the prior.

    Parameters
    ----------
    simulation_count : the number of simulations from the prior for the smooth calibration.
    rng : source of all random draws.

    Returns
    -------
    The coverage of the "exact" ratio, and after calibration by "histograms" or the "smooth" map.
    """
    true_index = int(np.argmin(np.abs(_GRID.points - (0.05, -0.9)).sum(axis=1)))
    signals = _compute_signal(_GRID.points)
    signal_axis = np.unique(signals[:, 0].round(9))
    data = rng.normal(signals[true_index], 1, (_CATALOGUE_COUNT, _CATALOGUE_SIZE, 2))
    reference = rng.normal(signals[rng.integers(len(signals), size=_DRAWS_PER_POINT)])

    def compute_log_likelihood(x: Array, signal: Array) -> Array:
        return x @ signal - signal @ signal / 2

    def compute_log_evidence(x: Array) -> Array:
        """Marginalise each axis separately, since the prior is a product."""
        likelihoods = np.exp(x[..., None] * signal_axis - signal_axis**2 / 2)
        return np.log(likelihoods.mean(axis=-1)).sum(axis=-1)

    def compute_coverage(log_density: list[Array]) -> float:
        weights = np.exp(log_density - np.max(log_density, axis=0))
        levels = compute_credible_level(weights, weights[true_index], axis=0)
        return float(np.mean(levels < 0.95 * weights.sum(axis=0)))

    exact = []
    binned = []
    data_evidence = compute_log_evidence(data)
    reference_evidence = compute_log_evidence(reference)
    for signal in signals:
        draws = rng.normal(signal, 1, (_DRAWS_PER_POINT, 2))
        samples = (
            compute_log_likelihood(draws, signal) - compute_log_evidence(draws),
            compute_log_likelihood(reference, signal) - reference_evidence,
        )
        edges = np.quantile(samples, np.arange(1, _BIN_COUNT) / _BIN_COUNT)
        numerator, denominator = (
            np.bincount(edges.searchsorted(values), minlength=_BIN_COUNT) + 0.5
            for values in samples
        )
        log_ratios = compute_log_likelihood(data, signal) - data_evidence
        exact.append(log_ratios.sum(axis=1))
        binned.append(np.log(numerator / denominator)[edges.searchsorted(log_ratios)].sum(axis=1))

    theta = draw_prior(rng, simulation_count)
    to_coefficients = np.linalg.lstsq(evaluate_basis(_GRID.points, RAW_TERMS), signals)[0].T
    calibration = calibrate(rng.normal(_compute_signal(theta)) @ to_coefficients, theta)
    posteriors = CATALOGUE_GRID.posteriors(calibration(data @ to_coefficients).sum(axis=1))
    return {
        "exact": compute_coverage(exact),
        "histograms": compute_coverage(binned),
        "smooth": float(np.mean(posteriors.level(_GRID.points[true_index]) < 0.95)),
    }
