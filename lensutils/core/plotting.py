"""The style and the building blocks that all figures share."""

import io
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

# The Okabe-Ito palette, which stays distinguishable with colour blindness.
COLOURS = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
BLUE, ORANGE, GREEN, RED, _, SKY_BLUE = COLOURS
GREY = "#666666"
_PAGE_WIDTH_INCHES = 8.4

book_style: Any = plt.rc_context(
    {
        "font.size": 9.5,
        "axes.titlesize": 10,
        "legend.fontsize": 8.5,
        "legend.frameon": False,
        "axes.prop_cycle": plt.cycler(color=COLOURS),
    }
)


def create_panels(
    row_count: int, column_count: int, height: float, **options: Any
) -> tuple[Figure, list]:
    """Create a figure as wide as the book's page.

    Parameters
    ----------
    row_count, column_count : the grid of panels.
    height : in inches.
    options : passed to `matplotlib.pyplot.subplots`.

    Returns
    -------
    The figure, and its axes in row-major order.
    """
    figure, _ = plt.subplots(
        row_count,
        column_count,
        figsize=(_PAGE_WIDTH_INCHES, height),
        dpi=110,
        layout="constrained",
        facecolor="white",
        **options,
    )
    plt.close(figure)  # otherwise a notebook displays it twice
    return figure, list(figure.axes)


def show_map(
    axes: Axes,
    image: np.ndarray,
    pixel_scale: float,
    title: str,
    unit: str | None = None,
    norm: Normalize | None = None,
    scale_bar: bool = True,
) -> None:
    """Draw an image centred on the origin.

    Parameters
    ----------
    axes, title : the panel, and its plain-text title.
    image, pixel_scale : the map, with NaN where it is masked, and its pixel size in arcsec.
    unit : the label of a colour bar; None draws none.
    norm : the colour scale. A `CenteredNorm` selects a diverging colour map.
    scale_bar : whether to draw one.
    """
    y, x = np.array(image.shape) * pixel_scale / 2
    is_diverging = isinstance(norm, CenteredNorm)
    colour_map = plt.get_cmap("RdBu_r" if is_diverging else "magma").with_extremes(bad="#bbbbbb")
    mappable = axes.imshow(
        image, colour_map, norm, origin="lower", extent=(-x, x, -y, y), interpolation="nearest"
    )
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, parse_math=False)
    if scale_bar:
        length = next(v for v in (1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01, x / 2) if v < 0.7 * x)
        # The outline keeps the bar visible on any background.
        colour, outline = ("black", "white") if is_diverging else ("white", "black")
        style: Any = {
            "color": colour,
            "path_effects": [withStroke(linewidth=3, foreground=outline)],
        }
        axes.plot([-0.9 * x, length - 0.9 * x], [-0.9 * y] * 2, linewidth=1.6, **style)
        axes.text(length / 2 - 0.9 * x, -0.85 * y, f"{length:g}″", ha="center", **style)
    if unit is not None:
        axes.figure.colorbar(mappable, cax=axes.inset_axes((1.03, 0, 0.05, 1)), label=unit)


def mark_truth(axes: Axes, x: float | None = None, y: float | None = None) -> None:
    """Draw dotted lines at the true values of `x` and `y`."""
    for draw_line, value in (axes.axvline, x), (axes.axhline, y):
        if value is not None:
            draw_line(value, color="black", linewidth=0.8, linestyle=":", zorder=0)


def render_png(figure: Figure) -> bytes:
    """Return the figure as a PNG file's content."""
    content = io.BytesIO()
    figure.savefig(content, dpi=150, bbox_inches="tight")
    return content.getvalue()
