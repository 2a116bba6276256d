"""A halo's particles, and their convergence after smoothing and projection."""

from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
from astropy.cosmology import FLRW
from numpy.typing import ArrayLike
from scipy.interpolate import RectBivariateSpline

from lensutils.core.jit import jit
from lensutils.core.validation import (
    check_choice,
    check_type,
    convert_array,
    convert_float,
    convert_integer,
    convert_positive,
    set_fields,
)
from lensutils.errors import InputError
from lensutils.mocks.neighbours import compute_neighbour_distances
from lensutils.physics.cosmology import ILLUSTRIS, Geometry
from lensutils.physics.lens import Array, make_pixel_centres
from lensutils.physics.nested_maps import NestedMaps

# The kernel ends at two smoothing lengths, as in GLAMER, with which Enzi et al. traced rays.
_KERNEL_SUPPORT = 2.0
_MAX_MAP_PIXELS = 4096
_SKY_AXES = {"x": (1, 2), "y": (2, 0), "z": (0, 1)}


class Species(IntEnum):
    """The particle types, numbered as in Illustris's files."""

    GAS = 0
    DARK_MATTER = 1
    STARS = 4
    BLACK_HOLES = 5


@dataclass(frozen=True, eq=False)
class Particles:
    """A halo's particles. Indexing with a slice or a mask selects some of them.

    Parameters
    ----------
    positions : shape (N, 3), relative to the halo's centre, in physical kpc.
    masses : shape (N,), in Msun.
    species : shape (N,), the `Species` codes.
    redshift, cosmology : of the snapshot; the default cosmology is Illustris's.
    """

    positions: Array
    masses: Array
    species: np.ndarray
    redshift: float
    cosmology: FLRW = field(default_factory=lambda: ILLUSTRIS)

    def __post_init__(self) -> None:
        check_type("cosmology", self.cosmology, FLRW)
        set_fields(
            self,
            positions=convert_array("positions", self.positions, "kpc", finite=False),
            masses=convert_array("masses", self.masses, "Msun", ndim=1, finite=False),
            species=np.asarray(self.species),
            redshift=convert_float("redshift", self.redshift, low=-1e-3),  # 0, as it is rounded
        )
        if self.species.dtype.kind not in "iuf":
            raise InputError(f"`species` must hold `Species` codes, got {self.species.dtype}.")
        if self.positions.shape != (len(self), 3) or self.species.shape != (len(self),):
            raise InputError(
                f"`positions` and `species` must have the shapes ({len(self)}, 3) and "
                f"({len(self)},), got {self.positions.shape} and {self.species.shape}."
            )
        is_valid = np.isfinite(self.positions).all(axis=1) & np.isfinite(self.masses)
        if invalid_count := np.sum(~is_valid | (self.masses < 0)):
            raise InputError(
                f"{invalid_count} particles have NaN or infinite `positions` or `masses`, "
                "or negative `masses`."
            )

    def __len__(self) -> int:
        return len(self.masses)

    def __getitem__(self, selection: slice | np.ndarray) -> "Particles":
        names = "positions", "masses", "species"
        return replace(self, **{name: getattr(self, name)[selection] for name in names})

    def half_mass_radius(self) -> float:
        """Return the radius of the central sphere that holds half of the mass, in kpc."""
        radii = np.linalg.norm(self.positions, axis=1)
        return float(np.quantile(radii, 0.5, weights=self.masses, method="inverted_cdf"))

    def sum_mass(self, species: Species) -> float:
        """Sum the masses of one particle type.

        Parameters
        ----------
        species : the particle type.

        Returns
        -------
        The total mass, in Msun.
        """
        check_choice("species", species, map(int, Species))
        return float(self.masses[self.species == species].sum())


def evaluate_spline_kernel(q: ArrayLike) -> Array:
    r"""Return the cubic B-spline of unit mass, $\frac{16}{\pi}[(1-q)_+^3 - 4(½-q)_+^3]$."""
    q = np.asarray(q)
    return 16 / np.pi * (np.maximum(1 - q, 0) ** 3 - 4 * np.maximum(0.5 - q, 0) ** 3)


def smoothing_lengths(particles: Particles, neighbours: int = 64) -> Array:
    """Compute each particle's distance to its n-th nearest neighbour of the same species.

    Black holes, and any species with too few particles, count neighbours of every species.

    Parameters
    ----------
    particles : the halo.
    neighbours : n, the number of neighbours.

    Returns
    -------
    One smoothing length for each particle, in kpc.
    """
    check_type("particles", particles, Particles)
    neighbours = convert_integer("neighbours", neighbours, low=1)
    if len(particles) <= neighbours:
        raise InputError(f"{len(particles)} particles are too few for `neighbours={neighbours}`.")
    lengths = np.empty(len(particles))
    for species in np.unique(particles.species):
        mask = particles.species == species
        if species == Species.BLACK_HOLES or mask.sum() <= neighbours:
            lengths[mask] = compute_neighbour_distances(particles.positions, neighbours, mask)[mask]
        else:
            lengths[mask] = compute_neighbour_distances(particles.positions[mask], neighbours)
    return lengths


def project(
    particles: Particles,
    geometry: Geometry,
    lengths: Array,
    axis: str = "z",
    pixels: int = 160,
    pixel_scale: float = 0.04,
) -> NestedMaps:
    r"""Project particles to $\kappa = \sum_i m_i \int W(|r - r_i|, h_i) dz / \Sigma_\mathrm{crit}$.

    Parameters
    ----------
    particles : the halo.
    geometry : the lens and source redshifts.
    lengths : each particle's smoothing length $h$, in kpc. The kernel ends at $2h$.
    axis : the line of sight. For "x", "y" or "z", the sky's (x, y) are the halo's (y, z), (z, x)
        or (x, y).
    pixels, pixel_scale : the width of the finest grid in pixels, and its pixel's in arcsec.

    Returns
    -------
    The convergence on nested grids, the coarsest of which holds every particle.
    """
    pixels = convert_integer("pixels", pixels, 16, _MAX_MAP_PIXELS)
    pixel_scale = convert_positive("pixel_scale", pixel_scale, "arcsec")
    x, y, support, weights = _convert_to_sky(particles, geometry, lengths, axis)
    half_width = np.max(np.maximum(abs(x), abs(y)) + support)
    sizes, scales = zip(*NestedMaps.compute_layout(pixels, pixel_scale, half_width), strict=True)
    maps = [
        np.maximum(_compute_surface_density(x, y, support, weights, size, scale), 0)
        for size, scale in zip(sizes, scales, strict=True)
    ]
    return NestedMaps(tuple(maps), scales)


def draw_shot_noise(
    particles: Particles,
    geometry: Geometry,
    lengths: Array,
    rng: np.random.Generator,
    axis: str = "z",
    pixels: int = 160,
    pixel_scale: float = 0.04,
) -> Array:
    """Draw a realisation of the particles' shot noise in the finest map of `project`.

    It is one random half of the particles minus the other, which has the same covariance.
    """
    x, y, support, weights = _convert_to_sky(particles, geometry, lengths, axis)
    signs = rng.choice([-1.0, 1.0], len(particles))
    return _compute_surface_density(x, y, support, signs * weights, pixels, pixel_scale)


def _convert_to_sky(
    particles: Particles, geometry: Geometry, lengths: Array, axis: str
) -> tuple[Array, Array, Array, Array]:
    """Return x, y and the kernel radii in arcsec, and the masses over the critical density."""
    check_choice("axis", axis, _SKY_AXES)
    check_type("particles", particles, Particles)
    check_type("geometry", geometry, Geometry)
    if not len(particles):
        raise InputError("`particles` is empty.")
    lengths = convert_array("lengths", lengths, "kpc", finite=False)
    if lengths.shape != (len(particles),):
        raise InputError(f"`lengths` must have shape ({len(particles)},), got {lengths.shape}.")
    if (invalid := lengths[~np.isfinite(lengths) | (lengths < 0)]).size:
        raise InputError(f"`lengths` must be finite and not negative, got {invalid[0]:g}.")
    x, y = (particles.positions[:, i] / geometry.kpc_per_arcsec for i in _SKY_AXES[axis])
    support = _KERNEL_SUPPORT * lengths / geometry.kpc_per_arcsec
    return x, y, support, particles.masses / geometry.critical_density


def _compute_surface_density(
    x: Array, y: Array, support: Array, weights: Array, size: int, scale: float
) -> Array:
    """Return the weight per arcsec² on a centred grid of `size` pixels of `scale` arcsec."""
    # Wide kernels are drawn on coarser grids and interpolated, so that none spans over 32 pixels.
    octave_count = 1 + int(np.log2(max(support.max() / scale / 8, 1)))
    grids = np.zeros((octave_count, size + 8, size + 8))
    _deposit_kernels(x, y, support, weights, size, scale, _COLUMN_DENSITY, grids)
    centres = make_pixel_centres(size)
    total = grids[0, 4:-4, 4:-4].copy()
    for octave in range(1, octave_count):
        stride = 2**octave
        nodes = make_pixel_centres(size // stride + 8, stride)
        grid = grids[octave, : len(nodes), : len(nodes)]
        total += RectBivariateSpline(nodes, nodes, grid / stride**2)(centres, centres)
    return total / scale**2


def _tabulate_column_density(bin_count: int = 4096) -> Array:
    """Return the kernel's line-of-sight integral in equal bins of R² from 0 to 1, and a final 0."""
    depth = (np.arange(64) + 0.5) / 64
    radius = np.sqrt((np.arange(bin_count) + 0.5) / bin_count)
    return np.append(2 * evaluate_spline_kernel(np.hypot(radius[:, None], depth)).mean(axis=1), 0)


_COLUMN_DENSITY = _tabulate_column_density()


@jit(error_model="numpy", fastmath={"contract"})
def _deposit_kernels(
    x: Array,
    y: Array,
    support: Array,
    weights: Array,
    size: int,
    scale: float,
    table: Array,
    grids: Array,
) -> None:
    """Add each kernel's samples to its octave's grid, scaled so that they sum to its weight."""
    stamp = np.empty((34, 34))
    x_squared = np.empty(34)  # in bins of `table`
    bin_count = len(table) - 1
    for i in range(len(x)):
        if max(abs(x[i]), abs(y[i])) >= (size / 2 + 2) * scale + support[i]:
            continue
        octave = 0
        pixels_per_arcsec = 1 / scale
        while support[i] * pixels_per_arcsec >= 16 and octave < len(grids) - 1:
            octave += 1
            pixels_per_arcsec /= 2
        node_count = (size >> octave) + 8
        radius = max(support[i] * pixels_per_arcsec, 1.5)  # a narrower one could miss every pixel
        column = x[i] * pixels_per_arcsec + (node_count - 1) / 2
        row = y[i] * pixels_per_arcsec + (node_count - 1) / 2
        left = int(np.ceil(column - radius))
        bottom = int(np.ceil(row - radius))
        width = int(np.ceil(column + radius)) - left
        height = int(np.ceil(row + radius)) - bottom
        bins_per_pixel2 = bin_count / radius**2
        total = 0.0
        # Unsigned indices avoid Numba's test for a negative index on each read.
        for k in range(np.uint64(width)):
            x_squared[k] = (left + np.int64(k) - column) ** 2 * bins_per_pixel2
        for j in range(np.uint64(height)):
            y_squared = (bottom + np.int64(j) - row) ** 2 * bins_per_pixel2
            row_sum = 0.0
            for k in range(np.uint64(width)):
                value = table[np.uint32(min(int(y_squared + x_squared[k]), bin_count))]
                stamp[j, k] = value
                row_sum += value
            total += row_sum
        factor = weights[i] / total
        for j in range(max(0, -bottom), min(height, node_count - bottom)):
            for k in range(max(0, -left), min(width, node_count - left)):
                index = octave, np.uint64(bottom + j), np.uint64(left + k)
                grids[index] += factor * stamp[np.uint64(j), np.uint64(k)]
