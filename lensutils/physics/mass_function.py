"""Power-law subhalo mass functions, in the parametrisation of each paper."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import exprel

from lensutils.core.validation import (
    convert_fields,
    convert_float,
    convert_positive,
    convert_quantity,
)
from lensutils.errors import InputError
from lensutils.physics.lens import Array


def integrate_power_law(slope: float, min_mass: float, max_mass: float) -> float:
    r"""Return $\int m^\mathrm{slope}\,dm$ from `min_mass` to `max_mass`."""
    min_mass = convert_float("lightest", min_mass, "Msun")
    max_mass = convert_float("heaviest", max_mass, "Msun")
    if not 0 < min_mass < max_mass:
        raise InputError(
            f"Masses need 0 < `lightest` < `heaviest`, got {min_mass:g} and {max_mass:g}."
        )
    log_range = math.log(max_mass / min_mass)
    # exprel keeps slope -1 finite, and so the mean mass at -2; both lie inside the papers' priors.
    return float(min_mass ** (slope + 1) * log_range * exprel((slope + 1) * log_range))


def compute_mean_mass(slope: float, min_mass: float, max_mass: float) -> float:
    r"""Return the mean of $dN/dm \propto m^\mathrm{slope}$ between `min_mass` and `max_mass`."""
    first_moment = integrate_power_law(slope + 1, min_mass, max_mass)
    return first_moment / integrate_power_law(slope, min_mass, max_mass)


@dataclass(frozen=True)
class MassFunction:
    r"""$dN/dm \propto m^\mathrm{slope}$ between two masses, with a Poisson count.

    The papers define f_sub differently: it is the `projected_fraction` in Enzi et al. and the
    `host_fraction` in Filipp et al.

    Parameters
    ----------
    expected_count : mean number of subhaloes.
    slope : exponent of dN/dm.
    lightest, heaviest : mass limits, in Msun.
    """

    expected_count: float
    slope: float
    lightest: float
    heaviest: float

    def __post_init__(self) -> None:
        convert_fields(self, convert_quantity, expected_count="", slope="")
        convert_fields(self, lightest="Msun", heaviest="Msun")
        if not (0 <= self.expected_count < math.inf and math.isfinite(self.slope)):
            raise InputError(
                "A mass function needs a finite `slope` and a finite, non-negative abundance, "
                f"got `slope={self.slope:g}` and `expected_count={self.expected_count:g}`."
            )
        integrate_power_law(self.slope, self.lightest, self.heaviest)  # validates the limits

    @classmethod
    def from_projected_fraction(
        cls,
        projected_fraction: float,
        *,
        alpha: float,
        critical_mass: float,
        lightest: float,
        heaviest: float,
    ) -> Self:
        r"""Follow eqs. 4 and 8 of Enzi et al.: $N = f M / \langle m \rangle$.

        Parameters
        ----------
        projected_fraction : f, the subhalo mass per unit area over the critical density.
        alpha : $dN/dm \propto m^{-\alpha}$.
        critical_mass : M, the field's area times the critical density, in Msun.
        lightest, heaviest : mass limits, in Msun.

        Returns
        -------
        The mass function.
        """
        fraction = convert_float("projected_fraction", projected_fraction, low=0)
        critical_mass = convert_positive("critical_mass", critical_mass, "Msun")
        count = fraction * critical_mass / compute_mean_mass(-alpha, lightest, heaviest)
        return cls(count, -alpha, lightest, heaviest)

    @classmethod
    def from_host_fraction(
        cls,
        host_fraction: float,
        *,
        log_slope: float,
        host_mass: float,
        lightest: float,
        heaviest: float,
    ) -> Self:
        r"""Follow eqs. 12-13 of Filipp et al.: $N = f M / \langle m \rangle$ in the whole host.

        Parameters
        ----------
        host_fraction : f, the fraction of the host's mass in subhaloes.
        log_slope : β in $dN/d\ln m \propto m^\beta$.
        host_mass : M, in Msun.
        lightest, heaviest : mass limits, in Msun.

        Returns
        -------
        The mass function.
        """
        host_fraction = convert_float("host_fraction", host_fraction, low=0)
        host_mass = convert_positive("host_mass", host_mass, "Msun")
        count = host_fraction * host_mass / compute_mean_mass(log_slope - 1, lightest, heaviest)
        return cls(count, log_slope - 1, lightest, heaviest)

    @classmethod
    def from_number_density(
        cls,
        sigma_sub: float,
        *,
        slope: float,
        area: float,
        pivot: float,
        lightest: float,
        heaviest: float,
    ) -> Self:
        r"""Follow eq. 15 of Filipp et al.: $d^2N / dA\,dm = \Sigma m^\beta / m_p^{\beta + 1}$.

        Parameters
        ----------
        sigma_sub : Σ, in kpc⁻². Negative values, which its Gaussian prior allows, count as 0.
        slope : β.
        area : A, in kpc².
        pivot, lightest, heaviest : $m_p$ and the mass limits, in Msun.

        Returns
        -------
        The mass function.
        """
        sigma_sub = convert_float("sigma_sub", sigma_sub, "kpc-2")
        area = convert_positive("area", area, "kpc2")
        pivot = convert_positive("pivot", pivot, "Msun")
        lightest = convert_float("lightest", lightest, "Msun")
        heaviest = convert_float("heaviest", heaviest, "Msun")
        integral = integrate_power_law(slope, lightest / pivot, heaviest / pivot)
        return cls(max(sigma_sub, 0) * area * integral, slope, lightest, heaviest)

    def draw(self, rng: np.random.Generator) -> Array:
        """Draw the masses of one population.

        Parameters
        ----------
        rng : source of all random draws.

        Returns
        -------
        A Poisson number of masses, in Msun.
        """
        quantile = rng.random(rng.poisson(self.expected_count))
        log_range = math.log(self.heaviest / self.lightest)
        exponent = (self.slope + 1) * log_range
        fraction = np.log1p(quantile * math.expm1(exponent)) / exponent if exponent else quantile
        return self.lightest * np.exp(fraction * log_range)
