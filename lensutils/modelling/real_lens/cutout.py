"""The part of an image around a lens, with its noise measured on the background."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from astroscrappy import detect_cosmics
from scipy import ndimage

from lensutils.errors import InputError
from lensutils.imaging.noise import BackgroundNoise, measure_background_noise
from lensutils.imaging.observation import Observation
from lensutils.modelling.real_lens.lens_light import MultiGaussianLight
from lensutils.modelling.real_lens.psf_operator import PsfOperator
from lensutils.physics.lens import Array

_COARSE_PIXEL_COUNT = 40  # the search's pixels across the reach
_MIN_USED_FRACTION = 0.25  # a mask that keeps less near the lens is probably inverted
_COSMIC_RAY_CONTRASTS = 3, 5, 8, 15, 30, 100  # the lowest that spares a star is used
_NEIGHBOUR_ERROR_FLOOR = 0.2  # of a subtracted neighbour's light, which counts as noise


def find_galaxy_centres(observation: Observation) -> list[tuple[int, int]]:
    """Return the (row, column) of up to two likely lens galaxies: bright, wide and central."""
    pixel_scale = observation.pixel_scale
    sky_level = np.median(observation.image[~observation.bad])
    image = ndimage.median_filter(observation.image - sky_level, 3)
    cores = ndimage.gaussian_filter(image, max(0.06 / pixel_scale, 1))
    flux = ndimage.gaussian_filter(image, max(0.25 / pixel_scale, 1))
    squared_radius = np.sum(np.square(observation.grid), axis=0)
    score = flux / (0.7**2 + squared_radius) * np.exp(-squared_radius / (2 * 5.0**2))
    score *= cores == ndimage.maximum_filter(cores, 2 * int(0.3 / pixel_scale + 1) + 1)
    best = np.argsort(-score, axis=None)[:2]
    best = best[score.flat[best] >= 0.2 * score.max()]
    return [(int(row), int(column)) for row, column in zip(*np.unravel_index(best, score.shape))]


@dataclass(frozen=True, eq=False)
class PreparedCutout:
    """The square around the lens, whose origin is the input's `centre_pixel`, a row and a column.

    `input_observation` has the user's sigma, except that anomalously low values are replaced by
    the local median. Cosmic rays, hot pixels and dead pixels are marked bad. `neighbour_light` is
    the image of the neighbours, which is subtracted because their wings cannot be masked.
    """

    input_observation: Observation
    centre_pixel: tuple[int, int]
    reach: float
    background: BackgroundNoise
    has_user_mask: bool
    low_sigma_count: int
    hot_pixel_count: int
    neighbour_light: Array | float = 0.0

    @classmethod
    def from_observation(
        cls, observation: Observation, centre_pixel: tuple[int, int], reach: float
    ) -> "PreparedCutout":
        """Crop `observation` to `reach` arcsec around `centre_pixel`, and repair its defects."""
        x, y = observation.grid
        distance = np.hypot(x - x[centre_pixel], y - y[centre_pixel])
        is_central = (distance < reach / 2) & ~observation.bad
        used_fraction = observation.mask[is_central].mean() if is_central.any() else 0
        if used_fraction < _MIN_USED_FRACTION:
            raise InputError(
                f"The mask uses {used_fraction:.0%} of the pixels within {reach / 2:g}″ of the "
                f"lens; a fit needs {_MIN_USED_FRACTION:.0%}.\n`mask` is true where a pixel is "
                "used: invert one that marks neighbours, or widen it."
            )
        row, column = centre_pixel
        height, width = x.shape
        max_offset = max(row, column, height - 1 - row, width - 1 - column)
        half_width = min(int(reach / observation.pixel_scale), max_offset)
        cropped = observation.around(row, column, half_width)
        # A noise map that was derived from the noisy image is too low where that image is.
        local_sigma = ndimage.median_filter(cropped.sigma, 5)
        is_low = cropped.sigma < local_sigma / 2
        cropped = cropped.with_data(cropped.image, np.where(is_low, local_sigma, cropped.sigma))
        is_hot = _find_cosmic_rays(cropped)
        cropped = cropped.with_data(np.where(is_hot, np.nan, cropped.image), cropped.sigma)
        return cls(
            input_observation=cropped,
            centre_pixel=centre_pixel,
            reach=reach,
            background=_measure_background(cropped, 0.0),
            has_user_mask=not (observation.mask | observation.bad).all(),
            low_sigma_count=int(is_low.sum()),
            hot_pixel_count=int(is_hot.sum()),
        )

    @cached_property
    def noise_inflated(self) -> Observation:
        """The pixels within `reach`, with white noise that matches the real one on large scales."""
        original = self.input_observation
        sigma = self.background.effective_scatter * original.sigma
        sigma = np.hypot(sigma, _NEIGHBOUR_ERROR_FLOOR * self.neighbour_light)
        masked = original.with_mask(original.mask & (np.hypot(*original.grid) < self.reach))
        return masked.with_data(original.image - self.neighbour_light, sigma)

    @cached_property
    def coarse(self) -> Observation:
        """`noise_inflated`, binned for the search."""
        reach_pixels = self.reach / self.input_observation.pixel_scale
        return self.noise_inflated.binned(max(round(reach_pixels / _COARSE_PIXEL_COUNT), 1))

    @cached_property
    def psf(self) -> PsfOperator:
        return PsfOperator(self.input_observation.with_mask(None))

    def remeasure_sky(
        self, galaxy: MultiGaussianLight, arcs: Array | float = 0.0
    ) -> "PreparedCutout":
        """Measure the background again, without the light that may fill a small cutout."""
        light = self.psf.render_light(galaxy) + self.neighbour_light + arcs
        light = np.where(arcs > 3 * self.input_observation.sigma, np.nan, light)
        return replace(self, background=_measure_background(self.input_observation, light))


def _find_cosmic_rays(observation: Observation) -> np.ndarray:
    """Return the pixels that are sharper than a star (van Dokkum 2001), and dead ones."""

    def detect(image: Array, sigma: Array, min_contrast: float) -> np.ndarray:
        variance = (sigma**2).astype(np.float32)
        options = {"satlevel": np.inf, "readnoise": 0, "sepmed": False, "niter": 2}
        return detect_cosmics(
            image.astype(np.float32), invar=variance, objlim=min_contrast, **options
        )[0]

    star = np.pad(observation.psf, 5) * 1000 / observation.psf.max()
    peak = np.unravel_index(star.argmax(), star.shape)
    contrast = next(
        (
            limit
            for limit in _COSMIC_RAY_CONTRASTS
            if not detect(star, np.ones(star.shape), limit / 1.5)[peak]
        ),
        np.inf,
    )
    unit = np.median(observation.sigma)
    nearest = ndimage.distance_transform_edt(
        observation.bad, return_distances=False, return_indices=True
    )
    image = observation.image[*nearest] / unit
    sigma = observation.sigma / unit
    median = ndimage.median_filter(image, 5)
    is_dead = image < np.minimum(median - 6 * sigma, median / 4)
    return (detect(image, sigma, contrast) | is_dead) & ~observation.bad


def _measure_background(observation: Observation, light: Array | float) -> BackgroundNoise:
    is_invalid = observation.bad | (observation.image == 0)
    residuals = np.where(is_invalid, np.nan, observation.image - light)
    return measure_background_noise(residuals, observation.sigma)
