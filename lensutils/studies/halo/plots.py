"""The figure that compares the user's halo with its twins."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, PowerNorm
from matplotlib.figure import Figure

from lensutils.core.plotting import COLOURS, GREY, book_style, create_panels, mark_truth, show_map
from lensutils.core.reporting import Report
from lensutils.diagnostics.bias import Comparison
from lensutils.studies.halo.report import HALO_KIND, LENS_KINDS, format_kind
from lensutils.studies.halo.study import HaloStudyResult


@book_style
def plot_halo_and_twins(result: HaloStudyResult, title: str = "") -> Figure:
    """Plot each projection's convergence, mock and residuals, and the biases of every lens.

    Parameters
    ----------
    result : the outcome of `HaloStudy.run`.
    title : shown above the figure.

    Returns
    -------
    The figure. A failed fit has a label and no marker; any other flag gives an open marker.
    """
    comparisons = result.comparisons
    count = len(comparisons)
    figure, axes = create_panels(count + 1, 3, 2.2 * count + 2.9)
    for row, (name, by_kind) in enumerate(comparisons.items()):
        _draw_fit(axes[3 * row : 3 * row + 3], name, by_kind[HALO_KIND])
    bias_axes = axes[-3:]
    size_axes, delay_axes, fraction_axes = bias_axes
    for kind, offset, colour, marker in zip(LENS_KINDS, (-0.2, 0, 0.2), COLOURS, "osD"):
        for index, name in enumerate(comparisons):
            if kind in comparisons[name]:
                lens = result.report["projections"][name][kind]
                face_colour = "white" if lens["flags"] else colour
                style = {"color": colour, "marker": marker, "mfc": face_colour}
                _draw_biases(bias_axes, index + offset, lens, style)
        if any(kind in by_kind for by_kind in comparisons.values()):
            size_axes.plot([], [], marker, color=colour, label=format_kind(kind))
    size_axes.plot([], [], "o", color=GREY, mfc="white", label="flagged")
    size_axes.set(ylabel="source size, fitted / true")
    delay_axes.set(ylabel="bias of H₀ and delays (%)")
    fraction_axes.set(ylabel="95% limit on f_sub", yscale="log", ylim=(1e-3, 0.6))
    fraction_axes.set_visible(bool(fraction_axes.lines))
    mark_truth(size_axes, y=1)
    mark_truth(delay_axes, y=0)
    for panel in bias_axes:
        panel.set(xticks=range(count), xticklabels=list(comparisons), xlim=(-0.5, count - 0.5))
    figure.legend(loc="outside lower center", ncols=5)
    if title:
        figure.suptitle(title, parse_math=False)
    return figure


def _draw_fit(axes: list[Axes], name: str, comparison: Comparison) -> None:
    observation = comparison.fit.observation
    scale = observation.pixel_scale
    true_kappa, _ = comparison.convergences
    image_norm = PowerNorm(0.5, 0, comparison.mock.noise_free.max())
    residuals = np.where(observation.mask, comparison.fit.reconstruction.residuals, np.nan)
    show_map(axes[0], true_kappa, scale, f"Convergence, {name}", "κ", LogNorm(0.1, 5))
    show_map(axes[1], observation.image, scale, "Mock", "electrons", image_norm)
    show_map(axes[2], residuals, scale, "Residuals", "σ", CenteredNorm(0, 4))


def _draw_biases(axes: list[Axes], x: float, lens: Report, style: dict) -> None:
    size_axes, delay_axes, fraction_axes = axes
    if lens["failed_fit"]:
        for panel in axes:
            _draw_label(panel, x, "fit failed", style["color"])
        return
    size_axes.plot(x, lens["size_ratio"], **style)
    if lens["h0_bias"] is not None:
        bounds = 100 * np.array(lens["h0_bias_interval"], float)
        delay_axes.plot([x, x], bounds, color=style["color"])
        delay_axes.plot(x, 100 * lens["h0_bias"], **style)
    if f_sub := lens["f_sub"]:
        if not fraction_axes.lines:
            fraction_axes.axhline(
                f_sub["prior_limit_95"], color=GREY, lw=0.8, ls="--", label="the prior's limit"
            )
        if f_sub["limit_95"] is not None:
            fraction_axes.plot(x, f_sub["limit_95"], **style)
        label = f"{f_sub['status']}, {f_sub['significance']:.0f}σ"
        _draw_label(fraction_axes, x, label, style["color"])


def _draw_label(axes: Axes, x: float, text: str, colour: str) -> None:
    transform = axes.get_xaxis_transform()
    axes.text(x, 0.03, text, transform=transform, color=colour, ha="center", rotation=90, size=7.5)
