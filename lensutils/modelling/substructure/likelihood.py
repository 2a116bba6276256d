r"""Likelihoods of f_sub on one grid, and their posterior under $P(f) \propto f^{-1/2}$."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import cumulative_trapezoid

from lensutils.core.validation import check_type, convert_array, convert_float, set_fields
from lensutils.errors import InputError
from lensutils.physics.lens import Array

MIN_F_SUB = 1e-6
MAX_F_SUB = 0.1
F_SUB_GRID = np.geomspace(MIN_F_SUB, MAX_F_SUB, 251)
LOG_STEP = np.log(F_SUB_GRID[1] / F_SUB_GRID[0])
EXTENDED_GRID = np.r_[F_SUB_GRID, MAX_F_SUB * np.exp(LOG_STEP * np.arange(1, 36))]  # up to 0.5
MIN_SIGNIFICANCE = 3.0  # in σ, at which the likelihood excludes an end of the grid


def compute_prior_quantile(probability: ArrayLike) -> Array:
    """Return the inverse of the prior's cumulative distribution."""
    return (MIN_F_SUB**0.5 + np.multiply(probability, MAX_F_SUB**0.5 - MIN_F_SUB**0.5)) ** 2


@dataclass(frozen=True, eq=False)
class FractionLikelihood:
    """The likelihood of f_sub, for one lens or many.

    `grid` has 251 values of f_sub that are spaced logarithmically from 10⁻⁶ to 0.1. It continues to
    0.5, and the prior with it, if the likelihood peaks at or beyond 0.1, or if it excludes 0 but
    not 0.1. `full_log_likelihood` keeps all the given values, for `combine`.

    Parameters
    ----------
    log_likelihood : its logarithm, up to a constant, at the 251 values of f_sub up to 0.1 or at the
        286 up to 0.5. The attribute holds those on `grid`.
    """

    log_likelihood: Array = field(repr=False)
    full_log_likelihood: Array = field(init=False, repr=False)
    grid = F_SUB_GRID

    def __post_init__(self) -> None:
        values = convert_array("log_likelihood", self.log_likelihood, finite=False)
        if values.shape not in (F_SUB_GRID.shape, EXTENDED_GRID.shape):
            raise InputError(
                f"`log_likelihood` must have shape {F_SUB_GRID.shape} or {EXTENDED_GRID.shape}, "
                f"got {values.shape}."
            )
        peak = convert_float("log_likelihood", values.max())  # -inf is valid, but not everywhere
        edge = F_SUB_GRID.size - 1
        threshold = peak - MIN_SIGNIFICANCE**2 / 2
        is_extended = values.argmax() >= edge or values[0] <= threshold < values[edge]
        used = values if is_extended else values[: edge + 1]
        set_fields(
            self, log_likelihood=used, full_log_likelihood=values, grid=EXTENDED_GRID[: used.size]
        )

    @property
    def density(self) -> Array:
        """The posterior density on `grid`, per unit of ln f_sub."""
        density = np.sqrt(self.grid) * np.exp(self.log_likelihood - self.log_likelihood.max())
        return density / np.trapezoid(density, np.log(self.grid))

    def limit(self, level: float = 0.6827) -> float:
        """Compute a posterior quantile, which the prior alone may set; see `limit_95`.

        Parameters
        ----------
        level : the posterior probability below the limit, between 0 and 1.

        Returns
        -------
        That quantile of f_sub.
        """
        level = convert_float("level", level, "", 0, 1, "()")
        cumulative = cumulative_trapezoid(self.density, np.log(self.grid), initial=0)
        return float(np.exp(np.interp(level, cumulative, np.log(self.grid))))

    def interval(self, level: float = 0.95) -> tuple[float, float, float]:
        """Compute a central credible interval.

        Parameters
        ----------
        level : the posterior probability inside the interval.

        Returns
        -------
        The median of f_sub, the lower bound and the upper bound.
        """
        level = convert_float("level", level, "", 0, 1, "()")
        return self.limit(0.5), self.limit((1 - level) / 2), self.limit((1 + level) / 2)

    @property
    def significance(self) -> float:
        r"""$\sqrt{2 \ln (L_\mathrm{max} / L_0)}$, against no subhaloes, in σ."""
        return float(np.sqrt(2 * abs(self.log_likelihood.max() - self.log_likelihood[0])))

    @property
    def limit_95(self) -> float | None:
        """The 95% upper limit, or None unless the likelihood excludes the end of `grid` at 3σ.

        Otherwise the quantile would depend on where the prior ends.
        """
        log_ratio = self.log_likelihood.max() - self.log_likelihood[-1]
        return self.limit(0.95) if 2 * log_ratio >= MIN_SIGNIFICANCE**2 else None

    @property
    def status(self) -> str:
        """What the likelihood alone shows: "detection", "upper limit" or "no constraint".

        It is a detection if `significance` is at least 3σ, and otherwise an upper limit if the
        likelihood excludes the end of `grid` at 3σ. Either is a drop of 4.5 in ln L from its peak.
        """
        if self.significance >= MIN_SIGNIFICANCE:
            return "detection"
        return "no constraint" if self.limit_95 is None else "upper limit"


PRIOR = FractionLikelihood(np.zeros(F_SUB_GRID.size))


def combine(likelihoods: Iterable[FractionLikelihood]) -> FractionLikelihood:
    """Multiply the likelihoods of lenses that have a common f_sub.

    Parameters
    ----------
    likelihoods : one for each lens, and at least one.

    Returns
    -------
    The joint likelihood, whose posterior counts the prior once.
    """
    check_type("likelihoods", likelihoods, Iterable)
    if not (likelihoods := list(likelihoods)):
        raise InputError("`likelihoods` is empty; it needs at least one FractionLikelihood.")
    for index, likelihood in enumerate(likelihoods):
        check_type(f"likelihoods[{index}]", likelihood, FractionLikelihood)
    size = min(lens.full_log_likelihood.size for lens in likelihoods)
    return FractionLikelihood(np.sum([lens.full_log_likelihood[:size] for lens in likelihoods], 0))
