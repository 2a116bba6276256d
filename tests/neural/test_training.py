import weakref

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate
from scipy.special import expit

from lensutils.errors import ConvergenceError
from lensutils.mocks.surveys import Hubble, Lsst
from lensutils.neural import posterior, ratio
from lensutils.neural.networks import Architecture, ResNet, to_arrays
from lensutils.neural.population import RAW_TERMS, evaluate_basis
from lensutils.neural.posterior import PRIOR_MEAN, PRIOR_SIGMA, SIGMA_SUB_INDEX, GaussianPosteriors
from lensutils.neural.residuals import FEATURE_COUNT
from lensutils.neural.smooth_fit import LENS_PARAMETER_COUNT, fit_smooth_model
from lensutils.neural.training import Trainer, TrainingConfig
from lensutils.studies.estimators.posterior_training import (
    CHECK_TRAINING,
    POSTERIOR_TRAININGS,
    PosteriorTraining,
)
from lensutils.studies.estimators.training import EPOCH


def compute_squared_error(network, batch):
    return ((network(batch["x"]) - batch["y"]) ** 2).mean()


def create_small_trainer(scale=1.0):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2, 200, 8, 8, 1)).astype(np.float32)
    shards = [{"x": x, "y": scale * x[:, 2, 5]} for x in inputs]
    architecture = Architecture(widths=(8,), block_counts=(1,), hidden_width=16)
    network = ResNet(architecture, (8, 8, 1), 1, rng)
    config = TrainingConfig(epoch_count=6, batch_size=20, learning_rate=2e-2)
    return Trainer(network, compute_squared_error, config, shards)


def test_resumed_training_equals_uninterrupted_training():
    uninterrupted = create_small_trainer()
    losses = [uninterrupted.run_epoch(np.random.default_rng(epoch)) for epoch in range(6)]
    checkpoint = None
    for epoch in range(6):
        resumed = create_small_trainer()
        if checkpoint:
            resumed.resume(checkpoint)
        resumed.run_epoch(np.random.default_rng(epoch))
        checkpoint = resumed.get_checkpoint()
    for name, weights in to_arrays(uninterrupted.network).items():
        assert_array_equal(checkpoint[name], weights)
    assert losses[-1] < 0.2 * losses[0]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_convolution_matches_scipy_even_on_a_map_smaller_than_its_kernel(size):
    rng = np.random.default_rng(size)
    network = ResNet(Architecture(widths=(4,), block_counts=(1,)), (8, 8, 1), 1, rng)
    [(_merge, [block])] = network.stages
    x = rng.normal(size=(size, size, 4))
    kernel = np.reshape(block.first.weight, (3, 3, 4, 4))
    padded = np.pad(x, [(1, 1), (1, 1), (0, 0)])
    expected = np.dstack([correlate(padded, kernel[..., channel], "valid") for channel in range(4)])
    assert_allclose(block.first(x[None].astype(np.float32), 3)[0], expected, atol=1e-5)


def test_non_finite_loss_raises_convergence_error():
    with pytest.raises(ConvergenceError, match="diverged"):
        create_small_trainer(scale=np.nan).run_epoch(np.random.default_rng(0))


def test_alices_loss_matches_its_definition():
    """The expected score comes from finite differences."""
    rng = np.random.default_rng(0)
    batch = ratio.make_examples(Lsst().simulate(6), rng)
    coefficients = rng.normal(0, 0.3, (6, len(RAW_TERMS)))
    theta = batch["theta"].astype(float)
    label = batch["label"]
    probability = expit(np.einsum("nkt,nt->nk", evaluate_basis(theta, RAW_TERMS), coefficients))
    entropy = -label * np.log(probability) - (1 - label) * np.log(1 - probability)
    truth = theta[:, :1]
    change = evaluate_basis(truth + 1e-7 * np.eye(2), RAW_TERMS) - evaluate_basis(truth, RAW_TERMS)
    score = np.einsum("nkt,nt->nk", change, coefficients) / 1e-7
    score_error = (((score - batch["score"]) * [0.199, 1] / 12**0.5) ** 2).sum(axis=1).mean()
    expected = entropy[:, 0].mean() + entropy[:, 1:].mean() + ratio.SCORE_WEIGHT * score_error
    actual = ratio.compute_alices_loss(lambda _: jax.numpy.asarray(coefficients), batch)
    assert actual == pytest.approx(expected / 2, rel=1e-4)
    assert label[:, 0].min() > 0.5 > label[:, 1:].mean()


def test_corrected_loss_learns_the_posterior_of_the_broad_prior():
    """Data are Σ_sub plus noise as wide as its prior, so the posterior is N(data / 2, √½).

    Uncorrected, training on this proposal would give a mean of 0.9 for data of 1, and σ = 0.51.
    """
    rng = np.random.default_rng(0)
    count = 20_000
    proposal = GaussianPosteriors(PRIOR_MEAN + PRIOR_SIGMA * 0.85, PRIOR_SIGMA * 0.6)
    truth = rng.normal(proposal.mean, proposal.sigma, (count, 9))
    inputs = np.zeros((count, FEATURE_COUNT), np.float32)
    data = inputs[:, :9]
    data[:] = rng.normal(posterior.standardise(truth), [0.2] * 8 + [1])
    network = posterior.create_network(Architecture(hidden_width=16), rng)
    shards = [posterior.make_examples(inputs, truth, proposal)]
    config = TrainingConfig(epoch_count=8, batch_size=200, learning_rate=1e-2, weight_decay=0.0)
    trainer = Trainer(network, posterior.compute_corrected_loss, config, shards)
    for _ in range(config.epoch_count):
        trainer.run_epoch(rng)
    data[:, SIGMA_SUB_INDEX] = 1
    actual = posterior.predict_posteriors(trainer.network, inputs[:500])
    mean = posterior.standardise(actual.mean)[:, SIGMA_SUB_INDEX].mean()
    sigma = (actual.sigma / PRIOR_SIGMA)[:, SIGMA_SUB_INDEX].mean()
    assert mean == pytest.approx(0.5, abs=0.06)
    assert sigma == pytest.approx(0.5**0.5, abs=0.04)


def test_augmented_labels_match_the_transformed_image():
    """A fit that starts from wrong labels would move away from them."""
    simulator = Hubble().with_proposal([1.1, 2, 0.2, -0.1, 0.15, -0.1, 0.05, 0.08, 0], np.zeros(9))
    lens = simulator.simulate(1)
    rng = np.random.default_rng(0)
    batch = posterior.make_examples(lens["images"], posterior.stack_parameters(lens))
    for _ in range(25):
        augmented = posterior.augment_batch(batch, rng)
        truth = PRIOR_MEAN + PRIOR_SIGMA * augmented["truth"][0]
        fit = fit_smooth_model(augmented["inputs"][0], truth)
        assert_allclose(fit.lens, truth[:LENS_PARAMETER_COUNT], atol=0.02)


def test_epoch_holds_one_window_of_shards_and_uses_every_shard(monkeypatch):
    """Weak references count the shards that are still in memory whenever another is read."""
    references = []
    live_counts = []

    def read_shard():
        live_counts.append(sum(reference() is not None for reference in references))
        images = np.zeros((8, 128, 128), np.float16)
        references.append(weakref.ref(images))
        return posterior.make_examples(images, np.tile(PRIOR_MEAN, (8, 1)))

    monkeypatch.setattr(PosteriorTraining, "max_window_size", 2)
    checkpoint = EPOCH.compute((CHECK_TRAINING, 0), *6 * [read_shard])
    assert live_counts == [0, 1, 0, 1, 0, 1]
    step_counts = {int(value) for value in checkpoint.values() if value.dtype.kind == "i"}
    assert step_counts == {6}


def test_paper_trainings_hold_under_4_gb_of_images():
    training = POSTERIOR_TRAININGS["paper"]
    start, stop = training.data_tasks[0].settings.index_range
    assert EPOCH.streams_inputs
    assert training.max_window_size * (stop - start) * 128**2 * 2 < 4e9
