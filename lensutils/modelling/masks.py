"""Detecting arcs, and selecting the pixels that a fit uses."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lensutils.core.validation import convert_boolean
from lensutils.errors import InputError
from lensutils.imaging.observation import Observation, check_observation
from lensutils.physics.lens import Array

_SMOOTHING_PIXELS = 1.5
_MARGIN_PIXELS = 3


def compute_significance(signal_to_noise: Array) -> Array:
    """Return the smoothed image, in standard deviations of the smoothed white noise."""
    smoothed = ndimage.gaussian_filter(signal_to_noise, _SMOOTHING_PIXELS, mode="constant")
    return smoothed * 2 * np.sqrt(np.pi) * _SMOOTHING_PIXELS


def detect_sources(signal_to_noise: Array) -> NDArray[np.bool_]:
    """Select the connected regions above 3σ in the smoothed image whose peak exceeds 6σ."""
    significance = compute_significance(signal_to_noise)
    return ndimage.binary_propagation(significance > 6, mask=significance > 3)


def detect_arcs(observation: Observation) -> NDArray[np.bool_]:
    """Apply `detect_sources` to the used pixels."""
    mask = observation.mask
    arcs = detect_sources(mask * observation.image / observation.sigma) & mask
    if not arcs.any():
        raise InputError("There are no arcs to fit: nothing in the mask is detected at 6σ.")
    return arcs


def measure_ring_radius(observation: Observation) -> float:
    """Return the arcs' flux-weighted mean distance from the image's centre, in arcsec."""
    arcs = detect_arcs(observation)
    flux = np.maximum(observation.image[arcs], 0)
    return float(np.average(np.hypot(*observation.grid)[arcs], weights=flux))


def make_arc_mask(observation: Observation, centre: bool = True) -> NDArray[np.bool_]:
    """Select the arcs and the disc within the ring radius, where other images could lie.

    Parameters
    ----------
    observation : an image of arcs without lens light.
    centre : whether to include the inner third of the ring radius, where a real lens galaxy's
        light would hide a central image.

    Returns
    -------
    A mask that is true on those pixels and within a margin of three pixels around them.
    """
    check_observation(observation)
    centre = convert_boolean("centre", centre)
    radius = np.hypot(*observation.grid)
    ring_radius = measure_ring_radius(observation)
    distance = ndimage.distance_transform_edt(~(detect_arcs(observation) | (radius < ring_radius)))
    return observation.mask & (distance <= _MARGIN_PIXELS) & (centre | (radius > ring_radius / 3))
