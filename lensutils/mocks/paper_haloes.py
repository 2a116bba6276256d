"""Downloading the ten Illustris-1 haloes of Enzi et al., each checked against their Table 1."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lensutils.core.files import write_atomically
from lensutils.errors import DownloadError, Refusal
from lensutils.mocks.illustris import read_cutout
from lensutils.mocks.particles import Species
from lensutils.mocks.table1 import HALOES, REDSHIFT, SNAPSHOT, HaloRow

if TYPE_CHECKING:  # reading the records need not import requests
    from lensutils.mocks.illustris_service import IllustrisClient

CUTOUT_DIRECTORY = Path("_build/illustris")  # relative to a book's root
_SNAPSHOT_PATH = f"Illustris-1/snapshots/{SNAPSHOT}"
_CUTOUT_QUERY = (
    "dm=Coordinates&gas=Coordinates,Masses"
    "&stars=Coordinates,Masses,GFM_StellarFormationTime&bhs=Coordinates,Masses"
)
_NO_SUBHALO = -1, 2**32 - 1  # Illustris-1 stores -1 as an unsigned integer
_TABLE_TOLERANCE = 1e-3  # relative; the table has four digits


def get_cutout_path(root: Path, fof_id: int) -> Path:
    """Return the path of a halo's cutout in the book at `root`."""
    return root / CUTOUT_DIRECTORY / f"halo_{fof_id}.hdf5"


def read_download_records(root: Path) -> list[dict[str, Any]]:
    """List the haloes that have been downloaded and checked.

    Parameters
    ----------
    root : the book's directory.

    Returns
    -------
    One record for each halo, with `fof_id`, `subhalo`, `particles`, `bytes` and `of_table`, which
    holds each species' mass over that in Table 1.
    """
    cutouts = [get_cutout_path(root, fof_id) for fof_id in HALOES]
    record_paths = [cutout.with_suffix(".json") for cutout in cutouts if cutout.exists()]
    return [json.loads(path.read_bytes()) for path in record_paths if path.exists()]


def fetch_haloes(root: Path, client: "IllustrisClient") -> Iterator[dict[str, Any]]:
    """Download the haloes whose files are missing or have changed in size.

    Parameters
    ----------
    root : the book's directory.
    client : the connection to the Illustris service.

    Returns
    -------
    An iterator over the ten haloes' records, as from `read_download_records`.
    """
    records = {record["fof_id"]: record for record in read_download_records(root)}
    for fof_id, row in HALOES.items():
        path = get_cutout_path(root, fof_id)
        try:
            if fof_id not in records or records[fof_id]["bytes"] != path.stat().st_size:
                records[fof_id] = _fetch_halo(row, path, client)
        except OSError as error:
            raise DownloadError(f"Could not write into {path.parent}: {error.strerror}.") from None
        yield records[fof_id]


def find_central_subhalo(row: HaloRow, catalogue: Mapping[str, Any]) -> int:
    """Find a group's central subhalo, or raise `DownloadError` if the group differs from Table 1.

    Parameters
    ----------
    row : the halo's row of Table 1.
    catalogue : its entry in the group catalogue, in 1e10 Msun/h and comoving kpc/h.

    Returns
    -------
    The subhalo's index in the snapshot.
    """
    try:
        group = catalogue.get("Group", catalogue)  # older responses nest it
        mass = 1e10 * float(group["Group_M_TopHat200"])
        radius = float(group["Group_R_TopHat200"])
        subhalo = int(group["GroupFirstSub"])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise DownloadError(
            f"The catalogue's row for halo {row.fof_id} lacks a number for Group_M_TopHat200, "
            "Group_R_TopHat200 or GroupFirstSub."
        ) from None
    for name, actual, expected in ("mass", mass, row.m_vir), ("radius", radius, row.r_vir):
        if not math.isclose(actual, expected, rel_tol=_TABLE_TOLERANCE):
            raise DownloadError(
                f"Halo {row.fof_id} is not the paper's: its virial {name} is {actual:.4g}, "
                f"and Table 1 has {expected:.4g}."
            )
    if subhalo in _NO_SUBHALO:
        raise DownloadError(f"Halo {row.fof_id} has no subhalo: GroupFirstSub is {subhalo}.")
    return subhalo


def format_download_record(record: Mapping[str, Any]) -> str:
    """Describe a downloaded halo.

    Parameters
    ----------
    record : an item from `read_download_records` or `fetch_haloes`.

    Returns
    -------
    One line of text.
    """
    ratios = ", ".join(f"{name} {ratio:.2f}" for name, ratio in record["of_table"].items())
    return (
        f"Halo {record['fof_id']} has Table 1's virial mass and radius. "
        f"{record['particles']:,} particles; their mass over the table's: {ratios}."
    )


def _fetch_halo(row: HaloRow, path: Path, client: "IllustrisClient") -> dict[str, Any]:
    """Download only the central subhalo, since the paper removes the satellites."""
    catalogue = client.get_json(f"{_SNAPSHOT_PATH}/halos/{row.fof_id}/info.json")
    subhalo = find_central_subhalo(row, catalogue)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_suffix(".partial")
    resource = f"{_SNAPSHOT_PATH}/subhalos/{subhalo}/cutout.hdf5?{_CUTOUT_QUERY}"
    client.download_file(resource, partial_path)
    try:
        particles = read_cutout(partial_path, REDSHIFT)
        if not math.isclose(particles.redshift, REDSHIFT, abs_tol=1e-3):
            raise DownloadError(f"It is at z = {particles.redshift:.3f}, not {REDSHIFT:.3f}.")
    except Refusal as error:
        partial_path.unlink()
        raise DownloadError(f"The cutout of halo {row.fof_id} was discarded. {error}") from None
    # These are reported but not checked: the paper does not say which particles they count.
    mass_ratios = {
        "dark matter": particles.sum_mass(Species.DARK_MATTER) / row.dark_mass,
        "stars": particles.sum_mass(Species.STARS) / row.stellar_mass,
        "gas": particles.sum_mass(Species.GAS) / row.gas_mass,
    }
    record = {
        "fof_id": row.fof_id,
        "subhalo": subhalo,
        "particles": len(particles),
        "bytes": partial_path.stat().st_size,
        "of_table": mass_ratios,
    }
    partial_path.replace(path)
    write_atomically(path.with_suffix(".json"), json.dumps(record, indent=2).encode())
    return record
