"""Figures of the two papers' methods on the same lenses, with Σ_sub in units of 0.001 kpc⁻²."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from itertools import product

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from lensutils.core.plotting import BLUE, ORANGE, book_style, create_panels, mark_truth, show_map
from lensutils.diagnostics.resampling import Estimate
from lensutils.experiments.beyond.comparison_experiment import (
    COMPARISON_CASES,
    METHODS,
    SIGMA_SUB_GRID,
    ComparisonExperiment,
)
from lensutils.experiments.filipp.plots.populations import SIGMA_SUB_LABEL, SIGMA_SUB_UNIT
from lensutils.mocks.surveys.hubble import CAMERA

_COLOURS = dict(zip(METHODS, (BLUE, ORANGE)))
_AXIS_LABEL = f"{SIGMA_SUB_LABEL} {SIGMA_SUB_UNIT}"


@book_style
def plot_case_images(experiment: ComparisonExperiment, cases: Sequence[str]) -> Figure:
    """Show the first lens of each case, on a square-root scale.

    Parameters
    ----------
    experiment, cases : the comparison, and keys of `COMPARISON_CASES`.

    Returns
    -------
    A figure with one panel for each case.
    """
    figure, panels = create_panels(1, len(cases), 8.4 / len(cases) + 0.3)
    for axes, case in zip(panels, cases):
        image = experiment.simulate_first_image(case)
        title = _get_short_title(case)
        norm = PowerNorm(gamma=0.5, vmin=0)
        show_map(axes, image, CAMERA.pixel_scale, title, norm=norm, scale_bar=axes is panels[0])
    return figure


@book_style
def plot_case_likelihoods(experiment: ComparisonExperiment, cases: Sequence[str]) -> Figure:
    """Plot the likelihoods of 15 single lenses, and the joint likelihood of all.

    Parameters
    ----------
    experiment, cases : the comparison, and keys of `COMPARISON_CASES`.

    Returns
    -------
    A figure with a row for each method and a column for each case.
    """
    figure, panels = create_panels(len(METHODS), len(cases), 4.0, sharex=True, sharey=True)
    grid = 1e3 * SIGMA_SUB_GRID
    for axes, (method, case) in zip(panels, product(METHODS, cases)):
        curves = experiment.load_likelihoods(case, method).log_likelihood
        curves = np.vstack([curves.sum(axis=0), curves[:15]])
        joint, *single = np.exp(curves - curves.max(axis=1, keepdims=True))
        axes.plot(grid, np.transpose(single), color=_COLOURS[method], linewidth=0.6, alpha=0.5)
        axes.fill_between(grid, joint, color=_COLOURS[method], linewidth=1.5, edgecolor="black")
        mark_truth(axes, x=1e3 * COMPARISON_CASES[case].sigma_sub)
    for axes, case in zip(panels, cases):
        axes.set_title(_get_short_title(case))
    for axes, title in zip(panels[:: len(cases)], METHODS.values()):
        axes.set(ylabel=f"{title}\n(over its peak)", ylim=(0, 1.05))
    figure.supxlabel(_AXIS_LABEL, fontsize=10)
    return figure


@book_style
def plot_case_estimates(estimates: Mapping[str, Mapping[str, Estimate]]) -> Figure:
    """Plot each method's estimate of Σ_sub beside the truth.

    Parameters
    ----------
    estimates : by case and then by method, in units of 0.001 kpc⁻².

    Returns
    -------
    A figure with one row for each case.
    """
    figure, (axes,) = create_panels(1, 1, 0.4 * len(estimates) + 1.0)
    cases = [COMPARISON_CASES[name] for name in estimates]
    y = np.arange(len(cases))
    for offset, marker, (method, title) in zip((-0.14, 0.14), "os", METHODS.items()):
        value, low, high = np.transpose([astuple(row[method]) for row in estimates.values()])
        axes.hlines(y + offset, low, high, color=_COLOURS[method])
        axes.plot(value, y + offset, marker, color=_COLOURS[method], markersize=5, label=title)
    truth = [1e3 * case.sigma_sub for case in cases]
    axes.vlines(truth, y - 0.5, y + 0.5, "black", ":", linewidth=1, label="truth")
    axes.set_yticks(y, [case.title for case in cases])
    axes.set(xlabel=_AXIS_LABEL, ylim=(len(cases) - 0.5, -0.5), xlim=(-0.1, 5))
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def _get_short_title(case: str) -> str:
    return COMPARISON_CASES[case].title.removesuffix(" as lenses").removesuffix(" on the sources")
