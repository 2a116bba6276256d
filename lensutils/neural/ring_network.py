"""A residual network of circular convolutions along an unrolled ring, and its training loss."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import silu
from numpy.random import Generator

from lensutils.core.settings import serialised_as
from lensutils.mocks.surveys.hubble import CAMERA, PARAMETERS
from lensutils.neural import polar, posterior
from lensutils.neural.networks import _Linear
from lensutils.neural.polar import ANGLES, HARMONICS, RADIAL, TANGENTIAL, filter_harmonics
from lensutils.neural.training import FLIP_X, FLIP_Y, TRANSPOSE, Data, apply_dihedral

CELL_SIZE = 4  # nodes of the camera along each side of a cell of the deflection map
_STRIDE = 2  # angles in each position of the network
_POSITION_COUNT = polar.ANGLE_COUNT // _STRIDE
_MIN_ANTIPODAL_DILATION = 4
_MOMENT_WIDTH = 8
_LABEL_BANDS = (3, 5), (5, 8), (8, 13), (13, 22)  # the host can imitate harmonics below 3
_LABEL_SCALE = 0.02  # arcsec, where the labels' arsinh turns logarithmic
_HOST_WEIGHT = 0.02  # the host's narrow posteriors would otherwise dominate the gradient


@serialised_as("RingArchitecture")
@dataclass(frozen=True)
class RingArchitecture:
    """A `RingNetwork` with `width` channels, and one block for each of the `dilations`.

    `high_pass_gain` multiplies a copy of the input without its low harmonics. `follows_ridge` is
    passed to `unroll_ring`.
    """

    width: int
    dilations: tuple[int, ...]
    high_pass_gain: float = 20.0
    follows_ridge: bool = True


class _GatedBlock(eqx.Module):
    """A residual block with a gated linear unit, initialised to the identity."""

    first: _Linear
    second: _Linear
    shifts: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, width: int, dilation: int, rng: Generator):
        # Opposite sides of the ring are images of the same part of the source.
        antipode = (_POSITION_COUNT // 2,) if dilation >= _MIN_ANTIPODAL_DILATION else ()
        self.shifts = -dilation, 0, dilation, *antipode
        hidden_width = 3 * width // 4
        self.first = _Linear(len(self.shifts) * width, 2 * hidden_width, rng, gain=1)
        self.second = _Linear(hidden_width, width, rng, gain=0)

    def __call__(self, x: jax.Array) -> jax.Array:
        normalised = _normalise_channels(x)
        taps = jnp.concatenate([jnp.roll(normalised, shift, 1) for shift in self.shifts], axis=-1)
        gate, value = jnp.split(self.first(taps), 2, axis=-1)
        return x + self.second(silu(gate) * value)


class RingNetwork(eqx.Module):
    """Maps the output of `unroll_images` to a mean and a log precision of each parameter."""

    input_layer: _Linear
    blocks: list[_GatedBlock]
    map_layer: _Linear
    power_layer: _Linear
    moment_layer: _Linear
    head: tuple[_Linear, _Linear, _Linear]
    architecture: RingArchitecture = eqx.field(static=True)

    def __init__(self, architecture: RingArchitecture, rng: Generator):
        width = architecture.width
        channel_count = 2 * polar.PROFILE_CHANNEL_COUNT + 2
        self.input_layer = _Linear(_STRIDE * channel_count, width, rng, gain=1)
        self.blocks = [_GatedBlock(width, dilation, rng) for dilation in architecture.dilations]
        self.map_layer = _Linear(width, 2 * len(_LABEL_BANDS), rng, gain=0)
        self.power_layer = _Linear(width, width, rng, gain=1)
        self.moment_layer = _Linear(width, _MOMENT_WIDTH, rng, gain=1)
        self.head = (
            _Linear(2 * width, width, rng, gain=1),
            _Linear(width + 5 * _MOMENT_WIDTH, 2 * (len(PARAMETERS) - 1), rng, gain=0),
            _Linear(width, 2, rng, gain=0),
        )
        self.architecture = architecture

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return self.compute_outputs(self.compute_features(inputs))

    def embed(self, inputs: jax.Array) -> jax.Array:
        """Return the activations of the last hidden layer."""
        return self._pool_features(self.compute_features(inputs))

    def compute_features(self, inputs: jax.Array) -> jax.Array:
        """Return the last block's activations, with shape (lens, position, channel)."""
        response = self.architecture.high_pass_gain * (1 - np.exp(-((HARMONICS / 8) ** 2) / 2))
        detail = filter_harmonics(inputs[..., : polar.PROFILE_CHANNEL_COUNT], response)
        x = jnp.concatenate([inputs, 3 * jnp.arcsinh(detail / 3)], axis=-1)
        x = self.input_layer(x.reshape(len(x), _POSITION_COUNT, -1))
        for block in self.blocks:
            x = block(x)
        return x

    def compute_outputs(self, features: jax.Array) -> jax.Array:
        """Read Σ_sub from averages over the ring, and the host also from harmonics 0 to 2."""
        _, host_layer, abundance_layer = self.head
        hidden = self._pool_features(features)
        phases = np.outer([0, 1, 2], ANGLES[::_STRIDE])
        basis = np.vstack([np.cos(phases), np.sin(phases[1:])]) * (1.4 / _POSITION_COUNT)
        moments = (basis @ self.moment_layer(features)).reshape(len(features), -1)
        host = host_layer(jnp.hstack([hidden, moments])).reshape(len(features), 2, -1)
        outputs = jnp.concatenate([host, abundance_layer(hidden)[..., None]], axis=-1)
        return outputs.reshape(len(features), -1)

    def _pool_features(self, features: jax.Array) -> jax.Array:
        normalised = _normalise_channels(features)
        log_power = jnp.log((self.power_layer(normalised) ** 2).mean(axis=1) + 1e-2)
        return silu(self.head[0](jnp.hstack([log_power, normalised.mean(axis=1)])))


def _normalise_channels(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt((x**2).mean(axis=-1, keepdims=True) + 0.1)


def augment_batch(batch: Data, rng: Generator, map_weight: float, noise_level: float) -> Data:
    """Apply a symmetry of the square, and draw noise of `noise_level` times the real level."""
    symmetry = int(rng.integers(8))
    signs = np.where([symmetry & FLIP_X, symmetry & FLIP_Y], -1, 1).astype(np.float32)
    deflection = apply_dihedral(batch["deflection"] * signs, symmetry)
    return {
        **posterior.apply_symmetry(batch, symmetry),
        "deflection": deflection[..., :: -1 if symmetry & TRANSPOSE else 1],
        # One draw serves the whole batch, since its rings fall on different pixels.
        "noise": noise_level * rng.standard_normal(batch["inputs"].shape[1:], np.float32),
        "map_weight": np.array(map_weight, np.float32),
    }


def add_noise(signal: Any, unit_noise: Any) -> jax.Array:
    """Return the noise-free images `signal` with the simulator's sky noise and shot noise."""
    signal = jnp.asarray(signal, jnp.float32)
    return signal + unit_noise * jnp.sqrt(polar.SKY_VARIANCE + signal.clip(0))


def compute_ring_loss(network: RingNetwork, batch: Any) -> jax.Array:
    """Sum the posterior's loss and that of the subhaloes' deflection along the ring."""
    unroll = partial(polar.unroll_ring, follows_ridge=network.architecture.follows_ridge)
    inputs, ridges = jax.vmap(unroll)(add_noise(batch["inputs"], batch["noise"]))
    features = network.compute_features(inputs)
    losses = posterior.compute_parameter_losses(network.compute_outputs(features), batch)
    labels = jax.vmap(make_deflection_labels)(batch["deflection"], ridges)
    map_loss = ((network.map_layer(features) - labels) ** 2).mean()
    host_loss = losses[: posterior.SIGMA_SUB_INDEX].sum()
    abundance_loss = losses[posterior.SIGMA_SUB_INDEX]
    return abundance_loss + _HOST_WEIGHT * host_loss + batch["map_weight"] * map_loss


def make_deflection_labels(deflection: jax.Array, ridge: jax.Array) -> jax.Array:
    """Return the radial and tangential `deflection` on `ridge`, in each of the harmonic bands."""
    size = len(deflection)
    cell_width = CELL_SIZE * np.ptp(CAMERA.node_grid[0, 0, :2]) / CAMERA.pixel_scale
    offsets = ridge.T[..., None] / cell_width - (np.arange(size) - (size - 1) / 2)
    x_weights, y_weights = (1 - jnp.abs(offsets)).clip(0)
    rows = polar.multiply_matrices(y_weights, deflection.reshape(size, -1)).reshape(-1, size, 2)
    vectors = (rows * x_weights[..., None]).sum(axis=1)
    components = (np.stack([RADIAL, TANGENTIAL], axis=1) * vectors[:, None]).sum(axis=-1)
    bands = []
    for low, high in _LABEL_BANDS:  # the square of the harmonic offsets the falling spectrum
        response = (low <= HARMONICS) * (high > HARMONICS) * HARMONICS**2 / np.sqrt(high - low)
        bands.append(filter_harmonics(components, response)[::_STRIDE])
    return jnp.arcsinh(jnp.hstack(bands) / _LABEL_SCALE)
