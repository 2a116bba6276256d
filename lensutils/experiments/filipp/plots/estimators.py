"""Figures and drawing functions for both neural estimators."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lensutils.core.plotting import BLUE, ORANGE, book_style, create_panels
from lensutils.physics.lens import Array


@book_style
def plot_sensitivity(predictions: Mapping[str, tuple[Array, Array]], label: str) -> Figure:
    """Plot posterior means against the truth, with their averages in ten bins.

    Parameters
    ----------
    predictions : each estimator's true values and posterior means, by title.
    label : the parameter's name and unit.

    Returns
    -------
    A figure with one panel for each estimator.
    """
    figure, panels = create_panels(1, len(predictions), 3.1, sharex=True, sharey=True)
    for axes, (title, (truth, mean)) in zip(panels, predictions.items()):
        axes.plot(truth[:3000], mean[:3000], ".", color=BLUE, markersize=2, alpha=0.35)
        bins = np.array_split(np.argsort(truth), 10)
        averages = np.array([(truth[rows].mean(), mean[rows].mean()) for rows in bins])
        axes.plot(*averages.T, "o-", color=ORANGE, markersize=3, label="average")
        axes.axline(2 * [truth.mean()], slope=1, color="black", linewidth=0.8, linestyle=":")
        correlation = np.corrcoef(truth, mean)[0, 1]
        axes.set(title=f"{title}: r = {correlation:.2f}", xlabel=f"true {label}")
    panels[0].set(ylabel=f"posterior mean of {label}")
    panels[0].legend(loc="upper left")
    return figure


def draw_credible_regions(
    axes: Axes, x: Array, y: Array, weights: Array, levels: Sequence[float], colour: str
) -> None:
    """Shade the highest-density regions with probabilities `levels`, of `weights[x, y]`."""
    descending = np.sort(weights, axis=None)[::-1]
    indices = np.searchsorted(descending.cumsum(), levels).clip(max=descending.size - 1)
    thresholds = np.unique(descending[indices]) * (1 - 1e-6)
    colours = [(colour, alpha) for alpha in np.linspace(0.15, 0.6, len(levels))[-len(thresholds) :]]
    axes.contourf(x, y, weights.T, np.r_[thresholds, 2], colors=colours)
    axes.contour(x, y, weights.T, thresholds[:1], colors=[colour], linewidths=0.9)


def draw_star(axes: Axes, x: float, y: float) -> None:
    """Mark the true parameters."""
    axes.plot(x, y, "*", color="red", markeredgecolor="black", markeredgewidth=0.4, markersize=8)
