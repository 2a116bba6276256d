"""The evaluation of a profile's ratio estimators, with and without each shift."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lensutils.core.validation import convert_float
from lensutils.experiments.filipp.ratio_evaluation import (
    CATALOGUE_SIZES,
    CATALOGUES,
    HELD_OUT,
    TARP,
    EvaluationConfig,
)
from lensutils.mocks.galaxy_sets.library import GalaxySource, resolve_galaxy_source
from lensutils.mocks.surveys.imperfections import IMPERFECTION_SHIFTS, ImperfectLsst
from lensutils.mocks.surveys.lsst import FIDUCIAL, Lsst
from lensutils.neural.population import CATALOGUE_GRID, PRIOR, Posteriors
from lensutils.neural.ratio import RatioEstimator
from lensutils.physics.lens import Array
from lensutils.studies.estimators.ratio_training import RATIO_TRAININGS, AnnulusTraining
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Result, Task


@dataclass(frozen=True)
class RatioConfig:
    """The numbers of networks and of lenses in a profile. The defaults are those of `standard`."""

    seed_count: int = 3
    held_out_count: int = 10_000
    tarp_count: int = 50_000
    unshifted_count: int = 50_000
    shifted_count: int = 10_000


RATIO_CONFIGS = {
    "quick": RatioConfig(
        seed_count=1, held_out_count=500, tarp_count=1000, unshifted_count=1000, shifted_count=500
    ),
    "standard": RatioConfig(),
    "paper": RatioConfig(shifted_count=50_000),
}


@dataclass(frozen=True, eq=False)
class ShiftResult:
    """Catalogues under one shift. Arrays are indexed by estimator, catalogue and (f_sub, β)."""

    result: Result
    estimators: slice

    def get_bias(self, size: int) -> Array:
        """Return the posterior mean minus the truth, for catalogues of `size` lenses."""
        return self._get_array(f"{size}/mean") - FIDUCIAL

    def get_sigma(self, size: int) -> Array:
        """Return the posterior standard deviations of catalogues of `size` lenses."""
        return self._get_array(f"{size}/sigma")

    def is_covered(self, size: int, level: float = 0.95) -> np.ndarray:
        """Return whether the highest-density region with probability `level` contains the truth."""
        return self._get_array(f"{size}/level") < level

    def compute_first_posteriors(self, size: int) -> Posteriors:
        """Return each estimator's posterior from the first `size` lenses."""
        return CATALOGUE_GRID.posteriors(self._get_array("first")[:, CATALOGUE_SIZES.index(size)])

    @property
    def offset(self) -> float:
        """The length of the largest catalogues' mean bias, in units of the prior's ranges."""
        bias = self.get_bias(max(CATALOGUE_SIZES)).mean(axis=(0, 1))
        return float(np.hypot(*(bias / np.ptp(PRIOR, axis=1))))

    @property
    def usable_lenses(self) -> Array:
        """The size at which half of the 95% regions miss the truth; infinite if never reached."""
        return self._get_array("usable")

    @property
    def baseline(self) -> Self:
        """The result of the annulus estimator."""
        return replace(self, estimators=slice(-1, None))

    def _get_array(self, name: str) -> Array:
        return self.result[name][self.estimators].astype(float)


class RatioExperiment:
    """A profile's ratio networks, one for each seed, and the annulus baseline.

    Parameters
    ----------
    project : the profile and its stored results.
    mean_mass_removed : whether to train and test one network on hosts from which the subhaloes'
        mean mass is subtracted, with fewer lenses.
    galaxies : the name or path of the sources of the "probes" shift; any other set is computed.
    shared_centre : whether to train and test one network on sources whose components share a
        centre, with fewer calibration lenses.
    amplitude : multiplies every shift; results for any value but 1 are computed. The "probes"
        shift replaces the whole source at 1, and stays the same beyond.
    """

    def __init__(
        self,
        project: Project,
        mean_mass_removed: bool = False,
        galaxies: GalaxySource = "hubble",
        shared_centre: bool = False,
        amplitude: float = 1.0,
    ) -> None:
        self.project = project
        self.galaxies = resolve_galaxy_source(galaxies)
        self.simulator = Lsst(mean_mass_removed=mean_mass_removed, shared_centre=shared_centre)
        self.amplitude = convert_float("amplitude", amplitude, "", 0)
        self.config = RATIO_CONFIGS[project.profile]
        training = replace(RATIO_TRAININGS[project.profile], simulator=self.simulator)
        if mean_mass_removed:
            count = max(training.calibration_image_count // 5, 2000)
            training = replace(training, calibration_image_count=count)
            count = max(self.config.shifted_count // 4, 500)
            self.config = replace(
                self.config, seed_count=1, unshifted_count=count, shifted_count=count
            )
        elif shared_centre:
            count = max(training.calibration_image_count // 2, 2000)
            training = replace(training, calibration_image_count=count)
            self.config = replace(self.config, seed_count=1)
        self.trainings = [replace(training, seed=seed) for seed in range(self.config.seed_count)]
        self._baseline = AnnulusTraining(self.simulator, training.calibration_image_count)

    def load_estimator(self, seed: int = 0) -> RatioEstimator:
        """Load one trained network.

        Parameters
        ----------
        seed : the seed of its training.

        Returns
        -------
        The calibrated estimator.
        """
        return self.trainings[seed].load(self.project)

    def load_held_out(self) -> Result:
        """Return `truth`, and the `mean` and `log_score` of each network, then of the annuli."""
        return self.project.load([self.held_out_task])[0]

    def load_tarp(self) -> Array:
        """Return TARP's levels by estimator, without and with an injected bias, by catalogue."""
        return self.project.load([self.tarp_task])[0]["shares"].astype(float)

    def load_results(self, shifts: Iterable[str]) -> dict[str, ShiftResult]:
        """Load the posteriors of catalogues at the fiducial mass function.

        Parameters
        ----------
        shifts : names of shifts of `ImperfectLsst`.

        Returns
        -------
        The networks' result for each shift.
        """
        tasks = {shift: self.make_shift_task(shift) for shift in shifts}
        custom = [
            shift
            for shift in tasks
            if (self.amplitude != 1 and shift != "none")
            or (self.galaxies != "hubble" and shift == "probes")
        ]
        stored = [shift for shift in tasks if shift not in custom]
        results = dict(zip(stored, self.project.load([tasks[shift] for shift in stored])))
        results |= zip(custom, self.project.compute([tasks[shift] for shift in custom]))
        return {shift: ShiftResult(results[shift], slice(-1)) for shift in tasks}

    @property
    def held_out_task(self) -> Task:
        """The task that `load_held_out` loads."""
        evaluation = self._configure_evaluation(self.simulator, self.config.held_out_count)
        return evaluation.make_task(HELD_OUT, "held out")

    @property
    def tarp_task(self) -> Task:
        """The task that `load_tarp` loads."""
        evaluation = self._configure_evaluation(self.simulator, self.config.tarp_count)
        return evaluation.make_task(TARP, "TARP")

    def make_simulator(self, shift: str, amplitude: float = 1.0) -> Lsst:
        """Apply a shift to this experiment's simulator.

        Parameters
        ----------
        shift, amplitude : a shift of `ImperfectLsst`, and the factor that multiplies it.

        Returns
        -------
        The shifted simulator.
        """
        simulator = self.simulator
        if shift in IMPERFECTION_SHIFTS:
            simulator = ImperfectLsst(
                mean_mass_removed=simulator.mean_mass_removed, shared_centre=simulator.shared_centre
            )
        simulator = simulator.shifted(shift, amplitude)
        return replace(simulator, galaxies=self.galaxies) if simulator.picture_share else simulator

    def make_shift_task(self, shift: str) -> Task:
        """Describe the evaluation under one shift.

        Parameters
        ----------
        shift : the name of a shift of `ImperfectLsst`.

        Returns
        -------
        The task that `load_results` loads.
        """
        count = self.config.unshifted_count if shift == "none" else self.config.shifted_count
        amplitude = min(self.amplitude, 1.0) if shift == "probes" else self.amplitude
        simulator = self.make_simulator(shift, amplitude)
        return self._configure_evaluation(simulator, count).make_task(CATALOGUES, f"shift {shift}")

    def _configure_evaluation(self, simulator: Lsst, lens_count: int) -> EvaluationConfig:
        return EvaluationConfig(simulator, (*self.trainings, self._baseline), lens_count)
