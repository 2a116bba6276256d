"""Sets of galaxies, each of which is standardised when it is first used."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from lensutils.core.validation import convert_float, convert_positive
from lensutils.errors import InputError
from lensutils.imaging.observation import make_pixel_grid
from lensutils.mocks.galaxies import measure_galaxy
from lensutils.physics.lens import Array
from lensutils.physics.stamp import Stamp

_IMAGE_SIZE = 96  # of a standard image, in pixels
_RADIUS_PIXELS = 10.0  # its half-light radius
# The coordinates of its pixels, in half-light radii.
X, Y = np.array(make_pixel_grid((_IMAGE_SIZE, _IMAGE_SIZE), 1 / _RADIUS_PIXELS), np.float32)
_EDGE_DISTANCE = _IMAGE_SIZE / 2 - 2 - _RADIUS_PIXELS * np.hypot(X, Y)
_TAPER = np.sin(np.pi / 2 * np.clip(_EDGE_DISTANCE / 14, 0, 1)) ** 2
_MAX_SKIPPED_IMAGES = 20


@dataclass(frozen=True, eq=False)
class StandardGalaxy:
    """A centred galaxy image of unit flux and a fixed half-light radius.

    Parameters
    ----------
    image : 96×96 pixels, with a half-light radius of 10 pixels.
    relative_size : the galaxy's original radius over the typical one of its set.
    """

    image: np.ndarray
    relative_size: float

    def make_stamp(
        self, flux: float, typical_radius: float, angle: float = 0.0, x: float = 0.0, y: float = 0.0
    ) -> Stamp:
        """Scale, rotate and position the galaxy.

        Parameters
        ----------
        flux : the total flux, in any unit.
        typical_radius : the half-light radius for a `relative_size` of 1, in arcsec.
        angle, x, y : the rotation in radians, and the centre in arcsec.

        Returns
        -------
        A light profile to use as a source.
        """
        typical_radius = convert_positive("typical_radius", typical_radius, "arcsec")
        pixel_scale = typical_radius * self.relative_size / _RADIUS_PIXELS
        return Stamp(self.image, pixel_scale, flux, angle, x, y)


def standardise_galaxy(brightness: Array, relative_size: float) -> StandardGalaxy:
    """Normalise values at (`X`, `Y`), after tapering them to 0 from 3.2 to 4.6 half-light radii."""
    tapered = (brightness * _TAPER).astype(np.float32)
    return StandardGalaxy(tapered / tapered.sum(), relative_size)


class GalaxySet:
    """A sequence of galaxies that are created on demand, and cached.

    Parameters
    ----------
    label : the set's name, which says if it is a stand-in.
    count : the number of galaxies.
    make_galaxy : maps an index to its galaxy.
    """

    def __init__(
        self, label: str, count: int, make_galaxy: Callable[[int], StandardGalaxy]
    ) -> None:
        if not count:
            raise InputError(f"There are no galaxies in {label}.")
        self.label = label
        self._count = count
        self._get_galaxy = lru_cache(8000)(make_galaxy)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> StandardGalaxy:
        return self._get_galaxy(range(self._count)[index])

    def get_at_quantile(self, quantile: float) -> StandardGalaxy:
        """Select a galaxy with a uniform random number.

        Parameters
        ----------
        quantile : at least 0, and below 1.

        Returns
        -------
        The galaxy whose index is that fraction of the set's length.
        """
        quantile = convert_float("quantile", quantile, low=0, high=1, bounds="[)")
        return self[int(quantile * self._count)]


class ImageGalaxySet(GalaxySet):
    """Galaxies from real images, each processed as by `galaxy_from_image`.

    Sizes are relative to the median, and clipped to a factor of two. An image without a resolved
    galaxy is replaced by the next one.
    """

    def __init__(self, label: str, count: int, read_image: Callable[[int], Array]) -> None:
        super().__init__(label, count, self._make_galaxy)
        self._read_image = read_image

    def _make_galaxy(self, index: int) -> StandardGalaxy:
        brightness, radius = self._measure_image(index)
        return standardise_galaxy(brightness, float(np.clip(radius / self._median_radius, 0.5, 2)))

    @cached_property
    def _median_radius(self) -> float:
        indices = np.unique(np.linspace(0, len(self) - 1, 25).astype(int))
        return float(np.median([radius for _, radius in map(self._measure_image, indices)]))

    def _measure_image(self, index: int) -> tuple[Array, float]:
        """Return the brightness at (`X`, `Y`), and the half-light radius in the image's pixels."""
        for candidate in range(index, index + min(_MAX_SKIPPED_IMAGES, len(self))):
            image = self._read_image(candidate % len(self))
            try:
                light, radius = measure_galaxy(image, 1.0)
                return light.brightness(X, Y), radius
            except InputError as error:
                cause = error
        raise InputError(f"{self.label} has no usable image at or after index {index}. {cause}")
