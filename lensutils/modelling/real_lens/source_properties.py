"""The posterior of the source's magnification, flux and size."""

import numpy as np

from lensutils.imaging.observation import make_pixel_grid
from lensutils.modelling.macro_model import Parameters
from lensutils.modelling.real_lens.map_estimate import MapEstimate
from lensutils.modelling.real_lens.spline_evidence import WhitenedSplineSource
from lensutils.modelling.size import Extent, measure_extent
from lensutils.physics.lens import Array, Lens

SOURCE_PROPERTIES = "magnification", "source_flux", "source_size"
_DRAW_COUNT = 25
_IMAGE_GRID_SIZE = 100  # rays along each axis
_SOURCE_GRID_SIZE = 64
_SOURCE_GRID_WIDTH = 20.0  # in the source's whitened coordinates; it covers the splines' support


def sample_source_properties(estimate: MapEstimate, points: Array, radius: float) -> Parameters:
    """Draw a source for each of a few posterior `points`, and measure `SOURCE_PROPERTIES`.

    The points are evenly spaced quantiles of the mass-sheet factor, which dominates the variance
    of all three, so that few draws suffice. Lensed images are counted within `radius` arcsec.
    """
    order = np.argsort(estimate.model.compute_sheet_factor(points))
    ranks = ((np.arange(_DRAW_COUNT) + 0.5) / _DRAW_COUNT * len(points)).astype(int)
    rng = np.random.default_rng(0)
    rows = []
    for point in points[order[ranks]]:
        source = estimate.draw_source(point, rng)
        flux = measure_flux(source)
        lensed_flux = measure_lensed_flux(estimate.model.make_lens(point), source, radius)
        rows.append((lensed_flux / flux, flux, measure_source_extent(source).radius))
    return dict(zip(SOURCE_PROPERTIES, np.transpose(rows)))


def measure_source_extent(source: WhitenedSplineSource) -> Extent:
    """Return the centre and the half-light radius of a fitted source."""
    x, y = source.centre
    return measure_extent(source, x, y, 1.5 * source.width)


def measure_flux(source: WhitenedSplineSource) -> float:
    """Return the integral of the source's surface brightness, in the image's unit."""
    step = _SOURCE_GRID_WIDTH / _SOURCE_GRID_SIZE
    whitened = np.reshape(make_pixel_grid((_SOURCE_GRID_SIZE,) * 2, step), (2, -1))
    x, y = source.centre[:, None] + source.axes @ whitened
    return float(source.brightness(x, y).sum() * (step * source.width) ** 2)


def measure_lensed_flux(lens: Lens, source: WhitenedSplineSource, radius: float) -> float:
    """Return the flux of the images within `radius` arcsec of the origin along each axis."""
    step = 2 * radius / _IMAGE_GRID_SIZE
    x, y = make_pixel_grid((_IMAGE_GRID_SIZE,) * 2, step)
    return float(source.brightness(*lens.trace(x, y)).sum() * step**2)
