"""The forecast's mock lenses, and the stage that measures their information on subhaloes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.core.validation import convert_float
from lensutils.experiments.beyond.forecast_information import (
    TESTS,
    favour_truth,
    fit_log_ratio,
    measure_information,
    simulate_summaries,
)
from lensutils.imaging.noise import compute_noise_sigma
from lensutils.imaging.observation import Observation
from lensutils.imaging.rendering import render
from lensutils.mocks.galaxies import clumpy_galaxy
from lensutils.mocks.instruments import EUCLID, HST, Instrument
from lensutils.mocks.table1 import REDSHIFT
from lensutils.modelling.macro_model import MacroModel
from lensutils.modelling.posterior import PointEstimate
from lensutils.modelling.substructure.flexible_fit import DEFAULT_PRIORS, NuisancePriors
from lensutils.modelling.substructure.power_statistic import MODE_COUNT, PowerStatistic
from lensutils.modelling.substructure.residual_power import ResidualPower, make_enzi_population
from lensutils.modelling.substructure.spline_fit import AnyFit
from lensutils.physics.cosmology import Geometry
from lensutils.physics.lens import Array
from lensutils.physics.light import Sersic
from lensutils.studies.halo.haloes import Z_SOURCE
from lensutils.studies.halo.observing import check_geometry
from lensutils.studies.halo.scenes import MAX_SOURCE_OFFSET, compute_image_size
from lensutils.workflow.tasks import Result, Stage, Task

_LENS_HALF_LIGHT_RADIUS = 2.0  # arcsec
# Those of Part I's controls; lengths are in arcsec and angles in radians.
_PARAMETER_RANGES = {
    "einstein_radius": (0.9, 1.4),
    "slope": (1.8, 2.2),
    "axis_ratio": (0.6, 0.95),
    "angle": (0, np.pi),
    "shear": (0, 0.08),
    "shear_angle": (0, np.pi),
    "x0": (-0.02, 0.02),
    "y0": (-0.02, 0.02),
}


@serialised_as("ForecastLens")
@dataclass(frozen=True)
class ForecastLens:
    """One mock lens of the forecast.

    The default source and lens galaxy give HST's arcs the median total signal-to-noise ratio,
    gradient length and ratio of lens light to arc light of the real lenses in slacs_arcs.csv.

    Parameters
    ----------
    index : seeds the mass model, the source and the noise, which all other fields leave unchanged.
    instrument, depth : the instrument, and the factor by which its exposure count is multiplied.
    z_lens, z_source : the redshifts. They affect only the subhaloes.
    source_magnitude, source_radius : unlensed, in AB magnitudes and as the half-light radius in
        arcsec.
    lens_magnitude : of a de Vaucouleurs galaxy, which leaves only its noise; None omits it.
    priors : the nuisances that the likelihood marginalises.
    """

    index: int = 0
    instrument: Instrument = HST
    depth: float = 1.0
    z_lens: float = REDSHIFT
    z_source: float = Z_SOURCE
    source_magnitude: float = 26.2
    source_radius: float = 0.085
    lens_magnitude: float | None = 18.4
    priors: NuisancePriors = DEFAULT_PRIORS

    def __post_init__(self) -> None:
        convert_float("depth", self.depth, low=0.1, high=1000)
        convert_float("source_magnitude", self.source_magnitude, low=18, high=28)
        check_geometry(Geometry(self.z_lens, self.z_source))

    def simulate_fit(self) -> PointEstimate:
        """Render the lens without subhaloes.

        Returns
        -------
        Its image after subtraction of the lens galaxy, with the true lens as the start of a fit.
        """
        rng = make_rng(self.index, "forecast", "lens")
        parameters = {name: rng.uniform(*limits, 1) for name, limits in _PARAMETER_RANGES.items()}
        radius = parameters["einstein_radius"].item()
        model = MacroModel(radius, core=0.0)
        (point,) = model.to_points(parameters)
        offset = MAX_SOURCE_OFFSET * np.sqrt(rng.random()) * np.exp(2j * np.pi * rng.random())
        source = clumpy_galaxy(rng, self.source_radius).shifted(offset.real, offset.imag)
        instrument = self.instrument
        size = compute_image_size(radius + self.source_radius, instrument.pixel_scale)
        camera = (size, size), instrument.pixel_scale, instrument.psf
        flux = self.depth * instrument.depth.compute_electrons(self.source_magnitude)
        arcs = render(model.make_lens(point), source * flux, *camera, oversampling=3)
        light = np.zeros_like(arcs)
        if self.lens_magnitude is not None:
            flux = self.depth * instrument.depth.compute_electrons(self.lens_magnitude)
            light = render(None, Sersic(flux, _LENS_HALF_LIGHT_RADIUS, 4), *camera, oversampling=1)
        sigma = compute_noise_sigma(arcs + light, self.depth * instrument.background_variance)
        kernel = instrument.psf.sample_kernel()
        observation = Observation(rng.normal(arcs, sigma), sigma, kernel, instrument.pixel_scale)
        return PointEstimate(observation, model, point)


@serialised_as("Forecast")
@dataclass(frozen=True)
class InformationConfig:
    """A lens, its simulations for each density estimate, and its explicit populations."""

    lens: ForecastLens
    simulation_count: int = 4000
    control_count: int = 24

    @property
    def task(self) -> Task:
        return Task(FORECAST, f"forecast {self.lens.index} for {self.lens.instrument.name}", self)


def measure_lens(fit: AnyFit, config: InformationConfig) -> dict[str, Any]:
    """Return the arcs' properties, and `measure_information` for each of `TESTS` as TEST/NAME.

    `fit` may be of a real lens; `config.lens` supplies only the redshifts, the priors and the seed.
    """
    lens = config.lens
    rng = make_rng(lens.index, "forecast", "subhaloes")
    population = make_enzi_population(fit, Geometry(lens.z_lens, lens.z_source))
    power = ResidualPower(fit, population, rng, priors=lens.priors)
    arcs = power.estimate.solution.model  # in units of the noise
    shifts = [
        power.source.compute_response(np.outer(unit, power.source.x**0)) for unit in np.eye(2)
    ]
    result = {
        "total_signal_to_noise": np.linalg.norm(arcs),
        "peak_signal_to_noise": arcs.max(),
        "gradient_length": np.linalg.norm(arcs) / np.linalg.norm(shifts),
    }
    counts = config.simulation_count, config.control_count
    for test_name, test in TESTS.items():
        information = measure_information(power, population, test, *counts, rng)
        result |= {f"{test_name}/{name}": value for name, value in information.items()}
    return result


def _run_forecast(config: InformationConfig) -> dict[str, Any]:
    return measure_lens(config.lens.simulate_fit(), config)


def _check_forecast(config: InformationConfig, _: Result) -> Array:
    observation = config.lens.simulate_fit().observation
    return 100 * np.log([np.linalg.norm(observation.image), np.linalg.norm(observation.sigma)])


def _check_forecast_algorithm() -> Array:
    lens = ForecastLens(instrument=EUCLID, source_magnitude=22.0, source_radius=0.15)
    result = _run_forecast(InformationConfig(lens, simulation_count=100, control_count=1))
    # A lens's random draws pass through eigenvectors, whose signs depend on the CPU's rounding. The
    # Monte Carlo part is therefore checked on a library of signals that is the same on every CPU.
    rng = np.random.default_rng(0)
    masses = np.geomspace(1e7, 1e10, 200)
    signals = rng.standard_normal((masses.size, MODE_COUNT)) * (masses[:, None] / 1e10) ** 0.5
    mean = np.zeros(MODE_COUNT)
    statistic = PowerStatistic(signals, 1e9 / masses, masses, mean, np.eye(MODE_COUNT))
    summaries = simulate_summaries(statistic, TESTS["abundance"], 500, rng)[:2]
    log_ratios = favour_truth(fit_log_ratio(summaries)(summaries))
    return np.log([result["abundance/gaussian"], log_ratios.mean()])


FORECAST = Stage(
    "forecast",
    1,
    _run_forecast,
    _check_forecast,
    tolerance=0.1,
    cpu_seconds=3,
    algorithm_check=_check_forecast_algorithm,
)
