r"""Likelihood ratios of (f_sub, β) as polynomials, and the posterior of a catalogue of lenses.

A lens's log ratio is $T(x) \cdot \phi(f_\mathrm{sub}, \beta)$, up to a constant, where φ are
products of Legendre polynomials in √f_sub and β. Eq. 8 of Filipp et al. then only sums the
coefficients $T$, and the result can be evaluated on a grid of any resolution.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lensutils.inference.densities import compute_credible_level
from lensutils.physics.filipp_subhaloes import BETA_PRIOR, F_SUB_PRIOR
from lensutils.physics.lens import Array

PRIOR = np.array([F_SUB_PRIOR, BETA_PRIOR])
F_SUB_INDEX = 0
BETA_INDEX = 1
Terms = tuple[tuple[int, int], ...]  # each term's degrees in √f_sub and β
BASIS_SHAPE = 16, 20
ALL_TERMS: Terms = tuple(product(range(BASIS_SHAPE[F_SUB_INDEX]), range(BASIS_SHAPE[BETA_INDEX])))
RAW_TERMS = tuple((i, j) for i, j in ALL_TERMS if i + j <= 5 and j <= 3)  # before calibration


def evaluate_basis(theta: Any, terms: Terms = ALL_TERMS) -> Any:
    """Replace (f_sub, β) by φ along the last axis of a NumPy or JAX array."""
    in_f_sub, in_beta = _evaluate_factors(theta[..., F_SUB_INDEX], theta[..., BETA_INDEX], terms)
    return theta.__array_namespace__().stack([in_f_sub[i] * in_beta[j] for i, j in terms], axis=-1)


def draw_prior(rng: np.random.Generator, *shape: int) -> Array:
    """Draw (f_sub, β) from the prior, along a new last axis."""
    low, high = PRIOR.T
    return rng.uniform(low, high, (*shape, 2))


def _evaluate_factors(f_sub: Any, beta: Any, terms: Terms) -> tuple[list[Any], list[Any]]:
    """Return the Legendre polynomials in √f_sub and in β, up to the degrees in `terms`."""
    f_sub_degree, beta_degree = map(max, zip(*terms))
    low, high = (bound**0.5 for bound in F_SUB_PRIOR)
    min_beta, max_beta = BETA_PRIOR
    u = (2 * f_sub**0.5 - low - high) / (high - low)
    v = (2 * beta - (min_beta + max_beta)) / (max_beta - min_beta)
    return _evaluate_legendre(u, f_sub_degree), _evaluate_legendre(v, beta_degree)


def _evaluate_legendre(x: Any, degree: int) -> list[Any]:
    terms = [0 * x + 1, x]
    for n in range(1, degree):
        terms.append(((2 * n + 1) * x * terms[n] - n * terms[n - 1]) / (n + 1))
    return terms


@dataclass(frozen=True)
class Grid:
    """A regular grid of cells over the prior of (f_sub, β).

    Parameters
    ----------
    f_sub_cells, beta_cells : the number of cells along each axis.
    """

    f_sub_cells: int
    beta_cells: int

    @cached_property
    def axes(self) -> tuple[Array, Array]:
        """The cells' centres along f_sub and along β."""
        f_sub, beta = (
            low + (high - low) * (np.arange(count) + 0.5) / count
            for (low, high), count in zip(PRIOR, (self.f_sub_cells, self.beta_cells))
        )
        return f_sub, beta

    @cached_property
    def points(self) -> Array:
        """One row of (f_sub, β) for each cell; β varies fastest."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1).reshape(-1, 2)

    def evaluate(self, coefficients: Array) -> Array:
        """Evaluate polynomials on the grid.

        Parameters
        ----------
        coefficients : those of `ALL_TERMS`, one row for each polynomial.

        Returns
        -------
        The values, with one column for each of the `points`.
        """
        in_f_sub, in_beta = map(np.array, _evaluate_factors(*self.axes, ALL_TERMS))
        values = in_f_sub.T @ coefficients.reshape(-1, *BASIS_SHAPE) @ in_beta
        return values.reshape(len(coefficients), -1)

    def posteriors(self, coefficients: ArrayLike) -> "Posteriors":
        """Normalise log ratios on the grid.

        Parameters
        ----------
        coefficients : one or more rows, each of a single lens or summed over a catalogue.

        Returns
        -------
        One posterior for each row.
        """
        return Posteriors(self, np.atleast_2d(np.asarray(coefficients, float)))


SINGLE_LENS_GRID = Grid(50, 20)
CATALOGUE_GRID = Grid(400, 125)


class Posteriors:
    """Posteriors of (f_sub, β) under the uniform prior; `weights` holds the cells' probabilities.

    Parameters
    ----------
    grid : the grid on which they are normalised.
    coefficients : those of the log ratios, one row for each posterior.
    """

    def __init__(self, grid: Grid, coefficients: Array) -> None:
        self.grid = grid
        self._coefficients = coefficients
        self.weights = grid.evaluate(coefficients)
        peak = self.weights.max(axis=1, keepdims=True)
        self.weights -= peak
        np.exp(self.weights.clip(-100, out=self.weights), out=self.weights)
        total = self.weights.sum(axis=1, keepdims=True)
        self.weights /= total
        self._log_evidence = peak + np.log(total / len(grid.points))

    @cached_property
    def mean(self) -> Array:
        """The mean (f_sub, β), one row for each posterior."""
        return self.weights @ self.grid.points

    @property
    def sigma(self) -> Array:
        """The standard deviations of (f_sub, β), one row for each posterior."""
        return np.sqrt(np.maximum(self.weights @ self.grid.points**2 - self.mean**2, 0))

    def log_ratio(self, theta: ArrayLike) -> Array:
        """Evaluate the logarithm of the posterior density over the prior density.

        Parameters
        ----------
        theta : values of (f_sub, β), of shape (posteriors or 1, points, 2).

        Returns
        -------
        The log ratios, of shape (posteriors, points).
        """
        terms = evaluate_basis(np.asarray(theta, float))
        unnormalised = np.einsum("npt,nt->np", terms, self._coefficients, optimize=True)
        return unnormalised - self._log_evidence

    def level(self, truth: ArrayLike) -> Array:
        """Compute the credible level of a point in each posterior.

        Parameters
        ----------
        truth : one (f_sub, β), or one for each posterior.

        Returns
        -------
        The probability of all cells with a higher density than at `truth`.
        """
        threshold = np.exp(self.log_ratio(np.reshape(truth, (-1, 1, 2)))) / len(self.grid.points)
        return compute_credible_level(self.weights, threshold, axis=1)
