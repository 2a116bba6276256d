"""Figures of inferred f_sub."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from lensutils.core import plotting
from lensutils.core.plotting import book_style, create_panels, mark_truth, show_map
from lensutils.imaging.observation import Observation
from lensutils.modelling.substructure.likelihood import (
    MIN_SIGNIFICANCE,
    PRIOR,
    FractionLikelihood,
    combine,
)
from lensutils.modelling.substructure.residual_power import ResidualPower

F_SUB_LABEL = r"$f_\mathrm{sub}$"
LikelihoodsByLabel = Mapping[str, FractionLikelihood]
SeriesByLabel = Mapping[str, Mapping[float, FractionLikelihood]]


@book_style
def plot_posteriors(panels: Mapping[str, Mapping[str, Sequence[FractionLikelihood]]]) -> Figure:
    """Plot Fig. 6 of Enzi et al.: joint posteriors, and the likelihoods of three single lenses.

    Parameters
    ----------
    panels : by title and then by label, the likelihood of each lens in two samples.

    Returns
    -------
    The figure.
    """
    figure, axes = create_panels(1, len(panels), 4.3, sharey=True)
    styles = ("-", "black"), ("--", plotting.RED), ("-", plotting.BLUE)
    for panel, (title, samples) in zip(axes, panels.items()):
        joints = {name: combine(likelihoods) for name, likelihoods in samples.items()}
        for (name, joint), (dashes, colour) in zip({**joints, "prior": PRIOR}.items(), styles):
            density = joint.density / joint.density.max()
            panel.semilogx(joint.grid, density, dashes, c=colour, label=name)
            panel.axvline(joint.limit(), linestyle=dashes, color=colour, linewidth=0.7)
        for single in next(iter(samples.values()))[:3]:
            curve = np.exp(single.log_likelihood - single.log_likelihood.max())
            (line,) = panel.plot(single.grid, curve, color=plotting.GREY, linewidth=0.7)
        line.set_label("likelihoods of single lenses")
        panel.set(title=title, xlabel=F_SUB_LABEL, xlim=(1e-5, 0.1), ylim=(0, 1.05))
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)
    axes[0].set(ylabel=f"posterior for each unit of ln {F_SUB_LABEL}, over its peak")
    return figure


@book_style
def plot_injections(methods: SeriesByLabel) -> Figure:
    """Plot each method's median and 95% interval against the injected f_sub.

    Parameters
    ----------
    methods : by method, the joint likelihood at each true f_sub, starting with 0.

    Returns
    -------
    The figure.
    """
    figure, axes = create_panels(1, len(methods), 3.3, sharey=True)
    for panel, (title, series) in zip(axes, methods.items()):
        x = range(len(series))
        _draw_intervals(panel, x, list(series.values()), fmt="o", label="inferred")
        panel.plot(x[1:], list(series)[1:], "_", color=plotting.RED, ms=22, mew=2, label="truth")
        panel.set_xticks(x, [f"{f_sub:g}" for f_sub in series])
        panel.set(
            title=title, xlabel=f"true {F_SUB_LABEL}", yscale="log", xlim=(-0.5, len(x) - 0.5)
        )
    axes[0].set(ylabel=f"inferred {F_SUB_LABEL}", ylim=(2e-6, 0.2))
    axes[-1].legend(loc="lower right")
    return figure


@book_style
def plot_accepted_fraction(panels: Mapping[str, SeriesByLabel]) -> Figure:
    """Plot the paper's 68% limit against the fraction of draws that is accepted.

    Parameters
    ----------
    panels : by title and then by label, the joint likelihood at each accepted fraction.

    Returns
    -------
    The figure.
    """
    figure, axes = create_panels(1, len(panels), 3.2, sharey=True)
    for panel, (title, series_by_label) in zip(axes, panels.items()):
        for label, series in series_by_label.items():
            limits = [joint.limit() for joint in series.values()]
            panel.semilogy(list(series), limits, "o-", ms=3, label=label)
        panel.axhline(PRIOR.limit(), color=plotting.GREY, linewidth=0.8, label="prior alone")
        panel.set(title=title, xlabel="fraction of draws accepted")
    axes[0].set(ylabel=f"68% limit on {F_SUB_LABEL}")
    axes[1].legend()
    return figure


@book_style
def plot_coverage(samples: Mapping[str, Mapping[float, Sequence[FractionLikelihood]]]) -> Figure:
    """Plot the 95% interval of every simulated sample.

    Parameters
    ----------
    samples : by label and then by true f_sub, the joint likelihoods of linearised simulations.

    Returns
    -------
    The figure.
    """
    fractions = next(iter(samples.values()))
    figure, axes = create_panels(1, len(fractions), 3.3, sharey=True)
    for panel, f_sub in zip(axes, fractions):
        for index, (label, trials) in enumerate(samples.items()):
            x = np.arange(len(trials[f_sub])) + index * (len(trials[f_sub]) + 1)
            _draw_intervals(panel, x.tolist(), trials[f_sub], fmt=".", label=label)
        mark_truth(panel, y=f_sub or None)
        panel.set(title=f"true {F_SUB_LABEL} = {f_sub:g}", xlabel="sample", yscale="log", xticks=[])
    axes[0].set(ylabel=f"inferred {F_SUB_LABEL}", ylim=(1e-5, 0.2))
    axes[-1].legend(loc="lower right")
    return figure


@book_style
def plot_significances(samples: Mapping[str, Sequence[FractionLikelihood]]) -> Figure:
    """Plot the significance of subhaloes in each lens, and in each whole sample.

    Parameters
    ----------
    samples : the likelihood of each lens, by label.

    Returns
    -------
    The figure.
    """
    figure, (axes,) = create_panels(1, 1, 2.6)
    for row, likelihoods in enumerate(samples.values()):
        y = row + np.linspace(-0.25, 0.25, len(likelihoods))
        axes.plot([lens.significance for lens in likelihoods], y, ".", color=plotting.BLUE)
        axes.plot(combine(likelihoods).significance, row, "D", color=plotting.RED)
    axes.legend(["one lens", "all together"], loc="upper right")
    mark_truth(axes, x=MIN_SIGNIFICANCE)
    axes.set_yticks(range(len(samples)), list(samples))
    axes.set(xlabel="significance of subhaloes (σ)", ylim=(len(samples) - 0.5, -0.5))
    return figure


@book_style
def plot_modes_and_likelihoods(
    estimator: ResidualPower, observation: Observation, likelihoods: LikelihoodsByLabel
) -> Figure:
    """Plot the two image modes with the most subhalo signal, and likelihoods of one lens.

    Parameters
    ----------
    estimator, observation : of that lens.
    likelihoods : by label.

    Returns
    -------
    The figure.
    """
    figure, (*mode_axes, right) = create_panels(1, 3, 2.7)
    for number, (panel, mode) in enumerate(zip(mode_axes, estimator.modes.T), start=1):
        image = np.full(observation.image.shape, np.nan)
        image[estimator.source.psf.observation.mask] = mode / mode[abs(mode).argmax()]
        show_map(panel, image, observation.pixel_scale, f"Mode {number}", "weight", CenteredNorm())
    for label, likelihood in likelihoods.items():
        curve = likelihood.log_likelihood
        right.semilogx(likelihood.grid, curve - curve.max(), label=label)
    right.set(xlabel=F_SUB_LABEL, ylabel="ln likelihood", xlim=(1e-4, 0.1), ylim=(-8, 0.5))
    right.legend()
    return figure


@book_style
def plot_false_substructure(
    by_kind: LikelihoodsByLabel, by_amplitude: SeriesByLabel, by_depth: SeriesByLabel
) -> Figure:
    """Plot the f_sub inferred without any subhaloes, as medians with 95% intervals.

    Parameters
    ----------
    by_kind : the joint likelihood of each kind of lens.
    by_amplitude, by_depth : two series each, in multipole amplitude and in peak S/N.

    Returns
    -------
    The figure.
    """
    figure, (left, middle, right) = create_panels(1, 3, 4.0, sharey=True)
    _draw_intervals(left, range(len(by_kind)), list(by_kind.values()), fmt="o")
    left.set_xticks(range(len(by_kind)), list(by_kind), rotation=35, ha="right")
    left.set(ylabel=f"inferred {F_SUB_LABEL}", yscale="log", ylim=(1e-5, 0.6))
    left.set(xlim=(-0.5, len(by_kind) - 0.5))
    for panel, series_by_label, x_scale in (middle, by_amplitude, 100), (right, by_depth, 1):
        for index, (label, series) in enumerate(series_by_label.items()):
            x = x_scale * np.array(list(series))
            x = x + 0.025 * np.ptp(x) * index  # so that the error bars do not overlap
            line_format = ("o-", "s-")[index]
            _draw_intervals(panel, x.tolist(), list(series.values()), fmt=line_format, label=label)
        panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1))
    middle.set(xlabel="multipole amplitude (%)")
    right.set(xlabel="peak signal-to-noise ratio")
    return figure


def _draw_intervals(
    axes: Axes, x: Sequence[float], likelihoods: Sequence[FractionLikelihood], **style: Any
) -> None:
    median, low, high = np.array([likelihood.interval() for likelihood in likelihoods]).T
    axes.errorbar(x, median, [median - low, high - median], markersize=4, linewidth=1, **style)
