"""The settings that define a mock's true lens and source, from which its image is rendered."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lensutils.core.rng import make_rng
from lensutils.core.settings import optional_field, serialised_as
from lensutils.imaging.files import join_extension, read_image
from lensutils.imaging.psf import WFC3_PIXEL_SCALE, Psf, read_psf
from lensutils.mocks.galaxies import (
    HALF_LIGHT_RADIUS,
    MAX_GALAXY_SIZE,
    clumpy_galaxy,
    galaxy_from_image,
)
from lensutils.mocks.galaxy_sets.generated import generate_spiral
from lensutils.mocks.hst import Mock, observe
from lensutils.mocks.instruments import HST, Instrument
from lensutils.mocks.table1 import REDSHIFT
from lensutils.physics.cosmology import Geometry
from lensutils.physics.images import find_images
from lensutils.physics.lens import Lens, make_circle
from lensutils.physics.light import Light, Sersic
from lensutils.physics.mass_map import circular_einstein_radius
from lensutils.physics.perturbations import Shear
from lensutils.physics.power_law import PowerLaw
from lensutils.studies.halo.haloes import Z_SOURCE, Halo, get_projection_maps, make_halo_task
from lensutils.workflow.tasks import Result, Task

MAX_SOURCE_OFFSET = 0.2  # arcsec from the centre of the caustic
SOURCE_KINDS = "clumpy disc", "spiral", "smooth elliptical"
_MIN_MARGIN = 0.8  # arcsec between the Einstein radius and the image's edge
_MIN_MESH_STEP = 2  # pixels; a vertex on every pixel would let the source fit any lens


def compute_image_size(einstein_radius: float, pixel_scale: float = WFC3_PIXEL_SCALE) -> int:
    """Return a mock's width in pixels. It spans 4″, or more for a large Einstein radius."""
    wfc3_size = max(100, 10 * math.ceil((einstein_radius + _MIN_MARGIN) / WFC3_PIXEL_SCALE / 5))
    return 2 * round(wfc3_size * WFC3_PIXEL_SCALE / pixel_scale / 2)


def draw_spiral(rng: np.random.Generator) -> Light:
    """Return a generated spiral of unit flux and the default half-light radius, at any angle."""
    galaxy = generate_spiral(int(rng.integers(1000)))
    return galaxy.make_stamp(1.0, HALF_LIGHT_RADIUS, rng.uniform(0, 2 * np.pi))


class Deflector(ABC):
    """Settings from which a lens is built, given the results of their `upstream` tasks."""

    @property
    def upstream(self) -> tuple[Task, ...]:
        return ()

    @abstractmethod
    def build_lens(self, *upstream: Result) -> Lens: ...


@serialised_as("Projection")
@dataclass(frozen=True)
class Projection(Deflector):
    """A halo's particles, projected along one axis."""

    halo: Halo
    axis: str

    @property
    def upstream(self) -> tuple[Task, ...]:
        return (make_halo_task(self.halo),)

    def build_lens(self, *upstream: Result) -> Lens:
        return get_projection_maps(upstream[0], self.axis).lens


@serialised_as("RandomPowerLaw", index="number")
@dataclass(frozen=True)
class RandomPowerLaw(Deflector):
    """A power law with shear, drawn from ranges like those of SLACS with `index` as the seed."""

    index: int
    core: float = 0.0

    def build_lens(self, *upstream: Result) -> Lens:
        rng = make_rng(self.index, "power law", "lens")
        x0, y0 = rng.normal(0, 0.02, 2)
        power_law = PowerLaw.from_einstein_radius(
            rng.uniform(0.9, 1.4),
            slope=rng.uniform(1.8, 2.2),
            axis_ratio=rng.uniform(0.6, 0.95),
            angle=rng.uniform(0, np.pi),
            x0=x0,
            y0=y0,
            core=self.core,
        )
        return power_law + Shear(rng.uniform(0, 0.08), rng.uniform(0, np.pi))


@serialised_as("Picture")
@dataclass(frozen=True)
class GalaxyFile:
    """The user's image of a source galaxy."""

    path: Path
    index: int | str | None = None
    extension: int | str | None = optional_field(None)


@serialised_as("Scene", noise_seed="draw", max_source_offset="disc")
@dataclass(frozen=True)
class Scene:
    """A deflector and a source. `name` seeds the source's position and, with `noise_seed`, noise.

    The source is one of `SOURCE_KINDS` and the PSF the instrument's, unless files are given.
    `redshifts`, of the lens and the source, apply to subhaloes that Part I adds or infers.
    """

    name: str
    deflector: Deflector
    peak_signal_to_noise: float = 30.0
    noise_seed: int = 0
    galaxy: GalaxyFile | None = None
    psf: Path | None = None
    max_source_offset: float = optional_field(MAX_SOURCE_OFFSET, serialised_class="NearerScene")
    psf_extension: int | str | None = optional_field(None)
    instrument: Instrument = optional_field(HST)
    redshifts: tuple[float, float] = optional_field((REDSHIFT, Z_SOURCE))
    source_kind: str = optional_field(SOURCE_KINDS[0])

    @property
    def geometry(self) -> Geometry:
        return Geometry(*self.redshifts)

    def convert_step(self, wfc3_step: float) -> int:
        """Return the mesh step that spans about the same angle as `wfc3_step` pixels of WFC3."""
        pixel_ratio = WFC3_PIXEL_SCALE / self.instrument.pixel_scale
        return max(round(wfc3_step * pixel_ratio), min(round(wfc3_step), _MIN_MESH_STEP))

    def simulate_mock(self, *upstream: Result) -> tuple[Lens, Mock]:
        """Return the true lens and its observation."""
        lens = self.deflector.build_lens(*upstream)
        radius = circular_einstein_radius(lens)
        mock = observe(
            lens,
            self._load_galaxy().shifted(*self._draw_position(lens, radius, self.max_source_offset)),
            make_rng(self.noise_seed, self.name, "noise"),
            side=compute_image_size(radius, self.instrument.pixel_scale),
            psf=self._load_psf(),
            peak_signal_to_noise=self.peak_signal_to_noise,
            instrument=self.instrument,
        )
        return lens, mock

    def ensure_multiple_images(self, lens: Lens) -> "Scene":
        """Return this scene, with its source moved inwards if it lies outside the caustics.

        A large core leaves a small caustic, and a single image has no time delay.
        """
        radius = circular_einstein_radius(lens)
        for offset in MAX_SOURCE_OFFSET / 2.0 ** np.arange(5):
            # The factor allows for the twins' slightly different caustics.
            position = self._draw_position(lens, radius, 1.25 * offset)
            if len(find_images(lens, *position, radius + _MIN_MARGIN).without_central()) > 1:
                break
        return self if offset == MAX_SOURCE_OFFSET else replace(self, max_source_offset=offset)

    def _load_psf(self) -> Psf | None:
        if not self.psf:
            return None
        file = join_extension(self.psf, self.psf_extension)
        psf = read_psf(file, pixel_scale=self.instrument.pixel_scale)
        return psf.crop_to_size(self.instrument.psf_size)

    def _load_galaxy(self) -> Light:
        if self.galaxy:
            file = join_extension(self.galaxy.path, self.galaxy.extension)
            return galaxy_from_image(read_image(file, self.galaxy.index, max_size=MAX_GALAXY_SIZE))
        rng = make_rng(0, "galaxy", "light")
        if self.source_kind == "spiral":
            return draw_spiral(rng)
        if self.source_kind == "smooth elliptical":
            return Sersic(1.0, HALF_LIGHT_RADIUS, 2.0, axis_ratio=0.7, angle=rng.uniform(0, np.pi))
        return clumpy_galaxy(rng)

    def _draw_position(self, lens: Lens, radius: float, max_offset: float) -> tuple[float, float]:
        """Return a source position, uniform within `max_offset` of the caustic's centre."""
        # Asymmetric mass outside the Einstein `radius` moves the caustic away from the origin.
        ring = make_circle(radius)
        x, y = (coordinate.mean() for coordinate in lens.trace(ring.real, ring.imag))
        area_fraction, angle_fraction = make_rng(0, self.name, "source position").random(2)
        offset = max_offset * np.sqrt(area_fraction) * np.exp(2j * np.pi * angle_fraction)
        return x + offset.real, y + offset.imag
