"""Calibration of a ratio estimator on held-out simulations, smooth in the parameters.

A catalogue of 500 lenses multiplies any error of a log ratio by 500. The raw coefficients are
mapped linearly to those that maximise the posterior density of the true parameters, a convex
problem. An additive function of the parameters, common to all lenses, makes the mean posterior
equal the prior at every node. Without it, a corner with few simulations becomes a spurious mode.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import roots_legendre

from lensutils.neural.population import ALL_TERMS, BASIS_SHAPE, RAW_TERMS, Terms, evaluate_basis
from lensutils.physics.filipp_subhaloes import BETA_PRIOR, F_SUB_PRIOR
from lensutils.physics.lens import Array

_COMPONENT_COUNT = 6  # principal components of the raw coefficients; the others barely vary
# Massive haloes dominate the mass within about 0.1 of β = −1, which needs a high degree.
_FITTED_TERMS = tuple((i, j) for i, j in ALL_TERMS if i + j <= 9 and i <= 6)


@dataclass(frozen=True, eq=False)
class Calibration:
    """A callable affine map from the coefficients of `RAW_TERMS` to those of `ALL_TERMS`.

    Parameters
    ----------
    matrix, offset : the calibrated coefficients are `raw @ matrix + offset`.
    """

    matrix: Array
    offset: Array

    def __call__(self, raw: Array) -> Array:
        return raw @ self.matrix + self.offset


def calibrate(raw: Array, truth: Array) -> Calibration:
    """Fit a calibration by maximum likelihood, on lenses drawn from the prior.

    Parameters
    ----------
    raw : the estimator's coefficients of `RAW_TERMS`, one row for each lens.
    truth : the true (f_sub, β), one row for each lens.

    Returns
    -------
    The map from raw to calibrated coefficients.
    """
    nodes, weights = _make_quadrature()

    def orthonormalise(terms: Terms) -> Array:
        return np.linalg.qr(np.sqrt(weights)[:, None] * evaluate_basis(nodes, terms)).R

    # Orthonormal terms and whitened features make the problem well conditioned. The first term
    # is the constant, which has no effect.
    to_orthonormal = orthonormalise(RAW_TERMS)[1:].T
    to_terms = np.linalg.inv(orthonormalise(_FITTED_TERMS))[:, 1:]
    variances, axes = np.linalg.eigh(np.cov((raw @ to_orthonormal).T))
    scales = np.sqrt(np.abs(variances[-_COMPONENT_COUNT:]) + 1e-9)
    to_features = to_orthonormal @ axes[:, -_COMPONENT_COUNT:] / scales
    mean = raw.mean(axis=0)
    features = (raw - mean) @ to_features
    observed = features.T @ evaluate_basis(truth, _FITTED_TERMS) @ to_terms / len(truth)
    node_terms = (evaluate_basis(nodes, _FITTED_TERMS) @ to_terms).T
    slopes, intercept = _maximise_likelihood(features, observed, node_terms, weights)
    to_coefficients = np.linalg.inv(evaluate_basis(nodes)).T
    matrix = to_features @ slopes @ node_terms @ to_coefficients
    return Calibration(matrix, intercept @ to_coefficients - mean @ matrix)


def _maximise_likelihood(
    features: Array, observed: Array, terms: Array, weights: Array
) -> tuple[Array, Array]:
    """Fit the log ratio at the nodes, `features @ slopes @ terms + intercept`; return those two."""
    count = len(features)
    sqrt_weights = np.sqrt(weights)
    blocks = np.array_split(np.column_stack([features, np.ones(count)]), -(-count // 300))

    def unpack_vector(vector: Array) -> tuple[Array, Array]:
        slopes, scaled_intercept = np.split(vector, [observed.size])
        return slopes.reshape(observed.shape), scaled_intercept / sqrt_weights

    def compute_loss_and_gradient(vector: Array) -> tuple[float, Array]:
        slopes, intercept = unpack_vector(vector)
        rows = np.vstack([slopes @ terms, intercept])
        loss = 0.0
        expected = np.zeros(rows.shape)
        for block in blocks:
            density = block @ rows
            peak = density.max(axis=1, keepdims=True)
            total = np.exp(np.subtract(density, peak, out=density), out=density) @ weights
            loss += (np.log(total).sum() + peak.sum()) / count
            expected += block.T / total @ density * (weights / count)
        # A unit Gaussian prior on each slope matters only for very few lenses.
        loss += (slopes * (slopes / (2 * count) - observed)).sum() - intercept @ weights
        slope_gradient = expected[:-1] @ terms.T - observed + slopes / count
        return loss, np.r_[slope_gradient.ravel(), (expected[-1] - weights) / sqrt_weights]

    options = {"gtol": 3e-6, "ftol": 0, "maxiter": 400, "maxcor": 40}
    start = np.zeros(observed.size + weights.size)
    result = minimize(
        compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options
    )
    return unpack_vector(result.x)


def _make_quadrature() -> tuple[Array, Array]:
    """Return Gauss-Legendre nodes in (f_sub, β), and their weights under the prior."""
    (u, u_weights), (v, v_weights) = map(roots_legendre, BASIS_SHAPE)
    sqrt_f_sub = np.interp(u, (-1, 1), np.sqrt(F_SUB_PRIOR))
    nodes = np.meshgrid(sqrt_f_sub**2, np.interp(v, (-1, 1), BETA_PRIOR), indexing="ij")
    weights = np.outer(sqrt_f_sub * u_weights, v_weights).ravel()
    return np.stack(nodes, axis=-1).reshape(-1, 2), weights / weights.sum()
