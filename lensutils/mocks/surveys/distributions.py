"""Distributions as quantile functions, so that changing one leaves every other draw unchanged."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from lensutils.core.settings import serialised_as
from lensutils.core.validation import (
    check_range,
    convert_boolean,
    convert_fields,
    convert_float,
    convert_integer,
    set_fields,
)
from lensutils.errors import InputError
from lensutils.physics.lens import Array

MAX_COMPONENTS = 50  # of a source. Changing it changes every image.
_UNIFORMS_PER_FIELD = 2 * MAX_COMPONENTS  # x and y of each


class Distribution(ABC):
    """Base class of the distributions of a simulator's parameters."""

    @abstractmethod
    def quantile(self, probability: Array) -> Array:
        """Evaluate the inverse of the cumulative distribution function.

        Parameters
        ----------
        probability : cumulative probabilities, from 0 to 1.

        Returns
        -------
        The quantiles, in the unit of the parameter.
        """


@serialised_as("Uniform")
@dataclass(frozen=True)
class Uniform(Distribution):
    """A continuous uniform distribution.

    Parameters
    ----------
    low, high : the bounds, in the unit of the parameter. Equal bounds fix it.
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        convert_fields(self, low="", high="")
        check_range("high", self.high, self.low, math.inf)

    def quantile(self, probability: Array) -> Array:
        return self.low + (self.high - self.low) * probability

    def __str__(self) -> str:
        return f"U[{self.low:.3g}, {self.high:.3g}]"


@serialised_as("Count")
@dataclass(frozen=True)
class Count(Distribution):
    """A discrete uniform distribution.

    Parameters
    ----------
    low, high : the smallest and the largest integer, both included.
    """

    low: int
    high: int

    def __post_init__(self) -> None:
        low = convert_integer("low", self.low)
        set_fields(self, low=low, high=convert_integer("high", self.high, low))

    def quantile(self, probability: Array) -> Array:
        return self.low + np.floor((self.high + 1 - self.low) * probability)

    def __str__(self) -> str:
        return f"U[{self.low}–{self.high}]"


@serialised_as("Normal")
@dataclass(frozen=True)
class Normal(Distribution):
    """A normal distribution, optionally truncated or clipped.

    Parameters
    ----------
    mean, sigma : mean and standard deviation before truncation, in the unit of the parameter.
    low, high : the bounds, in the same unit.
    clipped : whether a draw beyond a bound is set to that bound, and not drawn again.
    """

    mean: float
    sigma: float
    low: float = -math.inf
    high: float = math.inf
    clipped: bool = False

    def __post_init__(self) -> None:
        convert_fields(self, mean="", sigma="")
        check_range("sigma", self.sigma, 0, math.inf)
        if self.low != -math.inf:
            convert_fields(self, low="")
        if self.high != math.inf:
            set_fields(self, high=convert_float("high", self.high, low=self.low))
        set_fields(self, clipped=convert_boolean("clipped", self.clipped))

    def quantile(self, probability: Array) -> Array:
        if self.clipped:
            return np.clip(self.mean + self.sigma * ndtri(probability), self.low, self.high)
        below_low, within_bounds = self._bound_probabilities
        if within_bounds != 1:
            probability = below_low + within_bounds * probability
        return self.mean + self.sigma * ndtri(probability)

    @cached_property
    def _bound_probabilities(self) -> tuple[float, float]:
        low, high = ndtr((np.array([self.low, self.high]) - self.mean) / (self.sigma or 1))
        return float(low), float(high - low)

    def __str__(self) -> str:
        bounds = {"≥": self.low, "≤": self.high}
        text = f"N({self.mean:g}, {self.sigma:g})"
        text += "".join(f" {sign} {end:g}" for sign, end in bounds.items() if math.isfinite(end))
        return f"{text}, clipped" if self.clipped else text

    def __repr__(self) -> str:
        # Defaults are omitted, which keeps the simulators' signatures readable.
        names = [f.name for f in fields(self) if getattr(self, f.name) != f.default]
        return f"Normal({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


@serialised_as("Blend")
@dataclass(frozen=True)
class InterpolatedDistribution(Distribution):
    """Quantiles that change linearly from `start` (`amplitude` 0) to `end` (`amplitude` 1).

    Beyond 1 they are clipped to the bounds of the two, and may decrease with the probability.
    """

    start: Distribution
    end: Distribution
    amplitude: float

    def quantile(self, probability: Array) -> Array:
        start = self.start.quantile(probability)
        values = start + self.amplitude * (self.end.quantile(probability) - start)
        return values if self.amplitude <= 1 else np.clip(values, self.low, self.high)

    @property
    def low(self) -> float:
        return min(getattr(part, "low", -math.inf) for part in (self.start, self.end))

    @property
    def high(self) -> float:
        return max(getattr(part, "high", math.inf) for part in (self.start, self.end))


def check_support(name: str, distribution: Distribution, low: float, high: float) -> None:
    """Raise `InputError` if more than one draw in 10⁶ is below `low`, or above `high`."""
    minimum, maximum = np.sort(distribution.quantile(np.array([1e-6, 1 - 1e-6])))
    if not low <= minimum <= maximum <= high:
        raise InputError(
            f"`{name}` must be in [{low:g}, {high:g}], but its distribution reaches from "
            f"{minimum:g} to {maximum:g}."
        )


class ParameterDraws:
    """One lens's draws from a dataclass of distributions.

    Each field has its own row of uniform numbers, so reordering the fields changes every image.
    """

    def __init__(self, settings: Any, rng: np.random.Generator) -> None:
        self._settings = settings
        self._row_indices = _index_distribution_fields(settings.__class__)
        self._uniforms = rng.random((len(self._row_indices), _UNIFORMS_PER_FIELD))

    def get_value(self, name: str) -> float:
        """Return the first draw of the field `name`."""
        uniform = self._uniforms[self._row_indices[name], 0]
        return float(getattr(self._settings, name).quantile(uniform))

    def get_values(self, name: str, count: int) -> Array:
        """Return the first `count` draws of the field `name`."""
        uniforms = self._uniforms[self._row_indices[name], :count]
        return getattr(self._settings, name).quantile(uniforms)

    def get_pairs(self, name: str, count: int = 1) -> Array:
        """Return `count` draws of (x, y) from the field `name`, with shape (2, count)."""
        return self.get_values(name, 2 * count).reshape(count, 2).T


@cache
def _index_distribution_fields(cls: type) -> dict[str, int]:
    names = [field.name for field in fields(cls) if isinstance(field.default, Distribution)]
    return {name: index for index, name in enumerate(names)}
