"""catalogue.ecsv: one row for each input of a batch."""

import io
from collections.abc import Sequence
from pathlib import Path

from astropy.table import MaskedColumn, Table

from lensutils import __version__
from lensutils.core.reporting import Report
from lensutils.errors import InputError

CATALOGUE_FILE = "catalogue.ecsv"
_CREATOR = "lensutils fit"
# The status is first, since a row that began with a user's "#" would be read as a comment.
_TEXT_COLUMNS = "status", "name", "input", "message", "flags", "notes", "flux_unit"
_SCALAR_UNITS = {
    **dict.fromkeys(("ra", "dec"), "deg"),
    **dict.fromkeys(("z_lens", "z_source", "reduced_chi2", "counter_image_significance")),
}
# These are always columns. The intervals of an option's parameters are added where a row has them.
_INTERVAL_UNITS: dict[str, str | None] = {
    "einstein_radius": "arcsec",
    **dict.fromkeys(("slope", "axis_ratio", "shear")),
    **dict.fromkeys(("angle", "shear_angle"), "rad"),
    **dict.fromkeys(("position_angle", "shear_position_angle"), "deg"),
    **dict.fromkeys(("x0", "y0", "source_size"), "arcsec"),
    **dict.fromkeys(("magnification", "source_flux")),
    **dict.fromkeys(("einstein_radius_kpc", "source_size_kpc"), "kpc"),
    "einstein_mass": "solMass",
}
_SUBHALO_UNITS: dict[str, str | None] = {
    **dict.fromkeys(("detected", "p_value", "log_bayes_factor")),
    **dict.fromkeys(("x", "y"), "arcsec"),
    **dict.fromkeys(("mass", "mass_within_1kpc"), "solMass"),
}


def check_catalogue_path(path: Path) -> None:
    """Raise `InputError` if `path` is a file that `lensutils fit` did not write."""
    if path.exists() and f"creator: {_CREATOR}".encode() not in path.read_bytes():
        raise InputError(f"{path} exists, and is not from {_CREATOR}. Choose another --out.")


def encode_catalogue(rows: Sequence[Report]) -> bytes:
    """Return the ECSV file. Each row is a summary, with `status`, `name` and any `message`."""
    table = Table(meta={"creator": _CREATOR, "version": __version__})

    def add_numbers(name: str, values: list, unit: str | None = None) -> None:
        mask = [value is None for value in values]
        table[name] = MaskedColumn([v or 0 for v in values], mask=mask, dtype=float, unit=unit)

    def add_text(name: str, values: list) -> None:
        texts = ["; ".join(value) if isinstance(value, list) else value or "" for value in values]
        table[name] = [" ".join(text.splitlines()) for text in texts]

    for name in _TEXT_COLUMNS:
        add_text(name, [row.get(name) for row in rows])
    for name, unit in _SCALAR_UNITS.items():
        add_numbers(name, [row.get(name) for row in rows], unit)
    units = dict(_INTERVAL_UNITS)
    for row in rows:
        for name, value in row.items():
            if isinstance(value, dict) and "median" in value:
                units.setdefault(name, _INTERVAL_UNITS.get(name.removeprefix("deflector_")))
    for name, unit in units.items():
        for key, suffix in ("median", ""), ("low", "_low"), ("high", "_high"):
            add_numbers(name + suffix, [(row.get(name) or {}).get(key) for row in rows], unit)
    likelihoods = [row.get("f_sub", {}) for row in rows]
    if any(likelihoods):
        add_text("f_sub_status", [f_sub.get("status") for f_sub in likelihoods])
        for key in "limit_95", "significance":
            add_numbers(f"f_sub_{key}", [f_sub.get(key) for f_sub in likelihoods])
    searches = [row.get("subhalo", {}) for row in rows]
    for key, unit in _SUBHALO_UNITS.items() if any(searches) else ():
        add_numbers(f"subhalo_{key}", [search.get(key) for search in searches], unit)
    text = io.StringIO()
    table.write(text, format="ascii.ecsv")
    return text.getvalue().encode(errors="backslashreplace")
