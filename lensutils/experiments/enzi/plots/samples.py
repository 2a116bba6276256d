"""Figures of many fits."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from lensutils.core.plotting import COLOURS, GREY, book_style, create_panels, mark_truth
from lensutils.modelling.macro_model import predict_sheet_factor
from lensutils.modelling.posterior import Posterior
from lensutils.studies.halo.biases import BiasTable

PARAMETER_LABELS = {
    "einstein_radius": "Einstein radius (arcsec)",
    "slope": "slope γ",
    "axis_ratio": "axis ratio",
    "core": "core radius (arcsec)",
}
_MARKERS = "os^D"


@book_style
def plot_parameter_errors(biases: BiasTable) -> Figure:
    """Plot each fit's errors in Einstein radius and slope, with 68% intervals, against the truth.

    Parameters
    ----------
    biases : of fits whose true lenses are power laws.

    Returns
    -------
    The figure.
    """
    figure, axes = create_panels(1, 2, 3.0)
    for panel, name in zip(axes, ("einstein_radius", "slope")):
        bars = _compute_error_bars(biases[name])
        panel.errorbar(biases[f"true_{name}"], biases.compute_errors(name), bars, fmt="o", ms=3)
        panel.set(xlabel=f"true {PARAMETER_LABELS[name]}", ylabel="fitted − true")
        mark_truth(panel, y=0)
    return figure


@book_style
def plot_fitted_cores(samples: Mapping[str, BiasTable]) -> Figure:
    """Plot fitted against true core radii, with 68% intervals.

    Parameters
    ----------
    samples : the biases of up to four samples, by label.

    Returns
    -------
    The figure.
    """
    figure, (axes,) = create_panels(1, 1, 3.9)
    for (label, biases), marker in zip(samples.items(), _MARKERS):
        cores = biases.get_medians("core")
        bars = _compute_error_bars(biases["core"])
        axes.errorbar(biases["true_core"], cores, bars, fmt=marker, ms=4, label=label)
    cores = np.linspace(*axes.get_xlim())
    axes.plot(cores, cores, color="black", linewidth=0.8, linestyle=":", label="truth")
    axes.axhline(5e-4, color=GREY, linewidth=0.8, label="Enzi et al.'s fitted cores")
    axes.set(yscale="log", ylim=(2e-5, 2))
    axes.set(xlabel=f"true {PARAMETER_LABELS['core']}", ylabel=f"fitted {PARAMETER_LABELS['core']}")
    figure.legend(loc="outside upper center", ncols=3)
    return figure


@book_style
def plot_marginals(posteriors: Mapping[str, Posterior]) -> Figure:
    """Plot the cumulative marginal posteriors of four parameters.

    Parameters
    ----------
    posteriors : of one lens, by method.

    Returns
    -------
    The figure.
    """
    figure, axes = create_panels(1, 4, 2.5, sharey=True)
    for panel, (name, label) in zip(axes, PARAMETER_LABELS.items()):
        for method, posterior in posteriors.items():
            panel.ecdf(posterior.samples[name], label=method)
        panel.set(xlabel=label)
        panel.locator_params(axis="x", nbins=3)
        panel.ticklabel_format(useOffset=False)
    axes[0].set(ylabel="probability below")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


@book_style
def plot_size_against_delay(samples: Mapping[str, BiasTable]) -> Figure:
    """Plot size bias against delay bias, and the fraction of each error that is a mass sheet.

    Parameters
    ----------
    samples : the biases of up to four samples, by label.

    Returns
    -------
    The figure.
    """
    figure, (left, right) = create_panels(1, 2, 3.8)
    for (label, biases), marker in zip(samples.items(), _MARKERS):
        left.plot(biases["size_ratio"], biases["delay_ratio"], marker, ms=4, label=label)
        right.plot(biases["sheet_factor"], biases["sheet_share"], marker, ms=4)
    left.axline((0, 0), slope=1, color=GREY, linewidth=0.8, label="a pure mass sheet")
    left.plot(0.5, 1 - 0.074, "*", color="black", ms=10, label="Enzi et al.: 7.4%")
    later_error = [[0.37], [0.19]]
    label = "later abstract: 25 (+37, −19)%"
    left.errorbar(0.5, 1 - 0.25, later_error, fmt="x", color="black", lw=0.8, label=label)
    left.set(xlabel="source size, fitted / true", ylabel="time delays, fitted / true")
    right.set(
        xlabel="factor λ of the nearest mass sheet", ylabel="fraction of the rays' error explained"
    )
    mark_truth(left, x=1, y=1)
    mark_truth(right, x=1)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


@book_style
def plot_size_against_core(samples: Mapping[str, Sequence[BiasTable]]) -> Figure:
    """Plot size ratios against the true core, and against `predict_sheet_factor`.

    Parameters
    ----------
    samples : the bias tables of up to four samples, by label.

    Returns
    -------
    The figure.
    """
    figure, (left, right) = create_panels(1, 2, 3.9, sharey=True)
    for (label, tables), marker in zip(samples.items(), _MARKERS):
        core, radius, slope, size_ratio = (
            np.concatenate([table[column] for table in tables])
            for column in ("true_core", "true_einstein_radius", "true_slope", "size_ratio")
        )
        left.plot(core / radius, size_ratio, marker, ms=4, label=label)
        right.plot(predict_sheet_factor(slope, core / radius), size_ratio, marker, ms=4)
    relative_cores = np.linspace(0, 0.5, 100)
    for true_slope, dashes in (2.0, "-"), (2.4, "--"):
        factors = predict_sheet_factor(np.array(true_slope), relative_cores)
        label = f"mass-sheet prediction, true slope {true_slope:g}"
        left.plot(relative_cores, factors, dashes, color=GREY, linewidth=1, label=label)
    right.axline((0, 0), slope=1, color=GREY, linewidth=1)
    left.set(xlabel="true core radius / Einstein radius", ylabel="source size, fitted / true")
    right.set(xlabel="mass-sheet factor λ predicted for each lens")
    mark_truth(left, y=1)
    mark_truth(right, y=1)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


@book_style
def plot_core_sweep(radii: Sequence[float], sweeps: Mapping[str, Sequence[BiasTable]]) -> Figure:
    """Plot biases against the true core radius, with one line for each lens.

    Parameters
    ----------
    radii, sweeps : the true core radii in arcsec and, by label, the biases at each of them.

    Returns
    -------
    The figure.
    """
    figure, axes = create_panels(1, 3, 3.0)
    y_labels = {
        "size_ratio": "source size, fitted / true",
        "delay_ratio": "time delays, fitted / true",
        "reduced_chi2": "reduced χ²",
    }
    for panel, (column, y_label) in zip(axes, y_labels.items()):
        for (label, sweep), colour, marker in zip(sweeps.items(), COLOURS, _MARKERS):
            values = [biases[column] for biases in sweep]
            first_line, *_ = panel.plot(radii, values, marker=marker, color=colour, ms=3, lw=1)
            first_line.set_label(label)
        panel.set(xlabel=f"true {PARAMETER_LABELS['core']}", ylabel=y_label)
        mark_truth(panel, y=1)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _compute_error_bars(intervals: np.ndarray) -> np.ndarray:
    median, low, high = intervals.T
    return np.abs([low - median, high - median])
