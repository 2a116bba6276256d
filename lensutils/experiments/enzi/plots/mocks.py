"""Figures of lenses and their mock images, and the table of the haloes."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.colors import LogNorm, PowerNorm
from matplotlib.figure import Figure

from lensutils.core.plotting import book_style, create_panels, show_map
from lensutils.core.reporting import Table, format_html_row, make_table
from lensutils.mocks.hst import Mock
from lensutils.mocks.table1 import HALOES
from lensutils.physics.lens import Lens

# For each field of `HaloRow`: its heading in HTML, its unit's power of ten, and its format.
_TABLE_COLUMNS = {
    "fof_id": ("ID", 0, ".0f"),
    "m_vir": ("<i>M</i><sub>vir</sub>", 13, "#.4g"),
    "m_dm": ("<i>M</i><sub>dm</sub>", 13, "#.4g"),
    "m_stars": ("<i>M</i><sub>∗</sub>", 11, "#.4g"),
    "m_gas": ("<i>M</i><sub>gas</sub>", 11, "#.4g"),
    "f_disc": ("<i>f</i><sub>ε&gt;0.7</sub>", 0, "#.4g"),
    "f_counter": ("<i>f</i><sub>ε&lt;0</sub>", 0, "#.4g"),
    "r_vir": ("<i>r</i><sub>vir</sub><br>(kpc/<i>h</i>)", 0, "#.4g"),
    "r_stars": ("<i>r</i><sub>∗</sub><br>(kpc/<i>h</i>)", 0, "#.4g"),
}


def make_halo_table() -> Table:
    """Typeset Table 1 of Enzi et al."""
    columns = _TABLE_COLUMNS.items()
    head = ""
    for heading, power, _ in _TABLE_COLUMNS.values():
        unit = f"<br>(10<sup>{power}</sup>&nbsp;<i>M</i><sub>⊙</sub>/<i>h</i>)" if power else ""
        head += f"<th>{heading}{unit}</th>"
    rows = [
        {name: format(getattr(halo, name) / 10**power, spec) for name, (_, power, spec) in columns}
        for halo in HALOES.values()
    ]
    body = "".join(format_html_row(*row.values()) for row in rows)
    html = f'<table class="results"><thead><tr>{head}</tr></thead>{body}</table>'
    return Table(html, make_table(rows).text)


@book_style
def plot_lenses_and_mocks(scenes: Mapping[str, tuple[Lens, Mock]]) -> Figure:
    """Plot Fig. 1 of Enzi et al.: each lens's convergence and its image.

    Parameters
    ----------
    scenes : each lens and its mock, by title.

    Returns
    -------
    The figure, with a column for each lens, or one row for a single lens.
    """
    count = len(scenes)
    figure, axes = create_panels(2, count, 4.6) if count > 1 else create_panels(1, 2, 3.4)
    levels = np.geomspace(0.2, 1.6, 7)
    for kappa_axes, image_axes, (title, (lens, mock)) in zip(axes, axes[count:], scenes.items()):
        x, y = mock.observation.grid
        scale = mock.observation.pixel_scale
        kappa = np.maximum(lens.convergence(x, y), 0.1)
        show_map(kappa_axes, kappa, scale, title, "κ", LogNorm(0.1, 3))
        kappa_axes.contour(x, y, kappa, levels, colors="white", linestyles="--", linewidths=0.6)
        show_map(image_axes, mock.observation.image, scale, "", "electrons", _make_norm(mock))
    return figure


@book_style
def plot_gallery(mocks: Mapping[str, Mock], column_count: int = 6) -> Figure:
    """Plot small noise-free images on a square-root scale.

    Parameters
    ----------
    mocks, column_count : the mocks by title, and how many of them fill a row.

    Returns
    -------
    The figure.
    """
    row_count = math.ceil(len(mocks) / column_count)
    figure, axes = create_panels(row_count, column_count, row_count * (7.6 / column_count + 0.25))
    for panel, (title, mock) in zip(axes, mocks.items()):
        show_map(panel, mock.noise_free, mock.observation.pixel_scale, title, norm=_make_norm(mock))
    for unused_panel in axes[len(mocks) :]:
        unused_panel.set_visible(False)
    figure.colorbar(axes[0].images[0], ax=axes, label="electrons", aspect=12 * row_count)
    return figure


def _make_norm(mock: Mock) -> PowerNorm:
    return PowerNorm(0.5, 0, mock.noise_free.max())
