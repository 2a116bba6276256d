"""Surface brightness profiles, in flux per arcsec²."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import map_coordinates, spline_filter
from scipy.special import gamma, gammaincc, gammaincinv

from lensutils.core.validation import (
    check_range,
    convert_array,
    convert_fields,
    convert_float,
    convert_positive,
    convert_quantity,
    get_unit,
)
from lensutils.errors import InputError
from lensutils.physics.lens import Array, as_points


class Light(ABC):
    """A surface brightness distribution. Instances add with `+`, and scale with `*`."""

    __array_ufunc__ = None  # makes NumPy scalars defer to __rmul__

    @abstractmethod
    def brightness(self, x: ArrayLike, y: ArrayLike) -> Array:
        """Compute the surface brightness.

        Parameters
        ----------
        x, y : positions, in arcsec.

        Returns
        -------
        The flux per arcsec².
        """

    def shifted(self, dx: float, dy: float) -> "Light":
        """Translate the distribution.

        Parameters
        ----------
        dx, dy : displacement, in arcsec.

        Returns
        -------
        The translated light.
        """
        dx = convert_float("dx", dx, "arcsec")
        dy = convert_float("dy", dy, "arcsec")
        return _TransformedLight(self, factor=1.0, dx=dx, dy=dy)

    def __mul__(self, factor: float) -> "Light":
        return _TransformedLight(self, factor=convert_float("factor", factor), dx=0.0, dy=0.0)

    __rmul__ = __mul__

    def __add__(self, other: "Light") -> "Light":
        return LightSum((self, other)) if isinstance(other, Light) else NotImplemented


@dataclass(frozen=True)
class _TransformedLight(Light):
    light: Light
    factor: float
    dx: float
    dy: float

    def brightness(self, x: ArrayLike, y: ArrayLike) -> Array:
        x = np.subtract(convert_quantity("x", x, "arcsec"), self.dx)
        y = np.subtract(convert_quantity("y", y, "arcsec"), self.dy)
        return self.factor * self.light.brightness(x, y)


@dataclass(frozen=True)
class LightSum(Light):
    """The sum of surface brightness distributions in one plane."""

    parts: tuple[Light, ...]

    def brightness(self, x: ArrayLike, y: ArrayLike) -> Array:
        return np.sum([part.brightness(x, y) for part in self.parts], axis=0)


@dataclass(frozen=True)
class Sersic(Light):
    r"""$I \propto \exp[-b_n (R/R_e)^{1/n}]$, with $R^2 = q X^2 + Y^2/q + r_c^2$.

    Parameters
    ----------
    flux : total flux, in the image's unit.
    half_light_radius : $R_e$, in arcsec. Without a core, half of the flux lies within the
        ellipse of area $\pi R_e^2$.
    index : the Sérsic index n.
    axis_ratio : q, in (0, 1].
    angle : of the major axis X, in radians from +x towards +y.
    x0, y0 : centre, in arcsec.
    core : $r_c$, in arcsec. It flattens the peak and preserves the total flux.
    """

    flux: float
    half_light_radius: float
    index: float = 1.0
    axis_ratio: float = 1.0
    angle: float = 0.0
    x0: float = 0.0
    y0: float = 0.0
    core: float = 0.0

    def __post_init__(self) -> None:
        convert_fields(self, convert_positive, half_light_radius="arcsec", index="")
        convert_fields(self, flux="", axis_ratio="", angle="rad")
        convert_fields(self, x0="arcsec", y0="arcsec", core="arcsec")
        check_range("axis_ratio", self.axis_ratio, 0, 1, "(]")

    def brightness(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y)
        z = (x - self.x0 + 1j * (y - self.y0)) * np.exp(-1j * self.angle)
        n = self.index
        q = self.axis_ratio
        radius = self.half_light_radius
        b = gammaincinv(2 * n, 0.5)
        area = 2 * np.pi * n * radius**2 * gamma(2 * n) / b ** (2 * n)
        area *= gammaincc(2 * n, b * abs(self.core / radius) ** (1 / n))
        radius_squared = (q * z.real**2 + z.imag**2 / q + self.core**2) / radius**2
        return self.flux / area * np.exp(-b * radius_squared ** (0.5 / n))


@dataclass(frozen=True, eq=False)
class PixelatedLight(Light):
    """The cubic spline through an image, which is zero outside it.

    Each B-spline has unit area, so the brightness integrates to the image's sum.

    Parameters
    ----------
    image : flux per pixel, as [row, column].
    pixel_scale : pixel size, in arcsec.
    x0, y0 : position of the image's centre, in arcsec.
    """

    image: Array
    pixel_scale: float
    x0: float = 0.0
    y0: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(
            self,
            "image",
            np.array(convert_array("image", self.image, get_unit(self.image), finite=False)),
        )
        if self.image.ndim != 2:
            raise InputError(f"`image` must be 2-D, got shape {self.image.shape}.")
        if invalid_count := np.count_nonzero(~np.isfinite(self.image)):
            raise InputError(f"`image` has {invalid_count} NaN or infinite pixels.")
        convert_fields(self, convert_positive, pixel_scale="arcsec")
        convert_fields(self, x0="arcsec", y0="arcsec")
        self.image.flags.writeable = False

    @cached_property
    def _spline(self) -> Array:
        # Beyond an edge the coefficients decay by a factor of 3.7 per pixel, to 1e-7 in 12 pixels.
        return spline_filter(np.pad(self.image, 12) / self.pixel_scale**2)

    def brightness(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y)
        centre = (np.array(self._spline.shape)[:, None] - 1) / 2
        offsets = np.array([y.ravel() - self.y0, x.ravel() - self.x0]) / self.pixel_scale
        return map_coordinates(self._spline, offsets + centre, prefilter=False).reshape(x.shape)
