"""Tests of whether an estimator is informative and calibrated, and of its bias under shifts."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from lensutils.core.reporting import to_json_number
from lensutils.diagnostics.estimators.likelihoods import Likelihoods
from lensutils.diagnostics.resampling import compute_correlation, wilson_interval
from lensutils.errors import InputError
from lensutils.physics.lens import Array

UNINFORMATIVE = "uninformative"
BIASED = "biased"
NO_BIAS_FOUND = "no bias found"
UNSHIFTED = "none"
CATALOGUE_SIZES = 1, 10, 100  # at which coverage is measured
_FAMILY_ERROR_RATE = 0.01  # the probability that any shift of an unbiased estimator is `BIASED`
_MIN_INFORMATION_GAIN = 0.002  # nats; a posterior that is 0.2% narrower than its prior
_MIN_SCATTER = 0.9  # of a calibrated estimator, over its stated width
_MAX_SCATTER = 1.1
_SCATTER_Z_SCORE = 2.58  # two-sided p = 0.01
_MAX_ERROR_Z_SCORE = 1.0  # a smaller approximation error only raises the critical value
_CORRELATION_Z_SCORE = 3.09  # one-sided p = 0.001
Interval = tuple[float, float | None]


@dataclass(frozen=True)
class ShiftVerdict:
    """An estimator's audit under one shift. Intervals hold 95%; None is unknown or unbounded.

    Parameters
    ----------
    verdict : "uninformative", "biased" or "no bias found".
    lenses : the number of lenses used.
    informative, correlation : whether the posterior means follow the truth (None if the truths
        vary too little to tell), and their rank correlation with it.
    calibrated : whether bias, scatter and coverage all pass their tests; None if undecided.
    bias, bias_error : a large catalogue's estimate minus its truth, and the 1σ error, in the
        parameter's unit.
    usable_lenses, usable_lenses_interval : the catalogue size at which the bias reaches 2σ.
    scatter, scatter_error : that estimate's scatter over its stated width, and the 1σ error.
    coverage, coverage_interval : by catalogue size, the fraction of 95% intervals with the truth.
    notes : explanations and warnings.
    """

    verdict: str
    lenses: int
    informative: bool | None
    correlation: float | None
    calibrated: bool | None = None
    bias: float | None = None
    bias_error: float | None = None
    usable_lenses: float | None = None
    usable_lenses_interval: Interval | None = None
    scatter: float | None = None
    scatter_error: float | None = None
    coverage: dict[int, float] = field(default_factory=dict)
    coverage_interval: dict[int, Interval] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def evaluate_shifts(shifts: Mapping[str, Likelihoods]) -> dict[str, ShiftVerdict]:
    """Test every shift for bias, at a family-wise false positive rate of 1%.

    Parameters
    ----------
    shifts : likelihoods by shift name, as `read_predictions` returns them.

    Returns
    -------
    The verdicts by shift name. "none" is first, since the others depend on it. `InputError` is
    raised if an apparent bias may only be the error of a coarse grid or of a posterior's moments.
    """
    # Each shift is tested twice: for a constant offset, and for a trend with the truth.
    significance_level = _FAMILY_ERROR_RATE / (2 * len(shifts))
    verdicts: dict[str, ShiftVerdict] = {}
    for name in sorted(shifts, key=lambda name: name != UNSHIFTED):
        verdicts[name] = _evaluate_shift(
            name, shifts[name], significance_level, verdicts.get(UNSHIFTED)
        )
    return verdicts


def _evaluate_shift(
    name: str, likelihoods: Likelihoods, significance_level: float, unshifted: ShiftVerdict | None
) -> ShiftVerdict:
    truth = likelihoods.truth
    count = truth.size
    score, information = likelihoods.compute_derivatives(0)
    informative, correlation, reason = _check_informative(likelihoods, score, information.mean())
    uninformative = ShiftVerdict(UNINFORMATIVE, count, False, correlation, notes=(reason,))
    has_valid_control = unshifted is not None and unshifted.verdict != UNINFORMATIVE
    if likelihoods.information_gain < _MIN_INFORMATION_GAIN:
        return replace(uninformative, notes=("Its answers are no narrower than the prior.",))
    if informative is False and not has_valid_control:
        return uninformative
    if unshifted and not has_valid_control and not informative:
        return replace(uninformative, notes=("It is uninformative with no shift.",))

    offset = likelihoods.find_best_offset()
    critical_value = -stdtrit(count - 1, significance_level / 2)
    log_ratios = likelihoods.compute_log_ratios(offset)
    peak_score, peak_information = likelihoods.compute_derivatives(offset)
    centred = truth - truth.mean() if np.ptp(truth) else 0 * truth
    # The log ratio detects a peak so distant that the score vanishes at the truth. It is the
    # maximum over many offsets, so its z-score is halved.
    score_z, offset_error = _test_mean(score, information.mean(), likelihoods.score_errors)
    offset_z = max(score_z, _compute_z_score(log_ratios) / 2)
    trend_z, trend_error = _test_mean(
        (peak_score - peak_score.mean()) * centred,
        np.mean(peak_information * centred**2),
        likelihoods.score_errors * np.abs(centred),
    )
    has_trend = trend_z - trend_error > critical_value
    is_biased = offset_z - offset_error > critical_value or has_trend
    tests = (offset_z, offset_error), (trend_z, trend_error)
    if not is_biased and any(z > critical_value and e > _MAX_ERROR_Z_SCORE for z, e in tests):
        raise InputError(
            f"The audit cannot decide whether {name!r} is biased: {likelihoods.approximation}"
        )
    if not is_biased:
        if informative is False:
            return uninformative
        if _compute_z_score(information) < (0 if informative else 2):
            note = "Its likelihoods add up to no peak near the truth."
            return replace(uninformative, notes=(note,))

    notes = [reason] if reason else []
    boundary = likelihoods.find_boundary_distance(offset)
    result = ShiftVerdict(BIASED if is_biased else NO_BIAS_FOUND, count, informative, correlation)
    result = replace(result, bias=offset if boundary is None else boundary)
    result = _add_usable_lenses(_add_coverage(result, likelihoods), log_ratios)
    if boundary is not None:
        notes.append("The estimate is at the grid's end, which caps the bias.")
    elif peak_information.mean() > 0:
        result = _add_errors(result, peak_score, peak_information, likelihoods.sampling_variance)
        if has_trend:
            slope = (peak_score @ centred) / (peak_information @ centred**2)
            notes.append(
                f"The bias changes by {slope:+.2g} for each unit of truth, so a catalogue with one "
                "true value may be biased sooner."
            )
    failures = [] if is_biased else _check_calibration(result, critical_value)
    calibrated: bool | None = not (is_biased or failures)
    if offset_error > _MAX_ERROR_Z_SCORE:
        notes.append(
            f"The bias has a systematic error of up to {offset_error:.1f}σ: "
            + likelihoods.approximation
        )
        if failures:  # the approximation changes the scatter too
            failures = []
            calibrated = None
    return replace(result, calibrated=calibrated, notes=(*failures, *notes))


def _test_mean(values: Array, min_variance: Any, errors: Array) -> tuple[float, float]:
    """Return the absolute z-score of the mean of `values`, and how much of it `errors` explain."""
    variance = max(values.var(ddof=1), min_variance, 1e-300)
    error_z = float(errors.mean() * np.sqrt(values.size) / np.sqrt(variance))
    return abs(_compute_z_score(values, min_variance)), error_z


def _check_informative(
    likelihoods: Likelihoods, score: Array, information: float
) -> tuple[bool | None, float | None, str]:
    """Return whether the posterior means follow the truth, their rank correlation, and why not."""
    truth = likelihoods.truth
    means = likelihoods.posterior_mean
    width = likelihoods.posterior_width
    information = max(information, 0)
    ranks = [np.unique(values, return_inverse=True)[1] for values in (truth, means)]
    correlation = to_json_number(compute_correlation(np.transpose(ranks)))
    if (correlation or 0) * truth.size**0.5 > _CORRELATION_Z_SCORE:
        return True, correlation, ""
    # Even at one truth, calibrated posterior means scatter by width² √information.
    is_constant = means.std() < width * max(0.1 * width * information**0.5, 1e-4)
    # On a coarse grid the means can all equal one node, although the scores scatter.
    if is_constant and (np.ptp(truth) or score.std() <= 0.1 * information**0.5):
        return False, correlation, "It gives nearly the same answer for every lens."
    signal = information * truth.std() ** 2
    is_detectable = truth.size * signal / (1 + signal) > (2 * _CORRELATION_Z_SCORE) ** 2
    if truth.std() > likelihoods.prior_width / 2 or is_detectable:
        reason = "Its answers do not follow the truth, as far as these lenses show."
        return False, correlation, reason
    return None, correlation, ""


def _add_coverage(result: ShiftVerdict, likelihoods: Likelihoods) -> ShiftVerdict:
    """Add the coverage of disjoint random catalogues, which do not depend on the input's order."""
    sorted_indices = np.lexsort([likelihoods.posterior_mean, likelihoods.truth])
    indices = np.random.default_rng(0).permutation(sorted_indices)
    coverage = {}
    intervals: dict[int, Interval] = {}
    for size in CATALOGUE_SIZES:
        if (count := indices.size // size) >= 5:
            catalogues = indices[: count * size].reshape(count, size)
            is_covered = likelihoods.compute_max_log_ratios(catalogues) < 1.96**2 / 2
            estimate = wilson_interval(float(np.mean(is_covered)), count)
            coverage[size] = estimate.value
            intervals[size] = estimate.low, estimate.high
    return replace(result, coverage=coverage, coverage_interval=intervals)


def _add_usable_lenses(result: ShiftVerdict, log_ratios: Array) -> ShiftVerdict:
    """Add the catalogue size at which the summed `log_ratios` reach 2, which is 2σ."""
    if not log_ratios.mean() > 0:
        return result
    root = log_ratios.mean() ** 0.5  # its error is nearly Gaussian
    margin = 1.96 * log_ratios.std(ddof=1) / log_ratios.size**0.5 / (2 * root)
    interval = 2 / (root + margin) ** 2, 2 / (root - margin) ** 2 if root > margin else None
    return replace(result, usable_lenses=2 / root**2, usable_lenses_interval=interval)


def _add_errors(
    result: ShiftVerdict, score: Array, information: Array, sampling_variance: float
) -> ShiftVerdict:
    """Add the bias's sandwich error and the scatter, from the derivatives at the peak."""
    bias_error = score.std(ddof=1) / score.size**0.5 / information.mean()
    scatter = (max(score.var(ddof=1) - sampling_variance, 0) / information.mean()) ** 0.5
    influence = score**2 / np.mean(score**2 + 1e-300) - information / information.mean()
    inflation = 1 + sampling_variance / information.mean()
    scatter_error = inflation * scatter * influence.std() / score.size**0.5 / 2
    return replace(result, bias_error=bias_error, scatter=scatter, scatter_error=scatter_error)


def _check_calibration(result: ShiftVerdict, critical_value: float) -> list[str]:
    """Return the reason, if there is one, why an unbiased estimator is not calibrated."""
    if result.scatter is not None and result.scatter_error is not None:
        # The error is nearly constant for the logarithm.
        factor = np.exp(_SCATTER_Z_SCORE * result.scatter_error / (result.scatter + 1e-300))
        if not min(_MIN_SCATTER, 1 / factor) <= result.scatter <= max(_MAX_SCATTER, factor):
            kind = "Overconfident" if result.scatter > 1 else "Underconfident"
            return [f"{kind}: estimates scatter by {result.scatter:.2f} times their stated width."]
    size = max(result.coverage)
    if (0.9 - result.coverage[size]) * (result.lenses // size) ** 0.5 > 0.3 * critical_value:
        return [f"Only {result.coverage[size]:.0%} of 95% intervals hold the truth."]
    return []


def _compute_z_score(values: Array, min_variance: float | np.floating = 0.0) -> float:
    """Return the mean of `values` over its standard error.

    A sample that misses rare large values underestimates the variance, so callers pass the variance
    that the estimator itself states as `min_variance`.
    """
    variance = np.maximum(values.var(ddof=1), min_variance)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.nan_to_num(values.mean() * np.sqrt(values.size / variance)))
