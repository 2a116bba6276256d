"""Findings on the out-of-distribution test's false positive rate and power."""

from math import inf

from scipy.stats import binomtest

from lensutils.diagnostics.alarm import SIGNIFICANCE_LEVEL
from lensutils.experiments.beyond.alarm_experiment import (
    IMPERFECTION_TABLE,
    AlarmExperiment,
    DetectionResult,
    FalsePositiveRate,
)
from lensutils.experiments.verdicts import BEYOND, Chapter, Finding, check_condition

_TARGET_FRACTION = 0.9  # of the harmful shifts, detected in time
_CHAPTER = Chapter(BEYOND, "beyond_alarm", "small networks and generated galaxies")


def select_discrepant_rates(experiment: AlarmExperiment) -> list[FalsePositiveRate]:
    """Find false positive rates that differ from 5%, by Bonferroni-corrected binomial tests.

    Parameters
    ----------
    experiment : the tests and their results.

    Returns
    -------
    The rates that differ, at a family-wise significance level of 5%.
    """
    rates = experiment.false_positive_rates
    return [
        rate
        for rate in rates
        if binomtest(rate.rejection_count, rate.catalogue_count, SIGNIFICANCE_LEVEL).pvalue
        < 0.05 / len(rates)
    ]


def classify_harmful_shifts(experiment: AlarmExperiment) -> dict[str, list[DetectionResult]]:
    """Group the harmful shifts of Tables 3 and 4 by when the test detects them.

    Parameters
    ----------
    experiment : the tests and their results.

    Returns
    -------
    The results under the keys "in_time", "late" and "undetected".
    """
    groups: dict[str, list[DetectionResult]] = {"in_time": [], "late": [], "undetected": []}
    for result in experiment.detections:
        if result.table != IMPERFECTION_TABLE and result.is_harmful:
            failure = "late" if result.detection_size < inf else "undetected"
            groups["in_time" if result.is_detected_in_time else failure].append(result)
    return groups


def evaluate_alarm_claims(experiment: AlarmExperiment) -> list[Finding]:
    """Evaluate the claims of the chapter `beyond_alarm`.

    Parameters
    ----------
    experiment : the tests and their results.

    Returns
    -------
    The findings on false positives and on power.
    """
    rates = experiment.false_positive_rates
    rejection_count = sum(rate.rejection_count for rate in rates)
    overall_rate = rejection_count / sum(rate.catalogue_count for rate in rates)
    discrepant = select_discrepant_rates(experiment)
    ours = f"{overall_rate:.1%} in all; {len(discrepant)} of {len(rates)} populations and sizes"
    ours += " differ from 5%" + "".join(f"; {rate}" for rate in discrepant[:3])
    false_positives = check_condition(not discrepant, ours, "none differs beyond binomial error")

    groups = classify_harmful_shifts(experiment)
    detected_count = len(groups["in_time"])
    harmful_count = sum(map(len, groups.values()))
    late, undetected = (
        ", ".join(result.title for result in groups[key]) or "none"
        for key in ("late", "undetected")
    )
    ours = f"{detected_count} of {harmful_count}; late for {late}; never detects {undetected}"
    rule = f"it has 80% power by the time that the bias is 2σ, in {_TARGET_FRACTION:.0%} of them"
    power = check_condition(detected_count >= _TARGET_FRACTION * harmful_count > 0, ours, rule)
    return [
        _CHAPTER.make_finding(
            "beyond-alarm-quiet",
            "Out-of-distribution test",
            "The out-of-distribution test has 5% false positives, whatever the true f_sub",
            "5%, within binomial error",
            false_positives,
            figure="alarm-false-positives",
        ),
        _CHAPTER.make_finding(
            "beyond-alarm-first",
            "Out-of-distribution test",
            "The out-of-distribution test detects a harmful shift before its bias reaches 2σ",
            f"{_TARGET_FRACTION:.0%} of the harmful shifts",
            power,
            figure="alarm-power",
        ),
    ]
