"""Figures that compare one fit with its truth."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from lensutils.core.plotting import BLUE, GREY, ORANGE, book_style, create_panels, show_map
from lensutils.diagnostics import bias
from lensutils.diagnostics.bias import Comparison
from lensutils.modelling.inversion import Inversion
from lensutils.physics.lens import Lens
from lensutils.physics.light import Light

_SOURCE_SIZE = 200  # pixels
_SOURCE_SCALE = 0.004  # arcsec per pixel
_BRIGHTNESS_UNIT = "electrons per pixel"


@book_style
def plot_sources_and_prior(comparison: Comparison, prior_draw: Light) -> Figure:
    """Plot Fig. 2 of Enzi et al.: the true source, the fitted one, and a draw from its prior.

    Parameters
    ----------
    comparison, prior_draw : a fit with its truth, and the result of `draw_source` for that fit.

    Returns
    -------
    The figure.
    """
    figure, axes = create_panels(1, 3, 2.4)
    true, fitted, drawn = _render_sources(comparison, prior_draw)
    for panel, image, title in zip(axes, (true, fitted), ("Input", "Inferred")):
        show_map(panel, image, _SOURCE_SCALE, title, _BRIGHTNESS_UNIT, Normalize(0, true.max()))
    show_map(
        axes[2], drawn, _SOURCE_SCALE, "Drawn from the prior", _BRIGHTNESS_UNIT, CenteredNorm()
    )
    return figure


@book_style
def plot_reconstruction(comparison: Comparison) -> Figure:
    """Plot Figs. 3 and 4 of Enzi et al.: data, model, residuals, sources and convergence error.

    Parameters
    ----------
    comparison : a fit and its truth.

    Returns
    -------
    The figure. Grey pixels are masked or, in the last panel, outside the arcs.
    """
    figure, axes = create_panels(2, 3, 4.6)
    observation = comparison.fit.observation
    scale = observation.pixel_scale
    model = np.where(observation.mask, comparison.fit.reconstruction.model, np.nan)
    residuals = np.where(observation.mask, comparison.fit.reconstruction.residuals, np.nan)
    image_norm = Normalize(0, comparison.mock.noise_free.max())
    show_map(axes[0], observation.image, scale, "Data", "electrons", image_norm)
    show_map(axes[1], model, scale, "Model", "electrons", image_norm)
    show_map(axes[2], residuals, scale, "Residuals", "σ", CenteredNorm(0, 4))
    sources = _render_sources(comparison)
    source_norm = Normalize(0, sources[0].max())
    for panel, image, extent, name in zip(
        axes[3:], sources, comparison.extents, ("True", "Fitted")
    ):
        title = f"{name} source, radius {extent.radius:.2f}″"
        show_map(panel, image, _SOURCE_SCALE, title, _BRIGHTNESS_UNIT, source_norm)
        panel.add_patch(Circle((0, 0), extent.radius, fill=False, color="white", linestyle="--"))
    true_kappa, fitted_kappa = comparison.convergences
    error = np.where(comparison.arcs, true_kappa / fitted_kappa - 1, np.nan)
    error_norm = CenteredNorm(0, max(0.1, np.nanmax(abs(error))))
    show_map(axes[5], error, scale, "Δκ/κ over the arcs", "true κ / fitted κ − 1", error_norm)
    return figure


@book_style
def plot_spectra(comparisons: Mapping[str, Comparison]) -> Figure:
    """Plot Fig. 5 of Enzi et al.: the power spectra of ln κ, of the image and of the source.

    Parameters
    ----------
    comparisons : fits with their truths, by label.

    Returns
    -------
    The figure, with a row for each fit.
    """
    row_count = len(comparisons)
    figure, axes = create_panels(row_count, 3, 0.8 + 2.3 * row_count, sharex="col", sharey="col")
    styles: list[dict] = [
        {"color": ORANGE, "linewidth": 4, "label": "truth, or data"},
        {"color": BLUE, "linewidth": 1, "marker": "o", "markersize": 3, "label": "fit"},
        {"color": GREY, "linestyle": "--", "label": "residuals"},
    ]
    for row, (label, comparison) in enumerate(comparisons.items()):
        quantities = (
            ("ln κ", "arcsec²", comparison.kappa_spectra, bias.IMAGE_FREQUENCY_EDGES),
            ("Image", "electrons² arcsec²", comparison.image_spectra, bias.IMAGE_FREQUENCY_EDGES),
            (
                "Source",
                "electrons² / arcsec²",
                comparison.source_spectra,
                bias.SOURCE_FREQUENCY_EDGES,
            ),
        )
        for panel, (name, unit, spectra, edges) in zip(axes[3 * row :], quantities):
            for power, style in zip(spectra, styles):
                panel.loglog(bias.compute_bin_centres(edges), power, **style)
            panel.set(title=f"{name}: {label}", ylabel=f"P(k) ({unit})")
    for panel in axes[-3:]:
        panel.set(xlabel="k (cycles per arcsec)")
    figure.legend(*axes[1].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


@book_style
def plot_mesh_and_evidence(inversion: Inversion, lens: Lens, strength: float) -> Figure:
    """Plot a source mesh, and its evidence against the regularisation parameter.

    Parameters
    ----------
    inversion, lens, strength : the data, the lens, and the best regularisation parameter.

    Returns
    -------
    The figure.
    """
    figure, (left, right) = create_panels(1, 2, 3.4)
    source = inversion.reconstruct(lens, strength).source
    values = source.values * inversion.observation.pixel_scale**2
    mappable = left.tripcolor(
        source.x, source.y, values, triangles=source.triangles, shading="gouraud", cmap="magma"
    )
    left.triplot(source.x, source.y, source.triangles, color="white", linewidth=0.25)
    figure.colorbar(mappable, label=_BRIGHTNESS_UNIT)
    x = source.x[values.argmax()]
    y = source.y[values.argmax()]
    left.set(xlim=(x - 0.4, x + 0.4), ylim=(y - 0.4, y + 0.4), aspect=1)
    left.set(xlabel="x (arcsec)", ylabel="y (arcsec)")
    factors = np.geomspace(0.1, 10, 21)
    evidence = np.array([inversion.log_evidence(lens, strength * factor) for factor in factors])
    right.semilogx(factors, evidence - evidence.max())
    right.set(xlabel=r"$\lambda_s$ / best $\lambda_s$", ylabel="ln E, below its peak")
    return figure


def _render_sources(comparison: Comparison, *mesh_sources: Light) -> list[np.ndarray]:
    """Render the true source, the fitted one and others on its mesh, each about its centre."""
    true_extent, fitted_extent = comparison.extents
    pairs = [*zip((true_extent, fitted_extent), comparison.sources)]
    pairs += [(fitted_extent, source) for source in mesh_sources]
    area = comparison.fit.observation.pixel_scale**2
    return [area * extent.render(source, _SOURCE_SIZE, _SOURCE_SCALE) for extent, source in pairs]
