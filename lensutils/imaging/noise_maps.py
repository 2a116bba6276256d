"""Turning a file's noise map into σ: its kind, its scale, the sky level and Poisson noise."""

import re
from typing import Any

import numpy as np
from scipy import ndimage

from lensutils.errors import InputError
from lensutils.imaging.extensions import Plane, get_positive_number
from lensutils.imaging.noise import BackgroundNoise, measure_background_noise
from lensutils.imaging.observation import check_image_shape, make_pixel_grid
from lensutils.imaging.selection import prefer, require_one
from lensutils.physics.lens import Array

SIGMA_EXPONENTS = {"sigma": 1.0, "variance": 0.5, "inverse-variance": -0.5}
NOISE_KINDS = *SIGMA_EXPONENTS, "relative"
NOISE_ROLES = *SIGMA_EXPONENTS, "weight"
_MAX_NOISE_RATIO = 3.0  # between the background's scatter and sigma; drizzling gives up to about 2
_MAX_CONSERVATIVE_RATIO = 10.0  # a sigma that is larger still is in another unit
_CONSISTENT_SCATTER = 0.6, 1.4  # in units of a correct sigma, with or without drizzling
_MIN_SIGMA_RISE = 0.8  # the ratio of sigma on the brightest pixels to its median
_MAX_SIGMA_RATIO = 1e6  # to the lowest decile; Euclid writes 1e16 where it has no data
_MIN_SKY_LEVEL = 0.5  # in units of the background's scatter
_MIN_SKY_CONTRAST = 8.0  # a galaxy's wings give at most 4, if they fall as 1/r or faster
_BRIGHT_LEVEL = 5.0  # in units of the background's sigma
_MIN_BRIGHT_PIXELS = 10
_NEIGHBOURHOOD_SIZE = 21  # pixels


def read_sigma(
    candidates: list[Plane], noise_kind: str | None, shape: tuple[int, ...]
) -> tuple[Plane, str, Array]:
    """Return the noise map among `candidates`, its kind, and σ, which is NaN where invalid."""
    if noise_kind in SIGMA_EXPONENTS:
        roles = (noise_kind, "weight") if noise_kind == "inverse-variance" else (noise_kind,)
        candidates = prefer(candidates, lambda plane: plane.role in roles)
    candidates = prefer(candidates, lambda plane: plane.role != "weight")

    def convert(plane: Plane) -> tuple[Plane, str, Array]:
        values = plane.read().astype(float)
        check_image_shape(shape, noise=values)
        role = "inverse-variance" if plane.role == "weight" else plane.role
        kind = next(kind for kind in (noise_kind, role, "sigma") if kind in SIGMA_EXPONENTS)
        with np.errstate(all="ignore"):  # a value without a real root becomes a bad pixel
            return plane, kind, values ** SIGMA_EXPONENTS[kind]

    plane, kind, sigma = convert(candidates[0])
    for other in candidates[1:]:
        # ERR beside VAR is not ambiguous if both state the same noise.
        is_named = other.role in NOISE_ROLES and other.names[0] != plane.names[0]
        if not is_named or np.isclose(convert(other)[2], sigma, 1e-3, 0, True).mean() < 0.9:
            require_one("noise", candidates)
    plane.record_use(f"the noise, as {kind}")
    is_valid = np.isfinite(sigma) & (sigma > 0)
    if is_valid.any():
        sigma[sigma > _MAX_SIGMA_RATIO * np.percentile(sigma[is_valid], 10)] = np.nan
    return plane, kind, sigma


def compute_sigma_factor(
    image: Array,
    sigma: Array,
    sky: BackgroundNoise,
    kind: str,
    role: str | None,
    noise_kind: str | None,
) -> float:
    """Return the factor that brings `sigma` to the background's scatter, or 1 if it is near that.

    The map was read as `kind`, given its extension's `role` and the caller's `noise_kind`. A weight
    map may hold exposure times, so its scale is free. Any other map may be conservative, unless
    reading it as another kind explains the scatter.
    """
    low, high = _CONSISTENT_SCATTER
    is_weight = role == "weight" and noise_kind is None
    if is_weight or noise_kind == "relative":
        return 1.0 if is_weight and low < sky.scatter < high else sky.scatter
    # Poisson noise makes sigma rise on bright pixels, and weights fall.
    is_valid = np.isfinite(image)
    brightest = np.argsort(image[is_valid])[-_MIN_BRIGHT_PIXELS:]
    rise = np.median(sigma[is_valid][brightest]) / np.median(sigma[is_valid])
    if rise < _MIN_SIGMA_RISE and noise_kind is None and role not in NOISE_ROLES:
        raise InputError(
            f"The `noise` falls to {rise:.2g} of its median on the brightest pixels, as weights "
            "do.\nSet `noise_kind` to inverse-variance, or to sigma if it is σ."
        )
    if 1 / _MAX_NOISE_RATIO < sky.scatter < _MAX_NOISE_RATIO:
        return 1.0
    values = np.abs(sigma) ** (1 / SIGMA_EXPONENTS[kind])
    alternatives = [
        other
        for other, exponent in SIGMA_EXPONENTS.items()
        if rise ** (exponent / SIGMA_EXPONENTS[kind]) > _MIN_SIGMA_RISE
        and low < measure_background_noise(image, values**exponent).scatter < high
    ]
    # Resampling to finer pixels lowers the scatter, but not the noise of sums over many pixels.
    is_unambiguous = not alternatives or sky.effective_scatter > low
    if 1 / _MAX_CONSERVATIVE_RATIO < sky.scatter < 1 and is_unambiguous:
        return sky.scatter
    advice = f"It matches as `noise_kind={alternatives[0]}`" if alternatives else "Check its units"
    raise InputError(
        f"Blank sky scatters by {sky.scatter:.3g} times the stated noise, read as {kind}.\n"
        f"{advice}. If the map is right up to a factor, set `noise_kind` to relative, which "
        "rescales it to the sky's scatter."
    )


def measure_sky_level(image: Array, scatter: float) -> float:
    """Return the constant that was left in `image`, or 0 if there is none.

    The medians of the two outer quarters of the pixels agree on a flat sky, and differ on the
    wings of a galaxy, which belong to the lens light. `scatter` is in the image's unit.
    """
    is_valid = np.isfinite(image)
    radius = np.hypot(*make_pixel_grid(image.shape, 1.0))[is_valid]
    quarters = np.array_split(image[is_valid][np.argsort(radius, kind="stable")], 4)
    level = np.median(quarters[3])
    gradient = abs(np.median(quarters[2]) - level)
    is_flat = abs(level) > max(_MIN_SKY_LEVEL * scatter, _MIN_SKY_CONTRAST * gradient)
    return float(np.median(np.concatenate(quarters[2:]))) if is_flat else 0.0


def add_poisson_noise(image: Array, sigma: Array, cards: Any) -> tuple[Array, str | None]:
    """Return σ with the sources' Poisson noise if it lacks that, and a note that says so."""
    is_valid = np.isfinite(image)
    sky_sigma = np.median(sigma[is_valid])
    # The map already includes the noise of any sky that is left in the image.
    signal = np.where(is_valid, image - max(np.percentile(image[is_valid], 25), 0), 0).clip(0)
    # The minimum over neighbours excludes cosmic rays, and noise that correlates with sigma.
    brightness = np.where(is_valid, ndimage.minimum_filter(signal, 2), 0)
    threshold = np.partition(brightness, -_MIN_BRIGHT_PIXELS, axis=None)[-_MIN_BRIGHT_PIXELS]
    if threshold < _BRIGHT_LEVEL * sky_sigma:
        return sigma, None
    is_bright = brightness >= threshold / 2
    # The depth may vary across the image, so the reference is the fainter pixels nearby.
    is_near = ndimage.maximum_filter(is_bright, _NEIGHBOURHOOD_SIZE) & is_valid
    is_faint = is_near & (brightness <= np.percentile(brightness[is_near], 30))
    reference = np.median(sigma[is_faint] ** 2)
    excess = np.median(sigma[is_bright] ** 2) - reference
    contrast = np.median(signal[is_bright]) - np.median(signal[is_faint])
    gain = _read_gain(cards, sky_sigma)
    if gain is None and excess < 0.02 * reference:
        return sigma, (
            "The noise map does not rise on bright pixels, so it lacks their Poisson noise, and "
            "the header does not give the electrons per unit. Add GAIN to it, or give a total σ."
        )
    if gain is None or excess > min(0.1 * reference, 0.25 * contrast / gain):
        return sigma, None
    note = f"The noise map lacked Poisson noise, which was added at {gain:.4g} electrons per unit."
    return np.sqrt(sigma**2 + signal / gain), note


def _read_gain(cards: Any, sky_sigma: float) -> float | None:
    """Return the electrons per unit of the image, from BUNIT, the gain and the exposure time."""
    gain = get_positive_number(cards, "GAIN", "EGAIN", "CCDGAIN", "ATODGAIN")
    seconds = get_positive_number(cards, "EXPTIME", "TEXPTIME", "XPOSURE", "EFFEXPTM")
    unit = re.sub(r"[\s.*^()]|/\s*pix(el)?", "", str(cards.get("BUNIT") or "").lower())
    match = re.fullmatch(r"(?:(e-?|electrons?)|(adus?|dn|counts?|ct))?(/s|/sec|/second|s-1)?", unit)
    if not match:  # a calibrated flux, for which GAIN and EXPTIME do not suffice
        return None
    is_electrons, is_counts, is_rate = match.groups()
    gain = 1.0 if is_electrons else gain
    rate_gain = seconds and seconds * (gain or 1)
    # SWarp's GAIN already includes the exposure time.
    if is_rate and "SWARP" in str(cards.get("SOFTNAME")).upper() and not is_electrons:
        choices = [gain]
    elif is_rate:
        choices = [rate_gain]
    else:
        choices = [gain] if is_electrons or is_counts else [gain, rate_gain]
    # No background varies by much less than one electron, so such a gain is for another unit.
    return next((value for value in choices if value and value * sky_sigma > 0.5), None)
