"""Sequential neural posterior estimation: further training on simulations near one target."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace

import equinox as eqx
import numpy as np

from lensutils.core.batching import split_ranges
from lensutils.mocks.surveys.hubble import Hubble
from lensutils.neural import posterior
from lensutils.neural.posterior import GaussianPosteriors, PosteriorEstimator
from lensutils.neural.training import Data, Trainer, TrainingConfig

_IMAGE_BATCH_SIZE = 250  # images in memory at once
_VALIDATION_FRACTION = 0.2
_MAX_VALIDATION_COUNT = 1000
_MAX_PROPOSAL_OFFSET = 5  # from the prior's mean, in its standard deviations
_compute_loss = eqx.filter_jit(posterior.compute_corrected_loss)


def refine(
    estimator: PosteriorEstimator,
    image: np.ndarray,
    simulator: Hubble,
    draws: int,
    schedule: TrainingConfig,
    rng: np.random.Generator,
) -> Iterator[GaussianPosteriors]:
    """Refine one image's posterior in sequential rounds.

    A round simulates from the current posterior and trains on all rounds so far. It keeps the
    epoch, or the unchanged network, with the lowest loss on a held-out fifth of its simulations.

    Parameters
    ----------
    estimator : the first-round estimator, which is not modified.
    image : the target, in electrons.
    simulator : the simulator of the training distribution.
    draws : the number of new simulations in each round.
    schedule : the training configuration of each round.
    rng : source of all random draws.

    Returns
    -------
    An infinite iterator over the posteriors of the first and of each further round.
    """
    network = estimator.network
    target = estimator.preprocess(image[None])
    validation_count = min(int(_VALIDATION_FRACTION * draws), _MAX_VALIDATION_COUNT)
    shards: list[Data] = []
    while True:
        current = replace(estimator, network=network)(image[None])
        yield current
        offset = posterior.standardise(current.mean).clip(
            -_MAX_PROPOSAL_OFFSET, _MAX_PROPOSAL_OFFSET
        )
        centre = posterior.PRIOR_MEAN + posterior.PRIOR_SIGMA * offset
        proposal = GaussianPosteriors(centre, current.sigma)
        proposal_simulator = simulator.with_proposal(proposal.mean, proposal.sigma)
        seed = int(rng.integers(2**62))
        # A round's inputs are in a temporary file, since 500,000 images take 16 GB.
        with tempfile.TemporaryFile() as file:
            inputs = np.memmap(file, target.dtype, "w+", shape=(draws, *target.shape[1:]))
        truths = []
        for start, stop in split_ranges(draws, _IMAGE_BATCH_SIZE):
            lenses = proposal_simulator.simulate(range(start, stop), seed, "round")
            inputs[start:stop] = estimator.preprocess(lenses["images"])
            truths.append(posterior.stack_parameters(lenses))
        examples = posterior.make_examples(np.asarray(inputs), np.vstack(truths), proposal)
        validation = {name: values[:validation_count] for name, values in examples.items()}
        shards.append({name: values[validation_count:] for name, values in examples.items()})
        trainer = Trainer(network, posterior.compute_corrected_loss, schedule, shards)
        best_loss = _compute_loss(network, validation)
        for _ in range(schedule.epoch_count):
            trainer.run_epoch(rng)
            if (loss := _compute_loss(trainer.network, validation)) < best_loss:
                network = trainer.network
                best_loss = loss
