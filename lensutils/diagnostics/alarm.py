"""An out-of-distribution test of a catalogue of unlabelled images against simulations.

This is a maximum mean discrepancy test with explicit features. The summaries are whitened, and
split into a direction, whose tails are light, and a distance. The catalogue's mean feature gives
three statistics: its squared norm, its distance component, and its largest component along one
summary.

A real catalogue has one f_sub where the simulations have the whole prior. Every direction in which
the mean feature depends on such `parameters` is therefore projected out, so that it is zero for
any population of them. No test can detect a shift that is degenerate with the parameters. Each
statistic is divided by its variance, which is regressed on each lens's parameter estimates.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import ArrayLike
from scipy.special import ndtri

from lensutils.errors import InputError
from lensutils.physics.lens import Array

SIGNIFICANCE_LEVEL = 0.05
_MIN_SIMULATIONS = 200
_MAX_SUMMARIES = 2048
_MAX_PARAMETERS = 8
_NULL_CATALOGUE_COUNT = 3999
_GAUSSIAN_LENS_COUNT = 40  # beyond this catalogue size, the null distribution only scales
_MIN_SIMULATIONS_PER_LENS = 20  # below this, the result carries a warning
_PRODUCT_COMPONENT_COUNT = 4  # leading components whose pairwise products are also features


@dataclass(frozen=True)
class AlarmResult:
    """The test's result for one catalogue. `str` gives it as a paragraph.

    Parameters
    ----------
    fires, p_value : whether the p-value is at most 0.05, and that p-value.
    lenses, simulations : the numbers of real and of simulated lenses.
    furthest : the column index of the summary that deviates most.
    notes : warnings about the test's validity.
    """

    fires: bool
    p_value: float
    lenses: int
    simulations: int
    furthest: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        counts = f"{self.lenses:,} lenses against {self.simulations:,} simulations"
        if self.fires:
            outcome = "fires"
            detail = f"Summary {self.furthest}, counted from 0, moved most."
        else:
            outcome = "does not fire"
            detail = (
                "A shift that imitates the parameter, or is too small for it, may still bias you."
            )
        headline = f"The alarm {outcome} (p = {self.p_value:.2g}, {counts})."
        return " ".join([headline, detail, *self.notes])


class Alarm:
    """An out-of-distribution test. Call it with a catalogue's summaries for an `AlarmResult`.

    Half of the simulations define the features, and the other half the null distribution.

    Parameters
    ----------
    summaries : up to 2,048 numbers in any units for each of 200 or more simulations, one per row.
    parameters : the simulations' true values, one per row, of up to 8 parameters whose real
        distribution is unknown, such as f_sub.
    """

    def __init__(self, summaries: ArrayLike, parameters: ArrayLike | None = None) -> None:
        summaries = _to_matrix(summaries, "simulated `summaries`", _MAX_SUMMARIES)
        count, self._column_count = summaries.shape
        if count < _MIN_SIMULATIONS:
            raise InputError(
                f"`summaries` must hold at least {_MIN_SIMULATIONS} simulations, got {count}."
            )
        self.simulations = count
        self._has_parameters = parameters is not None
        training_rows, null_rows = np.array_split(np.random.default_rng(0).permutation(count), 2)
        polynomials = _make_polynomials(parameters, count)[training_rows]
        training = summaries[training_rows]
        self._raw_split = _SubspaceSplit(training, polynomials)
        _, scalars = self._split_direction(training)
        self._sorted_scalars = np.sort(scalars, axis=0)
        gaussianised = self._gaussianise(training)
        self._split = _SubspaceSplit(gaussianised, polynomials)
        self._sorted_estimates = np.sort(self._split.estimate_parameters(gaussianised), axis=0)
        invariant, _, variance_terms = self._unpack(self._compute_features(training))
        gaussian_distance = gaussianised[:, -1]
        directions = invariant.T @ np.column_stack([training - training[0], gaussian_distance])
        self._directions = directions / (np.linalg.norm(directions, axis=0) + 1e-300)
        # Lenses with massive subhaloes scatter more, and a population of them must not be rejected.
        squares = self._compute_squares(invariant)
        self._variance_coefficients = np.linalg.lstsq(variance_terms, squares)[0]
        self._null_features = self._compute_features(summaries[null_rows])
        null_invariant, _, _ = self._unpack(self._null_features)
        self._null_mean = null_invariant.mean(axis=0)
        self._null_cache: dict[int, Array] = {}

    def __call__(self, summaries: ArrayLike) -> AlarmResult:
        """Test one catalogue.

        Parameters
        ----------
        summaries : one row for each real lens, with the same columns as the simulations'.

        Returns
        -------
        The p-value, and whether the test rejects at 5%.
        """
        features = self.compute_features(summaries)
        mean = features.mean(axis=0, keepdims=True)
        p_value = float(self.compute_p_values(mean, len(features))[0])
        _, along_summaries, _ = self._compute_deviations(mean)
        notes = []
        if not self._has_parameters:
            notes.append("The simulations came with no `truth`, so one true value can fire it.")
        if len(features) * _MIN_SIMULATIONS_PER_LENS > self.simulations:
            notes.append(
                f"With under {_MIN_SIMULATIONS_PER_LENS} simulations a lens, 5% false alarms is "
                "only rough."
            )
        return AlarmResult(
            fires=p_value <= SIGNIFICANCE_LEVEL,
            p_value=p_value,
            lenses=len(features),
            simulations=self.simulations,
            furthest=int(along_summaries.argmax()),
            notes=tuple(notes),
        )

    def compute_features(self, summaries: ArrayLike) -> Array:
        """Map summaries to the features whose catalogue mean is tested.

        Parameters
        ----------
        summaries : one row for each real lens, with the same columns as the simulations'.

        Returns
        -------
        One row of dimensionless features for each lens.
        """
        summaries = _to_matrix(summaries, "real `summaries`", _MAX_SUMMARIES)
        if summaries.shape[1] != self._column_count:
            raise InputError(
                f"The real `summaries` must have {self._column_count} columns, as the simulated "
                f"ones do, got {summaries.shape[1]}."
            )
        return self._compute_features(summaries)

    def compute_p_values(self, mean_features: Array, lens_count: int) -> Array:
        """Test many catalogues of the same size.

        Parameters
        ----------
        mean_features : each catalogue's mean of `compute_features`, one per row.
        lens_count : the number of lenses in each catalogue.

        Returns
        -------
        One p-value for each catalogue.
        """
        # The null mean is uncertain too, and more so far from the centre of the prior.
        _, estimates, _ = self._unpack(mean_features)
        leverage = 1 + (estimates**2).sum(axis=1)
        variance = 1 / lens_count + leverage / len(self._null_features)
        observed = self._compute_statistics(mean_features) / variance
        null = self._simulate_null(min(lens_count, _GAUSSIAN_LENS_COUNT))
        sorted_null = np.sort(null, axis=1)

        def find_max_rank(statistics: Array) -> Array:
            return np.max([np.searchsorted(*pair) for pair in zip(sorted_null, statistics)], axis=0)

        ranks = np.searchsorted(np.sort(find_max_rank(null)), find_max_rank(observed))
        return 1 - ranks / (_NULL_CATALOGUE_COUNT + 1)

    def _simulate_null(self, lens_count: int) -> Array:
        """Return the statistics of random catalogues of held-out simulations."""
        if lens_count not in self._null_cache:
            rng = np.random.default_rng(lens_count)
            draws = rng.integers(len(self._null_features), size=(lens_count, _NULL_CATALOGUE_COUNT))
            means = sum(self._null_features[indices] for indices in draws) / lens_count
            self._null_cache[lens_count] = lens_count * self._compute_statistics(np.asarray(means))
        return self._null_cache[lens_count]

    def _compute_statistics(self, mean_features: Array) -> Array:
        overall, along_summaries, along_distance = self._compute_deviations(mean_features)
        return np.array([overall, along_summaries.max(axis=1), along_distance])

    def _compute_deviations(self, mean_features: Array) -> tuple[Array, Array, Array]:
        """Return the three parts of `_compute_squares`, over their variances for one lens."""
        invariant, _, variance_terms = self._unpack(mean_features)
        variances = np.maximum(variance_terms @ self._variance_coefficients, 0.2)
        deviations = self._compute_squares(invariant - self._null_mean) / variances
        return deviations[:, 0], deviations[:, 1:-1], deviations[:, -1]

    def _compute_squares(self, invariant: Array) -> Array:
        """Return the mean square, then the squares along each summary and along the distance."""
        return np.column_stack([(invariant**2).mean(axis=1), (invariant @ self._directions) ** 2])

    def _compute_features(self, summaries: Array) -> Array:
        gaussianised = self._gaussianise(summaries)
        invariant = self._split.project_invariant(gaussianised)
        estimates = self._split.estimate_parameters(gaussianised)
        scores = _to_normal_scores(estimates, self._sorted_estimates)
        return np.column_stack([invariant, estimates, scores, scores**2, np.ones(len(summaries))])

    def _unpack(self, features: Array) -> list[Array]:
        """Split features into the invariant part, parameter estimates and variance regressors."""
        estimate_count = self._sorted_estimates.shape[1]
        return np.split(features, [-1 - 3 * estimate_count, -1 - 2 * estimate_count], axis=1)

    def _split_direction(self, summaries: Array) -> tuple[Array, Array]:
        """Return each lens's direction, and its parameter estimates followed by its distance."""
        invariant = self._raw_split.project_invariant(summaries)
        distance = np.sqrt(1 + (invariant**2).sum(axis=1, keepdims=True))
        scalars = np.hstack([self._raw_split.estimate_parameters(summaries), distance])
        return invariant / distance, scalars

    def _gaussianise(self, summaries: Array) -> Array:
        """Return light-tailed summaries, with products that respond to a change of covariance."""
        direction, scalars = self._split_direction(summaries)
        first, second = np.triu_indices(min(direction.shape[1], _PRODUCT_COMPONENT_COUNT))
        products = direction[:, first] * direction[:, second]
        return np.hstack([direction, products, _to_normal_scores(scalars, self._sorted_scalars)])


def _to_normal_scores(values: Array, sorted_reference: Array) -> Array:
    """Return each value's rank in its column of `sorted_reference`, as a normal quantile."""
    ranks = [np.searchsorted(*pair) for pair in zip(sorted_reference.T, values.T)]
    return ndtri((np.reshape(ranks, values.T.shape).T + 0.5) / (len(sorted_reference) + 1))


class _SubspaceSplit:
    """Whitens rows, and separates the subspace whose mean depends on `regressors`."""

    def __init__(self, rows: Array, regressors: Array) -> None:
        count = len(rows)
        self._mean = rows.mean(axis=0)
        scale = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), np.inf)
        scaled = (rows - self._mean) / scale
        variances, axes = np.linalg.eigh(scaled.T @ scaled / count)
        kept = np.flatnonzero(variances > 1e-5)[::-1][: count // 5]
        whitening = axes[:, kept] / np.sqrt(variances[kept])
        basis = np.linalg.qr(regressors - regressors.mean(axis=0)).Q
        cross_covariance = whitening.T @ (scaled.T @ basis)
        vectors, singular_values, _ = np.linalg.svd(cross_covariance, full_matrices=False)
        # Without any dependence the matrix is Gaussian, and its singular values stay below this.
        is_significant = singular_values > kept.size**0.5 + basis.shape[1] ** 0.5 + 1
        dependent = vectors[:, is_significant]
        correlations = singular_values[is_significant] / count**0.5
        if kept.size == dependent.shape[1]:
            raise InputError(
                "No summary is left to test: every column of `summaries` is constant, or "
                "determined by the true parameters."
            )
        complement = np.linalg.qr(dependent, mode="complete").Q[:, dependent.shape[1] :]
        self._to_invariant = whitening @ complement / scale[:, None]
        self._to_estimates = whitening @ dependent / correlations / scale[:, None]

    def project_invariant(self, rows: Array) -> Array:
        """Return the whitened components whose mean does not depend on the parameters."""
        return (rows - self._mean) @ self._to_invariant

    def estimate_parameters(self, rows: Array) -> Array:
        """Return unbiased estimates of unit-variance functions of the parameters."""
        return (rows - self._mean) @ self._to_estimates


def _make_polynomials(parameters: ArrayLike | None, count: int) -> Array:
    """Return products of Legendre polynomials in the parameters' ranks, one row per simulation."""
    if parameters is None:
        return np.empty((count, 0))
    values = _to_matrix(parameters, "true `parameters`", _MAX_PARAMETERS)
    if len(values) != count:
        raise InputError(f"The true `parameters` must have {count} rows, got {len(values)}.")
    ranks = [np.unique(column, return_inverse=True)[1] for column in values.T]
    degree = {1: 6, 2: 6, 3: 3}.get(len(ranks), 2)
    bases = [
        legvander(2 * rank / max(rank.max(), 1) - 1, min(degree, rank.max())).T for rank in ranks
    ]
    terms = [
        np.prod([basis[order] for basis, order in zip(bases, orders)], axis=0)
        for orders in product(*(range(len(basis)) for basis in bases))
        if 0 < sum(orders) <= degree
    ]
    return np.reshape(terms, (-1, count)).T


def _to_matrix(values: ArrayLike, name: str, max_columns: int) -> Array:
    values = np.asarray(values)
    if values.dtype.kind not in "iuf" or values.ndim not in (1, 2) or not values.size:
        raise InputError(
            f"The {name} must be numbers with one lens per row, got {values.dtype} of shape "
            f"{values.shape}."
        )
    values = values.reshape(len(values), -1).astype(float)
    if (column_count := values.shape[1]) > max_columns:
        raise InputError(f"The {name} may have up to {max_columns} columns, got {column_count}.")
    if not (is_finite := np.isfinite(values).all(axis=1)).all():
        raise InputError(f"Row {is_finite.argmin()} of the {name} is not finite.")
    return values
