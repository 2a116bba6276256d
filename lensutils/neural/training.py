"""The training loop of every network, which JAX runs on a GPU if one is available."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax

from lensutils.core.settings import serialised_as
from lensutils.errors import ConvergenceError, InputError
from lensutils.neural.networks import from_arrays, to_arrays

Data = Mapping[str, np.ndarray]
Network = Any  # an Equinox module whose leaves are all arrays
Loss = Callable[[Network, Any], jax.Array]
# The bits of a symmetry of the square.
FLIP_X = 1
FLIP_Y = 2
TRANSPOSE = 4
_INFERENCE_BATCH_SIZE = 128
_WARMUP_DIVISOR = 20
_MAX_GRADIENT_NORM = 5.0


@serialised_as(
    "Schedule", epoch_count="epochs", batch_size="batch", learning_rate="rate", weight_decay="decay"
)
@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of training with the Muon optimiser.

    Parameters
    ----------
    epoch_count : the number of passes over the data.
    batch_size : the number of examples in each step.
    learning_rate : decays linearly to zero, with a warm-up over the first 5% of the steps.
    weight_decay : the decoupled weight decay, relative to the learning rate.
    """

    epoch_count: int
    batch_size: int = 128
    learning_rate: float = 2e-3
    weight_decay: float = 0.02


class Trainer:
    """A network and its optimiser's state, which `get_checkpoint` and `resume` preserve exactly.

    The `shards` of data are never concatenated. Each one's last incomplete batch is dropped.
    """

    def __init__(
        self, network: Network, loss: Loss, config: TrainingConfig, shards: Sequence[Data]
    ):
        self.network = network
        self._loss = loss
        self._shards = shards
        self._batch_size = config.batch_size
        sizes = [_count_examples(shard) for shard in shards]
        step_count = config.epoch_count * sum(size // config.batch_size for size in sizes)
        if not step_count:
            raise InputError(
                f"There are too few examples for one training step: {max(sizes, default=0)}, with "
                f"`batch_size={config.batch_size}` and `epoch_count={config.epoch_count}`."
            )
        self._optimiser = _make_optimiser(config.learning_rate, config.weight_decay, step_count)
        self._state = self._optimiser.init(network)

    def run_epoch(
        self,
        rng: np.random.Generator,
        augment: Callable[[Data, np.random.Generator], Data] = lambda batch, _: batch,
    ) -> float:
        """Make one pass over the data, and return its mean loss."""
        losses = []
        for batch in self._iterate_batches(rng):
            self.network, self._state, loss = _run_step(
                self.network, self._state, augment(batch, rng), self._loss, self._optimiser
            )
            losses.append(loss)
        if not np.isfinite(mean_loss := np.mean(losses)):
            raise ConvergenceError(f"Training diverged: the mean loss is {mean_loss}.")
        return float(mean_loss)

    def get_checkpoint(self) -> dict[str, np.ndarray]:
        """Return the weights and the optimiser's state."""
        return to_arrays(self.network) | to_arrays(self._state, "optimiser")

    def resume(self, checkpoint: Data) -> None:
        """Restore the state that `get_checkpoint` returned."""
        self.network = from_arrays(self.network, checkpoint)
        self._state = from_arrays(self._state, checkpoint, "optimiser")

    def _iterate_batches(self, rng: np.random.Generator) -> Iterator[Data]:
        batches = []
        for shard in self._shards:
            order = rng.permutation(_count_examples(shard))
            order = order[: order.size // self._batch_size * self._batch_size]
            batches += [(shard, rows) for rows in order.reshape(-1, self._batch_size)]
        for index in rng.permutation(len(batches)):
            shard, rows = batches[index]
            yield {name: values[rows] for name, values in shard.items()}


def apply_dihedral(images: np.ndarray, symmetry: int) -> np.ndarray:
    """Apply one of the square's eight symmetries: a sum of `FLIP_X`, `FLIP_Y` and `TRANSPOSE`."""
    images = images[:, :: -1 if symmetry & FLIP_Y else 1, :: -1 if symmetry & FLIP_X else 1]
    return np.ascontiguousarray(images.swapaxes(1, 2) if symmetry & TRANSPOSE else images)


def apply_batched(
    function: Callable[..., jax.Array], network: Network, inputs: np.ndarray
) -> np.ndarray:
    """Evaluate `function(network, inputs)` in padded batches, so that it is compiled once."""
    outputs = []
    for start in range(0, len(inputs), _INFERENCE_BATCH_SIZE):
        batch = inputs[start : start + _INFERENCE_BATCH_SIZE]
        padded = np.resize(batch, (_INFERENCE_BATCH_SIZE, *batch.shape[1:]))
        outputs.append(_apply_compiled(function, network, padded))
    return np.concatenate(outputs, dtype=float)[: len(inputs)]


def _count_examples(shard: Data) -> int:
    return len(next(iter(shard.values())))


@cache  # returns the same object, so that the step is compiled once
def _make_optimiser(rate: float, decay: float, step_count: int) -> optax.GradientTransformation:
    linear_decay = optax.linear_schedule(rate, 0, step_count)
    warmup_steps = step_count / _WARMUP_DIVISOR

    def compute_rate(step: Any) -> Any:
        return linear_decay(step) * jax.numpy.minimum((step + 1) / warmup_steps, 1)

    muon = optax.contrib.muon(compute_rate, weight_decay=decay, consistent_rms=0.2, ns_steps=3)
    return optax.chain(optax.clip_by_global_norm(_MAX_GRADIENT_NORM), muon)


@eqx.filter_jit
def _run_step(network: Network, state: Any, batch: Data, loss: Loss, optimiser: Any) -> tuple:
    value, gradient = jax.value_and_grad(loss)(network, batch)
    updates, state = optimiser.update(gradient, state, network)
    return optax.apply_updates(network, updates), state, value


@eqx.filter_jit
def _apply_compiled(function: Callable[..., jax.Array], network: Network, inputs: Any) -> jax.Array:
    return function(network, inputs)
