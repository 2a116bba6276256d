"""Source galaxies, generated or made from a user's image."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter

from lensutils.core.validation import check_type, convert_array, convert_positive
from lensutils.errors import InputError
from lensutils.imaging.files import check_array_size
from lensutils.imaging.observation import make_pixel_grid
from lensutils.physics.lens import Array
from lensutils.physics.light import Light, LightSum, PixelatedLight, Sersic

# Half-light radii in arcsec. At z = 0.6, 1″ is 6.7 kpc: the galaxy's is 1 kpc, and the clumps'
# full widths at half maximum are 0.54-0.75 kpc, close to Illustris's 0.7 kpc softening.
HALF_LIGHT_RADIUS = 0.15
_MIN_CLUMP_RADIUS = 0.04
_BULGE_FRACTION = 0.08
MAX_GALAXY_SIZE = 4096  # an image may have the square of this many pixels


def clumpy_galaxy(rng: np.random.Generator, half_light_radius: float = HALF_LIGHT_RADIUS) -> Light:
    """Generate a compact star-forming galaxy, to stand in for Enzi et al.'s source at z = 0.6.

    It is an exponential disc with a core, a Gaussian bulge with 8% of the light, and 6-10 Gaussian
    clumps with 20-25%.

    Parameters
    ----------
    rng : source of all random draws.
    half_light_radius : of the disc, in arcsec. All other lengths are in proportion.

    Returns
    -------
    A source of unit flux with its centroid at the origin, and about that half-light radius.
    """
    check_type("rng", rng, np.random.Generator)
    half_light_radius = convert_positive("half_light_radius", half_light_radius, "arcsec")
    clump_radius = _MIN_CLUMP_RADIUS * (half_light_radius / HALF_LIGHT_RADIUS)
    count = rng.integers(6, 11)
    clump_fraction = rng.uniform(0.20, 0.25)
    q = rng.uniform(0.6, 0.9)
    angle = rng.uniform(0, np.pi)
    disc_fraction = 1 - clump_fraction - _BULGE_FRACTION
    disc = Sersic(
        disc_fraction,
        half_light_radius,
        index=1.0,
        axis_ratio=q,
        angle=angle,
        core=clump_radius,
    )
    bulge = Sersic(_BULGE_FRACTION, 1.25 * clump_radius, index=0.5)
    # One clump in each sector of the inclined disc, so that they do not merge.
    azimuth = 2 * np.pi * (rng.uniform() + (np.arange(count) + rng.uniform(0, 0.7, count)) / count)
    positions = (np.cos(azimuth) + 1j * q * np.sin(azimuth)) / np.sqrt(q) * np.exp(1j * angle)
    positions *= half_light_radius * rng.uniform(0.6, 1.5, count)
    fluxes = clump_fraction * rng.dirichlet(np.full(count, 4.0))
    clumps = (
        Sersic(flux, clump_radius * rng.uniform(1, 1.4), index=0.5, x0=x, y0=y)
        for flux, x, y in zip(fluxes, positions.real, positions.imag, strict=True)
    )
    centroid = fluxes @ positions
    return LightSum((disc, bulge, *clumps)).shifted(-centroid.real, -centroid.imag)


def galaxy_from_image(image: ArrayLike, half_light_radius: float = HALF_LIGHT_RADIUS) -> Light:
    """Convert an image of a galaxy to a source.

    The median of the image's edge is subtracted as sky. The light is tapered over the outer 30% of
    the largest circle that fits around the galaxy. Detail is smoothed by a twentieth of the
    half-light radius, since rays would undersample anything finer. Field stars are kept.

    Parameters
    ----------
    image : a finite 2-D array, at least 8 pixels wide, in any unit of flux.
    half_light_radius : the circular half-light radius to rescale to, in arcsec.

    Returns
    -------
    A source of unit flux, with its centroid at the origin.
    """
    source, _ = measure_galaxy(image, half_light_radius)
    return source


def measure_galaxy(image: ArrayLike, half_light_radius: float) -> tuple[Light, float]:
    """Convert an image as `galaxy_from_image` does, and measure the galaxy's original size.

    Parameters
    ----------
    image : a finite 2-D array, at least 8 pixels wide, in any unit of flux.
    half_light_radius : the circular half-light radius to rescale to, in arcsec.

    Returns
    -------
    The source, and its half-light radius in pixels of `image`.
    """
    image = convert_array("image", getattr(image, "value", image), finite=False)  # in any unit
    check_array_size("`image`", image.shape, MAX_GALAXY_SIZE)
    if image.ndim != 2 or min(image.shape) < 8:
        raise InputError(
            f"A galaxy's `image` must be 2-D and at least 8×8, got shape {image.shape}."
        )
    if invalid_count := np.sum(~np.isfinite(image)):
        raise InputError(f"The galaxy's `image` has {invalid_count} NaN or infinite pixels.")
    half_light_radius = convert_positive("half_light_radius", half_light_radius, "arcsec")
    image = image - np.median(np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]))
    sigma = 1.05 * np.median(np.abs(np.diff(image)))  # from the differences of adjacent pixels
    if image.max() <= 5 * sigma:
        raise InputError(f"The image shows no galaxy 5σ above its edge, with σ = {sigma:.3g}.")
    x0, y0, distance = _measure_centroid(np.maximum(image - 3 * sigma, 0))
    row_count, column_count = image.shape
    max_radius = min(column_count / 2 - abs(x0), row_count / 2 - abs(y0))
    image *= np.sin(np.pi / 2 * np.clip((1 - distance / max_radius) / 0.3, 0, 1)) ** 2
    if max_radius < 3 or image.sum() <= 0:
        raise InputError("The image shows no galaxy of positive flux 3 pixels clear of its edge.")
    x0, y0, distance = _measure_centroid(image)
    # Each pixel counts as a ring one pixel wide, so that the curve of growth has no steps.
    radii = np.linspace(0, max_radius, 200)
    growth = np.array([(image * np.clip(r - distance + 0.5, 0, 1)).sum() for r in radii])
    radius = np.interp(0.5, np.maximum.accumulate(growth) / image.sum(), radii)
    if radius < 1:
        raise InputError(
            f"The galaxy is not resolved: its half-light radius is {radius:.2f} pixels."
        )
    smooth = gaussian_filter(np.pad(image, int(radius / 5) + 1), radius / 20, mode="constant")
    scale = half_light_radius / radius
    return PixelatedLight(smooth / smooth.sum(), scale, -x0 * scale, -y0 * scale), float(radius)


def _measure_centroid(image: Array) -> tuple[float, float, Array]:
    """Return the centroid in pixels from the array's centre, and each pixel's distance from it."""
    x, y = make_pixel_grid(image.shape, 1.0)
    x0 = np.average(x, weights=image)
    y0 = np.average(y, weights=image)
    return x0, y0, np.hypot(x - x0, y - y0)
