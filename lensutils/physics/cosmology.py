"""Distances between observer, lens and source, and the sizes of virialised haloes."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from astropy import constants, units
from astropy.cosmology import FLRW, FlatLambdaCDM
from numpy.typing import ArrayLike

from lensutils.core.validation import (
    check_range,
    check_type,
    convert_array,
    convert_fields,
    convert_positive_array,
)
from lensutils.errors import InputError
from lensutils.physics.lens import Array

ILLUSTRIS = FlatLambdaCDM(H0=70.4, Om0=0.2726, Ob0=0.0456, name="Illustris")

_RADIANS_PER_ARCSEC = np.pi / 648_000


@dataclass(frozen=True)
class Geometry:
    """A lens plane and a source plane. Lengths are physical, without factors of h.

    Parameters
    ----------
    z_lens, z_source : redshifts, with 0 < z_lens < z_source.
    cosmology : an astropy cosmology; by default that of Illustris.
    """

    z_lens: float
    z_source: float
    cosmology: FLRW = field(default_factory=lambda: ILLUSTRIS, hash=False)  # astropy has no hash

    def __post_init__(self) -> None:
        convert_fields(self, z_lens="", z_source="")
        check_type("cosmology", self.cosmology, FLRW)
        if not 0 < self.z_lens < self.z_source:
            raise InputError(
                "Lensing needs 0 < lens redshift < source redshift, "
                f"got `z_lens={self.z_lens:g}` and `z_source={self.z_source:g}`."
            )

    @cached_property
    def kpc_per_arcsec(self) -> float:
        """The physical scale in the lens plane, in kpc/arcsec."""
        return self._compute_kpc_per_arcsec(self.z_lens)

    @cached_property
    def source_kpc_per_arcsec(self) -> float:
        """The physical scale in the source plane, in kpc/arcsec."""
        return self._compute_kpc_per_arcsec(self.z_source)

    @cached_property
    def critical_density(self) -> float:
        r"""$\Sigma_\mathrm{crit} = c^2 D_s / (4\pi G D_l D_{ls})$, in Msun/arcsec²."""
        mass = constants.c**2 / (4 * np.pi * constants.G) * self._effective_distance
        return float(mass.to_value(units.Msun)) * _RADIANS_PER_ARCSEC**2

    @cached_property
    def days_per_arcsec2(self) -> float:
        r"""$(1 + z_l) D_l D_s / (c D_{ls})$, the delay per Fermat potential, in days/arcsec²."""
        time = (1 + self.z_lens) * self._effective_distance / constants.c
        return float(time.to_value(units.day)) * _RADIANS_PER_ARCSEC**2

    @cached_property
    def _effective_distance(self) -> units.Quantity:
        """$D_l D_s / D_{ls}$, from transverse comoving distances, for any curvature."""
        d_l, d_s = self.cosmology.comoving_transverse_distance([self.z_lens, self.z_source])
        curvature = self.cosmology.Ok0 / self.cosmology.hubble_distance**2
        d_ls = d_s * np.sqrt(1 + curvature * d_l**2) - d_l * np.sqrt(1 + curvature * d_s**2)
        return d_l * d_s / d_ls / (1 + self.z_lens)

    def _compute_kpc_per_arcsec(self, z: float) -> float:
        distance = self.cosmology.angular_diameter_distance(z)
        return float(distance.to_value(units.kpc)) * _RADIANS_PER_ARCSEC


def compute_virial_overdensity(z: ArrayLike, cosmology: FLRW = ILLUSTRIS) -> Array:
    r"""Compute the mean density of a virialised halo (Bryan & Norman 1998).

    Parameters
    ----------
    z : redshift.
    cosmology : an astropy cosmology.

    Returns
    -------
    $\Delta = 18\pi^2 + 82w - 39w^2$ with $w = \Omega_m(z) - 1$, in critical densities.
    """
    check_type("cosmology", cosmology, FLRW)
    check_range("z", convert_array("z", z).min(initial=0), 0, np.inf)
    w = cosmology.Om(z) - 1
    return 18 * np.pi**2 + 82 * w - 39 * w**2


def compute_virial_radius(mass: ArrayLike, z: ArrayLike, cosmology: FLRW = ILLUSTRIS) -> Array:
    r"""Solve $M = \frac{4\pi}{3} \Delta \rho_\mathrm{crit} r^3$ for the virial radius.

    Parameters
    ----------
    mass : virial mass, in Msun.
    z : redshift.
    cosmology : an astropy cosmology.

    Returns
    -------
    The radius, in physical kpc.
    """
    mass = convert_positive_array("mass", mass, "Msun")
    overdensity = compute_virial_overdensity(z, cosmology)
    density = cosmology.critical_density(z).to_value(units.Msun / units.kpc**3)
    return np.cbrt(mass / (4 * np.pi / 3 * overdensity * density))


def compute_virial_concentration(
    mass: ArrayLike, z: ArrayLike, cosmology: FLRW = ILLUSTRIS
) -> Array:
    r"""Return $7.85 (Mh / 2\times10^{12})^{-0.081} (1 + z)^{-0.71}$ (Duffy et al. 2008)."""
    return 7.85 * (np.asarray(mass) * cosmology.h / 2e12) ** -0.081 * (1 + np.asarray(z)) ** -0.71
