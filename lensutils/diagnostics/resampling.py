"""Sample statistics and their confidence intervals."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import ArrayLike

from lensutils.physics.lens import Array

_RESAMPLE_COUNT = 2000


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval, formatted as "value (low to high)".

    Parameters
    ----------
    value, low, high : the point estimate and the interval's limits, in the same unit.
    """

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        value, low, high = (format(number, spec).replace("-", "−") for number in astuple(self))
        return f"{value} ({low} to {high})".replace("inf", "∞")

    def scale(self, factor: float) -> "Estimate":
        """Convert to another unit.

        Parameters
        ----------
        factor : a positive multiplier.

        Returns
        -------
        The estimate with its value and limits multiplied by `factor`.
        """
        return Estimate(factor * self.value, factor * self.low, factor * self.high)


def bootstrap_interval(
    statistic: Callable[[Array], ArrayLike], rows: ArrayLike, groups: Sequence[str]
) -> Estimate:
    """Estimate a statistic's interval by the cluster bootstrap, which resamples whole groups.

    Parameters
    ----------
    statistic : maps an array of rows to one number.
    rows : the sample, with one member along the first axis.
    groups : a label for each row. Correlated rows, such as one halo's projections, share one.

    Returns
    -------
    The statistic of all rows, with its 95% percentile interval.
    """
    table = np.asarray(rows, float)
    labels = np.asarray(groups)
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    draws = np.random.default_rng(0).integers(len(members), size=(_RESAMPLE_COUNT, len(members)))
    values = [statistic(table[np.concatenate([members[i] for i in draw])]) for draw in draws]
    low, high = (np.nanquantile(np.array(values), level) for level in (0.025, 0.975))
    return Estimate(np.asarray(statistic(table)).item(), float(low), float(high))


def wilson_interval(fraction: float, trial_count: int) -> Estimate:
    """Compute the Wilson score interval of a binomial proportion.

    Parameters
    ----------
    fraction : the observed proportion of successes, from 0 to 1.
    trial_count : the number of independent trials.

    Returns
    -------
    The fraction, with its 95% interval.
    """
    correction = 1.96**2 / trial_count
    half_width = np.sqrt(correction * fraction * (1 - fraction) + correction**2 / 4)
    limits = fraction + correction / 2 + np.array([-half_width, half_width])
    low, high = np.clip(limits / (1 + correction), 0, 1)
    return Estimate(float(fraction), float(low), float(high))


def compute_rms(values: Array) -> float:
    """Compute the root mean square.

    Parameters
    ----------
    values : an array of any shape.

    Returns
    -------
    The root mean square of all elements, in their unit.
    """
    return float(np.sqrt(np.mean(values**2)))


def compute_correlation(pairs: Array) -> float:
    """Compute Pearson's correlation coefficient.

    Parameters
    ----------
    pairs : an array of shape (n, 2).

    Returns
    -------
    The correlation of the two columns, or NaN if either is constant.
    """
    return np.ravel(np.corrcoef(pairs.T)).item(1) if np.ptp(pairs, axis=0).all() else np.nan
