"""Light that is not lensed, as an alternative to a subhalo: satellites, dust and cosmic rays.

Gaussian spots of either sign are fitted one at a time, by orthogonal matching pursuit, with the
source and the lens marginalised. Each costs `_MIN_SIGNIFICANCE`² in χ², for its free position.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from lensutils.imaging.observation import Observation
from lensutils.modelling.substructure.linearised_fit import LinearisedFit
from lensutils.physics.lens import Array

_MIN_SIGNIFICANCE = 4.5  # in σ; noise exceeds it in about one image in ten
_WIDTHS = 0.3, 0.8, 1.5, 3.0, 6.0  # the spots' sigmas, in pixels
_PROPOSAL_COUNT = 6  # of each width, in each iteration
_MAX_SPOT_COUNT = 16


@dataclass(frozen=True, eq=False)
class Outliers:
    """The spots' net `chi2_gain`, and the `data` without them.

    `galaxies` has the x and y of each spot that is positive and wider than a pixel.
    """

    chi2_gain: float
    data: Array
    galaxies: Array


def fit_outliers(linearised: LinearisedFit, observation: Observation) -> Outliers:
    """Fit spots to the residuals of `linearised`, on the used pixels of `observation`."""
    data = linearised.data

    def apply_inverse_covariance(images: Array) -> Array:
        filters = linearised.make_filters(images)
        return filters @ (filters.T @ images)

    (residuals,) = apply_inverse_covariance(data[:, None]).T
    spots = np.empty((data.size, 0))
    filters = np.empty((data.size, 0))
    shapes = np.empty((0, 3))
    for _ in range(_MAX_SPOT_COUNT):
        proposals, images = _propose_spots(residuals, observation)
        weighted = apply_inverse_covariance(images) - filters @ (filters.T @ images)
        # The constant excludes spots that are already fitted, whose norm is zero.
        weighted /= np.sqrt(abs((images * weighted).sum(axis=0)) + 1e-3)
        significance = data @ weighted
        best = abs(significance).argmax()
        if abs(significance[best]) < _MIN_SIGNIFICANCE:
            break
        residuals = residuals - significance[best] * weighted[:, best]
        spots = np.c_[spots, images[:, best]]
        filters = np.c_[filters, weighted[:, best]]
        shapes = np.vstack([shapes, proposals[best]])
    scores = data @ filters
    amplitudes = np.linalg.solve(filters.T @ spots, scores)
    return Outliers(
        chi2_gain=float((scores**2 - _MIN_SIGNIFICANCE**2).sum()),
        data=data - spots @ amplitudes,
        galaxies=shapes[(amplitudes > 0) & (shapes[:, 2] > _WIDTHS[0]), :2],
    )


def _propose_spots(residuals: Array, observation: Observation) -> tuple[Array, Array]:
    """Return the x, y and width of spots at the peaks of `residuals`, and a unit column of each."""
    mask = observation.mask
    image = np.zeros(mask.shape)
    image[mask] = residuals
    x, y = np.array(observation.grid)[:, mask]
    proposals = []
    for width in _WIDTHS:
        smoothed = abs(ndimage.gaussian_filter(image, width, mode="constant")) * mask
        peaks = (smoothed * (smoothed == ndimage.maximum_filter(smoothed, 3)))[mask]
        proposals += [(x[index], y[index], width) for index in np.argsort(-peaks)[:_PROPOSAL_COUNT]]
    x0, y0, widths = np.transpose(proposals)
    squared_radii = ((x[:, None] - x0) ** 2 + (y[:, None] - y0) ** 2) / observation.pixel_scale**2
    images = np.exp(-np.minimum(squared_radii / (2 * widths**2), 30))
    images /= observation.sigma[mask, None]
    return np.array(proposals), images / np.linalg.norm(images, axis=0)
