"""Figures of a fit to a real cutout. Their layouts are fixed, since solving one takes a second."""

import io
from itertools import combinations_with_replacement

import numpy as np
from contourpy import contour_generator
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import CenteredNorm, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import ndimage

from lensutils.core.plotting import BLUE, SKY_BLUE, book_style, create_panels, show_map
from lensutils.imaging.observation import Observation, make_pixel_grid
from lensutils.modelling.macro_model import Parameters
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.physics.images import critical_curves
from lensutils.physics.lens import Array

_LABELS = {
    "einstein_radius": "Einstein radius (″)",
    "slope": "Slope",
    "axis_ratio": "Axis ratio",
    "angle": "Angle (rad)",
    "shear": "Shear",
    "shear_angle": "Shear angle (rad)",
    "psf_width": "PSF width",
    "deflector_einstein_radius": "Deflector (″)",
}
_SOURCE_PANEL_SIZE = 160  # pixels along each axis
_BIN_COUNT = 20  # along each axis of a corner plot's panel
_CELL_SIZE = 0.95  # of a corner plot's panel, in units of the panels' spacing


@book_style
def plot_image_fit(fit: ImageFit) -> Figure:
    """Return six panels, with the mask in white, and the critical curves and caustics in blue."""
    figure, panels = create_panels(2, 3, 4.9)
    figure.set_layout_engine(None)
    figure.subplots_adjust(0.01, 0.06, 0.91, 0.95, wspace=0.42, hspace=0.14)
    *_, subtracted_axes, arc_axes, source_axes = panels
    observation = fit.observation
    mask = observation.mask
    pixel_scale = observation.pixel_scale
    size = len(observation.image)
    half_width = 1.15 * fit.mask_radius
    margin = max(size // 2 - int(half_width / pixel_scale), 0)
    region = np.s_[margin : size - margin, margin : size - margin]
    model = fit.lens_light + fit.arcs
    total_norm = PowerNorm(0.3, 0, model[mask].max())
    arc_norm = Normalize(-np.median(observation.sigma[mask]), fit.arcs[mask].max())
    maps = [
        (fit.window.input_observation.image, "Data", "", total_norm),
        (model, "Model", "", total_norm),
        (np.where(mask, fit.residuals, np.nan), "Residuals", "σ", CenteredNorm(0, 5)),
        (observation.image, "Data less the galaxy", "", arc_norm),
        (fit.arcs, "Lensed source", "", arc_norm),
    ]
    for axes, (image, title, unit, norm) in zip(panels, maps):
        cropped = np.where(observation.bad, np.nan, image)[region]
        show_map(axes, cropped, pixel_scale, title, unit, norm)
    x, y = (axis[region] for axis in observation.grid)
    subtracted_axes.contour(x, y, mask[region], [0.5], colors="white", linewidths=0.5)

    centre_x, centre_y, width = compute_source_frame(fit)
    source_scale = width / _SOURCE_PANEL_SIZE
    x, y = make_pixel_grid((_SOURCE_PANEL_SIZE,) * 2, source_scale)
    source = pixel_scale**2 * fit.source.brightness(x + centre_x, y + centre_y)
    show_map(source_axes, source, source_scale, "Source", "", Normalize(0, source.max()))
    style = {"color": SKY_BLUE, "linewidth": 0.8}
    for axes in arc_axes, source_axes:  # a caustic must not widen the frame
        left, right, bottom, top = axes.images[0].get_extent()
        axes.set(xlim=(left, right), ylim=(bottom, top))
    for curve in critical_curves(fit.lens, half_width, samples=160):
        arc_axes.plot(curve.x, curve.y, **style)
        source_axes.plot(curve.caustic_x - centre_x, curve.caustic_y - centre_y, **style)
    for axes in panels:
        axes.set_title(axes.get_title(), y=1)  # an explicit height is not measured at each draw
        axes.child_axes[0].locator_params(axis="y", nbins=4)
    figure.supxlabel("Brightness is in the image's unit for each of its pixels.", fontsize=8.5)
    return figure


def compute_source_frame(fit: ImageFit) -> tuple[float, float, float]:
    """Return x, y and the width of a square, in arcsec, around the source's visible light."""
    x, y = fit.lens.trace(*(axis[fit.observation.mask] for axis in fit.observation.grid))
    brightness = fit.source.brightness(x, y)
    weights = np.maximum(brightness - 0.05 * brightness.max(), 0)
    low, high = np.quantile([x, y], [0.005, 0.995], axis=1, weights=weights, method="inverted_cdf")
    centre_x, centre_y = (low + high) / 2
    return centre_x, centre_y, max(1.5 * (high - low).max(), 4 * fit.source_extent.radius)


@book_style
def plot_light_subtracted(observation: Observation) -> Figure:
    """Plot the signal-to-noise map in which the search found no lens."""
    figure, (axes,) = create_panels(1, 1, 5)
    image = np.where(observation.mask, observation.image / observation.sigma, np.nan)
    title = "Data less the galaxy, binned"
    show_map(axes, image, observation.pixel_scale, title, "σ", CenteredNorm(0, 6))
    return figure


@book_style
def plot_corner(samples: Parameters) -> Figure:
    """Plot the posterior of the power law, the shear, the PSF's width and a second deflector.

    Parameters
    ----------
    samples : the equally weighted samples of each parameter, as in `ImageFit.samples`.

    Returns
    -------
    A corner plot, whose contours enclose 68% and 95%.
    """
    names = [name for name in _LABELS if name in samples]
    count = len(names)
    # All panels share one Axes, since each further one takes 30 ms to create and draw.
    figure = Figure((8.4, 8.4), dpi=110, facecolor="white")
    axes = figure.add_axes((0.12, 0.12, 0.87, 0.87), xlim=(0, count), ylim=(0, count))
    axes.set_axis_off()
    edges = np.linspace(0, _CELL_SIZE, _BIN_COUNT + 1)
    box = _CELL_SIZE * np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    scaled = []
    black_lines = []
    for index, name in enumerate(names):
        padding = 0.1 * np.ptp(samples[name]) or 1e-3
        limits = samples[name].min() - padding, samples[name].max() + padding
        scaled.append(np.interp(samples[name], limits, (0, _CELL_SIZE)))
        bottom = count - 1 - index
        axes.text(index + _CELL_SIZE / 2, -0.1 * count, _LABELS[name], ha="center", size=8.5)
        if index:
            position = -0.12 * count, bottom + _CELL_SIZE / 2
            axes.text(*position, _LABELS[name], va="center", size=8.5, rotation=90)
        ticks = np.array(MaxNLocator(3).tick_values(*limits))
        for tick in ticks[(limits[0] < ticks) & (ticks < limits[1])]:
            offset = np.interp(tick, limits, (0, _CELL_SIZE))
            black_lines.append([(index + offset, 0), (index + offset, -0.03)])
            axes.text(index + offset, -0.06, f"{tick:.5g}", ha="center", va="top", rotation=90)
            if index:
                black_lines.append([(0, bottom + offset), (-0.03, bottom + offset)])
                axes.text(-0.06, bottom + offset, f"{tick:.5g}", ha="right", va="center")
    shapes = []
    for column, row in combinations_with_replacement(range(count), 2):
        corner = np.array([column, count - 1 - row])
        black_lines.append(corner + box)
        if column == row:
            counts = np.r_[0, np.histogram(scaled[row], edges)[0].repeat(2), 0]
            shapes.append(corner + np.c_[edges.repeat(2), 0.9 * counts / counts.max()])
        else:
            shapes += [corner + line for line in _find_contours(scaled[column], scaled[row], edges)]
    axes.add_collection(PolyCollection(shapes, facecolor=(BLUE, 0.3), edgecolor=BLUE), False)
    axes.add_collection(LineCollection(black_lines, color="black", lw=0.8, clip_on=False), False)
    return figure


def encode_png(figure: Figure) -> bytes:
    """Return the content of a PNG file, drawing `figure` only once."""
    content = io.BytesIO()
    figure.savefig(content, dpi=130, pil_kwargs={"compress_level": 3})
    return content.getvalue()


def _find_contours(x: Array, y: Array, edges: Array) -> list[Array]:
    """Return the closed curves that enclose 68% and 95% of a smoothed histogram."""
    counts, _, _ = np.histogram2d(y, x, (edges, edges))
    density = np.pad(ndimage.gaussian_filter(counts, 0.8), 1)
    ranked = np.sort(density, axis=None)[::-1]
    levels = ranked[np.searchsorted(ranked.cumsum() / ranked.sum(), (0.68, 0.95))]
    centres = np.r_[edges[0], (edges[1:] + edges[:-1]) / 2, edges[-1]]
    generator = contour_generator(centres, centres, density, line_type="Separate")
    return [np.asarray(line) for level in levels for line in generator.lines(level)]
