"""The figure of an audit."""

import numpy as np
from matplotlib.figure import Figure

from lensutils.core.plotting import BLUE, GREY, RED, book_style, create_panels, mark_truth
from lensutils.diagnostics.estimators.audit_report import Audit
from lensutils.diagnostics.estimators.bias_tests import BIASED, UNINFORMATIVE


@book_style
def plot_audit(audit: Audit) -> Figure:
    """Plot each shift's bias, coverage and usable lenses, with 95% intervals.

    Parameters
    ----------
    audit : the verdicts to show.

    Returns
    -------
    A figure with three panels, and one row for each shift.
    """
    figure, panels = create_panels(1, 3, 1.4 + 0.26 * len(audit.shifts), sharey=True)
    bias, coverage, usable = panels
    size = audit.catalogue_size
    for row, result in enumerate(audit.shifts.values()):
        if result.verdict == UNINFORMATIVE:
            for axes in panels:
                transform = axes.get_yaxis_transform()
                axes.text(0.5, row, UNINFORMATIVE, transform=transform, color=GREY, ha="center")
            continue
        is_biased = result.verdict == BIASED
        colour = RED if is_biased else BLUE
        style = {"color": colour, "marker": "s" if is_biased else "o", "ms": 4}
        error = 1.96 * (result.bias_error or 0)
        bias.errorbar(result.bias, row, xerr=error, linestyle="", label=result.verdict, **style)
        coverage.plot(100 * np.array(result.coverage_interval[size]), [row, row], color=colour)
        coverage.plot(100 * result.coverage[size], row, **style)
        low, high = result.usable_lenses_interval or (np.nan, None)
        if is_biased and high:
            usable.plot([low, high], [row, row], color=colour)
            usable.plot(result.usable_lenses, row, **style)
        else:
            usable.plot(low, row, **style | {"marker": ">", "ms": 6})
    names = [row["Shift"][:40] for row in audit.format_rows()]
    bias.set_yticks(range(len(names)), names, parse_math=False)
    bias.set(xlabel="estimate − truth", ylim=(len(names) - 0.5, -0.5))
    bias.locator_params(axis="x", nbins=4)
    coverage.set(xlabel=f"95% covers, {size} at a time (%)", xlim=(-4, 104))
    usable.set(xlabel="usable lenses (▶: more than)")
    if any(result.usable_lenses for result in audit.shifts.values()):
        usable.set(xscale="log")
        usable.set_xlim(np.multiply(usable.get_xlim(), (0.5, 5)))
        usable.tick_params(axis="x", which="minor", labelbottom=False)
    mark_truth(bias, 0)
    mark_truth(coverage, 95)
    handles, labels = bias.get_legend_handles_labels()
    if legend := dict(zip(labels, handles)):
        figure.legend(legend.values(), legend, loc="outside upper center", ncols=2)
    return figure
