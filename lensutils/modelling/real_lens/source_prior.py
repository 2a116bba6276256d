"""Gaussian priors on a square of spline coefficients c, with their scales set by the evidence.

Each function takes the data's equations, as the lower triangle of B W Bᵀ and B W d, and a rough
`amplitude` for each coefficient. The fits use the fixed-point conditions of MacKay (1992).
"""

from dataclasses import dataclass, replace
from functools import cache
from math import isqrt

import numpy as np
from scipy import linalg, ndimage, sparse
from scipy.linalg import blas, lapack

from lensutils.physics.lens import Array

_STRENGTH_TOLERANCE = 0.02  # in ln λ
_LOCAL_ITERATIONS = 5
_WARM_ITERATIONS = 2  # from the strengths of fewer splines
_LOCAL_OCCAM_PENALTY = 15.0  # in ln E; on faint mocks, local strengths gain about 5 regardless
_ENVELOPE_WIDTHS = np.array([0.5, 1, 2, 4, 8])  # in the whitened coordinates
_LOCAL_WIDTH = 1 / 16  # of the square's side; the curvature's variance is averaged over this σ


@dataclass(frozen=True, eq=False)
class SourcePrior:
    """The prior's `precision` H, with the posterior's effective parameter count and variances."""

    precision: Array
    log_determinant: float
    parameter_count: float
    variances: Array
    local_strengths: Array | None = None


def fit_global_prior(normal: Array, projections: Array, amplitude: Array) -> SourcePrior:
    """Penalise the gradient and the curvature of c / `amplitude`, with one strength λ.

    With so little freedom, a wrong lens cannot explain an image by a contrived source.
    """
    stencil, log_determinant = _make_stencil(isqrt(amplitude.size))
    penalty = stencil / np.outer(amplitude, amplitude)
    step = 0.0
    previous = 0.0
    strength = 1.0
    for _ in range(30):  # the secant method, for λ cᵀHc = the effective parameter count
        strength *= np.exp(step)
        coefficients, covariance = _solve_posterior(normal + strength * penalty, projections)
        count = 2 * np.vdot(covariance, normal) - covariance.diagonal() @ normal.diagonal()
        roughness = strength * coefficients @ penalty @ coefficients
        excess = np.log(max(count, 1e-30) / max(roughness, 1e-30))
        slope = np.clip((previous - excess) / step, 0.1, 2) if step else 0.7
        step = np.clip(excess / slope, -4, 4)
        previous = excess
        if abs(step) < _STRENGTH_TOLERANCE or (count < 1 and step > 0):
            break
    log_determinant += np.log(strength / amplitude**2).sum()
    return SourcePrior(strength * penalty, log_determinant, count, covariance.diagonal())


def fit_local_prior(
    normal: Array, projections: Array, amplitude: Array, start: Array | None = None
) -> SourcePrior:
    """Penalise the curvature of c, with a strength that varies smoothly across the source.

    Real galaxies have cusps, and knots in their faint parts. A prior that smooths those away biases
    the slope and the PSF's width, which then have to compensate. `start` has the strengths of
    fewer splines on the same support.
    """
    size = isqrt(amplitude.size)
    laplacian = _make_laplacian(size)

    def smooth_values(values: Array) -> Array:
        """Add a constant too, so that the strength stays as it is where there are no data."""
        smoothed = ndimage.gaussian_filter(values.reshape(size, size), _LOCAL_WIDTH * size)
        return smoothed.ravel() + 0.01

    def build_precision(strengths: Array) -> Array:
        return (laplacian * strengths @ laplacian).toarray()

    strengths = amplitude**-2.0
    if start is not None:
        ratio = size / len(start)
        strengths = ratio**2 * np.exp(ndimage.zoom(np.log(start), ratio, order=1)).ravel()
    for _ in range(_LOCAL_ITERATIONS if start is None else _WARM_ITERATIONS):
        coefficients, covariance = _solve_posterior(
            normal + build_precision(strengths), projections
        )
        variances = covariance.diagonal()
        curvature_variances = 2 * (laplacian * (laplacian @ covariance)).sum(axis=1)
        curvature_variances -= laplacian**2 @ variances  # `covariance` is one triangle
        counts = (1 - strengths * curvature_variances).clip(0)
        roughness = strengths * (laplacian @ coefficients) ** 2
        strengths = strengths * smooth_values(counts) / smooth_values(roughness)
    eigenvalues = 2.05 - 2 * np.cos(np.pi * np.arange(1, size + 1) / (size + 1))
    log_determinant = np.log(strengths).sum() + 2 * np.log(eigenvalues + eigenvalues[:, None]).sum()
    precision = build_precision(strengths)
    return SourcePrior(
        precision, log_determinant, counts.sum(), variances, strengths.reshape(size, -1)
    )


def select_prior(
    normal: Array, projections: Array, amplitude: Array, coarse: SourcePrior | None = None
) -> SourcePrior:
    """Return the local prior if the data justify its many strengths, or else the global one.

    On faint arcs, local strengths fit the noise, and hold the lens where they were fitted. A
    `coarse` prior, of fewer splines, decides the kind and is the start, which is much faster.
    """

    def compute_log_evidence(prior: SourcePrior) -> float:
        factor = factorise_matrix(normal + prior.precision)
        explained = projections @ lapack.dpotrs(factor.T, projections)[0]
        return (explained + prior.log_determinant) / 2 - np.log(factor.diagonal()).sum()

    if coarse and coarse.local_strengths is None:
        return fit_global_prior(normal, projections, amplitude)
    local = fit_local_prior(
        normal, projections, amplitude, coarse.local_strengths if coarse else None
    )
    local = replace(local, log_determinant=local.log_determinant - 2 * _LOCAL_OCCAM_PENALTY)
    if coarse:
        return local
    return max(local, fit_global_prior(normal, projections, amplitude), key=compute_log_evidence)


def fit_envelope_prior(
    normal: Array, projections: Array, amplitude: Array, positions: Array, is_local: bool
) -> SourcePrior:
    """Add concentric Gaussians of free amplitude, the envelope, to the local or the global prior.

    A prior of zero mean shrinks a galaxy's faint wings. The lens light then absorbs them, and the
    slope is biased low. `positions` has each spline's whitened coordinate along one axis.
    """
    squared_radii = (positions**2 + positions[:, None] ** 2).reshape(-1, 1)
    envelope = amplitude.max() * np.exp(-squared_radii / (2 * _ENVELOPE_WIDTHS**2))
    envelope /= np.maximum(_ENVELOPE_WIDTHS, 1) ** 1.5
    identity = np.eye(_ENVELOPE_WIDTHS.size)
    overlaps = blas.dsymm(1.0, normal.T, envelope)
    covariance = np.linalg.inv(identity + envelope.T @ overlaps)
    absorbed = overlaps @ covariance
    reduced = np.tril(normal - absorbed @ overlaps.T)
    unexplained = projections - absorbed @ (projections @ envelope)
    prior = (fit_local_prior if is_local else fit_global_prior)(reduced, unexplained, amplitude)
    weighted = prior.precision @ envelope  # Woodbury's identity adds the envelope's covariance
    capacitance = identity + envelope.T @ weighted
    return replace(
        prior,
        precision=prior.precision - weighted @ np.linalg.solve(capacitance, weighted.T),
        log_determinant=prior.log_determinant - np.linalg.slogdet(capacitance)[1],
        parameter_count=prior.parameter_count + np.trace(identity - covariance),
    )


def factorise_matrix(matrix: Array) -> Array:
    """Overwrite `matrix`, of which only the lower triangle is read, with its Cholesky factor."""
    return linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False).T


def _solve_posterior(precision: Array, projections: Array) -> tuple[Array, Array]:
    """Return the mean, and the lower triangle of the covariance."""
    factor = factorise_matrix(precision)
    coefficients, _ = lapack.dpotrs(factor.T, projections)
    return coefficients, lapack.dpotri(factor.T, overwrite_c=1)[0].T


@cache
def _make_laplacian(size: int) -> sparse.csr_array:
    stencil = sparse.diags_array([-1, 2.05, -1], offsets=[-1, 0, 1], shape=(size, size))
    return sparse.kronsum(stencil, stencil, format="csr")


@cache
def _make_stencil(size: int) -> tuple[Array, float]:
    """Return the global penalty for a unit amplitude, and its log determinant."""
    laplacian = _make_laplacian(size)
    matrix = (laplacian + laplacian @ laplacian).toarray()
    return matrix, np.linalg.slogdet(matrix)[1]
