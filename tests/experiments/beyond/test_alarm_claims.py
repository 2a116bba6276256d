from math import inf
from types import SimpleNamespace

import pytest

from lensutils.experiments.beyond.alarm_claims import evaluate_alarm_claims
from lensutils.experiments.beyond.alarm_experiment import DetectionResult, FalsePositiveRate


def evaluate(shifts, rejection_count=50):
    """Evaluate (title, detection_size, bias_size) rows, with an unshifted bias at 1,000 lenses."""
    limits = {"max_detection_size": 2000, "max_bias_size": 2000}
    detections = [
        DetectionResult("Table 3", *shift, unshifted_bias_size=1000, power=0.5, **limits)
        for shift in shifts
    ]
    counts = {"catalogue_size": 10, "catalogue_count": 1000, "naive_rejection_count": 900}
    rates = [
        FalsePositiveRate("a", rejection_count=50, **counts),
        FalsePositiveRate("b", rejection_count=rejection_count, **counts),
    ]
    return evaluate_alarm_claims(SimpleNamespace(detections=detections, false_positive_rates=rates))


@pytest.mark.parametrize(("rejection_count", "holds"), [(58, True), (80, False), (20, False)])
def test_false_positive_rate_is_tested_against_its_binomial_error(rejection_count, holds):
    """50 ± 6.9 of 1,000 are expected."""
    false_positives, _ = evaluate([("a", 1, 1)], rejection_count)
    assert false_positives.verdict.startswith("holds") is holds


def test_only_harmful_shifts_count_and_late_ones_are_named():
    shifts = 9 * [("early", 3, 3)] + [("late", 4, 3), ("harmless", inf, inf), ("mild", inf, 900)]
    _, power = evaluate(shifts)
    assert power.ours == "9 of 10; late for late; never detects none"
    assert power.verdict == "holds on stand-ins"
    _, power = evaluate([*shifts, ("undetected", inf, 400)])
    assert power.verdict.startswith("does not hold")
