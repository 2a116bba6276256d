"""Figures of the two survey simulators' lenses and sources."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import CenteredNorm, LogNorm, PowerNorm
from matplotlib.figure import Figure

from lensutils.core.plotting import book_style, create_panels, show_map
from lensutils.imaging.observation import make_pixel_grid
from lensutils.imaging.rendering import render
from lensutils.mocks.surveys.hubble import CAMERA
from lensutils.mocks.surveys.lsst import PIXEL_SCALE
from lensutils.mocks.surveys.simulator import LensSystem
from lensutils.neural.smooth_fit import SmoothFit
from lensutils.physics.light import Light

_SOURCE_PIXEL_SCALE = 0.025  # arcsec
_SOURCE_GRID = make_pixel_grid((80, 80), _SOURCE_PIXEL_SCALE)
_LSST_CENTRE = np.s_[16:-16, 16:-16]  # 32 of 64 pixels


@book_style
def plot_gallery(images: np.ndarray, pixel_scale: float, column_count: int = 8) -> Figure:
    """Plot images in a grid, each with a separate colour scale.

    Parameters
    ----------
    images : an array of shape (n, size, size).
    pixel_scale : in arcsec.
    column_count : the number of images in each row.

    Returns
    -------
    A figure with a scale bar in its first panel.
    """
    row_count = len(images) // column_count
    figure, panels = create_panels(row_count, column_count, 8.4 * row_count / column_count)
    figure.get_layout_engine().set(w_pad=0.03, h_pad=0.03, wspace=0, hspace=0)  # type: ignore
    for axes, image in zip(panels, images):
        show_map(axes, image, pixel_scale, "", norm=PowerNorm(0.7, 0), scale_bar=axes is panels[0])
    figure.set_dpi(90)  # noise compresses badly
    return figure


@book_style
def plot_simulation_steps(system: LensSystem, observed: np.ndarray) -> Figure:
    """Plot the host, subhaloes, source and lensed image of one LSST lens.

    Parameters
    ----------
    system : the simulated lens and source.
    observed : its image with seeing and noise, in electrons.

    Returns
    -------
    Our version of Fig. 1 of Filipp et al., over the central 32 pixels.
    """
    figure, panels = create_panels(2, 3, 4.4)
    host_axes, subhalo_axes, source_axes, lensed_axes, observed_axes, unused_axes = panels
    crop = observed[_LSST_CENTRE] / 1e3
    scale = PIXEL_SCALE / 2
    shape = 2 * len(crop), 2 * len(crop)
    x, y = make_pixel_grid(shape, scale)
    lens = system.host + system.subhaloes
    lensed = render(lens, system.source, shape, scale, psf=None, oversampling=2) / scale**2
    unit = "10⁶ e⁻ / arcsec²"
    show_map(host_axes, system.host.convergence(x, y), scale, "Host", "κ", LogNorm())
    show_map(subhalo_axes, system.subhaloes.convergence(x, y), scale, "Subhaloes", "κ", LogNorm())
    source = system.source.brightness(x, y)
    show_map(source_axes, source / 1e6, scale, "Source", unit, PowerNorm(0.5))
    show_map(lensed_axes, lensed / 1e6, scale, "Lensed", unit, PowerNorm(0.5, 0))
    show_map(observed_axes, crop, PIXEL_SCALE, "With seeing and noise", "10³ e⁻", PowerNorm(0.5, 0))
    unused_axes.set_visible(False)
    return figure


@book_style
def plot_differences(
    reference: np.ndarray, shifted: Mapping[str, np.ndarray], sigma: float
) -> Figure:
    """Plot the change that each shift causes in the centre of a noise-free LSST image.

    Parameters
    ----------
    reference, shifted : the unshifted image, and the shifted ones by title, in electrons.
    sigma : the standard deviation of the noise, in electrons.

    Returns
    -------
    A figure with one panel for each shift.
    """
    row_count = -(-len(shifted) // 4)
    figure, panels = create_panels(row_count, 4, 1.85 * row_count)
    for axes, (title, image) in zip(panels, shifted.items()):
        difference = (image - reference)[_LSST_CENTRE] / sigma
        show_map(axes, difference, PIXEL_SCALE, title, "σ", CenteredNorm())
    return figure


@book_style
def plot_sources(rows: Mapping[str, Sequence[Light]], share_scale: bool = False) -> Figure:
    """Plot unlensed sources within 1 arcsec of the origin.

    Parameters
    ----------
    rows : equally many sources for each row's label.
    share_scale : whether each column uses the colour scale of its first row.

    Returns
    -------
    A figure with one panel for each source.
    """
    images = np.array([[light.brightness(*_SOURCE_GRID) for light in row] for row in rows.values()])
    peaks = images.max(axis=(2, 3))
    if share_scale:
        peaks[1:] = peaks[0]
    row_count, column_count = peaks.shape
    figure, panels = create_panels(row_count, column_count, 8.2 * row_count / column_count)
    for axes, image, peak in zip(panels, np.concatenate(images), peaks.ravel()):
        norm = PowerNorm(0.5, 0, peak)
        show_map(axes, image, _SOURCE_PIXEL_SCALE, "", norm=norm, scale_bar=axes is panels[0])
    for axes, label in zip(panels[::column_count], rows):
        axes.set_ylabel(label, parse_math=False)
    return figure


def centre_source(system: LensSystem) -> Light:
    """Translate a system's source to the origin.

    Parameters
    ----------
    system : one whose source is a galaxy's stamp, with or without blobs.

    Returns
    -------
    The translated source.
    """
    stamp = getattr(system.source, "parts", [system.source])[0]
    return system.source.shifted(-stamp.x0, -stamp.y0)


@book_style
def plot_fit_residuals(image: np.ndarray, fits: Mapping[str, SmoothFit]) -> Figure:
    """Plot an HST mock beside the residuals of smooth fits.

    Parameters
    ----------
    image : the mock, in electrons.
    fits : fits to it and to its variants, by title.

    Returns
    -------
    A figure with one row of panels.
    """
    figure, (image_axes, *panels) = create_panels(1, len(fits) + 1, 7.2 / (len(fits) + 1) + 0.2)
    show_map(image_axes, image, CAMERA.pixel_scale, "Image", "e⁻", PowerNorm(0.5, 0))
    for axes, (title, fit) in zip(panels, fits.items()):
        residual = np.full(image.shape, np.nan)
        residual[fit.rows, fit.columns] = fit.residual
        show_map(axes, residual, CAMERA.pixel_scale, title, "σ", CenteredNorm(halfrange=5))
    return figure
