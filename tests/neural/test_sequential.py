from itertools import islice

import equinox as eqx
import numpy as np
from numpy.testing import assert_allclose

from lensutils.mocks.surveys import PARAMETERS, Hubble
from lensutils.neural import Architecture, PosteriorEstimator, TrainingConfig, posterior, refine
from lensutils.neural.training import Trainer


def run_two_rounds():
    """Refine an untrained network on pixels, which is the code path of the `paper` profile."""
    rng = np.random.default_rng(0)
    architecture = Architecture(widths=(8, 8), block_counts=(0, 1), hidden_width=16, patch_size=16)
    network = posterior.create_network(architecture, rng)
    lens = Hubble().with_proposal([1.3, 2, 0.2, -0.2, 0, 0, 0, 0, 0], np.zeros(9)).simulate(1)
    estimator = PosteriorEstimator(network, posterior.preprocess_pixels)
    config = TrainingConfig(epoch_count=10, batch_size=20, learning_rate=5e-3)
    rounds = refine(estimator, lens["images"][0], Hubble(), draws=200, schedule=config, rng=rng)
    return *islice(rounds, 2), posterior.stack_parameters(lens)


def test_round_increases_the_density_at_the_truth():
    first, second, truth = run_two_rounds()
    gain = second.compute_log_ratio(truth) - first.compute_log_ratio(truth)
    columns = [PARAMETERS.index(name) for name in ("einstein_radius", "x0", "y0")]
    assert gain[0, columns].sum() > 1


def test_round_that_increases_the_validation_loss_is_discarded(monkeypatch):
    def corrupt_output_bias(trainer, rng):
        trainer.network = eqx.tree_at(
            lambda network: network.head[-1].bias, trainer.network, replace_fn=lambda bias: bias + 2
        )

    monkeypatch.setattr(Trainer, "run_epoch", corrupt_output_bias)
    first, second, _ = run_two_rounds()
    assert_allclose(second.mean, first.mean)
