"""The figure of the likelihood of f_sub."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from lensutils.core.plotting import BLUE, GREY, book_style, create_panels
from lensutils.core.reporting import Report
from lensutils.modelling.substructure.likelihood import MIN_SIGNIFICANCE
from lensutils.studies.lens_report import format_likelihood


@book_style
def plot_subhalo_likelihood(f_sub: Report, individual: Sequence[Report] = ()) -> Figure:
    """Plot the likelihood of f_sub, with its status as the title.

    Parameters
    ----------
    f_sub : the `f_sub` object of a summary.
    individual : those of the lenses, if `f_sub` is their joint likelihood.

    Returns
    -------
    One panel of ln L, relative to its value without subhaloes.
    """
    figure, (axes,) = create_panels(1, 1, 3.6)

    def draw_curve(report: Report, **style: object) -> None:
        values = report["log_likelihood"]
        axes.semilogx(report["grid"], [value - values[0] for value in values], **style)

    for index, report in enumerate(individual):
        draw_curve(report, color=GREY, linewidth=0.6, label=None if index else "Each lens")
    draw_curve(f_sub, color=BLUE, linewidth=2, label="All lenses" if individual else "This lens")
    peak = f_sub["significance"] ** 2 / 2
    threshold = peak - MIN_SIGNIFICANCE**2 / 2
    axes.axhline(threshold, color="black", linestyle=":", label="3σ below the maximum")
    axes.set(xlabel="f_sub", ylabel="ln L, relative to no subhaloes", ylim=(-10, 1.1 * peak + 2))
    axes.set_title(format_likelihood(f_sub).replace(": ", ":\n"))
    axes.legend(loc="lower left")
    return figure
