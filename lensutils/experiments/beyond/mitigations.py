"""Mitigations of the ratio estimator's biases, scored on the same catalogues of 500 lenses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lensutils.core.batching import split_ranges
from lensutils.experiments.filipp.ratio_evaluation import (
    CATALOGUE_SIZES,
    HELD_OUT,
    EvaluationConfig,
    check_evaluation,
)
from lensutils.experiments.filipp.ratio_experiment import RatioExperiment
from lensutils.inference.densities import compute_credible_level
from lensutils.mocks.surveys.broadened import NUISANCE_GROUPS, BroadenedLsst
from lensutils.mocks.surveys.imperfections import IMPERFECTION_SHIFTS
from lensutils.mocks.surveys.lsst import FIDUCIAL, TABLE_3
from lensutils.neural.calibration import calibrate
from lensutils.neural.population import ALL_TERMS, CATALOGUE_GRID, F_SUB_INDEX, PRIOR, RAW_TERMS
from lensutils.neural.ratio import compute_raw_coefficients
from lensutils.neural.training import apply_batched
from lensutils.physics.lens import Array
from lensutils.studies.estimators.ratio_training import RatioTraining, check_calibration
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Result, Stage, Task

CATALOGUE_SIZE = CATALOGUE_SIZES[-1]
SCORED_SHIFTS = tuple(name for name in TABLE_3 if name != "none")
# Each log likelihood is divided by the square of these, which widens a Gaussian by the same factor.
TEMPERINGS = 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4, 6, 8, 12, 20
UNTEMPERED = TEMPERINGS.index(1)
F_SUB_PRIOR_STD = float(np.ptp(PRIOR[F_SUB_INDEX])) / 12**0.5
BASELINE = "plain"
ENSEMBLE = "ensemble"
MEAN_MASS_REMOVED = "blind"
RECALIBRATED = {group: f"{group}, recalibrated" for group in NUISANCE_GROUPS}  # on unshifted lenses
_RAW_TERM_INDICES = [ALL_TERMS.index(term) for term in RAW_TERMS]


@dataclass(frozen=True)
class Score:
    """Means over one shift's catalogues. The axes are `TEMPERINGS`, then (f_sub, β)."""

    covered: Array  # the fraction whose 95% region holds the truth
    bias: Array
    sigma: Array

    @property
    def passed(self) -> np.ndarray:
        """Whether half of the catalogues cover the truth, at under half of the prior's width."""
        return (self.covered >= 0.5) & (self.sigma[:, F_SUB_INDEX] < F_SUB_PRIOR_STD / 2)


@dataclass(frozen=True)
class Mitigation:
    """A mitigation's score on each of the `shifts`, and its estimators' unshifted `controls`."""

    shifts: Mapping[str, Score]
    controls: tuple[Score, ...]

    @property
    def pass_counts(self) -> np.ndarray:
        """The number of shifts passed, at each tempering."""
        return np.sum([score.passed for score in self.shifts.values()], axis=0)

    @property
    def widths(self) -> Array:
        """The largest unshifted σ of f_sub among its estimators, at each tempering."""
        return np.max([score.sigma[:, F_SUB_INDEX] for score in self.controls], axis=0)

    @property
    def passes_controls(self) -> np.ndarray:
        """Whether all of its estimators pass with no shift, at each tempering."""
        return np.all([score.passed for score in self.controls], axis=0)

    def find_max_pass_count(self, max_width: float) -> int | None:
        """Return the best count of any valid tempering within `max_width`, or None."""
        is_allowed = self.passes_controls & (self.widths <= max_width)
        return max(self.pass_counts[is_allowed].tolist(), default=None)

    def find_min_width(self, min_pass_count: int) -> float | None:
        """Return the least width of any valid tempering that reaches `min_pass_count`, or None."""
        is_allowed = self.passes_controls & (self.pass_counts >= min_pass_count)
        return min(self.widths[is_allowed].tolist(), default=None)


class MitigationExperiment:
    """The book's ratio estimators, and one trained with each of `NUISANCE_GROUPS` broadened.

    Parameters
    ----------
    project : supplies the profile and the stored results.
    """

    def __init__(self, project: Project) -> None:
        self.project = project
        self.ratios = RatioExperiment(project)
        baselines = self.ratios.trainings
        self.calibration_image_count = max(2 * baselines[0].calibration_image_count // 5, 2000)
        template = replace(baselines[0], calibration_image_count=self.calibration_image_count)
        self.broadened = {
            group: replace(template, simulator=BroadenedLsst(nuisance_groups=(group,)))
            for group in NUISANCE_GROUPS
        }
        mean_mass_removed = RatioExperiment(project, mean_mass_removed=True).trainings[0]
        self._trainings = *self.broadened.values(), mean_mass_removed, *baselines
        # Each estimator's members, as indices into the trainings followed by the recalibrations.
        self._members: dict[str, tuple[int, ...]] = {}
        for index, name in enumerate([*self.broadened, MEAN_MASS_REMOVED, BASELINE]):
            self._members[name] = (index,)
        self._members[ENSEMBLE] = tuple(range(len(self._trainings)))[-len(baselines) :]
        for index, name in enumerate(RECALIBRATED.values(), start=len(self._trainings)):
            self._members[name] = (index,)
        _, *unshifted_batches = template.task.upstream
        self._recalibration_tasks = [
            Task(RECALIBRATION, RECALIBRATED[group], training, (training.task, *unshifted_batches))
            for group, training in self.broadened.items()
        ]

    @property
    def tasks(self) -> list[Task]:
        """One scoring task for each shift and for each broadened distribution."""
        return list(self._score_tasks.values())

    def load_held_out(self) -> Result:
        """Return the broadened networks' predictions for single unshifted lenses."""
        trainings = tuple(self.broadened.values())
        lens_count = self.ratios.config.held_out_count // 2
        config = EvaluationConfig(self.ratios.simulator, trainings, lens_count)
        task = config.make_task(HELD_OUT, "held out from the broadened networks")
        return self.project.load([task])[0]

    @cached_property
    def scores(self) -> dict[str, dict[str, Score]]:
        """The scores by estimator, then by shift or broadened nuisance group."""
        results = dict(zip(self._score_tasks, self.project.load(self.tasks)))
        return {
            name: {
                shift: Score(**{key: array[index] for key, array in result.items()})
                for shift, result in results.items()
            }
            for index, name in enumerate(self._members)
        }

    def score_estimator(self, name: str) -> Mitigation:
        """Score one estimator on all of Table 3.

        Parameters
        ----------
        name : a key of `scores`.

        Returns
        -------
        Its scores and its unshifted control.
        """
        scores = self.scores[name]
        return Mitigation({shift: scores[shift] for shift in SCORED_SHIFTS}, (scores["none"],))

    def score_broadening(self, held_out: bool, recalibrated: bool = False) -> Mitigation:
        """Score each shift of Table 3 with one of the two broadened networks.

        Parameters
        ----------
        held_out : use the network that was not broadened in the shift's nuisance group.
        recalibrated : recalibrate both networks on unshifted lenses.

        Returns
        -------
        The scores and both networks' unshifted controls.
        """
        names = list(RECALIBRATED.values() if recalibrated else NUISANCE_GROUPS)
        shifts = {
            shift: self.scores[name][shift]
            for name, group in zip(names[::-1] if held_out else names, NUISANCE_GROUPS.values())
            for shift in group
        }
        return Mitigation(shifts, tuple(self.scores[name]["none"] for name in sorted(names)))

    @cached_property
    def _score_tasks(self) -> dict[str, Task]:
        shifts = TABLE_3 | IMPERFECTION_SHIFTS
        simulators = {name: self.ratios.make_simulator(name) for name in shifts}
        simulators |= {group: training.simulator for group, training in self.broadened.items()}
        tasks = {}
        for name, simulator in simulators.items():
            lens_count = self.ratios.config.shifted_count * (2 if name == "none" else 1)
            config = EvaluationConfig(simulator, self._trainings, lens_count)
            sums = config.make_task(SUMS, f"catalogues of {name}")
            settings = config, tuple(self._members.values()), TEMPERINGS
            upstream = sums, *sums.upstream, *self._recalibration_tasks
            tasks[name] = Task(SCORES, f"mitigations for {name}", settings, upstream)
        return tasks


def score_ensemble(members: Array, temperings: tuple[float, ...] = TEMPERINGS) -> Score:
    """Score summed coefficients of shape (members, catalogues, terms).

    The ensemble's posterior is the mean of its members', which is wide where they disagree.
    """
    rows = []
    for factor in temperings:
        posteriors = [CATALOGUE_GRID.posteriors(member / factor**2) for member in members]
        weights = sum(posterior.weights for posterior in posteriors[1:]) + posteriors[0].weights
        ratio_at_truth = sum(np.exp(posterior.log_ratio([[FIDUCIAL]])) for posterior in posteriors)
        threshold = ratio_at_truth / weights.shape[1]
        level = compute_credible_level(weights, threshold, axis=1) / len(members)
        mean, square = (weights @ CATALOGUE_GRID.points**power / len(members) for power in (1, 2))
        sigma = np.sqrt(np.maximum(square - mean**2, 0))
        rows.append([values.mean(axis=0) for values in (level < 0.95, mean - FIDUCIAL, sigma)])
    return Score(*map(np.array, zip(*rows)))


def apply_recalibration(coefficients: Array, recalibration: Result, lens_count: int) -> Array:
    """Recalibrate a sum over `lens_count` lenses. The map is affine, so it needs no images."""
    linear_part = coefficients[..., _RAW_TERM_INDICES] @ recalibration["matrix"]
    return linear_part + lens_count * recalibration["offset"]


def _sum_catalogues(config: EvaluationConfig, *networks: Result) -> dict[str, Any]:
    """Sum each network's coefficients over catalogues of the lenses of Table 3."""
    simulator = config.simulator.at(*FIDUCIAL)
    sums = []
    for start, stop in split_ranges(config.lens_count, 4 * CATALOGUE_SIZE):
        images = simulator.simulate(range(start, stop), purpose="test")["images"]
        coefficients = config.compute_coefficients(images, networks)
        sums.append(coefficients.reshape(len(networks), -1, CATALOGUE_SIZE, len(ALL_TERMS)).sum(2))
    return {"sums": np.concatenate(sums, axis=1)}


def _recalibrate(training: RatioTraining, network: Result, *batches: Result) -> dict[str, Any]:
    """Fit a second calibration to the first one's `RAW_TERMS`, which span all of its features."""
    estimator = training.restore(network)
    features = []
    for batch in batches:
        raw = apply_batched(compute_raw_coefficients, estimator.network, batch["images"])
        features.append(estimator.calibration(raw)[:, _RAW_TERM_INDICES])
    truth = np.vstack([batch["theta"][:, 0] for batch in batches], dtype=float)
    return vars(calibrate(np.vstack(features), truth))


def _check_recalibration(training: RatioTraining, result: Result, network: Result) -> Array:
    images = training.simulator.simulate(2, purpose="probe")["images"]
    return apply_recalibration(training.restore(network).compute_coefficients(images), result, 1)


def _compute_scores(settings: tuple, catalogues: Result, *results: Result) -> dict[str, Any]:
    """Score every estimator. The broadened networks come first, and their recalibrations last."""
    config, ensembles, temperings = settings
    pairs = zip(catalogues["sums"], results[len(config.trainings) :])
    recalibrated = [apply_recalibration(*pair, CATALOGUE_SIZE) for pair in pairs]
    sums = np.concatenate([catalogues["sums"], recalibrated])
    scores = [vars(score_ensemble(sums[list(members)], temperings)) for members in ensembles]
    return {name: np.array([score[name] for score in scores]) for name in scores[0]}


def _check_scores(settings: tuple, result: Result, *results: Result) -> Array:
    config, _, _ = settings
    # Only the terms of low degree, to keep the stored files small.
    return check_evaluation(config, result, *results[: len(config.trainings)])[..., :40]


def _check_score_algorithm() -> Array:
    """Score a random two-member ensemble; `bias` and `sigma` are in thousandths."""
    members = np.zeros((2, 8, len(ALL_TERMS)))
    members[..., _RAW_TERM_INDICES] = np.random.default_rng(0).normal(size=(2, 8, len(RAW_TERMS)))
    score = score_ensemble(members, (0.5, 2))
    return np.r_[score.covered, 1e3 * score.bias.ravel(), 1e3 * score.sigma.ravel()]


SUMS = Stage(
    "remedy-sums",
    version=1,
    compute=_sum_catalogues,
    regression_check=check_evaluation,
    tolerance=0.03,
    cpu_seconds=18,
    intermediate=True,
)
RECALIBRATION = Stage(
    "remedy-recalibration",
    version=1,
    compute=_recalibrate,
    regression_check=_check_recalibration,
    tolerance=0.03,
    cpu_seconds=20,
    algorithm_check=check_calibration,
)
SCORES = Stage(
    "remedy-scores",
    version=1,
    compute=_compute_scores,
    regression_check=_check_scores,
    tolerance=0.03,
    cpu_seconds=2,
    algorithm_check=_check_score_algorithm,
)
