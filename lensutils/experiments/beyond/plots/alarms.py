"""Figures of the out-of-distribution test."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binom

from lensutils.core.plotting import BLUE, GREY, ORANGE, RED, book_style, create_panels, mark_truth
from lensutils.diagnostics.alarm import SIGNIFICANCE_LEVEL
from lensutils.experiments.beyond.alarm_experiment import DetectionResult, FalsePositiveRate

_DETECTION_STYLE = {"marker": "o", "color": BLUE, "markersize": 8, "linestyle": ""}
_BIAS_STYLE = {"marker": "s", "color": "black", "markersize": 4.5, "linestyle": ""}
_LOWER_LIMIT_STYLE = {"marker": ">", "markerfacecolor": "white", "linestyle": ""}


@book_style
def plot_detections(detections: Sequence[DetectionResult]) -> Figure:
    """Plot the catalogue sizes at which each shift is detected and at which its bias is 2σ.

    Parameters
    ----------
    detections : the results, ordered by table.

    Returns
    -------
    A figure with one panel for each table.
    """
    tables = {name: list(rows) for name, rows in groupby(detections, lambda result: result.table)}
    height_ratios = [len(results) + 0.5 for results in tables.values()]
    figure, panels = create_panels(
        len(tables), 1, 1.5 + 0.21 * len(detections), sharex=True, height_ratios=height_ratios
    )
    for axes, (table, results) in zip(panels, tables.items()):
        axes.set_yticks(range(len(results)), [result.title for result in results])
        for y, (result, label) in enumerate(zip(results, axes.get_yticklabels())):
            sizes = result.detection_size, result.bias_size
            positions = np.minimum(sizes, (result.max_detection_size, result.max_bias_size))
            line_colour, label_colour = _select_colours(result)
            label.set_color(label_colour)
            axes.plot(positions, [y, y], color=line_colour, linewidth=2.5, zorder=1)
            for x, size, style in zip(positions, sizes, (_DETECTION_STYLE, _BIAS_STYLE)):
                axes.plot(x, y, **(style if np.isfinite(size) else style | _LOWER_LIMIT_STYLE))
        axes.set(xscale="log", ylim=(len(results) - 0.3, -0.7))
        axes.set_title(table, loc="left")
    bottom = panels[-1]
    bottom.set_xlabel("lenses in the catalogue")
    bottom.plot([], [], **_DETECTION_STYLE, label="detection size")
    bottom.plot([], [], **_BIAS_STYLE, label="bias size")
    bottom.plot([], [], **_LOWER_LIMIT_STYLE, color=GREY, label="lower limit")
    bottom.plot([], [], color=RED, linewidth=2.5, label="detected too late")
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def _select_colours(result: DetectionResult) -> tuple[str, str]:
    """Return the colours of a shift's line and of its label."""
    if not result.is_harmful:
        return "#bbbbbb", GREY
    return (BLUE, "black") if result.is_detected_in_time else (RED, RED)


@book_style
def plot_false_positive_rates(rates: Sequence[FalsePositiveRate]) -> Figure:
    """Plot the false positive rates of the test and of its naive control against catalogue size.

    Parameters
    ----------
    rates : the results, ordered by population.

    Returns
    -------
    A figure with one panel for each population.
    """
    populations = {name: list(rows) for name, rows in groupby(rates, lambda rate: rate.population)}
    figure, panels = create_panels(2, (len(populations) + 1) // 2, 4.2, sharex=True, sharey=True)
    for axes, (name, rows) in zip(panels, populations.items()):
        sizes = [row.catalogue_size for row in rows]
        counts = [row.catalogue_count for row in rows]
        naive = [100 * row.naive_rejection_count / row.catalogue_count for row in rows]
        rejected = [100 * row.rejection_count / row.catalogue_count for row in rows]
        band = 100 * np.array(binom.interval(0.95, counts, SIGNIFICANCE_LEVEL)) / counts
        band_label = "95% binomial range"
        axes.vlines(sizes, *band, color="#dddddd", linewidth=9, label=band_label)
        axes.plot(sizes, naive, "x:", color=ORANGE, label="control, without the projection")
        axes.plot(sizes, rejected, "o-", color=BLUE, markersize=4, label="the test")
        axes.set_yscale("function", functions=(np.arcsinh, np.sinh))
        axes.set_yticks([0, 2, 5, 10, 30, 100])
        axes.set(xscale="log", xlim=(0.6, 400), ylim=(-0.2, 130))
        axes.set_title(name, fontsize=8.5)
        mark_truth(axes, y=100 * SIGNIFICANCE_LEVEL)
    figure.supxlabel("lenses in the catalogue", fontsize=9.5)
    figure.supylabel("false positives (%)", fontsize=9.5)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
