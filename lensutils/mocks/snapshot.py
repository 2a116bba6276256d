"""The massive particle types of an HDF5 snapshot or cutout, with their units."""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from astropy.cosmology import FlatLambdaCDM

from lensutils.errors import InputError
from lensutils.mocks.snapshot_header import (
    DEFAULT_CGS,
    ILLUSTRIS_1,
    LENGTH,
    MASS,
    MASS_DATASETS,
    Unit,
    get_first,
    is_close,
    read_attributes,
    read_header,
    read_header_unit,
    read_units,
)

MAX_PARTICLE_COUNT = 200_000_000
_TRACER_DATASETS = {"TracerID", "ParentID", "FluidQuantities"}


class Snapshot:
    """The validated metadata of an open file.

    `groups` holds the massive particle types by number, and `masses` each one's dataset or its
    entry of the mass table. `header` has Gadget's names, whichever code wrote the file.
    """

    def __init__(self, file: h5py.File, redshift: float | None) -> None:
        self.file = file
        matches = (re.fullmatch(r"PartType(\d+)", name) for name in file)
        groups = {int(match[1]): file[match[0]] for match in matches if match}
        counts = {n: _count_rows(group) for n, group in sorted(groups.items())}
        groups = {n: groups[n] for n, count in counts.items() if count}
        if not groups:
            raise InputError(f"{file.filename} holds no particles: it is empty, or not a cutout.")
        self.header = read_header(file, redshift)
        self._check_is_complete(counts)
        self.tracer_types = [n for n, group in groups.items() if self._is_tracer(n, group)]
        self.groups = {n: group for n, group in groups.items() if n not in self.tracer_types}
        if not self.groups:
            raise InputError(f"{file.filename} holds no particles with mass.")
        if (count := sum(counts[n] for n in self.groups)) > MAX_PARTICLE_COUNT:
            raise InputError(
                f"{file.filename} holds {count:,} particles, and the limit is "
                f"{MAX_PARTICLE_COUNT:,}. Cut out one subhalo, or give its convergence map."
            )
        self.masses = {n: self._find_masses(n, group) for n, group in self.groups.items()}
        coordinates = [group["Coordinates"] for group in self.groups.values()]
        self.length_unit, *others = read_units(file, self.header, LENGTH, coordinates)
        header_unit = read_header_unit(file, self.header, LENGTH)
        if header_unit.origin and not is_close(header_unit.size, self.length_unit.size):
            others.append(header_unit)
        for other in others:
            if other != self.length_unit:
                raise InputError(
                    f"{file.filename} declares two length units: {other.format_value('kpc')}; "
                    f"and {self.length_unit.format_value('kpc')}. Correct one of them."
                )
        self.mass_units = dict(
            zip(self.masses, read_units(file, self.header, MASS, [*self.masses.values()]))
        )
        if not self.length_unit.origin:
            self._check_default_length_unit(max(coordinates, key=len))

    @property
    def redshift(self) -> float:
        return float(self.header["Redshift"])

    @property
    def cosmology(self) -> FlatLambdaCDM:
        header = self.header
        hubble_constant = 100 * header["HubbleParam"]
        if "Hubble" in header:  # Gadget-4's H0 / h in code units; h is 1 if the units are h-free
            km_per_second = header.get("UnitVelocity_in_cm_per_s", 1e5) / 1e5
            ratio = 10 * header["Hubble"] * km_per_second / self.length_unit.size
            hubble_constant *= 1 if is_close(ratio, 1) else ratio
        return FlatLambdaCDM(hubble_constant, header["Omega0"], Ob0=header.get("OmegaBaryon", 0))

    @property
    def is_illustris_layout(self) -> bool:
        """Whether the Header group and types 0, 1, 4 and 5 alone give the same particles."""
        header = read_attributes(self.file, "Header")
        sizes = {key: header.get(key, cgs) / cgs for key, cgs in DEFAULT_CGS.items()}
        plain = ILLUSTRIS_1 | header
        return (
            set(self.groups) <= {0, 1, 4, 5}
            and self.length_unit == Unit(sizes[LENGTH], 1, -1)
            and set(self.mass_units.values()) == {Unit(sizes[MASS], 0, -1)}
            and all(np.array_equal(plain[key], self.header[key]) for key in ("BoxSize", "Omega0"))
            and is_close(plain["HubbleParam"], self.cosmology.h, 1e-6)
            and ("Redshift" in header or self.header.get("ScaleFactor") == header.get("Time"))
            and self.compute_divisor(Unit(1, 1, 0)) == 1 + self.redshift
        )

    def compute_divisor(self, unit: Unit) -> float:
        """Return the factor by which `unit.size` exceeds the unit's physical size."""
        expansion = 1 + self.redshift if self.header.get("ComovingIntegrationOn", 1) else 1
        return self.header["HubbleParam"] ** -unit.h_exponent * expansion**unit.a_exponent

    def _check_is_complete(self, counts: dict[int, int]) -> None:
        """Refuse one file of several, but not a cutout whose header was copied from such a file."""

        def match_counts(key: str) -> list[bool]:
            stated = dict(enumerate(np.ravel(self.header.get(key, []))))
            return [stated.get(n) == count for n, count in counts.items() if count]

        file_count = self.header.get("NumFilesPerSnapshot", 1)
        is_copied = "NumPart_ThisFile" in self.header and not any(match_counts("NumPart_ThisFile"))
        is_merged = np.sum(self.header.get("NumPart_Total", -1)) == sum(counts.values())
        if file_count > 1 and not (is_copied or is_merged or "CutoutID" in self.header):
            raise InputError(
                f"{self.file.filename} is one of the {file_count} files of a snapshot, so it lacks "
                "part of the mass. Save all of the halo's particles in one file, with "
                "NumFilesPerSnapshot = 1."
            )

    def _get_table_mass(self, number: int) -> float:
        return float(dict(enumerate(np.ravel(self.header.get("MassTable", [])))).get(number, 0))

    def _is_tracer(self, number: int, group: h5py.Group) -> bool:
        """Arepo's tracers have no gravitating mass, although TNG lists one in its MassTable."""
        if number in (0, 1, 4, 5):
            return False
        config = read_attributes(self.file, "Config")
        is_declared = number in (config.get("TRACER_MC"), config.get("TRACER_PARTICLE"))
        if is_declared or _TRACER_DATASETS & set(group):
            return True
        if (masses := get_first(group, MASS_DATASETS)) is not None:
            return masses.size <= MAX_PARTICLE_COUNT and not np.any(masses)
        is_tng = "CutoutID" in self.header or "TNG" in str(self.header.get("SimulationName"))
        return number == 3 and (is_tng or "Coordinates" not in group or not self._get_table_mass(3))

    def _find_masses(self, number: int, group: h5py.Group) -> Any:
        location = f"PartType{number} of {self.file.filename}"
        if "Coordinates" not in group:
            raise InputError(f"{location} has no Coordinates.")
        coordinates = group["Coordinates"]
        masses = get_first(group, MASS_DATASETS)
        if masses is None and not (masses := self._get_table_mass(number)) > 0:
            raise InputError(f"{location} has no Masses, and no entry in MassTable.")
        mass_shape = getattr(masses, "shape", coordinates.shape[:1])
        if coordinates.shape != (*mass_shape, 3) or len(mass_shape) != 1:
            shapes = f"Coordinates {coordinates.shape} but Masses {mass_shape}"
            raise InputError(f"{location} has {shapes}.")
        # HDF5 silently reads zeros in place of a missing file of SWIFT's virtual snapshot.
        for source in coordinates.virtual_sources() if coordinates.is_virtual else ():
            if not (Path(self.file.filename).parent / source.file_name).exists():
                raise InputError(f"{location} is stored in {source.file_name}, which is missing.")
        return masses

    def _check_default_length_unit(self, coordinates: h5py.Dataset) -> None:
        """Refuse a small box whose particles, in kpc/h, would be a point or would fill the box."""
        box_size = np.max(self.header["BoxSize"])
        if box_size >= 10_000:
            return
        sample = coordinates[:: 1 + len(coordinates) // 2000].astype(float)
        offsets = (sample - sample[0] + box_size / 2) % box_size - box_size / 2
        radius = np.median(np.linalg.norm(offsets - np.median(offsets, axis=0), axis=1))
        if radius < 1.5 or radius > 0.4 * box_size:
            raise InputError(
                f"{self.file.filename} declares no length unit, and kpc/h is implausible: BoxSize "
                f"is {box_size:g}, and half of the particles lie within {radius:.2g}. Set the "
                f"Header's {LENGTH}: 3.085678e24 for Mpc/h, or 3.085678e21 for kpc/h."
            )


def _count_rows(group: h5py.Group) -> int:
    shapes = (getattr(dataset, "shape", None) or (0,) for dataset in group.values())
    return len(group["Coordinates"]) if "Coordinates" in group else max(shapes, default=(0,))[0]
