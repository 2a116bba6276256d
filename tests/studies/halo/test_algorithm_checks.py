"""Each stage's algorithm check detects a changed algorithm, but not a rounding difference."""

from functools import cache

import numpy as np
import pytest

from lensutils.physics import MassSheet
from lensutils.studies.halo import algorithm_checks
from lensutils.studies.halo.fits import CHAIN, FIT
from lensutils.studies.halo.fractions import FRACTION, REJECTION_ABC

STAGES = {stage.name: stage for stage in (FIT, CHAIN, FRACTION, REJECTION_ABC)}


@cache
def compute_reference(stage_name):
    return STAGES[stage_name].algorithm_check()


@pytest.mark.parametrize(
    ("stage_name", "target", "replacement"),
    [
        ("fit", "inference.abc.PRIOR_FRACTION", 0.3),
        ("fit", "inference.noisy_maximiser._INFLATION", 1.5),
        ("fit", "modelling.smooth_posterior._FLAT_SIGMA", 1e-3),
        ("chain", "modelling.mcmc.WALKER_COUNT", 22),
        ("fraction", "modelling.substructure.flexible_fit._MIN_MULTIPOLE_SIGMA", 0.05),
        ("rule", "inference.abc.PRIOR_FRACTION", 0.45),
        ("rule", "modelling.substructure.accept_half._fit_compensation", lambda *_: MassSheet(0.0)),
    ],
)
def test_changed_algorithm_exceeds_the_tolerance(monkeypatch, stage_name, target, replacement):
    stage = STAGES[stage_name]
    reference = compute_reference(stage_name)
    monkeypatch.setattr(f"lensutils.{target}", replacement)
    assert np.abs(stage.algorithm_check() - reference).max() > stage.tolerance


@pytest.mark.parametrize("stage_name", STAGES)
def test_rounding_difference_stays_within_the_tolerance(monkeypatch, stage_name):
    stage = STAGES[stage_name]
    reference = compute_reference(stage_name)
    monkeypatch.setitem(algorithm_checks._TRUTH, "x0", 1e-11)
    assert np.abs(stage.algorithm_check() - reference).max() < stage.tolerance / 2
