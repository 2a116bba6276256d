"""Posterior samples and point estimates of a smooth lens."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lensutils.core.validation import check_choice, convert_float
from lensutils.imaging.observation import Observation
from lensutils.modelling.macro_model import MacroModel, Parameters
from lensutils.physics.lens import Array, Lens


@dataclass(frozen=True, eq=False)
class Posterior:
    """Equally weighted samples of a smooth lens.

    Parameters
    ----------
    model : the lens model and its prior.
    points, log_evidence : the samples in `model`'s coordinates, one in each row, and their ln E.
    """

    model: MacroModel
    points: Array = field(repr=False)
    log_evidence: Array = field(repr=False)

    @cached_property
    def samples(self) -> Parameters:
        """Each parameter's samples, by name; lengths are in arcsec and angles in radians."""
        return self.model.to_parameters(self.points)

    @cached_property
    def best(self) -> Array:
        """The point with the highest posterior density, in `model`'s coordinates."""
        return self.points[(self.log_evidence + self.samples["log_density"]).argmax()]

    @cached_property
    def lens(self) -> Lens:
        """The lens at `best`."""
        return self.model.make_lens(self.best)

    def interval(self, name: str, level: float = 0.6827) -> tuple[float, float, float]:
        """Summarise one parameter's marginal posterior.

        Parameters
        ----------
        name : a key of `samples`, such as "einstein_radius".
        level : the probability inside the central interval.

        Returns
        -------
        The median, and the lower and upper ends of the interval, in the parameter's unit.
        """
        check_choice("name", name, self.samples)
        level = convert_float("level", level, "", 0, 1, "(]")
        median, low, high = np.quantile(self.samples[name], [0.5, (1 - level) / 2, (1 + level) / 2])
        return float(median), float(low), float(high)


@dataclass(frozen=True, eq=False)
class PointEstimate:
    """One smooth lens fitted to an image. `Fit` and `ImageFit` also have these fields and `lens`.

    Parameters
    ----------
    observation : the arcs, without the lens galaxy's light.
    model, best : the lens model, and the fitted point in its coordinates.
    reduced_chi2 : χ² per degree of freedom; NaN if it was not computed.
    """

    observation: Observation
    model: MacroModel
    best: Array
    reduced_chi2: float = math.nan

    @cached_property
    def lens(self) -> Lens:
        """The lens at `best`."""
        return self.model.make_lens(self.best)

    @property
    def parameters(self) -> dict[str, float]:
        """Each parameter's value, by name; lengths are in arcsec and angles in radians."""
        return {name: value for name, (value,) in self.model.to_parameters(self.best[None]).items()}
