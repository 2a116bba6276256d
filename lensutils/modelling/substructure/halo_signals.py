"""The first-order signals of many single haloes, and the filters that capture most of them."""

from functools import cache

import numpy as np
from scipy.sparse.linalg import LinearOperator

from lensutils.core.jit import jit
from lensutils.modelling.substructure.linearised_fit import LinearisedFit
from lensutils.physics.lens import Array
from lensutils.physics.nfw import compute_mean_convergence
from lensutils.physics.subhaloes import Subhaloes

# The leading bits of a float32 index a table of squared radii from a halo, in scale radii.
_DROPPED_BITS = 18  # which leaves 32 entries for each factor of two
_FIRST_INDEX = (127 - 20) << (23 - _DROPPED_BITS)  # of 2⁻²⁰
_TABLE_INDICES = _FIRST_INDEX + np.arange(40 << (23 - _DROPPED_BITS), dtype=np.int32)
_SQUARED_RADII = (_TABLE_INDICES << _DROPPED_BITS).view(np.float32)


@cache
def _tabulate_profile(tau: float) -> np.ndarray:
    return compute_mean_convergence(_SQUARED_RADII.astype(float), tau).astype(np.float32)


@jit(nogil=True, fastmath={"contract"})
def _interpolate_deflection(
    dx: np.ndarray, dy: np.ndarray, scale_radius: float, table: np.ndarray
) -> None:
    """Multiply the offsets from a halo, in place, by its mean convergence from `table`."""
    scale = np.float32(scale_radius**-2)
    for ray in range(dx.size):
        squared_radius = (dx[ray] * dx[ray] + dy[ray] * dy[ray]) * scale
        squared_radius = min(max(squared_radius, _SQUARED_RADII[0]), _SQUARED_RADII[-2])
        bits = np.float32(squared_radius).view(np.int32)
        index = np.uintp((bits >> _DROPPED_BITS) - _FIRST_INDEX)
        fraction = np.float32(bits & (2**_DROPPED_BITS - 1)) * np.float32(0.5**_DROPPED_BITS)
        convergence = table[index] + fraction * (table[index + np.uintp(1)] - table[index])
        dx[ray] *= convergence
        dy[ray] *= convergence


def compute_halo_deflections(source: LinearisedFit, haloes: Subhaloes) -> LinearOperator:
    """Return the operator whose columns are the flattened deflections of `haloes`."""
    centres = np.array([haloes.x0, haloes.y0], np.float32).T[..., None]
    deflections = np.subtract(np.array([source.x, source.y], np.float32), centres, order="C")
    for row, kappa_s, radius, tau in zip(
        deflections, haloes.kappa_s, haloes.scale_radius, haloes.tau, strict=True
    ):
        table = _tabulate_profile(float(f"{tau:.2g}"))  # rounded, so that tables are reused
        _interpolate_deflection(*row, radius, np.float32(kappa_s) * table)
    matrix = deflections.reshape(len(haloes), -1)
    return LinearOperator(
        matrix.T.shape,
        None,
        matmat=lambda weights: matrix.T @ weights.astype(np.float32),
        rmatmat=lambda fields: (matrix @ fields.astype(np.float32)).astype(float),
        dtype=float,
    )


def compute_leading_modes(
    signals: LinearOperator,
    rates: Array,
    source: LinearisedFit,
    mode_count: int,
    rng: np.random.Generator,
) -> Array:
    """Return the filters in which `signals` of these `rates` vary most (subspace iteration)."""
    weighted = rng.standard_normal((rates.size, mode_count + 16))
    for _ in range(3):
        basis = source.make_filters(signals @ (np.sqrt(rates)[:, None] * weighted))
        weighted = np.sqrt(rates)[:, None] * (signals.T @ basis)
    return basis @ np.linalg.svd(weighted, full_matrices=False).Vh[:mode_count].T
