"""The stages that train the ring network, which is the posterior estimator on pixels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from lensutils.core.batching import split_ranges
from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.mocks.surveys.hubble import CAMERA, PARAMETERS, Hubble
from lensutils.neural import posterior, ring_network
from lensutils.neural.abundance import AbundanceCalibration
from lensutils.neural.networks import to_arrays
from lensutils.neural.polar import unroll_images
from lensutils.neural.posterior import SIGMA_SUB_INDEX, PosteriorEstimator, predict_posteriors
from lensutils.neural.ring_network import CELL_SIZE, RingArchitecture, RingNetwork
from lensutils.neural.training import Data, Trainer, TrainingConfig
from lensutils.physics.lens import Array
from lensutils.studies.estimators.posterior_training import (
    POSTERIOR_TRAININGS,
    PosteriorTraining,
    compute_check_means,
)
from lensutils.studies.estimators.training import Training
from lensutils.workflow.tasks import Result, Stage, Task

_LENSES_PER_TASK = 2048
_CURVE_TASK_COUNT = 2  # the validation tasks on which a learning curve is measured


@serialised_as("RingTraining")
@dataclass(frozen=True)
class RingTraining(Training):
    """Training on `image_count` noise-free images, with new noise at each pass.

    The noise rises from `initial_noise` times its real level to that level, over the first half.
    `map_weight` multiplies the loss of the subhaloes' deflection. The posterior of Σ_sub is then
    calibrated on `validation_count` other lenses.
    """

    image_count: int
    validation_count: int
    simulator: Hubble = Hubble()
    initial_noise: float = 0.3
    map_weight: float = 10.0
    max_window_size = 4  # 0.3 GB of images

    @property
    def members(self) -> tuple[int, ...]:
        """The indices of the source galaxies; empty for all."""
        return self.simulator.members

    @property
    def data_tasks(self) -> tuple[Task, ...]:
        return self._make_batch_tasks(self.validation_count, self.image_count)

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        """The one task whose result `restore` takes."""
        upstream = self.last_epoch_task, *self._make_batch_tasks(0, self.validation_count)
        return (Task(RING_POSTERIOR, "ring network", self, upstream),)

    @property
    def curve_task(self) -> Task:
        """The task that measures each epoch's `correlation` with Σ_sub, at the real noise level."""
        batches = self._make_batch_tasks(0, self.validation_count)[:_CURVE_TASK_COUNT]
        return Task(LEARNING_CURVE, "learning curve", self, (*self.epoch_tasks, *batches))

    def create_network(self, rng: np.random.Generator) -> RingNetwork:
        return RingNetwork(self.architecture, rng)

    def create_trainer(self, network: RingNetwork, shards: tuple[Result, ...]) -> Trainer:
        return Trainer(network, ring_network.compute_ring_loss, self.config, shards)

    def augment_batch(self, batch: Data, rng: np.random.Generator, noise_level: float = 1) -> Data:
        return ring_network.augment_batch(batch, rng, self.map_weight, noise_level)

    def get_augmentation(self, progress: float) -> Callable[[Data, np.random.Generator], Data]:
        noise_level = self.initial_noise ** max(1 - 2 * progress, 0)
        return partial(self.augment_batch, noise_level=noise_level)

    def with_simulator(self, simulator: Hubble) -> Self:
        """Return a copy that is trained on `simulator`."""
        return replace(self, simulator=simulator)

    def with_members(self, members: tuple[int, ...]) -> Self:
        """Return a copy for one group of galaxies, with a quarter of the training images."""
        return replace(
            self,
            simulator=replace(self.simulator, members=members),
            image_count=self.image_count // 4,
            validation_count=self.validation_count // 2,
        )

    def restore(self, result: Result) -> PosteriorEstimator:
        """Build the estimator from the result of `tasks`."""
        preprocess = partial(unroll_images, follows_ridge=self.architecture.follows_ridge)
        calibration = AbundanceCalibration(result["calibration"])
        return PosteriorEstimator(self.restore_network(result), preprocess, calibration.apply)

    def _make_batch_tasks(self, offset: int, count: int) -> tuple[Task, ...]:
        ranges = [(offset + i, offset + j) for i, j in split_ranges(count, _LENSES_PER_TASK)]
        return tuple(
            Task(NOISE_FREE_BATCH, f"noise-free images from {bounds[0]}", (self.simulator, bounds))
            for bounds in ranges
        )


HubbleTraining = PosteriorTraining | RingTraining
RING_TRAININGS = {
    "quick": RingTraining(
        RingArchitecture(width=8, dilations=(4,)),
        TrainingConfig(epoch_count=2, batch_size=16, learning_rate=1e-2),
        seed=0,
        image_count=64,
        validation_count=200,
    ),
    "standard": RingTraining(
        RingArchitecture(width=64, dilations=(1, 2, 4, 1, 8, 2)),
        TrainingConfig(epoch_count=8, batch_size=64, learning_rate=8e-3, weight_decay=0.05),
        seed=0,
        image_count=28 * _LENSES_PER_TASK,
        validation_count=4 * _LENSES_PER_TASK,
    ),
}
# Each profile's network on pixels. That of `paper` is a deep ResNet, as in Filipp et al.
PIXEL_TRAININGS: dict[str, HubbleTraining] = {**POSTERIOR_TRAININGS, **RING_TRAININGS}


def _compute_batch(settings: tuple[Hubble, tuple[int, int]]) -> dict[str, np.ndarray]:
    simulator, bounds = settings
    cell_count = CAMERA.node_count // CELL_SIZE
    images = []
    maps = []
    truths = []
    for index in range(*bounds):
        system = simulator.draw_system(0, index, "noise-free")
        deflection = simulator.compute_subhalo_deflection(system)
        images.append(simulator._render(system, deflection).clip(max=6e4).astype(np.float16))
        cells = deflection.reshape(2, *2 * (cell_count, CELL_SIZE)).mean(axis=(2, 4))
        # A uniform deflection only moves the source, and would waste float16's precision.
        maps.append(np.moveaxis(cells - cells.mean(axis=(1, 2), keepdims=True), 0, -1))
        truths.append([system.truth[name] for name in PARAMETERS])
    examples = posterior.make_examples(np.array(images), np.array(truths))
    return {**examples, "deflection": np.array(maps, np.float16)}


def _check_batch(settings: tuple[Hubble, tuple[int, int]], _: Result) -> Array:
    simulator, (start, _stop) = settings
    examples = _compute_batch((simulator, (start, start + 2)))
    return np.log([examples[name].std(dtype=float) + 1e-3 for name in ("inputs", "deflection")])


def _observe_batches(training: RingTraining, batches: tuple[Result, ...]) -> tuple[Array, Array]:
    """Add noise to validation batches, and return the network's inputs and the true Σ_sub."""
    rng = make_rng(0, "validation", "noise")
    inputs = []
    for batch in batches:
        noise = rng.standard_normal(batch["inputs"].shape, np.float32)
        images = np.asarray(ring_network.add_noise(batch["inputs"], noise))
        inputs.append(unroll_images(images, training.architecture.follows_ridge))
    truth = np.vstack([batch["truth"] for batch in batches]) * posterior.PRIOR_SIGMA
    return np.concatenate(inputs), (truth + posterior.PRIOR_MEAN)[:, SIGMA_SUB_INDEX]


def _compute_estimator(
    training: RingTraining, checkpoint: Result, *batches: Result
) -> dict[str, Any]:
    network = training.restore_network(checkpoint)
    inputs, truth = _observe_batches(training, batches)
    posteriors = predict_posteriors(network, inputs)
    calibration = AbundanceCalibration.from_predictions(
        posteriors.mean[:, SIGMA_SUB_INDEX], posteriors.sigma[:, SIGMA_SUB_INDEX], truth
    )
    return to_arrays(network) | {"losses": checkpoint["losses"], "calibration": calibration.weights}


def _check_estimator(training: RingTraining, result: Result) -> Array:
    return compute_check_means(training.restore(result), training.simulator)


def _compute_curve(training: RingTraining, *results: Result) -> dict[str, Any]:
    epoch_count = training.config.epoch_count
    inputs, truth = _observe_batches(training, results[epoch_count:])
    networks = map(training.restore_network, results[:epoch_count])
    means = [predict_posteriors(network, inputs).mean[:, SIGMA_SUB_INDEX] for network in networks]
    passes = training.image_count * np.arange(1, epoch_count + 1)
    return {"passes": passes, "correlation": np.corrcoef(truth, means)[0, 1:]}


def _check_curve(training: RingTraining, _: Result) -> Array:
    return unroll_images(training.simulator.simulate(1)["images"]).std(axis=(0, 1))


def _check_training() -> Array:
    """Return the scaled losses of a small training."""
    training = replace(RING_TRAININGS["quick"], simulator=Hubble(members=(0, 1)))
    shards = [_compute_batch(task.settings) for task in training.data_tasks]
    return 10 * training.train_in_memory(*shards)["losses"]


NOISE_FREE_BATCH = Stage(
    "noise-free", 1, _compute_batch, _check_batch, tolerance=0.01, cpu_seconds=12, intermediate=True
)
RING_POSTERIOR = Stage(
    "ring-posterior",
    1,
    _compute_estimator,
    _check_estimator,
    tolerance=0.05,
    cpu_seconds=10,
    algorithm_check=_check_training,
)
LEARNING_CURVE = Stage(
    "learning-curve", 1, _compute_curve, _check_curve, tolerance=0.01, cpu_seconds=6
)
