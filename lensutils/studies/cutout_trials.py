"""Blind fits of mock cutouts, which measure the detection rate and coverage of `fit_image`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.diagnostics.resampling import Estimate, wilson_interval
from lensutils.errors import NotLensed
from lensutils.imaging.observation import Observation
from lensutils.imaging.psf import Psf
from lensutils.imaging.rendering import render
from lensutils.inference.emulator import draw_emulated_samples
from lensutils.inference.importance import draw_importance_samples
from lensutils.mocks.raw_cutouts import RawCutout, simulate_raw_cutout
from lensutils.modelling.real_lens.fit import DEFAULT, FAST, ImageFitConfig, fit_image
from lensutils.modelling.real_lens.lens_light import MultiGaussianLight
from lensutils.modelling.real_lens.masked_data import LightSubtractedImage, MaskedData
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.modelling.real_lens.sampling import sample_posterior
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.physics.lens import Array
from lensutils.physics.light import Sersic
from lensutils.physics.power_law import PowerLaw
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Result, Stage, Task

TRIAL_PARAMETERS = "einstein_radius", "slope", "axis_ratio"
TRIAL_COUNTS = {"quick": (1, 0), "standard": (24, 8), "paper": (300, 100)}  # lenses, controls
_IMPORTANCE_STRIDE = 5  # every fifth fit is sampled again without the emulator, as a control
_QUANTILES = {-2: 0.0228, -1: 0.1587, 0: 0.5, 1: 0.8413, 2: 0.9772}  # keyed by the offset in σ


@serialised_as("Trial", index="number", is_lensed="lensed", config="effort")
@dataclass(frozen=True)
class CutoutTrial:
    """A lens with one neighbour, or an unlensed galaxy with two. Odd indices are drizzled."""

    index: int
    is_lensed: bool
    config: ImageFitConfig

    def make_cutout(self) -> RawCutout:
        """Simulate this trial's image."""
        rng = make_rng(self.index, f"lensed {self.is_lensed}", "trial")
        signal_to_noise = np.exp(rng.uniform(np.log(8), np.log(30)))  # controls consume it too
        return simulate_raw_cutout(
            rng,
            signal_to_noise if self.is_lensed else 0.0,
            neighbour_count=1 if self.is_lensed else 2,
            drizzled=self.index % 2 == 1,
        )


def _run_trial(trial: CutoutTrial) -> dict[str, Any]:
    mock = trial.make_cutout()
    try:
        fit = fit_image(mock.observation, effort=trial.config, workers=1)
    except NotLensed:
        return {"found": False}
    return {
        "found": True,
        "flags": np.array(fit.flags, str),
        "emulated": fit.drawn.method == "emulator",
        "truth": [getattr(mock.mass, name) for name in TRIAL_PARAMETERS],
        **_compute_quantiles(fit, trial),
    }


def _compute_quantiles(fit: ImageFit, trial: CutoutTrial) -> dict[str, list[Array]]:
    """Return each parameter's quantiles from the fit, and for some trials by importance too."""
    by_method = {"default": fit.samples}
    if trial.index % _IMPORTANCE_STRIDE == 0:
        rng = make_rng(trial.index, "check", "samples")
        samples = sample_posterior(fit.peak, trial.config.target_ess, rng, use_emulator=False)
        by_method["importance"] = fit.model.to_parameters(samples.points)
    return {
        method: [np.quantile(values[name], list(_QUANTILES.values())) for name in TRIAL_PARAMETERS]
        for method, values in by_method.items()
    }


def _compute_true_evidence(trial: CutoutTrial, _: Result) -> float:
    """Return the true lens's log evidence on the noise-free arcs."""
    mock = trial.make_cutout()
    observation = mock.observation.with_data(mock.arcs, mock.observation.sigma).binned(2)
    image = LightSubtractedImage(observation, MultiGaussianLight.zero(), oversampling=1)
    data = MaskedData(image, observation.mask, ~observation.mask)
    lens = mock.mass + mock.shear
    return SplineEvidence(data, lens, spline_count=12)(lens)


def _check_fit_algorithm() -> Array:
    """Fit a small cutout as a trial does, and run both samplers on a smooth density."""
    rng = np.random.default_rng(0)
    lens = PowerLaw.from_einstein_radius(0.9, axis_ratio=0.75, angle=0.5)
    psf = Psf(np.outer([1, 4, 1], [1, 4, 1]))
    arcs = render(lens, Sersic(200, 0.15, 0.7, x0=0.06, y0=0.03), (31, 31), 0.12, psf)
    galaxy = render(None, Sersic(2000, 0.4, 2, axis_ratio=0.8), (31, 31), 0.12, psf)
    observation = Observation(rng.normal(arcs + galaxy), 1.0, psf.values, 0.12)
    config = ImageFitConfig(spline_counts=(12,), target_ess=20)
    fit = fit_image(observation, reach=1.8, effort=config, workers=1)
    median, low, high = np.transpose([fit.interval(name) for name in TRIAL_PARAMETERS])
    # The fit amplifies rounding errors, so the stage's tolerance is 1σ or more in each median, and
    # 28% in each width.
    return np.r_[median * [10, 0.7, 3], 0.4 * np.log(high - low), _check_samplers()]


def _check_samplers() -> Array:
    """Return the scaled moments that both samplers give for a curved two-dimensional density."""

    def compute_gaussian(points: Array) -> Array:
        return -(points**2).sum(axis=1) / 2

    def compute_log_density(points: Array) -> Array:
        x, y = points.T
        return -(x**2 + (y - 0.2 * x**2) ** 2) / 2

    rng = np.random.default_rng(0)
    proposal = np.zeros(2), np.eye(2)
    sample_sets = (
        draw_importance_samples(compute_log_density, *proposal, 50, rng),
        draw_emulated_samples(compute_log_density, compute_gaussian, *proposal, 0, 50, rng).samples,
    )
    moments = [samples.weights @ samples.points**n for samples in sample_sets for n in (1, 2)]
    return 10 * np.ravel(moments)


TRIAL_STAGE = Stage(
    "cutout-trial",
    version=3,
    compute=_run_trial,
    regression_check=_compute_true_evidence,
    tolerance=0.1,
    cpu_seconds=12,
    algorithm_check=_check_fit_algorithm,
)


@dataclass(frozen=True, eq=False)
class CutoutTrialResults:
    """The results of the blind fits.

    Parameters
    ----------
    lenses, controls : one result for each mock with arcs, and for each without.
    """

    lenses: list[Result]
    controls: list[Result]

    @classmethod
    def load(cls, project: Project) -> "CutoutTrialResults":
        """Load or compute the trials.

        Parameters
        ----------
        project : the store and the profile, which sets the number of trials.

        Returns
        -------
        The results of all trials.
        """
        config = FAST if project.profile == "quick" else DEFAULT
        lens_count, control_count = TRIAL_COUNTS[project.profile]
        trials = [CutoutTrial(index, True, config) for index in range(lens_count)]
        trials += [CutoutTrial(index, False, config) for index in range(control_count)]
        tasks = [Task(TRIAL_STAGE, f"cutout {trial.index}", trial) for trial in trials]
        results = project.load(tasks)
        return cls(lenses=results[:lens_count], controls=results[lens_count:])

    @property
    def detected(self) -> list[Result]:
        """The results of the lenses that the search found, whether flagged or not."""
        return [result for result in self.lenses if result["found"]]

    @property
    def radius_errors(self) -> Array:
        """The fractional error of each detected lens's median Einstein radius."""
        truth, quantiles = self._select_parameter("default", "einstein_radius")
        return quantiles[0] / truth - 1

    def compute_coverage(self, method: str, parameter: str, sigma_count: int) -> Estimate:
        """Measure how often a central interval contains the truth.

        Parameters
        ----------
        method, parameter : "default" or "importance", and one of `TRIAL_PARAMETERS`. Only every
            fifth lens has "importance".
        sigma_count : 1 for the 68% interval, or 2 for the 95% interval.

        Returns
        -------
        The fraction of the detected lenses, with its Wilson interval.
        """
        truth, quantiles = self._select_parameter(method, parameter)
        is_covered = (quantiles[-sigma_count] < truth) & (truth < quantiles[sigma_count])
        return wilson_interval(is_covered.mean(), is_covered.size)

    def compute_pulls(self, method: str, parameter: str) -> Array:
        """Compute the normalised errors of the medians.

        Parameters
        ----------
        method, parameter : "default" or "importance", and one of `TRIAL_PARAMETERS`.

        Returns
        -------
        Each detected lens's error, in half-widths of its 68% interval.
        """
        truth, quantiles = self._select_parameter(method, parameter)
        return 2 * (quantiles[0] - truth) / (quantiles[1] - quantiles[-1])

    def _select_parameter(self, method: str, parameter: str) -> tuple[Array, dict[int, Array]]:
        """Return the detected lenses' true values, and their quantiles keyed by offset in σ."""
        index = TRIAL_PARAMETERS.index(parameter)
        results = [result for result in self.detected if method in result]
        truth = np.array([result["truth"][index] for result in results])
        quantiles = np.array([result[method][index] for result in results])
        return truth, dict(zip(_QUANTILES, quantiles.T))
