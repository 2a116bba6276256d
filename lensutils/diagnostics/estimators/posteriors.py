"""Likelihoods from posteriors that are given by their moments, or by samples.

Two moments determine a likelihood only if it is Gaussian. For truths drawn from the prior that does
not matter: the scores from `Prior.compute_derivatives` with no bounds then average to zero for any
exact posterior and any form of prior. For other truths, the approximation's error is bounded.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lensutils.diagnostics.estimators.likelihoods import (
    GaussianLikelihoods,
    bound_systematic_errors,
)
from lensutils.diagnostics.estimators.priors import Prior
from lensutils.errors import InputError
from lensutils.physics.lens import Array

# The score's error over the information's dependence on it reaches 8 for Poisson likelihoods whose
# truth is at a bound of the prior, and 2 for those over a posterior's sigma from it.
_SHAPE_ERROR_FACTORS = 10.0, 3.0
_BOUND_DISTANCES = 0.75, 1.25  # at which those factors apply, in posterior sigmas
_MOMENT_WEIGHTS = 1.0, 0.5  # of the samples' unexplained skewness and kurtosis, on that scale
_MAX_SHAPE_ERROR = 2.0  # in units of one score's scatter; a misstated prior reaches 1.2
_PRIOR_ROUNDING = 0.015  # of the prior's score, if its mean and sigma are typed with two digits
_MAX_UNIFORM_DEVIATION = 1.8  # in sigmas: √3, and that rounding


def make_posterior_likelihoods(
    name: str, truth: Array, moments: Sequence[Array], prior: Prior, all_truths: Sequence[Array]
) -> GaussianLikelihoods:
    """Divide one shift's posteriors by `prior`, whose form `all_truths` (one per shift) may refute.

    `moments` is the result of `summarise_samples`, or a column of means and a column of sigmas.
    """
    _check_bounds(name, truth, prior)
    means, sigmas, *sample_shapes = moments
    is_from_prior = prior.matches_draws(truth)
    scores, informations, *fitted_shapes = prior.fit_likelihoods(truth, means.T, sigmas.T)
    if (is_valid := np.isfinite(scores).all(axis=0)).all():
        distances = (
            np.abs(np.subtract.outer(prior.bounds, truth)).min(axis=0) if prior.bounds else 0
        )
        factors = np.interp(distances / np.median(sigmas), _BOUND_DISTANCES, _SHAPE_ERROR_FACTORS)
        errors = _measure_dependence(truth, scores, informations)
        for actual, fitted, weight in zip(sample_shapes, fitted_shapes, _MOMENT_WEIGHTS):
            residuals = weight * _apply_jackknife(actual.T - fitted) / np.median(sigmas)
            errors = np.maximum(errors, bound_systematic_errors(residuals, truth))
        score_std = max(scores[0].std(), abs(informations[0].mean()) ** 0.5)
        errors = np.minimum(factors * errors, _MAX_SHAPE_ERROR * score_std)
    elif is_from_prior:
        errors = np.full(truth.size, np.inf)
    else:
        row = is_valid.argmin()
        raise InputError(
            f"Under {name!r}, no posterior within `uniform_prior` has a mean of {means[row, 0]:g} "
            f"and a sigma of {sigmas[row, 0]:g}. Check the bounds, or give a Gaussian `prior`."
        )
    if is_from_prior:
        if prior.bounds and not errors.mean() * truth.size**0.5 < scores[0].std():
            unbounded = replace(prior, bounds=None)
            scores, informations, *_ = unbounded.fit_likelihoods(truth, means.T, sigmas.T)
        errors = np.zeros(truth.size)
    if _is_form_doubtful(prior, all_truths, means[:, 0], sigmas[:, 0]):
        # This bounds the Gaussian prior's own score, which the real prior may lack.
        prior_score = (0.5 + np.abs(truth - prior.mean) / prior.sigma) / prior.sigma
        errors += prior_score * (_PRIOR_ROUNDING if is_from_prior else 1)
    score = _apply_jackknife(scores)
    information = _apply_jackknife(informations)
    likelihoods = GaussianLikelihoods(truth, score, information, means[:, 0], sigmas[:, 0], prior)
    likelihoods.sampling_variance = float(
        np.mean(np.diff(scores[-2:], axis=0).sum(axis=0) ** 2) / 4
    )
    likelihoods.score_errors = errors
    likelihoods.approximation = _describe_approximation(prior, is_from_prior)
    return likelihoods


def _check_bounds(name: str, truth: Array, prior: Prior) -> None:
    low, high = prior.bounds or (-np.inf, np.inf)
    if (outliers := truth[np.abs(truth - truth.clip(low, high)) > 1e-3 * prior.sigma]).size:
        raise InputError(
            f"Under {name!r}, {outliers.size} truths, such as {outliers[0]:g}, are outside "
            f"`uniform_prior`, {low:g} to {high:g}. It takes the bounds of the training prior."
        )


def _apply_jackknife(estimates: Array) -> Array:
    """Remove the bias of order 1 / (number of samples) from rows for all samples and each half."""
    return estimates[0] if len(estimates) == 1 else 2 * estimates[0] - estimates[1:].mean(axis=0)


def _measure_dependence(truth: Array, scores: Array, informations: Array) -> Array:
    """Measure how far from Gaussian the likelihoods are, among lenses of similar truth.

    A Gaussian likelihood's information does not depend on where it peaks. Its linear and quadratic
    dependence on the score measure the neglected skewness and kurtosis, in the score's unit.
    """
    mean_information = informations.mean(axis=1, keepdims=True)
    if not ((mean_information > 0).all() and np.ptp(scores[0])):
        return np.zeros(truth.size)
    weights = informations / mean_information
    residuals = scores - weights * scores.mean(axis=1, keepdims=True)
    std = max(residuals[0].std(), mean_information[0, 0] ** 0.5)
    squares = residuals**2 - weights * residuals.var(axis=1, keepdims=True)
    products = (informations - mean_information) * [residuals / std**2, squares / std**3]
    linear, quadratic = (bound_systematic_errors(_apply_jackknife(p), truth) for p in products)
    if len(scores) > 1:  # sampling noise also enters at second order, which the jackknife leaves
        noise = bound_systematic_errors(products[1, 1:].mean(axis=0) - products[1, 0], truth)
        quadratic = np.maximum(quadratic - noise, 0)
    return np.hypot(linear, quadratic)


def _is_form_doubtful(prior: Prior, all_truths: Sequence[Array], mean: Array, sigma: Array) -> bool:
    """Return whether a Gaussian `prior` may only give the moments of a bounded or skewed one."""
    if prior.bounds or np.isinf(prior.sigma):
        return False
    limit = _MAX_UNIFORM_DEVIATION * prior.sigma
    is_bounded = all(np.abs(truth - prior.mean).max() < limit for truth in all_truths)
    if draws := [truth for truth in all_truths if prior.matches_draws(truth)]:
        cubes = ((draws[0] - draws[0].mean()) / draws[0].std()) ** 3
        return is_bounded or abs(cubes.mean()) > 4 * (6 / cubes.size) ** 0.5
    # Posteriors that reach a uniform prior's bounds would show them, in `_measure_dependence`.
    return bool(is_bounded and np.median(np.abs(mean - prior.mean) + 2 * sigma) < limit)


def _describe_approximation(prior: Prior, is_from_prior: bool) -> str:
    cause = "the likelihoods are not exactly Gaussian, and the truths are not draws from the prior."
    remedy = "`grid` and `log_ratio`, or draw every shift's truths from the whole prior."
    if prior.bounds:
        return f"{cause} Check `uniform_prior`; if it is right, give {remedy}"
    question = "If the prior is uniform, give its bounds as `uniform_prior` in place of `prior`."
    if is_from_prior:
        return f"`prior` is a Gaussian, but the truths are bounded or skewed. {question}"
    return f"the prior's form may not be Gaussian, or {cause} {question} Otherwise give {remedy}"
