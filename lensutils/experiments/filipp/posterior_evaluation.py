"""The stages that evaluate a posterior estimator on the images of new lenses."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from lensutils.core.batching import split_ranges
from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.mocks.surveys.hubble import Hubble
from lensutils.neural.abundance import AbundancePosteriors
from lensutils.neural.networks import to_arrays
from lensutils.neural.posterior import stack_parameters, standardise
from lensutils.neural.sequential import refine
from lensutils.neural.training import TrainingConfig
from lensutils.physics.lens import Array
from lensutils.studies.estimators.pixel_training import HubbleTraining
from lensutils.studies.estimators.posterior_training import (
    CHECK_TRAINING,
    compute_check_means,
)
from lensutils.workflow.tasks import Result, Stage, Task

ROUND_COUNT = 2  # after the first


@serialised_as("Reading", lens_count="count", parameter_count="kept")
@dataclass(frozen=True)
class PredictionConfig:
    """First-round posteriors of `lens_count` lenses, for the last `parameter_count` parameters."""

    simulator: Hubble
    training: HubbleTraining
    lens_count: int
    parameter_count: int = 1

    def make_task(self, name: str) -> Task:
        return Task(PREDICTION, f"first round on {name}", self, self.training.tasks)


@serialised_as("Target", lens_index="number", draw_count="draws", round_config="schedule")
@dataclass(frozen=True)
class RefinementConfig:
    """The sequential rounds for one lens, with `draw_count` new simulations in each."""

    simulator: Hubble
    training: HubbleTraining
    lens_index: int
    draw_count: int
    round_config: TrainingConfig

    def make_task(self, name: str) -> Task:
        return Task(REFINEMENT, f"target {self.lens_index} of {name}", self, self.training.tasks)


def _compute_predictions(config: PredictionConfig, *results: Result) -> dict[str, Any]:
    estimator = config.training.restore(*results)
    columns = slice(-config.parameter_count, None)
    outputs = defaultdict(list)
    for start, stop in split_ranges(config.lens_count, 250):
        lenses = config.simulator.simulate(range(start, stop), purpose="test")
        posteriors = estimator(lenses["images"])
        peak = lenses["images"].max(axis=(1, 2))
        outputs["mean"].append(posteriors.mean[:, columns])
        outputs["sigma"].append(posteriors.sigma[:, columns])
        outputs["truth"].append(stack_parameters(lenses)[:, columns])
        outputs["peak"].append(peak / np.sqrt(peak + config.simulator.variance))
        if isinstance(posteriors, AbundancePosteriors):
            outputs["coefficients"].append(posteriors.coefficients)
    return {name: np.concatenate(parts, dtype=np.float32) for name, parts in outputs.items()}


def _compute_refinement(config: RefinementConfig, *results: Result) -> dict[str, Any]:
    lens = config.simulator.simulate([config.lens_index], purpose="test")
    rounds = refine(
        config.training.restore(*results),
        image=lens["images"][0],
        simulator=replace(config.training.simulator, members=config.training.members),
        draws=config.draw_count,
        schedule=config.round_config,
        rng=make_rng(config.lens_index, "target", "rounds"),
    )
    posteriors = list(map(vars, islice(rounds, ROUND_COUNT + 1)))
    arrays = {name: np.vstack([row[name] for row in posteriors]) for name in posteriors[0]}
    return arrays | {"truth": stack_parameters(lens)[0]}


def _check_result(
    config: PredictionConfig | RefinementConfig, _: Result, *results: Result
) -> Array:
    means = compute_check_means(config.training.restore(*results), config.training.simulator)
    flux = config.simulator.simulate(1, purpose="test")["images"].sum(dtype=float)
    return np.r_[means, 20 * np.log(flux)]


def _check_refinement() -> Array:
    """Refine an untrained network, and return the last round's scaled posterior means."""
    config = RefinementConfig(
        Hubble(), CHECK_TRAINING, lens_index=0, draw_count=40, round_config=CHECK_TRAINING.config
    )
    weights = to_arrays(CHECK_TRAINING.create_network(np.random.default_rng(0)))
    return 100 * standardise(_compute_refinement(config, weights)["mean"][-1])


PREDICTION = Stage(
    "posterior-reading", 1, _compute_predictions, _check_result, tolerance=0.05, cpu_seconds=6
)
REFINEMENT = Stage(
    "posterior-target",
    1,
    _compute_refinement,
    _check_result,
    tolerance=0.05,
    cpu_seconds=7,
    algorithm_check=_check_refinement,
)
