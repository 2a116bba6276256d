"""Maximising a noisy log density, by Newton steps on quadratics fitted to samples.

A discontinuous density has no useful derivatives. ABC is no substitute: along a sustained gradient,
its proposal shrinks faster than it moves.
"""

import numpy as np

from lensutils.inference.densities import Array, Gaussian, LogDensity, Prior, compute_log_posterior

_INFLATION = 2.0  # the samples' width over the peak's, so that curvature dominates the noise
_MAX_GROWTH = 2.0  # of a width, in one step
_MAX_STEP = 4.0  # along each principal axis, in the samples' standard deviations
_NOISE_TOLERANCE = 4.0  # a smaller decrease in log density may be noise
# The log density must rise by 1 within this many steps. At a prior's edge, no peak is reached.
_MAX_STALLED_STEPS = 4


def maximise_noisy_density(
    log_evidence: LogDensity,
    prior: Prior,
    start: Gaussian,
    rng: np.random.Generator,
    max_steps: int,
) -> tuple[Gaussian, float]:
    """Find the mode of a posterior that is nearest to `start`.

    Parameters
    ----------
    log_evidence : maps points of shape (n, d) to n values, with noise of order 1.
    prior : an object with `compute_log_density`, such as a `Gaussian`.
    start : the initial position and scale.
    rng : source of all random draws.
    max_steps : the limit on Newton steps.

    Returns
    -------
    A Gaussian approximation at the mode, and the highest log posterior density of any trial step.
    """
    dimension = start.mean.size
    sample_count = 2 * (dimension + 1) * (dimension + 2)  # four for each coefficient
    mean = start.mean
    factor = _INFLATION * start.cholesky_factor
    running_maxima = [-np.inf] * _MAX_STALLED_STEPS
    for _ in range(max_steps):
        offsets = rng.standard_normal((8 * sample_count, dimension))
        inside = np.isfinite(prior.compute_log_density(mean + offsets @ factor.T))
        offsets = offsets[inside][:sample_count]
        log_posterior = compute_log_posterior(log_evidence, prior, mean + offsets @ factor.T)
        # The lowest tenth deviate most from a quadratic, and include any failed evaluations.
        retained = np.argsort(-log_posterior)[: int(0.9 * sample_count)]
        if len(offsets) < sample_count or not np.isfinite(log_posterior[retained[-1]]):
            factor = factor / 2
            continue
        gradient, curvatures, axes = _fit_quadratic(offsets[retained], log_posterior[retained])
        bounded = np.maximum(curvatures, (_INFLATION / _MAX_GROWTH) ** 2)
        step = axes @ np.clip(gradient / bounded, -_MAX_STEP, _MAX_STEP)
        trials = mean + np.vstack([step, step / 2, step / 4, offsets[retained[0]]]) @ factor.T
        trial_values = compute_log_posterior(log_evidence, prior, trials)
        running_maxima.append(max(running_maxima[-1], trial_values.max()))
        selected = np.flatnonzero(trial_values > trial_values.max() - _NOISE_TOLERANCE)[0]
        if selected > 0:  # the full step was rejected, so no width may grow
            bounded = np.maximum(curvatures, _INFLATION**2)
        mean = trials[selected]
        factor = factor @ axes * _INFLATION / np.sqrt(bounded)
        is_stalled = running_maxima[-1] < running_maxima[-1 - _MAX_STALLED_STEPS] + 1
        if is_stalled or (gradient**2 / bounded).sum() < dimension / 2:
            break
    return Gaussian.from_deviations(mean, factor.T / _INFLATION), running_maxima[-1]


def _fit_quadratic(offsets: Array, values: Array) -> tuple[Array, Array, Array]:
    """Return the gradient, eigenvalues and column eigenvectors, in the eigenbasis of -Hessian."""
    dimension = offsets.shape[1]
    rows, columns = np.triu_indices(dimension)
    products = offsets[:, rows] * offsets[:, columns]
    design = np.column_stack([np.ones(len(values)), offsets, products])
    _, linear, quadratic = np.split(np.linalg.lstsq(design, values)[0], [1, 1 + dimension])
    upper = np.zeros((dimension, dimension))
    upper[rows, columns] = quadratic
    curvatures, axes = np.linalg.eigh(-upper - upper.T)
    return linear @ axes, curvatures, axes
