"""Table 1 of Enzi et al.: the ten Illustris-1 haloes that are their lenses."""

from dataclasses import dataclass

from lensutils.physics.cosmology import ILLUSTRIS

# The paper's "z = 0.2". Only at this snapshot do its virial masses and radii agree.
SNAPSHOT = 120
REDSHIFT = 0.197284


@dataclass(frozen=True)
class HaloRow:
    """A row of Table 1 of Enzi et al. as printed, with properties in physical units.

    Parameters
    ----------
    fof_id : the index of the friends-of-friends group.
    m_vir, m_dm, m_stars, m_gas : the virial, dark matter, stellar and gas masses, in Msun/h.
    f_disc, f_counter : the fractions of stellar mass with a circularity above 0.7, and below 0.
    r_vir, r_stars : the virial and stellar radii, in comoving kpc/h. The paper does not define
        `r_stars`; we interpret it as the three-dimensional half-mass radius.
    """

    fof_id: int
    m_vir: float
    m_dm: float
    m_stars: float
    m_gas: float
    f_disc: float
    f_counter: float
    r_vir: float
    r_stars: float

    @property
    def virial_mass(self) -> float:
        """The virial mass, in Msun."""
        return self.m_vir / ILLUSTRIS.h

    @property
    def dark_mass(self) -> float:
        """The dark matter mass, in Msun."""
        return self.m_dm / ILLUSTRIS.h

    @property
    def stellar_mass(self) -> float:
        """The stellar mass, in Msun."""
        return self.m_stars / ILLUSTRIS.h

    @property
    def gas_mass(self) -> float:
        """The gas mass, in Msun."""
        return self.m_gas / ILLUSTRIS.h

    @property
    def virial_radius(self) -> float:
        """The virial radius, in physical kpc."""
        return self.r_vir / ILLUSTRIS.h / (1 + REDSHIFT)

    @property
    def stellar_radius(self) -> float:
        """The stellar half-mass radius, in physical kpc."""
        return self.r_stars / ILLUSTRIS.h / (1 + REDSHIFT)


# The columns are in the order of the paper's table.
HALOES: dict[int, HaloRow] = {
    row.fof_id: row
    for row in [
        HaloRow(28, 2.314e13, 1.910e13, 4.107e11, 1.582e11, 0.1580, 0.6522, 631.9, 10.25),
        HaloRow(40, 2.789e13, 2.404e13, 5.945e11, 1.396e11, 0.1662, 0.6563, 672.5, 14.58),
        HaloRow(51, 2.094e13, 1.906e13, 4.691e11, 8.335e10, 0.07534, 0.9388, 611.2, 12.05),
        HaloRow(55, 2.327e13, 1.953e13, 4.341e11, 2.664e11, 0.1323, 0.7430, 633.0, 15.39),
        HaloRow(65, 1.749e13, 1.543e13, 6.486e11, 3.023e10, 0.1284, 0.8440, 575.6, 19.16),
        HaloRow(84, 1.179e13, 1.134e13, 3.427e11, 5.861e10, 0.1664, 0.7242, 504.7, 14.11),
        HaloRow(91, 1.355e13, 1.085e13, 2.147e11, 2.446e10, 0.06730, 0.8781, 528.6, 8.816),
        HaloRow(95, 1.094e13, 9.443e12, 3.164e11, 1.371e11, 0.05936, 0.9282, 492.2, 12.25),
        HaloRow(121, 6.297e12, 5.658e12, 1.389e11, 1.550e11, 0.1085, 0.7531, 409.5, 2.656),
        HaloRow(140, 8.737e12, 7.818e12, 2.268e11, 4.465e10, 0.1077, 0.7056, 456.7, 7.336),
    ]
}
