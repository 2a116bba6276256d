"""Short trainings of the ring network that each omit one ingredient, and their figures."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from lensutils.core.plotting import book_style, create_panels
from lensutils.neural import polar
from lensutils.studies.estimators.pixel_training import RING_TRAININGS, RingTraining
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Result

_SHORT_IMAGE_COUNT = 16_384
_SHORT_EPOCH_COUNT = 3


def load_ingredient_curves(project: Project) -> dict[str, Result]:
    """Load the learning curves of the full training, and of short ones on the same lenses.

    Parameters
    ----------
    project : supplies the stored results. `quick` omits one ingredient, and `paper` is `standard`.

    Returns
    -------
    The number of image `passes` and the `correlation` with Σ_sub after each epoch, by title.
    """
    trainings = make_ingredient_trainings(project.profile)
    return dict(zip(trainings, project.load([item.curve_task for item in trainings.values()])))


def make_ingredient_trainings(profile: str) -> dict[str, RingTraining]:
    """Return the trainings of `load_ingredient_curves`."""
    if profile == "quick":
        full = RING_TRAININGS[profile]
        return {"Full training": full, "No deflection labels": replace(full, map_weight=0.0)}
    full = RING_TRAININGS["standard"]
    config = replace(full.config, epoch_count=_SHORT_EPOCH_COUNT)
    short = replace(full, config=config, image_count=_SHORT_IMAGE_COUNT)
    layers = short.architecture
    return {
        "Full training": full,
        "Short training": short,
        "No deflection labels": replace(short, map_weight=0.0),
        "No noise curriculum": replace(short, initial_noise=1.0),
        "No high-pass input": replace(short, architecture=replace(layers, high_pass_gain=0.0)),
        "A circle for the ridge": replace(short, architecture=replace(layers, follows_ridge=False)),
    }


@book_style
def plot_learning_curves(curves: Mapping[str, Result]) -> Figure:
    """Plot the correlation with Σ_sub against the length of the training.

    Parameters
    ----------
    curves : from `load_ingredient_curves`.

    Returns
    -------
    A figure with one line for each training.
    """
    figure, (axes,) = create_panels(1, 1, 3.2)
    for (title, curve), marker in zip(curves.items(), "osv^Dx"):
        axes.semilogx(curve["passes"], curve["correlation"], marker=marker, label=title)
    axes.set(xlabel="image passes", ylabel="correlation with the true Σ_sub")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    figure.legend(loc="outside right center")
    return figure


@book_style
def plot_unrolled_ring(image: np.ndarray) -> Figure:
    """Show an HST image with its ridge, beside the ring network's input.

    Parameters
    ----------
    image : in electrons.

    Returns
    -------
    A figure with two panels.
    """
    channels, ridge = map(np.asarray, polar.unroll_ring(image, follows_ridge=True))
    figure, (left, right) = create_panels(1, 2, 3.2, width_ratios=(1, 2))
    left.imshow(
        np.sqrt(image.clip(0)),
        extent=len(image) * np.array([-0.5, 0.5, -0.5, 0.5]),
        origin="lower",
        cmap="magma",
    )
    left.plot(*np.vstack([ridge, ridge[:1]]).T, color="cyan", linewidth=0.8)
    left.set(title="Image and ridge", xlabel="x (pixels)", ylabel="y (pixels)")
    brightness = channels[:, : polar.RIDGE_OFFSETS.size].T
    mesh = right.pcolormesh(np.degrees(polar.ANGLES), polar.RIDGE_OFFSETS, brightness, cmap="magma")
    right.set(title="Unrolled", xlabel="angle (degrees)", ylabel="offset from the ridge (pixels)")
    figure.colorbar(mesh, label="stretched brightness")
    return figure
