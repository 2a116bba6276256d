"""Deflectors derived from others: made elliptical, refitted, or with an added perturbation."""

from dataclasses import dataclass

import numpy as np

from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.diagnostics.profiles import make_elliptical_control
from lensutils.imaging.noise import compute_noise_sigma
from lensutils.imaging.observation import Observation
from lensutils.imaging.psf import WFC3_PIXEL_SCALE
from lensutils.mocks.hst import Mock
from lensutils.mocks.table1 import REDSHIFT
from lensutils.physics.cosmology import Geometry
from lensutils.physics.lens import Lens
from lensutils.physics.mass_map import MassMap, circular_einstein_radius
from lensutils.physics.perturbations import Multipole
from lensutils.physics.subhaloes import EnziPopulation
from lensutils.studies.halo.fits import FitConfig
from lensutils.studies.halo.haloes import Z_SOURCE
from lensutils.studies.halo.scenes import Deflector, Projection, Scene, compute_image_size
from lensutils.workflow.tasks import Result, Task

GEOMETRY = Geometry(REDSHIFT, Z_SOURCE)


def make_scene_population(lens: Lens, geometry: Geometry = GEOMETRY) -> EnziPopulation:
    """Return the subhalo population of Enzi et al. over the field of a mock of `lens`."""
    image_size = compute_image_size(circular_einstein_radius(lens))
    return EnziPopulation(geometry, image_size * WFC3_PIXEL_SCALE)


@serialised_as("SmoothTwin")
@dataclass(frozen=True)
class SmoothTwin(Deflector):
    """A projection's elliptical control. `shot_noise` adds the shot noise of its particles."""

    projection: Projection
    shot_noise: bool = False

    @property
    def upstream(self) -> tuple[Task, ...]:
        return self.projection.upstream

    def build_lens(self, *upstream: Result) -> Lens:
        (maps,) = upstream
        axis = self.projection.axis
        lens = self.projection.build_lens(maps)
        twin = make_elliptical_control(lens, circular_einstein_radius(lens))
        noise = MassMap(maps[f"{axis}/shot_noise"], maps[f"{axis}/pixel_scales"][0])
        return twin + noise if self.shot_noise else twin


@serialised_as("BestFit", fit_config="fitting", multipole_amplitude="multipoles")
@dataclass(frozen=True)
class BestFit(Deflector):
    """A fit's best power law, plus subhaloes or multipoles of orders 3 and 4 at random angles."""

    fit_config: FitConfig
    f_sub: float = 0.0
    multipole_amplitude: float = 0.0

    @property
    def upstream(self) -> tuple[Task, ...]:
        return self.fit_config.input_tasks

    def build_lens(self, *upstream: Result) -> Lens:
        name = self.fit_config.scene.name
        posterior = self.fit_config.restore_posterior(upstream[0])
        lens = posterior.lens
        if self.f_sub:
            rng = make_rng(0, name, f"subhaloes at {self.f_sub}")
            lens += make_scene_population(lens, self.fit_config.scene.geometry).draw(
                self.f_sub, rng
            )
        if self.multipole_amplitude:
            best = posterior.model.to_parameters(posterior.best[None])
            radius, x0, y0 = (best[parameter][0] for parameter in ("einstein_radius", "x0", "y0"))
            angles = make_rng(0, name, "multipoles").uniform(0, 2 * np.pi, 2)
            for order, angle in zip((3, 4), angles):
                lens += Multipole(order, self.multipole_amplitude, angle, radius, x0, y0)
        return lens


@serialised_as("ModelImage")
@dataclass(frozen=True)
class ModelImage(Scene):
    """The control of Enzi et al.: a fit's model image, with new noise."""

    deflector: BestFit

    def simulate_mock(self, *upstream: Result) -> tuple[Lens, Mock]:
        fit = self.deflector.fit_config.restore_fit(*upstream)
        model = fit.reconstruction.model
        original = fit.observation
        sigma = compute_noise_sigma(np.maximum(model, 0), self.instrument.background_variance)
        image = make_rng(self.noise_seed, self.name, "noise").normal(model, sigma)
        observation = Observation(image, sigma, original.psf, original.pixel_scale, original.mask)
        return fit.lens, Mock(observation, model, fit.reconstruction.source)
