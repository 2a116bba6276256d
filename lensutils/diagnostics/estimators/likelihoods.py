"""An estimator's output for each lens, as a log likelihood about that lens's truth.

A posterior shrinks towards its prior, so its mean is biased at any one truth even when it is
calibrated. The likelihood is not: at every truth its score averages to zero, and the score's
variance equals the mean observed information. It is also what a catalogue multiplies.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar

from lensutils.diagnostics.estimators.priors import Prior
from lensutils.physics.lens import Array

_BLOCK_ELEMENTS = 2**18  # bounds the size of temporary float64 arrays
_GRID_ERROR_FACTOR = 4.0  # the next terms of an interpolation underestimate its error
_TRUTH_BIN_COUNT = 12
_NOISE_Z_SCORE = 2.5  # a smaller mean error is noise, which the scores' variance includes


class Likelihoods(ABC):
    """The likelihoods of one shift's lenses. An `offset` is added to every lens's truth."""

    truth: Array
    posterior_mean: Array
    posterior_width: float  # the median over lenses
    prior_width: float  # for a grid, a fixed fraction of its range
    information_gain: float  # from prior to posterior, in nats
    score_errors: Array  # for each lens, a bound on the systematic error of an approximate score
    approximation: str  # the cause of `score_errors`, and its remedy
    sampling_variance = 0.0  # what a finite number of posterior samples adds to the score's

    @abstractmethod
    def compute_log_ratios(self, offset: float) -> Array:
        """Return each log likelihood at `offset`, minus its value at the truth."""

    @abstractmethod
    def compute_derivatives(self, offset: float) -> tuple[Array, Array]:
        """Return each score (first derivative) and information (negated second derivative)."""

    @abstractmethod
    def find_best_offset(self) -> float:
        """Return the offset that maximises the joint likelihood of all lenses."""

    @abstractmethod
    def compute_max_log_ratios(self, catalogues: np.ndarray) -> Array:
        """Return the maximum joint log ratio for each row of lens indices in `catalogues`."""

    def find_boundary_distance(self, offset: float) -> float | None:
        """Return the mean distance to the parameter's boundary, if `offset` reaches it."""
        return None


class GaussianLikelihoods(Likelihoods):
    """Gaussian likelihoods, from posteriors with the given `mean`, `sigma` and `prior`."""

    def __init__(
        self,
        truth: Array,
        score: Array,
        information: Array,
        mean: Array,
        sigma: Array,
        prior: Prior,
    ):
        self.truth = truth
        self.posterior_mean = mean
        self.posterior_width = float(np.median(sigma))
        self.prior_width = prior.sigma
        self.information_gain = float(np.log(np.mean((prior.sigma / sigma) ** 2)) / 2)
        self._score = score
        self._information = information

    def compute_log_ratios(self, offset: float) -> Array:
        return offset * (self._score - offset * self._information / 2)

    def compute_derivatives(self, offset: float) -> tuple[Array, Array]:
        return self._score - offset * self._information, self._information

    def find_best_offset(self) -> float:
        return float(self._score.sum() / self._information.sum())

    def compute_max_log_ratios(self, catalogues: np.ndarray) -> Array:
        score, information = (term[catalogues].sum(axis=1) for term in self.compute_derivatives(0))
        # Posteriors as wide as the prior exclude nothing.
        return score**2 / np.where(information > 0, 2 * information, np.inf)


class GridLikelihoods(Likelihoods):
    """Log ratios on an increasing `grid` of any spacing, constant beyond its ends."""

    def __init__(self, truth: Array, grid: Array, log_ratio: np.ndarray):
        self.truth = truth
        self._grid = grid
        self._log_ratio = np.ascontiguousarray(log_ratio)
        self._range = grid[-1] - grid[0]
        blocks = np.array_split(log_ratio, -(-log_ratio.size // _BLOCK_ELEMENTS))
        moments = np.hstack([_compute_moments(grid, block) for block in blocks])
        self.posterior_mean, widths, information_gains = moments
        self.posterior_width = float(max(np.median(widths), np.diff(grid).min() / 10))
        self.prior_width = self._range / 8
        self.information_gain = float(information_gains.mean())
        self._at_truth, _ = self._interpolate(truth)
        self.score_errors = self._estimate_interpolation_errors()
        self.approximation = (
            f"the `grid` of {grid.size} nodes is too coarse for a cubic to follow `log_ratio`. "
            f"Give {4 * grid.size} nodes or more."
        )

    def compute_log_ratios(self, offset: float) -> Array:
        values, _ = self._interpolate(self.truth + offset)
        return values - self._at_truth

    def compute_derivatives(self, offset: float) -> tuple[Array, Array]:
        positions = self.truth + offset
        low, high = self._grid[[0, -1]]
        is_inside = (low <= positions) & (positions <= high)
        # A wide finite difference keeps rounding and kinks from dominating the second derivative.
        step = min(self.posterior_width / 4, self._range / 4)
        centre = positions.clip(low + step, high - step)
        _, score_below = self._interpolate(centre - step)
        _, score_above = self._interpolate(centre + step)
        _, score = self._interpolate(positions)
        return score * is_inside, (score_below - score_above) / (2 * step) * is_inside

    def find_best_offset(self) -> float:
        offsets, log_ratios = self._offset_scan
        means = log_ratios.mean(axis=1, dtype=float)
        best = int(means.argmax())
        bracket = offsets[max(best - 1, 0)], offsets[min(best + 1, offsets.size - 1)]
        refined = minimize_scalar(
            lambda fraction: -self.compute_log_ratios(np.interp(fraction, (0, 1), bracket)).mean(),
            bounds=(0, 1),
            options={"xatol": 1e-4},
        )
        is_better = -refined.fun > means[best]
        return float(np.interp(refined.x, (0, 1), bracket) if is_better else offsets[best])

    def compute_max_log_ratios(self, catalogues: np.ndarray) -> Array:
        _, log_ratios = self._offset_scan
        return np.max([row[catalogues].sum(axis=1, dtype=float) for row in log_ratios], axis=0)

    def find_boundary_distance(self, offset: float) -> float | None:
        distance = self._grid[-1 if offset > 0 else 0] - self.truth
        is_reached = np.abs(distance) <= abs(offset) + 1e-5 * self._range
        return float(distance.mean()) if is_reached.mean() > 0.9 else None

    @cached_property
    def _offset_scan(self) -> tuple[Array, np.ndarray]:
        """Logarithmically spaced offsets, and every lens's log ratio at each."""
        steps = np.geomspace(self.posterior_width / 50, self._range, 32)
        offsets = np.r_[-steps, 0, steps, np.median(self.posterior_mean - self.truth)]
        low = self._grid[0] - self.truth.max()
        high = self._grid[-1] - self.truth.min()
        offsets = np.unique(offsets.clip(low, high))
        log_ratios = [self.compute_log_ratios(offset).astype(np.float32) for offset in offsets]
        return offsets, np.array(log_ratios)

    def _estimate_interpolation_errors(self) -> Array:
        """Compare the cubic's scores with another degree's, at and around each truth."""
        node_count = min(self._grid.size, 6) if self._grid.size > 4 else 3
        spacing = np.interp(self.truth, self._grid, np.gradient(self._grid))
        bounds = []
        for positions in self.truth + np.outer([-0.3, 0, 0.3], spacing):
            errors = self._interpolate(positions)[1] - self._interpolate(positions, node_count)[1]
            bounds.append(bound_systematic_errors(errors, self.truth))
        return _GRID_ERROR_FACTOR * np.max(bounds, axis=0)

    def _interpolate(self, positions: Array, node_count: int = 4) -> tuple[Array, Array]:
        """Return each curve and its derivative by a local polynomial, exact for a Gaussian."""
        grid = self._grid
        positions = positions.clip(grid[0], grid[-1])
        first = (np.searchsorted(grid, positions) - node_count // 2).clip(0, grid.size - node_count)
        x = [grid[first + n] for n in range(node_count)]
        first += grid.size * np.arange(first.size)
        y = [self._log_ratio.take(first + n).astype(float) for n in range(node_count)]
        for order in range(1, node_count):  # Newton's divided differences
            for n in range(node_count - 1, order - 1, -1):
                y[n] = (y[n] - y[n - 1]) / (x[n] - x[n - order])
        value = y[-1]
        derivative = np.zeros(positions.size)
        for n in reversed(range(node_count - 1)):
            derivative = derivative * (positions - x[n]) + value
            value = value * (positions - x[n]) + y[n]
        return value, derivative


def bound_systematic_errors(errors: Array, truth: Array) -> Array:
    """Return, for each lens, the significant part of |mean error| among lenses of similar truth."""
    bin_count = np.clip(truth.size // 20, 1, _TRUTH_BIN_COUNT)
    edges = np.quantile(truth, np.arange(1, bin_count) / bin_count)
    _, bins, counts = np.unique(np.digitize(truth, edges), return_inverse=True, return_counts=True)
    means = np.bincount(bins, errors) / counts
    standard_errors = np.sqrt(np.bincount(bins, (errors - means[bins]) ** 2)) / counts
    return np.maximum(np.abs(means) - _NOISE_Z_SCORE * standard_errors, 0)[bins]


def _compute_moments(grid: Array, log_ratio: np.ndarray) -> Array:
    """Return each posterior's mean, standard deviation and KL divergence from a flat prior."""
    cell_widths = np.gradient(grid)
    weights = cell_widths / cell_widths.sum()
    low, high = grid[[0, -1]]
    log_density = np.maximum(log_ratio - log_ratio.max(axis=1, keepdims=True), -80, dtype=float)
    density = np.exp(log_density)
    unit_grid = (grid - low) / (high - low)
    total, first, second = (density @ (weights * unit_grid ** np.arange(3)[:, None]).T).T
    mean = first / total
    std = np.sqrt(np.maximum(second / total - mean**2, 0))
    divergence = (density * log_density) @ weights / total - np.log(total)
    return np.array([low + (high - low) * mean, (high - low) * std, divergence])
