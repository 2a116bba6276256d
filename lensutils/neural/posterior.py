"""The neural posterior estimator: an independent Gaussian for each of the `PARAMETERS`.

Inside the networks every parameter is standardised, so that its training prior is N(0, 1).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from lensutils.mocks.surveys.hubble import CAMERA, PARAMETERS, Hubble
from lensutils.neural.networks import Architecture, ResNet
from lensutils.neural.residuals import FEATURE_COUNT, extract_features
from lensutils.neural.smooth_fit import LENS_PARAMETER_COUNT, fit_smooth_model
from lensutils.neural.training import (
    FLIP_X,
    FLIP_Y,
    TRANSPOSE,
    Data,
    Network,
    apply_batched,
    apply_dihedral,
)
from lensutils.physics.lens import Array

_PRIORS = [getattr(Hubble, name) for name in PARAMETERS]
PRIOR_MEAN, PRIOR_SIGMA = np.array([(prior.mean, prior.sigma) for prior in _PRIORS]).T
SIGMA_SUB_INDEX = -1  # in `PARAMETERS`, and in stored results that keep only the last ones
_IS_FITTED = np.arange(len(PARAMETERS)) < LENS_PARAMETER_COUNT
_MAX_LOG_EXCESS = 14
_NEGATED_PARAMETERS = {
    FLIP_X: ("x0", "e2", "shear2"),
    FLIP_Y: ("y0", "e2", "shear2"),
    TRANSPOSE: ("e1", "shear1"),
}


@dataclass(frozen=True, eq=False)
class GaussianPosteriors:
    """Independent Gaussian posteriors, with a row for each lens and a column for each parameter.

    Parameters
    ----------
    mean, sigma : the means and standard deviations of the `PARAMETERS`, in the units of `Hubble`.
    """

    mean: Array
    sigma: Array

    def compute_log_ratio(self, truth: Array) -> Array:
        """Evaluate the logarithm of the posterior density over the prior density.

        Parameters
        ----------
        truth : values of the `PARAMETERS`, with the shape and units of `mean`.

        Returns
        -------
        The log ratio of each lens and parameter.
        """
        loss = ((truth - self.mean) / self.sigma) ** 2 / 2 + np.log(self.sigma / PRIOR_SIGMA)
        return standardise(truth) ** 2 / 2 - loss


def standardise(values: Array) -> Array:
    """Transform values of the `PARAMETERS` so that their training prior is N(0, 1)."""
    return (values - PRIOR_MEAN) / PRIOR_SIGMA


def stack_parameters(lenses: Data) -> Array:
    """Return the true `PARAMETERS` of simulated lenses, one row for each."""
    return np.column_stack([lenses[name] for name in PARAMETERS])


def preprocess_pixels(images: np.ndarray) -> np.ndarray:
    """Apply an arsinh stretch to each image, and normalise it by its brightest pixel."""
    stretched = np.arcsinh(images / np.float32(10 * Hubble().variance ** 0.5))
    return (4 * stretched / (stretched.max(axis=(1, 2), keepdims=True) + 1)).astype(np.float16)


@dataclass(frozen=True, eq=False)
class FitFeatureExtractor:
    """Maps images to standardised features of smooth fits, started by a network on pixels."""

    initialiser: ResNet
    centre: Array
    scale: Array

    @classmethod
    def from_images(cls, images: np.ndarray, initialiser: ResNet) -> Self:
        """Standardise the lens parameters by their prior, and the other features on `images`."""
        unscaled = cls(initialiser, np.zeros(FEATURE_COUNT), np.ones(FEATURE_COUNT))
        features = unscaled(images)[:, LENS_PARAMETER_COUNT:]
        centre = np.r_[PRIOR_MEAN[_IS_FITTED], features.mean(axis=0)]
        scale = np.r_[PRIOR_SIGMA[_IS_FITTED], features.std(axis=0)]
        return cls(initialiser, centre, scale)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        starts = predict_posteriors(self.initialiser, preprocess_pixels(images)).mean
        features = np.array([extract_features(f) for f in map(fit_smooth_model, images, starts)])
        return ((features - self.centre) / self.scale).astype(np.float32)


@dataclass(frozen=True)
class PosteriorEstimator:
    """A callable that maps images of the `Hubble` simulator, in electrons, to their posteriors.

    Parameters
    ----------
    network : the trained network.
    preprocess : maps images to its inputs, which are pixels or the features of smooth fits.
    calibrate : optionally maps the network's posteriors to calibrated ones.
    """

    network: Network
    preprocess: Callable[[np.ndarray], np.ndarray]
    calibrate: Callable[[GaussianPosteriors], GaussianPosteriors] | None = None

    def __call__(self, images: np.ndarray) -> GaussianPosteriors:
        posteriors = predict_posteriors(self.network, self.preprocess(images))
        return self.calibrate(posteriors) if self.calibrate else posteriors


def create_network(architecture: Architecture, rng: np.random.Generator) -> ResNet:
    """Create a network on pixels if `architecture` has stages, and on a fit's features if not."""
    shape = (CAMERA.pixel_count, CAMERA.pixel_count, 1) if architecture.widths else (FEATURE_COUNT,)
    return ResNet(architecture, shape, 2 * len(PARAMETERS), rng)


def predict_posteriors(network: Network, inputs: np.ndarray) -> GaussianPosteriors:
    """Apply `network` to preprocessed inputs."""
    mean, log_excess = np.hsplit(apply_batched(_compute_outputs, network, inputs), 2)
    # The posterior is never wider than the prior, so that eq. 9 converges.
    sigma = PRIOR_SIGMA / np.sqrt(1 + np.exp(log_excess.clip(max=_MAX_LOG_EXCESS)))
    return GaussianPosteriors(PRIOR_MEAN + PRIOR_SIGMA * mean, sigma)


def to_network_input(network: Network, inputs: Any) -> jax.Array:
    """Convert to float32; for a `ResNet` on pixels, also centre them and add a channel axis."""
    inputs = inputs.astype(jnp.float32)
    return inputs[..., None] - 0.3 if isinstance(network, ResNet) and network.stages else inputs


def _compute_outputs(network: Network, inputs: Any) -> jax.Array:
    """Return the means, then the logarithms of the precisions in excess of the prior's."""
    inputs = to_network_input(network, inputs)
    mean, log_excess = jnp.split(network(inputs), 2, axis=1)
    if inputs.ndim == 2:  # a fit's values need only a correction
        mean = jnp.where(_IS_FITTED, inputs[:, : len(PARAMETERS)] + 0.1 * mean, mean)
        log_excess += 3 * _IS_FITTED
    return jnp.hstack([mean, log_excess])


def make_examples(
    inputs: np.ndarray, truth: Array, proposal: GaussianPosteriors | None = None
) -> Data:
    """Build training data whose `truth` was drawn from `proposal`, by default from the prior."""
    proposal = proposal or GaussianPosteriors(PRIOR_MEAN, PRIOR_SIGMA)
    precision = np.broadcast_to((PRIOR_SIGMA / proposal.sigma) ** 2, truth.shape)
    return {
        "inputs": inputs,
        "truth": standardise(truth).astype(np.float32),
        # The proposal's natural parameters: its precision, and that times its mean.
        "precision": precision.astype(np.float32),
        "pull": (precision * standardise(proposal.mean)).astype(np.float32),
    }


def compute_corrected_loss(network: Network, batch: Data) -> jax.Array:
    """Return −ln of network × proposal / prior, normalised, so that the network keeps the prior."""
    return compute_parameter_losses(_compute_outputs(network, batch["inputs"]), batch).sum()


def compute_parameter_losses(outputs: jax.Array, batch: Data) -> jax.Array:
    """Return each parameter's term of `compute_corrected_loss`, given a network's `outputs`."""
    mean, log_excess = jnp.split(outputs, 2, axis=1)
    excess_precision = jnp.exp(jnp.minimum(log_excess, _MAX_LOG_EXCESS))
    precision = excess_precision + batch["precision"]
    centre = ((1 + excess_precision) * mean + batch["pull"]) / precision
    return (precision * (batch["truth"] - centre) ** 2 - jnp.log(precision)).mean(axis=0) / 2


def augment_batch(batch: Data, rng: np.random.Generator) -> Data:
    """Apply a random symmetry of the square to images from the prior, and to their labels."""
    return apply_symmetry(batch, int(rng.integers(8)))


def apply_symmetry(batch: Data, symmetry: int) -> Data:
    """Transform the images and the parameters by one of the symmetries of `apply_dihedral`."""
    truth = batch["truth"].copy()
    for flag, names in _NEGATED_PARAMETERS.items():
        if symmetry & flag:
            truth[:, [PARAMETERS.index(name) for name in names]] *= -1
    if symmetry & TRANSPOSE:
        centre_columns = [PARAMETERS.index("x0"), PARAMETERS.index("y0")]
        truth[:, centre_columns] = truth[:, centre_columns[::-1]]
    return {**batch, "inputs": apply_dihedral(batch["inputs"], symmetry), "truth": truth}
