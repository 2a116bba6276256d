"""Training as tasks: batches of simulations, then one checkpoint for each epoch.

Both are intermediate results in _build/cache. A killed training resumes from its last whole epoch.
An epoch reads its shards in windows, so that its memory does not grow with the training set.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.neural.networks import Architecture, ResNet, from_arrays
from lensutils.neural.training import Data, Network, Trainer, TrainingConfig
from lensutils.workflow.tasks import Result, Stage, Task


@serialised_as("Training", config="schedule")
@dataclass(frozen=True)
class Training(ABC):
    """One network's training. `seed` determines its initial weights and the order of its data."""

    architecture: Any  # the layers that `create_network` builds
    config: TrainingConfig
    seed: int
    max_window_size: ClassVar[float] = math.inf  # the number of shards in memory at once

    @property
    @abstractmethod
    def data_tasks(self) -> tuple[Task, ...]:
        """The tasks that simulate the shards of training data."""

    @abstractmethod
    def create_network(self, rng: np.random.Generator) -> Network:
        """Return an untrained network."""

    @abstractmethod
    def create_trainer(self, network: Network, shards: tuple[Result, ...]) -> Trainer:
        """Return a trainer with this estimator's loss."""

    @abstractmethod
    def augment_batch(self, batch: Data, rng: np.random.Generator) -> Data:
        """Return the batch after data augmentation."""

    def get_augmentation(self, progress: float) -> Callable[[Data, np.random.Generator], Data]:
        """Return the augmentation to apply after the fraction `progress` of the training."""
        return self.augment_batch

    @property
    def epoch_tasks(self) -> tuple[Task, ...]:
        """The tasks of the checkpoints, each of which depends on the previous one."""
        tasks: tuple[Task, ...] = ()
        data_tasks = self.data_tasks
        for index in range(self.config.epoch_count):
            name = f"epoch {index + 1} of network {self.seed}"
            tasks += (Task(EPOCH, name, (self, index), (*tasks[-1:], *data_tasks)),)
        return tasks

    @property
    def last_epoch_task(self) -> Task:
        """The task of the final checkpoint."""
        return self.epoch_tasks[-1]

    def restore_network(self, result: Result) -> Network:
        """Return the network of a checkpoint or of a stored estimator."""
        return from_arrays(self.create_network(np.random.default_rng(0)), result)

    def train_in_memory(self, *shards: Result) -> Result:
        """Run every epoch without storing checkpoints, and return the last checkpoint."""
        previous: tuple[Result, ...] = ()
        for index in range(self.config.epoch_count):
            readers = [result.copy for result in (*previous, *shards)]
            previous = (_compute_epoch((self, index), *readers),)
        return previous[0]


def _initialise_network(training: Training) -> Network:
    return training.create_network(make_rng(training.seed, "network", "weights"))


def _compute_epoch(settings: tuple[Training, int], *readers: Callable[[], Result]) -> Result:
    """Run one epoch. For all but the first, `readers` starts with the previous checkpoint's."""
    training, index = settings
    checkpoint = readers[0]() if index else {}
    losses = checkpoint.get("losses", np.empty(0))
    shard_readers = readers[1:] if index else readers
    window_count = max(1, math.ceil(len(shard_readers) / training.max_window_size))
    # Each window is one epoch of the trainer, whose learning rate decays over all of them.
    config = replace(training.config, epoch_count=training.config.epoch_count * window_count)
    create_trainer = replace(training, config=config).create_trainer
    network = _initialise_network(training)
    rng = make_rng(training.seed, f"epoch {index}", "order")
    window_losses = []
    for start in range(window_count):
        window = shard_readers[start::window_count]
        trainer = create_trainer(network, tuple(read() for read in window))
        if checkpoint:
            trainer.resume(checkpoint)
        progress = (index * window_count + start) / config.epoch_count
        window_losses.append(trainer.run_epoch(rng, training.get_augmentation(progress)))
        checkpoint = trainer.get_checkpoint()
        del trainer  # frees this window's shards before the next are read
    return checkpoint | {"losses": np.r_[losses, np.mean(window_losses)]}


def _check_epoch(settings: tuple[Training, int], _: Result) -> float:
    training, _index = settings
    hidden_layer, *_layers = _initialise_network(training).head
    return float(hidden_layer.weight.sum())


def _compute_squared_error(network: ResNet, batch: Any) -> Any:
    return ((network(batch["x"]) - batch["y"]) ** 2).mean()


def check_trainer() -> np.ndarray:
    """Return the losses, in per cent, of three epochs of a small regression."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(64, 4)).astype(np.float32)
    network = ResNet(Architecture(hidden_width=8), (4,), 4, rng)
    config = TrainingConfig(epoch_count=3, batch_size=8, learning_rate=0.05)
    trainer = Trainer(network, _compute_squared_error, config, [{"x": x, "y": np.sin(x)}])
    return 100 * np.array([trainer.run_epoch(rng) for _ in range(config.epoch_count)])


EPOCH = Stage(
    "epoch",
    1,
    _compute_epoch,
    _check_epoch,
    tolerance=1e-3,
    cpu_seconds=40,
    intermediate=True,
    algorithm_check=check_trainer,
    streams_inputs=True,
)
