"""Illustris analogues: particle realisations of Table 1's haloes, without subhaloes.

They are sampled, not evolved, so their core is an input. A simulation's gravity treats each
particle as its softening kernel, so each species' cusp is convolved with that kernel.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.optimize.elementwise import find_root
from scipy.spatial.transform import Rotation
from scipy.stats import norm, truncnorm

from lensutils.core.validation import check_positive, check_type, convert_float
from lensutils.mocks.particles import Particles, Species, evaluate_spline_kernel
from lensutils.mocks.table1 import REDSHIFT, HaloRow
from lensutils.physics.cosmology import compute_virial_concentration
from lensutils.physics.lens import Array
from lensutils.physics.nfw import compute_spherical_mass

_DARK_PARTICLE_MASS = 6.3e6  # Illustris-1's, in Msun
_BARYON_PARTICLE_MASS = 1.3e6
_FULL_RESOLUTION_RADIUS = 40.0  # kpc; beyond it, particle masses grow as r²
_SOFTENING_SUPPORT = 2.8  # the spline's radius, in Plummer-equivalent softening lengths


@dataclass(frozen=True)
class Debris:
    """Stripped stars: a Gaussian patch of a sphere, about the x axis of `orientation`."""

    fraction: float  # of the stellar mass
    radius: float  # kpc
    sigmas: tuple[float, float, float]  # in ln r, longitude and latitude
    orientation: Rotation


@dataclass(frozen=True)
class HaloStructure:
    """A halo's shape. With `twist=0` and `debris=()`, it is the smooth, elliptical control."""

    row: HaloRow
    stellar_axes: tuple[float, float]  # b/a and c/a
    dark_axes: tuple[float, float]  # also those of the gas
    orientation: Rotation  # from the central principal axes (a, b, c) to (x, y, z)
    twist: float  # the major axis's rotation at the virial radius, in radians
    twist_azimuth: float  # of the axis of that rotation, from b towards c
    debris: tuple[Debris, ...]
    dark_softening: float = 1.4  # kpc, Plummer-equivalent, as Enzi et al. give them
    baryon_softening: float = 0.7


def analogue_halo(
    row: HaloRow, rng: np.random.Generator, thinning: float = 1.0, softening_factor: float = 1.0
) -> Particles:
    """Draw an Illustris analogue: a triaxial, twisted halo with stellar shells and streams.

    Parameters
    ----------
    row : the masses and radii to match, such as an entry of `HALOES`.
    rng : source of all random draws.
    thinning : from 0.02 to 10⁴; multiplies the particles' masses and divides their number. The
        shape is unchanged.
    softening_factor : from 0 to 10; multiplies Illustris's softening lengths, and so sets the core.

    Returns
    -------
    The dark matter, star and gas particles within the virial radius.
    """
    check_type("row", row, HaloRow)
    check_type("rng", rng, np.random.Generator)
    thinning = convert_float("thinning", thinning, low=0.02, high=1e4)
    factor = convert_float("softening_factor", softening_factor, low=0, high=10)
    structure = draw_structure(row, rng)
    dark, baryons = factor * structure.dark_softening, factor * structure.baryon_softening
    structure = replace(structure, dark_softening=dark, baryon_softening=baryons)
    return draw_particles(structure, rng, thinning)


def draw_structure(row: HaloRow, rng: np.random.Generator) -> HaloStructure:
    """Draw a halo's axis ratios, orientation, twist and debris."""
    # Massive Illustris galaxies range from oblate to prolate (Li et al. 2018).
    triaxiality = rng.uniform()
    z_score = truncnorm.ppf(rng.uniform(), -2, 2)

    def compute_axis_ratios(flattening: float) -> tuple[float, float]:
        return float(np.sqrt(1 - triaxiality * (1 - flattening**2))), float(flattening)

    # Radial mergers leave shells at alternate ends of the major axis; streams have any orientation.
    shells = [((0.03, 0.4, 0.4), Rotation.from_euler("z", np.pi * index)) for index in range(4)]
    streams = [((0.05, 1.0, 0.05), Rotation.random(rng=rng)) for _ in range(2)]
    radii = row.stellar_radius * 2 ** np.r_[np.sort(rng.uniform(-1, 2, 4)), rng.uniform(-1, 2, 2)]
    return HaloStructure(
        row,
        stellar_axes=compute_axis_ratios(
            0.63 + 0.09 * z_score
        ),  # Weijmans et al. 2014, slow rotators
        dark_axes=compute_axis_ratios(
            0.70 + 0.09 * z_score
        ),  # Chua et al. 2019, Illustris's median
        orientation=Rotation.random(rng=rng),
        # Such galaxies and their haloes are misaligned by a median 25-30° (Velliscig et al. 2015).
        twist=float(np.radians(27.5) * abs(rng.normal()) / norm.ppf(0.75)),
        twist_azimuth=rng.uniform(0, 2 * np.pi),
        debris=tuple(
            Debris(fraction=0.005, radius=radius, sigmas=sigmas, orientation=orientation)
            for radius, (sigmas, orientation) in zip(radii, shells + streams, strict=True)
        ),
    )


def compute_enclosed_masses(row: HaloRow) -> tuple[Array, dict[Species, Array]]:
    """Return radii up to the virial radius, and each species' enclosed mass before softening."""
    r_vir = row.virial_radius
    r_half = row.stellar_radius
    radii = np.geomspace(1e-3, r_vir, 2000)
    nfw_scale = r_vir / compute_virial_concentration(row.virial_mass, REDSHIFT)
    # This puts half of the truncated Hernquist profile's mass inside the stellar radius.
    hernquist_scale = r_half * r_vir * (np.sqrt(2) - 1) / (r_vir - np.sqrt(2) * r_half)
    gas_core = 0.22 * nfw_scale  # of a β = 2/3 model (Makino, Sasaki & Suto 1998)
    nfw = compute_spherical_mass(radii / nfw_scale)
    hernquist = (radii / (radii + hernquist_scale)) ** 2
    beta_model = radii / gas_core - np.arctan(radii / gas_core)
    dark = row.dark_mass * nfw / nfw[-1]
    stars = row.stellar_mass * hernquist / hernquist[-1]
    gas = row.gas_mass * beta_model / beta_model[-1]
    dark = np.interp(radii, compute_contracted_radii(radii, dark, stars + gas), dark)
    return radii, {Species.DARK_MATTER: dark, Species.STARS: stars, Species.GAS: gas}


def compute_contracted_radii(radii: Array, dark: Array, baryons: Array) -> Array:
    r"""Return the radii of dark matter shells after adiabatic contraction by the baryons.

    Gnedin et al. 2004: $r M(\bar r)$ is conserved, with $\bar r = 0.85 R (r/R)^{0.8}$ and $R$ the
    virial radius, which is the last of `radii`. `dark` and `baryons` are enclosed masses. The
    baryons initially follow the dark matter.
    """

    def interpolate_mass(radius: Array, mass: Array) -> Array:
        return np.interp(0.85 * radii[-1] * (radius / radii[-1]) ** 0.8, radii, mass)

    def compute_residual(final: Array, initial: Array) -> Array:
        dark_mass = interpolate_mass(initial, dark)
        invariant = initial * dark_mass * (1 + baryons[-1] / dark[-1])
        return final * (dark_mass + interpolate_mass(final, baryons)) / invariant - 1

    return find_root(compute_residual, (0 * radii, 2 * radii), args=(radii,)).x


def draw_particles(
    structure: HaloStructure, rng: np.random.Generator, thinning: float = 1.0
) -> Particles:
    """Sample a halo. Structures sampled with equal generators have the same shot noise."""
    check_positive(thinning=thinning)
    radii, enclosed = compute_enclosed_masses(structure.row)
    enclosed[Species.STARS] *= 1 - sum(debris.fraction for debris in structure.debris)
    mass_factor = thinning * (1 + (radii / _FULL_RESOLUTION_RADIUS) ** 6) ** (1 / 3)
    # Each component has its own generator, so that changing one leaves the others' draws unchanged.
    seeds = np.random.SeedSequence(rng.integers(2**63)).spawn(len(enclosed) + len(structure.debris))
    generators = map(np.random.default_rng, seeds)
    components = []

    for species, mass in enclosed.items():
        is_dark = species == Species.DARK_MATTER
        particle_mass = mass_factor * (_DARK_PARTICLE_MASS if is_dark else _BARYON_PARTICLE_MASS)
        softening = structure.dark_softening if is_dark else structure.baryon_softening
        enclosed_count = cumulative_trapezoid(1 / particle_mass, mass, initial=0)
        uniforms = next(generators).random((round(enclosed_count[-1]), 6))
        position_uniforms, softening_uniforms = np.hsplit(uniforms, 2)
        points = _sample_isotropic(position_uniforms, radii, enclosed_count)
        masses = np.interp(np.linalg.norm(points, axis=1), radii, particle_mass)
        axes = np.r_[1, structure.stellar_axes if species == Species.STARS else structure.dark_axes]
        points = _orient_points(points * axes / np.cbrt(axes.prod()), structure)
        points += _sample_softening_kernel(softening_uniforms, softening)
        components.append((points, masses, np.full(len(masses), species, np.int8)))

    for debris, generator in zip(structure.debris, generators, strict=True):
        total = debris.fraction * structure.row.stellar_mass
        count = 1 + int(
            total / _BARYON_PARTICLE_MASS / np.interp(debris.radius, radii, mass_factor)
        )
        log_radius, longitude, latitude = generator.normal(0, debris.sigmas, (count, 3)).T
        points = _convert_to_cartesian(debris.radius * np.exp(log_radius), longitude, latitude)
        points = _orient_points(debris.orientation.apply(points), structure)
        points += _sample_softening_kernel(generator.random((count, 3)), structure.baryon_softening)
        masses = np.full(count, total / count)
        components.append((points, masses, np.full(count, Species.STARS, np.int8)))

    positions, masses, codes = map(np.concatenate, zip(*components, strict=True))
    return Particles(positions, masses, codes, REDSHIFT)


def _orient_points(points: Array, structure: HaloStructure) -> Array:
    """Apply the twist, which grows as ln r beyond the galaxy, and then the halo's orientation."""
    fraction = np.log1p(np.linalg.norm(points, axis=1) / structure.row.stellar_radius)
    fraction /= np.log1p(structure.row.virial_radius / structure.row.stellar_radius)
    axis = np.array([0, np.cos(structure.twist_azimuth), np.sin(structure.twist_azimuth)])
    twist = Rotation.from_rotvec(np.outer(structure.twist * fraction, axis))
    return structure.orientation.apply(twist.apply(points))


def _sample_softening_kernel(uniforms: Array, softening: float) -> Array:
    q = np.linspace(0, 1, 200)
    enclosed = cumulative_trapezoid(q**2 * evaluate_spline_kernel(q), initial=0)
    return _SOFTENING_SUPPORT * softening * _sample_isotropic(uniforms, q, enclosed)


def _sample_isotropic(uniforms: Array, radii: Array, enclosed: Array) -> Array:
    """Map (N, 3) uniform draws to points whose count within `radii` follows `enclosed`."""
    u, v, w = uniforms.T
    radius = np.interp(u * enclosed[-1], enclosed, radii)
    return _convert_to_cartesian(radius, longitude=2 * np.pi * v, latitude=np.arcsin(2 * w - 1))


def _convert_to_cartesian(radius: Array, longitude: Array, latitude: Array) -> Array:
    rho = radius * np.cos(latitude)
    return np.c_[rho * np.cos(longitude), rho * np.sin(longitude), radius * np.sin(latitude)]
