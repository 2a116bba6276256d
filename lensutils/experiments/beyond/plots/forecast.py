"""The figures of the forecast."""

from dataclasses import replace

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from lensutils.core.plotting import BLUE, COLOURS, GREY, ORANGE, book_style, create_panels, show_map
from lensutils.experiments.beyond.forecast_experiment import ForecastExperiment
from lensutils.mocks.instruments import INSTRUMENTS

_MAX_DRAWN_COUNT = 1e7  # an interval without an upper end is drawn to here
_TITLES = {"abundance": "f_sub = 0.005 or 0.02", "warm": "Cold or warm dark matter"}


@book_style
def plot_forecast_images(experiment: ForecastExperiment) -> Figure:
    """Plot the first mock as each instrument sees it.

    Parameters
    ----------
    experiment : the forecast.

    Returns
    -------
    The figure, with images in units of their noise.
    """
    figure, axes = create_panels(1, len(INSTRUMENTS), 2.5)
    for panel, instrument in zip(axes, INSTRUMENTS.values()):
        observation = replace(experiment.lens, instrument=instrument).simulate_fit().observation
        image = observation.image / observation.sigma
        norm = PowerNorm(0.7, -1, image.max())
        show_map(panel, image, instrument.pixel_scale, instrument.name, "signal / noise", norm)
    return figure


@book_style
def plot_lens_counts(experiment: ForecastExperiment) -> Figure:
    """Plot the number of lenses that each test needs.

    Parameters
    ----------
    experiment : the forecast.

    Returns
    -------
    The figure, with one panel for each test.
    """
    figure, axes = create_panels(1, 2, 2.7, sharey=True)
    rows = np.arange(len(experiment.instruments))
    styles = (True, 0.12, BLUE, "o", "with"), (False, -0.12, ORANGE, "s", "without")
    for panel, (test, title) in zip(axes, _TITLES.items()):
        for has_nuisances, offset, colour, marker, word in styles:
            samples = [experiment.load_sample(n, has_nuisances) for n in experiment.instruments]
            counts = [sample.estimate_lens_count(test) for sample in samples]
            values, lows, highs = np.transpose([(c.value, c.low, c.high) for c in counts])
            panel.hlines(rows + offset, lows, np.minimum(highs, _MAX_DRAWN_COUNT), colour)
            panel.plot(values, rows + offset, marker, color=colour, label=f"{word} nuisances")
        panel.axvline(experiment.lens_count, color=GREY, linestyle=":", label="the planned sample")
        panel.set(title=title, xscale="log", xlabel="lenses needed for 3σ")
    names = [INSTRUMENTS[name].name for name in experiment.instruments]
    axes[0].set(yticks=rows, yticklabels=names, ylim=(rows.size - 0.5, -0.5))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


@book_style
def plot_slacs_comparison(experiment: ForecastExperiment) -> Figure:
    """Plot each lens's expected Δln L in the test of f_sub against its arcs' signal-to-noise ratio.

    Parameters
    ----------
    experiment : the forecast.

    Returns
    -------
    The figure, with real SLACS lenses, the forecast's mocks and those of Part I.
    """
    figure, (axes,) = create_panels(1, 1, 3.6)
    real = experiment.slacs_lenses
    axes.plot(real["total_signal_to_noise"], real["information"], "k*", ms=9, label="real SLACS")
    samples = {"the forecast's HST mocks": experiment.load_default_sample()}
    part_one_steps = list(experiment.load_steps().values())[:2]
    samples |= zip(("Part I's depth", "the same, with nuisances"), part_one_steps)
    for (label, sample), colour, marker in zip(samples.items(), COLOURS, "osD"):
        values = sample["total_signal_to_noise"], sample.get_information("abundance")
        axes.plot(*values, marker, color=colour, label=label, zorder=1)
    axes.set(xscale="log", xlabel="total signal-to-noise ratio of the arcs")
    axes.set(yscale="log", ylabel="expected Δln L of one lens")
    axes.legend()
    return figure
