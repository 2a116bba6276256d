"""The centre and half-light radius of a source."""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import cumulative_trapezoid

from lensutils.errors import InputError
from lensutils.imaging.observation import make_pixel_grid
from lensutils.physics.lens import Array, make_circle
from lensutils.physics.light import Light

_PETROSIAN_RATIO = 0.2


@dataclass(frozen=True)
class Extent:
    """A source's position and size.

    Parameters
    ----------
    x, y, radius : the centre and the half-light radius, in arcsec.
    """

    x: float
    y: float
    radius: float

    def render(self, light: Light, size: int, pixel_scale: float) -> Array:
        """Sample a source on a square grid about the centre.

        Parameters
        ----------
        light : the source.
        size, pixel_scale : the number of pixels along each axis, and their width in arcsec.

        Returns
        -------
        The brightness at each pixel's centre, in flux per arcsec².
        """
        x, y = make_pixel_grid((size, size), pixel_scale)
        return light.brightness(x + self.x, y + self.y)


def measure_extent(light: Light, x: float, y: float, scale: float) -> Extent:
    """Measure the circle that holds half of a source's Petrosian flux.

    That flux lies within 1.5 times the radius at which the brightness falls to a fifth of the mean
    inside it. The aperture scales with the source, and excludes a mesh's noisy outskirts. The
    centre is the centroid of the squared brightness, for the same reason.

    Parameters
    ----------
    light : the source.
    x, y, scale : its approximate centre and radius, in arcsec.

    Returns
    -------
    The centre and the half-light radius.
    """
    dx, dy = make_pixel_grid((96, 96), scale / 12)
    weights = np.maximum(light.brightness(x + dx, y + dy), 0) ** 2
    if not weights.any():
        raise InputError(f"`light` has no positive brightness near x={x:g}, y={y:g}.")
    x = x + np.average(dx, weights=weights)
    y = y + np.average(dy, weights=weights)
    radii = scale * np.geomspace(0.01, 20, 300)
    points = np.outer(radii, make_circle())
    profile = light.brightness(x + points.real, y + points.imag).mean(axis=1)
    flux = cumulative_trapezoid(2 * np.pi * radii * profile, radii, initial=0)
    flux += np.pi * radii[0] ** 2 * profile[0]
    ratio = np.minimum.accumulate(profile * np.pi * radii**2 / flux)
    petrosian_radius = np.interp(-_PETROSIAN_RATIO, -ratio, radii)
    half_flux = np.interp(1.5 * petrosian_radius, radii, flux) / 2
    radius = np.interp(half_flux, np.maximum.accumulate(flux), radii)
    return Extent(float(x), float(y), float(radius))
