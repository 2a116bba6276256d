"""Haloes of a given mass, and populations of them as one lens."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from lensutils.core.validation import (
    check_choice,
    check_type,
    convert_array,
    convert_fields,
    convert_float,
    convert_positive,
    convert_positive_array,
    convert_quantity,
)
from lensutils.errors import InputError
from lensutils.physics.cosmology import (
    Geometry,
    compute_virial_concentration,
    compute_virial_overdensity,
    compute_virial_radius,
)
from lensutils.physics.halo_sum import TOLERANCE, sum_deflections
from lensutils.physics.lens import Array, Lens, as_points
from lensutils.physics.mass_function import MassFunction, integrate_power_law
from lensutils.physics.nfw import NFW, compute_spherical_mass, compute_total_mass

_FIELD_UNITS = dict(
    kappa_s="", scale_radius="arcsec", x0="arcsec", y0="arcsec", tau="", mass="Msun"
)


def _make_field(row: int) -> Any:
    """Return the property for one row of a `Subhaloes` table. Assignment rebuilds the table."""

    def set_values(haloes: "Subhaloes", values: ArrayLike) -> None:
        haloes._table = _build_table(*haloes._table[:row], values, *haloes._table[row + 1 :])

    return property(lambda haloes: haloes._table[row], set_values)


def _build_table(*fields: ArrayLike) -> Array:
    """Return the validated fields of `Subhaloes`, with one column for each halo."""
    arrays = [
        convert_array(name, values, unit, finite=False)
        for (name, unit), values in zip(_FIELD_UNITS.items(), fields, strict=True)
    ]
    try:
        table = np.empty((6, *np.broadcast(*arrays).shape))
    except ValueError:
        shapes = [array.shape for array in arrays]
        raise InputError(f"The haloes' parameters differ in length: shapes {shapes}.") from None
    for row, array in enumerate(arrays):
        table[row] = array
    table = table.reshape(6, -1)
    if not (is_finite := np.isfinite(table[:4])).all():
        value = table[:4][~is_finite][0]
        raise InputError(f"`kappa_s`, `scale_radius`, `x0`, `y0` must be finite, got {value}.")
    _, scale_radius, _, _, tau, _ = table
    if not (minimum := np.minimum(scale_radius, tau).min(initial=np.inf)) > 0:
        raise InputError(f"`scale_radius` and `tau` must be positive, got {minimum:g}.")
    return table


class Subhaloes(Lens):
    """Many `NFW` haloes as one lens; iteration yields the individual haloes.

    The deflection is a fast approximate sum, accurate to 0.1 mas rms. Convergence, potential and
    `exact_deflection` add the haloes one at a time. Changing a field changes all three.

    Parameters
    ----------
    kappa_s, scale_radius, x0, y0, tau : the fields of `NFW`, as arrays that broadcast together.
    mass : in Msun; stored for the caller and otherwise unused.
    """

    kappa_s = _make_field(0)
    scale_radius = _make_field(1)
    x0 = _make_field(2)
    y0 = _make_field(3)
    tau = _make_field(4)
    mass = _make_field(5)

    def __init__(
        self,
        kappa_s: ArrayLike,
        scale_radius: ArrayLike,
        x0: ArrayLike,
        y0: ArrayLike,
        tau: ArrayLike = np.inf,
        mass: ArrayLike = np.nan,
    ) -> None:
        self._table = _build_table(kappa_s, scale_radius, x0, y0, tau, mass)

    @property
    def _parameters(self) -> Array:
        """The rows that are fields of `NFW`."""
        return self._table[:5]

    def __len__(self) -> int:
        return len(self.x0)

    def __iter__(self) -> Iterator[NFW]:
        return (NFW(*halo) for halo in self._parameters.T)

    def deflection(
        self, x: ArrayLike, y: ArrayLike, tolerance: float = TOLERANCE, strongest: float = 0.05
    ) -> tuple[Array, Array]:
        """Compute the summed deflection on a mesh.

        Parameters
        ----------
        x, y : positions, in arcsec.
        tolerance : maximum rms difference from the direct sum on a few test rays, in arcsec.
        strongest : haloes whose κ_s × scale radius exceeds this, in arcsec, are summed directly
            on every ray, because their error on the mesh would be significant.

        Returns
        -------
        The x and y components, in arcsec.
        """
        x, y = as_points(x, y)
        tolerance = convert_quantity("tolerance", tolerance, "arcsec")
        strongest = convert_quantity("strongest", strongest, "arcsec")
        alpha = sum_deflections(self._parameters, x.ravel(), y.ravel(), tolerance, strongest)
        alpha = alpha.reshape(2, *x.shape)
        return alpha[0], alpha[1]

    def exact_deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        """Compute the deflection to rounding error, hundreds of times more slowly.

        Parameters
        ----------
        x, y : positions, in arcsec.

        Returns
        -------
        The x and y components, in arcsec.
        """
        x, y = as_points(x, y)
        zeros = np.zeros((2, *x.shape))
        alpha_x, alpha_y = sum((halo.deflection(x, y) for halo in self), zeros)
        return alpha_x, alpha_y

    def convergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y)
        return sum((halo.convergence(x, y) for halo in self), np.zeros(x.shape))

    def potential(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y)
        return sum((halo.potential(x, y) for halo in self), np.zeros(x.shape))


def wrap_table(table: Array) -> Subhaloes:
    """Return haloes whose six fields are the rows of `table`, without validating or copying it."""
    haloes = Subhaloes.__new__(Subhaloes)
    haloes._table = table
    return haloes


@dataclass(frozen=True)
class HaloModel:
    """Converts masses to NFW haloes in the lens plane.

    Parameters
    ----------
    geometry : the lens and source planes.
    definition : a mass is that of the untruncated halo inside the sphere whose mean density is
        Bryan & Norman's (`"virial"`, the radius of Bullock et al. 2001) or 200 times the
        critical density (`"200c"`).
    """

    geometry: Geometry
    definition: Literal["virial", "200c"]

    def __post_init__(self) -> None:
        check_type("geometry", self.geometry, Geometry)
        check_choice("definition", self.definition, ("virial", "200c"))

    @cached_property
    def _unit_radius(self) -> float:
        z = self.geometry.z_lens
        cosmology = self.geometry.cosmology
        mass = 1 if self.definition == "virial" else compute_virial_overdensity(z, cosmology) / 200
        return float(compute_virial_radius(mass, z, cosmology)) / self.geometry.kpc_per_arcsec

    def radius(self, mass: ArrayLike) -> Array:
        """Compute the radius of the sphere that defines the mass.

        Parameters
        ----------
        mass : halo masses, in Msun.

        Returns
        -------
        The radii, in arcsec.
        """
        return self._unit_radius * np.cbrt(convert_positive_array("mass", mass, "Msun"))

    def concentration(self, mass: ArrayLike) -> Array:
        """Evaluate the fit of Duffy et al. 2008 to all haloes, for this mass definition.

        Parameters
        ----------
        mass : halo masses, in Msun.

        Returns
        -------
        The concentrations: `radius` over the scale radius.
        """
        mass = convert_positive_array("mass", mass, "Msun")
        z = self.geometry.z_lens
        cosmology = self.geometry.cosmology
        if self.definition == "virial":
            return compute_virial_concentration(mass, z, cosmology)
        return 5.71 * (mass * cosmology.h / 2e12) ** -0.084 * (1 + z) ** -0.47

    def haloes(
        self,
        mass: ArrayLike,
        x0: ArrayLike = 0.0,
        y0: ArrayLike = 0.0,
        *,
        concentration: ArrayLike | None = None,
        tau: ArrayLike = np.inf,
        keep: Literal["density", "mass"] | None = None,
    ) -> Subhaloes:
        """Create one halo or many.

        Parameters
        ----------
        mass : halo masses, in Msun.
        x0, y0 : centres, in arcsec.
        concentration : radius over scale radius; by default that of Duffy et al. 2008.
        tau : truncation radius, in scale radii.
        keep : what truncation preserves besides the scale radius: the inner `"density"`, or the
            `"mass"`, which is then the truncated halo's total. Required if any `tau` is finite.

        Returns
        -------
        The haloes, as one lens.
        """
        mass = convert_positive_array("mass", mass, "Msun")
        tau = convert_array("tau", tau, finite=False)
        if keep not in ("density", "mass") and (keep is not None or np.isfinite(tau).any()):
            raise InputError(f'`keep` must be "density" or "mass" to truncate, got {keep!r}.')
        if keep == "mass" and np.isinf(tau).any():
            raise InputError(
                '`keep="mass"` needs a finite `tau`, got inf: the total mass diverges.'
            )
        if concentration is None:
            concentration = self.concentration(mass)
        concentration = convert_positive_array("concentration", concentration)
        scale_radius = self.radius(mass) / concentration
        enclosed = (
            compute_total_mass(tau) if keep == "mass" else compute_spherical_mass(concentration)
        )
        kappa_s = mass / (4 * np.pi * self.geometry.critical_density * scale_radius**2 * enclosed)
        return Subhaloes(kappa_s, scale_radius, x0, y0, tau, mass)


class SubhaloPopulation(Protocol):
    """A distribution of subhaloes whose expected count is proportional to one abundance."""

    @abstractmethod
    def draw(self, abundance: float, rng: np.random.Generator, /) -> Subhaloes:
        """Draw one realisation.

        Parameters
        ----------
        abundance : f_sub or Σ_sub, in the population's definition and unit.
        rng : source of all random draws.

        Returns
        -------
        The subhaloes, as one lens.
        """


class WeightedPopulation(SubhaloPopulation, Protocol):
    """A population that also provides a weighted sample, for integrals over its haloes."""

    @abstractmethod
    def library(self, uniforms: Array, /) -> tuple[Subhaloes, Array]:
        """Create an importance sample, which oversamples the haloes with the largest effect.

        Parameters
        ----------
        uniforms : uniform numbers in [0, 1), with shape (halo_count, 3).

        Returns
        -------
        The haloes, and the expected count of each at an abundance of 1.
        """


@dataclass(frozen=True)
class EnziPopulation(WeightedPopulation):
    r"""The subhaloes of Enzi et al., distributed uniformly over a square about the origin.

    They are untruncated NFW haloes with Duffy's concentrations. f_sub is their virial mass per
    unit area over the critical density; part of that mass projects outside the square.

    Parameters
    ----------
    geometry : the lens and source planes.
    side : width of the square, in arcsec.
    alpha : $dN/dm \propto m^{-\alpha}$.
    lightest, heaviest : mass limits, in Msun.
    """

    geometry: Geometry
    side: float
    alpha: float = 1.9
    lightest: float = 1e6
    heaviest: float = 1e10

    def __post_init__(self) -> None:
        check_type("geometry", self.geometry, Geometry)
        convert_fields(self, convert_positive, side="arcsec", lightest="Msun", heaviest="Msun")
        convert_fields(self, alpha="")

    @cached_property
    def _model(self) -> HaloModel:
        return HaloModel(self.geometry, "virial")

    def mass_function(self, f_sub: float) -> MassFunction:
        """Create the mass function of eqs. 4 and 8.

        Parameters
        ----------
        f_sub : projected mass fraction.

        Returns
        -------
        The mass function over the square.
        """
        return MassFunction.from_projected_fraction(
            convert_float("f_sub", f_sub, low=0),
            alpha=self.alpha,
            critical_mass=self.side**2 * self.geometry.critical_density,
            lightest=self.lightest,
            heaviest=self.heaviest,
        )

    def expected_count(self, f_sub: float) -> float:
        """Evaluate eq. 8.

        Parameters
        ----------
        f_sub : projected mass fraction.

        Returns
        -------
        The mean number of subhaloes in the square.
        """
        return self.mass_function(f_sub).expected_count

    def draw(self, f_sub: float, rng: np.random.Generator) -> Subhaloes:
        mass = self.mass_function(f_sub).draw(rng)
        return self._model.haloes(mass, *rng.uniform(-self.side / 2, self.side / 2, (2, mass.size)))

    def library(self, uniforms: Array) -> tuple[Subhaloes, Array]:
        mass_quantile, x_quantile, y_quantile = uniforms.T
        log_range = np.log(self.heaviest / self.lightest)
        log_fraction = np.sqrt(mass_quantile)  # oversamples the rare, massive haloes
        mass = self.lightest * np.exp(log_range * log_fraction)
        normalisation = integrate_power_law(-self.alpha, self.lightest, self.heaviest)
        density = mass ** (1 - self.alpha) / normalisation  # per unit of ln m
        rates = self.expected_count(1.0) * density * log_range / (2 * log_fraction) / len(mass)
        x = self.side * (x_quantile - 0.5)
        y = self.side * (y_quantile - 0.5)
        return self._model.haloes(mass, x, y), rates
