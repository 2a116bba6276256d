"""The stages that train and calibrate a ratio estimator and the annulus baseline."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lensutils.core.batching import split_ranges
from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.mocks.surveys.lsst import Lsst
from lensutils.neural import ratio
from lensutils.neural.annuli import AnnulusEstimator
from lensutils.neural.calibration import Calibration, calibrate
from lensutils.neural.networks import Architecture, ResNet, to_arrays
from lensutils.neural.population import RAW_TERMS, draw_prior, evaluate_basis
from lensutils.neural.training import Data, Trainer, TrainingConfig, apply_batched
from lensutils.physics.lens import Array
from lensutils.studies.estimators.training import Training
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Result, Stage, Task

_LENSES_PER_TASK = 10_000


@serialised_as("Batch", index_range="span")
@dataclass(frozen=True)
class LsstBatch:
    """The lenses with indices in `index_range`. Those of another `purpose` are independent."""

    simulator: Lsst
    purpose: str
    index_range: tuple[int, int]


@serialised_as("RatioTraining", image_count="images", calibration_image_count="calibration_images")
@dataclass(frozen=True)
class RatioTraining(Training):
    """Training on `image_count` images, then calibration on `calibration_image_count` others."""

    simulator: Lsst
    image_count: int
    calibration_image_count: int

    @property
    def data_tasks(self) -> tuple[Task, ...]:
        return _make_batch_tasks(self.simulator, "training", self.image_count)

    @cached_property
    def task(self) -> Task:
        """The task whose result `restore` takes."""
        batches = _make_batch_tasks(self.simulator, "calibration", self.calibration_image_count)
        return Task(RATIO, f"ratio estimator {self.seed}", self, (self.last_epoch_task, *batches))

    @property
    def tasks(self) -> tuple[Task, ...]:
        """The same task, with the interface of `PosteriorTraining.tasks`."""
        return (self.task,)

    def create_network(self, rng: np.random.Generator) -> ResNet:
        return ratio.create_network(self.architecture, rng)

    def create_trainer(self, network: ResNet, shards: tuple[Result, ...]) -> Trainer:
        return Trainer(network, ratio.compute_alices_loss, self.config, shards)

    def augment_batch(self, batch: Data, rng: np.random.Generator) -> Data:
        return ratio.augment_batch(batch, rng)

    def restore(self, result: Result) -> ratio.RatioEstimator:
        """Build the estimator from the result of `task`."""
        return ratio.RatioEstimator(self.restore_network(result), _restore_calibration(result))

    def load(self, project: Project) -> ratio.RatioEstimator:
        """Load the trained estimator from a project's results."""
        return self.restore(*project.load(self.tasks))


@serialised_as("Annuli", image_count="images")
@dataclass(frozen=True)
class AnnulusTraining:
    """The fit of the baseline to the networks' calibration images."""

    simulator: Lsst
    image_count: int

    @cached_property
    def task(self) -> Task:
        """The task whose result `restore` takes."""
        batches = _make_batch_tasks(self.simulator, "calibration", self.image_count)
        return Task(ANNULI, "annuli", self, batches)

    def restore(self, result: Result) -> AnnulusEstimator:
        """Build the estimator from the result of `task`."""
        return AnnulusEstimator(result["regression"], _restore_calibration(result))


# Each profile's first network.
RATIO_TRAININGS = {
    "quick": RatioTraining(
        Architecture(widths=(8, 8, 8), block_counts=(0, 0, 1), hidden_width=32),
        TrainingConfig(epoch_count=2),
        seed=0,
        simulator=Lsst(),
        image_count=2000,
        calibration_image_count=2000,
    ),
    "standard": RatioTraining(
        Architecture(widths=(16, 32, 64), block_counts=(0, 1, 1)),
        TrainingConfig(epoch_count=6, learning_rate=1.5e-3),
        seed=0,
        simulator=Lsst(),
        image_count=160_000,
        calibration_image_count=250_000,
    ),
    "paper": RatioTraining(
        Architecture(widths=(64, 128, 256, 512), block_counts=(2, 2, 2, 2), hidden_width=512),
        TrainingConfig(epoch_count=100, learning_rate=5e-4),
        seed=0,
        simulator=Lsst(),
        image_count=1_000_000,
        calibration_image_count=1_000_000,
    ),
}


def _make_batch_tasks(simulator: Lsst, purpose: str, count: int) -> tuple[Task, ...]:
    return tuple(
        Task(LSST_BATCH, f"{purpose} images from {i}", LsstBatch(simulator, purpose, (i, stop)))
        for i, stop in split_ranges(count, _LENSES_PER_TASK)
    )


def _restore_calibration(result: Result) -> Calibration:
    return Calibration(result["matrix"], result["offset"])


def _stack_truths(batches: tuple[Result, ...]) -> Array:
    return np.vstack([batch["theta"][:, 0] for batch in batches], dtype=float)


def _compute_batch(batch: LsstBatch) -> dict[str, Any]:
    start, stop = batch.index_range
    lenses = batch.simulator.simulate(range(start, stop), purpose=batch.purpose)
    return ratio.make_examples(lenses, make_rng(start, batch.purpose, "contrasts"))


def _check_batch(batch: LsstBatch, _: Result) -> Array:
    start, _stop = batch.index_range
    images = batch.simulator.simulate([start], purpose=batch.purpose)["images"]
    return ratio.crop_images(images)[0, ::4, ::4].astype(float)


def _compute_estimator(
    training: RatioTraining, checkpoint: Result, *batches: Result
) -> dict[str, Any]:
    network = training.restore_network(checkpoint)
    raw = [apply_batched(ratio.compute_raw_coefficients, network, b["images"]) for b in batches]
    calibration = calibrate(np.vstack(raw), _stack_truths(batches))
    return to_arrays(network) | vars(calibration) | {"losses": checkpoint["losses"]}


def _compute_annuli(_: AnnulusTraining, *batches: Result) -> dict[str, Any]:
    crops = [batch["images"] for batch in batches]
    estimator = AnnulusEstimator.from_simulations(crops, _stack_truths(batches))
    return {"regression": estimator.regression} | vars(estimator.calibration)


def _check_estimator(training: RatioTraining | AnnulusTraining, result: Result) -> Array:
    images = training.simulator.simulate(2, purpose="probe")["images"]
    return training.restore(result).compute_coefficients(images)


def check_calibration() -> Array:
    """Calibrate noisy coefficients, and return four lenses' log ratios at their truths."""
    rng = np.random.default_rng(0)
    truth = draw_prior(rng, 1000)
    raw = rng.normal(evaluate_basis(truth, RAW_TERMS))
    return 5 * (calibrate(raw, truth)(raw[:4]) * evaluate_basis(truth[:4])).sum(axis=1)


def _check_training() -> Array:
    """Return the scaled losses of a small training, then the values of `check_calibration`."""
    architecture = Architecture(widths=(4,), block_counts=(0,), hidden_width=8, patch_size=8)
    config = TrainingConfig(epoch_count=2, batch_size=8, learning_rate=0.02)
    training = replace(RATIO_TRAININGS["quick"], architecture=architecture, config=config)
    checkpoint = training.train_in_memory(_compute_batch(LsstBatch(Lsst(), "check", (0, 32))))
    return np.r_[1000 * checkpoint["losses"], check_calibration()]


LSST_BATCH = Stage(
    "lsst", 1, _compute_batch, _check_batch, tolerance=0.2, cpu_seconds=14, intermediate=True
)
_make_stage = partial(Stage, version=1, regression_check=_check_estimator, tolerance=0.03)
RATIO = _make_stage(
    "ratio", compute=_compute_estimator, cpu_seconds=50, algorithm_check=_check_training
)
ANNULI = _make_stage(
    "annuli", compute=_compute_annuli, cpu_seconds=10, algorithm_check=check_calibration
)
