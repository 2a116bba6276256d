"""The catalogue sizes at which each shift is detected, and at which it biases the estimator."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lensutils.experiments.beyond.alarm_evaluation import (
    NULL_CATALOGUE_SIZES,
    USABLE_LENSES,
    LensSet,
    ShiftTestConfig,
    make_catalogue_sizes,
)
from lensutils.experiments.filipp.posterior_experiment import TEST_CASES, PosteriorExperiment
from lensutils.experiments.filipp.ratio_evaluation import MAX_RESAMPLED_LENSES
from lensutils.experiments.filipp.ratio_experiment import RatioExperiment
from lensutils.mocks.surveys.distributions import Uniform
from lensutils.mocks.surveys.hubble import POPULATION, Hubble
from lensutils.mocks.surveys.imperfections import IMPERFECTION_SHIFTS
from lensutils.mocks.surveys.lsst import FIDUCIAL, TABLE_3, Lsst
from lensutils.mocks.surveys.simulator import Simulator
from lensutils.studies.estimators.pixel_training import HubbleTraining
from lensutils.studies.estimators.ratio_training import RatioTraining
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Result, Task

TARGET_POWER = 0.8
RATIO_TABLE = "Table 3"
POSTERIOR_TABLE = "Table 4"
IMPERFECTION_TABLE = "Omitted"
_RATIO_SHIFTS = TABLE_3 | IMPERFECTION_SHIFTS

# Unshifted populations: that of the paper's table, some far from it, and the training prior.
_LSST_POPULATIONS = {
    f"f_sub = {f_sub}, β = {beta}": Lsst().at(f_sub, beta)
    for f_sub, beta in (FIDUCIAL, (0.01, -1.3), (0.18, -0.6), (0.15, -1.2))
} | {"f_sub and β from the prior": Lsst()}
_HUBBLE_POPULATIONS = {
    f"Σ_sub from {POPULATION}": Hubble(sigma_sub=POPULATION),
    "Σ_sub = 0.0035": Hubble(sigma_sub=Uniform(3.5e-3, 3.5e-3)),
    "Σ_sub = 0.0005": Hubble(sigma_sub=Uniform(5e-4, 5e-4)),
}


@dataclass(frozen=True)
class LensCounts:
    """The sizes of one survey's sets. The first unshifted population has 3 × `unshifted`."""

    reference: int
    shifted: int
    unshifted: int


_LSST_COUNTS = {
    "quick": LensCounts(reference=400, shifted=40, unshifted=50),
    "standard": LensCounts(reference=98_304, shifted=5000, unshifted=16_000),
    "paper": LensCounts(reference=1_000_000, shifted=10_000, unshifted=200_000),
}
_HUBBLE_COUNTS = {
    "quick": LensCounts(reference=200, shifted=8, unshifted=10),
    "standard": LensCounts(reference=10_240, shifted=600, unshifted=1500),
    "paper": LensCounts(reference=200_000, shifted=1000, unshifted=50_000),
}


@dataclass(frozen=True)
class DetectionResult:
    """The catalogue sizes at which a shift is detected and at which its bias reaches 2σ.

    Either is infinite beyond its maximum tested size. `unshifted_bias_size` is `bias_size` with no
    shift, and `power` is the fraction of catalogues of `bias_size` that the test rejects.
    """

    table: str
    title: str
    detection_size: float
    bias_size: float
    unshifted_bias_size: float
    power: float
    max_detection_size: int
    max_bias_size: int

    @property
    def is_harmful(self) -> bool:
        """Whether the shift at least halves the number of usable lenses."""
        return self.bias_size < self.unshifted_bias_size / 2

    @property
    def is_detected_in_time(self) -> bool:
        """Whether the test reaches its target power no later than the bias reaches 2σ."""
        return self.detection_size <= self.bias_size and np.isfinite(self.detection_size)


@dataclass(frozen=True)
class FalsePositiveRate:
    """How many independent unshifted catalogues the test and its naive control rejected."""

    population: str
    catalogue_size: int
    catalogue_count: int
    rejection_count: int
    naive_rejection_count: int

    def __str__(self) -> str:
        rate = self.rejection_count / self.catalogue_count
        return f"{rate:.1%} for catalogues of {self.catalogue_size} with {self.population}"


class AlarmExperiment:
    """Out-of-distribution tests on the networks that `predict` uses, and on that of `split`.

    Parameters
    ----------
    project : supplies the profile and the stored results.
    """

    def __init__(self, project: Project) -> None:
        self.project = project
        self.ratios = RatioExperiment(project)
        self.posteriors = PosteriorExperiment(project)
        self.lsst_test = _configure_test(
            "LSST",
            self.ratios.trainings[0],
            reference=Lsst(),
            shifted={
                name: self.ratios.make_simulator(name).at(*FIDUCIAL) for name in _RATIO_SHIFTS
            },
            unshifted=_LSST_POPULATIONS,
            counts=_LSST_COUNTS[project.profile],
        )
        cases = {name: self.posteriors.make_test_case(name) for name in TEST_CASES}
        split_simulator, split_training = cases.pop("split")
        counts = _HUBBLE_COUNTS[project.profile]
        self.hubble_test = _configure_test(
            "HST",
            self.posteriors.training,
            reference=Hubble(),
            shifted={name: simulator for name, (simulator, _) in cases.items()},
            unshifted=_HUBBLE_POPULATIONS,
            counts=counts,
        )
        self.split_test = _configure_test(
            "one group of galaxies",
            split_training,
            reference=Hubble(members=split_training.members),
            shifted={"split": split_simulator},
            unshifted={},
            counts=replace(counts, reference=max(counts.reference * 3 // 10, 200)),
        )
        self._tests = self.lsst_test, self.hubble_test, self.split_test

    @property
    def tasks(self) -> list[Task]:
        """One task for each test."""
        return [test.task for test in self._tests]

    @cached_property
    def detections(self) -> list[DetectionResult]:
        """A result for each shift of Tables 3 and 4, then for those that the paper left out."""
        results = self.ratios.load_results(_RATIO_SHIFTS)
        usable = {name: result.usable_lenses[0] for name, result in results.items()}
        max_size = min(self.ratios.config.shifted_count, MAX_RESAMPLED_LENSES) // 4
        labels = {
            name: (RATIO_TABLE if name in TABLE_3 else IMPERFECTION_TABLE, shift.title)
            for name, shift in _RATIO_SHIFTS.items()
        }
        detections = self._find_detections(self.lsst_test, labels, usable, max_size)

        tasks = [
            Task(USABLE_LENSES, name, None, (self.posteriors.make_prediction_task(name),))
            for name in TEST_CASES
        ]
        usable = dict(zip(TEST_CASES, (result["usable"] for result in self.project.load(tasks))))
        max_size = self.posteriors.config.target_count * self.posteriors.config.catalogue_count // 4
        labels = {name: (POSTERIOR_TABLE, title) for name, title in TEST_CASES.items()}
        for test in self.hubble_test, self.split_test:
            detections += self._find_detections(test, labels, usable, max_size)
        return sorted(detections, key=lambda detection: detection.table == IMPERFECTION_TABLE)

    @cached_property
    def false_positive_rates(self) -> list[FalsePositiveRate]:
        """A rate for each unshifted population and size that has at least ten catalogues."""
        return [
            FalsePositiveRate(lenses.name, size, count, rejected, naive_rejected)
            for test in self._tests
            for lenses in test.unshifted
            for size, (rejected, count), (naive_rejected, _) in zip(
                NULL_CATALOGUE_SIZES,
                self._results[test][f"quiet/{lenses.name}"].tolist(),
                self._results[test][f"naive/{lenses.name}"].tolist(),
            )
            if count >= 10
        ]

    @cached_property
    def _results(self) -> dict[ShiftTestConfig, Result]:
        return dict(zip(self._tests, self.project.load(self.tasks)))

    def _find_detections(
        self, test: ShiftTestConfig, labels: dict, usable_lenses: dict, max_bias_size: int
    ) -> list[DetectionResult]:
        detections = []
        for lenses in test.shifted:
            sizes = make_catalogue_sizes(lenses.lens_count)
            power = self._results[test][f"power/{lenses.name}"]
            threshold = np.interp(TARGET_POWER, np.maximum.accumulate(power), sizes, right=np.inf)
            bias_size = float(np.ceil(usable_lenses[lenses.name]))
            table, title = labels[lenses.name]
            detection = DetectionResult(
                table,
                title,
                detection_size=float(np.ceil(threshold)),
                bias_size=bias_size,
                unshifted_bias_size=float(np.ceil(usable_lenses["none"])),
                power=float(np.interp(bias_size, sizes, power)),
                max_detection_size=int(sizes[-1]),
                max_bias_size=max_bias_size,
            )
            detections.append(detection)
        return detections


def _configure_test(
    name: str,
    training: RatioTraining | HubbleTraining,
    reference: Simulator,
    shifted: dict,
    unshifted: dict,
    counts: LensCounts,
) -> ShiftTestConfig:
    shifted_sets = (
        LensSet(shift, simulator, "test", counts.shifted)
        for shift, simulator in shifted.items()
        if shift != "none"
    )
    unshifted_sets = (
        LensSet(population, simulator, f"quiet {index}", counts.unshifted * (1 if index else 3))
        for index, (population, simulator) in enumerate(unshifted.items())
    )
    reference_set = LensSet(name, reference, "reference", counts.reference)
    return ShiftTestConfig(training, reference_set, tuple(shifted_sets), tuple(unshifted_sets))
