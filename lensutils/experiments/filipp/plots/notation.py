"""Tables 3 and 4 of Filipp et al. in the paper's notation, generated from the shifts' settings."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from lensutils.core.reporting import Table, make_table
from lensutils.mocks.surveys.lsst import Lsst
from lensutils.mocks.surveys.shifts import Shift


def _format_second_centre(offset: float) -> str:
    first = Lsst().source_position
    return f"{first} and {replace(first, mean=offset)}"  # type: ignore[type-var]


# Each setting's name in the paper, and its value's format. Settings that only select one of our
# interpretations are omitted, since the row's title states that.
_NOTATION: dict[str, tuple[str, Callable[[Any], str]]] = {
    "einstein_radius": ("Einstein radius θ_{E}", str),
    "power_law": ("Profile of the lens", lambda _: "EPL"),
    "slope": ("Power-law slope γ_{EPL}", str),
    "shear": ("Shear components γ_{1}, γ_{2}", str),
    "inverse_tau": ("Truncation scale τ", lambda inverse_tau: f"{1 / inverse_tau:g}"),
    "extra_sigma": ("Added noise σ", "{:.0%} of the sky flux".format),
    "extra_variance": ("Added noise σ²", "{:.0%} of the sky flux".format),
    "sky_magnitude": ("Sky background mag_{sky}", "{:g}".format),
    "zero_point": ("Zero point", "{:g}".format),
    "sersic_radius": ("Sérsic radius R_{sérsic}", str),
    "sersic_index": ("Sérsic index n_{sérsic}", str),
    "source_position": ("Source centres x_{source}, y_{source}", str),
    "components": ("Number of Sérsic blobs N", str),
    "sersic_axis_ratio": ("Source axis ratio q_{sérsic}", str),
    "second_centre": ("Positions of sources 1 and 2", _format_second_centre),
    "magnitude": ("Magnitude mag_{source}", str),
    "picture_share": ("Source", lambda _: "images of real galaxies"),
    "fineness": ("Rays along each axis", "×{:g}".format),
    "truncation": ("Subhalo profile", lambda factor: f"r_{{t}} / {factor:g}" if factor else "NFW"),
    "other_share": ("Source", lambda _: "images of spiral galaxies"),
    "members": ("Source", lambda _: "ellipticals of a group that the training leaves out"),
    "blob_share": ("Added Sérsic blobs", "30–50, with {:.1%} of the galaxy's flux".format),
}


def make_shift_table(shifts: Mapping[str, Shift]) -> Table:
    """Tabulate shifts with the columns and the symbols of the paper's Tables 3 and 4.

    Parameters
    ----------
    shifts : by the name that `Simulator.shifted` takes.

    Returns
    -------
    A table with one row for each shift.
    """
    rows = []
    for name, shift in shifts.items():
        changes = [(*_NOTATION[key], new) for key, new in shift.changes.items() if key in _NOTATION]
        rows.append(
            {
                "Plot title": shift,
                "Modified parameter": "; ".join(label for label, _, _ in changes) or "None",
                "New distribution": "; ".join(format_new(new) for _, format_new, new in changes),
                "Name in the code": name,
            }
        )
    table = make_table(rows)
    return replace(table, html=re.sub(r"_\{(\w+)\}", r"<sub>\1</sub>", table.html))
