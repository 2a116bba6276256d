"""The stages that evaluate ratio estimators on the images of new lenses."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lensutils.core.batching import split_ranges
from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.diagnostics.estimators.coverage import compute_tarp_levels, find_usable_lens_count
from lensutils.mocks.surveys.lsst import FIDUCIAL, Lsst
from lensutils.neural.population import CATALOGUE_GRID, SINGLE_LENS_GRID, Grid, draw_prior
from lensutils.physics.lens import Array
from lensutils.studies.estimators.ratio_training import AnnulusTraining, RatioTraining
from lensutils.workflow.tasks import Result, Stage, Task

BLOCK_SIZE = 50  # lenses whose coefficients are kept as one sum
CATALOGUE_SIZES = 50, 100, 500
MAX_RESAMPLED_LENSES = 10_000
_MAX_RESAMPLE_COUNT = 41  # catalogues of each size that are drawn from those lenses
_MAX_CATALOGUE_COUNT = 100
_IMAGE_BATCH_SIZE = 2000
_TARP_GRID = Grid(150, 60)


@serialised_as("Trial", trainings="estimators", lens_count="count")
@dataclass(frozen=True)
class EvaluationConfig:
    """The estimators of several `trainings`, applied to `lens_count` lenses of a simulator."""

    simulator: Lsst
    trainings: tuple[RatioTraining | AnnulusTraining, ...]
    lens_count: int

    def make_task(self, stage: Stage, name: str) -> Task:
        return Task(stage, name, self, tuple(training.task for training in self.trainings))

    def compute_coefficients(self, images: np.ndarray, results: tuple[Result, ...]) -> Array:
        """Apply the estimators stored in `results`; the shape is (estimators, lenses, terms)."""
        pairs = zip(self.trainings, results, strict=True)
        estimators = (training.restore(result) for training, result in pairs)
        return np.array([estimator.compute_coefficients(images) for estimator in estimators])


def _sum_groups(coefficients: Array, group_size: int) -> Array:
    """Sum consecutive groups along the second axis of (estimators, lenses, terms)."""
    estimator_count, _, term_count = coefficients.shape
    return coefficients.reshape(estimator_count, -1, group_size, term_count).sum(axis=2)


def _compute_held_out(config: EvaluationConfig, *results: Result) -> dict[str, Any]:
    """Evaluate the posteriors of single lenses from the prior."""
    truths = []
    outputs = defaultdict(list)
    for start, stop in split_ranges(config.lens_count, _IMAGE_BATCH_SIZE):
        lenses = config.simulator.simulate(range(start, stop), purpose="held out")
        truth = np.column_stack([lenses["f_sub"], lenses["beta"]])
        coefficients = config.compute_coefficients(lenses["images"], results)
        posteriors = list(map(SINGLE_LENS_GRID.posteriors, coefficients))
        truths.append(truth)
        outputs["mean"].append([posterior.mean for posterior in posteriors])
        outputs["log_score"].append([p.log_ratio(truth[:, None])[:, 0] for p in posteriors])
    return {"truth": np.vstack(truths, dtype=np.float32)} | {
        name: np.concatenate(parts, axis=1, dtype=np.float32) for name, parts in outputs.items()
    }


def _compute_tarp(config: EvaluationConfig, *results: Result) -> dict[str, Any]:
    """Run TARP on catalogues of one block, each with a different truth from the prior."""
    rng = make_rng(0, "tarp", "parameters")
    truths, references = draw_prior(rng, 2, config.lens_count // BLOCK_SIZE)
    sums = []
    for start, stop in split_ranges(len(truths), _IMAGE_BATCH_SIZE // BLOCK_SIZE):
        images = [
            config.simulator.at(*truths[index]).simulate(BLOCK_SIZE, index, "tarp")["images"]
            for index in range(start, stop)
        ]
        coefficients = config.compute_coefficients(np.concatenate(images), results)
        sums.append(_sum_groups(coefficients, BLOCK_SIZE))
    levels = []
    for posteriors in map(_TARP_GRID.posteriors, np.concatenate(sums, axis=1)):
        compute_levels = partial(compute_tarp_levels, posteriors.weights, _TARP_GRID.points)
        # Offsetting the truth by one standard deviation is equivalent to biasing the posterior.
        biased = truths + posteriors.sigma
        levels.append([compute_levels(truths, references), compute_levels(biased, references)])
    return {"shares": np.array(levels, np.float32)}


def _compute_catalogues(config: EvaluationConfig, *results: Result) -> dict[str, Any]:
    """Evaluate disjoint catalogues of each size, all at the `FIDUCIAL` mass function."""
    simulator = config.simulator.at(*FIDUCIAL)
    sums = []
    single_lenses = []
    for start, stop in split_ranges(config.lens_count, _IMAGE_BATCH_SIZE):
        images = simulator.simulate(range(start, stop), purpose="test")["images"]
        coefficients = config.compute_coefficients(images, results)
        sums.append(_sum_groups(coefficients, BLOCK_SIZE))
        if stop <= MAX_RESAMPLED_LENSES:
            single_lenses.append(coefficients)
    blocks = np.concatenate(sums, axis=1)
    first = [blocks[:, : size // BLOCK_SIZE].sum(axis=1) for size in CATALOGUE_SIZES]
    outputs: dict[str, Any] = defaultdict(list, first=np.stack(first, axis=1))
    outputs["usable"] = list(map(_count_usable_lenses, np.hstack(single_lenses)))
    for size in CATALOGUE_SIZES:
        block_count = size // BLOCK_SIZE
        catalogues = _sum_groups(blocks[:, : _MAX_CATALOGUE_COUNT * block_count], block_count)
        for posteriors in map(CATALOGUE_GRID.posteriors, catalogues):
            outputs[f"{size}/mean"].append(posteriors.mean)
            outputs[f"{size}/sigma"].append(posteriors.sigma)
            outputs[f"{size}/level"].append(posteriors.level(FIDUCIAL))
    return {name: np.array(values, np.float32) for name, values in outputs.items()}


def _count_usable_lenses(coefficients: Array) -> float:
    """Use random catalogues of up to a quarter of the lenses; larger ones overlap too much."""
    rng = make_rng(0, "usable", "catalogues")
    lens_count = len(coefficients)
    max_size = lens_count // 4

    def compute_median_levels(sizes: np.ndarray) -> Array:
        levels = []
        for _ in range(min(_MAX_RESAMPLE_COUNT, lens_count // BLOCK_SIZE)):
            sums = coefficients[rng.choice(lens_count, max_size, replace=False)].cumsum(axis=0)
            levels.append(CATALOGUE_GRID.posteriors(sums[sizes - 1]).level(FIDUCIAL))
        return np.median(levels, axis=0)

    return find_usable_lens_count(compute_median_levels, max_size)


def check_evaluation(config: EvaluationConfig, _: Result, *results: Result) -> Array:
    """Return every estimator's coefficients for the first two test lenses."""
    images = config.simulator.simulate(2, purpose="test")["images"]
    return config.compute_coefficients(images, results)


_make_stage = partial(Stage, regression_check=check_evaluation, tolerance=0.03)
HELD_OUT = _make_stage("ratio-held-out", 1, _compute_held_out, cpu_seconds=20)
TARP = _make_stage("ratio-tarp", 1, _compute_tarp, cpu_seconds=80)
CATALOGUES = _make_stage("ratio-catalogues", 2, _compute_catalogues, cpu_seconds=14)
