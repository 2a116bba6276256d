r"""One number that summarises the subhaloes' signal in a lens, and its simulated distribution.

The amplitudes $y_k$ have unit variance without subhaloes, which add the variance $f v_k$. They are
summarised as

$$t = \ln \sum_k v_k y_k^2 / (1 + 0.01 v_k)^2 .$$

Subhaloes leave little in the last modes, so any excess variance there divides the sum.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import iqr

from lensutils.physics.lens import Array

MODE_COUNT = 40
PIVOT_F_SUB = 0.01  # where the summary is most sensitive
_CONTROL_MODE_COUNT = 20  # the last modes, which measure the image's unmodelled power
_POISSON_COUNT = 4.0  # the strongest haloes in each step of f_sub; the others' sum is Gaussian
_BANDWIDTH = 0.12  # of the density's kernel, in interquartile ranges


class PowerStatistic:
    """The `signals` of a library of haloes, with shape (haloes, modes), and their summary.

    Each halo has one of `masses`, in Msun. Its expected count in `rates`, and the `mean` of the
    amplitudes, are per unit of f_sub. `noise_factor` converts rows of unit noise to amplitudes.
    """

    def __init__(
        self, signals: Array, rates: Array, masses: Array, mean: Array, noise_covariance: Array
    ) -> None:
        self.signals = signals
        self.rates = rates
        self.masses = masses
        self.mean = mean
        self.noise_factor = np.linalg.cholesky(noise_covariance).T
        self.variances = rates @ signals**2
        self._weights = self.variances / (1 + PIVOT_F_SUB * self.variances) ** 2
        is_control = np.arange(MODE_COUNT) >= MODE_COUNT - _CONTROL_MODE_COUNT
        self._control_weights = is_control / noise_covariance.diagonal() / _CONTROL_MODE_COUNT

    def compute_summary(self, amplitudes: Array) -> Array:
        """Return t for each row of `amplitudes`."""
        power = amplitudes**2
        return np.log(power @ self._weights / np.maximum(power @ self._control_weights, 1))

    def simulate_amplitudes(
        self, f_subs: ArrayLike, count: int, rng: np.random.Generator, rates: Array | None = None
    ) -> Iterator[Array]:
        """Yield `count` rows of amplitudes at each of the increasing `f_subs`.

        Each adds haloes to the previous rows, so that the distribution is smooth in f_sub. Other
        `rates` reweight the library, and rescale the mean signal with the total mass.
        """
        rates = self.rates if rates is None else rates
        mean = self.mean * (rates @ self.masses) / (self.rates @ self.masses)
        order = np.argsort(-(self.signals**2) @ self._weights)
        signals = self.signals[order]
        rates = rates[order]
        noise, gaussian = rng.standard_normal((2, count, MODE_COUNT))
        amplitudes = noise @ self.noise_factor
        for increment in np.diff(f_subs, prepend=0):
            counts = increment * rates
            split = np.searchsorted(counts.cumsum(), _POISSON_COUNT)
            indices = np.repeat(np.arange(split), rng.poisson(count * counts[:split]))
            entries = np.ones(indices.size), (rng.integers(count, size=indices.size), indices)
            strong = sparse.coo_array(entries, (count, len(signals))) @ signals
            variances, axes = np.linalg.eigh(signals[split:].T * counts[split:] @ signals[split:])
            weak = rng.permutation(gaussian) @ (axes * np.sqrt(variances.clip(0)) @ axes.T)
            offset = increment * mean - counts[:split] @ signals[:split]
            amplitudes = amplitudes + strong + weak + offset
            yield amplitudes


class SummaryDensity:
    """A kernel density estimate for each row of the `simulated` summaries."""

    def __init__(self, simulated: Array) -> None:
        self._simulated = simulated
        self._bandwidths = _BANDWIDTH * iqr(simulated, axis=-1)

    def __call__(self, summary: ArrayLike) -> Array:
        """Return the log density of one `summary` in each row, up to a common constant."""
        distances = abs(np.asarray(summary) - self._simulated) / self._bandwidths[..., None]
        nearest = distances.min(axis=-1)
        # The kernel is sech, whose exponential tails let no single lens exclude an f_sub.
        decay = np.exp(np.maximum(nearest[..., None] - distances, -300))
        kernels = decay / (1 + (decay * np.exp(-nearest[..., None])) ** 2)
        return np.log(kernels.sum(axis=-1) / self._bandwidths) - nearest
