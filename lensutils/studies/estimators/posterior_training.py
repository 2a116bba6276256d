"""The stages that train a first-round posterior estimator."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from lensutils.core.batching import split_ranges
from lensutils.core.settings import serialised_as
from lensutils.mocks.surveys.hubble import Hubble
from lensutils.neural import posterior
from lensutils.neural.networks import Architecture, ResNet, to_arrays
from lensutils.neural.posterior import FitFeatureExtractor, PosteriorEstimator, preprocess_pixels
from lensutils.neural.training import Data, Trainer, TrainingConfig
from lensutils.physics.lens import Array
from lensutils.studies.estimators.training import Training
from lensutils.workflow.tasks import Result, Stage, Task

_LENSES_PER_TASK = 2000
_SCALING_IMAGE_COUNT = 100  # the images on which a fit's features are standardised


@serialised_as("Batch", index_range="span", initialiser="starter")
@dataclass(frozen=True)
class HubbleBatch:
    """The lenses with indices in `index_range`: pixels or, with an `initialiser`, fit features."""

    simulator: Hubble
    index_range: tuple[int, int]
    initialiser: "PosteriorTraining | None"

    def simulate_inputs(self, indices: range, *results: Result) -> tuple[np.ndarray, Data]:
        """Return the network's inputs and the lenses, given the initialiser's `results`."""
        if not self.initialiser:
            lenses = self.simulator.simulate(indices, purpose="pixels")
            return preprocess_pixels(lenses["images"]), lenses
        # These are new lenses, since the initialiser overfits its training images.
        lenses = self.simulator.simulate(indices, purpose="fits")
        return self.initialiser.restore_extractor(*results)(lenses["images"]), lenses


@serialised_as("PosteriorTraining", image_count="images", initialiser="starter")
@dataclass(frozen=True)
class PosteriorTraining(Training):
    """Training on the pixels of `image_count` images or, with an `initialiser`, on their fits.

    If `members` is not empty, only lenses whose source galaxy has one of those indices are used.
    """

    simulator: Hubble
    image_count: int
    initialiser: "PosteriorTraining | None" = None
    members: tuple[int, ...] = ()
    max_window_size = 20  # 1.3 GB of images

    @property
    def data_tasks(self) -> tuple[Task, ...]:
        tasks = []
        for start, stop in split_ranges(self.image_count, _LENSES_PER_TASK):
            batch = HubbleBatch(self.simulator, (start, stop), self.initialiser)
            name = f"HST images from {start}"
            tasks.append(Task(HUBBLE_BATCH, name, batch, self._initialiser_tasks))
        return tuple(tasks)

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        """The tasks whose results `restore` takes: this network's, then the initialiser's."""
        name = "network on residuals" if self.initialiser else "network on pixels"
        upstream = self.last_epoch_task, *self._initialiser_tasks
        return Task(POSTERIOR, name, self, upstream), *self._initialiser_tasks

    def create_network(self, rng: np.random.Generator) -> ResNet:
        return posterior.create_network(self.architecture, rng)

    def create_trainer(self, network: ResNet, shards: tuple[Result, ...]) -> Trainer:
        if self.members:
            masks = [np.isin(shard["galaxy"], self.members) for shard in shards]
            shards = tuple(
                {name: values[mask] for name, values in shard.items()}
                for shard, mask in zip(shards, masks)
            )
        return Trainer(network, posterior.compute_corrected_loss, self.config, shards)

    def augment_batch(self, batch: Data, rng: np.random.Generator) -> Data:
        return batch if self.initialiser else posterior.augment_batch(batch, rng)

    def with_simulator(self, simulator: Hubble) -> Self:
        """Return a copy in which this network and its initialiser are trained on `simulator`."""
        initialiser = self.initialiser and self.initialiser.with_simulator(simulator)
        return replace(self, simulator=simulator, initialiser=initialiser)

    def with_members(self, members: tuple[int, ...]) -> Self:
        """Return a copy that is trained only on the lenses of these source galaxies."""
        return replace(self, members=members)

    def restore(self, result: Result, *initialiser_results: Result) -> PosteriorEstimator:
        """Build the estimator from the results of `tasks`."""
        network = self.restore_network(result)
        if not self.initialiser:
            return PosteriorEstimator(network, preprocess_pixels)
        return PosteriorEstimator(network, self.initialiser.restore_extractor(*initialiser_results))

    def restore_extractor(self, result: Result) -> FitFeatureExtractor:
        """Build the feature extractor whose fits this network on pixels initialises."""
        return FitFeatureExtractor(self.restore_network(result), result["centre"], result["scale"])

    @property
    def _initialiser_tasks(self) -> tuple[Task, ...]:
        return self.initialiser.tasks if self.initialiser else ()


_make_training = partial(PosteriorTraining, seed=0, simulator=Hubble())
# Each profile's network on the residuals of smooth fits. That of `paper` reads pixels instead.
POSTERIOR_TRAININGS = {
    "quick": _make_training(
        Architecture(),
        TrainingConfig(epoch_count=1, batch_size=16),
        image_count=200,
        initialiser=_make_training(
            Architecture(widths=(8, 8, 8), block_counts=(0, 0, 0), hidden_width=32, patch_size=8),
            TrainingConfig(epoch_count=3, batch_size=16),
            image_count=400,
        ),
    ),
    "standard": _make_training(
        Architecture(),
        TrainingConfig(epoch_count=8, weight_decay=0.3),
        image_count=36_000,
        initialiser=_make_training(
            Architecture(widths=(16, 24, 32, 64), block_counts=(0, 0, 1, 1), patch_size=4),
            TrainingConfig(epoch_count=12, batch_size=64),
            image_count=24_000,
        ),
    ),
    "paper": _make_training(
        Architecture(
            widths=(64, 128, 256, 512), block_counts=(3, 4, 6, 3), hidden_width=512, patch_size=4
        ),
        TrainingConfig(epoch_count=50, batch_size=256, learning_rate=5e-4),
        image_count=5_000_000,
    ),
}


def _compute_batch(batch: HubbleBatch, *results: Result) -> dict[str, Any]:
    inputs, lenses = batch.simulate_inputs(range(*batch.index_range), *results)
    examples = posterior.make_examples(inputs, posterior.stack_parameters(lenses))
    return {**examples, "galaxy": lenses["galaxy"]}


def _check_batch(batch: HubbleBatch, _: Result, *results: Result) -> Array:
    start, _stop = batch.index_range
    inputs, _lenses = batch.simulate_inputs(range(start, start + 5), *results)
    # A median, since the result of a failed fit depends on the machine.
    return np.median(inputs.reshape(5, -1).mean(axis=1, dtype=float))


def _compute_estimator(
    training: PosteriorTraining, checkpoint: Result, *_: Result
) -> dict[str, Any]:
    network = training.restore_network(checkpoint)
    arrays = to_arrays(network) | {"losses": checkpoint["losses"]}
    if training.initialiser:
        return arrays
    images = training.simulator.simulate(_SCALING_IMAGE_COUNT, purpose="scaling")["images"]
    extractor = FitFeatureExtractor.from_images(images, network)
    return arrays | {"centre": extractor.centre, "scale": extractor.scale}


def compute_check_means(estimator: PosteriorEstimator, simulator: Hubble) -> Array:
    """Return the median over five fixed lenses of the standardised posterior means."""
    posteriors = estimator(simulator.simulate(5, purpose="probe")["images"])
    return np.median(posterior.standardise(posteriors.mean), axis=0)


def _check_estimator(training: PosteriorTraining, *results: Result) -> Array:
    return compute_check_means(training.restore(*results), training.simulator)


# A small problem for the algorithm checks.
CHECK_TRAINING = _make_training(
    Architecture(widths=(4,), block_counts=(0,), hidden_width=8, patch_size=32),
    TrainingConfig(epoch_count=2, batch_size=8, learning_rate=0.02),
    image_count=32,
)


def _check_training() -> Array:
    """Return the scaled losses of a small training on pixels."""
    shards = [_compute_batch(task.settings) for task in CHECK_TRAINING.data_tasks]
    return 100 * CHECK_TRAINING.train_in_memory(*shards)["losses"]


HUBBLE_BATCH = Stage(
    "hubble", 1, _compute_batch, _check_batch, tolerance=0.01, cpu_seconds=20, intermediate=True
)
POSTERIOR = Stage(
    "posterior",
    1,
    _compute_estimator,
    _check_estimator,
    tolerance=0.05,
    cpu_seconds=2,
    algorithm_check=_check_training,
)
