"""The interface of all lenses, their sum, and helpers for coordinates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lensutils.core.validation import convert_array
from lensutils.errors import InputError

Array = NDArray[np.float64]
_UNITLESS_TYPES = {np.ndarray, float, int, np.float64}  # exact types: a quantity is an ndarray too


def as_points(x: ArrayLike, y: ArrayLike, dtype: type = float) -> tuple[Array, Array]:
    """Convert coordinates to arrays of one shape.

    Parameters
    ----------
    x, y : scalars or arrays that broadcast together, in arcsec or as astropy quantities.
    dtype : floating-point type of the result.

    Returns
    -------
    The broadcast x and y, in arcsec.
    """
    x, y = convert_coordinates(x, y, dtype)
    if x.shape != y.shape:
        try:
            x, y = np.broadcast_arrays(x, y)
        except ValueError:
            raise InputError(
                f"`x` and `y` must broadcast together, got shapes {x.shape} and {y.shape}."
            ) from None
    return x, y


def convert_coordinates(x: ArrayLike, y: ArrayLike, dtype: type = float) -> tuple[Array, Array]:
    """Return coordinates as arrays in arcsec, without broadcasting them."""
    if type(x) not in _UNITLESS_TYPES or type(y) not in _UNITLESS_TYPES:
        x = convert_array("x", x, "arcsec", finite=False)
        y = convert_array("y", y, "arcsec", finite=False)
    return np.asarray(x, dtype), np.asarray(y, dtype)


def make_pixel_centres(pixel_count: int, pixel_scale: float = 1.0) -> Array:
    """Return the pixel coordinates along one axis, with the origin at its centre."""
    return (np.arange(pixel_count, dtype=float) - (pixel_count - 1) / 2) * pixel_scale


def make_circle(radius: float = 1.0) -> np.ndarray:
    """Return 64 evenly spaced points on a circle, as x + iy, for azimuthal averages."""
    return radius * np.exp(2j * np.pi * np.arange(64) / 64)


class Lens(ABC):
    """A thin lens. Lenses in one plane add with `+`."""

    @abstractmethod
    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        r"""Compute the deflection $\alpha = \nabla\psi$.

        Parameters
        ----------
        x, y : positions, in arcsec.

        Returns
        -------
        Its x and y components, in arcsec.
        """

    @abstractmethod
    def convergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        r"""Compute the convergence $\kappa = \nabla^2\psi / 2$.

        Parameters
        ----------
        x, y : positions, in arcsec.

        Returns
        -------
        The surface density over the critical density.
        """

    @abstractmethod
    def potential(self, x: ArrayLike, y: ArrayLike) -> Array:
        r"""Compute the lensing potential $\psi$.

        Parameters
        ----------
        x, y : positions, in arcsec.

        Returns
        -------
        The potential in arcsec², up to a constant.
        """

    def trace(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        r"""Trace rays to the source plane, $\beta = \theta - \alpha$.

        Parameters
        ----------
        x, y : image-plane positions, in arcsec.

        Returns
        -------
        The source-plane x and y, in arcsec.
        """
        x, y = convert_coordinates(x, y)
        alpha_x, alpha_y = self.deflection(x, y)
        return x - alpha_x, y - alpha_y

    def __add__(self, other: "Lens") -> "LensSum":
        if not isinstance(other, Lens):
            return NotImplemented
        return LensSum((self, other))


@dataclass(frozen=True)
class LensSum(Lens):
    """The sum of lenses in one plane.

    Parameters
    ----------
    parts : the lenses to add.
    """

    parts: tuple[Lens, ...]

    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        parts_x, parts_y = zip(*(part.deflection(x, y) for part in self.parts), strict=True)
        return reduce(np.add, parts_x), reduce(np.add, parts_y)

    def convergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        return np.sum([part.convergence(x, y) for part in self.parts], axis=0)

    def potential(self, x: ArrayLike, y: ArrayLike) -> Array:
        return np.sum([part.potential(x, y) for part in self.parts], axis=0)
