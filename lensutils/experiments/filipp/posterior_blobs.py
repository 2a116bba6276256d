"""The rule that sets the flux of the blobs of Table 4, which are "barely visible" in Fig. 6."""

from collections.abc import Mapping

import numpy as np

from lensutils.imaging.observation import make_pixel_grid
from lensutils.mocks.surveys.hubble import Hubble

BLOB_AMPLITUDES = 0.0, 0.03, 0.1, 0.3, 1.0  # of the "blobs" shift
MAX_BLOB_CONTRAST = 0.05  # of the colour scale: 13 of 256 levels
_SOURCE_COUNT = 50
_GRID = make_pixel_grid((80, 80), 0.025)  # the pixels of Fig. 6


def measure_blob_contrasts(simulator: Hubble) -> dict[float, float]:
    """Measure how visible the blobs are on a square-root colour scale, as in our Fig. 6.

    Parameters
    ----------
    simulator : the simulator without blobs.

    Returns
    -------
    For each amplitude of the sweep, the median over sources of the largest change of a pixel, as a
    fraction of a colour scale that ends at the galaxy's peak.
    """
    with_blobs = simulator.shifted("blobs")
    amplitudes = np.reshape(BLOB_AMPLITUDES, (-1, 1, 1))
    contrasts = []
    for index in range(_SOURCE_COUNT):
        stamp, blob_light = with_blobs.draw_system(0, index, "visibility").source.parts  # type: ignore[attr-defined]
        grid = _GRID[0] + stamp.x0, _GRID[1] + stamp.y0
        galaxy = stamp.brightness(*grid).clip(0)
        change = np.sqrt(galaxy + amplitudes * blob_light.brightness(*grid)) - np.sqrt(galaxy)
        contrasts.append(change.max(axis=(1, 2)) / np.sqrt(galaxy.max()))
    return dict(zip(BLOB_AMPLITUDES, np.median(contrasts, axis=0).tolist()))


def select_blob_amplitude(contrasts: Mapping[float, float]) -> float:
    """Choose the blobs of the main test case.

    Parameters
    ----------
    contrasts : the result of `measure_blob_contrasts`.

    Returns
    -------
    The largest amplitude whose contrast is at most 5%, or else the smallest that is not zero.
    """
    faint = [amplitude for amplitude, value in contrasts.items() if value <= MAX_BLOB_CONTRAST]
    return max([*faint, BLOB_AMPLITUDES[1]])
