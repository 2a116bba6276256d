"""A distribution shift: a named change to a simulator's settings."""

import math
from dataclasses import fields, replace
from typing import Any, TypeVar

from lensutils.core.validation import check_choice, check_range, convert_float
from lensutils.errors import InputError
from lensutils.mocks.surveys.distributions import Distribution, InterpolatedDistribution

Settings = TypeVar("Settings", bound=Any)
_SATURATING_FIELDS = ("mass_kept",)  # selects an interpretation, so it is not extrapolated


class Shift:
    """New values for some of a simulator's settings.

    Parameters
    ----------
    title : the name shown in tables and figures.
    reading : the interpretation chosen for an ambiguous row of the paper's table.
    changes : the new value of each setting, by field name and in that field's unit.
    """

    def __init__(self, title: str, reading: str = "", **changes: Any) -> None:
        self.title = title
        self.reading = reading
        self.changes = changes

    def __str__(self) -> str:
        return f"{self.title}, {self.reading}" if self.reading else self.title

    def apply(self, settings: Settings, amplitude: float = 1.0) -> Settings:
        """Apply the changes to a simulator.

        Parameters
        ----------
        settings : the simulator.
        amplitude : 0 keeps the old values and 1 gives the new ones. Numbers and the quantiles of
            distributions change linearly, also beyond 1, where draws are clipped to the bounds of
            the two distributions. Other settings, such as booleans, always change.

        Returns
        -------
        A modified copy of `settings`.
        """
        if not isinstance(amplitude, float):
            amplitude = convert_float("amplitude", amplitude)
        check_range("amplitude", amplitude, 0, math.inf, "[)")
        for name in self.changes:
            check_choice("changes", name, [field.name for field in fields(settings)])
        target = replace(settings, **self.changes)  # converts each value to its field's type

        def interpolate(name: str) -> Any:
            old = getattr(settings, name)
            new = getattr(target, name)
            if isinstance(new, Distribution):
                return new if amplitude == 1 else InterpolatedDistribution(old, new, amplitude)
            weight = min(amplitude, 1) if name in _SATURATING_FIELDS else amplitude
            return old + weight * (new - old) if isinstance(new, float) else new

        try:
            return replace(settings, **{name: interpolate(name) for name in self.changes})
        except InputError as error:
            raise InputError(
                f"`amplitude={amplitude:g}` is too large for {self}: {error}"
            ) from None
