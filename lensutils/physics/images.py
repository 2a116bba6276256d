"""Images of a point source, their delays, and critical curves, for any lens."""

from dataclasses import dataclass

import numpy as np
from contourpy import contour_generator
from numpy.typing import ArrayLike, NDArray

from lensutils.core.validation import check_type, convert_float, convert_integer, convert_positive
from lensutils.errors import InputError
from lensutils.physics.lens import Array, Lens, as_points

_STEP = 1e-6  # arcsec, for finite differences of the deflection
_MAX_TILE_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class Images:
    """The images of a point source, in order of arrival.

    Parameters
    ----------
    x, y : positions, in arcsec.
    magnification : signed magnifications.
    fermat : Fermat potentials, in arcsec².
    kind : "minimum", "saddle" or "maximum" of the arrival time.
    """

    x: Array
    y: Array
    magnification: Array
    fermat: Array
    kind: NDArray[np.str_]

    def __len__(self) -> int:
        return len(self.x)

    def without_central(self) -> "Images":
        """Return the minima and saddles; a central image is too faint for a measured delay."""
        return Images(*(column[self.kind != "maximum"] for column in vars(self).values()))

    def delays(self, days_per_arcsec2: float) -> Array:
        r"""Compute the time delays.

        Parameters
        ----------
        days_per_arcsec2 : $D_{\Delta t}/c$, in days/arcsec², as `Geometry` gives it.

        Returns
        -------
        The delay of each image after the first, in days.
        """
        scale = convert_positive("days_per_arcsec2", days_per_arcsec2, "day / arcsec2")
        return scale * (self.fermat - self.fermat[:1])


@dataclass(frozen=True, eq=False)
class CriticalCurve:
    """A curve of infinite magnification, and its caustic.

    Parameters
    ----------
    x, y : points of the curve in the image plane, in arcsec.
    caustic_x, caustic_y : the same points in the source plane, in arcsec.
    """

    x: Array
    y: Array
    caustic_x: Array
    caustic_y: Array


def _compute_jacobian(lens: Lens, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array, Array]:
    r"""Return the trace and determinant of $A = \partial\beta/\partial\theta$, and A[i, j, ...]."""
    x, y = as_points(x, y)
    # One call, so that the lens's quadrature error is the same in both terms of a difference.
    stencil_x = np.stack([x + _STEP, x, x - _STEP, x])
    stencil_y = np.stack([y, y + _STEP, y, y - _STEP])
    beta = np.array(lens.trace(stencil_x, stencil_y))
    a = (beta[:, :2] - beta[:, 2:]) / (2 * _STEP)
    return a[0, 0] + a[1, 1], a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0], a


def compute_magnification(lens: Lens, x: ArrayLike, y: ArrayLike) -> Array:
    r"""Return $\mu = 1/\det A$, negative at saddles."""
    _, det, _ = _compute_jacobian(lens, x, y)
    return 1 / det


def compute_fermat_potential(
    lens: Lens, x: ArrayLike, y: ArrayLike, source_x: ArrayLike, source_y: ArrayLike
) -> Array:
    r"""Return $\tau = |\theta - \beta|^2/2 - \psi(\theta)$, in arcsec²."""
    distance_squared = np.subtract(x, source_x) ** 2 + np.subtract(y, source_y) ** 2
    return distance_squared / 2 - lens.potential(x, y)


def _compute_residual(lens: Lens, z: np.ndarray, source: complex) -> np.ndarray:
    """Return the source-plane offset of rays from `source`. Positions are x + iy."""
    beta_x, beta_y = lens.trace(z.real, z.imag)
    return beta_x + 1j * beta_y - source


def _find_candidates(lens: Lens, source: complex, extent: float) -> tuple[np.ndarray, float]:
    """Return the centres and the width of small tiles whose triangles cover the source.

    Every tile that maps near the source is subdivided, which separates image pairs at a fold.
    """
    # Starting off centre keeps vertices away from a singular centre and from symmetry axes.
    origin = np.array([-extent * (1.0011 + 1.0017j)])
    width = 2.003 * extent
    for divisions in 48, 4, 4, 4, 4:
        width /= divisions
        ticks = width * np.arange(divisions + 1)
        z = origin[:, None, None] + ticks + 1j * ticks[:, None]
        residual = _compute_residual(lens, z, source)
        lower = residual[:, :-1]
        upper = residual[:, 1:]
        corners = np.stack([lower[..., :-1], lower[..., 1:], upper[..., 1:], upper[..., :-1]])
        centre = corners.mean(axis=0)
        is_near = np.abs(centre) <= 1.5 * np.abs(corners - centre).max(axis=0)
        origin = z[:, :-1, :-1][is_near]
        corners = corners[:, is_near]
        if len(origin) > _MAX_TILE_COUNT:
            raise InputError(
                f"The source at ({source.real:g}, {source.imag:g}) lies on a caustic: "
                "its images merge into a ring."
            )
        if not len(origin):
            break
    triangles = corners[[[0, 1, 2], [0, 2, 3]]]
    cross = (triangles.conj() * np.roll(triangles, 1, axis=1)).imag
    covers_source = ((cross >= 0).all(axis=1) | (cross <= 0).all(axis=1)).any(axis=0)
    return origin[covers_source] + width * (0.5 + 0.5j), width


def find_images(lens: Lens, source_x: float, source_y: float, extent: float = 3.0) -> Images:
    r"""Solve the lens equation $\beta = \theta - \alpha(\theta)$ for a point source.

    Images closer than extent/5000 to each other, or to a singular centre, may be missed.

    Parameters
    ----------
    lens : any lens.
    source_x, source_y : source position, in arcsec.
    extent : half-width of the searched square about the origin, in arcsec.

    Returns
    -------
    The images, in order of arrival.
    """
    check_type("lens", lens, Lens)
    source_x = convert_float("source_x", source_x, "arcsec")
    source_y = convert_float("source_y", source_y, "arcsec")
    source = complex(source_x, source_y)
    extent = convert_positive("extent", extent, "arcsec")
    z, width = _find_candidates(lens, source, extent)
    if not len(z):
        return Images(z.real, z.imag, z.real, z.real, np.array([], str))
    for _ in range(20):
        residual = _compute_residual(lens, z, source)
        if np.abs(residual).max() < 1e-12:
            break
        _, det, a = _compute_jacobian(lens, z.real, z.imag)
        step = (a[1, 1] - 1j * a[1, 0]) * residual.real + (1j * a[0, 0] - a[0, 1]) * residual.imag
        step /= det
        # The step limit keeps a candidate at a singular centre, which diverges, inside the field.
        z = z - step / np.maximum(1, np.abs(step) / (4 * width))
    # A lens computed by quadrature may differ by 1e-8 from one call to the next.
    is_solved = np.abs(_compute_residual(lens, z, source)) < 1e-6
    is_duplicate = np.tril((np.abs(z[:, None] - z) < width / 10) & is_solved, -1).any(axis=1)
    trace, det, _ = _compute_jacobian(lens, z.real, z.imag)
    fermat = compute_fermat_potential(lens, z.real, z.imag, source_x, source_y)
    kind = np.select([det < 0, trace > 0], ["saddle", "minimum"], "maximum")
    order = np.argsort(fermat)
    order = order[(is_solved & ~is_duplicate)[order]]
    return Images(z.real[order], z.imag[order], 1 / det[order], fermat[order], kind[order])


def critical_curves(lens: Lens, extent: float = 3.0, samples: int = 200) -> list[CriticalCurve]:
    r"""Find the contours of $\det A = 0$ on a grid.

    Parameters
    ----------
    lens : any lens.
    extent : half-width of the searched square about the origin, in arcsec.
    samples : number of grid points along each axis.

    Returns
    -------
    The curves with their caustics, longest first.
    """
    check_type("lens", lens, Lens)
    extent = convert_positive("extent", extent, "arcsec")
    axis = np.linspace(-extent, extent, convert_integer("samples", samples, 2))
    x, y = np.meshgrid(axis, axis)
    _, det, _ = _compute_jacobian(lens, x, y)
    lines = contour_generator(x, y, det, line_type="Separate").lines(0)
    curves = sorted((np.asarray(line).T for line in lines), key=np.size, reverse=True)
    return [CriticalCurve(x, y, *lens.trace(x, y)) for x, y in curves]
