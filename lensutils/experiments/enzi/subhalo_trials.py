"""The stage that tests `infer_f_sub` on mocks with the errors of real images."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import ndimage

from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.imaging.observation import Observation
from lensutils.imaging.psf import Psf
from lensutils.mocks.hst import Mock
from lensutils.modelling.masks import make_arc_mask
from lensutils.modelling.posterior import PointEstimate
from lensutils.modelling.real_lens.psf_operator import ScalablePsf
from lensutils.modelling.substructure.flexible_fit import DEFAULT_PRIORS, NuisancePriors
from lensutils.modelling.substructure.residual_power import ResidualPower, make_enzi_population
from lensutils.physics.lens import Array, Lens
from lensutils.physics.light import Light, Sersic
from lensutils.physics.mass_map import circular_einstein_radius
from lensutils.physics.perturbations import Multipole
from lensutils.studies.halo.algorithm_checks import check_fraction_algorithm
from lensutils.studies.halo.fits import FitConfig
from lensutils.studies.halo.fractions import measure_spline_source, pack_log_likelihood
from lensutils.studies.halo.scenes import Deflector, Scene, draw_spiral
from lensutils.workflow.tasks import Result, Stage, Task

TRIAL_FRACTIONS = 0.0, 0.01, 0.05
_MULTIPOLE_RMS = 0.01  # of the amplitude of each order
_PSF_WIDTH_RMS = 0.1
_LIGHT_RMS = 0.5  # of the residual lens light at the Einstein radius, over the background's noise
_DRIZZLE_KERNEL = 0.17, 0.97, 0.17  # unit variance, and a correlation of 0.33


@dataclass(frozen=True)
class _WithMultipoles(Deflector):
    """A `host` near the origin, with random multipoles of order 3 and 4 seeded by `name`."""

    host: Deflector
    name: str

    def build_lens(self, *upstream: Result) -> Lens:
        rng = make_rng(0, self.name, "random multipoles")
        lens = self.host.build_lens(*upstream)
        radius = circular_einstein_radius(lens)
        for order in 3, 4:
            lens += Multipole(order, rng.normal(0, _MULTIPOLE_RMS), rng.uniform(0, np.pi), radius)
        return lens


@dataclass(frozen=True)
class _SpiralScene(Scene):
    """A scene whose source is a generated spiral galaxy, seeded by its name."""

    def _load_galaxy(self) -> Light:
        return draw_spiral(make_rng(0, self.name, "spiral"))


@dataclass(frozen=True)
class _ImperfectScene(_SpiralScene):
    """It has a wrong PSF, residual lens light and, for half of the names, correlated noise."""

    def _load_psf(self) -> Psf:
        psf = self.instrument.psf
        width = make_rng(0, self.name, "PSF width").normal(1, _PSF_WIDTH_RMS)
        return Psf(ScalablePsf(psf.values).make_kernel(width), psf.oversampling)

    def simulate_mock(self, *upstream: Result) -> tuple[Lens, Mock]:
        lens, mock = super().simulate_mock(*upstream)
        rng = make_rng(0, self.name, "imperfections")
        observation = mock.observation
        radius = circular_einstein_radius(lens)
        galaxy = Sersic(1.0, radius, index=4.0, axis_ratio=0.8, angle=rng.uniform(0, np.pi))
        light = galaxy.brightness(*observation.grid) / galaxy.brightness(radius, 0.0)
        light *= rng.normal(0, _LIGHT_RMS) * self.instrument.background_variance**0.5
        noise = (observation.image - mock.noise_free) / observation.sigma
        if rng.random() < 0.5:
            noise = ndimage.convolve(noise, np.outer(_DRIZZLE_KERNEL, _DRIZZLE_KERNEL), mode="wrap")
        image = mock.noise_free + light + observation.sigma * noise
        kernel = self.instrument.psf.sample_kernel()
        observation = Observation(image, observation.sigma, kernel, observation.pixel_scale)
        return lens, Mock(observation, mock.noise_free, mock.source)


@serialised_as("NuisanceTrial")
@dataclass(frozen=True)
class NuisanceTrialConfig:
    """A new mock of the lens of `fit_config`, with a spiral source and, if `has_errors`, the rest.

    The estimator's refit starts from that stored fit, of another source without errors. Each of
    `TRIAL_FRACTIONS` then gets `trial_count` linearised simulations: whole populations of
    subhaloes act through the fitted source's gradient, and the nuisances follow their `priors`.
    """

    fit_config: FitConfig
    peak_signal_to_noise: float
    trial_count: int = 0
    has_errors: bool = True
    priors: NuisancePriors = DEFAULT_PRIORS

    @property
    def task(self) -> Task:
        name = f"trials on {self.fit_config.scene.name}"
        return Task(TRIALS, name, self, self.fit_config.input_tasks)

    def simulate_fit(self, result: Result, *upstream: Result) -> PointEstimate:
        """Return the new mock, with the stored fit's best lens."""
        parent = self.fit_config.scene
        settings = {field.name: getattr(parent, field.name) for field in fields(Scene)}
        settings["peak_signal_to_noise"] = self.peak_signal_to_noise
        # Each depth has its own noise, which is independent of the stored fit's.
        settings["noise_seed"] += round(100 * self.peak_signal_to_noise)
        if self.has_errors:
            settings["deflector"] = _WithMultipoles(parent.deflector, parent.name)
        scene = (_ImperfectScene if self.has_errors else _SpiralScene)(**settings)
        observation = scene.simulate_mock(*upstream)[1].observation
        # The cusp of the residual light is masked before the arcs are detected.
        posterior = self.fit_config.restore_posterior(result)
        is_outside = np.hypot(*observation.grid) > posterior.model.ring_radius / 3
        mask = make_arc_mask(observation.with_mask(is_outside))
        return PointEstimate(observation.with_mask(mask), posterior.model, posterior.best)


def _run_trials(config: NuisanceTrialConfig, *inputs: Result) -> dict[str, Any]:
    scene = config.fit_config.scene
    fit = config.simulate_fit(*inputs)
    population = make_enzi_population(fit, scene.geometry)
    rng = make_rng(0, scene.name, f"trials at {config.peak_signal_to_noise:g}")
    power = ResidualPower(fit, population, rng, priors=config.priors)
    source = power.source

    def run_trial(f_sub: float) -> Array:
        deflection = np.array(population.draw(f_sub, rng).deflection(source.x, source.y))
        data = power.draw_noise(rng) + source.compute_response(deflection)
        return power.compute_likelihood(data).full_log_likelihood

    curves = [[run_trial(f_sub) for _ in range(config.trial_count)] for f_sub in TRIAL_FRACTIONS]
    likelihood = power.compute_likelihood(source.data)
    return {
        "log_likelihood": pack_log_likelihood(likelihood.full_log_likelihood),
        "linearised": pack_log_likelihood(curves),
        "spline_count": power.estimate.evidence.spline_count,
    }


def _check_trials(config: NuisanceTrialConfig, _: Result, *inputs: Result) -> Array:
    return measure_spline_source(config.simulate_fit(*inputs))


TRIALS = Stage(
    "trials",
    4,
    _run_trials,
    _check_trials,
    tolerance=0.01,
    cpu_seconds=5,
    algorithm_check=check_fraction_algorithm,
)
