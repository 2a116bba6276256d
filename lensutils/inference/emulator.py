"""Sampling a costly, nearly Gaussian density through a polynomial fit to its logarithm."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import softmax

from lensutils.inference.densities import Array, LogDensity
from lensutils.inference.importance import WeightedSamples, draw_importance_samples

_BATCH_SIZES = 50, 30, 30, 30, 40  # evaluations of the density in successive rounds
_EMULATED_DRAW_COUNT = 1500  # in one batch; also the effective sample size that is sought
_SATURATION = 5.0  # in σ; beyond it the polynomial levels off, so that the tails stay Gaussian
_DEPTH_SCALE = 5.0  # in log density; points further below the mode count less in the fit
MAX_DIVERGENCE = 1.0  # the variance of density / emulator up to which the emulator is used


@dataclass(frozen=True, eq=False)
class EmulatedSamples:
    """`samples` of an emulator, fitted to `evaluation_count` values of a density.

    `divergence` is the relative variance of density / emulator, on the emulator's own samples and
    before they entered its fit.
    """

    samples: WeightedSamples
    evaluation_count: int
    divergence: float

    @property
    def effective_sample_size(self) -> float:
        """The size with an equal Monte Carlo error, if the emulator acts as a control variate."""
        size = self.evaluation_count / (self.divergence + 1e-9)
        return min(size, self.samples.effective_sample_size)


def draw_emulated_samples(
    log_density: LogDensity,
    approximation: LogDensity,
    mode: Array,
    precision: Array,
    curved_index: int,
    target_ess: int,
    rng: np.random.Generator,
) -> EmulatedSamples:
    """Fit `log_density` − `approximation`, which is cheap, and sample their emulated sum.

    The polynomial is quadratic, with higher terms in the coordinate `curved_index`, along which a
    degeneracy may bend. Each round evaluates the density on samples of the previous emulator.
    """
    order = np.argsort(np.arange(mode.size) != curved_index, kind="stable")
    factor = np.linalg.cholesky(np.linalg.inv(precision)[np.ix_(order, order)])
    whitening = np.linalg.inv(factor)[:, np.argsort(order)]
    terms, groups = _list_terms(mode.size)
    coefficients = np.zeros(len(terms))

    def compute_features(points: Array) -> Array:
        whitened = whitening @ (points - mode).T
        saturated = whitened / np.sqrt(np.hypot(1, (whitened / _SATURATION) ** 2))
        factors = np.vstack([saturated, np.ones(len(points))])
        return np.prod([factors[indices] for indices in terms.T], axis=0).T

    def evaluate_emulator(points: Array) -> Array:
        return approximation(points) + compute_features(points) @ coefficients

    def sample_emulator() -> WeightedSamples:
        count = _EMULATED_DRAW_COUNT
        return draw_importance_samples(evaluate_emulator, mode, precision, count, rng, count)

    points = np.empty((0, mode.size))
    values = np.empty(0)
    samples = sample_emulator()
    for size in _BATCH_SIZES:
        # The largest of these Gumbel variates select weighted samples without repetition.
        scores = np.log(samples.weights + 1e-300) + rng.gumbel(size=samples.weights.size)
        selected = np.argsort(-scores)[:size]
        selected = selected[np.isfinite(samples.log_density[selected])]
        batch = log_density(samples.points[selected])
        ratios = softmax(batch - samples.log_density[selected]) * batch.size
        points = np.vstack([points, samples.points[selected]])
        values = np.r_[values, batch]
        noise = np.hypot(1, (values.max() - values) / _DEPTH_SCALE)
        features = compute_features(points) / noise[:, None]
        offsets = values - approximation(points)
        level = np.median(offsets)
        coefficients[:] = _fit_coefficients(features, (offsets - level) / noise, groups)
        coefficients[0] += level
        samples = sample_emulator()
        result = EmulatedSamples(samples, values.size, float(ratios.var(ddof=1)))
        if result.divergence < MAX_DIVERGENCE and result.effective_sample_size >= target_ess:
            break
    return result


def _list_terms(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each monomial's four factors, −1 standing for one, and the index of its group."""
    indices = range(dimension)
    quadratic = [term for n in range(3) for term in combinations_with_replacement(indices, n)]
    cubic = [(0, *term) for term in combinations_with_replacement(indices, 2)]
    terms = [*quadratic, *cubic, (0, 0, 0, 0)]
    keys = [3 * len(term) + min(term.count(0), 2) for term in terms]
    factors = np.array([term + (-1,) * (4 - len(term)) for term in terms])
    return factors, np.unique(keys, return_inverse=True)[1]


def _fit_coefficients(features: Array, values: Array, groups: np.ndarray) -> Array:
    """Solve a ridge regression whose groups' variances maximise the evidence (MacKay 1992)."""
    variances = np.full(groups.size, 0.1)
    noise_variance = 0.3
    for _ in range(20):
        kernel = features * variances @ features.T + noise_variance * np.eye(values.size)
        solved = np.linalg.solve(kernel, np.column_stack([values, features]))
        weights = solved[:, 0]
        coefficients = variances * (weights @ features)
        counts = variances * (solved[:, 1:] * features).sum(axis=0)
        # The added constants are weak priors that keep the variances above zero.
        squares = np.bincount(groups, coefficients**2) + 0.01
        variances = (squares / (np.bincount(groups, counts) + 0.5))[groups]
        chi2 = noise_variance**2 * weights @ weights
        noise_variance = (chi2 + 0.1) / (values.size - counts.sum() + 1)
    return coefficients
