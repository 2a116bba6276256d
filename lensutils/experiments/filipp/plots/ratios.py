"""Figures and tables of the ratio estimator's posteriors."""

from collections.abc import Iterable, Mapping

import numpy as np
from matplotlib.figure import Figure

from lensutils.core.plotting import BLUE, GREY, ORANGE, RED, book_style, create_panels, mark_truth
from lensutils.core.reporting import Table, make_table
from lensutils.experiments.enzi.plots.fractions import F_SUB_LABEL
from lensutils.experiments.filipp.plots.estimators import draw_credible_regions, draw_star
from lensutils.experiments.filipp.ratio_evaluation import CATALOGUE_SIZES, MAX_RESAMPLED_LENSES
from lensutils.experiments.filipp.ratio_experiment import RatioConfig, ShiftResult
from lensutils.mocks.surveys.imperfections import ImperfectLsst
from lensutils.mocks.surveys.lsst import FIDUCIAL, Lsst
from lensutils.neural.population import BETA_INDEX, CATALOGUE_GRID, F_SUB_INDEX
from lensutils.physics.filipp_subhaloes import BETA_PRIOR, F_SUB_PRIOR
from lensutils.physics.lens import Array

_CREDIBLE_LEVELS = 0.6827, 0.9545, 0.9973
_MAX_SIZE = max(CATALOGUE_SIZES)


@book_style
def plot_ratio_posteriors(results: Mapping[str, ShiftResult]) -> Figure:
    """Plot the first network's 1σ, 2σ and 3σ regions for the first catalogue of each size.

    Parameters
    ----------
    results : by shift. The first half is drawn on the left, and the second on the right.

    Returns
    -------
    Our version of Fig. 4 of Filipp et al.
    """
    row_count = -(-len(results) // 2)
    figure, panels = create_panels(row_count, 6, 1.42 * row_count + 0.5, sharex=True, sharey=True)
    f_sub, beta = CATALOGUE_GRID.axes
    for index, (shift, result) in enumerate(results.items()):
        column, row = divmod(index, row_count)
        shift_panels = panels[6 * row + 3 * column :][:3]
        colour = ORANGE if column else BLUE
        for axes, size in zip(shift_panels, CATALOGUE_SIZES):
            posteriors = result.compute_first_posteriors(size)
            axes.plot(*posteriors.mean[0], "k+", ms=5, clip_on=False, zorder=3, in_layout=False)
            weights = posteriors.weights[0].reshape(f_sub.size, beta.size)
            draw_credible_regions(axes, f_sub, beta, weights, _CREDIBLE_LEVELS, colour)
            draw_star(axes, *FIDUCIAL)
            axes.text(0.96, 0.96, size, ha="right", va="top", color=GREY, transform=axes.transAxes)
        left, _, right = shift_panels
        left.set_title(str(Lsst.shifts[shift]), loc="left", fontsize=9).set_in_layout(False)
        right.set_title(" ", fontsize=9)  # reserves the height of the long title
    panels[0].set(xlim=F_SUB_PRIOR, ylim=BETA_PRIOR, xticks=[0.05, 0.15], yticks=[-1.3, -1, -0.7])
    figure.supxlabel(F_SUB_LABEL, fontsize=10)
    figure.supylabel("β", fontsize=10)
    return figure


@book_style
def plot_ratio_biases(
    results: Mapping[str, ShiftResult], comparison: Mapping[str, ShiftResult], label: str
) -> Figure:
    """Plot each network's mean bias in the largest catalogues.

    Parameters
    ----------
    results : by shift, including "none".
    comparison, label : other networks' results for some of those shifts, and their legend entry.

    Returns
    -------
    A figure with a row for each shift, and panels for f_sub and β.
    """
    figure, panels = create_panels(1, 2, 0.25 * len(results) + 1.1, sharey=True)
    series = (results, "o", BLUE, "each network"), (comparison, "x", RED, label)
    for axes, index, name in zip(panels, (F_SUB_INDEX, BETA_INDEX), (F_SUB_LABEL, "β")):
        for series_results, marker, colour, legend in series:
            points = [
                (bias, list(results).index(shift))
                for shift, result in series_results.items()
                for bias in result.get_bias(_MAX_SIZE).mean(axis=1)[:, index]
            ]
            axes.plot(*np.transpose(points), marker, color=colour, ms=4, alpha=0.8, label=legend)
        width = 2 * results["none"].get_sigma(_MAX_SIZE)[..., index].mean()
        axes.axvspan(-width, width, color=GREY, alpha=0.15, label="±2σ with no shift")
        mark_truth(axes, x=0)
        axes.grid(axis="y", linewidth=0.3)
        axes.set(xlabel=f"bias of {name}")
    panels[0].set_yticks(range(len(results)), [str(Lsst.shifts[shift]) for shift in results])
    panels[0].set_ylim(len(results) - 0.5, -0.5)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


@book_style
def plot_coverage(unshifted: ShiftResult, tarp_levels: Array) -> Figure:
    """Plot the empirical coverage against the credible level.

    Parameters
    ----------
    unshifted : the catalogues at the fiducial mass function, without a shift.
    tarp_levels : the networks' rows of `RatioExperiment.load_tarp`.

    Returns
    -------
    A figure with one panel for each argument.
    """
    figure, (left, right) = create_panels(1, 2, 3.6, sharey=True)
    levels = np.linspace(0, 1, 51)
    for size in CATALOGUE_SIZES:
        coverages = [unshifted.is_covered(size, level).mean() for level in levels]
        left.plot(levels, coverages, label=f"{size} lenses")
    for index, (colour, name) in enumerate([(BLUE, "each network"), (RED, "injected bias of 1σ")]):
        curves = (tarp_levels[:, index, :, None] < levels).mean(axis=1)
        right.plot(levels, curves.T, color=colour, linewidth=1)[0].set_label(name)
    for axes, title in (left, "At the fiducial mass function"), (right, "TARP, over the prior"):
        axes.plot([0, 1], [0, 1], color="black", linewidth=0.8, linestyle=":")
        axes.set(title=title, xlabel="credible level")
        axes.legend()
    left.set(ylabel="coverage")
    return figure


def make_bias_table(
    results: Mapping[str, ShiftResult], config: RatioConfig, names: Iterable[str] | None = None
) -> Table:
    """Tabulate the biases in the largest catalogues, the coverage and the usable number of lenses.

    Parameters
    ----------
    results : by shift, including "none".
    config : the experiment's configuration, which limits the usable number that can be measured.
    names : the shifts to list; by default all.

    Returns
    -------
    A table with one row for each shift.
    """
    sigma = results["none"].get_sigma(_MAX_SIZE).mean(axis=(0, 1))

    def make_row(shift: str) -> dict[str, str]:
        result = results[shift]
        lens_count = config.unshifted_count if shift == "none" else config.shifted_count
        limit = min(lens_count, MAX_RESAMPLED_LENSES) // 4
        extremes = np.sort(result.usable_lenses)[[0, -1]]
        usable = [f"{count:.0f}" if np.isfinite(count) else f"over {limit}" for count in extremes]
        bias = result.get_bias(_MAX_SIZE).mean(axis=1)
        mean = bias.mean(axis=0)
        f_sub_bias, beta_bias = np.column_stack([mean, bias.std(axis=0), mean / sigma])
        coverages = [f"{result.is_covered(size).mean():.0%}" for size in CATALOGUE_SIZES]
        return {
            "Shift": str(ImperfectLsst.shifts[shift]),
            "Bias of f_sub": "{:+.4f} ± {:.4f} ({:+.1f})".format(*f_sub_bias),
            "Bias of β": "{:+.3f} ± {:.3f} ({:+.1f})".format(*beta_bias),
            "Offset": f"{result.offset:.2f}",
            "Coverage at 50, 100, 500": ", ".join(coverages),
            "Usable lenses": " to ".join(dict.fromkeys(usable)),
        }

    return make_table([make_row(shift) for shift in names or results])
