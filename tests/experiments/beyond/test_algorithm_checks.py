import numpy as np
import pytest

from lensutils.diagnostics import alarm
from lensutils.experiments.beyond import (
    alarm_evaluation,
    comparison_evaluation,
    mitigations,
)
from lensutils.experiments.beyond.comparison_fit import fit_point_estimate


def fit_with_fewer_steps(image, max_steps):
    return fit_point_estimate(image, max_steps - 1)


@pytest.mark.parametrize(
    ("stage", "module", "name", "replacement"),
    [
        (alarm_evaluation.SHIFT_TEST, alarm, "_PRODUCT_COMPONENT_COUNT", 1),
        (alarm_evaluation.SHIFT_TEST, alarm_evaluation, "SIGNIFICANCE_LEVEL", 0.06),
        (alarm_evaluation.USABLE_LENSES, np, "median", np.mean),
        (mitigations.SCORES, mitigations, "compute_credible_level", lambda *_, axis: np.zeros(8)),
        (
            comparison_evaluation.EXPLICIT_LIKELIHOOD,
            comparison_evaluation,
            "fit_point_estimate",
            fit_with_fewer_steps,
        ),
    ],
    ids=["features", "threshold", "usable lenses", "credible level", "fit"],
)
def test_a_changed_algorithm_exceeds_the_tolerance(monkeypatch, stage, module, name, replacement):
    original = stage.algorithm_check()
    assert np.isfinite(original).all()
    monkeypatch.setattr(module, name, replacement)
    assert np.abs(stage.algorithm_check() - original).max() > stage.tolerance
