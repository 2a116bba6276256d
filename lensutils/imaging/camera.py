"""Rendering for surveys with a Gaussian PSF, where every step is a product of small matrices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import ndtr

from lensutils.core.banded import BandedMatrix
from lensutils.core.jit import jit
from lensutils.errors import InputError
from lensutils.physics.lens import Array, Lens


@dataclass(frozen=True)
class Camera:
    """A square detector, with a grid of rays that extends beyond it by the PSF's width.

    Deflections are computed on a coarser grid of nodes and interpolated by cubic splines.

    Parameters
    ----------
    pixel_count, ray_count, node_count : the size of each grid along one axis.
    pixel_scale, fwhm : the widths of a pixel and of the Gaussian PSF, in arcsec.
    central_refinement : the mean spacing of rays and nodes over their spacing at the centre.
    cusp_radius : rays this close to the host's centre, where no spline is accurate, are traced
        exactly; in arcsec along each axis.
    field_half_width : subhaloes are summed only this far from the axes, in arcsec. The faint rays
        beyond take the subhaloes' deflection at that edge.
    """

    pixel_count: int
    pixel_scale: float
    fwhm: float
    ray_count: int
    node_count: int
    central_refinement: float = 1.0
    cusp_radius: float = 0.0
    field_half_width: float = np.inf

    @property
    def ray_spacing(self) -> float:
        """The distance between adjacent rays at the centre, in arcsec."""
        return 2 * self._half_width / self.central_refinement / self.ray_count

    @property
    def blur_variance(self) -> float:
        """The variance that the pixel and the PSF add along each axis, in pixels²."""
        return 1 / 12 + (self.fwhm / self.pixel_scale) ** 2 / (8 * np.log(2))

    @cached_property
    def node_grid(self) -> Array:
        """x and y of the nodes, in arcsec, with shape (2, node_count, node_count)."""
        axis = self._map_to_sky(np.linspace(-1, 1, self.node_count))
        return np.array(np.meshgrid(axis, axis))

    @cached_property
    def field_grid(self) -> Array:
        """The part of `node_grid` within `field_half_width`."""
        inside = np.abs(self.node_grid[0, 0]) < self.field_half_width
        return np.ascontiguousarray(self.node_grid[:, inside][:, :, inside])

    @cached_property
    def ray_grid(self) -> np.ndarray:
        """x and y of the rays, in arcsec, with shape (2, ray_count, ray_count)."""
        axis = self._map_to_sky(self._ray_coordinates)
        return np.array(np.meshgrid(axis, axis), np.float32)

    def trace_rays(
        self, host: Lens, perturbation: Array, centre: tuple[float, float]
    ) -> np.ndarray:
        """Trace `ray_grid` to the source plane.

        Parameters
        ----------
        host : the smooth lens.
        perturbation : an additional deflection on `field_grid`, in arcsec.
        centre : x and y of the host, in arcsec.

        Returns
        -------
        The source-plane positions, in arcsec, with the shape of `ray_grid`.
        """
        if perturbation.shape != self.field_grid.shape:
            raise InputError(
                f"`perturbation` must have shape {self.field_grid.shape}, got {perturbation.shape}."
            )
        nodes = _add_perturbation(*host.deflection(*self.node_grid), perturbation)
        deflection = self._spline.transform(nodes)
        if self.cusp_radius:
            limits = np.add.outer(centre, [-self.cusp_radius, self.cusp_radius])
            index_ranges = np.searchsorted(self.ray_grid[0, 0], limits)
            columns, rows = (slice(start, stop) for start, stop in index_ranges)
            exact = host.deflection(*self.ray_grid[:, rows, columns])
            spline = self._spline.matrix
            nodes = _add_perturbation(*self._zero_deflection, perturbation)
            subhaloes = spline[rows] @ nodes @ spline[columns].T
            deflection[:, rows, columns] = exact + subhaloes
        return np.subtract(self.ray_grid, deflection, out=deflection)

    def integrate_brightness(self, brightness: Array) -> np.ndarray:
        """Convolve with the PSF and integrate over the pixels.

        Parameters
        ----------
        brightness : the values on `ray_grid`, in flux per arcsec².

        Returns
        -------
        The flux in each pixel.
        """
        return self._psf.transform(brightness)

    @property
    def _half_width(self) -> float:
        return self.pixel_count * self.pixel_scale / 2 + 1.2 * self.fwhm

    @property
    def _ray_coordinates(self) -> Array:
        return (2 * np.arange(self.ray_count) + 1) / self.ray_count - 1

    def _map_to_sky(self, u: Array) -> Array:
        """Convert a uniform coordinate `u` in [-1, 1] to arcsec."""
        refinement = self.central_refinement
        return self._half_width * (u + (refinement - 1) * u**7) / refinement

    @cached_property
    def _zero_deflection(self) -> Array:
        return np.zeros_like(self.node_grid)

    @cached_property
    def _spline(self) -> BandedMatrix:
        spline = CubicSpline(np.linspace(-1, 1, self.node_count), np.eye(self.node_count))
        return BandedMatrix(spline(self._ray_coordinates))

    @cached_property
    def _psf(self) -> BandedMatrix:
        """Each ray's width, times the fraction of its light that falls in each row of pixels."""
        u = self._ray_coordinates
        widths = self.ray_spacing * (1 + 7 * (self.central_refinement - 1) * u**6)
        edges = (np.arange(self.pixel_count + 1) - self.pixel_count / 2) * self.pixel_scale
        sigma = self.fwhm / np.sqrt(8 * np.log(2))
        cumulative = ndtr((edges[:, None] - self._map_to_sky(u)) / sigma)
        return BandedMatrix(np.diff(cumulative, axis=0) * widths)


@jit(fastmath=False)
def _add_perturbation(alpha_x: Array, alpha_y: Array, perturbation: Array) -> np.ndarray:
    """Return the float32 sum, in which nodes beyond `perturbation` take the value at its edge."""
    size = len(alpha_x)
    inner_size = perturbation.shape[1]
    margin = (size - inner_size) // 2
    total = np.empty((2, size, size), np.float32)
    for axis in range(2):
        alpha = alpha_y if axis else alpha_x
        for i in range(size):
            row = perturbation[axis, min(max(i - margin, 0), inner_size - 1)]
            for j in range(margin):
                total[axis, i, j] = alpha[i, j] + row[0]
                total[axis, i, -1 - j] = alpha[i, -1 - j] + row[-1]
            for j in range(inner_size):
                total[axis, i, np.uint64(j + margin)] = alpha[i, np.uint64(j + margin)] + row[j]
    return total
