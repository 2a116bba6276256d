"""A lens from a map of its convergence."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike
from scipy import ndimage, signal
from scipy.interpolate import RectBivariateSpline
from scipy.optimize import brentq
from scipy.special import gamma

from lensutils.core.validation import (
    check_type,
    convert_array,
    convert_fields,
    convert_float,
    convert_positive,
)
from lensutils.errors import InputError
from lensutils.physics.lens import Array, Lens, as_points, make_pixel_centres

# A pixel's distance from itself that makes the lattice sum of ln r accurate to fourth order.
_SELF_DISTANCE = 2 * np.sqrt(np.pi) / gamma(0.25) ** 2
# In half-diagonals. The multipole series beyond the tables has an error below 1.3**-48.
_TABLE_EXTENT = 1.3
_MULTIPOLE_COUNT = 48


@dataclass(frozen=True, eq=False)
class MassMap(Lens):
    r"""$\psi(\theta) = \frac{1}{\pi} \int \kappa(\theta') \ln|\theta - \theta'| d^2\theta'$.

    There is no mass outside the map, but rays may pass anywhere. Nearby rays interpolate an FFT
    convolution with splines, and distant ones use a multipole series.

    Parameters
    ----------
    kappa : convergence as [row, column], sampling a smooth field at the pixel centres.
    pixel_scale : pixel size, in arcsec.
    x0, y0 : position of the array's centre, in arcsec.
    """

    kappa: Array
    pixel_scale: float
    x0: float = 0.0
    y0: float = 0.0

    def __post_init__(self) -> None:
        kappa = np.array(convert_array("kappa", self.kappa, finite=False))
        if kappa.ndim != 2 or min(kappa.shape) < 4:
            raise InputError(f"`kappa` must be 2-D and at least 4×4, got shape {kappa.shape}.")
        if invalid_count := np.count_nonzero(~np.isfinite(kappa)):
            raise InputError(f"`kappa` has {invalid_count} NaN or infinite pixels.")
        convert_fields(self, convert_positive, pixel_scale="arcsec")
        convert_fields(self, x0="arcsec", y0="arcsec")
        kappa.flags.writeable = False  # the cached tables depend on it
        object.__setattr__(self, "kappa", kappa)

    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        z, far = self._to_pixel_frame(x, y)
        alpha_x = _evaluate_spline(self._tables["alpha_x"], z)
        alpha_y = _evaluate_spline(self._tables["alpha_y"], z)
        if far.any():
            series = np.conj(polyval(self._half_diagonal / z[far], self._moments) / z[far])
            alpha_x[far] = series.real
            alpha_y[far] = series.imag
        return alpha_x * self.pixel_scale, alpha_y * self.pixel_scale

    def potential(self, x: ArrayLike, y: ArrayLike) -> Array:
        z, far = self._to_pixel_frame(x, y)
        psi = _evaluate_spline(self._tables["psi"], z)
        if far.any():
            terms = np.r_[0, self._moments[1:] / np.arange(1, _MULTIPOLE_COUNT)]
            monopole = self._moments[0] * np.log(z[far])
            psi[far] = (monopole - polyval(self._half_diagonal / z[far], terms)).real
        return psi * self.pixel_scale**2

    def convergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        z, _ = self._to_pixel_frame(x, y)
        height, width = self.kappa.shape
        outside = (abs(z.real) > width / 2) | (abs(z.imag) > height / 2)
        return np.where(outside, 0.0, _evaluate_spline(_fit_spline(self.kappa), z))

    def centred_on_peak(self) -> "MassMap":
        """Return the map translated so that the centroid of its peak 3×3 pixels is the origin."""
        row, column = np.unravel_index(self.kappa.argmax(), self.kappa.shape)
        patch = np.s_[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
        weights = self.kappa[patch] - self.kappa[patch].min()
        peak = np.average(self._positions[patch], weights=weights if weights.any() else None)
        return replace(self, x0=-peak.real * self.pixel_scale, y0=-peak.imag * self.pixel_scale)

    def truncation_shear(self, x: float = 0.0, y: float = 0.0) -> float:
        r"""Estimate the spurious shear caused by the mass that is missing beyond the map's edge.

        The convergence is extrapolated as $1/r$ from its value on the edge.

        Parameters
        ----------
        x, y : the lens centre, in arcsec.

        Returns
        -------
        The modulus of the shear, $|\frac{1}{\pi} \oint \kappa_\mathrm{edge} e^{2i\phi} d\phi|$.
        """
        x = convert_float("x", x, "arcsec")
        y = convert_float("y", y, "arcsec")
        centre = complex(self._to_pixel_frame(x, y)[0])
        height, width = self.kappa.shape
        if abs(centre.real) >= (width - 1) / 2 or abs(centre.imag) >= (height - 1) / 2:
            raise InputError(f"The lens centre (`x={x:g}`, `y={y:g}`) is not inside the map.")
        rays = np.exp(2j * np.pi * (np.arange(1440) + 0.5) / 1440)
        x_edge_distance = (np.sign(rays.real) * (width - 1) / 2 - centre.real) / rays.real
        y_edge_distance = (np.sign(rays.imag) * (height - 1) / 2 - centre.imag) / rays.imag
        edge = centre + np.minimum(x_edge_distance, y_edge_distance) * rays
        return float(abs(2 * np.mean(_evaluate_spline(_fit_spline(self.kappa), edge) * rays**2)))

    def _to_pixel_frame(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return x + iy in pixels from the array's centre, and a mask of points off the tables."""
        x, y = as_points(x, y)
        z = np.asarray((x - self.x0 + 1j * (y - self.y0)) / self.pixel_scale)
        return z, np.asarray(abs(z) > _TABLE_EXTENT * self._half_diagonal)

    @property
    def _half_diagonal(self) -> float:
        return float(np.hypot(*self.kappa.shape)) / 2

    @property
    def _positions(self) -> np.ndarray:
        rows, columns = map(make_pixel_centres, self.kappa.shape)
        return columns + 1j * rows[:, None]

    @cached_property
    def _tables(self) -> dict[str, Array]:
        """Spline coefficients of the potential and its gradient, in pixel units."""
        # The 12 extra pixels keep the splines' boundary conditions away from the rays.
        shape = self.kappa.shape
        sizes = [n + 2 * int(_TABLE_EXTENT * self._half_diagonal - n / 2 + 12) for n in shape]
        dy, dx = (make_pixel_centres(n + m - 1) for n, m in zip(shape, sizes, strict=True))
        green = np.log(np.maximum(np.hypot(dx, dy[:, None]), _SELF_DISTANCE)) / np.pi
        psi = signal.fftconvolve(green, self.kappa, mode="valid")
        rows, columns = map(make_pixel_centres, sizes)
        spline = RectBivariateSpline(rows, columns, psi, kx=5, ky=5)  # SciPy's x indexes rows
        alpha_x = _fit_spline(spline(rows, columns, dy=1))
        alpha_y = _fit_spline(spline(rows, columns, dx=1))
        return {"psi": _fit_spline(psi), "alpha_x": alpha_x, "alpha_y": alpha_y}

    @cached_property
    def _moments(self) -> np.ndarray:
        r"""$\sum \kappa (z/R)^n / \pi$, with R the half-diagonal."""
        term = self.kappa / np.pi + 0j
        ratio = self._positions / self._half_diagonal
        moments = []
        for _ in range(_MULTIPOLE_COUNT):
            moments.append(term.sum())
            term *= ratio
        return np.array(moments)


def _fit_spline(samples: Array) -> Array:
    return ndimage.spline_filter(samples, mode="mirror")


def _evaluate_spline(table: Array, z: np.ndarray) -> Array:
    """Evaluate a cubic spline at x + iy pixels from its centre."""
    height, width = table.shape
    indices = np.nan_to_num([z.imag.ravel() + (height - 1) / 2, z.real.ravel() + (width - 1) / 2])
    values = ndimage.map_coordinates(table, indices, mode="mirror", prefilter=False)
    return np.where(np.isfinite(z), values.reshape(z.shape), np.nan)


def circular_einstein_radius(
    lens: Lens, x0: float = 0.0, y0: float = 0.0, smallest: float = 0.01, largest: float = 100.0
) -> float:
    r"""Find the outermost circle with $\bar\kappa = \langle\alpha_r\rangle / r = 1$.

    Parameters
    ----------
    lens : any lens.
    x0, y0 : centre of the circle, in arcsec.
    smallest, largest : limits of the search in radius, in arcsec.

    Returns
    -------
    The radius, in arcsec.
    """
    check_type("lens", lens, Lens)
    x0 = convert_float("x0", x0, "arcsec")
    y0 = convert_float("y0", y0, "arcsec")
    smallest = convert_positive("smallest", smallest, "arcsec")
    largest = convert_float("largest", largest, "arcsec", smallest, bounds="()")
    angles = 2 * np.pi * (np.arange(128) + 0.5) / 128
    cos = np.cos(angles)
    sin = np.sin(angles)

    def compute_mean_convergence(radius: Array | float) -> Array:
        alpha_x, alpha_y = lens.deflection(x0 + np.outer(radius, cos), y0 + np.outer(radius, sin))
        return np.mean(alpha_x * cos + alpha_y * sin, axis=1) / radius

    radii = np.geomspace(smallest, largest, 100)
    means = compute_mean_convergence(radii)
    if means[-1] >= 1:
        raise InputError(
            f"The mean convergence is still {means[-1]:.2g} at a radius of {largest:g}″, "
            "where it must be below 1; check the units."
        )
    if not np.any(means >= 1):
        raise InputError(
            f"This mass does not lens: its mean convergence about ({x0:g}, {y0:g}) "
            f"reaches {means.max():.2g}, and multiple images need 1."
        )
    last = np.flatnonzero(means >= 1)[-1]
    return brentq(lambda r: compute_mean_convergence(r)[0] - 1, radii[last], radii[last + 1])
