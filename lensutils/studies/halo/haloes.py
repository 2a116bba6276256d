"""The stage that projects a halo's particles into convergence maps along three axes."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from lensutils.core.rng import make_rng
from lensutils.core.settings import optional_field, serialised_as
from lensutils.mocks.analogues import analogue_halo
from lensutils.mocks.illustris import open_snapshot, read_cutout
from lensutils.mocks.particles import (
    Particles,
    Species,
    draw_shot_noise,
    project,
    smoothing_lengths,
)
from lensutils.mocks.table1 import HALOES, REDSHIFT
from lensutils.physics.cosmology import Geometry
from lensutils.physics.lens import Array
from lensutils.physics.nested_maps import NestedMaps
from lensutils.workflow.tasks import Result, Stage, Task

Z_SOURCE = 0.6
AXES = "xyz"
_CHECK_PARTICLE_COUNT = 20_000


class Halo(ABC):
    """Settings that determine a set of particles and the redshift of the source behind them."""

    z_source: float
    smoothing_factor: float = 1.0  # multiplies the particles' smoothing lengths
    pixel_count: ClassVar[int] = 160  # across the finest map

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def load_particles(self) -> Particles: ...

    def load_particle_subset(self) -> Particles:
        """Return few enough particles for a regression check."""
        particles = self.load_particles()
        return particles[:: 1 + len(particles) // _CHECK_PARTICLE_COUNT]


@serialised_as("Analogue")
@dataclass(frozen=True)
class Analogue(Halo):
    """The analogue of one row of Table 1. `thinning` multiplies its particles' masses.

    It is generated at the table's redshift, and moved to `z_lens` at its physical size.
    """

    fof_id: int
    seed: int = 0
    thinning: float = 1.0
    z_source: float = Z_SOURCE
    z_lens: float = optional_field(REDSHIFT)
    softening_factor: float = optional_field(1.0)
    smoothing_factor: float = optional_field(1.0)

    @property
    def name(self) -> str:
        return str(self.fof_id)

    def load_particles(self) -> Particles:
        rng = make_rng(self.seed, self.name, "halo")
        particles = analogue_halo(HALOES[self.fof_id], rng, self.thinning, self.softening_factor)
        return replace(particles, redshift=self.z_lens)

    def load_particle_subset(self) -> Particles:
        return replace(self, thinning=200.0).load_particles()


@serialised_as("OwnCutout")
@dataclass(frozen=True)
class Cutout(Halo):
    """A file of particles, moved at its physical size to `z_lens` if that is set.

    `reader_version` only enters task keys. Version 1 read just the layout of Illustris correctly,
    so its cached results remain valid for that layout alone.
    """

    path: Path
    z_source: float = Z_SOURCE
    z_lens: float | None = None
    reader_version: int = optional_field(1)
    pixel_count: ClassVar[int] = 320  # so that the largest Einstein ring lies on the finest map

    @classmethod
    def from_file(cls, path: Path, z_source: float, z_lens: float | None) -> "Cutout":
        """Validate the file's header, and choose `reader_version` from it."""
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),
            open_snapshot(path, z_lens) as snapshot,
        ):
            return cls(path, z_source, z_lens, 1 if snapshot.is_illustris_layout else 2)

    @property
    def name(self) -> str:
        return self.path.stem

    def load_particles(self) -> Particles:
        # HaloStudy reports these warnings as notes.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            particles = read_cutout(self.path, self.z_lens)
        return particles if self.z_lens is None else replace(particles, redshift=self.z_lens)


def make_halo_task(halo: Halo) -> Task:
    """Return the task that projects `halo` along every axis."""
    return Task(HALO, f"halo {halo.name}", halo)


def get_projection_maps(result: Result, axis: str) -> NestedMaps:
    """Return the maps along `axis` from the result of `make_halo_task`."""
    prefix = f"{axis}/"
    names = [name for name in result if name.startswith(prefix)]
    return NestedMaps.from_arrays({name.removeprefix(prefix): result[name] for name in names})


def _project_halo(halo: Halo) -> dict[str, np.ndarray]:
    particles = halo.load_particles()
    geometry = Geometry(particles.redshift, halo.z_source, particles.cosmology)
    lengths = halo.smoothing_factor * smoothing_lengths(particles)
    stars = particles[particles.species == Species.STARS]
    result = {
        "particles": np.array(len(particles)),
        "masses": np.array([particles.sum_mass(species) for species in Species]),
        "stellar_radius": np.array(stars.half_mass_radius() if len(stars) else np.nan),
        "smoothing": np.array([lengths.min(), np.median(lengths)]),
        "days_per_arcsec2": np.array(geometry.days_per_arcsec2),
    }
    for axis in AXES:
        arrays = project(particles, geometry, lengths, axis, halo.pixel_count).to_arrays()
        rng = make_rng(0, axis, "shot noise")
        noise = draw_shot_noise(particles, geometry, lengths, rng, axis, halo.pixel_count)
        # Rounding far below the noise amplitude makes the file compressible.
        arrays["shot_noise"] = (np.round(noise * 2**13) / 2**13).astype(np.float16)
        result |= {f"{axis}/{name}": array for name, array in arrays.items()}
    return result


def _check_halo(halo: Halo, _: Result) -> Array:
    particles = halo.load_particle_subset()
    geometry = Geometry(particles.redshift, halo.z_source, particles.cosmology)
    return project(particles, geometry, smoothing_lengths(particles)).kappa[0][::40, ::40]


HALO = Stage("halo", 1, _project_halo, _check_halo, tolerance=1e-4, cpu_seconds=30)
