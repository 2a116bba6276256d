import pytest

from lensutils.diagnostics.resampling import Estimate
from lensutils.experiments.verdicts import (
    NOT_TESTABLE,
    Chapter,
    Judgement,
    check_interval,
    check_ratio,
)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.45, 0.55, "holds"),
        (0.45, 0.65, "inconclusive"),
        (0.1, 0.9, "inconclusive"),
        (0.61, 0.9, "does not hold"),
        (0.1, 0.39, "does not hold"),
        (float("nan"), float("nan"), "inconclusive"),
    ],
)
def test_an_interval_is_judged_against_a_band(low, high, verdict):
    assert check_interval(Estimate((low + high) / 2, low, high), 0.4, 0.6, ".2f").verdict == verdict


def test_a_finding_names_its_stand_ins():
    judgement = check_ratio(Estimate(0.08, 0.07, 0.09), 0.074, 1.5, ".0%")
    finding = Chapter("paper", "chapter", "analogues").make_finding(
        "id", "§1", "claim", "7.4%", judgement
    )
    assert (finding.ours, finding.verdict) == ("8% (7% to 9%)", "holds on stand-ins")
    untested = Judgement("", "", NOT_TESTABLE)
    assert (
        Chapter("p", "c", "analogues").make_finding("id", "", "", "", untested).verdict
        == NOT_TESTABLE
    )
