"""The two subhalo populations of Filipp et al., with the constants of the codes they build on.

Both lie in a disc about the lens, at z = 0.5 with a source at 1.5, and their mass is not subtracted
from the host. Masses are those inside 200 critical densities.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from astropy.cosmology import Planck18
from numba.extending import register_jitable
from numpy.typing import ArrayLike
from scipy.special import exprel, gammainc, gammaln, hyp2f1, logsumexp, xlogy

from lensutils.core.jit import jit
from lensutils.core.validation import convert_positive
from lensutils.physics.cosmology import Geometry
from lensutils.physics.lens import Array
from lensutils.physics.mass_function import MassFunction
from lensutils.physics.nfw import compute_spherical_mass, compute_total_mass
from lensutils.physics.subhaloes import HaloModel, Subhaloes, SubhaloPopulation, wrap_table

GEOMETRY = Geometry(0.5, 1.5, Planck18)
HALO_MODEL = HaloModel(GEOMETRY, "200c")
F_SUB_PRIOR = 0.001, 0.2
BETA_PRIOR = -1.5, -0.5
_HUBBLE_PARAMETER = float(Planck18.h)
_MIN_MASS = 1e7  # Msun, of HostFractionPopulation
_HOST_MASS = 1e13  # Msun, of NumberDensityPopulation
_BETA_NODES = np.linspace(*BETA_PRIOR, 257)[1::2]  # midpoints that resolve any likelihood peak
_CONCENTRATION_COEFFICIENTS = 37.5153, -1.5093, 1.636e-2, 3.66e-4, -2.89237e-5, 5.32e-7


def compute_field_concentration(mass: ArrayLike) -> Array:
    """Evaluate the fit of Sánchez-Conde & Prada 2014, for masses in Msun."""
    return _evaluate_concentration_fit(np.log(np.multiply(mass, _HUBBLE_PARAMETER)))


@register_jitable
def _evaluate_concentration_fit(log_mass: Any) -> Any:
    total = 0.0
    for coefficient in _CONCENTRATION_COEFFICIENTS[::-1]:
        total = total * log_mass + coefficient
    return total


@jit(fastmath=False)
def _map_to_disc(radius: float, uniforms: Array) -> Array:
    """Convert uniform numbers of shape (2, n) to x and y."""
    positions = np.empty_like(uniforms)
    for i in range(uniforms.shape[1]):
        distance = radius * math.sqrt(uniforms[0, i])
        angle = np.float32(2 * np.pi * uniforms[1, i])
        positions[:, i] = distance * np.cos(angle), distance * np.sin(angle)
    return positions


@jit(fastmath=False, error_model="numpy")
def _tabulate_field_haloes(
    mass: Array, positions: Array, tau: float, unit_radius: float, critical_density: float
) -> Array:
    """Return the table of `HALO_MODEL.haloes` at field concentrations, in a third of its time."""
    table = np.empty((6, mass.size))
    log_masses = np.log(mass)
    for i in range(mass.size):
        concentration = _evaluate_concentration_fit(log_masses[i] + math.log(_HUBBLE_PARAMETER))
        scale_radius = unit_radius * math.exp(log_masses[i] / 3) / concentration
        enclosed = math.log(1 + concentration) - concentration / (1 + concentration)
        kappa_s = mass[i] / (4 * np.pi * critical_density * scale_radius**2 * enclosed)
        table[:, i] = kappa_s, scale_radius, positions[0, i], positions[1, i], tau, mass[i]
    return table


@cache
def _get_unit_radius() -> float:
    """Return the radius of a halo of 1 Msun, in arcsec."""
    return float(HALO_MODEL.radius(1.0))


@dataclass(frozen=True)
class HostFractionPopulation(SubhaloPopulation):
    r"""The subhaloes within two Einstein radii of an isothermal lens; the abundance is f_sub.

    The host has $\log (M / 10^{12}) = 0.09 + 3.48 \log \sigma_{100}$, and subhaloes have up to 1%
    of its mass, with $dN/d\ln m \propto m^\beta$. Truncation at 1 / `inverse_tau` scale radii
    preserves the inner density if `mass_conservation` is 0, and the total mass if it is 1.
    """

    einstein_radius: float
    beta: float
    inverse_tau: float = 0.0
    mass_conservation: float = 0.0

    @property
    def host_mass(self) -> float:
        """The mass of the host halo, in Msun."""
        return 10**12.09 * (self.einstein_radius / _compute_reference_radius()) ** (3.48 / 2)

    @cached_property
    def mass_in_disc(self) -> float:
        """The host's mass times its dimensionless projected NFW mass, as in Brehmer et al."""
        mass = self.host_mass
        concentration = _evaluate_concentration_fit(math.log(mass * _HUBBLE_PARAMETER))
        x = 2 * self.einstein_radius * concentration / (_get_unit_radius() * math.cbrt(mass))
        return mass * (math.log(x / 2) + math.acosh(1 / x) / math.sqrt(1 - x * x))

    @property
    def _max_mass(self) -> float:
        return 0.01 * self.host_mass

    def make_mass_function(self, f_sub: float) -> MassFunction:
        """Return the mass function of the subhaloes within two Einstein radii."""
        return MassFunction.from_host_fraction(
            f_sub,
            log_slope=self.beta,
            host_mass=self.mass_in_disc,
            lightest=_MIN_MASS,
            heaviest=self._max_mass,
        )

    def draw(self, f_sub: float, rng: np.random.Generator) -> Subhaloes:
        mass = self.make_mass_function(f_sub).draw(rng)
        tau = 1 / convert_positive("inverse_tau", self.inverse_tau) if self.inverse_tau else np.inf
        positions = _map_to_disc(2.0 * self.einstein_radius, rng.random((2, mass.size)))
        constants = _get_unit_radius(), GEOMETRY.critical_density
        haloes = wrap_table(_tabulate_field_haloes(mass, positions, tau, *constants))
        if self.mass_conservation:
            virial_mass = compute_spherical_mass(compute_field_concentration(mass))
            haloes.kappa_s *= (virial_mass / compute_total_mass(tau)) ** self.mass_conservation
        return haloes

    def compute_latents(self, haloes: Subhaloes) -> Array:
        """Return the row of `Latents` for one realisation."""
        log_mass_sum = np.log(haloes.mass / _MIN_MASS).sum()
        log_range = math.log(self._max_mass / _MIN_MASS)
        return np.array([len(haloes), self.mass_in_disc / _MIN_MASS, log_mass_sum, log_range])


@cache
def _compute_reference_radius() -> float:
    r"""Return the Einstein radius $\sigma^2 / (G \Sigma_\mathrm{crit})$ at σ = 100 km/s."""
    newton_constant = 4.300917e-6  # kpc (km/s)² / Msun
    return 100**2 * GEOMETRY.kpc_per_arcsec / (newton_constant * GEOMETRY.critical_density)


class Latents:
    r"""The joint likelihood of (f_sub, β), given the simulated subhaloes of many lenses.

    $\ln p = n \ln \bar n - \bar n + \beta \sum \ln m - n \ln \int m^{\beta - 1} dm$.

    Parameters
    ----------
    rows : one row per lens: the count n, the host's mass in the disc, $\sum \ln m$, and $\ln m$
        at the upper limit. Masses are in units of the lower limit, $10^7$ Msun.
    """

    def __init__(self, rows: Array) -> None:
        self._count, self._mass_in_disc, self._log_mass_sum, self._log_range = rows.T[:, :, None]

    def compute_log_ratio(self, f_sub: Array, beta: Array) -> Array:
        """Compute the joint likelihood over its mean under the prior: eq. 6, with its denominator.

        Parameters
        ----------
        f_sub, beta : dimensionless, with one row per lens and any number of columns.

        Returns
        -------
        The natural logarithm of the ratio, in the same shape.
        """
        rate = self._compute_rate(_BETA_NODES)
        mass_term = self._compute_mass_term(_BETA_NODES)
        # The integral over f_sub is an incomplete gamma function.
        low, high = (gammainc(self._count + 1, rate * limit) for limit in F_SUB_PRIOR)
        weights = (high - low) / rate / (np.ptp(F_SUB_PRIOR) * _BETA_NODES.size)
        with np.errstate(divide="ignore"):
            log_mean = logsumexp(mass_term + np.log(weights), axis=1, keepdims=True)
        return self._compute_log_likelihood(f_sub, beta) - log_mean - gammaln(self._count + 1)

    def compute_score(self, f_sub: Array, beta: Array) -> Array:
        """Compute the gradient of the log ratio.

        Parameters
        ----------
        f_sub, beta : dimensionless, with one row per lens and any number of columns.

        Returns
        -------
        The derivatives with respect to f_sub and β, along a new last axis.
        """
        upper = self._compute_log_likelihood(f_sub, beta + 1e-5)
        lower = self._compute_log_likelihood(f_sub, beta - 1e-5)
        f_sub_derivative = self._count / f_sub - self._compute_rate(beta)
        return np.stack([f_sub_derivative, (upper - lower) / 2e-5], axis=-1)

    def _compute_log_likelihood(self, f_sub: Array, beta: Array) -> Array:
        expected_count = f_sub * self._compute_rate(beta)
        return xlogy(self._count, expected_count) - expected_count + self._compute_mass_term(beta)

    def _compute_rate(self, beta: Array) -> Array:
        """Return the expected count at f_sub = 1."""
        log_range = self._log_range
        return self._mass_in_disc * exprel(beta * log_range) / exprel((beta + 1) * log_range)

    def _compute_mass_term(self, beta: Array) -> Array:
        return beta * self._log_mass_sum - self._count * np.log(exprel(beta * self._log_range))


@dataclass(frozen=True)
class PeakHeightRelation:
    r"""$c = c_0 (1 + z)^\zeta (\nu / \nu_0)^{-b}$, with $\nu_0$ that of $10^8 M_\odot$ today."""

    normalisation: float = 16.0  # c₀
    evolution: float = -0.3  # ζ
    slope: float = 0.55  # b

    def __call__(self, mass: ArrayLike) -> Array:
        evolved = self.normalisation * (1 + GEOMETRY.z_lens) ** self.evolution
        return evolved * compute_peak_height_ratio(mass) ** -self.slope


def compute_peak_height_ratio(mass: ArrayLike) -> Array:
    """Return ν/ν₀ in the lens plane, by a power law within 3% of σ(m) over subhalo masses."""
    return (np.asarray(mass) / 1e8) ** 0.093 / _compute_growth_factor()


@cache
def _compute_growth_factor() -> float:
    a = np.array([1 / (1 + GEOMETRY.z_lens), 1])
    lens_growth, present_growth = a * hyp2f1(1 / 3, 1, 11 / 6, a**3 * (1 - 1 / Planck18.Om0))
    return float(lens_growth / present_growth)


@cache
def _tabulate_depths() -> tuple[Array, Array]:
    """Return the CDF and line-of-sight depths in kpc of an NFW cored inside half its radius."""
    radius = float(HALO_MODEL.radius(_HOST_MASS)) * GEOMETRY.kpc_per_arcsec
    depth = np.linspace(0, 1, 400)
    cdf = np.cumsum(1 / ((depth + 0.5) * (1 + depth * PeakHeightRelation()(_HOST_MASS)) ** 2))
    return cdf / cdf[-1], radius * depth


@dataclass(frozen=True)
class NumberDensityPopulation(SubhaloPopulation):
    r"""Eq. 15's subhaloes within `radius` arcsec of the origin; the abundance is Σ_sub, in kpc⁻².

    Concentrations scatter by 0.1 dex about `relation`. The tidal radius is
    $1.4\,\mathrm{kpc}\,(m / 10^7)^{1/3} (r / 50\,\mathrm{kpc})^{2/3}$ divided by `truncation`.
    """

    slope: float
    radius: float
    relation: PeakHeightRelation
    truncation: float = 1.0

    def draw(self, sigma_sub: float, rng: np.random.Generator) -> Subhaloes:
        kpc_per_arcsec = GEOMETRY.kpc_per_arcsec
        area = math.pi * (self.radius * kpc_per_arcsec) ** 2
        mass = MassFunction.from_number_density(
            sigma_sub, slope=self.slope, area=area, pivot=1e10, lightest=7e7, heaviest=1e10
        ).draw(rng)
        x, y = _map_to_disc(float(self.radius), rng.random((2, mass.size)))
        concentration = self.relation(mass) * 10 ** rng.normal(0, 0.1, mass.size)
        depth = np.interp(rng.random(mass.size), *_tabulate_depths())
        distance_squared = (x**2 + y**2) * kpc_per_arcsec**2 + depth**2
        tidal_radius = 1.4 / kpc_per_arcsec * np.cbrt(mass / 1e7 * distance_squared / 50**2)
        tidal_tau = tidal_radius * concentration / HALO_MODEL.radius(mass)
        tau = tidal_tau / self.truncation if self.truncation else np.inf
        return HALO_MODEL.haloes(mass, x, y, concentration=concentration, tau=tau, keep="density")
