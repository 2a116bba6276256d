"""Batched residual networks in float32, whose weights are all matrices, as Muon requires."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import silu
from numpy.random import Generator

from lensutils.core.settings import serialised_as

Tree = TypeVar("Tree")


@serialised_as("Architecture", block_counts="blocks", hidden_width="hidden", patch_size="patch")
@dataclass(frozen=True)
class Architecture:
    """The layers of a residual network: downsampling stages, then a fully connected head.

    Parameters
    ----------
    widths : the number of channels of each stage. Without stages, the input is a vector.
    block_counts : the number of residual blocks of each stage.
    hidden_width : the number of units of the head.
    patch_size : the first stage's downsampling factor; that of later stages is 2.
    """

    widths: tuple[int, ...] = ()
    block_counts: tuple[int, ...] = ()
    hidden_width: int = 128
    patch_size: int = 2


class _Linear(eqx.Module):
    """A dense layer, or a convolution if it is called with a `kernel_size` above 1."""

    weight: jax.Array
    bias: jax.Array

    def __init__(self, input_count: int, output_count: int, rng: Generator, gain: float = 1.4):
        weight = rng.normal(0, gain / input_count**0.5, (input_count, output_count))
        self.weight = jax.device_put(weight.astype(np.float32))
        self.bias = jax.device_put(np.zeros(output_count, np.float32))

    def __call__(self, x: jax.Array, kernel_size: int = 1) -> jax.Array:
        if kernel_size == 1:
            return x @ self.weight + self.bias
        if (size := x.shape[1]) < kernel_size:  # XLA's convolution is then 100 times slower
            padding = kernel_size // 2, kernel_size // 2
            padded = jnp.pad(x, [(0, 0), padding, padding, (0, 0)])
            offsets = np.ndindex(kernel_size, kernel_size)
            shifted = [padded[:, i : i + size, j : j + size] for i, j in offsets]
            return self(jnp.concatenate(shifted, axis=-1))
        kernel = self.weight.reshape(kernel_size, kernel_size, x.shape[-1], -1)
        layout = "NHWC", "HWIO", "NHWC"
        convolved = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layout)
        return convolved + self.bias


class _Block(eqx.Module):
    """A residual block, initialised to the identity so that it needs no batch normalisation."""

    first: _Linear
    second: _Linear
    kernel_size: int = eqx.field(static=True)

    def __init__(self, width: int, kernel_size: int, rng: Generator):
        self.first = _Linear(kernel_size**2 * width, width, rng)
        self.second = _Linear(kernel_size**2 * width, width, rng, gain=0)
        self.kernel_size = kernel_size

    def __call__(self, x: jax.Array) -> jax.Array:
        return x + self.second(silu(self.first(silu(x), self.kernel_size)), self.kernel_size)


class ResNet(eqx.Module):
    """Maps images of shape (n, size, size, channels), or n vectors, to shape (n, output_count)."""

    # Stored weights are numbered in the order of these fields, and of those of the layers.
    stages: list[tuple[_Linear, list[_Block]]]
    head: tuple[_Linear, _Block, _Linear]
    patch_sizes: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        architecture: Architecture,
        input_shape: tuple[int, ...],
        output_count: int,
        rng: Generator,
    ):
        widths = architecture.widths
        self.patch_sizes = tuple(2 if i else architecture.patch_size for i in range(len(widths)))
        self.stages = []
        size = input_shape[0] if widths else 1
        channel_count = input_shape[-1]
        stages = zip(self.patch_sizes, widths, architecture.block_counts, strict=True)
        for patch_size, width, block_count in stages:
            merge = _Linear(patch_size**2 * channel_count, width, rng)
            self.stages.append((merge, [_Block(width, 3, rng) for _ in range(block_count)]))
            size //= patch_size
            channel_count = width
        hidden_layer = _Linear(size**2 * channel_count, architecture.hidden_width, rng)
        output_layer = _Linear(architecture.hidden_width, output_count, rng, gain=0)
        self.head = hidden_layer, _Block(architecture.hidden_width, 1, rng), output_layer

    def __call__(self, x: jax.Array) -> jax.Array:
        *_, output_layer = self.head
        return output_layer(self.embed(x))

    def embed(self, x: jax.Array) -> jax.Array:
        """Return the activations of the last hidden layer."""
        for patch_size, (merge, blocks) in zip(self.patch_sizes, self.stages, strict=True):
            size = x.shape[1] // patch_size
            x = x.reshape(len(x), size, patch_size, size, -1).swapaxes(2, 3)
            x = merge(x.reshape(len(x), size, size, -1))
            for block in blocks:
                x = block(x)
            x = silu(x)
        hidden_layer, block, _ = self.head
        return silu(block(hidden_layer(x.reshape(len(x), -1))))


def to_arrays(tree: Any, prefix: str = "weights") -> dict[str, np.ndarray]:
    """Flatten a network or an optimiser's state into named arrays."""
    return {f"{prefix}/{i}": np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(tree))}


def from_arrays(template: Tree, arrays: Mapping[str, np.ndarray], prefix: str = "weights") -> Tree:
    """Invert `to_arrays`, with the tree structure of `template`."""
    leaves, structure = jax.tree.flatten(template)
    stored = [jax.device_put(arrays[f"{prefix}/{i}"]) for i in range(len(leaves))]
    return jax.tree.unflatten(structure, stored)
