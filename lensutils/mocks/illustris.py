"""Reading a halo's particles from HDF5: a cutout of Illustris or TNG, or another code's file."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import h5py
import numpy as np

from lensutils.core.files import require_file
from lensutils.core.validation import check_type, convert_float
from lensutils.errors import InputError
from lensutils.mocks.particles import Particles, Species
from lensutils.mocks.snapshot import Snapshot
from lensutils.physics.lens import Array


def read_cutout(path: str | Path, redshift: float | None = None) -> Particles:
    """Read a halo from one HDF5 file of Illustris, TNG, Gadget, Arepo, GIZMO, EAGLE or SWIFT.

    Every massive particle type is read. Types other than gas, stars and black holes count as dark
    matter, and tracers are omitted.

    Parameters
    ----------
    path : the file. Unless it declares its units, they are comoving kpc/h and 1e10 Msun/h.
    redshift : the snapshot's redshift, used only if the header does not give it.

    Returns
    -------
    The particles in physical kpc and Msun, centred on their densest point.
    """
    particles, _, _ = read_cutout_with_origin(path, redshift)
    return particles


def read_cutout_with_origin(
    path: str | Path, redshift: float | None = None
) -> tuple[Particles, Array, float]:
    """Return the particles, their origin in the file's coordinates, and its length unit in kpc."""
    with open_snapshot(path, redshift) as snapshot:
        groups = [_read_group(snapshot, number) for number in snapshot.groups]
    positions, masses, codes = map(np.concatenate, zip(*groups, strict=True))
    if not masses.sum() > 0:
        raise InputError(f"{path} holds no particles with mass.")

    box_size = snapshot.header["BoxSize"]
    length_unit = snapshot.length_unit.size / snapshot.compute_divisor(snapshot.length_unit)
    reference = positions[0]  # the periodic box is unwrapped around this particle
    positions = ((positions - reference + box_size / 2) % box_size - box_size / 2) * length_unit
    centre = _find_densest_point(positions, masses)
    particles = Particles(positions - centre, masses, codes, snapshot.redshift, snapshot.cosmology)
    return particles, (reference + centre / length_unit) % box_size, float(length_unit)


def describe_cutout(path: str | Path, redshift: float | None = None) -> dict[str, dict[str, str]]:
    """Return how each particle type is read, and the units with their origins, as text."""
    with open_snapshot(path, redshift) as snapshot:
        types = dict.fromkeys(snapshot.tracer_types, "massless tracers, omitted")
        for number, masses in snapshot.masses.items():
            species = _get_species(number).name.lower().replace("_", " ")
            count = len(snapshot.groups[number]["Coordinates"])
            origin = "MassTable" if isinstance(masses, float) else masses.name.split("/")[-1]
            types[number] = f"{count:,} read as {species}, with masses from {origin}"
    mass_units = dict.fromkeys(snapshot.mass_units.values())
    return {
        "types": {f"PartType{number}": types[number] for number in sorted(types)},
        "units": {
            "length": snapshot.length_unit.format_value("kpc"),
            "mass": "; ".join(unit.format_value("1e10 Msun") for unit in mass_units),
        },
    }


@contextmanager
def open_snapshot(path: str | Path, redshift: float | None = None) -> Iterator[Snapshot]:
    """Yield a file's validated metadata, without reading its particles."""
    check_type("path", path, str, PathLike)
    path = require_file(path)
    redshift = None if redshift is None else convert_float("redshift", redshift, low=0)
    try:
        with h5py.File(path) as file:
            yield Snapshot(file, redshift)
    except OSError as error:
        raise InputError(f"{path} is not an HDF5 file, or is corrupt: {error}") from error


def _get_species(number: int) -> Species:
    return Species(number) if number in list(Species) else Species.DARK_MATTER


def _read_group(snapshot: Snapshot, number: int) -> tuple[np.ndarray, ...]:
    """Return one type's positions in the file's unit, masses in Msun, and species codes."""
    group = snapshot.groups[number]
    location = f"PartType{number} of {snapshot.file.filename}"
    positions = group["Coordinates"][:].astype(float)
    unit = snapshot.mass_units[number]
    masses = np.full(len(positions), snapshot.masses[number], float)
    masses *= unit.size * 1e10 / snapshot.compute_divisor(unit)
    if not (np.isfinite(positions).all() and np.isfinite(masses).all()):
        raise InputError(f"{location} has NaN or infinite Coordinates or Masses.")
    codes = np.full(len(masses), _get_species(number), np.int8)
    if (formation_times := group.get("GFM_StellarFormationTime")) is not None:
        if (shape := formation_times.shape) != masses.shape:
            raise InputError(f"{location} has {len(masses)} particles but formation times {shape}.")
        codes[formation_times[:] <= 0] = Species.GAS  # wind, stored with stars
    return positions, masses, codes


def _find_densest_point(positions: Array, masses: Array) -> Array:
    """Return the centre of mass of a sphere shrunk to 500 particles (Power et al. 2003)."""
    while True:
        centre = masses @ positions / masses.sum()
        if len(masses) <= 500:
            return centre
        kept_count = int(0.8 * len(masses))
        nearest = np.argpartition(((positions - centre) ** 2).sum(axis=1), kept_count)[:kept_count]
        positions = positions[nearest]
        masses = masses[nearest]
