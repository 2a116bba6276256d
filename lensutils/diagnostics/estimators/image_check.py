"""Refusing images that are plainly unlike a network's training simulations.

`Alarm` detects any small shift in a large catalogue. This test has tolerances instead, and works
for one image too. `benchmarks/image_check.py` measures its limits and its error rates.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lensutils.errors import InputError
from lensutils.physics.lens import Array

_BINNED_SIZE = 32
_MAD_TO_SIGMA = 1.4826
_IMAGES_PER_BATCH = 256
_MAX_Z_SCORE = 5  # of a catalogue's mean, beyond the tolerance
_IMAGES_PER_OUTLIER = 100  # a massive subhalo occasionally distorts a ring


class Limits(NamedTuple):
    """One image's range, the training mean and scatter, and the tolerance of a catalogue's mean."""

    low: float
    high: float
    mean: float
    std: float
    tolerance: float


_NO_RING = "Each image must show one lens's arcs, on the simulator's pixels, with no lens galaxy."
_OFF_CENTRE = "The lenses must be centred on the middle of the image, as the simulator's are."
# In the order of `measure_images`: the statistic, and the requirement that it tests.
STATISTICS = {
    "sky noise in electrons": "The images must be in electrons, at the simulator's depth.",
    "sky level in electrons": "The sky must be subtracted.",
    "log10 of the flux above 4σ": _NO_RING,
    "ring radius in pixels": _NO_RING,
    "ring width over radius": _NO_RING,
    "ring centre's x offset in pixels": _OFF_CENTRE,
    "ring centre's y offset in pixels": _OFF_CENTRE,
}
_FIRST_RING_INDEX = 3
TRAINING_LIMITS = {
    "nre": (
        Limits(370, 550, 457.5, 17, 25),
        Limits(-150, 60, -43, 14, 40),
        Limits(5.7, 7.3, 6.58, 0.11, 0.3),
        Limits(5.0, 11.0, 7.4, 0.8, 1.5),
        Limits(0.17, 0.41, 0.286, 0.024, 0.04),
        *2 * [Limits(-1.3, 1.3, 0, 0.16, 0.4)],
    ),
    "snpe": (
        Limits(7.2, 11.3, 8.55, 0.27, 0.5),
        Limits(-3, 30, 0.15, 1.2, 1.5),
        Limits(4.7, 7.4, 6.25, 0.26, 0.3),
        Limits(13, 52, 30.5, 3.7, 6),
        Limits(0.04, 0.46, 0.204, 0.045, 0.06),
        *2 * [Limits(-18, 18, 0, 4.2, 0.2)],
    ),
}


def check_training_distribution(images: np.ndarray, kind: str, indices: np.ndarray) -> None:
    """Raise `InputError` if the `images` at `indices` are unlike the simulations of `kind`."""
    batches = np.array_split(indices, -(-indices.size // _IMAGES_PER_BATCH))
    statistics = np.vstack([measure_images(images[batch]) for batch in batches])
    if failure := next(_find_problems(statistics, TRAINING_LIMITS[kind], indices), None):
        problem, requirement = failure
        raise InputError(
            f"{problem} {requirement} To measure the bias that such images cause, pass "
            "`check_images=False`. Unedited images from `simulate` pass with their `checksum`."
        )


def _find_problems(
    statistics: Array, all_limits: Sequence[Limits], indices: np.ndarray
) -> Iterator[tuple[str, str]]:
    """Yield each failed test and its requirement: single images' first, then the catalogue's."""
    count = len(statistics)
    columns = list(zip(STATISTICS, statistics.T, all_limits))
    for column, (name, values, limits) in enumerate(columns):
        outliers = np.flatnonzero(~((limits.low <= values) & (values <= limits.high)))
        if outliers.size > (count // _IMAGES_PER_OUTLIER if column >= _FIRST_RING_INDEX else 0):
            problem = (
                f"In image {indices[outliers[0]]}, the {name} is {values[outliers[0]]:,.2f}; "
                f"training images give {limits.low:g} to {limits.high:g}, and {outliers.size:,} of "
                f"these {count:,} do not."
            )
            yield problem, STATISTICS[name]
    for name, values, limits in columns:
        margin = limits.tolerance + _MAX_Z_SCORE * limits.std / count**0.5
        if count > 1 and abs(values.mean() - limits.mean) > margin:
            problem = (
                f"Over {count:,} images, the mean {name} is {values.mean():,.2f}; training "
                f"images give {limits.mean:g} ± {margin:.2g}."
            )
            yield problem, STATISTICS[name]


def measure_images(images: np.ndarray) -> Array:
    """Return the `STATISTICS` of each square image, whose size is a multiple of 32 pixels."""
    count, size, _ = images.shape
    edge = size // 8
    strips = [images[:, :edge], images[:, -edge:], images[..., :edge].mT, images[..., -edge:].mT]
    # A mixed second difference removes smooth light, and doubles the noise.
    differences = np.diff(np.diff(np.stack(strips, axis=1), axis=2), axis=3).reshape(count, -1)
    noise = _MAD_TO_SIGMA / 2 * np.median(np.abs(differences), axis=1)
    sky = np.quantile(_average_blocks(images, 8), 0.1, axis=1)  # the darkest blocks hold no arcs
    factor = size // _BINNED_SIZE
    light = _average_blocks(images, _BINNED_SIZE) - (sky + 4 * noise / factor)[:, None]
    light = factor**2 * np.maximum(light, 0) + 1e-9
    flux = light.sum(axis=1)

    # The algebraic circle fit: x² + y² is regressed on 2x, 2y and 1, weighted by the light.
    x, y = factor * (np.indices(2 * [_BINNED_SIZE])[::-1].reshape(2, -1) - (_BINNED_SIZE - 1) / 2)
    terms = np.column_stack([2 * x, 2 * y, np.ones(x.size), x**2 + y**2])
    products = (terms[:, :, None] * terms[:, None]).reshape(-1, 16)
    moments = (light @ products / flux[:, None]).reshape(-1, 4, 4)
    solution = (np.linalg.pinv(moments[:, :3, :3]) @ moments[:, :3, 3:])[..., 0]
    x0, y0, constant = solution.T
    squared_radius = np.maximum(constant + x0**2 + y0**2, 1e-6)
    variance = np.maximum(moments[:, 3, 3] - (solution * moments[:, 3, :3]).sum(axis=1), 0)
    width = variance**0.5 / (2 * squared_radius)
    return np.column_stack([noise, sky, np.log10(1 + flux), squared_radius**0.5, width, x0, y0])


def _average_blocks(images: np.ndarray, block_count: int) -> Array:
    """Return one row for each image, of its means in `block_count`² square blocks."""
    factor = images.shape[1] // block_count
    matrix = np.eye(block_count, dtype=np.float32).repeat(factor, axis=1) / factor
    return (matrix @ images @ matrix.T).reshape(len(images), -1).astype(float)
