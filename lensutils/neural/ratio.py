"""The neural ratio estimator: its inputs, its ALICES loss, and its calibrated output."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import expit

from lensutils.mocks.surveys.lsst import Lsst
from lensutils.neural.calibration import Calibration
from lensutils.neural.networks import Architecture, ResNet
from lensutils.neural.population import PRIOR, RAW_TERMS, draw_prior, evaluate_basis
from lensutils.neural.training import Data, apply_batched, apply_dihedral
from lensutils.physics.filipp_subhaloes import Latents
from lensutils.physics.lens import Array

# For parameters in units of the prior's standard deviations. The joint score of a thousand
# subhaloes is mostly noise, which at the 2e-3 of Brehmer et al. slowed a short training.
SCORE_WEIGHT = 1e-4
_PRIOR_STD = np.ptp(PRIOR, axis=1).astype(np.float32) / 12**0.5
_CONTRAST_COUNT = 15  # draws from the prior at which each image's ratio is also evaluated
_CROP_SIZE = 32  # the central pixels, which contain the arcs


def crop_images(images: np.ndarray) -> np.ndarray:
    """Return the centre of each image, in units of the training images' sky noise."""
    centre = slice((images.shape[1] - _CROP_SIZE) // 2, (images.shape[1] + _CROP_SIZE) // 2)
    return (images[:, centre, centre] / Lsst().variance ** 0.5).astype(np.float16)


def make_examples(lenses: Data, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Build training data from simulated lenses. Each lens's first `theta` is its true one."""
    truth = np.column_stack([lenses["f_sub"], lenses["beta"]])[:, None]
    theta = np.concatenate([truth, draw_prior(rng, len(truth), _CONTRAST_COUNT)], axis=1)
    f_sub, beta = np.moveaxis(theta, -1, 0)
    latents = Latents(lenses["latents"])
    return {
        "images": crop_images(lenses["images"]),
        "theta": theta.astype(np.float32),
        "label": expit(latents.compute_log_ratio(f_sub, beta)).astype(np.float32),
        "score": latents.compute_score(*np.moveaxis(truth, -1, 0))[:, 0].astype(np.float32),
    }


def create_network(architecture: Architecture, rng: np.random.Generator) -> ResNet:
    """Create a network from the two channels of a crop to the coefficients of `RAW_TERMS`."""
    return ResNet(architecture, (_CROP_SIZE, _CROP_SIZE, 2), len(RAW_TERMS), rng)


def compute_raw_coefficients(network: ResNet, crops: Any) -> jax.Array:
    """Apply `network` to two channels: each crop, and a partly deconvolved copy."""
    crops = crops.astype(jnp.float32)
    deconvolved = _make_wiener_filter() @ crops @ _make_wiener_filter().T
    return network(jnp.stack([jnp.arcsinh(crops / 10) - 0.7, deconvolved / 30 - 0.3], axis=-1))


@cache
def _make_wiener_filter() -> np.ndarray:
    """Return the matrix that deconvolves the seeing along one axis."""
    camera = Lsst().camera
    pixels = np.arange(_CROP_SIZE)
    psf = 0.5 ** ((2 * camera.pixel_scale / camera.fwhm * (pixels - pixels[:, None])) ** 2)
    psf /= psf.sum(axis=1, keepdims=True)
    return np.linalg.solve(psf.T @ psf + 0.02 * np.eye(_CROP_SIZE), psf.T).astype(np.float32)


def compute_alices_loss(network: ResNet, batch: Data) -> jax.Array:
    """Return `compute_coefficient_loss` for the network's outputs."""
    return compute_coefficient_loss(compute_raw_coefficients(network, batch["images"]), batch)


def compute_coefficient_loss(coefficients: jax.Array, batch: Data) -> jax.Array:
    """Return the cross-entropy against the joint ratio's soft labels, plus the score's error.

    Half of the weight is on each image's true parameters, and half on those from the prior.
    """
    log_ratio = jnp.einsum("nt,nkt->nk", coefficients, evaluate_basis(batch["theta"], RAW_TERMS))
    entropy = optax.sigmoid_binary_cross_entropy(log_ratio, batch["label"])
    truth = batch["theta"][:, 0]
    score = jax.grad(lambda theta: (coefficients * evaluate_basis(theta, RAW_TERMS)).sum())(truth)
    error = (((score - batch["score"]) * _PRIOR_STD) ** 2).sum(axis=1)
    return (entropy[:, 0].mean() + entropy[:, 1:].mean() + SCORE_WEIGHT * error.mean()) / 2


def augment_batch(batch: Data, rng: np.random.Generator) -> Data:
    """Apply a random symmetry of the square to the images."""
    return {**batch, "images": apply_dihedral(batch["images"], int(rng.integers(8)))}


@dataclass(frozen=True)
class RatioEstimator:
    """A neural estimator of the likelihood ratio of (f_sub, β).

    Parameters
    ----------
    network : the trained network.
    calibration : the map from its outputs to calibrated coefficients.
    """

    network: ResNet
    calibration: Calibration

    def compute_coefficients(self, images: np.ndarray) -> Array:
        """Estimate the polynomial coefficients of each image's log ratio.

        Parameters
        ----------
        images : images of the `Lsst` simulator, of shape (n, 64, 64), in electrons.

        Returns
        -------
        One row for each image. `Grid.posteriors` takes the rows, or their sum.
        """
        crops = crop_images(images)
        return self.calibration(apply_batched(compute_raw_coefficients, self.network, crops))
