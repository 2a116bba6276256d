"""Posterior samples, as `sbi` and other samplers give them."""

from typing import Any

import numpy as np

from lensutils.errors import InputError
from lensutils.physics.lens import Array

MIN_SAMPLES = 50
_SAMPLES_PER_BLOCK = 2**22


def summarise_samples(samples: np.ndarray) -> Array:
    """Return the mean, sigma, skewness and kurtosis of each row and of two random halves of it.

    The result has shape (4, number of rows, 3).
    """
    rng = np.random.default_rng(0)
    moments = []
    for block in np.array_split(samples, -(-samples.size // _SAMPLES_PER_BLOCK)):
        shuffled = rng.permuted(np.ascontiguousarray(block, float), axis=1)
        parts = [shuffled, *np.array_split(shuffled, 2, axis=1)]
        moments.append([_compute_moments(part) for part in parts])
    return np.concatenate(moments, axis=2).transpose(1, 2, 0)


def orient_samples(source: str, values: Any, lens_count: int) -> np.ndarray:
    """Return samples with one row for each lens, from either order of axes."""
    samples = np.asarray(values)
    shape = samples.shape
    if samples.ndim == 3 and 1 in shape:
        samples = samples.squeeze(shape.index(1))
    if samples.ndim == 3:
        raise InputError(
            f"In {source}, `samples` has shape {shape}, which holds several parameters. Keep the "
            "audited one, as in samples[..., 0]."
        )
    if samples.dtype.kind not in "iuf" or samples.ndim != 2 or lens_count not in samples.shape:
        raise InputError(
            f"In {source}, `samples` must be real numbers, with one axis for the {lens_count} "
            f"lenses and one for the samples, got {samples.dtype} of shape {shape}."
        )
    if samples.size < MIN_SAMPLES * lens_count:
        raise InputError(
            f"In {source}, `samples` has {samples.size // lens_count} samples for each lens; the "
            f"minimum is {MIN_SAMPLES}."
        )
    if len(set(samples.shape)) == 2:
        return samples if len(samples) == lens_count else samples.T
    # Means along the sample axis differ between lenses; along the lens axis they are only noise.
    by_row, by_column = (samples.mean(axis=axis, dtype=float) for axis in (1, 0))
    candidates = [(samples, by_row, by_column), (samples.T, by_column, by_row)]
    for oriented, means, other_means in candidates:
        is_sorted = (np.diff(means) >= 0).all()  # as the means of sorted samples are
        if not np.isfinite(means).all() or (means.std() > 3 * other_means.std() and not is_sorted):
            return oriented
    raise InputError(
        f"In {source}, `samples` has shape {shape}, and its values do not show which axis holds "
        "the lenses. Use a number of samples that differs from the number of lenses."
    )


def _compute_moments(samples: Array) -> list[Array]:
    mean = samples.mean(axis=1)
    sigma = samples.std(axis=1, ddof=1)
    u = (samples - mean[:, None]) / (sigma[:, None] + 1e-300)
    cubes = u * u * u
    return [mean, sigma, cubes.mean(axis=1), (cubes * u).mean(axis=1)]
