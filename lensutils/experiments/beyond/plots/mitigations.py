"""Figures of the mitigations of the ratio estimator's biases."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from lensutils.core.plotting import COLOURS, GREY, book_style, create_panels, mark_truth
from lensutils.experiments.beyond.mitigation_claims import TARGET_PASS_COUNT, TARGET_WIDTH_RATIO
from lensutils.experiments.beyond.mitigations import SCORED_SHIFTS, UNTEMPERED, Mitigation
from lensutils.experiments.enzi.plots.fractions import F_SUB_LABEL
from lensutils.mocks.surveys.broadened import NUISANCE_GROUPS
from lensutils.mocks.surveys.lsst import TABLE_3

_STYLES = tuple(zip((GREY, *COLOURS), "os^DvP<"))
_SHIFT_COUNT = len(SCORED_SHIFTS)


@book_style
def plot_mitigation_biases(mitigations: Mapping[str, Mitigation]) -> Figure:
    """Plot each shift's untempered mean bias, with bars of twice the posterior's width.

    Parameters
    ----------
    mitigations : up to seven, by legend label.

    Returns
    -------
    A figure with panels for f_sub and β, and a line between the nuisance groups.
    """
    figure, panels = create_panels(1, 2, 0.42 * _SHIFT_COUNT + 1, sharey=True)
    offsets = np.linspace(-0.3, 0.3, len(mitigations))
    first_group, _ = NUISANCE_GROUPS.values()
    for column, (axes, parameter) in enumerate(zip(panels, (F_SUB_LABEL, "β"))):
        for label, (colour, marker), offset in zip(mitigations, _STYLES, offsets):
            scores = [mitigations[label].shifts[name] for name in SCORED_SHIFTS]
            bias = [score.bias[UNTEMPERED, column] for score in scores]
            errors = [2 * score.sigma[UNTEMPERED, column] for score in scores]
            style = {"fmt": marker, "color": colour, "ms": 4, "linewidth": 1, "label": label}
            axes.errorbar(bias, np.arange(_SHIFT_COUNT) + offset, xerr=errors, **style)
        mark_truth(axes, x=0)
        axes.axhline(len(first_group) - 0.5, color="black", linewidth=0.5)
        axes.set(xlabel=f"bias of {parameter}")
        axes.locator_params(axis="x", nbins=5)
    panels[0].set_yticks(range(_SHIFT_COUNT), [TABLE_3[name].title for name in SCORED_SHIFTS])
    panels[0].set_ylim(_SHIFT_COUNT - 0.5, -0.5)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


@book_style
def plot_trade_off(mitigations: Mapping[str, Mitigation], baseline_width: float) -> Figure:
    """Plot the number of shifts passed against the unshifted width, as each is tempered.

    Parameters
    ----------
    mitigations : up to seven, by legend label.
    baseline_width : the untempered baseline's σ of f_sub, which is the x axis's unit.

    Returns
    -------
    A figure in which a point is hollow where the mitigation fails with no shift.
    """
    figure, (axes,) = create_panels(1, 1, 4.2)
    offsets = 0.07 * (np.arange(len(mitigations)) - len(mitigations) // 2)
    for (label, mitigation), (colour, marker), offset in zip(mitigations.items(), _STYLES, offsets):
        points = np.array([mitigation.widths / baseline_width, mitigation.pass_counts + offset])
        axes.plot(*points, marker=marker, color=colour, ms=5, linewidth=1, markerfacecolor="white")
        axes.plot(*points[:, mitigation.passes_controls], marker, color=colour, ms=5, label=label)
    top = _SHIFT_COUNT + 0.5
    axes.fill_between(
        [0.9, TARGET_WIDTH_RATIO], TARGET_PASS_COUNT - 0.3, top, color=GREY, alpha=0.15
    )
    axes.text(0.93, _SHIFT_COUNT, "target", color=GREY, va="center")
    axes.set(xscale="log", xlim=(0.9, 14), ylim=(-0.5, top))
    axes.set(xlabel=f"cost: unshifted posterior σ of {F_SUB_LABEL}, relative to the baseline's")
    axes.set(ylabel=f"shifts passed, of {_SHIFT_COUNT}", yticks=range(_SHIFT_COUNT + 1))
    ticks = [1, 1.5, 2, 3, 4, 6, 8, 12]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    figure.legend(loc="outside upper center", ncols=3)
    return figure
