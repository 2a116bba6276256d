"""Figures of the hierarchical inference, with Σ_sub in units of 0.001 kpc⁻²."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter

from lensutils.core.plotting import BLUE, GREEN, GREY, RED, book_style, create_panels, mark_truth
from lensutils.experiments.filipp.plots.estimators import draw_credible_regions, draw_star
from lensutils.experiments.filipp.posterior_experiment import (
    EXTRA_TEST_CASES,
    TEST_CASES,
)
from lensutils.experiments.filipp.posterior_population import PopulationEstimates
from lensutils.mocks.surveys.hubble import POPULATION
from lensutils.neural.hierarchy import Hierarchy

SIGMA_SUB_LABEL = r"$\Sigma_\mathrm{sub}$"
SIGMA_SUB_UNIT = r"($10^{-3}$ kpc$^{-2}$)"
_MEAN_LABEL = f"the population's mean {SIGMA_SUB_LABEL} {SIGMA_SUB_UNIT}"
_PANEL_COLOURS = (
    {"none": RED, "smaller_einstein_radius": GREEN, "bigger_einstein_radius": BLUE},
    {"none": RED, "nfw": GREY},
    {"none": RED, "spirals": GREEN},
    {"none": RED, "blobs": BLUE, "split": GREY},
)


@book_style
def plot_population_posteriors(
    hierarchies: Mapping[str, Hierarchy], rng: np.random.Generator
) -> Figure:
    """Plot the 1σ and 2σ regions of the population's mean and scatter, from emcee's samples.

    Parameters
    ----------
    hierarchies : the population posterior of each of the `TEST_CASES`.
    rng : source of the sampler's random draws.

    Returns
    -------
    Our version of Fig. 5 of Filipp et al.
    """
    figure, panels = create_panels(2, 2, 6.4, sharex=True, sharey=True)
    mean_edges = np.linspace(*hierarchies["none"].means, 151)
    scatter_edges = np.geomspace(*hierarchies["none"].scatters, 31)
    means = 1e3 * (mean_edges[1:] + mean_edges[:-1]) / 2
    scatters = 1e3 * np.sqrt(scatter_edges[1:] * scatter_edges[:-1])
    weights = {}
    for name, hierarchy in hierarchies.items():
        counts, _ = np.histogramdd(hierarchy.sample(rng), (mean_edges, scatter_edges))
        smoothed = gaussian_filter(counts, 1.0)
        weights[name] = smoothed / smoothed.sum()
    for axes, colours in zip(panels, _PANEL_COLOURS):
        handles = []
        for name, colour in colours.items():
            draw_credible_regions(axes, means, scatters, weights[name], (0.6827, 0.9545), colour)
            handles.append(Patch(color=colour, alpha=0.6, label=TEST_CASES[name]))
        draw_star(axes, 1e3 * POPULATION.mean, 1e3 * POPULATION.sigma)
        axes.legend(handles=handles, loc="lower right", frameon=True)
        axes.set(yscale="log")
    figure.supxlabel(_MEAN_LABEL, fontsize=10)
    figure.supylabel(f"its scatter {SIGMA_SUB_UNIT}", fontsize=10)
    return figure


@book_style
def plot_population_estimates(
    estimates: Mapping[str, PopulationEstimates], hierarchies: Mapping[str, Hierarchy]
) -> Figure:
    """Plot every catalogue's estimate of the population's mean.

    Parameters
    ----------
    estimates : the first-round estimates, by test case.
    hierarchies : the first catalogue's posterior, for some test cases.

    Returns
    -------
    A figure with one row for each test case.
    """
    row_count = len(estimates)
    figure, (axes,) = create_panels(1, 1, 0.36 * row_count + 1.1)
    for row, (name, estimate) in enumerate(estimates.items()):
        y = row + np.linspace(-0.25, 0.25, estimate.mean.size)
        (dots,) = axes.plot(1e3 * estimate.mean, y, ".", color=BLUE, ms=3, alpha=0.5)
        if name in hierarchies:
            mean, sigma = 1e3 * np.array(hierarchies[name].estimate)
            bar = axes.errorbar(mean, row, xerr=2 * sigma, fmt="s", color=RED, ms=4, linewidth=1.2)
    mark_truth(axes, x=1e3 * POPULATION.mean)
    axes.set_yticks(range(row_count), [(TEST_CASES | EXTRA_TEST_CASES)[name] for name in estimates])
    axes.set(xlabel=_MEAN_LABEL, ylim=(row_count - 0.5, -0.5))
    labels = "each catalogue, without sequential rounds", "the catalogue of Fig. 5, ±2σ"
    figure.legend([dots, bar], labels, loc="outside upper center", ncols=2)
    return figure


@book_style
def plot_blob_bias(estimates: Mapping[float, PopulationEstimates]) -> Figure:
    """Plot the bias of the population's mean against the blobs' flux.

    Parameters
    ----------
    estimates : by the ratio of the blobs' flux to the galaxy's.

    Returns
    -------
    A figure of the catalogues' median and central 68%.
    """
    figure, (axes,) = create_panels(1, 1, 3.0)
    quantiles = [np.quantile(estimate.bias, [0.16, 0.5, 0.84]) for estimate in estimates.values()]
    low, median, high = 1e3 * np.transpose(quantiles)
    percentages = 100 * np.array(list(estimates))
    axes.errorbar(percentages, median, [median - low, high - median], fmt="o-")
    mark_truth(axes, y=0)
    axes.set_xscale("symlog", linthresh=0.3, linscale=0.5)
    axes.set_xlim(-0.05, 13)
    axes.minorticks_off()
    axes.set_xticks(percentages, [f"{percentage:.2g}" for percentage in percentages])
    axes.set_xlabel("total flux of the blobs (% of the galaxy's)")
    axes.set_ylabel(f"bias {SIGMA_SUB_UNIT}")
    return figure
